"""How an increment's rows change each stored table."""

from datetime import date, timedelta

import polars as pl
import pytest

from revue_core.lake.layout import Lake
from tests.data.merging.increment_builders import (
    BOOKINGS,
    FIRST_STAY,
    LISTINGS,
    create_merger,
    write_files,
)


@pytest.fixture
def increment_reader(tmp_path):
    def merge_increments(*increments, listings=LISTINGS, **options):
        merger = create_merger(**options)
        for index, tables in enumerate(
            [{"listings": listings, "bookings": FIRST_STAY}, *increments]
        ):
            merger.merge_directories([write_files(tmp_path / f"increment_{index}", **tables)])
        return merger.resolve_tables("listings", "reviews")

    return merge_increments


def test_booking_without_an_id_is_cancelled_by_its_guest_listing_and_dates(increment_reader):
    rebooked = BOOKINGS + "8,2,Confirmed,2025-02-01,2025-04-01\n8,2,Confirmed,2025-02-09,2025-04-01"
    cancelled = BOOKINGS + "8,2,Cancelled,2025-02-01,2025-04-01"
    tables = increment_reader(
        {"bookings": rebooked}, {"bookings": cancelled}, {"bookings": rebooked}
    )
    assert tables.stays["guest_id", "date"].rows() == [
        (7, date(2025, 1, 20)),
        (8, date(2025, 2, 9)),
    ]
    assert tables.non_stays["date"].to_list() == [date(2025, 2, 1)]


def test_cancellation_needs_only_an_id_and_may_precede_its_booking(increment_reader):
    header = "booking_id,updated_at," + BOOKINGS
    tables = increment_reader(
        {"bookings": header + "B,2025-02-05,,,Declined,,"},
        {"bookings": header + "B,2025-02-01,8,2,Confirmed,2025-02-01,2025-04-01"},
    )
    assert tables.stays["guest_id"].to_list() == [7]
    assert tables.non_stays["guest_id", "listing_id", "outcome"].rows() == [(8, 2, "declined")]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["G,8,2,Confirmed,2025-02-01,2025-04-02"] * 2, [(8, 1), (8, 2)]),
        (["G,8,2,Cancelled,2025-02-01,2025-04-01"], [(8, 1)]),
        (["G,,,Cancelled,,"], []),
        (["G,9,2,Confirmed,2025-02-02,2025-05-01"], [(8, 1), (8, 2), (9, 2)]),
    ],
)
def test_increment_keeps_other_rooms_and_guests_with_its_id(increment_reader, rows, expected):
    rooms = "G,8,1,Confirmed,2025-02-01,2025-04-01\nG,8,2,Confirmed,2025-02-01,2025-04-01"
    increments = [
        {"bookings": f"reservation_id,{BOOKINGS}{text}" + "\n" * index}
        for index, text in enumerate([rooms, *rows])
    ]
    stays = increment_reader(*increments).stays
    assert stays["guest_id", "listing_id"].rows() == [(7, 1), *expected]


def test_table_without_updated_at_replaces_versions_that_have_one(increment_reader):
    booking = "8,2,{},2025-02-01,2025-04-01"
    tables = increment_reader(
        {"bookings": f"booking_id,updated_at,{BOOKINGS}B,2025-02-05,{booking.format('Confirmed')}"},
        {"bookings": f"booking_id,{BOOKINGS}B,{booking.format('Cancelled')}"},
    )
    assert tables.stays["guest_id"].to_list() == [7]


def test_undated_booking_is_dated_once_its_check_in_has_passed(increment_reader, monkeypatch):
    today = date.today()
    header = "guest_id,listing_id,status,check_in\n"
    past = f"8,1,Completed,{today - timedelta(days=20)}\n" * 4
    first = {"bookings": f"{header}{past}9,2,Confirmed,{today - timedelta(days=10)}"}
    assert increment_reader(first).stays["undated"].sum() == 1
    stays = increment_reader(first, {"bookings": f"{header}5,1,Completed,{today}"}).stays
    assert stays.filter(guest_id=9)["date"].item() == today - timedelta(days=10)
    assert "undated" not in stays.columns


def test_listing_row_changes_only_the_columns_that_it_has(increment_reader, caplog):
    tables = increment_reader(
        {"listings": "id,active\n1,false\n3,true"},
        {"listings": "id,price\n1,85\n2,"},
    )
    rows = tables.listings["listing_id", "latitude", "price", "bookable"].rows()
    assert rows == [(1, 10.5, 85, False), (2, 10.6, None, True)]
    assert "1 new listings are left out until" in caplog.text


