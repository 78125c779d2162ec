"""Personalise the order of candidates that come from the caller or from a text search."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError
from revue_core.data.ids import UNKNOWN_INDEX, IdMap, Ids
from revue_core.features.guest_histories import is_in_segments
from revue_core.serving.catalogue import Catalogue, ResolvedFilter
from revue_core.serving.filters import Filter
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.model_scorer import ModelScorer
from revue_core.serving.ranked_lists import CandidateGenerator, RankedLists, select_top_candidates
from revue_core.serving.result_columns import build_guest_columns, build_reason_columns
from revue_core.serving.result_explanations import explain_recommendations

# The weight of the ranker's score relative to the text score, both in standard deviations.
SEARCH_PERSONALISATION_WEIGHT = 0.5


def build_personalised_search_generator(
    scorer: ModelScorer,
    guest_batch: GuestBatch,
    text_scores: np.ndarray,
    resolved_filter: ResolvedFilter,
) -> CandidateGenerator:
    """Return a generator of the top listings by `text_scores`, without the guest's exclusions.

    Ranker scores are added, unless the guest is a cold-start guest.
    """
    allowed_indices = resolved_filter.allowed.indices
    excluded_pairs = guest_batch.get_excluded_pairs(resolved_filter.include_stayed)
    histories = guest_batch.histories

    def generate_candidates(_: np.ndarray, count: int) -> RankedLists:
        indices, scores = select_top_candidates(
            allowed_indices, text_scores[allowed_indices], count
        )
        if histories.is_warm[0]:
            ranker_scores = _standardise_scores(scorer.score_listings(histories, indices))
            scores = scores + SEARCH_PERSONALISATION_WEIGHT * scores.std() * ranker_scores
        return RankedLists(indices, scores).mask_out(excluded_pairs.match_listings(indices))

    return generate_candidates


def deduplicate_listings(
    id_map: IdMap, listings: Ids, scores: Iterable[float] | None
) -> tuple[pl.Series, np.ndarray | None]:
    """Return the first occurrence of each id, and its score.

    The ids are strings if any of them cannot be cast to the type of `id_map`.
    """
    listing_ids = id_map.parse_ids(listings)
    # In reverse order, an id's first position is the last one written.
    reversed_items = reversed(list(enumerate(listing_ids.to_list())))
    position_by_id = {listing_id: position for position, listing_id in reversed_items}
    first_positions = np.sort(np.fromiter(position_by_id.values(), np.uint32))
    distinct_ids = listing_ids[pl.Series(first_positions)]
    if scores is None:
        return distinct_ids, None
    try:
        score_array = np.fromiter(scores, np.float64)
    except TypeError, ValueError:
        score_array = np.array([np.nan])
    if len(score_array) != len(listing_ids) or not np.isfinite(score_array).all():
        raise QueryError(
            f"scores must have one finite score for each of the {len(listing_ids):,} listings."
        )
    return distinct_ids, score_array[first_positions]


def rerank_candidates(
    scorer: ModelScorer,
    catalogue: Catalogue,
    guest_id: pl.Series,
    guest_batch: GuestBatch,
    listing_ids: pl.Series,
    listing_indices: np.ndarray,
    external_scores: np.ndarray | None,
    external_weight: float,
    explain: bool,
) -> pl.DataFrame:
    """Return the result frame of `listing_ids` by descending score. Ties keep their order."""
    model_scores = score_candidates(scorer, guest_batch, listing_indices)
    model_scores += scorer.rule_offsets[listing_indices]
    is_excluded = guest_batch.exclusions.match_listings(listing_indices[None])[0]
    model_scores[is_excluded] = np.nan
    scores = model_scores
    if external_scores is not None:
        scores = _blend_scores(model_scores, external_scores, external_weight)
        scores[is_excluded] = np.nan
    order = np.argsort(-scores, kind="stable")
    guest_column, source_column = build_guest_columns(
        guest_id, guest_batch.histories.is_warm, np.zeros_like(order)
    )
    columns = [
        guest_column,
        pl.Series("rank", np.arange(len(order)) + 1),
        listing_ids[pl.Series(order.astype(np.uint32))],
        pl.Series("score", scores[order].astype(np.float32), nan_to_null=True),
        source_column,
    ]
    if explain:
        sorted_indices = listing_indices[order]
        sorted_scores = model_scores[order]
        is_scored = ~np.isnan(sorted_scores)
        scored_list = RankedLists(sorted_indices[None, is_scored], sorted_scores[None, is_scored])
        allowed = catalogue.resolve_filter(Filter(include_unbookable=True)).allowed
        reasons = iter(explain_recommendations(scorer, guest_batch, scored_list, allowed))
        explanations = [next(reasons) if has_score else [] for has_score in is_scored]
        columns += [*catalogue.get_details(sorted_indices), *build_reason_columns(explanations)]
    return pl.DataFrame(columns)


def score_candidates(
    scorer: ModelScorer, guest_batch: GuestBatch, listing_indices: np.ndarray
) -> np.ndarray:
    """Return each listing's score without rules, or NaN if it is unknown or unlisted."""
    scores = np.full(len(listing_indices), np.nan, np.float32)
    is_listed = (listing_indices != UNKNOWN_INDEX) & scorer.dataset.is_listed[listing_indices]
    if not (guest_batch.histories.is_warm[0] and is_listed.any()):
        scores[is_listed] = scorer.score_cold_start(guest_batch.histories)[
            listing_indices[is_listed]
        ]
        return scores
    listed_indices = listing_indices[None, is_listed]
    scores[is_listed] = scorer.score_listings(guest_batch.histories, listed_indices)[0]
    stays = guest_batch.past_stays
    has_stayed = is_in_segments(listing_indices[None], stays.segment_ids, stays.listing_indices)[0]
    is_repeat = is_listed & has_stayed
    if is_repeat.any():
        repeats = scorer.score_stayed_listings(
            guest_batch, scorer.estimate_log_normalisers(guest_batch)
        )
        slots = repeats.indices[0].searchsorted(listing_indices[is_repeat])
        scores[is_repeat] = repeats.scores[0, slots]
    return scores


def _blend_scores(
    model_scores: np.ndarray, external_scores: np.ndarray, external_weight: float
) -> np.ndarray:
    """Return the weighted mean of both z-scores. A NaN model score gets a z-score of 0."""
    is_scored = ~np.isnan(model_scores)
    model_z_scores = np.zeros(len(model_scores))
    model_z_scores[is_scored] = _standardise_scores(model_scores[is_scored])
    # Rescaling first keeps the variance of extreme scores from overflowing or underflowing.
    scale = max(np.abs(external_scores).max(initial=0), 1e-300)
    external_z_scores = _standardise_scores(external_scores / scale, min_std=1e-12)
    return (1 - external_weight) * model_z_scores + external_weight * external_z_scores


def _standardise_scores(scores: np.ndarray, min_std: float = 1e-6) -> np.ndarray:
    if not scores.size:
        return scores
    return (scores - scores.mean()) / max(scores.std(), min_std)
