"""The signal `session`: how recently and how often the guest viewed a listing or similar ones."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_events import explain_events
from revue_core.features.signals.protocol import ALL_ZERO, Features, Pairs, Reasons

# How events are weighted: only the last one, by recency rank, by two half-lives, and equally.
WEIGHTINGS = ("last", "latest", "visit", "days", "all")


@dataclass(frozen=True)
class SessionSignal:
    """One feature per weighting of the guest's events and per relation to the candidate.

    The relations are the same listing, proximity, similar numeric attributes, and a match in each
    categorical attribute.
    """

    version: ClassVar[int] = 1
    learns_from_events: ClassVar[bool] = True
    start_weights: ClassVar[dict[str, float]] = {
        "session_latest_same": 0.3,
        "session_latest_near": 0.3,
        "session_latest_alike": 0.3,
    }
    rank_decay: float = 0.6
    """The weight of an event relative to the next later one, in the weighting `latest`."""
    half_lives_minutes: tuple[float, float] = (30, 2880)
    """The half-lives of the weightings `visit` and `days`."""
    floor: float = 0.1
    """The scale of the `log1p` transform, below which a weighted sum has almost no effect."""

    def features(self, pairs: Pairs) -> Features:
        histories = pairs.histories
        events = histories.events
        names = pairs.city.derived(_build_feature_names)
        if not len(events.record_indices):
            return [(name, ALL_ZERO) for name in names]
        ranks = events.recency_ranks
        age_minutes = histories.event_age_seconds / 60
        decays = [np.exp2(age_minutes / -half_life) for half_life in self.half_lives_minutes]
        is_last = ranks == 0
        weights = np.array([is_last, self.rank_decay**ranks, *decays, np.ones_like(ranks)])
        # Shape (guests, weightings, relations, candidates).
        sums = events.pool_weighted(weights, _compare_with_events(pairs))
        values = np.concatenate([np.log1p(sums / self.floor), np.minimum(sums[:, -1:], 1)], axis=1)
        values = values.reshape(len(events), len(names), pairs.rows.shape[1]).swapaxes(0, 1)
        return zip(names, values, strict=True)

    def reasons(self, pairs: Pairs) -> Reasons:
        return explain_events(pairs)


def _build_feature_names(dataset: InteractionDataset) -> list[str]:
    """Name each weighting of each relation. `any` is the sum of `all`, capped at 1."""
    relations = (
        "same",
        "near",
        "alike",
        *(f"by_{name}" for name in dataset.features.category_codes),
    )
    weightings = (*WEIGHTINGS, "any")
    return [f"session_{weighting}_{relation}" for weighting in weightings for relation in relations]


def _compare_with_events(pairs: Pairs) -> np.ndarray:
    """Compute each relation, from 0 to 1, in an array of shape (events, relations, candidates)."""
    dataset = pairs.city
    events = pairs.histories.events
    candidates = pairs.rows[events.segment_ids]
    viewed = events.listing_indices[:, None]

    def compute_differences(per_listing: np.ndarray) -> np.ndarray:
        return per_listing[pairs.rows][events.segment_ids] - per_listing[viewed]

    # A listing without coordinates has an id but no features.
    has_features = dataset.has_coordinates[viewed]
    scaled_distances = np.abs(compute_differences(dataset.position_km)) / dataset.short_distance_km
    proximity = has_features / (1 + np.square(scaled_distances))
    gaps = np.zeros(candidates.shape, np.float32)
    for z_scores in dataset.features.numeric_features.values():
        gaps += np.abs(compute_differences(z_scores))
    matches = [
        (compute_differences(codes) == 0) & (codes[viewed] >= 0)
        for codes in dataset.features.category_codes.values()
    ]
    relations = candidates == viewed, proximity, has_features * np.exp(-gaps), *matches
    return np.stack(relations, axis=1, dtype=np.float32)
