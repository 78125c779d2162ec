"""A snapshot parses identically in each supported encoding, CSV dialect and file format."""

import csv
import gzip
import re
from datetime import date
from functools import partial

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from revue_core.common.errors import SourceError
from revue_core.data.dump import read_dump
from revue_core.data.readers.source_tables import find_table_file
from revue_core.data.settings import ReadingSettings
from tests.data.snapshot_files import (
    convert_csv_to_parquet,
    encode_parquet,
    format_csv,
)

LARGE_ID = "1054571234567891234"
LISTINGS = [
    ["id", "listing_url", "last_scraped", "first_review", "name", "latitude", "longitude", "price"],
    [
        LARGE_ID,
        f"/rooms/{LARGE_ID}",
        "2024-01-02",
        "2023-12-27",
        "Café; “sea”",
        "46.201",
        "-6.15",
        "1234.5",
    ],
    ["42", "/rooms/42", "2024-01-02", "2023-03-04", "Loft, big", "46.25", "-6.1e-05", "89"],
]
REVIEWS = [
    ["listing_id", "id", "date", "reviewer_id", "comments"],
    [LARGE_ID, "1", "2023-12-27", "7", 'Très "bien",\nmerci'],
    ["42", "2", "2023-03-04", "1234", "Schön"],
    ["42", "3", "2023-03-05", "8", ""],
]


def transform_cells(rows, pattern, transform):
    """Apply `transform` to each cell that matches `pattern`."""
    return [
        [transform(cell) if re.fullmatch(pattern, cell) else cell for cell in row] for row in rows
    ]


def format_with_dates(rows, date_format):
    def format_date(cell):
        return date.fromisoformat(cell).strftime(date_format)

    return format_csv(transform_cells(rows, r"\d{4}-\d\d-\d\d", format_date))


def convert_rows_to_parquet(rows):
    return convert_csv_to_parquet(format_csv(rows), try_parse_dates=True)


ENCODERS = {
    "gzip": lambda rows: gzip.compress(format_csv(rows).encode()),
    "parquet": convert_rows_to_parquet,
    "BOM": lambda rows: format_csv(rows).encode("utf-8-sig"),
    "CRLF": lambda rows: format_csv(rows, lineterminator="\r\n"),
    "CR": lambda rows: format_csv(rows, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "doubled CR": lambda rows: format_csv(rows, lineterminator="\r\r\n"),
    "UTF-16": lambda rows: format_csv(rows, delimiter="\t").encode("utf-16"),
    "UTF-16 big-endian": lambda rows: ("\ufeff" + format_csv(rows)).encode("utf-16-be"),
    "Windows-1252": lambda rows: format_csv(rows).encode("cp1252"),
    "semicolons": lambda rows: format_csv(rows, delimiter=";"),
    "separator hint": lambda rows: "sep=;\n" + format_csv(rows, delimiter=";"),
    "all quoted": lambda rows: format_csv(rows, quoting=csv.QUOTE_ALL),
    "decimal commas": lambda rows: format_csv(
        transform_cells(rows, r"-?\d+\..*", lambda cell: cell.replace(".", ",")), delimiter=";"
    ),
    "header case": lambda rows: format_csv(
        [[f" {name.replace('_', ' ').title()} " for name in rows[0]], *rows[1:]]
    ),
    "title": lambda rows: "Export, by date\n\n" + format_csv(rows),
    "padded title": lambda rows: format_csv([["Export"] + [""] * (len(rows[0]) - 1), *rows]),
    "empty rows": lambda rows: format_csv([rows[0], [], *rows[1:], [""] * len(rows[0]), [" "]]),
    "index column": lambda rows: format_csv(
        [["", *rows[0]], *([index, *row] for index, row in enumerate(rows[1:]))]
    ),
    "trailing separator": lambda rows: format_csv([rows[0], *([*row, ""] for row in rows[1:])]),
    "empty last value omitted": lambda rows: (
        format_csv(rows).replace(",\n42", "\n42").rstrip(",\n")
    ),
    "ids as floats": lambda rows: format_csv(
        transform_cells(rows, r"\d+", lambda cell: cell + ".0")
    ),
    "grouped ids": lambda rows: format_csv(
        transform_cells(rows, r"\d+", lambda cell: f"{int(cell):,}")
    ),
    "reversed rows and columns": lambda rows: format_csv(
        [row[::-1] for row in (rows[0], *rows[:0:-1])]
    ),
    **{
        date_format: partial(format_with_dates, date_format=date_format)
        for date_format in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y %H:%M",
            "%Y-%m-%d 00:00:00",
            "%d-%b-%y",
        )
    },
}


