"""The popularity term of a retrieval score, which is the same for every guest."""

import numpy as np

from revue_core.features.decayed_popularity import compute_decayed_popularity
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.signals.first_visit_popularity import (
    FIRST_VISIT_FEATURES,
    FirstVisitPopularitySignal,
)

# Before training, a listing's probability is proportional to its recent number of stays.
INITIAL_POPULARITY_WEIGHTS = {
    "demand_90d": 1.0,
    "demand_365d": 0.0,
    "never_reviewed": 0.0,
    **dict.fromkeys(FIRST_VISIT_FEATURES, 0.0),
}
GRID_STEP_DAYS = 30


def build_popularity_matrix(dataset: InteractionDataset, as_of_day: int) -> np.ndarray:
    """Return a row per listing, and a column per feature of `INITIAL_POPULARITY_WEIGHTS`."""
    listing_indices = np.arange(dataset.listing_count)
    features = compute_decayed_popularity(dataset, listing_indices, as_of_day)
    ratios = FirstVisitPopularitySignal().compute_log_ratios(dataset, listing_indices, as_of_day)
    features |= zip(FIRST_VISIT_FEATURES, ratios, strict=True)
    columns = [features[name] for name in INITIAL_POPULARITY_WEIGHTS]
    return np.stack(columns, axis=1, dtype=np.float32)


def round_to_monthly_grid(
    dataset: InteractionDataset, days: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Round `days` down to a 30-day grid that ends at `dataset.as_of_day`.

    Returns:
        The distinct grid days, and the position in them of each of `days`.
    """
    last_day = dataset.as_of_day
    if days.min(initial=last_day) >= last_day:
        return np.array([last_day]), np.zeros(len(days), np.int64)
    days = np.minimum(days, last_day)
    return np.unique(days - (days - last_day) % GRID_STEP_DAYS, return_inverse=True)
