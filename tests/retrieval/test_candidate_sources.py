from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pytest

from revue_core import RevueError
from revue_core.features.components import ComponentSpec
from revue_core.features.guest_histories import (
    build_histories,
    find_visited_listings,
    is_in_segments,
)
from revue_core.retrieval.exact_search import AllowedListings
from revue_core.retrieval.retriever import Retriever
from revue_core.retrieval.sources import BUILT_IN_SOURCES, Nominations
from revue_core.retrieval.sources.contract import check_source
from tests.features.conftest import full_dataset  # noqa: F401


@dataclass(frozen=True)
class AllListingsSource:
    """Generates every listing for every guest, with its index as its strength."""

    version: ClassVar[int] = 1
    share: float = 0.25

    def nominate(self, city, histories, allowed):
        pair_keys = np.arange(len(histories) * city.listing_count)
        segment_ids, listing_indices = np.divmod(pair_keys, city.listing_count)
        strengths = self.compute_strengths(city)[listing_indices]
        return Nominations(segment_ids, listing_indices, strengths)

    def compute_strengths(self, dataset):
        return np.arange(dataset.listing_count)


@dataclass(frozen=True)
class LeakingSource(AllListingsSource):
    """Counts all stays of a listing, including those after the as-of day."""

    def compute_strengths(self, dataset):
        return np.bincount(dataset.stay_listing_indices, minlength=dataset.listing_count)


@dataclass(frozen=True)
class LaterEventsSource(AllListingsSource):
    """Generates the listings of a guest's events on the whole day of an in-session query."""

    def nominate(self, city, histories, allowed):
        end_days = histories.as_of_days + histories.context.is_in_session
        events = build_histories(city, histories.guest_indices, end_days).events
        return Nominations(
            events.segment_ids, events.listing_indices, np.ones_like(events.age_days)
        )


@pytest.mark.parametrize("name", BUILT_IN_SOURCES)
def test_built_in_source_satisfies_the_contract(name, full_dataset):  # noqa: F811
    guest_indices = np.arange(len(full_dataset.guest_ids))[::10]
    as_of_days = np.full(len(guest_indices), full_dataset.as_of_day)
    histories = build_histories(full_dataset, guest_indices, as_of_days)
    source = BUILT_IN_SOURCES[name][-1]()
    assert len(source.nominate(full_dataset, histories, full_dataset.is_listed).rows)
    check_source(name, full_dataset)


def test_contract_detects_data_leakage(demo_dataset):
    with pytest.raises(RevueError, match="leaks data: it reads rows dated on or after as_of_day="):
        check_source(f"{__name__}:LeakingSource", demo_dataset)


def test_contract_detects_data_leakage_within_a_day(full_dataset):  # noqa: F811
    with pytest.raises(RevueError, match="leaks data: it reads rows later than the query's moment"):
        check_source(f"{__name__}:LaterEventsSource", full_dataset)


@pytest.mark.parametrize("guests", [[5], range(60)])
def test_source_quota_replaces_the_lowest_scored_tower_candidates(demo_model, guests):
    k = 20
    quota = int(AllListingsSource.share * k)
    dataset = demo_model.city
    guest_indices = np.array(guests)
    as_of_days = np.full(len(guest_indices), dataset.as_of_day)
    histories = build_histories(dataset, guest_indices, as_of_days)
    visited_pairs = find_visited_listings(dataset, guest_indices, as_of_days)
    allowed = AllowedListings(np.arange(dataset.listing_count) % 3 > 0)

    def build_retriever(*sources):
        return Retriever(dataset, demo_model.towers, replace(demo_model.index, sources=sources))

    tower_retriever = build_retriever()
    merging_retriever = build_retriever(ComponentSpec(f"{__name__}:AllListingsSource", 1, {}))
    baseline = tower_retriever.retrieve(histories, k, allowed, visited_pairs)
    actual = merging_retriever.retrieve(histories, k, allowed, visited_pairs)

    is_visited = is_in_segments(np.tile(allowed.indices, (len(guest_indices), 1)), *visited_pairs)
    for position in range(len(guest_indices)):
        source_indices = allowed.indices[~is_visited[position]][-quota:].tolist()
        tower_indices = [i for i in baseline.listing_indices[position] if i not in source_indices]
        expected = [*source_indices, *tower_indices[: k - quota]]
        assert sorted(actual.listing_indices[position]) == sorted(expected)
    assert (np.diff(actual.scores) <= 0).all()
    expected_scores = tower_retriever.score_listings(histories, actual.listing_indices).scores
    np.testing.assert_allclose(actual.scores, expected_scores, atol=1e-4)
