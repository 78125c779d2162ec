"""Only the latest version of a booking counts, within a source and across snapshots."""

from datetime import date

import pytest

from revue_core.common.errors import SourceError
from revue_core.data.readers.rejection import NOT_A_STAY, SUPERSEDED
from revue_core.lake.history_builder import extend_history

HEADER = "confirmation_code,guest_id,listing_id,status,booking_date,arrival"
FIRST_STAY = "A,7,1,Past guest,2025-01-20,2025-03-14"


@pytest.fixture
def history_reader(snapshot_reader):
    def read_history(*snapshots, header=HEADER, **settings):
        history = None
        for rows in snapshots:
            tables = snapshot_reader(reviews="\n".join([header, *rows]), **settings)
            history = extend_history(history, *tables)
        return history

    return read_history


def list_outcomes(history, *columns):
    return history.bookings.sort("booking_id").select("booking_id", "outcome", *columns).rows()


def test_later_row_cancels_a_booking(snapshot_reader):
    rows = ["B,8,2,Confirmed,2025-06-15,2025-07-01", "B,8,2,Canceled,2025-06-15,2025-07-01"]
    _, reviews = snapshot_reader(reviews="\n".join([HEADER, FIRST_STAY, *rows]))
    assert reviews.rows["booking_id"].to_list() == ["A"]
    assert reviews.left_out_counts == {SUPERSEDED: 1, NOT_A_STAY: 1}
    assert reviews.non_stays["guest_id", "listing_id", "outcome"].rows() == [(8, 2, "cancelled")]


@pytest.mark.parametrize("is_one_source", [True, False])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("B,8,1,Confirmed", "B,8,2,Confirmed", ("stay", 2)),
        ("B,8,1,Confirmed", "B,8,1,Declined", ("declined", 1)),
        ("B,8,1,Cancelled", "B,8,2,Confirmed", ("stay", 2)),
        ("B,8,2,Confirmed", "B,,,No show", ("no_show", 2)),
    ],
)
def test_last_version_wins(history_reader, is_one_source, first, second, expected):
    first += ",2025-06-15,2025-07-01"
    second += ",," if ",,," in second else ",2025-06-15,2025-08-01"
    snapshots = [[FIRST_STAY, first], [FIRST_STAY, second]]
    history = history_reader(*([[FIRST_STAY, first, second]] if is_one_source else snapshots))
    assert list_outcomes(history, "listing_id") == [("A", "stay", 1), ("B", *expected)]
    assert history.bookings["booked_on"].max() == date(2025, 6, 15)


@pytest.mark.parametrize("is_one_source", [True, False])
@pytest.mark.parametrize("statuses", [("Cancelled", "Confirmed"), ("Confirmed", "Cancelled")])
def test_updated_at_overrides_row_order(history_reader, is_one_source, statuses):
    latest = f"B,8,2,{statuses[0]},2025-06-15,2025-07-01,2025-06-20T09:30:00Z"
    outdated = f"B,8,2,{statuses[1]},2025-06-15,2025-07-01,2025-06-20T11:00:00+02:00"
    stay = FIRST_STAY + ","
    snapshots = [[stay, latest, outdated]] if is_one_source else [[stay, latest], [stay, outdated]]
    history = history_reader(*snapshots, header=HEADER + ",modified")
    expected = "stay" if statuses[0] == "Confirmed" else "cancelled"
    assert list_outcomes(history) == [("A", "stay"), ("B", expected)]


def test_cancellation_keeps_another_booking_with_the_same_dates(history_reader):
    first = [FIRST_STAY, "B,8,2,Confirmed,2025-06-15,2025-07-01"]
    second = ["C,8,2,Cancelled,2025-06-15,2025-07-01", "D,9,1,Confirmed,2025-09-15,2025-10-01"]
    outcomes = dict(list_outcomes(history_reader(first, second)))
    assert outcomes == {"A": "stay", "B": "stay", "C": "cancelled", "D": "stay"}


def test_non_stays_without_ids_are_kept_once(history_reader):
    first = [FIRST_STAY, "x,8,2,Declined,2025-02-15,2025-07-01"]
    second = ["x,9,1,Confirmed,2025-09-15,2025-10-01", "x,9,2,Inquiry,2025-09-16,2025-10-01"]
    history = history_reader(first, second, second, columns={"reviews": {"booking_id": None}})
    assert history.non_stays["guest_id", "outcome"].rows() == [(8, "declined"), (9, "unconfirmed")]


@pytest.mark.parametrize(
    ("columns", "values", "expected"),
    [
        ("status", "Canceled by guest", "cancelled"),
        ("status", "Cancelled by host", "cancelled_by_host"),
        ("status", "Pending", "unconfirmed"),
        ("status", "Owner block", "unconfirmed"),
        ("cancelled_at", "2025-06-20", "cancelled"),
        ("is_no_show", "yes", "no_show"),
        ("status,is_cancelled,no_show", "Cancelled,1,1", "no_show"),
        ("status,is_cancelled", "Declined,1", "declined"),
        ("status,is_cancelled", "Confirmed,1", "cancelled"),
    ],
)
def test_outcome_follows_the_status_or_flag(snapshot_reader, columns, values, expected):
    stay = ",".join("Confirmed" if name == "status" else "" for name in columns.split(","))
    rows = f"guest_id,listing_id,date,{columns}\n7,1,2025-01-01,{stay}\n8,2,2025-01-02,{values}"
    _, reviews = snapshot_reader(reviews=rows, statuses={"Owner block": False})
    assert reviews.non_stays["outcome"].to_list() == [expected]


