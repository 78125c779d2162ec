"""Explain each result by the signals that raised its score."""

import math
from collections.abc import Iterator
from itertools import compress

import numpy as np

from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_criteria import (
    compute_near_km,
    count_in_demand_stays,
    has_similar_text,
    is_alike,
)
from revue_core.features.reason_selection import MAX_REASONS
from revue_core.features.reason_types import Explanation, format_distance
from revue_core.retrieval.exact_search import AllowedListings
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.model_scorer import CandidateCache, ModelScorer
from revue_core.serving.ranked_lists import RankedLists

POPULAR_EXPLANATION = Explanation("popular", {}, "in demand")
BOOKED_BEFORE_EXPLANATION = Explanation("booked_before", {}, "you have booked this place before")
SAME_HOST_EXPLANATION = Explanation("same_host_as_listing", {}, "same host")
SIMILAR_TEXT_EXPLANATION = Explanation("similar_words", {}, "described in similar words")
SIMILAR_KIND_EXPLANATION = Explanation("similar_kind", {}, "similar in kind and size")


def explain_recommendations(
    scorer: ModelScorer,
    guests: GuestBatch,
    lists: RankedLists,
    allowed: AllowedListings,
    cache: CandidateCache | None = None,
) -> list[list[Explanation]]:
    """Return the explanations of each filled slot of `lists`, in row-major order.

    A non-empty `cache` must contain the candidates of exactly the warm guests.
    """
    is_warm = guests.histories.is_warm
    filled_mask = lists.filled_mask
    warm_explanations: Iterator[list[Explanation]] = iter(())
    if filled_mask[is_warm].any():
        warm_guests = guests.select_guests(is_warm.nonzero()[0])
        slot_explanations = _explain_warm_guests(
            scorer, warm_guests, lists.indices[is_warm], allowed, cache
        )
        warm_explanations = compress(slot_explanations, filled_mask[is_warm].ravel().tolist())
    if is_warm.all():
        return list(warm_explanations)

    cold_histories = guests.histories.take((~is_warm).nonzero()[0])
    slot_explanations = _explain_cold_guests(scorer, cold_histories, lists.indices[~is_warm])
    cold_explanations = compress(slot_explanations, filled_mask[~is_warm].ravel().tolist())
    return [
        next(warm_explanations if is_warm_guest else cold_explanations)
        for is_warm_guest in is_warm[filled_mask.nonzero()[0]].tolist()
    ]


def explain_similar_listings(
    dataset: InteractionDataset, query_index: int, listing_indices: np.ndarray
) -> list[list[Explanation]]:
    """Return what each listing shares with `query_index`: host, location, text or kind."""
    query_indices = np.array([query_index])
    distances_km = compute_near_km(dataset, listing_indices, query_indices)
    is_same_host = dataset.host_indices[listing_indices] == dataset.host_indices[query_index]
    is_similar_text = has_similar_text(dataset, listing_indices, query_indices)
    is_similar_kind = is_alike(dataset, listing_indices, query_indices)

    explanations = []
    for position, distance_km in enumerate(distances_km.tolist()):
        reasons = []
        if is_same_host[position]:
            reasons.append(SAME_HOST_EXPLANATION)
        if math.isfinite(distance_km):
            text = f"{format_distance(distance_km)} away"
            reasons.append(Explanation("near_listing", {"km": round(distance_km, 2)}, text))
        if is_similar_text[position]:
            reasons.append(SIMILAR_TEXT_EXPLANATION)
        if is_similar_kind[position]:
            reasons.append(SIMILAR_KIND_EXPLANATION)
        explanations.append(reasons[:MAX_REASONS])
    return explanations


def _explain_cold_guests(
    scorer: ModelScorer, histories: GuestHistories, listing_indices: np.ndarray
) -> list[list[Explanation]]:
    """Return the explanations of every entry of `listing_indices`, in row-major order."""
    offsets = scorer.trip_scorer.compute_popularity_offsets(histories.context)
    lifts = {name: values[listing_indices] for name, values in offsets.items()}
    trip_explanations = scorer.feature_extractor.explain(histories, listing_indices, lifts)
    stay_counts = scorer.dataset.derived(count_in_demand_stays)[listing_indices].ravel().tolist()
    return [
        [POPULAR_EXPLANATION, *explanations] if stay_count else explanations
        for explanations, stay_count in zip(trip_explanations, stay_counts, strict=True)
    ]


def _explain_warm_guests(
    scorer: ModelScorer,
    guests: GuestBatch,
    listing_indices: np.ndarray,
    allowed: AllowedListings,
    cache: CandidateCache | None,
) -> list[list[Explanation]]:
    """Return the explanations of every entry of `listing_indices`, in row-major order."""
    histories = guests.histories
    if cache is not None and cache.indices_and_features is not None:
        candidate_indices, candidate_features = cache.indices_and_features
    else:
        retrieved = scorer.retrieve(guests, scorer.retriever.candidate_count, allowed)
        candidate_indices = retrieved.listing_indices
        candidate_features = scorer.feature_extractor(
            histories, candidate_indices, retrieved.affinities
        )
    is_same_listing = listing_indices[:, :, None] == candidate_indices[:, None]
    if is_same_listing.any(axis=2).all():
        rows = np.arange(len(listing_indices))[:, None]
        pair_features = candidate_features[rows, is_same_listing.argmax(axis=2)]
    else:
        pair_features = scorer.compute_pair_features(histories, listing_indices)
    mean_features = candidate_features.mean(axis=1)
    lifts = _compute_signal_lifts(scorer, histories, listing_indices, pair_features, mean_features)
    explanations = scorer.feature_extractor.explain(histories, listing_indices, lifts)

    stays = guests.past_stays
    constants = scorer.dataset.constants
    slot_count = listing_indices.shape[1]
    is_repeat = listing_indices[stays.segment_ids] == stays.listing_indices[:, None]
    stay_indices, slots = np.nonzero(is_repeat)
    # A guest's stays are sorted oldest first, so the latest at a listing overwrites the others.
    for stay_index, slot in zip(stay_indices.tolist(), slots.tolist(), strict=True):
        stars = stays.stars[stay_index] + constants.neutral_stars
        is_liked = stars >= constants.dislike_threshold_stars
        flat_index = stays.segment_ids[stay_index] * slot_count + slot
        explanations[flat_index] = [BOOKED_BEFORE_EXPLANATION] if is_liked else []
    return explanations


def _compute_signal_lifts(
    scorer: ModelScorer,
    histories: GuestHistories,
    listing_indices: np.ndarray,
    pair_features: np.ndarray,
    mean_features: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return, by signal, the drop in score when its features are replaced by `mean_features`."""
    signal_names, masks = scorer.ablation_masks
    # Shape (guests, 1 + signals, slots, features). The first variant has no signal ablated.
    variants = np.where(masks, mean_features[:, None, None], pair_features[:, None])
    scores = scorer.score_pairs(
        histories.guest_indices,
        np.tile(listing_indices, len(masks)),
        variants.reshape(len(listing_indices), -1, variants.shape[-1]),
    )
    scores = scores.reshape(variants.shape[:-1]).swapaxes(0, 1)
    return dict(zip(signal_names, scores[0] - scores[1:], strict=True))
