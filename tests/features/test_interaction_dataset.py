import gc
import weakref
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from revue_core.data.stays import build_stays
from revue_core.features.cross_market import build_cross_market_stays, compute_cross_market_scores
from revue_core.features.guest_histories import build_histories, find_visited_listings
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.pair_features import PairFeatureExtractor
from revue_core.features.settings import BUILT_IN_SIGNAL_NAMES, PairSettings
from tests.features.builders import (
    build_dataset,
    build_guest_history,
    build_interactions,
    compute_features,
    make_date,
    override_listings,
)


def test_placeholder_stays_add_popularity_but_are_excluded_from_histories(demo_dataset):
    placeholder_id = -7
    extra_stays = demo_dataset.stays[::5].with_columns(guest_id=pl.lit(placeholder_id, pl.Int64))
    stays = build_stays(pl.concat([demo_dataset.stays, extra_stays]))
    dataset = InteractionDataset(demo_dataset.features, stays)
    guest_indices = dataset.guest_ids.get_indices(placeholder_id)
    as_of_days = np.array([dataset.as_of_day])

    assert not build_histories(dataset, guest_indices, as_of_days).is_warm[0]
    _, visited_listings = find_visited_listings(dataset, guest_indices, as_of_days)
    assert not len(visited_listings)
    assert dataset.stay_is_warm_first_visit.sum() == demo_dataset.stay_is_warm_first_visit.sum()
    cross_market_stays = build_cross_market_stays(dataset.features, dataset.stays, "Faro")
    assert str(placeholder_id) not in cross_market_stays["guest_id"]

    most_active_id = demo_dataset.guest_ids.ids[int(np.diff(demo_dataset.guest_offsets).argmax())]

    def compute_feature(source, signal_name, feature_name):
        listing_indices = range(source.listing_count)
        return compute_features(source, signal_name, most_active_id, listing_indices)[feature_name]

    expected_covisits = compute_feature(demo_dataset, "covisits", "covisits")
    assert compute_feature(dataset, "covisits", "covisits") == expected_covisits
    original_popularity = compute_feature(demo_dataset, "demand", "demand_365d")
    assert sum(compute_feature(dataset, "demand", "demand_365d")) > sum(original_popularity)


def test_stars_are_visible_only_after_check_out(demo_dataset):
    dataset = build_dataset(
        demo_dataset.features,
        [(1, 0, 0), (2, 1, 60)],
        stars=[1.0, 5.0],
        check_out=[make_date(30), None],
    )
    history_stars = [build_guest_history(dataset, 1, offset).stars[0] for offset in (1, 30, 31)]
    assert history_stars == [0, 0, -3.5]
    assert compute_features(dataset, "sentiment", 1, [0], as_of_offset=30)["stars"][0] == 0
    assert compute_features(dataset, "sentiment", 1, [0], as_of_offset=31)["stars"][0] < 0


def test_delisted_listing_remains_in_histories_but_is_not_a_candidate(demo_dataset):
    # Listings 0 and 1 are delisted, and listing 0 has no coordinates either.
    features = override_listings(demo_dataset.features, latitude=[None], longitude=[None])
    catalogue = features.catalogue.with_columns(listed=pl.int_range(pl.len()) > 1)
    stays = [(1, 2, -400), (1, 0, -350), (1, 1, -300), (2, 2, 0)]
    dataset = build_dataset(replace(features, catalogue=catalogue), stays)

    assert build_guest_history(dataset, 1).listing_indices.tolist() == [1, 0, 2]
    assert dataset.stay_is_warm_first_visit.tolist() == [False, False, True, False]
    closing_days = dataset.closing_day[:3]
    assert (dataset.stay_days[2] < closing_days).tolist() == [False, True, True]
    assert (dataset.as_of_day < closing_days).tolist() == [False, False, True]


def test_undated_stay_is_in_the_history_but_is_no_target_and_adds_no_popularity(demo_dataset):
    dataset = build_dataset(demo_dataset.features, [(1, 0, -9), (1, 1, 0)], undated=[False, True])
    assert build_guest_history(dataset, 1).listing_indices.tolist() == [1, 0]
    assert not dataset.stay_is_warm_first_visit.any()
    assert compute_features(dataset, "demand", 1, [0, 1])["never_reviewed"] == [0, 1]


def test_event_makes_a_guest_warm_but_is_not_a_stay(demo_dataset):
    features = demo_dataset.features
    events = build_interactions(features, [("anon", 3, -5), ("1", 4, -5)], kind=["view"] * 2)
    dataset = build_dataset(features, [(1, 0, 0)], events)

    history = build_guest_history(dataset, "anon")
    assert history.is_warm[0]
    assert history.lengths[0] == 0
    assert history.events.listing_indices.tolist() == [3]
    _, visited_listings = find_visited_listings(
        dataset, dataset.guest_ids.get_indices(["anon", 1]), np.full(2, dataset.as_of_day)
    )
    assert visited_listings.tolist() == [0]
    assert dataset.stay_is_warm_first_visit.tolist() == [True]
    assert dataset.reviews.before(np.array([3, 4]), dataset.as_of_day).total().tolist() == [0, 0]


def test_cross_market_stays_change_neither_local_guest_indices_nor_the_digest(full_dataset):
    dataset = InteractionDataset(full_dataset.features, full_dataset.stays, full_dataset.events)
    local_count = len(dataset.guest_ids)

    assert dataset.digest == full_dataset.digest
    assert local_count < len(full_dataset.guest_ids)
    assert full_dataset.guest_ids.ids.head(local_count).equals(dataset.guest_ids.ids)
    guest_indices = full_dataset.guest_ids.get_indices(full_dataset.guest_ids.ids)
    assert np.array_equal(guest_indices, np.arange(len(guest_indices)))


@pytest.fixture
def disabled_garbage_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("disabled_garbage_collector")
def test_dataset_with_filled_caches_is_freed_by_reference_counting(full_dataset):
    dataset = InteractionDataset(
        full_dataset.features,
        full_dataset.stays,
        full_dataset.events,
        full_dataset.cross_market_stays,
    )
    extractor = PairFeatureExtractor(dataset, PairSettings(signals=BUILT_IN_SIGNAL_NAMES))
    guest_indices = np.arange(50)
    candidates = np.tile(np.arange(20), (len(guest_indices), 1))
    scores = np.ones(candidates.shape)
    # Serving time and a past day fill different caches.
    for as_of_day in (dataset.as_of_day, dataset.as_of_day - 100):
        histories = build_histories(dataset, guest_indices, np.full(len(guest_indices), as_of_day))
        extractor(histories, candidates, scores)
        extractor.explain(histories, candidates, dict.fromkeys(BUILT_IN_SIGNAL_NAMES, scores))
        compute_cross_market_scores(dataset, histories)
    reference = weakref.ref(dataset)

    del dataset, extractor, histories

    assert reference() is None


def test_repr_is_a_short_summary(demo_dataset):
    dataset = build_dataset(demo_dataset.features, [(1, 0, -1), (1, 1, 0)])
    assert repr(dataset) == (
        f"InteractionDataset(listings={dataset.listing_count}, guests=1, stays=2, events=0, "
        "as_of=2024-06-02)"
    )
