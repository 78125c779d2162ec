"""Scale the ranker's training data and its MLP with a market's size."""

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset

MIN_EXAMPLE_COUNT = 20_000
MAX_EXAMPLE_COUNT = 60_000
# Older return trips describe a catalogue that has since changed.
EXAMPLE_WINDOW_DAYS = 730
# The number of guest-listing pairs above which negatives are sampled. It bounds time and memory.
MAX_UNSAMPLED_PAIR_COUNT = 1_000_000
MIN_LIST_LENGTH = 32
# With fewer distinct examples, a second hidden layer overfits.
MIN_EXAMPLES_FOR_TWO_LAYERS = 15_000


def choose_example_count(dataset: InteractionDataset) -> int:
    """Return the maximum number of examples: one per recent return trip, within fixed bounds."""
    is_recent = dataset.stay_days >= dataset.as_of_day - EXAMPLE_WINDOW_DAYS
    trip_count = np.count_nonzero(dataset.stay_is_warm_first_visit & is_recent)
    return int(np.clip(trip_count, MIN_EXAMPLE_COUNT, MAX_EXAMPLE_COUNT))


def choose_list_length(candidate_count: int, example_count: int) -> int:
    """Return the number of an example's `candidate_count` candidates to train on."""
    affordable_length = MAX_UNSAMPLED_PAIR_COUNT // max(example_count, 1)
    return min(max(affordable_length, MIN_LIST_LENGTH), candidate_count)


def choose_hidden_widths(example_count: int) -> tuple[int, ...]:
    """Return the MLP's hidden widths for `example_count` distinct examples."""
    return (32,) if example_count < MIN_EXAMPLES_FOR_TWO_LAYERS else (64, 32)
