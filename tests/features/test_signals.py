"""The built-in signals' features against hand-computed values, and their reasons.

Stays and events are tuples `(guest_id, listing_index, day_offset)`.
"""

from dataclasses import replace
from math import log

import numpy as np
import polars as pl
import pytest
from pytest import approx

from revue_core.features.cross_market import build_cross_market_stays, compute_cross_market_scores
from revue_core.features.geography import KM_PER_DEGREE
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.settings import PairSettings
from tests.features.builders import (
    build_dataset,
    build_guest_history,
    build_interactions,
    compute_features,
    get_top_reason,
    make_date,
    override_listings,
)

# Guests 2 and 3 each stayed at listings 0 and 1.
COVISIT_STAYS = [(2, 0, 0), (2, 1, -1), (3, 0, 0), (3, 1, -1)]


@pytest.fixture(scope="module")
def listings(demo_dataset):
    """Listings 0 to 3 lie on a meridian at 0, 0.2, 1 and 2 km. The first three share a host."""
    latitude, longitude = demo_dataset.features.catalogue.select("latitude", "longitude").row(0)
    return override_listings(
        demo_dataset.features,
        latitude=[latitude + km / KM_PER_DEGREE for km in (0, 0.2, 1, 2)],
        longitude=[longitude] * 4,
        host_id=[-1, -1, -1, -2],
        price=[100, 110, 200, None],
        accommodates=[2, 4, 2, 8],
    )


def test_distance_host_and_popularity_features_match_hand_computed_values(listings):
    dataset = build_dataset(listings, [(1, 0, -89), (1, 3, 0), (2, 1, -89)])
    # The recency weights of guest 1's stays, which are 90 days and 1 day old.
    weights = (1 + np.array([90, 1]) / 30) ** -0.5
    old_weight, new_weight = weights / weights.sum()

    distance = compute_features(dataset, "position", 1, [1])
    expected = log(old_weight / (0.2 + 0.15) + new_weight / (1.8 + 0.15))
    assert distance["near_any"] == approx([expected], abs=1e-4)

    host = compute_features(dataset, "host", 1, [1, 2, 4])
    assert host["host_share"] == approx([old_weight, old_weight, 0])
    assert host["known_building"] == [1, 0, 0]
    assert host["host_size"][0] == approx(log(3))

    popularity = compute_features(dataset, "demand", 1, [1, 2])
    assert popularity["demand_90d"] == approx([log(0.5 + 0.1), log(0.1)])
    assert popularity["host_demand"] == approx([log(1 + 0.1)] * 2, abs=1e-6)


def test_party_size_and_price_paid_override_the_booked_listings_attributes(listings):
    dataset = build_dataset(listings, [(1, 3, 0)], party_size=[4], price_paid=[200.0])
    features = compute_features(dataset, "bookings", 1, [0, 1, 2])
    assert features["too_small"] == [1, 0, 1]
    assert features["paid_gap"] == approx([log(2), log(200 / 110), 0], abs=1e-6)
    assert get_top_reason(dataset, "bookings", 1, 1).text == "the right size for a party of 4"
    assert get_top_reason(dataset, "bookings", 1, 2).code == "usual_price"


def test_events_decay_per_kind_and_those_on_the_as_of_day_are_excluded(listings):
    events = build_interactions(
        listings, [(9, 1, -6), (9, 2, -6), (9, 3, 1)], kind=["view", "save", "view"]
    )
    dataset = build_dataset(listings, [(1, 0, 0), (9, 3, 1)], events)
    features = compute_features(dataset, "events", 9, [1, 2, 3], as_of_offset=1)
    assert features["event_same_view_7d"] == approx([log(1.5), 0, 0])
    assert features["event_same_save_60d"] == approx([0, log(1 + 2 ** (-7 / 60)), 0])
    assert get_top_reason(dataset, "events", 9, 2).values == {"kind": "save", "action": "saved"}


@pytest.mark.parametrize("signal", ["host", "position", "likeness", "text", "covisits", "bookings"])
def test_no_reason_cites_a_disliked_or_upcoming_stay(listings, signal):
    # Listing 1 gets the features of listing 0, so that every signal yields a reason.
    indices = [0, 0, *range(2, len(listings.text))]
    catalogue = listings.catalogue[indices].with_columns(listings.catalogue["listing_id"])
    listings = replace(
        listings, catalogue=catalogue, search_vectors=listings.search_vectors[indices]
    )
    stays = [(1, 0, 0), *COVISIT_STAYS]

    def get_reason(stars, check_in_offset=-3):
        dataset = build_dataset(
            listings,
            stays,
            stars=[stars] * len(stays),
            price_paid=[100.0] * len(stays),
            check_in=[make_date(check_in_offset)] * len(stays),
            check_out=[make_date(5)] * len(stays),
        )
        return get_top_reason(dataset, signal, 1, 1)

    assert get_reason(stars=5.0)
    assert get_reason(stars=1.5) is None
    assert get_reason(stars=float("nan"), check_in_offset=0)
    assert get_reason(stars=float("nan"), check_in_offset=1) is None


