"""Reading a rental operator's booking export, from files and from frames."""

import logging
from datetime import date, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal

from revue_core.common.errors import SourceError
from revue_core.data.demo_operator import write_demo_operator
from revue_core.data.dump import (
    read_calendar,
    read_dump,
    read_events,
    read_listings,
    read_market_names,
    read_reviews,
)
from revue_core.data.readers import rejection
from revue_core.data.readers.source_tables import find_table_file
from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.data.settings import ReadingSettings

LISTINGS_CSV = "property_id,lat,lng,owner_id\nA,1,2,OWN-1\nB,1,2,OWN-2\n"


def build_bookings_csv(**columns):
    count = len(next(iter(columns.values())))
    defaults = {"property_id": ["A"] * count, "guest_id": [f"G-{n:03}" for n in range(count)]}
    if not {"arrival", "booking_date"} & columns.keys():
        defaults["date"] = ["2024-03-14"] * count
    return pl.DataFrame(defaults | columns).write_csv()


@pytest.mark.parametrize(
    ("raw_ids", "expected"),
    [
        (["ALB-0042", "alb-0042", "7"], None),
        (["007", "7", "8"], None),
        (["a,b", 'é"東', "=1+1"], None),
        (["550e8400-e29b-41d4-a716-446655440000", "12e45", "9f86d081"], None),
        (["-8", "0", "8"], [-8, 0, 8]),
    ],
)
def test_ids_are_preserved_verbatim(snapshot_reader, raw_ids, expected):
    raw_listings = pl.DataFrame({"listing_id": raw_ids, "lat": 1, "lng": 2, "host_id": raw_ids})
    listings, reviews = snapshot_reader(
        raw_listings.write_csv(), build_bookings_csv(property_id=raw_ids, guest_id=raw_ids)
    )
    for ids in (*listings.rows["listing_id", "host_id"], *reviews.rows["listing_id", "guest_id"]):
        assert sorted(ids) == sorted(expected or raw_ids)


@pytest.mark.parametrize(
    ("non_numeric_ids", "dtype", "rejected_count"),
    [
        (["#N/A", "12x", "??"], pl.Int64, 3),
        (["walk-in"] * 60, pl.String, 0),
        ([f"C-{n}" for n in range(30)], pl.String, 0),
    ],
)
def test_non_numeric_ids_are_rejected_only_if_rare(
    snapshot_reader, non_numeric_ids, dtype, rejected_count
):
    _, reviews = snapshot_reader(
        LISTINGS_CSV, build_bookings_csv(guest_id=[*map(str, range(1000)), *non_numeric_ids])
    )
    assert reviews.rows["guest_id"].dtype == dtype
    assert reviews.left_out_counts.get(rejection.INVALID_ID, 0) == rejected_count


def test_matched_aliases_are_logged(snapshot_reader, caplog):
    caplog.set_level(logging.INFO, "revue")
    _, reviews = snapshot_reader(
        LISTINGS_CSV, "propertyId,Customer ID,Check-in\nA,C-1,2024-03-14\n"
    )
    assert reviews.rows.row(0)[:3] == ("A", "C-1", date(2024, 3, 14))
    assert "propertyId for listing_id, Customer ID for guest_id" in caplog.text


def test_unrecognised_columns_error_shows_the_mapping_setting(snapshot_reader):
    export = "apart_id,author_id,when,email\nA,C-1,2024-03-14,zelda@example.org\n"
    expected_message = (
        r"apart_id, author_id, when.*\{reviews: \{listing_id: \w+, guest_id: \w+, date: "
    )
    with pytest.raises(SourceError, match=expected_message):
        snapshot_reader(LISTINGS_CSV, export)
    mapping = {"listing_id": "apart_id", "guest_id": "author_id", "date": "when"}
    _, reviews = snapshot_reader(LISTINGS_CSV, export, columns={"bookings": mapping})
    assert reviews.rows.rows() == [("A", "C-1", date(2024, 3, 14), None)]
    with pytest.raises(SourceError, match=r"no column client, named in reading\.columns"):
        snapshot_reader(LISTINGS_CSV, export, columns={"reviews": mapping | {"guest_id": "client"}})
    with pytest.raises(ValueError, match="from ReVue's name to the file's"):
        snapshot_reader(LISTINGS_CSV, export, columns={"reviews": {"author_id": "guest_id"}})


def test_ambiguous_guest_id_column_raises(snapshot_reader):
    with pytest.raises(SourceError, match="both user_id and customer_id"):
        snapshot_reader(LISTINGS_CSV, "property_id,user_id,customer_id,date\nA,1,2,2024-03-14\n")


