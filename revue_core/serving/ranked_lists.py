"""Select top-k lists from scored candidates, so that a shorter list is a prefix of a longer one.

A list is filled from a fixed number of candidates. If they are exhausted, a larger set only
appends to the list. The value of `k` therefore never changes the results at earlier ranks.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from revue_core.common.threads import map_in_threads

PAIRS_PER_BATCH = 50_000
CANDIDATE_GROWTH_FACTOR = 4
# A candidate set that cannot fill this many slots is discarded in favour of the next larger one.
FIRST_PAGE_SIZE = 10
# The margin by which `enforce_descending_scores` lowers a score below its predecessor's.
SCORE_MARGIN = 1e-3
SCORES_PER_BLOCK = 16


class RankedLists(NamedTuple):
    """Two arrays of shape (lists, slots). A score of -inf marks an empty slot."""

    indices: np.ndarray
    """Listing indices, or guest indices in an audience."""
    scores: np.ndarray

    def __repr__(self) -> str:
        return f"RankedLists(shape={self.indices.shape})"

    @classmethod
    def create_empty(cls, list_count: int, slot_count: int) -> RankedLists:
        shape = (list_count, slot_count)
        return cls(np.zeros(shape, np.int64), np.full(shape, -np.inf, np.float32))

    @property
    def filled_mask(self) -> np.ndarray:
        return self.scores > -np.inf

    def select_rows(self, rows: np.ndarray | slice) -> RankedLists:
        return RankedLists(self.indices[rows], self.scores[rows])

    def slice_ranks(self, start: int, stop: int) -> RankedLists:
        return RankedLists(self.indices[:, start:stop], self.scores[:, start:stop])

    def assign_rows(self, rows: np.ndarray | slice, other: RankedLists) -> None:
        """Overwrite the leading slots of `rows` in place. `other` may have fewer slots."""
        slot_count = other.indices.shape[1]
        self.indices[rows, :slot_count] = other.indices
        self.scores[rows, :slot_count] = other.scores

    def concat_columns(self, other: RankedLists) -> RankedLists:
        return RankedLists(
            np.hstack([self.indices, other.indices]), np.hstack([self.scores, other.scores])
        )

    def mask_out(self, mask: np.ndarray) -> RankedLists:
        """Empty the slots where `mask` is true."""
        return RankedLists(self.indices, np.where(mask, np.float32(-np.inf), self.scores))

    def reorder_slots(self, order: np.ndarray) -> RankedLists:
        rows = np.arange(len(order))[:, None]
        return RankedLists(self.indices[rows, order], self.scores[rows, order])

    def sort_by_score(self) -> RankedLists:
        """Sort each list by descending score. Ties keep their order."""
        return self.reorder_slots((-self.scores).argsort(axis=1, kind="stable"))

    def compact(self) -> RankedLists:
        """Move the empty slots to the end of each list."""
        return self.reorder_slots((~self.filled_mask).argsort(axis=1, kind="stable"))


class GroupCap(NamedTuple):
    """A diversity constraint: at most `max_count` listings of one group per list."""

    group_ids: np.ndarray
    """The group of each listing, by listing index."""
    max_count: int
    is_soft: bool = False
    """Whether listings over the cap are appended once all other candidates are exhausted."""
    get_max_counts: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    """Takes query indices and a row of listings for each, and returns limits of `max_count` or
    more, which replace it."""
    page_size: int = 0
    """If positive, each further page of this many ranks allows the limit again. A listing over the
    limit then moves to a later page. It must be the list's only cap."""

    def __repr__(self) -> str:
        return f"GroupCap(max_count={self.max_count}, is_soft={self.is_soft})"


CandidateGenerator = Callable[[np.ndarray, int], RankedLists]
"""Takes query indices and a count, and returns at least that many scored candidates per query."""


