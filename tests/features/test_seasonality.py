"""Lifts per month and per party size, on stays that are sampled with known patterns."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from revue_core.features.guest_histories import build_anonymous_history, build_histories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.leak_trials import truncate_dataset
from revue_core.features.query_context import QueryContext
from revue_core.features.requested_trips import build_example_context
from revue_core.features.seasonality import get_serving_table, to_months, to_year_bins
from revue_core.features.trip_fit import compute_party_fit, compute_trip_fit, count_guest_months
from revue_core.ranking.propensity_features import PropensityFeatures
from revue_core.ranking.propensity_model import fit_propensity_model
from tests.features.builders import override_listings

LISTING_COUNT = 400
STAY_COUNT = 20_000
END_DAY = (date(2025, 3, 1) - date(1970, 1, 1)).days
LEAD_DAYS = 90
FEBRUARY, JULY, AUGUST = 1, 6, 7
IS_EVEN = np.arange(LISTING_COUNT) % 2 == 0


@pytest.fixture(scope="module")
def features(demo_dataset):
    """Listings of one kind and one neighbourhood, of which the even ones sleep 2 and the odd 8."""
    return override_listings(
        demo_dataset.features,
        room_type=["Home"] * LISTING_COUNT,
        property_type=["House"] * LISTING_COUNT,
        neighbourhood=["Town"] * LISTING_COUNT,
        accommodates=np.where(IS_EVEN, 2, 8).tolist(),
    )


def sample_stays(day_count=4 * 365):
    """Return listing indices and booking days, and whether each check-in is in May to October."""
    rng = np.random.default_rng(0)
    days = END_DAY - 1 - rng.integers(day_count, size=STAY_COUNT)
    months = to_months(days + LEAD_DAYS)
    return rng.integers(LISTING_COUNT, size=STAY_COUNT), days, (months >= 4) & (months <= 9)


def build_booking_dataset(features, listing_indices, days, keep_mask=True, **columns):
    columns = {
        "guest_id": np.arange(len(days)),
        "listing_id": features.listing_ids.get_ids(listing_indices),
        "date": pl.Series(days).cast(pl.Date),
        "check_in": pl.Series(days + LEAD_DAYS).cast(pl.Date),
        "stars": pl.Series([None] * len(days), dtype=pl.Float32),
    } | columns
    return InteractionDataset(features, pl.DataFrame(columns).filter(keep_mask))


def make_context(check_in_days, party_sizes):
    context = QueryContext.create_unknown(len(check_in_days))
    context.check_in_days[:] = check_in_days
    context.party_sizes[:] = party_sizes
    return context


@pytest.mark.parametrize("day_count", [4 * 365, 400])
@pytest.mark.parametrize("column", ["property_type", "room_type", "neighbourhood", "latitude"])
def test_listing_without_stays_gets_the_season_of_its_kind_or_area(features, column, day_count):
    values = (36.0, 38.0) if column == "latitude" else ("Beach", "Ski")
    features = override_listings(features, **{column: np.where(IS_EVEN, *values).tolist()})
    listing_indices, days, is_summer = sample_stays(day_count)
    keep_mask = (IS_EVEN[listing_indices] == is_summer) & (listing_indices > 1)

    lifts = get_serving_table(
        build_booking_dataset(features, listing_indices, days, keep_mask)
    ).lifts

    assert lifts[0, AUGUST] > 10 * lifts[1, AUGUST]
    assert lifts[1, FEBRUARY] > 10 * lifts[0, FEBRUARY]


def test_listing_has_its_own_season_if_it_recurs(features):
    listing_indices, days, is_summer = sample_stays()
    keep_mask = IS_EVEN[listing_indices] == is_summer

    lifts = get_serving_table(
        build_booking_dataset(features, listing_indices, days, keep_mask)
    ).lifts

    assert np.quantile(lifts[IS_EVEN, AUGUST], 0.05) > 2 * np.quantile(
        lifts[~IS_EVEN, AUGUST], 0.95
    )


@pytest.mark.parametrize("pattern", ["none", "bursts", "late_opening", "market_wide"])
def test_pattern_that_is_no_listings_season_gives_lifts_near_one(features, pattern):
    features = override_listings(features, property_type=np.where(IS_EVEN, "Old", "New").tolist())
    listing_indices, days, is_summer = sample_stays()
    keep_masks = {
        "none": True,
        # Each listing is open for one random stretch of 200 days.
        "bursts": (days - np.random.default_rng(1).integers(1460, size=400)[listing_indices]) % 1460
        < 200,
        "late_opening": IS_EVEN[listing_indices] | (days > END_DAY - 200),
        "market_wide": is_summer | (np.arange(STAY_COUNT) % 5 == 0),
    }

    dataset = build_booking_dataset(features, listing_indices, days, keep_masks[pattern])

    assert np.abs(np.log(get_serving_table(dataset).lifts)).max() < 0.3


@pytest.mark.parametrize("day_count", [4 * 365, 100])
def test_coming_season_is_the_lead_time_ahead(features, day_count):
    listing_indices, days, _ = sample_stays(day_count)
    dataset = build_booking_dataset(features, listing_indices, days)

    months = get_serving_table(dataset).coming_months[to_year_bins(np.array(END_DAY))]

    assert months[5:8].sum() > 0.7  # June to August, for bookings from March.


@pytest.fixture(scope="module")
def seasonal_dataset(features):
    """Even listings have the summer stays, by even guests and parties of 2; odd ones the rest."""
    features = override_listings(features, property_type=np.where(IS_EVEN, "Beach", "Ski").tolist())
    listing_indices, days, is_summer = sample_stays()
    return build_booking_dataset(
        features,
        listing_indices,
        days,
        IS_EVEN[listing_indices] == is_summer,
        guest_id=np.arange(STAY_COUNT) % 1500 * 2 + ~is_summer,
        party_size=np.where(is_summer, 2, 7),
    )


def test_fit_in_a_batch_of_many_days_equals_that_of_a_dataset_that_ends_on_each(seasonal_dataset):
    as_of_days = END_DAY - np.array([1450, 1400, 1000, 45])
    context = make_context([np.nan, END_DAY, np.nan, END_DAY + 160], [2, np.nan, 7, np.nan])
    listing_indices = np.tile(np.arange(20), (4, 1))

    fits = compute_trip_fit(seasonal_dataset, as_of_days, context, listing_indices)

    assert fits[2:].std(axis=1).min() > 0.5
    for position, day in enumerate(as_of_days):
        query = slice(position, position + 1)
        past = truncate_dataset(seasonal_dataset, day)
        expected = compute_trip_fit(past, as_of_days[query], context[query], listing_indices[query])
        np.testing.assert_allclose(fits[query], expected, atol=1e-5)


def test_party_fit_prefers_the_smallest_sufficient_listing_unless_bookings_disagree(features):
    features = override_listings(features, accommodates=[2, 8, None])
    listing_indices, days, _ = sample_stays()
    context = make_context([np.nan] * 4, [2, 6, 10**6, np.nan])

    def compute_fits(**columns):
        dataset = build_booking_dataset(features, listing_indices, days, **columns)
        return compute_party_fit(dataset, np.full(4, END_DAY), context, np.tile([0, 1, 2], (4, 1)))

    prior_fits = compute_fits()
    assert prior_fits[0, 0] > 0 > prior_fits[0, 1]
    assert prior_fits[1, 1] > 0 > prior_fits[1, 0]
    assert np.isfinite(prior_fits).all()
    assert not prior_fits[:, 2].any()
    assert not prior_fits[3].any()
    # Here single guests book the small listings, and couples the large ones.
    learned_fits = compute_fits(party_size=np.where(IS_EVEN[listing_indices], 1, 2))
    assert learned_fits[0, 1] > 0 > learned_fits[0, 0]


def test_examples_give_dates_and_party_in_every_combination(seasonal_dataset):
    stay_indices = np.arange(len(seasonal_dataset.stays))
    as_of_days = seasonal_dataset.stay_days - 10

    context = build_example_context(seasonal_dataset, stay_indices, as_of_days)

    has_dates, has_party = ~np.isnan([context.check_in_days, context.party_sizes])
    assert np.bincount(2 * has_dates + has_party) / len(context) == pytest.approx(
        [0.25] * 4, abs=0.03
    )
    assert (context.check_in_days - as_of_days == LEAD_DAYS + 10)[has_dates].all()
    assert (context.party_sizes == seasonal_dataset.stays["party_size"].to_numpy())[has_party].all()
    # Whether a query gives them does not depend on which of the guest's stays is the target.
    first_stays = seasonal_dataset.guest_offsets[seasonal_dataset.stay_guest_indices]
    other_context = build_example_context(seasonal_dataset, first_stays, as_of_days)
    assert (np.isnan(other_context.check_in_days) != has_dates).all()


def test_guest_months_come_from_check_ins_and_not_from_imputed_dates(
    seasonal_dataset, demo_dataset
):
    summer_guests = np.flatnonzero(seasonal_dataset.guest_ids.ids.to_numpy() % 2 == 0)
    histories = build_histories(
        seasonal_dataset, summer_guests, np.full(len(summer_guests), END_DAY)
    )

    counts = count_guest_months(seasonal_dataset, histories)

    assert counts.sum(axis=1) == pytest.approx(histories.lengths)
    assert counts[:, JULY].sum() > 0 == counts[:, FEBRUARY].sum()
    for dataset in (seasonal_dataset, demo_dataset):
        assert not count_guest_months(dataset, build_anonymous_history(dataset, np.arange(3))).any()


@pytest.mark.parametrize(("days_before_end", "due_parity"), [(0, 0), (180, 1)])
def test_return_probability_is_high_before_the_guests_season(
    seasonal_dataset, days_before_end, due_parity
):
    dataset = truncate_dataset(seasonal_dataset, END_DAY - days_before_end)
    guest_indices = np.arange(len(dataset.guest_ids))
    as_of_days = np.full(len(guest_indices), dataset.as_of_day)

    features = PropensityFeatures(dataset).compute_return_features(guest_indices, as_of_days, 90)
    probabilities = fit_propensity_model(dataset, 90).predict_return_probabilities(features)

    is_due = dataset.guest_ids.ids.to_numpy() % 2 == due_parity
    assert probabilities[is_due].mean() > 3 * probabilities[~is_due].mean()