def test_only_confirmed_or_completed_bookings_are_stays(snapshot_reader):
    statuses = ["Past guest", "Confirmed", "Canceled by guest", "Declined", "Inquiry", "no_show"]
    _, reviews = snapshot_reader(LISTINGS_CSV, build_bookings_csv(status=statuses))
    assert reviews.rows["guest_id"].to_list() == ["G-000", "G-001"]
    assert reviews.left_out_counts == {rejection.NOT_A_STAY: 4}
    _, reviews = snapshot_reader(
        LISTINGS_CSV, build_bookings_csv(cancelled_at=[None, "2024-01-02"], status=statuses[:2])
    )
    assert reviews.rows["guest_id"].to_list() == ["G-000"]


def test_unknown_status_raises_unless_configured(snapshot_reader):
    export = build_bookings_csv(status=["Confirmed", "Not cancelled", "Owner block"])
    with pytest.raises(SourceError, match=r"statuses.*Not cancelled.*Owner block"):
        snapshot_reader(LISTINGS_CSV, export)
    assert (
        len(
            snapshot_reader(
                LISTINGS_CSV, export, statuses={"not cancelled": True, "Owner block": False}
            )[1].rows
        )
        == 2
    )


def test_blank_status_is_rejected_unless_configured(snapshot_reader):
    export = build_bookings_csv(status=[None, None, "Cancelled"])
    with pytest.raises(SourceError, match=r"status.* is blank"):
        snapshot_reader(LISTINGS_CSV, export)
    assert len(snapshot_reader(LISTINGS_CSV, export, statuses={"": True})[1].rows) == 2


def test_future_booking_is_dated_by_booking_date_or_flagged_as_undated(snapshot_reader):
    arrivals = [date(2024, 3, 14), date.today() + timedelta(days=200)]
    booking_dates = [date(2024, 1, 2), date(2024, 5, 6)]
    dated_rows = snapshot_reader(
        LISTINGS_CSV, build_bookings_csv(arrival=arrivals, booking_date=booking_dates)
    )[1].rows
    assert dated_rows.select("date", "check_in").rows() == list(
        zip(booking_dates, arrivals, strict=True)
    )
    undated_rows = snapshot_reader(LISTINGS_CSV, build_bookings_csv(arrival=arrivals))[1].rows
    assert undated_rows.select("date", "check_in").rows() == [
        (arrivals[0], day) for day in arrivals
    ]
    assert undated_rows["undated"].to_list() == [False, True]
    assert "undated" not in dated_rows.columns


def test_export_date_is_inferred_from_the_last_completed_stay(snapshot_reader):
    arrivals = [date(2024, 3, 1) + timedelta(days=day) for day in range(10)]
    export = build_bookings_csv(arrival=arrivals, status=["Past guest"] * 8 + ["Confirmed"] * 2)
    assert snapshot_reader(LISTINGS_CSV, export)[1].rows["date"].max() == arrivals[7]


@pytest.mark.parametrize(
    ("column", "is_total"), [("total", True), ("price", True), ("price", False)]
)
def test_party_size_nightly_price_and_rating_are_derived(snapshot_reader, column, is_total):
    nights = [1, 2, 5, 7] * 6
    paid = [f"{100 * (count if is_total else 1)} €" for count in nights]
    defaults = {
        "arrival": "2024-03-14",
        "adults": 2,
        "children": 1,
        "rating": 9,
        "phone": "555-0100",
    }
    rows = snapshot_reader(
        LISTINGS_CSV, build_bookings_csv(nights=nights, **{column: paid}, **defaults)
    )[1].rows
    assert rows.select("party_size", "price_paid", "stars").unique().rows() == [(3, 100, 4.5)]
    assert (rows["check_out"] - rows["check_in"]).dt.total_days().to_list() == nights
    assert "555" not in rows.write_csv()


def test_bookings_at_delisted_listings_are_kept(snapshot_reader):
    _, reviews = snapshot_reader(
        LISTINGS_CSV, build_bookings_csv(property_id=["A", "B", "delisted"])
    )
    assert reviews.rows["listing_id"].to_list() == ["A", "B", "delisted"]


@pytest.fixture(scope="module")
def operator_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("operator")
    write_demo_operator(directory, listings=30, guests=150)
    return directory


FRAME_READERS = {
    "polars": lambda path: pl.read_csv(path, try_parse_dates=True),
    "arrow": lambda path: pl.read_csv(path).to_arrow(),
    "pandas": lambda path: pd.read_csv(path).set_index("property_id"),
    "pandas objects": lambda path: pd.read_csv(path).astype(object),
}


