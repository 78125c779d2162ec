"""The steps that all list queries share: filtering, pagination and building the result frame."""

from numbers import Integral

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError
from revue_core.common.threads import map_in_threads
from revue_core.features.reason_types import Explanation
from revue_core.serving.catalogue import Catalogue
from revue_core.serving.filters import Filter
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.identical_rooms import personalise_caps
from revue_core.serving.model_scorer import CandidateCache, ModelScorer
from revue_core.serving.notices import Notice, NoticeCallback, emit_notices
from revue_core.serving.ranked_lists import (
    PAIRS_PER_BATCH,
    CandidateGenerator,
    RankedLists,
    build_ranked_lists,
    enforce_descending_scores,
    select_top_candidates,
    split_into_batches,
)
from revue_core.serving.result_columns import build_guest_columns, build_reason_columns
from revue_core.serving.result_explanations import explain_recommendations

SINGLE_QUERY_INDICES = np.arange(1)
# Explaining a result scores it once per ablated signal, which is about this many times.
PAIRS_PER_EXPLANATION = 10
# Keeps the ranks of an arbitrarily large `offset` within Int64.
MAX_FIRST_RANK = 2**62
NO_MATCH_NOTICE = Notice("no_match", "No listing matches.")
NO_MORE_NOTICE = Notice("no_more", "There are no more results.")