def test_revenue_is_the_total_or_the_nightly_price_times_the_nights(history_reader):
    rows = [FIRST_STAY + ",3,100,350", "B,8,2,Cancelled,2025-06-15,2025-07-01,2,80,"]
    history = history_reader(rows, header=HEADER + ",nights,nightly_rate,total")
    assert list_outcomes(history, "revenue") == [("A", "stay", 350), ("B", "cancelled", 160)]


def test_id_that_many_guests_share_is_ignored_unless_mapped(history_reader, caplog):
    rows = [f"{guest // 2},{guest},1,Confirmed,2025-01-20," for guest in range(40)]
    assert len(history_reader(rows).reviews) == 40
    assert "different guests share its values" in caplog.text
    columns = {"reviews": {"booking_id": "confirmation_code"}}
    assert len(history_reader(rows, columns=columns).reviews) == 20


ROOMS = ["G,8,1,Confirmed,2025-06-15,2025-07-01", "G,8,2,Confirmed,2025-06-15,2025-07-01"]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (ROOMS, [1, 2]),
        ([*ROOMS, "G,8,2,Cancelled,2025-06-15,2025-07-01"], [1]),
        ([ROOMS[0], "G,8,2,Cancelled,2025-06-15,2025-07-01"], [1]),
        ([*ROOMS, "G,,,Cancelled,,"], []),
    ],
)
def test_rooms_of_a_group_booking_are_separate_stays(history_reader, rows, expected):
    history = history_reader([FIRST_STAY, *rows], [FIRST_STAY, *rows])
    assert history.reviews.filter(guest_id=8)["listing_id"].to_list() == expected


@pytest.mark.parametrize(
    ("header", "suffixes", "expected", "message"),
    [
        (HEADER, ("", ""), [1, 2], "kept as rooms"),
        (HEADER.replace("confirmation_code", "booking_id"), ("", ""), [2], "replaces a stay"),
        (HEADER + ",modified", (",2025-06-15", ",2025-06-16"), [2], "replaces a stay"),
    ],
)
def test_rooms_or_a_changed_listing_get_a_warning(
    history_reader, caplog, header, suffixes, expected, message
):
    rows = [row + suffix for row, suffix in zip(ROOMS, suffixes, strict=True)]
    columns = {"reviews": {"booking_id": header.partition(",")[0]}}
    assert len(history_reader(rows, header=header, columns=columns).reviews) == 1
    assert "reading.columns" not in caplog.text
    assert history_reader(rows, header=header).reviews["listing_id"].to_list() == expected
    assert message in caplog.text


def test_later_snapshot_cancels_one_room(history_reader):
    first = [f"{row},2025-06-15" for row in ROOMS]
    second = [*first, "G,8,2,Confirmed,2025-06-15,2025-07-01,2025-06-16"]
    third = [*first, "G,8,2,Cancelled,2025-06-15,2025-07-01,2025-06-17"]
    history = history_reader(first, second, third, header=HEADER + ",modified")
    assert sorted(list_outcomes(history, "listing_id")) == [("G", "cancelled", 2), ("G", "stay", 1)]


@pytest.mark.parametrize("is_one_source", [True, False])
@pytest.mark.parametrize("times", [("2025-01-20", "2025-09-15"), ("2025-09-16", "2025-09-15")])
def test_id_of_another_guest_and_stay_is_another_booking(history_reader, is_one_source, times):
    rows = [f"{FIRST_STAY},{times[0]}", f"A,8,2,Confirmed,2025-09-15,2025-10-01,{times[1]}"]
    snapshots = [rows] if is_one_source else [rows[:1], rows[1:]]
    history = history_reader(*snapshots, header=HEADER + ",modified")
    assert history.reviews["guest_id"].to_list() == [7, 8]


def test_later_row_corrects_the_guest(history_reader):
    history = history_reader([FIRST_STAY, FIRST_STAY.replace(",7,", ",8,")])
    assert history.reviews["guest_id"].to_list() == [8]


def test_placeholder_id_replaces_no_stay(history_reader):
    rows = [f"B{guest},{guest},1,Confirmed,2025-01-20," for guest in range(300)]
    rows += [f"0,{guest % 10},2,Confirmed,2025-02-{guest + 10}," for guest in range(12)]
    assert len(history_reader(rows).reviews) == 312


def test_rounded_booking_ids_are_rejected(history_reader):
    with pytest.raises(SourceError, match="confirmation_code has values such as"):
        history_reader([FIRST_STAY.replace("A", "1.05457E+18")])
