"""A table in several parts reads as the whole table does, and no file is skipped in silence."""

import gzip
import os
from datetime import date

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pydantic import ValidationError

from revue_core.common.errors import SourceError
from revue_core.data.dump import (
    read_calendar,
    read_dump,
    read_events,
    read_listings,
    read_market_names,
    read_reviews,
)
from revue_core.data.readers import rejection
from revue_core.data.readers.source_tables import find_dated_snapshots, find_table
from revue_core.data.settings import ReadingSettings
from tests.data.snapshot_files import encode_parquet, write_files
from tests.server.directory_s3 import serve_directory_as_s3

LISTINGS_CSV = "id,lat,lng\n1,10.5,20.5\n2,10.6,20.6\n"
HEADER = "guest_id,listing_id,check_in\n"
BOOKINGS = pl.DataFrame(
    {
        "booking_id": ["A", "B", "C", "B", "D", "A"],
        "guest_id": [7, 8, 9, 8, 7, 7],
        "listing_id": [1, 2, 1, 2, 2, 1],
        "status": ["Confirmed", "Confirmed", "Completed", "Cancelled", "Confirmed", "Modified"],
        "check_in": [date(2024, 3, day) for day in (1, 2, 3, 2, 5, 20)],
        "nightly_rate": [80.0, 90.5, 1.125, 90.5, None, 70.0],
    }
)
ENCODERS = {
    "csv": lambda rows: rows.write_csv(),
    "csv.gz": lambda rows: gzip.compress(rows.select(rows.columns[::-1]).write_csv().encode()),
    "parquet": encode_parquet,
    "snappy.parquet": lambda rows: encode_parquet(
        rows.cast({"guest_id": pl.Float64, "listing_id": pl.String, "check_in": pl.Datetime})
    ),
    "jsonl": lambda rows: rows.rename({"guest_id": "customer_id"}).write_ndjson(),
}


@pytest.fixture(scope="module")
def listings():
    return read_listings(pl.read_csv(LISTINGS_CSV.encode())).rows


def list_part_names(directory, table="reviews", **files):
    return [part.name for part in find_table(directory, table, ReadingSettings(files=files)).parts]


def read_guest_ids(source, listings, **settings):
    return read_reviews(source, listings, ReadingSettings(**settings)).rows["guest_id"].to_list()


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.integers(0, 6), st.sampled_from([*ENCODERS])), min_size=2, max_size=4))
def test_any_split_into_parts_of_any_formats_equals_the_whole(tmp_path_factory, listings, splits):
    directory = tmp_path_factory.mktemp("parts")
    bounds = [0, *sorted(end for end, _ in splits[1:]), len(BOOKINGS)]
    for index, (_, suffix) in enumerate(splits):
        content = ENCODERS[suffix](BOOKINGS[bounds[index] : bounds[index + 1]])
        write_files(directory, {f"bookings/part-{index + 8}.{suffix}": content})
    actual = read_reviews(directory, listings)
    assert actual.rows["check_in"].dt.day().to_list() == [3, 5, 20]
    assert_frame_equal(actual.rows, read_reviews(BOOKINGS, listings).rows)


@pytest.mark.parametrize(
    "names",
    [
        ["bookings_000000000000.csv", "bookings_000000000001.csv"],
        ["bookings.csv", "bookings_2.csv", "Bookings_10.CSV"],
        ["bookings-00000-of-00002.csv.gz", "bookings-00001-of-00002.csv.gz"],
        ["bookings_2024-9-30.jsonl", "bookings_2024-10-01.jsonl"],
        ["bookings0000_part_00.gz", "bookings0001_part_00.gz"],
        ["bookings/000000_0", "bookings/000001_0"],
        ["bookings/year=2024/month=9/a.csv", "bookings/year=2024/month=10/a.csv"],
        ["reviews.parquet/part-00000-f3-c000.snappy.parquet"],
    ],
)
def test_parts_are_found_in_natural_order(tmp_path, names):
    write_files(tmp_path, dict.fromkeys(names, "x"))
    assert list_part_names(tmp_path) == names


