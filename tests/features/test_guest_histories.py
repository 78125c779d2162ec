import tracemalloc

import numpy as np

from revue_core.features.guest_histories import build_histories, is_in_segments
from tests.features.builders import build_dataset


def test_history_contains_the_latest_stays_before_the_as_of_day(demo_dataset):
    # One guest stays at listing 0 on day 0, at listing 1 on day 1, and so on.
    dataset = build_dataset(demo_dataset.features, [(7, index, index) for index in range(34)])

    histories = build_histories(dataset, np.array([0, 0]), dataset.as_of_day - np.array([32, 1]))

    assert histories.lengths.tolist() == [2, 30]
    assert histories.listing_indices.tolist() == [1, 0, *range(32, 2, -1)]
    assert histories.age_days.tolist() == [1, 2, *range(1, 31)]


def test_is_in_segments_does_not_allocate_a_stays_by_candidates_matrix():
    rng = np.random.default_rng(0)
    candidates = rng.integers(-1, 50_000, (2, 5_000))
    listing_indices = rng.integers(50_000, size=40_000)
    segment_ids = np.arange(2).repeat(20_000)

    tracemalloc.start()
    mask = is_in_segments(candidates, segment_ids, listing_indices)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 5 * 2**20
    for segment_id in range(2):
        expected = np.isin(candidates[segment_id], listing_indices[segment_ids == segment_id])
        assert np.array_equal(mask[segment_id], expected)