@pytest.mark.parametrize("encode", ENCODERS.values(), ids=ENCODERS)
def test_every_format_parses_to_the_same_tables(snapshot_reader, encode):
    expected_tables = snapshot_reader(format_csv(LISTINGS), format_csv(REVIEWS))
    assert expected_tables[0].rows["last_scraped"].to_list() == [date(2024, 1, 2)] * 2
    for actual, expected in zip(
        snapshot_reader(encode(LISTINGS), encode(REVIEWS)), expected_tables, strict=True
    ):
        assert_frame_equal(actual.rows, expected.rows, check_exact=True)
        assert actual.left_out.is_empty()


def test_replacement_character_is_valid_utf8(snapshot_reader):
    _, reviews = snapshot_reader(
        reviews="listing_id,date,reviewer_id,comments\n1,2023-12-27,7,caf\ufffd\n"
    )
    assert reviews.rows["comments"].to_list() == ["caf\ufffd"]


def test_undetected_encoding_raises_unless_configured(snapshot_reader):
    comment = "Нам всё очень понравилось"
    reviews = f"listing_id,date,reviewer_id,comments\n1,2023-12-27,7,{comment}\n".encode("cp1251")
    with pytest.raises(SourceError, match=r"reading\.encoding"):
        snapshot_reader(reviews=reviews)
    assert snapshot_reader(reviews=reviews, encoding="cp1251")[1].rows["comments"][0] == comment


def test_invalid_byte_in_utf8_file_raises_instead_of_changing_the_encoding(snapshot_reader):
    with pytest.raises(SourceError, match="corrupt"):
        snapshot_reader(
            format_csv(LISTINGS), format_csv(REVIEWS).encode().replace(b"merci", b"merc\xe9")
        )


def test_file_lookup_ignores_case_and_prefers_detailed_to_summary_file(tmp_path):
    (tmp_path / "Listings.CSV").write_text(format_csv(LISTINGS), encoding="utf-8")
    (tmp_path / "reviews.parquet").write_bytes(convert_rows_to_parquet(REVIEWS))
    assert len(read_dump(tmp_path)[1].rows) == 3
    (tmp_path / "listings.csv.gz").write_bytes(ENCODERS["gzip"](LISTINGS))
    assert len(read_dump(tmp_path)[0].rows) == 2
    summary = "id,name,host_id,host_name,neighbourhood_group,neighbourhood,latitude,longitude\n"
    (tmp_path / "Listings.CSV").write_text(summary)
    (tmp_path / "reviews.csv").write_text("listing_id,date\n42,2023-03-04\n")
    assert find_table_file(tmp_path, "listings").name == "listings.csv.gz"
    assert find_table_file(tmp_path, "reviews").name == "reviews.parquet"


@pytest.mark.parametrize("file_name", ["reviews.csv", "reviews.parquet", "bookings.csv"])
def test_conflicting_files_error_names_both(tmp_path, file_name):
    (tmp_path / "listings.csv").write_text(format_csv(LISTINGS), encoding="utf-8")
    (tmp_path / "reviews.csv.gz").write_bytes(ENCODERS["gzip"](REVIEWS[:-1]))
    (tmp_path / file_name).write_text(format_csv(REVIEWS), encoding="utf-8")
    with pytest.raises(SourceError, match="differ") as error_info:
        read_dump(tmp_path)
    assert {"reviews.csv.gz", file_name} <= set(re.split("[ ,]", str(error_info.value)))
    assert len(read_dump(tmp_path, ReadingSettings(files={"reviews": file_name}))[1].rows) == 3


@pytest.mark.parametrize(
    ("raw_dates", "message"),
    [
        (("01/02/2023", "03/04/2023"), "no row determines"),
        (("13/02/2023", "02/13/2023"), "some rows"),
    ],
)
def test_ambiguous_day_month_order_raises(snapshot_reader, raw_dates, message):
    with pytest.raises(SourceError, match=f"day from month.*{message}"):
        snapshot_reader(
            reviews=f"listing_id,date,reviewer_id\n1,{raw_dates[0]},7\n2,{raw_dates[1]},7\n"
        )


