"""Exports of data warehouses and property-management systems: parsed correctly, or rejected."""

import uuid
from datetime import date, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from revue_core.common.errors import SourceError
from revue_core.data.dump import read_calendar, read_events, read_listings, read_reviews
from revue_core.data.readers import rejection
from revue_core.data.settings import ReadingSettings

NULL_TEXTS = ["NULL", r"\N", "undefined", "(not set)", "None", "NaN"]
LISTING_COLUMNS = {"id": [1, 2, 3], "lat": 10.5, "lng": 20.5}


def build_listings(**columns):
    return read_listings(pl.DataFrame(LISTING_COLUMNS | columns)).rows


def build_settings(table="reviews", /, **mapping):
    return ReadingSettings(columns={table: mapping})


def read_bookings(columns, listings=None, **mapping):
    defaults = {"listing_id": [1, 2, 3], "guest_id": ["a", "b", "c"], "arrival": "2024-03-14"}
    listings = build_listings() if listings is None else listings
    return read_reviews(pl.DataFrame(defaults | columns), listings, build_settings(**mapping)).rows


def read_available_days(columns, **mapping):
    """Return, by listing id, the available nights as days of March 2025."""
    settings = build_settings("calendar", **mapping)
    spans = read_calendar(pl.DataFrame(columns), build_listings(), settings).spans
    available_days = {}
    for listing_id, start, nights in spans["listing_id", "date", "nights"].rows():
        available_days.setdefault(listing_id, []).extend(range(start.day, start.day + nights))
    return available_days


def format_march_dates(*days):
    return [f"2025-03-{day:02}" for day in days]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Estado", ["Confirmada", "Confirmada", "Cancelada por el viajero"]),
        ("Buchungsstatus", ["B", "B", "S"]),
        ("state", ["ok", "ok", "gone"]),
        ("type", ["reservation", "modification", "cancellation"]),
        ("typ", ["gebucht", "gebucht", "storniert"]),
        ("code", ["RES", "RES", "CXL"]),
        ("区分", ["確定", "確定", "キャンセル済み"]),
        ("event", ["created", "created", "guestCancelled"]),
        ("date_annulation", [None, "0000-00-00", "2024-02-01"]),
        ("Storniert", [0, 0, 1]),
        ("is_confirmed", [True, True, False]),
    ],
)
def test_possible_cancellation_column_raises_until_mapped(name, values):
    with pytest.raises(SourceError, match=f"{name} may be a status"):
        read_bookings({name: values})
    assert len(read_bookings({name: values}, **{name: None})) == 3


def test_cancellation_column_raises_only_if_it_contradicts_the_status():
    columns = {"cancellation_date": [None, None, "2024-02-01"], "state": ["NY", "CA", "TX"]}
    assert len(read_bookings(columns | {"status": ["Confirmed", "Confirmed", "Cancelled"]})) == 2
    with pytest.raises(SourceError, match=r"cancellation_date may.*line 3"):
        read_bookings(columns | {"status": "Confirmed"})


def test_unrelated_columns_do_not_raise_and_are_not_stored():
    columns = {
        "cancellation_policy": "Strict cancellation",
        "offer": "Free cancellation",
        "payment_status": ["paid", "due", "due"],
        "surname": ["Cancelo", "Annuk", "Storm"],
        "notes": "Flight was cancelled",
        "photo": b"\xff\x00",
    }
    rows = read_bookings(columns)
    assert rows.shape == (3, 5)


@pytest.mark.parametrize(
    "values",
    [
        ["no", "no", "cancelled"],
        ["active", "not cancelled", "Storniert"],
        [None, "confirmed", "Canceled by guest"],
        ["0000-00-00 00:00:00", "1900-01-01", "2024-02-01"],
        ["01/01/1970", "9999-12-31T00:00:00", "1 Feb 2024"],
    ],
)
def test_cancelled_column_accepts_flags_statuses_and_dates(values):
    assert read_bookings({"cancelled": values})["guest_id"].to_list() == ["a", "b"]


def test_unknown_word_in_cancelled_column_raises():
    with pytest.raises(SourceError, match=r"cancelled has values.*'maybe'"):
        read_bookings({"cancelled": ["no", "no", "maybe"]})


def test_flag_columns_with_negated_names_are_inverted():
    assert read_bookings({"confirmed": [1, 1, 0]}, cancelled="confirmed").height == 2
    listings = build_listings(deleted_at=[None, "NULL", "2024-01-02"])
    assert listings["bookable"].to_list() == [True, True, False]
    nights = {"listing_id": 1, "date": format_march_dates(1, 2, 3), "is_booked": [0, 1, 0]}
    assert read_available_days(nights, available="is_booked") == {1: [1, 3]}


