"""Candidates from a guest's events and cross-market stays."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.cross_market import compute_cross_market_scores
from revue_core.features.decayed_popularity import compute_decayed_popularity
from revue_core.features.guest_histories import GuestHistories
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.retrieval.exact_search import MAX_SCORES_PER_BATCH, select_top_k
from revue_core.retrieval.popularity_score import round_to_monthly_grid
from revue_core.retrieval.sources.protocol import NO_NOMINATIONS, Nominations, concat_nominations


@dataclass(frozen=True)
class ViewedListingsSource:
    """Generates the listings of the guest's events, the most recent first.

    The towers retrieve similar listings, but not always these listings themselves.
    """

    version: ClassVar[int] = 1
    share: float = 0.2

    def nominate(
        self, city: InteractionDataset, histories: GuestHistories, allowed: np.ndarray
    ) -> Nominations:
        events = histories.events
        if not len(events.record_indices):
            return NO_NOMINATIONS
        return Nominations(events.segment_ids, events.listing_indices, 1 / events.age_days)


@dataclass(frozen=True)
class CrossMarketSource:
    """Generates popular listings that are similar to the guest's stays in other markets."""

    version: ClassVar[int] = 1
    share: float = 0.7
    max_candidates: int = 70
    """The candidate quota per guest, scaled by the cross-market fraction of their stays."""

    def nominate(
        self, city: InteractionDataset, histories: GuestHistories, allowed: np.ndarray
    ) -> Nominations:
        if not len(histories.elsewhere.record_indices):
            return NO_NOMINATIONS
        cross_market_counts = histories.elsewhere.lengths
        total_counts = np.maximum(cross_market_counts + histories.lengths, 1)
        quotas = self.max_candidates * cross_market_counts // total_counts
        k = min(self.max_candidates, city.listing_count)
        grid_days, month_indices = round_to_monthly_grid(city, histories.as_of_days)
        batches = []
        for month_index, day in enumerate(grid_days.tolist()):
            popularity = np.where(allowed, city.derived(_compute_log_popularity, day), -np.inf)
            positions = np.flatnonzero((month_indices == month_index) & (cross_market_counts > 0))
            batch_count = len(positions) * city.listing_count // MAX_SCORES_PER_BATCH + 1
            for batch in np.array_split(positions, batch_count):
                scores = compute_cross_market_scores(city, histories.take(batch)) + popularity
                top_scores, top_indices = select_top_k(scores.astype(np.float32), k)
                is_within_quota = np.arange(k) < quotas[batch, None]
                rows, ranks = np.nonzero(np.isfinite(top_scores) & is_within_quota)
                batches.append(
                    Nominations(batch[rows], top_indices[rows, ranks], top_scores[rows, ranks])
                )
        return concat_nominations(batches)


def _compute_log_popularity(dataset: InteractionDataset, as_of_day: int) -> np.ndarray:
    listing_indices = np.arange(dataset.listing_count)
    return compute_decayed_popularity(dataset, listing_indices, as_of_day)["demand_90d"]