def test_ambiguous_scrape_date_is_null_with_a_warning(snapshot_reader, caplog):
    listings, _ = snapshot_reader(
        "id,latitude,longitude,last_scraped\n1,1,2,01/02/24\n2,1,2,01/02/24\n"
    )
    assert listings.rows["last_scraped"].to_list() == [None, None]
    assert "day from month" in caplog.text


def format_with_rounded_id(rows):
    return format_csv(transform_cells(rows, LARGE_ID, lambda _: "1.05457E+18"))


def test_rounded_listing_id_is_recovered_from_its_url(snapshot_reader):
    listings, _ = snapshot_reader(format_with_rounded_id(LISTINGS), format_csv(REVIEWS))
    assert listings.rows["listing_id"].to_list() == [42, int(LARGE_ID)]


def test_unrecoverable_rounded_ids_raise(snapshot_reader):
    with pytest.raises(SourceError, match=r"reviews\.csv: listing_id.*1\.05457E\+18.*Excel"):
        snapshot_reader(format_csv(LISTINGS), format_with_rounded_id(REVIEWS))
    with pytest.raises(SourceError, match=r"listings\.csv: id.*Excel"):
        snapshot_reader(
            format_with_rounded_id([[row[0], *row[2:]] for row in LISTINGS]), format_csv(REVIEWS)
        )


def test_ids_truncated_to_fifteen_digits_raise(snapshot_reader):
    rows = "".join(f"1,2023-12-27,10545712345678{n}0000\n" for n in (1, 2, 3))
    with pytest.raises(SourceError, match=r"reviewer_id.*rounded"):
        snapshot_reader(reviews="listing_id,date,reviewer_id\n" + rows)


@pytest.mark.parametrize(("guest_id", "dtype"), [(2**53 + 1, pl.Float64), (2**24 + 1, pl.Float32)])
def test_ids_beyond_parquet_float_precision_raise(snapshot_reader, guest_id, dtype):
    reviews = pl.DataFrame({"listing_id": 1.0, "date": "2023-12-27", "reviewer_id": guest_id})
    with pytest.raises(SourceError, match=r"reviewer_id.*rounded"):
        snapshot_reader(reviews=encode_parquet(reviews.cast({"reviewer_id": dtype})))


def test_parquet_list_column_is_parsed_as_amenities(snapshot_reader):
    listings = {"id": [1, 2], "latitude": 1.5, "longitude": 2.5, "amenities": [["TV, big"], None]}
    table, _ = snapshot_reader(encode_parquet(pl.DataFrame(listings)))
    assert table.rows["amenities"].to_list() == [["TV, big"], []]


@pytest.mark.parametrize(
    ("reviews", "message"),
    [
        (gzip.compress(format_csv(REVIEWS).encode(), mtime=0)[:-12], "truncated"),
        (gzip.compress(format_csv(REVIEWS).encode(), mtime=0)[:-8] + b"12345678", "corrupt gzip"),
        (convert_rows_to_parquet(REVIEWS)[:-20], "Parquet"),
        ("<!DOCTYPE html>\n<html>Forbidden</html>", "HTML"),
        (b"PK\x03\x04", "workbook"),
        ("", "empty"),
        (format_csv(REVIEWS[:1]), "no rows"),
        (format_csv(REVIEWS[1:]), "lacks the required column"),
        (format_csv(LISTINGS), "swapped"),
        ("listing_id,date,reviewer_id\n5,2023-12-27,7\n", "different cities"),
        ("listing_id,reviewer_id,comments\n42,7,Fine\n", "required column date"),
        ("listing_id,date,Date,reviewer_id\n42,2023-12-27,2020-01-01,7\n", "more than one column"),
        ("listing_id,date,reviewer_id\n42,2023-12-27,\n", "id missing"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 26 else "",
)
def test_invalid_file_error_names_the_file_and_the_cause(snapshot_reader, reviews, message):
    with pytest.raises(SourceError, match=rf"reviews\.csv.*{message}"):
        snapshot_reader(format_csv(LISTINGS), reviews)


def test_missing_file_or_directory_error_names_it(tmp_path):
    with pytest.raises(SourceError, match=r"no listings\.csv\.gz"):
        read_dump(tmp_path)
    with pytest.raises(SourceError, match="nowhere"):
        read_dump(tmp_path / "nowhere")