@pytest.mark.parametrize("null_text", NULL_TEXTS)
def test_null_text_is_missing_in_every_table(null_text):
    names = ("name", "description", "district", "room_type", "amenities", "owner_id", "price")
    listings = build_listings(**dict.fromkeys(names, null_text))
    row = listings.select("name", "description", "neighbourhood", "room_type", "host_id").row(0)
    assert (row, listings["amenities"][0].to_list()) == ((None,) * 5, [])
    rows = pl.DataFrame(
        {"listing_id": 1, "guest_id": [*"abcdefghijk", null_text], "date": "2024-03-14"}
    )
    reviews = read_reviews(rows.with_columns(review=pl.lit(null_text)), listings)
    assert reviews.left_out_counts == {rejection.INVALID_ID: 1}
    assert reviews.rows["comments"].count() == 0
    assert len(read_events(rows.with_columns(kind=pl.lit("view")), listings).rows) == 11


def test_column_of_null_text_is_empty():
    raw_listings = pl.DataFrame(
        LISTING_COLUMNS | {"market": "NULL", "neighbourhood_cleansed": r"\N", "district": "A"}
    )
    listings = read_listings(raw_listings, ReadingSettings(market="Coast")).rows
    assert listings["neighbourhood"].to_list() == ["A"] * 3


def test_zero_coordinates_are_missing():
    raw_listings = pl.DataFrame({"id": [1, 2, 3], "lat": [0.0, 0.0, 51.5], "lng": [0.0, 32.5, 0.0]})
    listings = read_listings(raw_listings, ReadingSettings(max_left_out_share=0.5))
    assert listings.rows["listing_id"].to_list() == [2, 3]


@pytest.mark.parametrize(
    "guest_ids",
    [
        pl.Series([17, 18, 190], dtype=pl.Decimal(38, 9)),
        pl.Series([17, 18, 190], dtype=pl.Decimal(10, 3)),
        ["17.000000", "18.000000", "190.000000"],
        ["17.000", "18.000", "190.000"],
        [{"$numberLong": str(number)} for number in (17, 18, 190)],
        [{"name": "Zelda", "id": number} for number in (17, 18, 190)],
        [f'{{"id": {number}}}' for number in (17, 18, 190)],
    ],
)
def test_decimal_and_nested_guest_ids_parse_to_integers(guest_ids):
    assert read_bookings({"guest_id": guest_ids})["guest_id"].to_list() == [17, 18, 190]


def test_ambiguous_nested_id_raises():
    with pytest.raises(SourceError, match="guest_id is nested"):
        read_bookings({"guest_id": [{"first": "A", "last": name} for name in "xyz"]})


def test_id_is_equal_across_column_types(tmp_path):
    key = uuid.UUID("550e8400-e29b-41d4-a716-446655440000")
    listings = build_listings(id=[str(key).upper(), "7", "x"])
    booking = {"guest_id": pa.array(['"C-1"'], pa.json_()), "date": ["2024-03-14"]}
    table = pa.table(booking | {"listing_id": pa.array([key.bytes], pa.uuid())})
    pq.write_table(table, tmp_path / "bookings.parquet")
    assert read_reviews(tmp_path, listings).rows.row(0)[:2] == (str(key).upper(), "C-1")
    frame = pd.DataFrame({"listing_id": [7.0], "guest_id": Decimal("5.000"), "date": "2024-03-14"})
    assert read_reviews(frame, listings).rows.row(0)[:2] == ("7", 5)


@pytest.mark.parametrize(
    "amenities",
    [
        {"wifi": True, "pool": False, "sauna": None},
        '{"wifi": 1, "pool": 0}',
        "{'wifi': True, 'pool': False}",
        [{"name": "wifi", "available": True}, {"name": "pool", "available": False}],
        '[{"id": 4, "name": "wifi"}]',
    ],
)
def test_nested_amenities_are_flattened(amenities):
    assert build_listings(amenities=[amenities] * 3)["amenities"].to_list() == [["wifi"]] * 3


def test_nested_price_is_unwrapped():
    assert build_listings(price=[{"currency": "EUR", "amount": 89.5}] * 3)["price"][0] == 89.5


@pytest.mark.parametrize("check_in", ["16:00", "2024-03-15T02:00:00.000Z", None])
def test_local_date_is_selected_as_check_in(check_in):
    assert (
        read_bookings({"check_in": [check_in] * 3})["check_in"].to_list() == [date(2024, 3, 14)] * 3
    )


def test_conflicting_check_in_columns_raise():
    with pytest.raises(SourceError, match="both arrival and start_date"):
        read_bookings({"start_date": "2024-01-05"})