class PageBuilder:
    """Builds ranks `offset` + 1 to `offset` + `k` of one query's lists."""

    def __init__(
        self,
        scorer: ModelScorer,
        catalogue: Catalogue,
        k: int,
        offset: int,
        where: Filter | None,
        notify: NoticeCallback | None,
    ):
        validate_page_bounds(k, offset)
        self._scorer = scorer
        self._catalogue = catalogue
        self._notify = notify
        self._start = int(offset)
        self._stop = self._start + int(k)
        self.resolved_filter = catalogue.resolve_filter(where)
        emit_notices(notify, *self.resolved_filter.notices)

    def emit_notice_if_empty(self, results: pl.DataFrame) -> pl.DataFrame:
        """Return `results`. `NO_MATCH_NOTICE` is omitted if `resolved_filter.notices` is set."""
        if results.is_empty() and self._stop > self._start:
            if self._start and len(self.resolved_filter.allowed.indices):
                emit_notices(self._notify, NO_MORE_NOTICE)
            elif not self.resolved_filter.notices:
                emit_notices(self._notify, NO_MATCH_NOTICE)
        return results

    def rank_candidates(
        self,
        generate_candidates: CandidateGenerator,
        query_indices: np.ndarray = SINGLE_QUERY_INDICES,
        guests: GuestBatch | None = None,
    ) -> RankedLists:
        """Return a list per query. `guests`, by query index, relax the cap on identical rooms."""
        caps = self.resolved_filter.caps
        if guests is not None:
            caps = personalise_caps(caps, self._scorer.dataset, guests.histories, paged=True)
        lists = build_ranked_lists(
            generate_candidates,
            query_indices,
            k=self._stop,
            candidate_count=self._scorer.retriever.candidate_count,
            eligible_count=len(self.resolved_filter.allowed.indices),
            group_caps=caps,
            deep_candidate_count=self._scorer.retriever.deep_candidate_count if guests else 0,
        )
        return enforce_descending_scores(lists).slice_ranks(self._start, self._stop)

    def rank_by_scores(self, scores: np.ndarray) -> RankedLists:
        """Return one list, given `scores` by listing index."""
        allowed_indices = self.resolved_filter.allowed.indices
        return self.rank_candidates(
            lambda _, count: select_top_candidates(allowed_indices, scores[allowed_indices], count)
        )

    def recommend(
        self,
        guest_ids: pl.Series,
        guests: GuestBatch,
        explain: bool,
        rerank: bool = True,
        lists: RankedLists | None = None,
    ) -> pl.DataFrame:
        """Return the result frame of `guests`. Precomputed `lists` replace the ranking step."""
        # `CandidateCache` stores one ranking batch, so `batch_size` must not exceed it.
        candidate_count = self._scorer.retriever.candidate_count
        pairs_per_guest = max(candidate_count, PAIRS_PER_EXPLANATION * self._stop)
        batch_size = max(PAIRS_PER_BATCH // pairs_per_guest, 1)
        if not explain or len(guests) <= batch_size:
            return self._recommend_batch(guest_ids, guests, explain, rerank, lists)

        def build_batch_frame(batch: slice) -> pl.DataFrame:
            batch_guests = guests.select_guests(np.arange(*batch.indices(len(guests))))
            batch_lists = None if lists is None else lists.select_rows(batch)
            return self._recommend_batch(
                guest_ids[batch], batch_guests, explain, rerank, batch_lists
            )

        batches = split_into_batches(len(guests), batch_size)
        return pl.concat(map_in_threads(build_batch_frame, batches))

    def build_frame(
        self,
        lists: RankedLists,
        explanations: list[list[Explanation]] | None = None,
        guest_ids: pl.Series | None = None,
        is_warm: np.ndarray | None = None,
    ) -> pl.DataFrame:
        """Return one row per filled slot. `guest_ids` and `is_warm` have one entry per list."""
        filled_mask = lists.filled_mask
        segment_ids, slots = filled_mask.nonzero()
        listing_indices = lists.indices[filled_mask]
        columns = [
            pl.Series("rank", slots + min(self._start + 1, MAX_FIRST_RANK)),
            self._catalogue.ids.get_ids(listing_indices),
            pl.Series("score", lists.scores[filled_mask]),
        ]
        if guest_ids is not None and is_warm is not None:
            guest_column, source_column = build_guest_columns(guest_ids, is_warm, segment_ids)
            columns = [guest_column, *columns, source_column]
        if explanations is not None:
            columns += self._catalogue.get_details(listing_indices)
            columns += build_reason_columns(explanations)
        # This is faster than the DataFrame constructor.
        return columns[0].to_frame().hstack(columns[1:], in_place=True)

    def _rank_guests(
        self, generate_candidates: CandidateGenerator, guests: GuestBatch
    ) -> RankedLists:
        """Return one list per guest. Cold-start guests without exclusions share one ranking."""
        is_warm = guests.histories.is_warm
        if len(guests) == 1 or is_warm.all():
            return self.rank_candidates(generate_candidates, np.arange(len(guests)), guests)
        is_ranked = is_warm.copy()
        is_ranked[guests.get_excluded_pairs(include_stayed=False).segment_ids] = True
        shares_list = ~is_ranked
        first_shared_position = shares_list.argmax()
        is_ranked[first_shared_position] = True
        lists = self.rank_candidates(generate_candidates, is_ranked.nonzero()[0], guests)
        rows = is_ranked.cumsum() - 1
        return lists.select_rows(np.where(shares_list, rows[first_shared_position], rows))

    def _recommend_batch(
        self,
        guest_ids: pl.Series,
        guests: GuestBatch,
        explain: bool,
        rerank: bool,
        lists: RankedLists | None,
    ) -> pl.DataFrame:
        scorer = self._scorer
        is_warm = guests.histories.is_warm
        cache = CandidateCache() if explain else None
        if lists is None:
            generator = scorer.build_candidate_generator(
                guests, self.resolved_filter, rerank, cache
            )
            lists = self._rank_guests(generator, guests)
        explanations = None
        if explain:
            allowed = self.resolved_filter.allowed
            explanations = explain_recommendations(scorer, guests, lists, allowed, cache)
        return self.build_frame(lists, explanations, guest_ids, is_warm)


def validate_page_bounds(k: int, offset: int) -> None:
    for name, value in (("k", k), ("offset", offset)):
        if not isinstance(value, int | Integral) or value < 0:
            raise QueryError(f"{name} must be a non-negative integer, not {value!r}.")