def test_column_types_do_not_depend_on_one_increment(increment_reader):
    guests = "".join(f"{guest},1,Confirmed,2025-02-01,\n" for guest in [*range(20), "web-2"])
    tables = increment_reader(
        {
            "bookings": BOOKINGS + "web-1,1,Confirmed,2025-02-01,",
        },
        {"listings": "id,floor,wing\n2,,4", "bookings": BOOKINGS + guests},
        listings="id,lat,lng,floor,wing\n1,10,20,3,north\n2,10,20,1,south",
        extra_listing_columns=["floor", "wing"],
    )
    assert tables.listings["floor", "wing"].rows() == [(3, "north"), (None, "4")]
    assert {"web-1", "web-2", "7"} <= set(tables.stays["guest_id"])


def test_calendar_changes_only_the_nights_that_it_has(increment_reader):
    header = "listing_id,date,available\n"
    calendar = increment_reader(
        {"calendar": header + "1,2025-02-03,f\n2,2025-05-01,f\n2,2025-02-01,f"},
        {"calendar": header + "1,2025-02-10,f\n1,2025-04-20,f"},
        {"calendar": header + "1,2025-02-03,t", "listings": "id,min_nights\n2,3"},
    ).calendar

    def list_available(day, night_count):
        check_out = day + timedelta(days=night_count)
        return calendar.is_available(pl.Series([1, 2]), day, check_out).tolist()

    assert list_available(date(2025, 2, 2), 3) == [True, True]
    assert list_available(date(2025, 2, 2), 2) == [True, False]
    assert list_available(date(2025, 2, 9), 3) == [False, True]


def test_old_events_and_past_nights_expire(increment_reader):
    events = "guest_id,listing_id,kind,date\n7,1,view,{}\n"
    tables = increment_reader(
        {
            "events": events.format("2025-01-20") + "7,1,view,2025-01-21\n" * 2,
            "calendar": "listing_id,date,end_night,available\n1,2025-01-20,2025-03-01,t",
        },
        {"events": events.format("2025-01-30")},
        keep_events_days=10,
    )
    assert [day.day for day in tables.events["date"]] == [21, 21, 30]
    assert tables.calendar.first_night == date(2025, 1, 29)


def test_changed_settings_reread_an_increment_in_its_position(tmp_path):
    lake = Lake(tmp_path / "lake")
    listings = "id,lat,lng,tariff\n1,10.5,20.5,80\n2,10.6,20.6,90\n"
    first = write_files(tmp_path / "first", listings=listings, bookings=FIRST_STAY)
    second = write_files(tmp_path / "second", listings="id,price\n2,95")
    create_merger(lake).merge_directories([first, second])
    merger = create_merger(lake, columns={"listings": {"price": "tariff"}})
    merger.merge_directories([first])
    assert merger.resolve_tables().listings["price"].to_list() == [80, 95]


def test_repeated_frame_changes_nothing(tmp_path, caplog):
    merger = create_merger()
    frames = [pl.read_csv(text.encode()) for text in (LISTINGS, "id,price\n1,85")]
    for frame in (*frames, frames[0]):
        merger.merge_frame("listings", frame)
    assert merger.resolve_tables("listings").listings["price"].to_list() == [85, 90]
    assert "was merged before later increments" in caplog.text


def test_market_keeps_only_its_own_rows(tmp_path):
    merger = create_merger(market="north")
    listings = "id,lat,lng,market\n1,10.5,20.5,North\n2,10.6,20.6,North\n3,1,2,South"
    bookings = BOOKINGS + "8,3,Confirmed,2025-02-01,\n9,2,Confirmed,2025-02-01,"
    merger.merge_directories(
        [
            write_files(tmp_path / "first", listings=listings, bookings=FIRST_STAY),
            write_files(tmp_path / "second", bookings=bookings, listings="id,price\n2,95\n3,70"),
            write_files(tmp_path / "third", listings="id,market\n1,South"),
        ]
    )
    tables = merger.resolve_tables()
    assert tables.listings["listing_id", "price", "market"].rows() == [(2, 95, "north")]
    assert tables.stays["guest_id"].to_list() == [7, 9]


def test_new_market_takes_no_rows_from_before_its_first_listing(tmp_path):
    merger, header = create_merger(market="south"), "id,lat,lng,market\n"
    first = write_files(
        tmp_path / "first",
        listings=header + "1,10.5,20.5,North",
        bookings=FIRST_STAY,
        events="guest_id,listing_id,kind,date\n7,1,view,2025-01-20",
        calendar="listing_id,date,available\n1,2025-02-03,t",
    )
    bookings = BOOKINGS + "8,3,Confirmed,2025-02-01,"
    merger.merge_directories(
        [
            first,
            write_files(tmp_path / "second", listings=header + "3,1,2,South", bookings=bookings),
        ]
    )
    tables = merger.resolve_tables()
    assert tables.stays["guest_id"].to_list() == [8]
    assert tables.events.is_empty() and tables.calendar.is_empty


def test_tables_may_be_absent_or_empty(increment_reader):
    tables = increment_reader({}, {"bookings": BOOKINGS}, files={"events": "clicks.csv"})
    assert (len(tables.listings), len(tables.stays), len(tables.events)) == (2, 1, 0)