@pytest.mark.parametrize(
    "columns",
    [
        {"nights": 7, "price": [700, 770, 840]},
        {"nights": 7, "price": [100, 110, 120]},
        {"nights": 2, "amount_paid": [60, 0, 72], "Grand Total": [200, 220, 240]},
        {"nights": 2, "price_paid": ["Yes", "No", "No"], "amount": [200, 220, 240]},
    ],
)
def test_price_paid_is_nightly(columns):
    rows = read_bookings(columns, build_listings(price=[95, 120, 120]))
    assert rows["price_paid"].to_list() == [100, 110, 120]


def test_ambiguous_price_raises_until_mapped():
    columns = {"nights": 7, "price": [700, 770, 840]}
    with pytest.raises(SourceError, match="one night or for the whole stay"):
        read_bookings(columns)
    assert read_bookings(columns, total_paid="price")["price_paid"][0] == 100
    assert read_bookings(columns, price_paid="price")["price_paid"][0] == 700


@pytest.mark.parametrize(
    "columns",
    [
        {"event": ["unstruct", "unstruct", "view"], "event_name": ["save", "share", "view"]},
        {"event_type": "track", "action": ["save", "share", "view"]},
        {"event_type": "interaction", "event_name": ["save", "share", "view"]},
    ],
)
def test_event_kind_is_not_the_message_type(columns):
    events = pl.DataFrame({"listing_id": [1, 2, 3], "user_id": 7, "date": "2024-03-14"} | columns)
    assert read_events(events, build_listings()).rows["kind"].to_list() == ["save", "share", "view"]


@pytest.mark.parametrize("name", ["comment", "comments"])
def test_booking_text_is_stored_only_if_it_is_a_review(name):
    notes = {name: ["Door code 1234", None, None], "rating": [None, 5, 4]}
    assert read_bookings(notes)["comments"].count() == 0
    assert read_bookings(notes | {"review": "Lovely"})["comments"].to_list() == ["Lovely"] * 3
    assert read_bookings(notes, comments=name)["comments"][0] == "Door code 1234"
    assert read_bookings({"comments": "Lovely", "rating": 5})["comments"][0] == "Lovely"


@pytest.mark.parametrize("ends", [(4, 6, 9), (3, 5, 8)], ids=["exclusive", "inclusive"])
def test_calendar_ranges_are_expanded_to_nights(ends):
    ranges = {
        "listing_id": 1,
        "from": format_march_dates(1, 4, 6),
        "to": format_march_dates(*ends),
        "available": ["yes", "no", "yes"],
    }
    assert read_available_days(ranges, date="from") == {1: [1, 2, 3, 6, 7, 8]}


@pytest.mark.parametrize(("end", "message"), [("end_date", "last night"), ("bis", "end_date: ITS")])
def test_ambiguous_calendar_ranges_raise(end, message):
    ranges = {"listing_id": [1], "start": "2025-03-01", end: "2025-03-05", "available": "yes"}
    with pytest.raises(SourceError, match=message):
        read_available_days(ranges, date="start")


def test_calendar_check_out_flag_is_not_a_range():
    nights = {"listing_id": 1, "date": format_march_dates(1, 2), "available": 1, "check_out": 0}
    assert read_available_days(nights) == {1: [1, 2]}


def test_calendar_of_unavailable_nights_makes_all_others_available():
    nights = {"listing_id": [1, 1, 2], "date": format_march_dates(1, 2, 4), "available": "booked"}
    assert read_available_days(nights) == {1: [3, 4], 2: [1, 2, 3], 3: [1, 2, 3, 4]}
    nights["date"][2] = str(date(2025, 3, 1) + timedelta(days=90))
    assert len(read_available_days(nights)[3]) == 91


def test_positive_unit_count_means_available():
    nights = {"listing_id": 1, "date": format_march_dates(1, 2, 3, 4), "available": [1, 0, 12, -1]}
    assert read_available_days(nights) == {1: [1, 3]}


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        (
            "cp1250",
            ["Łódź", "Gdańsk", "Wrocław", "Świnoujście", "Plzeň", "Český Krumlov", "Braşov"],
        ),
        ("cp1252", ["Sète", "£50 a night", "São João", "Tromsø", "però", "œuf", "50 m³", "Cañón"]),
    ],
)
def test_windows_code_page_is_detected(tmp_path, encoding, names):
    for name in names:
        content = f"id,lat,lng,name\n1,10.5,20.5,{name}\n2,10.5,20.5,A quiet flat\n"
        (tmp_path / "listings.csv").write_bytes(content.encode(encoding))
        assert read_listings(tmp_path).rows["name"][0] == name


def test_latin_2_raises_instead_of_decoding_as_windows_1250(tmp_path):
    (tmp_path / "listings.csv").write_bytes("id,lat,lng,name\n1,1,2,Łódź\n".encode("iso8859_2"))
    with pytest.raises(SourceError, match=r"reading\.encoding"):
        read_listings(tmp_path)