@pytest.mark.parametrize(("median", "is_cited"), [(5.0, False), (3.0, True)])
def test_three_stars_are_a_dislike_only_if_the_median_is_higher(listings, median, is_cited):
    stays = [(1, 0, 0), (2, 3, 0), (3, 3, 0)]
    dataset = build_dataset(listings, stays, stars=[3.0, median, median])
    assert bool(get_top_reason(dataset, "host", 1, 1)) == is_cited


def test_reason_cites_a_liked_stay_instead_of_a_nearer_disliked_one(listings):
    dataset = build_dataset(listings, [(1, 2, -200), (1, 0, 0)], stars=[5.0, 1.0])
    reason = get_top_reason(dataset, "position", 1, 1)
    assert reason.text == "800 m from your stay in November 2023"
    assert reason.values == {
        "km": 0.8,
        "stay_listing_id": str(listings.ids[2]),
        "stay_date": "2023-11-14",
    }


@pytest.mark.parametrize(
    ("columns", "noun"),
    [
        ({"language": ["en"] * 4}, "reviews"),
        ({}, "stays"),
        ({"check_in": [make_date(9)] * 4}, "bookings"),
    ],
)
def test_popularity_reason_uses_the_noun_for_the_sources_rows(listings, columns, noun):
    dataset = build_dataset(listings, [(1, 0, 0), (2, 1, 0), (3, 1, -5), (4, 1, -9)], **columns)
    assert get_top_reason(dataset, "demand", 1, 1).text == f"in demand: 3 {noun} in 90 days"
    assert get_top_reason(dataset, "demand", 2, 0) is None


def test_reason_from_two_signals_is_deduplicated(listings):
    dataset = build_dataset(listings, [(1, 0, 0)])
    lifts = dict.fromkeys(("position", "nearness", "host"), np.ones((1, 1)))
    extractor = PairFeatureExtractor(dataset, PairSettings(signals=tuple(lifts)))
    (reasons,) = extractor.explain(build_guest_history(dataset, 1), np.array([[1]]), lifts)
    assert [reason.code for reason in reasons] == ["near_stay", "same_host"]


def test_covisit_reason_requires_two_other_guests(listings):
    dataset = build_dataset(listings, [(1, 0, 0), *COVISIT_STAYS, (4, 0, 0), (4, 2, 0)])
    expected = "2 guests who stayed where you did in June 2024 also stayed here"
    assert get_top_reason(dataset, "covisits", guest_id=1, listing_index=1).text == expected
    assert get_top_reason(dataset, "covisits", guest_id=1, listing_index=2) is None
    assert get_top_reason(dataset, "covisits", guest_id=2, listing_index=1) is None


def test_cross_market_features_match_host_and_price_level_in_any_currency(listings):
    remote_listings = override_listings(
        listings,
        price=(listings.catalogue["price"] * 150).to_list(),
        latitude=(listings.catalogue["latitude"] - 20).to_list(),
    )

    def build_with_remote_stay(stars):
        remote_stays = build_dataset(remote_listings, [(9, 0, 30)], stars=[stars]).stays
        cross_market_stays = build_cross_market_stays(remote_listings, remote_stays, "Kyoto")
        return build_dataset(listings, [(1, 3, 0)], cross_market_stays=cross_market_stays)

    dataset = build_with_remote_stay(stars=5.0)
    features = compute_features(dataset, "elsewhere", 9, [0, 2, 3])
    assert features["elsewhere_host"] == [1, 1, 0]
    assert features["elsewhere_price_gap"][0] == approx(0, abs=1e-5)
    assert features["elsewhere_price_gap"][1] > 0.5
    assert features["elsewhere_text"][0] == 1
    assert compute_cross_market_scores(dataset, build_guest_history(dataset, 9)).argmax() == 0
    assert get_top_reason(dataset, "elsewhere", 9, 2).text == "same host as your stay in Kyoto"
    assert get_top_reason(build_with_remote_stay(stars=1.0), "elsewhere", 9, 2) is None
    assert not build_guest_history(dataset, 9, as_of_offset=0).is_warm[0]


def test_cross_market_stays_concatenate_across_id_types_and_columns(demo_dataset, full_dataset):
    null_prices = [None] * demo_dataset.listing_count
    without_prices = override_listings(demo_dataset.features, price=null_prices)
    cross_market_stays = pl.concat(
        [
            build_cross_market_stays(without_prices, demo_dataset.stays, "Faro"),
            build_cross_market_stays(full_dataset.features, full_dataset.stays, "Faro"),
        ]
    )
    dataset = build_dataset(
        demo_dataset.features, [(-5, 0, 0)], cross_market_stays=cross_market_stays
    )
    guest_ids = dataset.guest_ids
    assert len(guest_ids.ids) == len(demo_dataset.guest_ids) + 1
    string_ids = cross_market_stays["guest_id"].str.extract("^(g.*)$").drop_nulls()
    assert set(guest_ids.cross_market_text_ids.ids) == set(string_ids)
    features = compute_features(dataset, "elsewhere", demo_dataset.guest_ids.ids[0], [1])
    assert features["elsewhere_price_gap"] == [0]
