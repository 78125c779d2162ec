"""Point-in-time decayed popularity of listings."""

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.timeline import Days, PastEvents


def compute_decayed_popularity(
    dataset: InteractionDataset, listing_indices: np.ndarray, as_of_days: Days
) -> dict[str, np.ndarray]:
    """Compute the popularity features of `listing_indices` from the stays before `as_of_days`."""
    return compute_popularity_features(dataset, dataset.reviews.before(listing_indices, as_of_days))


def compute_popularity_features(
    dataset: InteractionDataset, past_stays: PastEvents
) -> dict[str, np.ndarray]:
    """Return the log decayed stay count at two half-lives and a cold-start flag, by name."""
    pseudo_count = dataset.constants.prior_stays
    return {
        "demand_90d": np.log(past_stays.total(half_life_days=90) + pseudo_count),
        "demand_365d": np.log(past_stays.total(half_life_days=365) + pseudo_count),
        "never_reviewed": ~past_stays.has_events,
    }
