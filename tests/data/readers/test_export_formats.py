"""JSON Lines, workbooks, compressions and dialects, and the rows in them that are not data."""

import bz2
import io
import lzma
import zipfile
from compression import zstd
from datetime import date, datetime

import polars as pl
import pytest
import xlsxwriter

from revue_core.common.errors import SourceError
from revue_core.data.dump import read_events, read_listings, read_reviews
from revue_core.data.readers import rejection
from revue_core.data.settings import ReadingSettings
from revue_core.ingest.contract import INVALID_JSON, NOT_DATA
from tests.data.snapshot_files import write_files

BOOKINGS_CSV = "guest_id,listing_id,status,check_in,total\n7,1,ok,2024-03-01,90\n"


@pytest.fixture(scope="module")
def listings():
    return read_listings(pl.DataFrame({"id": [1, 2], "lat": 1.5, "lng": 2.5})).rows


@pytest.fixture
def bookings_reader(tmp_path, listings):
    def read_bookings(content, suffix="csv", **settings):
        write_files(tmp_path, {f"bookings.{suffix}": content})
        return read_reviews(tmp_path, listings, ReadingSettings(**settings))

    return read_bookings


def compress_as_zip(content, names=("bookings.csv",)):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


def encode_workbook(**sheets):
    """Write each sheet's rows from its cell B1."""
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 1, row)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("zst", zstd.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", compress_as_zip),
    ],
)
def test_compressed_file_is_read_unless_truncated(bookings_reader, suffix, compress):
    content = compress(BOOKINGS_CSV.encode())
    assert bookings_reader(content, f"csv.{suffix}").rows["guest_id"].to_list() == [7]
    with pytest.raises(SourceError, match=rf"csv\.{suffix} is a (truncated|corrupt)"):
        bookings_reader(content[:-9], f"csv.{suffix}")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (compress_as_zip(BOOKINGS_CSV, ["a.csv", "b.csv"]), "ZIP archive of 2 files"),
        (compress_as_zip("<", ["xl/workbook.xml"]), "not a readable xlsx"),
        ('[{"guest_id": 7}]', "JSON document"),
        ('{"guest_id": {"id": 7}}\n{"guest_id": [1]}', "not a readable JSON Lines"),
        ('{"listing_id": 1, "arrival": "2024-03-01"}', "lacks the required column guest_id"),
        (encode_workbook(empty=[]), "is empty"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_unreadable_file_error_names_the_cause(bookings_reader, content, message):
    with pytest.raises(SourceError, match=rf"bookings\.csv.*{message}"):
        bookings_reader(content)


def test_json_lines_keep_long_ids_nested_fields_and_line_numbers(bookings_reader):
    lines = [
        '\ufeff{"guest": {"id": 1234567890123456789}, "unit": {"code": 1}, "date": "2024-03-01"}',
        "",
        '{"guest": {"id": 8}, "unit": {"code"',
        '{"date": "2024-03-02", "unit": {"code": "2"}, "guest": {"id": 9}, "review": "a\\nb"}',
    ]
    columns = {"reviews": {"listing_id": "unit.code"}}
    table = bookings_reader("\r\n".join(lines), "jsonl", columns=columns)
    assert table.rows.select("guest_id", "listing_id", "comments").rows() == [
        (1234567890123456789, 1, None),
        (9, 2, "a\nb"),
    ]
    assert table.left_out.select("line", "reason").rows() == [(3, INVALID_JSON)]


@pytest.mark.parametrize(("prefix", "line_end"), [("", "\r"), ("// export\n", ",\n")])
def test_json_lines_tolerate_nan_and_other_line_ends(bookings_reader, prefix, line_end):
    line = '{"guest_id": %d, "listing_id": 1, "date": "2024-03-01", "stars": NaN}' + line_end
    assert bookings_reader(prefix + line % 7 + line % 8).rows["guest_id"].to_list() == [7, 8]


def test_totals_row_with_coordinates_is_no_listing():
    listings = pl.DataFrame({"id": ["1", "Total"], "lat": 1.5, "lng": 2.5})
    assert read_listings(listings).rows["listing_id"].to_list() == [1]


def test_key_that_a_json_part_omits_is_null(tmp_path, listings):
    row = '{"listing_id": 1, "kind": "view", "date": "2024-03-01"%s}'
    parts = {
        "1": row % "",
        "2": row % ', "guest_id": 7, "status": "ok"',
        "3": row % ', "guest_id": 8',
    }
    write_files(tmp_path / "events", parts)
    assert read_events(tmp_path, listings).rows["guest_id"].to_list() == [7, 8]
    write_files(tmp_path / "bookings", {name: parts[name] for name in "23"})
    assert read_reviews(tmp_path, listings).left_out_counts == {rejection.BLANK_STATUS: 1}


def test_workbook_is_read_from_the_sheet_with_the_tables_columns(tmp_path):
    header = ["Guest ID", "Property ID", "Notes", "Arrival"]
    bookings = [[], ["Report"], header, [7, 1, None, datetime(2024, 3, 4)], [], [8, 1, None, "?"]]
    homes = [["id", "lat", "lng", "price"], [1, 48.856612345678, 2.5, 1.125]]
    write_files(tmp_path, {"export.xlsx": encode_workbook(homes=homes, bookings=bookings)})
    settings = ReadingSettings(files=dict.fromkeys(["listings", "reviews"], "export.xlsx"))
    listings = read_listings(tmp_path, settings).rows
    assert listings.select("latitude", "price").rows() == [(48.856612345678, 1.125)]
    reviews = read_reviews(tmp_path, listings, settings)
    assert reviews.rows.select("guest_id", "date").rows() == [(7, date(2024, 3, 4))]
    assert reviews.left_out["line"].to_list() == [6]


def test_workbook_with_rounded_ids_or_two_matching_sheets_is_refused(bookings_reader):
    header = ["guest_id", "listing_id", "date"]
    rows = [header, [1234567890123456789, 1, "2024-03-04"]]
    with pytest.raises(SourceError, match="rounded"):
        bookings_reader(encode_workbook(a=rows), "xlsx")
    with pytest.raises(SourceError, match="rounded"):
        bookings_reader(encode_workbook(a=[*rows, ["Total"]]), "xlsx")
    with pytest.raises(SourceError, match="sheets a and b"):
        bookings_reader(encode_workbook(a=rows, b=rows), "xlsx")
    rows = [header, ["1234567890123456789", 1, "2024-03-04"]]
    assert bookings_reader(encode_workbook(a=rows), "xlsx").rows["guest_id"][0] == int(rows[1][0])


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (r'"The \"Blue\", C:\\"', 'The "Blue", C:\\'),
        (r'"A 55\""', 'A 55"'),
        (r'"C:\"', "C:\\"),
        (r'"Say ""a \""b\"" c"""', r'Say "a \"b\" c"'),
    ],
)
def test_quotes_are_escaped_by_a_backslash_or_by_doubling(bookings_reader, field, expected):
    content = f'guest_id,review,note,listing_id,date\n7,{field},"",1,2024-03-01\n'
    assert bookings_reader(content).rows["comments"].to_list() == [expected]


