"""The dates and the party that the query of a training example gives."""

import numpy as np
import polars as pl

from revue_core.data.columns import CHECK_IN, PARTY_SIZE
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.query_context import QueryContext

# The fractions of examples whose query gives its dates, and its party size. The draws are
# independent, so training covers queries with both, either and neither.
DATES_PROBABILITY = 0.5
PARTY_PROBABILITY = 0.5
# Differ from the seeds in `dropout.py`, which hashes the same keys.
DATES_SEED = 101
PARTY_SEED = 102


def build_example_context(
    dataset: InteractionDataset, stay_indices: np.ndarray, as_of_days: np.ndarray
) -> QueryContext:
    """Give a random part of the examples the check-in day and the party size of their target.

    The draws depend only on the guest and the as-of day, so they reveal nothing about the target.

    Args:
        dataset: The market's interactions.
        stay_indices: The target stay of each example.
        as_of_days: The day of each example.
    """
    guest_indices = dataset.stay_guest_indices[stay_indices].astype(np.int64)
    keys = pl.Series((guest_indices << 32) | as_of_days)
    has_dates = keys.hash(DATES_SEED).to_numpy() / 2**64 < DATES_PROBABILITY
    has_party = keys.hash(PARTY_SEED).to_numpy() / 2**64 < PARTY_PROBABILITY
    check_in_days = dataset.derived(get_check_in_days)[stay_indices]
    party_sizes = dataset.stay_records.get_numeric_column(PARTY_SIZE)[stay_indices]
    return QueryContext(
        check_in_days=np.where(has_dates, check_in_days, np.float32(np.nan)),
        party_sizes=np.where(has_party & (party_sizes > 0), party_sizes, np.float32(np.nan)),
        moments=np.full(len(keys), np.nan),
    )


def get_check_in_days(dataset: InteractionDataset) -> np.ndarray:
    """Return each stay's check-in day. A review has none, so its date stands in for it."""
    days = dataset.stay_records.get_numeric_column(CHECK_IN)
    return np.where(np.isnan(days), dataset.stay_days, days).astype(np.float32)
