from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from revue_core.common import serialization
from revue_core.data.dump import read_listings, read_reviews
from revue_core.data.history import History, has_common_listings, with_history
from revue_core.data.readers.source_tables import find_dated_snapshots


def build_source(prices, *stays, **columns):
    """Parse tables from `prices` by listing id and `stays` of (guest, listing, day of January)."""
    raw_listings = pl.DataFrame(
        {"id": list(prices), "lat": 1, "lng": 2, "price": list(prices.values())}
    )
    rows = [(guest, listing, date(2024, 1, day)) for guest, listing, day in stays]
    bookings = pl.DataFrame(rows, ["guest_id", "listing_id", "date"], orient="row")
    listings = read_listings(raw_listings).rows
    return listings, read_reviews(bookings.with_columns(**columns), listings).rows


def get_stay_keys(history):
    rows = history.reviews["guest_id", "listing_id", "date"].rows()
    return {(guest_id, listing_id, day.day) for guest_id, listing_id, day in rows}


@pytest.fixture(scope="module")
def initial_history():
    return with_history(
        None, *build_source({1: 10, 2: 20, 3: 30}, (7, 1, 1), (7, 2, 2), (8, 2, 3), (9, 1, 4))
    )


def test_delisted_listing_keeps_its_stays_and_last_attributes(initial_history):
    history = with_history(initial_history, *build_source({1: 11}, (7, 1, 1), (9, 1, 4), (9, 5, 6)))
    assert get_stay_keys(history) == get_stay_keys(initial_history) | {(9, 5, 6)}
    assert history.listings["listing_id", "price", "listed", "bookable"].rows() == [
        (1, 11, True, True),
        (2, 20, False, False),
        (5, None, False, False),
    ]
    assert history.unlisted_stay_count == 3


@pytest.mark.parametrize("prices", [{1: 10, 2: 20}, {1: 10}])
def test_source_overrides_history_for_its_listings(initial_history, prices):
    corrected = {(7, 1, 1), (7, 2, 9), (9, 1, 4)}
    assert (
        get_stay_keys(with_history(initial_history, *build_source(prices, *corrected))) == corrected
    )


def test_guest_erased_from_the_source_is_permanently_removed():
    stays = {(6, 1, 1), (9, 1, 5)}
    earlier = with_history(
        None, *build_source({1: 10, 2: 20}, *stays, (7, 1, 2), (7, 2, 3), (8, 2, 4))
    )
    history = with_history(earlier, *build_source({1: 10}, *stays))
    assert get_stay_keys(history) == stays | {(8, 2, 4)}
    assert get_stay_keys(with_history(history, *build_source({1: 10}, *stays))) == get_stay_keys(
        history
    )


def test_missing_upcoming_booking_does_not_erase_the_guest():
    arrival = pl.Series([date(2024, 1, 2), date(2024, 8, 1)])
    earlier = with_history(
        None, *build_source({1: 10, 2: 20}, (7, 2, 1), (7, 1, 5), arrival=arrival)
    )
    assert (7, 2, 1) in get_stay_keys(with_history(earlier, *build_source({1: 10}, (9, 1, 6))))


def test_cancellation_applies_at_a_delisted_listing_and_erases_no_guest(initial_history):
    listings, _ = build_source({1: 10}, (9, 1, 4))
    export = {
        "guest_id": [7, 8, 9],
        "listing_id": [1, 2, 1],
        "date": ["2024-01-01", "2024-01-03", "2024-01-04"],
        "cancelled": [True, True, False],
    }
    reviews = read_reviews(pl.DataFrame(export), listings)
    history = with_history(initial_history, listings, reviews.rows, reviews.left_out)
    assert get_stay_keys(history) == {(7, 2, 2), (9, 1, 4)}


def test_integer_ids_are_merged_with_string_ids(initial_history):
    history = with_history(
        initial_history, *build_source({"1": 10, "A": 5}, ("7", "1", 1), ("G", "A", 5))
    )
    assert get_stay_keys(history) == {("7", "1", 1), ("7", "2", 2), ("8", "2", 3), ("G", "A", 5)}


def test_merging_the_same_source_into_a_saved_history_is_idempotent(initial_history, tmp_path):
    source = build_source({1: 11}, (7, 1, 1), (9, 1, 4))
    history = with_history(initial_history, *source)
    serialization.save_artefact(history, tmp_path)
    merged_again = with_history(serialization.load_artefact(History, tmp_path), *source)
    assert_frame_equal(merged_again.listings, history.listings)
    assert_frame_equal(merged_again.reviews, history.reviews)


def test_release_stays_can_be_the_earlier_history(initial_history):
    stays = initial_history.reviews.drop("comments").with_columns(stars=4.0, language=pl.lit("en"))
    source = build_source({1: 10}, (7, 1, 1), (9, 1, 4))
    history = with_history(History(initial_history.listings.drop("listed"), stays), *source)
    assert history.reviews["listing_id", "stars"].rows() == [(1, None), (2, 4), (2, 4), (1, None)]


def test_has_common_listings_is_false_for_another_market(initial_history):
    assert has_common_listings(initial_history, build_source({1: 10}, (7, 1, 1))[0])
    assert not has_common_listings(initial_history, build_source({"A": 10}, (7, "A", 1))[0])


def test_dated_snapshots_are_sorted_oldest_first(tmp_path):
    names = ["z-2023-05-01", "2024-01-02/data", "a-2024-06-01"]
    for name in (*names, "notes"):
        (tmp_path / name).mkdir(parents=True)
    assert find_dated_snapshots(tmp_path) == [tmp_path / name for name in names]
    (tmp_path / "listings.csv").touch()
    assert find_dated_snapshots(tmp_path) == [tmp_path]
