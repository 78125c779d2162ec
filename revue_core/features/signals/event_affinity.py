"""The signal `events`: a listing's similarity to the listings of the guest's events."""

from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_events import explain_events
from revue_core.features.signals.content_similarity import (
    TYPICAL_ATTRIBUTE_GAP,
    compute_attribute_gaps,
    gather_attributes,
)
from revue_core.features.signals.protocol import ALL_ZERO, Features, Pairs, Reasons

# In feature names: the same listing, geographic proximity, and attribute similarity.
RELATIONS = ("same", "near", "alike")


@dataclass(frozen=True)
class EventSignal:
    """One feature per event kind, half-life and relation in `RELATIONS`.

    Learned weights over the half-lives model a separate decay curve per event kind.
    """

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {
        "event_same_*": 0.5,
        "event_near_*": 0.2,
        "event_alike_*": 0.15,
    }
    half_lives_days: tuple[float, ...] = (7, 60)
    smoothing: float = 0.5
    """Added to the sum of the decayed weights, so that the mean of a few old events is near 0."""
    typical_gap: float = TYPICAL_ATTRIBUTE_GAP
    """The gap per attribute at which the similarity is 0."""

    def features(self, pairs: Pairs) -> Features:
        events = pairs.histories.events
        names_by_group = pairs.city.derived(_build_feature_names, self.half_lives_days)
        if not len(events.record_indices):
            for names in names_by_group.values():
                for name in names:
                    yield name, ALL_ZERO
            return
        # Both have shape (groups, 1), so `weights` has shape (groups, events).
        kind_indices, half_lives = np.array(list(names_by_group), np.float32).T[:, :, None]
        weights = np.exp2(events.age_days / -half_lives) * (events.kind_indices == kind_indices)
        # Shape (guests, groups, relations, candidates).
        sums = events.pool_weighted(weights, _compare_with_events(pairs, self.typical_gap))
        ones = np.ones((len(events.record_indices), 1), np.float32)
        weight_sums = events.pool_weighted(weights, ones)
        log_counts = np.log1p(sums[:, :, 0])
        means = sums[:, :, 1:] / (weight_sums[..., None] + self.smoothing)
        for group, (same_name, near_name, alike_name) in enumerate(names_by_group.values()):
            yield same_name, log_counts[:, group]
            yield near_name, means[:, group, 0]
            yield alike_name, means[:, group, 1]

    def reasons(self, pairs: Pairs) -> Reasons:
        return explain_events(pairs)


def _build_feature_names(
    dataset: InteractionDataset, half_lives_days: tuple[float, ...]
) -> dict[tuple[int, float], list[str]]:
    """Return a feature name for each of `RELATIONS`, keyed by (kind index, half-life)."""
    return {
        (kind_index, days): [f"event_{relation}_{kind}_{days:g}d" for relation in RELATIONS]
        for (kind_index, kind), days in product(enumerate(dataset.event_kinds), half_lives_days)
    }


def _compare_with_events(pairs: Pairs, typical_gap: float) -> np.ndarray:
    """Compute each of `RELATIONS`, in an array of shape (events, relations, candidates)."""
    dataset = pairs.city
    events = pairs.histories.events
    candidates = pairs.rows[events.segment_ids]
    event_listings = events.listing_indices[:, None]

    km = np.abs(dataset.position_km.take(candidates) - dataset.position_km.take(event_listings))
    proximity = np.log(dataset.long_distance_km / (km + dataset.short_distance_km))

    candidate_attributes = gather_attributes(dataset, pairs.rows).take(events.segment_ids, axis=0)
    event_attributes = gather_attributes(dataset, event_listings)
    gaps = compute_attribute_gaps(dataset, candidate_attributes, event_attributes)
    similarity = (typical_gap - gaps).sum(axis=1)

    # A listing without coordinates has an id but no features.
    has_features = dataset.has_coordinates[event_listings]
    relations = candidates == event_listings, proximity * has_features, similarity * has_features
    return np.stack(relations, axis=1, dtype=np.float32)
