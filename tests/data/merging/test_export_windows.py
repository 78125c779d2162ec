"""A source replaces the history only inside its export window, and only under the same ids."""

from datetime import date, timedelta

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from revue_core import RevueError
from revue_core.data.demo_operator import write_demo_operator
from revue_core.data.dump import read_listings, read_reviews
from revue_core.data.history import with_history
from revue_core.evaluation.gate import stay_checks
from revue_core.lake.erasure.erased_guests import ErasedGuests
from revue_core.lake.history_builder import extend_history, merge_snapshots
from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import check_no_stays_lost
from revue_core.settings import Settings

WINDOW_COLUMNS = ("booking_date", "arrival", "departure")
GUEST_ID, LISTING_ID = pl.col("customer_id"), pl.col("property_id")
WINDOW_START = date(2024, 7, 1)
IN_WINDOW = pl.col("arrival") >= WINDOW_START


@pytest.fixture(scope="module")
def export_tables(tmp_path_factory):
    directory = tmp_path_factory.mktemp("operator")
    write_demo_operator(directory, listings=60, guests=600)
    return [
        pl.read_csv(next(directory.glob(f"{table}.*")), try_parse_dates=True)
        for table in ("listings", "bookings")
    ]


@pytest.fixture(scope="module")
def raw_listings(export_tables):
    return export_tables[0].select("property_id", "lat", "lng")


@pytest.fixture(scope="module")
def bookings(export_tables):
    return export_tables[1].filter(pl.col("status").is_in(["Past guest", "Confirmed"]))


@pytest.fixture(scope="module")
def full_history(raw_listings, bookings):
    return merge_export(None, raw_listings, bookings)


def merge_export(earlier, raw_listings, bookings):
    listings = read_listings(raw_listings).rows
    reviews = read_reviews(bookings, listings)
    return with_history(earlier, listings, reviews.rows, reviews.left_out)


def list_stays(history):
    return sorted(history.reviews["guest_id", "listing_id", "check_in"].rows())


def list_bookings(bookings):
    return sorted(bookings["customer_id", "property_id", "arrival"].rows())


def list_rejection_reasons(earlier, raw_listings, bookings):
    merged, source = (merge_export(history, raw_listings, bookings) for history in (earlier, None))
    return stay_checks.list_rejection_reasons(
        earlier, merged.listings, merged.reviews, Settings().gate, source.reviews
    )


@settings(max_examples=60, deadline=None, database=None, derandomize=True)
@given(
    # Each row is (guest, listing, booking day, lead days, nights - 1).
    rows=st.lists(
        st.tuples(*(st.integers(0, high) for high in (5, 3, 400, 60, 14))),
        min_size=5,
        max_size=60,
        unique_by=(lambda row: (*row[:2], row[2]), lambda row: (*row[:2], row[2] + row[3])),
    ),
    windows=st.lists(
        st.tuples(st.sampled_from(WINDOW_COLUMNS), st.integers(0, 59), st.integers(1, 60)),
        min_size=2,
        max_size=5,
    ),
    has_booking_dates=st.booleans(),
)
def test_merged_windows_equal_the_union_of_their_stays(rows, windows, has_booking_dates):
    def convert_to_date(days):
        return date(2023, 1, 1) + timedelta(days=days)

    bookings = pl.DataFrame(
        [
            (
                guest_id,
                listing_id,
                convert_to_date(day),
                convert_to_date(day + lead_days),
                convert_to_date(day + lead_days + nights + 1),
            )
            for guest_id, listing_id, day, lead_days, nights in rows
        ],
        ["customer_id", "property_id", *WINDOW_COLUMNS],
        orient="row",
    )
    raw_listings = pl.DataFrame({"property_id": range(4), "lat": 1, "lng": 2})
    # A filter on an omitted column can be indistinguishable from deletions. The rolling-export
    # test without booking dates covers that case.
    has_booking_dates |= any(column == "booking_date" for column, _, _ in windows)
    history, expected = None, set()
    for column, offset, length in windows:
        # A slice may begin and end within a day.
        window = bookings.sort(column, maintain_order=True).slice(offset % len(rows), length)
        window = window if has_booking_dates else window.drop("booking_date")
        history = merge_export(history, raw_listings, window)
        expected |= set(list_bookings(window))
        assert list_stays(history) == sorted(expected)