def test_markers_staging_files_and_empty_parts_are_skipped(tmp_path):
    skipped = ["_SUCCESS", ".a.csv.crc", "_temporary/0/b.csv", "README.md", "c.csv.tmp", "manifest"]
    write_files(tmp_path / "bookings", dict.fromkeys([*skipped, "_day=1/a.csv"], "x") | {"e": ""})
    write_files(tmp_path, {"bookings.csv.bak": "x", "events/_SUCCESS": ""})
    assert list_part_names(tmp_path) == ["bookings/_day=1/a.csv"]
    assert find_table(tmp_path, "events") is None


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("crm/", ["crm/2024/a.csv", "crm/2024/b.parquet", "crm/c.parquet"]),
        ("crm/**/*.parquet", ["crm/2024/b.parquet", "crm/c.parquet"]),
        ("crm/2024", ["crm/2024/a.csv", "crm/2024/b.parquet"]),
        ("crm/2024/a.csv", ["crm/2024/a.csv"]),
        ("*/*.PARQUET", ["crm/c.parquet"]),
        ("export*", ["export [1].csv"]),
        ("Export [1].csv", ["export [1].csv"]),
    ],
)
def test_reading_files_takes_a_file_a_directory_or_a_glob(tmp_path, pattern, expected):
    names = ["crm/2024/a.csv", "crm/2024/b.parquet", "crm/c.parquet", "export [1].csv"]
    source = tmp_path / "source [a]"
    write_files(source, dict.fromkeys([*names, "crm/_temporary/d.parquet"], "x"))
    assert list_part_names(source, reviews=pattern) == expected


@pytest.mark.parametrize("pattern", ["../a.csv", "/a.csv", "a/../../b", "s3://b/a.csv", ""])
def test_reading_files_cannot_leave_the_source(pattern):
    with pytest.raises(ValidationError, match="within the source"):
        ReadingSettings(files={"reviews": pattern})


@pytest.mark.parametrize(
    ("table", "names"),
    [
        ("reviews", ["bookings.csv", "bookings_june.csv"]),
        ("reviews", ["bookings.csv", "bookings (1).csv"]),
        ("reviews", ["bookings.csv", "bookings_2024-06-01.csv"]),
        ("reviews", ["bookings_1.csv", "reviews_1.csv"]),
        ("reviews", ["bookings/a.csv", "bookings.csv"]),
        ("reviews", ["bookings/a.csv", "bookings/a.csv.gz"]),
        ("calendar", ["calendar.ics"]),
    ],
)
def test_file_that_may_belong_to_a_table_stops_the_run(tmp_path, table, names):
    write_files(tmp_path, {name: name for name in names})
    with pytest.raises(SourceError, match=rf"reading\.files\.{table}") as error_info:
        find_table(tmp_path, table)
    assert names[-1] in str(error_info.value)
    assert list_part_names(tmp_path, table, **{table: names[0]}) == names[:1]
    assert find_table(tmp_path, table, ReadingSettings(files={table: None})) is None


def test_excluded_similar_file_is_named_in_a_warning(tmp_path, listings, caplog):
    write_files(
        tmp_path, dict.fromkeys(["bookings.csv", "bookings_2.csv"], HEADER + "7,1,2024-03-01")
    )
    read_guest_ids(tmp_path, listings, files={"reviews": "bookings.csv"})
    assert "bookings_2.csv: not read" in caplog.text
    write_files(tmp_path, {"new_bookings.csv": "x", "owners.csv": "x"})
    assert find_table(tmp_path, "reviews").unread_names == ["new_bookings.csv"]


def test_empty_compressed_part_has_no_rows(tmp_path, listings):
    write_files(tmp_path / "bookings", dict.fromkeys(["1.gz", "2.gz"], gzip.compress(b"")))
    with pytest.raises(SourceError, match=r"Every part of .* is empty"):
        read_guest_ids(tmp_path, listings)
    write_files(tmp_path / "bookings", {"3.csv": HEADER + "7,1,2024-03-01"})
    assert read_guest_ids(tmp_path, listings) == [7]


def test_delta_table_is_refused(tmp_path):
    write_files(tmp_path, {"bookings/a.parquet": "x", "bookings/_delta_log/0.json": "x"})
    with pytest.raises(SourceError, match="Delta"):
        find_table(tmp_path, "reviews")


def test_partition_directories_are_columns_unless_the_file_has_its_own(tmp_path):
    write_files(
        tmp_path,
        {
            "listings/market=New%20York/a.csv": "id,lat,lng\n1,10.5,20.5\n",
            "listings/market=Paris/a.csv": "id,lat,lng\n2,10.6,20.6\n",
            "bookings/status=Cancelled/date=2020-01-01/a.csv": HEADER + "7,1,2024-03-01\n",
            "bookings/status=Confirmed/date=2020-01-01/a.csv": HEADER + "8,1,2024-03-02\n",
            "events/date=2024-05-01/kind=view/a.csv": "guest_id,listing_id\n7,1\n",
            "events/date=2024-05-03/kind=save/a.csv": "guest_id,listing_id,time\n7,2,2024-05-02\n",
        },
    )
    assert read_market_names(tmp_path) == ["New-York", "Paris"]
    listings, reviews = read_dump(tmp_path)
    assert reviews.rows.select("guest_id", "date").rows() == [(8, date(2024, 3, 2))]
    events = read_events(tmp_path, listings.rows).rows
    assert events.select("kind", pl.col("date").dt.day()).rows() == [("view", 1), ("save", 2)]


