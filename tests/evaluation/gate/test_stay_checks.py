from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from revue_core.data.history import History
from revue_core.evaluation.gate.stay_checks import (
    LiveSnapshot,
    compare_snapshots,
    list_rejection_reasons,
)
from revue_core.evaluation.settings import GateSettings

ROW_ORDERS = {
    "listing_id": lambda stays: stays.sort("listing_id"),
    "guest_id": lambda stays: stays.sort("guest_id"),
    "newest first": lambda stays: stays.sort("date", descending=True),
    "random": lambda stays: stays.sample(fraction=1, shuffle=True, seed=0),
}


def get_failed_names(live, stays, listings=None, **settings):
    """Return the names of the checks that fail. `listings` defaults to `live.listing_ids`."""
    if listings is None:
        listings = pl.DataFrame({"listing_id": live.listing_ids})
    results = compare_snapshots(listings, stays, live, GateSettings(**settings))
    return [result.name for result in results if not result.passed]


def shift_dates(stays, days):
    return stays.with_columns(pl.col("date") + timedelta(days=days))


def make_listings_with_review_counts(stays):
    return stays.group_by("listing_id").agg(number_of_reviews=pl.len().cast(pl.Int64))


def test_older_snapshot_fails_even_if_the_history_has_newer_stays(live_snapshot):
    older_stays = live_snapshot.stays.filter(pl.col("date") < pl.col("date").max())
    assert get_failed_names(live_snapshot, older_stays) == ["dump_not_older"]

    unlisted_id = -1
    listings = pl.DataFrame({"listing_id": [*live_snapshot.listing_ids, unlisted_id]})
    listings = listings.with_columns(listed=pl.col("listing_id") != unlisted_id)
    retained_stay = shift_dates(live_snapshot.stays[-1], 9999)
    retained_stay = retained_stay.with_columns(listing_id=pl.lit(unlisted_id, pl.Int64))
    stays = pl.concat([older_stays, retained_stay])
    assert get_failed_names(live_snapshot, stays, listings) == ["dump_not_older"]


def test_date_outlier_in_the_live_release_is_ignored(live_snapshot):
    outlier = shift_dates(live_snapshot.stays.top_k(1, by="date"), 420)
    live = replace(live_snapshot, stays=pl.concat([live_snapshot.stays, outlier]))
    assert get_failed_names(live, live_snapshot.stays) == []


@pytest.mark.parametrize(
    ("removed_count", "elapsed_years", "expected"),
    [(100, 0, []), (101, 0, ["same_city"]), (150, 3, []), (900, 3, ["same_city"])],
)
def test_required_listing_overlap_is_half_and_decays_over_years(
    live_snapshot, removed_count, elapsed_years, expected
):
    # The new snapshot shares 100 of these ids, and lacks the negative ones.
    live_ids = pl.Series([*live_snapshot.listing_ids[:100], *range(-removed_count, 0)])
    stays = pl.concat([live_snapshot.stays, shift_dates(live_snapshot.stays, 365 * elapsed_years)])
    listings = pl.DataFrame({"listing_id": live_snapshot.listing_ids})
    live = replace(live_snapshot, listing_ids=live_ids)
    assert get_failed_names(live, stays, listings) == expected


@pytest.mark.parametrize("missing_fraction", [0.05, 0.1, 0.5])
@pytest.mark.parametrize("order", ROW_ORDERS)
def test_truncated_reviews_fail_in_any_order_despite_new_rows(
    live_snapshot, order, missing_fraction
):
    new_stays = shift_dates(live_snapshot.stays.sample(fraction=0.3, seed=0), 9999)
    stays = ROW_ORDERS[order](pl.concat([live_snapshot.stays, new_stays]))
    assert get_failed_names(live_snapshot, stays) == []
    truncated_stays = stays.head(int((1 - missing_fraction) * len(stays)))
    assert get_failed_names(live_snapshot, truncated_stays) == ["reviews_complete"]
    assert get_failed_names(live_snapshot, truncated_stays, min_kept_stays=0) == []


def test_more_than_two_listings_without_stays_fail_even_if_they_are_small(live_snapshot):
    stays = live_snapshot.stays
    listings_by_stay_count = stays.group_by("listing_id").len().sort("len", "listing_id")
    stays_without_two = stays.join(listings_by_stay_count[:2], on="listing_id", how="anti")
    assert get_failed_names(live_snapshot, stays_without_two) == []
    stays_without_five = stays.join(listings_by_stay_count[:5], on="listing_id", how="anti")
    assert len(stays_without_five) > 0.99 * len(stays)
    assert get_failed_names(live_snapshot, stays_without_five) == ["reviews_complete"]


def test_truncation_of_new_rows_fails_if_review_counts_are_reliable(demo_model):
    stays = demo_model.stays.sort("date")
    live_stays = stays.head(len(stays) // 2)
    truncated_stays = stays.head(-len(stays) // 10)
    listings = make_listings_with_review_counts(stays)

    live = LiveSnapshot.from_tables(make_listings_with_review_counts(live_stays), live_stays)
    assert get_failed_names(live, stays, listings) == []
    assert get_failed_names(live, truncated_stays, listings) == ["reviews_complete"]

    unreliable_live = LiveSnapshot.from_tables(listings, live_stays)
    inflated_listings = make_listings_with_review_counts(pl.concat([stays] * 9))
    assert get_failed_names(unreliable_live, truncated_stays, inflated_listings) == []


def test_rejection_reasons_need_only_a_history(demo_model):
    listings, reviews = demo_model.features.catalogue, demo_model.stays.sort("listing_id")
    history = History(listings, reviews)
    assert list_rejection_reasons(history, listings, reviews, GateSettings()) == []
    truncated_reviews = reviews.head(-len(reviews) // 10)
    reasons = list_rejection_reasons(history, listings, truncated_reviews, GateSettings())
    assert "cut off" in reasons[-1]


def test_stays_of_closed_listings_may_be_missing(live_snapshot):
    is_open = ~pl.col("listing_id").is_in(live_snapshot.listing_ids[::3].implode())
    listings = pl.DataFrame({"listing_id": live_snapshot.listing_ids}).with_columns(listed=is_open)
    assert get_failed_names(live_snapshot, live_snapshot.stays.filter(is_open), listings) == []


def test_id_dtype_may_change(live_snapshot):
    listings = pl.DataFrame({"listing_id": live_snapshot.listing_ids.cast(pl.String)})
    stays = live_snapshot.stays.cast({"listing_id": pl.String})
    assert get_failed_names(live_snapshot, stays, listings) == []


def test_one_listing_may_lose_most_of_its_stays(live_snapshot):
    stays = live_snapshot.stays
    first_listing_stays = stays.filter(listing_id=stays["listing_id"][0])
    live = replace(live_snapshot, stays=pl.concat([stays, *[first_listing_stays] * 200]))
    assert get_failed_names(live, stays) == []


def test_future_bookings_may_be_cancelled(live_snapshot):
    past_stays = live_snapshot.stays.with_columns(check_in="date")
    bookings = past_stays.sample(fraction=0.2, seed=0).with_columns(check_in=pl.date(2999, 1, 1))
    live = replace(live_snapshot, stays=pl.concat([past_stays, bookings]))
    assert get_failed_names(live, past_stays) == []