def test_rolling_export_filtered_on_an_omitted_booking_date_loses_no_stay(raw_listings, bookings):
    history, is_exported = None, pl.lit(False)
    for weeks_ago in range(40, -1, -4):
        export_date = bookings["booking_date"].max() - timedelta(weeks=weeks_ago)
        in_export = pl.col("booking_date").is_between(
            export_date - timedelta(days=730), export_date
        )
        history = merge_export(
            history, raw_listings, bookings.filter(in_export).drop("booking_date")
        )
        is_exported |= in_export
    assert list_stays(history) == list_bookings(bookings.filter(is_exported))


def test_export_without_booking_dates_deletes_a_recent_stay(raw_listings, bookings):
    export = bookings.drop("booking_date").sort("arrival")
    remaining_rows = export.filter(pl.row_index() != len(export) - 50)
    history = merge_export(merge_export(None, raw_listings, export), raw_listings, remaining_rows)
    assert list_stays(history) == list_bookings(remaining_rows)


@pytest.mark.parametrize("column", WINDOW_COLUMNS)
def test_rolling_export_with_an_old_outlier_row_loses_no_stay(raw_listings, bookings, column):
    history, is_exported = None, pl.lit(False)
    for weeks_ago in (30, 29, 28, 1, 0):
        export_date = bookings["booking_date"].max() - timedelta(weeks=weeks_ago)
        is_recent = pl.col(column) >= export_date - timedelta(days=365)
        in_export = (is_recent & (pl.col("booking_date") <= export_date)) | (pl.row_index() == 3)
        history = merge_export(history, raw_listings, bookings.filter(in_export))
        is_exported |= in_export
        assert list_stays(history) == list_bookings(bookings.filter(is_exported))


WINDOWS = {
    "many outliers": IN_WINDOW | (pl.row_index() % 40 == 0),
    "older": pl.col("arrival").dt.year() == 2023,
    "two periods": pl.col("arrival").dt.year() != 2024,
    "one day": pl.col("arrival") == pl.col("arrival").max(),
}


@pytest.mark.parametrize("window", WINDOWS)
def test_stays_outside_the_covered_period_are_retained(
    raw_listings, bookings, full_history, window
):
    history = merge_export(full_history, raw_listings, bookings.filter(WINDOWS[window]))
    assert list_stays(history) == list_stays(full_history)


def test_changes_inside_the_window_apply_and_older_stays_are_retained(
    raw_listings, bookings, full_history
):
    is_inside = pl.col("booking_date").is_between(date(2024, 9, 1), date(2025, 3, 1))
    # Change 0 deletes a booking, change 1 moves it, and change 2 cancels it.
    change = pl.when(is_inside).then(pl.row_index() % 12).otherwise(-1)
    edits = bookings.with_columns(change=change).filter(pl.col("change") != 0)
    change = pl.col("change")
    edits = edits.with_columns(
        pl.col("arrival", "departure") + pl.duration(days=9 * (change == 1)),
        status=pl.when(change == 2).then(pl.lit("Cancelled")).otherwise("status"),
    ).drop("change")
    history = merge_export(full_history, raw_listings, edits.filter(IN_WINDOW))
    assert list_stays(history) == list_bookings(edits.filter(pl.col("status") != "Cancelled"))


@pytest.mark.parametrize("has_booking_dates", [True, False])
def test_last_upcoming_booking_can_be_moved_or_cancelled(raw_listings, bookings, has_booking_dates):
    bookings = bookings if has_booking_dates else bookings.drop("booking_date")
    earlier = merge_export(None, raw_listings, bookings)
    is_last = pl.row_index() == pl.col("arrival").arg_max()
    moved = bookings.with_columns(pl.col("arrival", "departure") - pl.duration(days=40 * is_last))
    assert list_stays(merge_export(earlier, raw_listings, moved)) == list_bookings(moved)
    status = pl.when(is_last).then(pl.lit("Cancelled")).otherwise("status")
    history = merge_export(earlier, raw_listings, bookings.with_columns(status=status))
    assert list_stays(history) == list_bookings(bookings.filter(~is_last))