def build_ranked_lists(
    generate_candidates: CandidateGenerator,
    query_indices: np.ndarray,
    k: int,
    candidate_count: int,
    eligible_count: int,
    group_caps: Sequence[GroupCap] = (),
    *,
    min_length: int | None = None,
    selected: RankedLists | None = None,
    deep_candidate_count: int = 0,
) -> RankedLists:
    """Return the top `k` of each query, enlarging the candidate set for lists that are too short.

    Args:
        generate_candidates: The source of scored candidates.
        query_indices: The queries to pass to `generate_candidates`, one per list.
        k: The maximum length of a list.
        candidate_count: The size of the first candidate set.
        eligible_count: The size of the largest possible candidate set.
        group_caps: Constraints on each list.
        min_length: The length at which a list needs no larger candidate set. Defaults to `k`.
        selected: Listings already assigned to each query. They are excluded from its list, and
            count towards `group_caps`.
        deep_candidate_count: If it exceeds `candidate_count`, the first candidate set fills only
            the first page, and the second has this size.
    """
    k = min(k, eligible_count)
    slot_count = min(max(k, FIRST_PAGE_SIZE), eligible_count)
    result = RankedLists.create_empty(len(query_indices), slot_count)
    deep_candidate_count = min(deep_candidate_count, eligible_count)
    if not k:
        return result.slice_ranks(0, 0)

    def fill_rows(count: int, active_caps: Sequence[GroupCap], rows: np.ndarray) -> None:
        queries = query_indices[rows]
        candidates = generate_candidates(queries, count).sort_by_score()
        is_first_pass = active_caps is group_caps
        if is_first_pass and count <= candidate_count and selected is None:
            length = (
                min(FIRST_PAGE_SIZE, slot_count) if count < deep_candidate_count else slot_count
            )
            top_k = _select_top_k_under_caps(candidates, active_caps, queries, length)
            result.assign_rows(rows, top_k)
            return
        prefix = result.select_rows(rows)
        if is_first_pass:
            has_first_page = prefix.filled_mask[:, min(FIRST_PAGE_SIZE, slot_count) - 1, None]
            prefix = prefix.mask_out(~has_first_page)
        already_selected = (
            prefix if selected is None else selected.select_rows(rows).concat_columns(prefix)
        )
        candidates = mask_invalid_candidates(already_selected, candidates, active_caps, queries)
        if candidate_count < count == deep_candidate_count:
            # Lowering the few higher scores to the prefix's minimum leaves all others as they are.
            max_scores = np.where(prefix.filled_mask, prefix.scores, np.inf).min(axis=1)[:, None]
            candidates = RankedLists(candidates.indices, np.minimum(candidates.scores, max_scores))
        extended_lists = prefix.concat_columns(candidates).compact()
        result.assign_rows(rows, extended_lists.slice_ranks(0, slot_count))

    # A second pass without the soft caps extends the lists that the first leaves incomplete.
    hard_caps = [cap for cap in group_caps if not cap.is_soft]
    caps_by_pass = [group_caps] if len(hard_caps) == len(group_caps) else [group_caps, hard_caps]
    last_required_slot = min(min_length or slot_count, slot_count) - 1
    incomplete_rows = np.arange(len(query_indices))
    for active_caps in caps_by_pass:
        count = min(candidate_count, eligible_count)
        while len(incomplete_rows):
            batches = split_into_batches(len(incomplete_rows), PAIRS_PER_BATCH // count)
            row_batches = [incomplete_rows[batch] for batch in batches]
            map_in_threads(partial(fill_rows, count, active_caps), row_batches)
            is_incomplete = result.scores[incomplete_rows, last_required_slot] == -np.inf
            incomplete_rows = incomplete_rows[is_incomplete]
            if count == eligible_count:
                break
            if count < deep_candidate_count:
                count = deep_candidate_count
            else:
                count = min(count * CANDIDATE_GROWTH_FACTOR, eligible_count)
    return result.slice_ranks(0, k)


def split_into_batches(item_count: int, batch_size: int) -> list[slice]:
    batch_size = max(batch_size, 1)
    return [slice(start, start + batch_size) for start in range(0, item_count, batch_size)]


def mask_invalid_candidates(
    selected: RankedLists,
    candidates: RankedLists,
    group_caps: Sequence[GroupCap],
    query_indices: np.ndarray,
) -> RankedLists:
    """Mask the `candidates` that cannot be appended to `selected` in their order.

    For each cap in turn, a candidate is masked if `max_count` earlier filled slots of its list,
    `selected` included, are in its group. Duplicates are masked first, by the same rule.
    """
    combined = selected.concat_columns(candidates)
    selected_slot_count = selected.indices.shape[1]

    def count_earlier_in_group(slot_groups: np.ndarray) -> np.ndarray:
        counts = _count_earlier_occurrences(np.where(combined.filled_mask, slot_groups, -1))
        counts[:, :selected_slot_count] = 0
        return counts

    combined = combined.mask_out(count_earlier_in_group(combined.indices) > 0)
    for cap in group_caps:
        max_counts: np.ndarray | int = cap.max_count
        if cap.get_max_counts:
            max_counts = cap.get_max_counts(query_indices, combined.indices)
        first_pages = count_earlier_in_group(cap.group_ids[combined.indices]) // max_counts
        if cap.page_size:
            combined = _defer_slots(combined, first_pages * cap.page_size)
        else:
            combined = combined.mask_out(first_pages > 0)
    return combined.slice_ranks(selected_slot_count, combined.indices.shape[1])


def select_top_candidates(indices: np.ndarray, scores: np.ndarray, count: int) -> RankedLists:
    """Return the `count` entries of `indices` with the highest `scores`, as one sorted list."""
    # The `count`-th largest block maximum is a lower bound on the `count`-th largest score, and
    # needs `np.partition` on only `block_count` values.
    block_count = len(scores) // SCORES_PER_BLOCK
    maxima = scores
    if block_count > count:
        maxima = scores[: block_count * SCORES_PER_BLOCK].reshape(SCORES_PER_BLOCK, -1).max(axis=0)
    threshold = np.partition(maxima, -count)[-count]
    positions = np.flatnonzero(scores >= threshold)
    above_threshold = RankedLists(indices[None, positions], scores[None, positions])
    return above_threshold.sort_by_score().slice_ranks(0, count)


def enforce_descending_scores(lists: RankedLists) -> RankedLists:
    """Make each row's scores non-increasing, by lowering all scores from each inversion onwards."""
    scores = lists.scores
    is_inverted = scores[:, 1:] > scores[:, :-1]
    if not is_inverted.any():
        return lists
    shifts = np.zeros_like(scores)
    increases = scores[:, 1:][is_inverted] - scores[:, :-1][is_inverted]
    shifts[:, 1:][is_inverted] = increases + SCORE_MARGIN
    return RankedLists(lists.indices, scores - shifts.cumsum(axis=1))


def _select_top_k_under_caps(
    candidates: RankedLists, group_caps: Sequence[GroupCap], query_indices: np.ndarray, k: int
) -> RankedLists:
    """Return the top `k`. Applying `group_caps` is slow, so it is skipped if none is violated."""
    top_k = candidates.slice_ranks(0, k)
    for group_ids, max_count, *_ in group_caps:
        sorted_groups = np.sort(group_ids[top_k.indices], axis=1)
        if (sorted_groups[:, max_count:] == sorted_groups[:, :-max_count]).any():
            empty_lists = RankedLists.create_empty(len(top_k.indices), 0)
            capped_lists = mask_invalid_candidates(
                empty_lists, candidates, group_caps, query_indices
            )
            return capped_lists.compact().slice_ranks(0, k)
    return top_k


def _defer_slots(lists: RankedLists, min_positions: np.ndarray) -> RankedLists:
    """Move each slot behind at least `min_positions` filled slots whose own minimum is 0.

    A slot is emptied if its list has too few of those. A moved slot's score is lowered to that of
    its predecessor, so that the other slots keep their scores.
    """
    is_deferred = lists.filled_mask & (min_positions > 0)
    fixed_counts = (lists.filled_mask & ~is_deferred).cumsum(axis=1)
    lists = lists.mask_out(is_deferred & (min_positions > fixed_counts[:, -1:]))
    sort_keys = np.where(is_deferred, np.maximum(fixed_counts, min_positions) + 0.5, fixed_counts)
    order = sort_keys.argsort(axis=1, kind="stable")
    indices, scores = lists.reorder_slots(order)
    minima = np.minimum.accumulate(np.where(scores > -np.inf, scores, np.inf), axis=1)
    is_moved = np.take_along_axis(is_deferred, order, 1)
    return RankedLists(indices, np.where(is_moved, np.minimum(scores, minima), scores))


def _count_earlier_occurrences(values: np.ndarray) -> np.ndarray:
    """Vectorise `counts[row, column] = (values[row, :column] == values[row, column]).sum()`."""
    rows = np.arange(len(values))[:, None]
    columns = np.arange(values.shape[1])
    # After a stable sort, the count is the distance from the start of the run of equal values.
    order = values.argsort(axis=1, kind="stable")
    sorted_values = values[rows, order]
    run_starts = np.zeros_like(order)
    run_starts[:, 1:] = columns[1:] * (sorted_values[:, 1:] != sorted_values[:, :-1])
    counts = np.empty_like(order)
    counts[rows, order] = columns - np.maximum.accumulate(run_starts, axis=1)
    return counts
