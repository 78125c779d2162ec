"""Rank guests by their probability of booking one listing."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import polars as pl

from revue_core.common.threads import map_in_threads
from revue_core.data.columns import GUEST_ID, LISTING_ID
from revue_core.data.ids import UNKNOWN_INDEX
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.model_scorer import GUESTS_PER_BATCH, ModelScorer
from revue_core.serving.query_checkpoints import get_checkpoint
from revue_core.serving.ranked_lists import (
    RankedLists,
    build_ranked_lists,
    enforce_descending_scores,
    select_top_candidates,
    split_into_batches,
)

# An exact score costs as much as a full recommendation, so approximate scores select candidates.
SHORTLIST_SIZE = 2000
EXACT_SCORE_BATCH_SIZE = 200


class AudienceRanker:
    """Scores each guest by log P(guest returns) + log P(guest chooses the listing | returns)."""

    def __init__(self, scorer: ModelScorer, excluded_pairs: pl.DataFrame):
        self._scorer = scorer
        self._excluded_pairs = excluded_pairs
        self._dataset = scorer.dataset

    @cached_property
    def return_probabilities(self) -> np.ndarray:
        """The probability of another stay, by guest index."""
        return self._scorer.predict_return_probabilities(np.arange(len(self._dataset.guest_ids)))

    def rank_guests(self, listing_index: int, k: int, include_stayed: bool) -> RankedLists:
        """Return one list of the top `k` guest indices, with log probabilities as scores."""
        checkpoint = get_checkpoint()

        def score_in_batches(
            compute_scores: Callable[[np.ndarray, int], np.ndarray],
            guest_indices: np.ndarray,
            batch_size: int,
        ) -> np.ndarray:
            def score_batch(batch: slice) -> np.ndarray:
                checkpoint()
                return compute_scores(guest_indices[batch], listing_index)

            batches = split_into_batches(len(guest_indices), batch_size)
            return np.concatenate(map_in_threads(score_batch, batches))

        # Reading the property here caches it before the threads start.
        all_guest_indices = np.arange(len(self.return_probabilities))
        approximate_scores = score_in_batches(
            self._compute_approximate_scores, all_guest_indices, GUESTS_PER_BATCH
        )
        approximate_scores[self._find_excluded_guests(listing_index)] = -np.inf
        # The approximation does not hold for a repeat stay, so the listing's past guests are
        # either all shortlisted or all excluded.
        is_at_listing = self._dataset.stay_listing_indices == listing_index
        past_guests = np.unique(self._dataset.stay_guest_indices[is_at_listing])
        past_guests = past_guests[approximate_scores[past_guests] > -np.inf]
        approximate_scores[past_guests] = np.inf if include_stayed else -np.inf
        eligible_guests = np.flatnonzero(approximate_scores > -np.inf)

        def generate_candidates(_: np.ndarray, count: int) -> RankedLists:
            shortlist = select_top_candidates(
                eligible_guests, approximate_scores[eligible_guests], count
            )
            exact_scores = score_in_batches(
                self._compute_exact_scores, shortlist.indices[0], EXACT_SCORE_BATCH_SIZE
            )
            return RankedLists(shortlist.indices, exact_scores[None])

        shortlist_size = SHORTLIST_SIZE + (len(past_guests) if include_stayed else 0)
        audience = build_ranked_lists(
            generate_candidates, np.arange(1), k, shortlist_size, len(eligible_guests)
        )
        return enforce_descending_scores(audience)

    def _find_excluded_guests(self, listing_index: int) -> np.ndarray:
        pairs = self._excluded_pairs
        is_at_listing = self._dataset.listing_ids.get_indices(pairs[LISTING_ID]) == listing_index
        guest_indices = self._dataset.guest_ids.get_indices(pairs[GUEST_ID].filter(is_at_listing))
        return guest_indices[guest_indices != UNKNOWN_INDEX]

    def _compute_approximate_scores(
        self, guest_indices: np.ndarray, listing_index: int
    ) -> np.ndarray:
        """Return scores without the per-guest softmax normaliser. Cold-start guests score -inf."""
        histories = GuestBatch.from_indices(self._dataset, guest_indices).histories
        listing_indices = np.full((len(guest_indices), 1), listing_index)
        scores = self._scorer.score_listings(histories, listing_indices)[:, 0]
        log_return_probabilities = np.log(self.return_probabilities[guest_indices])
        return np.where(histories.is_warm, scores + log_return_probabilities, -np.inf)

    def _compute_exact_scores(self, guest_indices: np.ndarray, listing_index: int) -> np.ndarray:
        """Return scores that are normalised over all listings, including repeat stays."""
        scorer = self._scorer
        guests = GuestBatch.from_indices(self._dataset, guest_indices)
        log_normalisers = scorer.estimate_log_normalisers(guests, include_boost=False)
        listing_indices = np.full((len(guest_indices), 1), listing_index)
        scores = scorer.score_listings(guests.histories, listing_indices)[:, 0]
        scores -= scorer.cold_start_boosts[listing_index]

        repeats = scorer.score_stayed_listings(guests, log_normalisers)
        rows, slots = np.nonzero(repeats.filled_mask & (repeats.indices == listing_index))
        scores[rows] = repeats.scores[rows, slots]
        log_terms = np.column_stack([log_normalisers, repeats.scores])
        log_choice_probabilities = (scores - np.logaddexp.reduce(log_terms, axis=1)).clip(max=0)
        return np.log(self.return_probabilities[guest_indices]) + log_choice_probabilities
