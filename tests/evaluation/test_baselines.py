import polars as pl

from revue_core.data.splits import Split
from revue_core.evaluation.baselines import build_baseline_lists
from revue_core.evaluation.result import CO_VISITS, IN_DEMAND, MOST_REVIEWED, NEAR_AND_SAME_HOST
from tests.evaluation.frames import make_catalogue, make_stays

GUEST_ID = 1


def run_baselines(catalogue, *training_rows):
    """Return each baseline's ranked listing ids for `GUEST_ID`."""
    split = Split(make_stays(*training_rows), make_stays((GUEST_ID, 0, 9999)), repeat_guest_count=0)
    lists_by_method = build_baseline_lists(catalogue, split)
    return {method: lists["listing_id"].to_list() for method, lists in lists_by_method.items()}


def cast_ids_to_string(frame):
    return frame.with_columns(pl.col("^.*_id$").cast(pl.String))


def test_in_demand_decays_with_time_and_most_reviewed_does_not():
    old_stays = [(guest_id, 2, 700) for guest_id in (2, 3, 4)]
    inactive_listing_stays = [(guest_id, 4, 0) for guest_id in range(10, 20)]
    rankings = run_baselines(
        make_catalogue(5), (GUEST_ID, 1, 1000), (5, 3, 1000), *old_stays, *inactive_listing_stays
    )
    assert rankings[IN_DEMAND] == [3, 2, 4, 5]
    assert rankings[MOST_REVIEWED] == [2, 3, 4, 5]


def test_covisitation_ranks_by_cooccurrence_then_popularity():
    co_guest_stays = [(2, 1, 0), (2, 4, 0), (3, 1, 0), (3, 4, 0), (3, 3, 0), (3, 3, 1), (3, 3, 2)]
    unrelated_stays = [(guest_id, 5, 2) for guest_id in range(10, 20)]
    rankings = run_baselines(make_catalogue(5), (GUEST_ID, 1, 0), *co_guest_stays, *unrelated_stays)
    assert rankings[CO_VISITS] == [4, 3, 5, 2]


def test_proximity_baseline_ranks_by_same_host_then_distance_to_last_stay():
    catalogue = make_catalogue(6, host_id=[7, 7, None, None, None, None])
    other_stays = [(10 + listing_id, listing_id, 1) for listing_id in range(1, 7)]
    rankings = run_baselines(catalogue, (GUEST_ID, 6, 1), (GUEST_ID, 1, 0), *other_stays)
    assert rankings[NEAR_AND_SAME_HOST] == [2, 5, 4, 3]


def test_unlisted_listings_affect_scores_but_are_not_recommended():
    catalogue = make_catalogue(5, listed=[True, False, True, False, True], host_id=[1, 2, 3, 4, 5])
    catalogue = catalogue.with_columns(pl.when(pl.col("listing_id") != 4).then("latitude"))
    other_stays = [(2, 4, 0), (2, 3, 0), (2, 2, 0), (3, 1, 1), (4, 1, 1), (5, 2, 1)]
    rankings = run_baselines(catalogue, (GUEST_ID, 5, 0), (GUEST_ID, 4, 1), *other_stays)
    assert rankings[CO_VISITS] == [3, 1]
    assert rankings[NEAR_AND_SAME_HOST] == rankings[IN_DEMAND] == rankings[MOST_REVIEWED] == [1, 3]


def test_string_ids_yield_the_same_lists_as_integer_ids():
    catalogue = make_catalogue(6, host_id=[7, 7, None, None, 8, 9])
    training = make_stays((GUEST_ID, 1, 0), (2, 1, 0), (2, 4, 1), (3, 5, 1))
    test_cases = make_stays((GUEST_ID, 2, 9))
    string_split = Split(cast_ids_to_string(training), cast_ids_to_string(test_cases), 0)
    actual = build_baseline_lists(cast_ids_to_string(catalogue), string_split)
    for method, expected in build_baseline_lists(catalogue, Split(training, test_cases, 0)).items():
        assert actual[method].equals(cast_ids_to_string(expected))


def test_lists_have_100_unvisited_listings_despite_a_long_history():
    history = [(GUEST_ID, listing_id, listing_id) for listing_id in range(1, 151)]
    for listing_ids in run_baselines(make_catalogue(300), *history).values():
        assert len(set(listing_ids)) == len(listing_ids) == 100
        assert min(listing_ids) > 150
