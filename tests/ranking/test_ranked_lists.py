"""The cap on identical rooms in a guest's list."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from revue_core import Filter, Recommender
from revue_core.serving.ranked_lists import GroupCap, RankedLists, build_ranked_lists
from revue_core.serving.rules import apply_rules
from revue_core.serving.settings import RuleSettings
from tests.serving.agency import HOTEL_INDICES

LISTING_COUNT = 120


@given(st.integers(0, 2**32), st.integers(1, 60), st.integers(10, LISTING_COUNT))
def test_paged_cap_holds_for_every_prefix_and_any_k(seed, k, candidate_count):
    rng = np.random.default_rng(seed)
    # Half of the listings are in three large groups, and have most of the high scores.
    group_ids = np.append(rng.integers(3, size=60), np.arange(60, LISTING_COUNT))
    scores = (rng.normal(size=LISTING_COUNT) + 2 * (group_ids < 3)).astype(np.float32)
    order = np.argsort(-scores)
    limits = np.where(group_ids == 0, 4, 2)
    cap = GroupCap(group_ids, 2, True, lambda _, indices: limits[indices], page_size=10)

    def generate_candidates(_, count):
        return RankedLists(order[None, :count], scores[None, order[:count]])

    def build_list(length):
        return build_ranked_lists(
            generate_candidates, np.arange(1), length, candidate_count, LISTING_COUNT, [cap]
        ).indices[0]

    full_list = build_list(LISTING_COUNT)
    assert sorted(full_list) == list(range(LISTING_COUNT))
    assert np.array_equal(build_list(k), full_list[:k])
    for page_count in range(1, 7):
        counts = np.bincount(group_ids[full_list[: 10 * page_count]], minlength=3)
        assert (counts[:3] <= page_count * np.array([4, 2, 2])).all()


def test_only_ranks_after_the_first_page_use_the_deep_candidates():
    scores = -np.arange(LISTING_COUNT, dtype=np.float32)
    scores[[30, 70]] = 5
    requested_counts = []

    def generate_candidates(_, count):
        requested_counts.append(count)
        return RankedLists(np.arange(count)[None], scores[None, :count])

    def build_list(k):
        return build_ranked_lists(
            generate_candidates, np.arange(1), k, 20, LISTING_COUNT, deep_candidate_count=60
        )

    assert build_list(10).indices[0].tolist() == list(range(10))
    assert requested_counts == [20]
    long_list = build_list(13)
    assert long_list.indices[0].tolist() == [*range(10), 30, 10, 11]
    assert (-long_list.scores[0]).tolist() == [*range(10), 9, 10, 11]


def test_a_deferred_listing_changes_no_other_score():
    scores = -np.arange(20, dtype=np.float32)
    group_ids = np.append([0, 0, 0], np.arange(3, 20))
    lists = build_ranked_lists(
        lambda *_: RankedLists(np.arange(20)[None], scores[None]),
        np.arange(1),
        k=12,
        candidate_count=20,
        eligible_count=20,
        group_caps=[GroupCap(group_ids, 2, page_size=10)],
    )
    assert lists.indices[0].tolist() == [0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 2, 11]
    assert (-lists.scores[0]).tolist() == [0, 1, 3, 4, 5, 6, 7, 8, 9, 10, 10, 11]


@pytest.mark.parametrize("kind", ["stay", "view"])
def test_a_guest_who_knows_the_building_gets_four_of_its_rooms(agency, kind):
    room_ids = agency.catalogue.ids.ids[HOTEL_INDICES].to_list()
    rules = RuleSettings(boosts=[{"where": {"only": room_ids}, "factor": 1e6}])
    recommender = Recommender(apply_rules(agency.model, rules))
    activity = [
        {"guest_id": "new guest", "listing_id": room_id, "kind": kind} for room_id in room_ids[:3]
    ]

    def count_rooms(k, where=None, activity=activity):
        results = recommender.recommend("new guest", k, where, activity=activity)
        return results["listing_id"].is_in(room_ids).sum()

    assert count_rooms(10, Filter(variety=False)) > 4
    assert count_rooms(10) == 4
    assert count_rooms(10, activity=None) == 2
    assert 4 < count_rooms(20) <= 8