@pytest.mark.parametrize("read_frame", FRAME_READERS.values(), ids=FRAME_READERS)
def test_frames_and_files_parse_to_the_same_tables(operator_directory, read_frame):
    frames = {
        table: read_frame(operator_directory / find_table_file(operator_directory, table).name)
        for table in TABLE_SCHEMAS
    }
    listings = read_listings(operator_directory).rows
    assert_frame_equal(read_listings(frames["listings"]).rows, listings)
    for read_table, table in ((read_reviews, "reviews"), (read_events, "events")):
        assert_frame_equal(
            read_table(frames[table], listings).rows, read_table(operator_directory, listings).rows
        )
    spans = read_calendar(operator_directory, listings).spans
    assert_frame_equal(read_calendar(frames["calendar"], listings).spans, spans)


def test_frame_is_validated_like_a_file_and_keeps_float_values():
    raw_listings = pd.DataFrame({"id": [1, 2], "lat": 1.5, "lng": 2.5, "price": [89.125, 1.125]})
    raw_listings["amenities"] = [["TV, big"], None]
    listings = read_listings(raw_listings).rows
    assert listings.select("price", "amenities").rows() == [(89.125, ["TV, big"]), (1.125, [])]
    with pytest.raises(SourceError, match=r"the reviews frame.*rounded"):
        read_reviews(
            pd.DataFrame({"listing_id": [1], "guest_id": 2.0**60, "date": "2024-03-14"}), listings
        )
    with pytest.raises(SourceError, match="the listings frame lacks the required column latitude"):
        read_listings(raw_listings.drop(columns="lat"))


def test_arrow_extension_types_are_read_as_their_storage_values(tmp_path):
    extension_field = pa.field(
        "id", pa.int64(), metadata={"ARROW:extension:name": "warehouse:integer"}
    )
    schema = pa.schema([extension_field, ("lat", "f8"), ("lng", "f8"), ("amenities", pa.json_())])
    raw_listings = pa.table([[7], [1.5], [2.5], pa.array(['["TV"]'], pa.json_())], schema=schema)
    pq.write_table(raw_listings, tmp_path / "listings.parquet")
    for source in (raw_listings, pl.DataFrame(raw_listings), tmp_path):
        assert read_listings(source).rows.select("listing_id", "amenities").rows() == [(7, ["TV"])]


def test_events_without_a_guest_or_known_listing_are_rejected(snapshot_reader):
    listings, _ = snapshot_reader(LISTINGS_CSV, build_bookings_csv(property_id=["A"]))
    events = {"user_id": ["G", None, "G"], "property_id": ["A", "A", "Z"], "event": " View"}
    table = read_events(pl.DataFrame(events | {"timestamp": 1710000000}), listings.rows)
    assert table.rows.drop("timestamp").rows() == [("G", "A", "view", date(2024, 3, 9))]
    assert table.left_out_counts == {rejection.UNKNOWN_GUEST_OR_LISTING: 2}


def test_missing_events_and_calendar_are_empty(snapshot_reader, tmp_path):
    listings, _ = snapshot_reader()
    assert read_events(tmp_path, listings.rows).rows.is_empty()
    assert read_calendar(tmp_path, listings.rows).is_empty


def test_market_column_partitions_a_source(snapshot_reader, tmp_path):
    raw_listings = "id,lat,lng,market\nA,1,2,New York\nB,1,2,new york\nC,1,2,Porto\nD,1,2,Faro\n"
    export = build_bookings_csv(
        property_id=["A", "C", "delisted", "closed"], market=[None, None, "New York", "Porto"]
    )
    listings, reviews = snapshot_reader(raw_listings, export, market="New-York")
    assert read_market_names(tmp_path) == ["Faro", "New-York", "Porto"]
    assert listings.rows["listing_id"].to_list() == ["A", "B"]
    assert reviews.rows["listing_id"].to_list() == ["A", "delisted"]
    assert read_dump(tmp_path, ReadingSettings(market="Faro"))[1].rows.is_empty()
    with pytest.raises(SourceError, match="no listing in the market Lisbon"):
        read_dump(tmp_path, ReadingSettings(market="Lisbon"))


def test_inside_airbnb_legacy_market_column_is_ignored(snapshot_reader, tmp_path):
    raw_listings = "id,latitude,longitude,market,smart_location\n1,1,2,Adelaide,x\n2,1,2,Other,x\n"
    assert len(snapshot_reader(raw_listings, market="barossa")[0].rows) == 2
    assert read_market_names(tmp_path) == []