def test_part_may_lack_a_column_or_name_it_differently(tmp_path, listings, caplog):
    write_files(
        tmp_path / "bookings",
        {
            "1.csv": HEADER + "7,1,2024-03-01\n",
            "2.csv": "arrival,Estado,who,property_id\n2024-03-02,ok,8,1\n2024-03-03,Cancelled,9,1",
        },
    )
    columns = {"reviews": {"status": "Estado", "guest_id": "who"}}
    assert read_guest_ids(tmp_path, listings, columns=columns) == [7, 8]
    assert "some parts lack Estado, first at line 2 of bookings/1.csv" in caplog.text
    with pytest.raises(SourceError, match=r"Estado may be a status.*line 3 of bookings/2\.csv"):
        read_guest_ids(tmp_path, listings, columns={"reviews": {"guest_id": "who"}})
    with pytest.raises(SourceError, match=r"2\.csv lacks the required column guest_id"):
        read_guest_ids(tmp_path, listings)
    with pytest.raises(SourceError, match="has no column Stars"):
        read_guest_ids(
            tmp_path, listings, columns={"reviews": {"guest_id": "who", "stars": "Stars"}}
        )


def test_price_columns_that_may_differ_in_unit_are_not_merged(listings):
    parts = [BOOKINGS[:3], BOOKINGS[3:].rename({"nightly_rate": "amount"})]
    with pytest.raises(SourceError, match="nightly_rate and amount"):
        read_reviews(parts, listings)


def test_rejected_row_has_its_part_and_line(tmp_path, listings):
    parts = {"a.csv": HEADER + "7,1,2024-03-01\n", "b.csv": HEADER + "8,1,2024-03-02\n9,1,never\n"}
    write_files(tmp_path / "bookings", parts)
    rejected = read_reviews(tmp_path, listings).left_out.select("part", "line", "reason")
    assert rejected.rows() == [("bookings/b.csv", 3, rejection.INVALID_DATE)]
    with pytest.raises(SourceError, match=r"bookings holds more than 2 rows.*max_rows"):
        read_reviews(tmp_path, listings, ReadingSettings(max_rows=2))


def test_later_partition_replaces_a_listing_and_a_night():
    homes = pl.DataFrame({"id": [1, 2], "lat": 1.5, "lng": 2.5, "price": 90})
    table = read_listings({"2024-05-10": homes[:1].with_columns(price=50), "2024-05-9": homes})
    assert table.rows["price"].to_list() == [50, 90]
    assert table.left_out_counts == {rejection.REPLACED_LISTING: 1}
    nights = pl.DataFrame({"listing_id": [1, 2], "date": "2024-06-01", "available": [True, False]})
    parts = [nights, pl.DataFrame(), nights.with_columns(~pl.col("available")).to_pandas()]
    assert read_calendar(parts, table.rows).spans["listing_id"].to_list() == [2]


def test_version_covers_the_content_and_order_of_every_part(tmp_path):
    def compute_version():
        return find_table(tmp_path, "events").compute_version()

    write_files(tmp_path / "events", {"a.csv": "1", "b.csv": "2"})
    versions = [compute_version()]
    write_files(tmp_path / "events", {"_SUCCESS": "done", "a.csv": "1"})
    (tmp_path / "events/b.csv").rename(tmp_path / "events/c.csv")
    assert compute_version() == versions[0]
    status = (tmp_path / "events/c.csv").stat()
    for files in ({"c.csv": "3"}, {"a.csv": "3", "c.csv": "1"}, {"kind=view/a.csv": "1"}):
        write_files(tmp_path / "events", files)
        os.utime(tmp_path / "events/c.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
        versions.append(compute_version())
    (tmp_path / "events/kind=view").rename(tmp_path / "events/kind=save")
    assert len({*versions, compute_version()}) == 5


def test_source_on_s3_is_versioned_without_a_request_per_part(tmp_path):
    parts = {f"bookings/day={n}/a.csv": f"{HEADER}{n},1,2024-03-01" for n in range(12)}
    write_files(tmp_path / "bucket/exports/2024-04-01", parts | {"listings.csv": LISTINGS_CSV})
    with serve_directory_as_s3(tmp_path) as server:
        (snapshot,) = find_dated_snapshots("s3://bucket/exports/")
        assert read_dump(snapshot)[1].rows["guest_id"].to_list() == list(range(12))
        server.request_count = 0
        version = find_table(snapshot, "reviews").compute_version()
        assert server.request_count <= 3
        write_files(tmp_path / "bucket/exports/2024-04-01", {"bookings/day=12/a.csv": HEADER})
        assert find_table(snapshot, "reviews").compute_version() != version
        server.allows_reading = False
        with pytest.raises(SourceError, match=r"Cannot open s3://.*listings\.csv"):
            read_dump(snapshot)
    with pytest.raises(SourceError, match="takes no login") as error_info:
        read_dump("s3://key:hunter2@bucket/exports")
    assert "hunter2" not in str(error_info.value)
