"""Fill the lists of one group of guests from listings with limited capacity."""

from dataclasses import replace

import numpy as np

from revue_core.data import columns as c
from revue_core.serving.campaigns.auction import run_auction
from revue_core.serving.catalogue import ResolvedFilter
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.identical_rooms import personalise_caps
from revue_core.serving.model_scorer import ModelScorer, compute_logsumexp
from revue_core.serving.ranked_lists import (
    RankedLists,
    build_ranked_lists,
    mask_invalid_candidates,
)

# Candidates per guest in addition to the k slots of their list.
EXTRA_CANDIDATE_COUNT = 40
EXTRA_COLD_START_CANDIDATE_COUNT = 12
# Guests are bucketed by the logarithm of their maximum price, and a bucket shares one retrieval.
LOG_PRICE_BUCKET_WIDTH = 0.1
MIN_LOG_PROBABILITY = -20
# Keeps utilities above the auction's smallest price increment.
MIN_LOG_GUEST_FACTOR = -5


class SlotAllocator:
    """Maximises total utility, where a slot's utility is P(return) * P(listing | return).

    The business rules' factors multiply it.

    The methods' `rows` are positions in `guests`.

    Args:
        scorer: The model's scores.
        resolved_filter: The eligible listings, and the caps on each list.
        guests: The guests, one per list.
        return_probabilities: Each guest's probability of another stay.
        k: The number of slots per list.
        price_ranges: Each guest's minimum and maximum price, or NaN for no limit.
        capacities: By listing index, the number of lists that may contain the listing.
    """

    def __init__(
        self,
        scorer: ModelScorer,
        resolved_filter: ResolvedFilter,
        guests: GuestBatch,
        return_probabilities: np.ndarray,
        k: int,
        price_ranges: np.ndarray,
        capacities: np.ndarray,
    ):
        self._scorer = scorer
        self._filter = resolved_filter
        # The auction reorders a list's candidates, so a limit per page would not hold.
        self._caps = personalise_caps(
            resolved_filter.caps, scorer.dataset, guests.histories, paged=False
        )
        self._k = k
        self._price_ranges = price_ranges
        self._remaining_capacities = capacities.copy()
        self._guests = guests
        self._prices = scorer.dataset.features.catalogue[c.PRICE].to_numpy()
        self._allocated = RankedLists.create_empty(len(guests), k)
        self._all_rows = np.arange(len(guests))
        self._has_few_candidates = np.zeros(len(guests), bool)
        self._initial_candidates = self._generate_candidates(self._all_rows)
        listing_indices, scores = self._initial_candidates
        self._log_normalisers = compute_logsumexp(scores)[:, None]
        # Normalising cancels the mean factor of the rules on a guest's candidates. It is restored,
        # so that a scarce listing goes to the guests of the highest expected value.
        unweighted_scores = scores - scorer.rule_offsets[listing_indices]
        log_mean_factors = self._log_normalisers[:, 0] - compute_logsumexp(unweighted_scores)
        relative_log_factors = (log_mean_factors - log_mean_factors.max()).clip(
            min=MIN_LOG_GUEST_FACTOR
        )
        self._guest_weights = return_probabilities * np.exp(relative_log_factors)

    def allocate_cold_start_slots(self, is_cold_start: np.ndarray, slot_count: int) -> None:
        """Allocate `slot_count` slots to cold-start listings, distributed evenly over the guests.

        The remainder is allocated to the guests with the largest probability gain of a cold-start
        listing over the k-th listing, which it displaces.
        """
        kth_scores = self._initial_candidates.scores[:, self._k - 1, None]
        displaced_probabilities = np.exp(kth_scores - self._log_normalisers)
        while slot_count > 0:
            candidates = self._generate_candidates(self._all_rows, is_cold_start)
            initial_slot_count = slot_count
            # Retrieval is expensive, so the candidates are reused until none can be allocated.
            while slot_count > 0:
                demands = self._distribute_slots(candidates, displaced_probabilities, slot_count)
                rows = np.flatnonzero(demands)
                allocated_count = self._allocate(candidates.select_rows(rows), rows, demands[rows])
                if not allocated_count:
                    break
                slot_count -= allocated_count
            if slot_count == initial_slot_count:
                return

    def allocate_remaining_slots(self) -> RankedLists:
        """Fill the free slots and return the lists. Outbid guests get new candidates."""
        rows = self._all_rows
        self._allocate(self._initial_candidates, rows, self._count_free_slots(rows))
        while True:
            rows = rows[self._count_free_slots(rows) > 0]
            candidates = self._generate_candidates(rows)
            if not self._allocate(candidates, rows, self._count_free_slots(rows)):
                return self._allocated.sort_by_score()

    def _count_free_slots(self, rows: np.ndarray) -> np.ndarray:
        return self._k - self._allocated.select_rows(rows).filled_mask.sum(axis=1)

    def _distribute_slots(
        self, candidates: RankedLists, displaced_probabilities: np.ndarray, slot_count: int
    ) -> np.ndarray:
        """Return each guest's number of the `slot_count` slots, assigned round-robin by gain."""
        feasible_lists = self._mask_infeasible(candidates, self._all_rows)
        feasible_lists = feasible_lists.compact().slice_ranks(0, self._k)
        target_slots = self._allocated.filled_mask.sum(axis=1)[:, None] + np.arange(self._k)
        rows, columns = np.nonzero(feasible_lists.filled_mask & (target_slots < self._k))
        gains = np.exp(feasible_lists.scores - self._log_normalisers) - displaced_probabilities
        order = np.lexsort((-gains[rows, columns], target_slots[rows, columns]))
        return np.bincount(rows[order[:slot_count]], minlength=len(self._all_rows))

    def _mask_infeasible(self, candidates: RankedLists, rows: np.ndarray) -> RankedLists:
        """Mask candidates that have no capacity, are already in the list, or exceed a cap."""
        candidates = candidates.mask_out(self._remaining_capacities[candidates.indices] <= 0)
        allocated = self._allocated.select_rows(rows)
        if not allocated.filled_mask.any():
            return candidates
        feasible_lists = mask_invalid_candidates(allocated, candidates, self._caps, rows)
        # Soft caps are ignored for a list that could not otherwise be filled.
        hard_caps = [cap for cap in self._caps if not cap.is_soft]
        short_rows = np.flatnonzero(
            feasible_lists.filled_mask.sum(axis=1) < self._count_free_slots(rows)
        )
        relaxed_lists = mask_invalid_candidates(
            allocated.select_rows(short_rows),
            candidates.select_rows(short_rows),
            hard_caps,
            rows[short_rows],
        )
        feasible_lists.assign_rows(short_rows, relaxed_lists)
        return feasible_lists

    def _allocate(self, candidates: RankedLists, rows: np.ndarray, demands: np.ndarray) -> int:
        """Auction up to `demands` of each guest's `candidates`, and return the number allocated."""
        candidates = self._mask_infeasible(candidates, rows)
        log_probabilities = candidates.scores - self._log_normalisers[rows]
        probabilities = np.exp(log_probabilities.clip(MIN_LOG_PROBABILITY, 0), dtype=np.float64)
        utilities = self._guest_weights[rows, None] * probabilities
        # Full lists take priority: with 1 added, a guest with few candidates outbids all others.
        utilities[self._has_few_candidates[rows]] += 1
        utilities[~candidates.filled_mask] = 0

        capacities = self._remaining_capacities
        is_won = run_auction(candidates.indices, utilities, demands, capacities)
        capacities -= np.bincount(candidates.indices[is_won], minlength=len(capacities))
        lists = self._allocated.select_rows(rows).concat_columns(candidates.mask_out(~is_won))
        self._allocated.assign_rows(rows, lists.compact().slice_ranks(0, self._k))
        return int(is_won.sum())

    def _generate_candidates(
        self, rows: np.ndarray, is_cold_start: np.ndarray | None = None
    ) -> RankedLists:
        """Return each guest's top listings with capacity, within the optional `is_cold_start`."""
        eligible_mask = self._filter.mask & (self._remaining_capacities > 0)
        if is_cold_start is None:
            list_length = self._k + EXTRA_CANDIDATE_COUNT
            retrieval_count = self._scorer.retriever.candidate_count
        else:
            list_length = retrieval_count = self._k + EXTRA_COLD_START_CANDIDATE_COUNT
            eligible_mask &= is_cold_start

        candidates = RankedLists.create_empty(len(rows), list_length)
        log_max_prices = np.log(self._price_ranges[rows, 1])
        # The guests without a price limit form the bucket `inf`.
        buckets = np.nan_to_num(log_max_prices // LOG_PRICE_BUCKET_WIDTH, nan=np.inf)
        for bucket in np.unique(buckets):
            is_in_bucket = buckets == bucket
            bucket_rows = rows[is_in_bucket]
            min_prices, max_prices = self._price_ranges[bucket_rows].T
            is_in_range = _is_in_price_range(self._prices, min_prices.min(), max_prices.max())
            bucket_mask = eligible_mask & is_in_range
            lists = self._rank_listings(bucket_rows, bucket_mask, list_length, retrieval_count)
            candidates.assign_rows(is_in_bucket, lists)
            if is_cold_start is None and bucket < np.inf:
                sorted_prices = np.sort(self._prices[bucket_mask])
                starts = sorted_prices.searchsorted(min_prices)
                stops = sorted_prices.searchsorted(max_prices, side="right")
                self._has_few_candidates[bucket_rows] = stops - starts <= list_length
        return candidates

    def _rank_listings(
        self, rows: np.ndarray, listing_mask: np.ndarray, list_length: int, retrieval_count: int
    ) -> RankedLists:
        """Rank the listings of `listing_mask` that are within each guest's price range."""
        generate_candidates = self._scorer.build_candidate_generator(
            self._guests, replace(self._filter, mask=listing_mask)
        )

        def generate_candidates_in_range(batch_rows: np.ndarray, count: int) -> RankedLists:
            candidates = generate_candidates(batch_rows, count)
            min_prices, max_prices = self._price_ranges[batch_rows].T[:, :, None]
            prices = self._prices[candidates.indices]
            return candidates.mask_out(~_is_in_price_range(prices, min_prices, max_prices))

        has_allocations = self._allocated.filled_mask.any()
        return build_ranked_lists(
            generate_candidates_in_range,
            rows,
            list_length,
            retrieval_count,
            int(listing_mask.sum()),
            self._caps,
            min_length=self._k,
            selected=self._allocated.select_rows(rows) if has_allocations else None,
        )


def _is_in_price_range(
    prices: np.ndarray, min_prices: np.ndarray, max_prices: np.ndarray
) -> np.ndarray:
    """Return a mask of `prices` in range. Only a NaN range, which is unbounded, contains NaN."""
    return ((prices >= min_prices) & (prices <= max_prices)) | np.isnan(max_prices)