def test_totals_footers_and_repeated_headers_are_not_lost_rows(bookings_reader):
    footers = 'Total,,,,180\n,,,Grand total:,180\n,,,,180\nSubtotal,1,,,90\n"Total",2\n(2 rows)\n'
    content = BOOKINGS_CSV + "\ufeff" + BOOKINGS_CSV.replace("7", "8") + footers
    table = bookings_reader(content, max_left_out_share=0)
    assert table.rows["guest_id"].to_list() == [7, 8]
    assert table.left_out_counts == {NOT_DATA: 7}


def test_booking_without_ids_is_still_a_lost_row(bookings_reader):
    content = BOOKINGS_CSV + "Total,2,ok,2024-03-02,90\n,,ok,2024-03-03,90\n"
    assert bookings_reader(content).left_out_counts == {rejection.INVALID_ID: 1}
    with pytest.raises(SourceError, match="2 of 4 rows"):
        bookings_reader(content + ",,ok,2024-03-04,90\n")


def test_payouts_and_adjustments_are_not_stays(bookings_reader):
    rows = ["Payout,,,,300", "Reservation,7,1,2024-03-01,300", "Pass Through Tot,7,1,2024-03-01,9"]
    table = bookings_reader("\n".join(["Type,guest_id,listing_id,arrival,nightly_rate", *rows]))
    assert table.rows["price_paid"].to_list() == [300]
    assert table.left_out_counts == {NOT_DATA: 2}


def test_trackers_page_rows_and_item_ids(listings):
    events = pl.DataFrame(
        {"type": ["track", "page"], "event": ["Saved", None], "user_id": 7, "time": 946684800}
    ).with_columns(item_id=2)
    table = read_events(events, listings)
    assert table.rows.select("listing_id", "date").rows() == [(2, date(2000, 1, 1))]
    assert table.left_out_counts == {NOT_DATA: 1}
    assert read_events(events.with_columns(home_id=1), listings).rows["listing_id"][0] == 1


def test_statuses_of_property_management_systems(listings):
    statuses = ["ok", "new", "modified", "Check-Out", "inquiryPreapproved", "NULL"]
    bookings = pl.DataFrame({"guest_id": range(6), "status": statuses, "date": "2024-03-01"})
    table = read_reviews(bookings.with_columns(listing_id=1), listings)
    assert table.rows["guest_id"].to_list() == [0, 1, 2, 3]
    assert table.left_out_counts == {rejection.BLANK_STATUS: 1, rejection.NOT_A_STAY: 1}