@pytest.mark.parametrize("column", WINDOW_COLUMNS)
def test_window_passes_the_gate_unless_truncated(raw_listings, bookings, full_history, column):
    export_date = bookings["booking_date"].max()
    window = bookings.filter(pl.col(column).is_between(date(export_date.year, 1, 1), export_date))
    assert list_rejection_reasons(full_history, raw_listings, window) == []
    for order, reason in {"customer_id": "cut off", "booking_date": "is older"}.items():
        prefix = window.sort(order).head(-len(window) // 4)
        assert reason in " ".join(list_rejection_reasons(full_history, raw_listings, prefix))


def test_directory_of_windows_merges_to_their_union(raw_listings, bookings, full_history, tmp_path):
    snapshots = [tmp_path / "older", tmp_path / "newer"]
    for snapshot, start in zip(snapshots, (date(2000, 1, 1), WINDOW_START), strict=True):
        snapshot.mkdir()
        raw_listings.write_csv(snapshot / "listings.csv")
        end = WINDOW_START if snapshot == snapshots[0] else date(2025, 2, 1)
        bookings.filter(pl.col("booking_date").is_between(start, end)).write_csv(
            snapshot / "bookings.csv"
        )
    listings = read_listings(raw_listings)
    reviews = read_reviews(bookings.filter(pl.col("booking_date").dt.year() >= 2025), listings.rows)
    history, partial = (
        extend_history(
            merge_snapshots(older, Settings().reading, Settings().gate, ErasedGuests()),
            listings,
            reviews,
        )
        for older in (snapshots, snapshots[1:])
    )
    assert list_stays(history) == list_stays(full_history)
    lost_count = len(history.reviews) - len(partial.reviews)
    with pytest.raises(RevueError, match=f"would delete {lost_count:,} stored stays"):
        check_no_stays_lost(Lake(tmp_path), history, partial)


@pytest.mark.parametrize("window", [pl.lit(True), IN_WINDOW], ids=["all time", "window"])
@pytest.mark.parametrize("listing_count", [1, 25])
def test_rekeyed_listing_keeps_each_stay_once(
    raw_listings, bookings, full_history, listing_count, window
):
    is_rekeyed = LISTING_ID.is_in(raw_listings["property_id"].sort().head(listing_count).implode())
    new_id = (
        pl.when(is_rekeyed).then("new-" + LISTING_ID).otherwise(LISTING_ID).alias("property_id")
    )
    raw_listings, bookings = raw_listings.with_columns(new_id), bookings.with_columns(new_id)
    history = merge_export(full_history, raw_listings, bookings.filter(window))
    assert list_stays(history) == list_bookings(bookings)


def test_swapped_listing_ids_raise(raw_listings, bookings, full_history):
    first, second = bookings["property_id"].value_counts(sort=True)["property_id"][:2]
    swapped_rows = bookings.with_columns(LISTING_ID.replace({first: second, second: first}))
    with pytest.raises(RevueError, match="another existing listing's listing_id"):
        merge_export(full_history, raw_listings, swapped_rows.filter(IN_WINDOW))


GUEST_REKEYINGS = {
    "lower case": GUEST_ID.str.to_lowercase(),
    "subset": pl.when(GUEST_ID.str.ends_with("7")).then(GUEST_ID + "-new").otherwise(GUEST_ID),
    "integers": GUEST_ID.str.extract(r"(\d+)").cast(pl.Int64).fill_null(-1),
    "shuffled": GUEST_ID.shuffle(seed=0),
}


@pytest.mark.parametrize("window", [pl.lit(True), IN_WINDOW], ids=["all time", "window"])
@pytest.mark.parametrize("rekeying", GUEST_REKEYINGS)
def test_rekeyed_guests_raise(raw_listings, bookings, full_history, rekeying, window):
    rekeyed_rows = bookings.filter(window).with_columns(GUEST_REKEYINGS[rekeying])
    with pytest.raises(RevueError, match=r"another guest_id.*earlier ids"):
        merge_export(full_history, raw_listings, rekeyed_rows)


def test_reformatted_guest_ids_raise_without_overlapping_windows(raw_listings, bookings):
    earlier = merge_export(None, raw_listings, bookings.filter(~IN_WINDOW))
    with pytest.raises(RevueError, match="only in case"):
        merge_export(
            earlier,
            raw_listings,
            bookings.filter(IN_WINDOW).with_columns(GUEST_ID.str.to_lowercase()),
        )


def test_single_rekeyed_guest_keeps_older_stays(raw_listings, bookings, full_history):
    spans_window_start = (IN_WINDOW.any() & (~IN_WINDOW).any()).over(GUEST_ID)
    guest_id = bookings.filter(spans_window_start)["customer_id"].min()
    bookings = bookings.with_columns(GUEST_ID.replace(guest_id, "merged"))
    history = merge_export(full_history, raw_listings, bookings.filter(IN_WINDOW))
    assert list_stays(history) == list_bookings(bookings)
