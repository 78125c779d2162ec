import numpy as np
import pytest

from revue_core.features.training_examples import sample_training_examples
from tests.training.builders import replace_stays

MAX_LEAD_DAYS = 179


def test_stay_is_sampled_in_proportion_to_its_days_as_the_next_new_listing(demo_dataset):
    # Pairs of listing index and day, which every guest has.
    history = [(0, 0), (0, 50), (1, 90), (2, 91), (3, 92), (4, 102), (5, 102), (6, 700)]
    stays = [(guest_id, *stay) for guest_id in range(100) for stay in history]
    dataset = replace_stays(demo_dataset, stays)
    examples = sample_training_examples(dataset, 2000, MAX_LEAD_DAYS, np.random.default_rng(0))

    days_as_next = np.array([0, 90, 1, 1, 5, 5, MAX_LEAD_DAYS + 1])
    frequencies = np.bincount(examples.listing_indices) / len(examples)
    assert frequencies == pytest.approx(days_as_next / days_as_next.sum(), abs=0.01)
    day_offsets = examples.as_of_days - dataset.stay_days.min()
    assert set(day_offsets[examples.listing_indices == 1]) == set(range(1, 91))
    assert day_offsets[examples.listing_indices == 6].min() == 700 - MAX_LEAD_DAYS
