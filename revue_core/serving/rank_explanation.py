"""Explain one listing's rank for one guest, by running the query that `recommend` runs."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from revue_core.model.ranking_rules import RankingRules
from revue_core.retrieval.trip_search import compute_trip_deficits
from revue_core.serving.catalogue import Catalogue
from revue_core.serving.filters import Filter
from revue_core.serving.guest_batch import GuestBatch
from revue_core.serving.model_scorer import ModelScorer
from revue_core.serving.notices import ignore_notice
from revue_core.serving.pagination import PageBuilder
from revue_core.serving.ranked_lists import RankedLists
from revue_core.serving.reranking import score_candidates
from revue_core.serving.score_attribution import attribute_score

type RankStatus = Literal["recommended", "outranked", "not_retrieved", "filtered"]

LIST_GROWTH_FACTOR = 10
UNCAPPED_FIELDS = {"variety": False, "max_per_host": None}
CAP_MESSAGES = {
    "variety": "Variety lowers it, because near-identical listings of its host rank higher.",
    "max_per_host": "max_per_host removes it, because other listings of its host rank higher.",
}


@dataclass(frozen=True)
class RankExplanation:
    """Why a listing has its rank for a guest, or has none."""

    status: RankStatus
    """`recommended` within the first `k`, `outranked`, `not_retrieved` or `filtered`."""
    rank: int | None
    """Its rank in a list that is long enough to contain it, or None if no list does."""
    causes: dict[str, str]
    """A sentence for each cause of `status`, by a code such as `max_price` or `variety`."""
    score: float | None
    """The sum of `baseline`, `signals` and `rules`. None if the source no longer lists it."""
    baseline: float | None
    """The score of the guest's average candidate."""
    signals: dict[str, float]
    """Each signal's part of `score`, largest in magnitude first."""
    rules: dict[str, float]
    """Each business rule's part of `score`: the logarithm of its factor, 0 if it does not match."""
    cutoff_score: float | None
    """The lowest score among the first `k` results, or None if there are none."""


class RankExplainer:
    """Explains one pair.

    Args:
        scorer: The model's scores.
        catalogue: The model's listings.
        rules: The model's business rules.
        guest: A batch of one guest, as loaded for the query.
        listing_index: The listing to explain.
    """

    def __init__(
        self,
        scorer: ModelScorer,
        catalogue: Catalogue,
        rules: RankingRules,
        guest: GuestBatch,
        listing_index: int,
    ):
        self._scorer = scorer
        self._catalogue = catalogue
        self._rules = rules
        self._guest = guest
        self._listing_index = listing_index

    def explain(self, where: Filter, k: int, exclusion_causes: dict[str, str]) -> RankExplanation:
        """Explain a list of `k`. `exclusion_causes` are those of `GuestBatch.exclusions`."""
        scorer, listing_index = self._scorer, self._listing_index
        top_indices, candidate_indices = self._run_query(where, k)
        scored_indices = np.append(top_indices, listing_index)
        *top_scores, model_score = score_candidates(scorer, self._guest, scored_indices).tolist()

        causes = self._catalogue.find_failed_conditions(where, listing_index) | exclusion_causes
        if not where.include_stayed and listing_index in self._guest.past_stays.listing_indices:
            causes["stayed"] = "The guest has stayed or booked there, and include_stayed is off."
        rank = None if causes else self._find_rank(where, k)
        status: RankStatus
        if causes:
            status = "filtered"
        elif listing_index in top_indices:
            status = "recommended"
        elif listing_index in candidate_indices or not self._guest.histories.is_warm[0]:
            status, causes = "outranked", self._find_outranking_causes(where, k)
        else:
            status, causes = "not_retrieved", self._describe_retrieval(where, candidate_indices)

        cutoff_score = min((top_scores + scorer.rule_offsets[top_indices]).tolist(), default=None)
        if np.isnan(model_score):
            return RankExplanation(status, rank, causes, None, None, {}, {}, cutoff_score)
        baseline, signals = attribute_score(scorer, self._guest, listing_index, model_score)
        rule_parts = {
            name: float(offsets[listing_index])
            for name in self._rules.descriptions
            for offsets in [
                self._rules.select_rule(name).compute_score_offsets(self._catalogue.ids)
            ]
        }
        score = model_score + sum(rule_parts.values())
        return RankExplanation(
            status, rank, causes, score, baseline, signals, rule_parts, cutoff_score
        )

    def _run_query(self, where: Filter, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the top `k`, and of all candidates that were scored for them."""
        page = PageBuilder(self._scorer, self._catalogue, k, 0, where, ignore_notice)
        generate = self._scorer.build_candidate_generator(self._guest, page.resolved_filter)
        candidate_sets = [np.zeros(0, np.int64)]

        def generate_and_record(positions: np.ndarray, count: int) -> RankedLists:
            candidates = generate(positions, count)
            candidate_sets.append(candidates.indices[candidates.filled_mask])
            return candidates

        lists = page.rank_candidates(generate_and_record, guests=self._guest)
        return lists.indices[lists.filled_mask], np.unique(np.concatenate(candidate_sets))

    def _find_rank(self, where: Filter, k: int) -> int | None:
        """Lengthen the list until it contains the listing, which changes no earlier rank."""
        while True:
            top_indices, _ = self._run_query(where, k)
            if len(positions := np.flatnonzero(top_indices == self._listing_index)):
                return int(positions[0]) + 1
            if len(top_indices) < k:
                return None
            k *= LIST_GROWTH_FACTOR

    def _find_outranking_causes(self, where: Filter, k: int) -> dict[str, str]:
        """Compare the rank without any cap to the rank with each cap alone."""
        uncapped = where.model_copy(update=UNCAPPED_FIELDS)
        uncapped_rank = self._find_rank(uncapped, k)
        assert uncapped_rank is not None
        active_caps = [name for name in UNCAPPED_FIELDS if getattr(where, name)]
        lowering_caps = []
        for name in active_caps:
            rank = self._find_rank(uncapped.model_copy(update={name: getattr(where, name)}), k)
            if rank is None or rank > uncapped_rank:
                lowering_caps.append(name)
        causes = {}
        if uncapped_rank > k:
            causes["score"] = "Other listings have higher scores."
        elif not lowering_caps:  # Only their combination lowers it.
            lowering_caps = active_caps
        suffix = f" Without caps, it has rank {uncapped_rank:,}."
        return causes | {name: CAP_MESSAGES[name] + suffix for name in lowering_caps}

    def _describe_retrieval(self, where: Filter, candidate_indices: np.ndarray) -> dict[str, str]:
        allowed_indices = self._catalogue.resolve_filter(where).allowed.indices
        retriever = self._scorer.retriever
        (scores,) = retriever.score_listings(self._guest.histories, allowed_indices[None]).scores
        retrieval_rank = np.sum(scores > scores[allowed_indices == self._listing_index]) + 1
        causes = {
            "retrieval": f"It is not among the {len(candidate_indices):,} candidates that the "
            f"ranker scored. By retrieval score, it is number {retrieval_rank:,} of the "
            f"{len(allowed_indices):,} listings that pass the filter."
        }
        histories, indices = self._guest.histories, np.array([[self._listing_index]])
        deficits = compute_trip_deficits(
            self._scorer.dataset, histories.as_of_days, histories.context, indices
        )
        if retriever.has_trip_quota and deficits.any():
            causes["trip"] = "Listings that suit the season or the party size better come first."
        return causes
