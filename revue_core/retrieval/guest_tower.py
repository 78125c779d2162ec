"""The guest tower's forward pass, on tensors in training and on NumPy arrays in serving."""

from typing import NamedTuple

import numpy as np

from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_records import RecordSegments
from revue_core.retrieval.retrieval_artefacts import Towers
from revue_core.training.array_backend import (
    Array,
    Network,
    build_frozen_module,
    get_array_namespace,
    normalise_l2,
    sum_segments,
)

STAY_AGE_SCALE_DAYS = 30
SESSION_AGE_SCALE_SECONDS = 600


class InteractionBatch(NamedTuple):
    """The past stays or events of a batch of guests, as one segment per guest."""

    lengths: Array
    """Per guest: the number of interactions. The other fields are per interaction."""
    listing_vectors: Array
    age_days: Array
    attributes: Array
    """A stay's centred stars, or an event's kind index."""
    session_features: Array | None = None
    """Per event: a row of `compute_session_features`. None if every query is nightly."""


def compute_session_features(histories: GuestHistories) -> np.ndarray | None:
    """Return per event: 1, its log recency rank and its log age, or zeros in a nightly query."""
    events = histories.events
    is_in_session = histories.context.is_in_session.repeat(events.lengths)
    if not is_in_session.any():
        return None
    log_ages = np.log1p(histories.event_age_seconds / SESSION_AGE_SCALE_SECONDS)
    features = np.stack([np.ones_like(log_ages), np.log1p(events.recency_ranks), log_ages], axis=1)
    return features * is_in_session[:, None]


def compute_guest_embeddings(
    tower: Network, guest_indices: Array, stays: InteractionBatch, events: InteractionBatch | None
) -> Array:
    """Run a `HistoryTower` or an `IdTower`, or the frozen weights of either."""
    if tower.id_embedding is not None:
        return _embed_ids(tower, guest_indices[:, None], stays)
    return _embed_histories(tower, stays, events)


def _embed_histories(
    tower: Network, stays: InteractionBatch, events: InteractionBatch | None
) -> Array:
    """Pool listing vectors by a smoothed weighted mean, which shrinks to 0 as the history ages."""
    xp = get_array_namespace(stays.listing_vectors)
    age_term = tower.log_age_coefficient * xp.log1p(stays.age_days / STAY_AGE_SCALE_DAYS)
    stay_weights = xp.exp(age_term + tower.stars_coefficient * stays.attributes)
    sums = _sum_weighted_vectors(stays, stay_weights)
    if events is not None:
        half_lives = xp.exp(tower.event_log_half_lives)[events.attributes]
        kind_weights = xp.exp(tower.event_log_weights)[events.attributes]
        event_weights = kind_weights * xp.exp2(-events.age_days / half_lives)
        if events.session_features is not None:
            is_in_session, log_ranks, log_ages = events.session_features.T
            event_weights = event_weights * xp.exp(
                tower.session_log_weight * is_in_session
                + tower.session_rank_coefficient * log_ranks
                + tower.session_age_coefficient * log_ages
            )
            # The gain sets how far a session outweighs popularity, which a mean cannot.
            gains = xp.exp(tower.session_log_gain * is_in_session)
            events = events._replace(listing_vectors=events.listing_vectors * gains[:, None])
        sums = sums + _sum_weighted_vectors(events, event_weights)
    means = sums[:, :-1] / (sums[:, -1:] + xp.exp(tower.log_smoothing))
    if tower.projection is None:
        return means
    learned_dim = len(tower.projection.weight)
    return xp.concat([tower.projection(means[:, :learned_dim]), means[:, learned_dim:]], axis=1)


def _sum_weighted_vectors(interactions: InteractionBatch, weights: Array) -> Array:
    """Return each guest's weighted sum of vectors, with the sum of weights as a last column."""
    weights = weights[:, None]
    weighted_vectors = interactions.listing_vectors * weights
    values = get_array_namespace(weights).concat([weighted_vectors, weights], axis=1)
    return sum_segments(values, interactions.lengths)


def _embed_ids(tower: Network, guest_indices: Array, stays: InteractionBatch) -> Array:
    """Return a learned unit vector per guest id. A cold-start guest's stays are pooled instead."""
    id_embeddings = tower.id_embedding.tables([guest_indices])
    # The embedding is zero for an unknown guest, and for one that a refresh added.
    is_trained = (id_embeddings != 0).any(axis=1, keepdims=True)
    stay_sums = sum_segments(stays.listing_vectors, stays.lengths)
    xp = get_array_namespace(guest_indices)
    return normalise_l2(xp.where(is_trained, tower.layers(id_embeddings), stay_sums))


class GuestEncoder:
    """The trained guest tower on NumPy arrays, given the listing tower's output per listing."""

    def __init__(self, towers: Towers, listing_vectors: np.ndarray):
        self._tower = build_frozen_module(towers.weights).guest_tower
        self._listing_vectors = listing_vectors

    def __call__(self, histories: GuestHistories) -> np.ndarray:
        stays = self._build_batch(histories, histories.stars)
        events = None
        if len(histories.events.record_indices):
            events = self._build_batch(histories.events, histories.events.kind_indices)
            events = events._replace(session_features=compute_session_features(histories))
        return compute_guest_embeddings(self._tower, histories.guest_indices, stays, events)

    def _build_batch(self, segments: RecordSegments, attributes: np.ndarray) -> InteractionBatch:
        vectors = self._listing_vectors[segments.listing_indices]
        return InteractionBatch(segments.lengths, vectors, segments.age_days, attributes)
