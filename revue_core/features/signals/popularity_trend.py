"""The signal `trend`: where popularity is heading, and how much of it is from returning guests."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.signals.group_covisits import assign_cells
from revue_core.features.signals.listing_popularity import PopularitySignal
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.timeline import Days, Timeline
from revue_core.features.training_examples import count_days_as_next_visit

TREND_FEATURES = ("trend_7d", "ramp_up", "host_trend_14d", "host_returners", "cell_returners")
# The half-life of `demand_90d`, which these features are relative to.
BASE_HALF_LIFE_DAYS = 90


@dataclass(frozen=True)
class PopularityTrendSignal:
    """Log ratios that correct `demand` as a forecast. None depends on the guest."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}
    cell_km: float = 0.7
    """The side of a square cell."""
    prior_stays: float = 0.3
    """The pseudo-count that smooths a listing's ratio. Hosts and cells get multiples of it."""
    trip_gap_days: int = 30
    """The gap since the guest's previous first visit at which a visit counts as a whole trip."""
    review_lag_days: int = 14
    """The number of days that a listing is assumed to be open before its first stay."""

    def features(self, pairs: Pairs) -> Features:
        return zip(TREND_FEATURES, pairs.compute_for_candidates(self._compute_ratios), strict=True)

    def reasons(self, pairs: Pairs) -> Reasons:
        return PopularitySignal().reasons(pairs)

    def _compute_ratios(
        self, dataset: InteractionDataset, listing_indices: np.ndarray, as_of_days: Days
    ) -> np.ndarray:
        """Stack `TREND_FEATURES` along a new first axis."""
        prior = self.prior_stays
        stays = dataset.reviews.before(listing_indices, as_of_days)
        trend = (stays.total(7) + prior) / (stays.total(BASE_HALF_LIFE_DAYS) + prior)
        # At a constant rate of stays, a young listing's decayed count has reached this fraction.
        age_days = (as_of_days - dataset.first_review_day[listing_indices]).clip(min=0)
        saturation = 1 - np.exp2(-(age_days + self.review_lag_days) / BASE_HALF_LIFE_DAYS)
        ramp_up = np.where(stays.has_events, 1 / saturation, 1)

        (host_stays, host_returns), (cell_stays, cell_returns) = (
            [timeline.before(group_ids[listing_indices], as_of_days) for timeline in timelines]
            for group_ids, timelines in dataset.derived(self._build_group_timelines)
        )
        ratios = [
            trend,
            ramp_up,
            (host_stays.total(14) + prior) / (host_stays.total(BASE_HALF_LIFE_DAYS) + 6 * prior),
            (host_returns.total(365) + 3 * prior) / (host_stays.total(365) + 30 * prior),
            (cell_returns.total(365) + 3 * prior) / (cell_stays.total(365) + 30 * prior),
        ]
        return np.log(np.stack(ratios), dtype=np.float32)

    def _build_group_timelines(
        self, dataset: InteractionDataset
    ) -> list[tuple[np.ndarray, list[Timeline]]]:
        """For hosts and for cells: the group ids, and the timelines of all and of return trips."""
        day_counts, tie_weights = count_days_as_next_visit(dataset, self.trip_gap_days)
        trip_weights = day_counts * tie_weights / self.trip_gap_days
        return_weights = trip_weights * dataset.stay_is_warm_first_visit
        results = []
        for group_ids in (dataset.host_indices, dataset.derived(assign_cells, self.cell_km)):
            keys = group_ids[dataset.stay_listing_indices]
            timelines = [dataset.build_timeline(keys), dataset.build_timeline(keys, return_weights)]
            results.append((group_ids, timelines))
        return results
