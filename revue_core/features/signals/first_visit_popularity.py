"""The signal `arrivals`: decayed popularity among first visits, the prediction target."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.signals.listing_popularity import PopularitySignal
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.timeline import Days, Timeline
from revue_core.features.training_examples import count_days_as_next_visit

# By feature name: the timeline that it counts, and the half-life in days.
FIRST_VISIT_FEATURES = {
    "first_visits_14d": ("first_visits", 14),
    "first_visits_ever": ("first_visits", np.inf),
    "trip_starts_20d": ("trip_starts", 20),
    "trip_starts_90d": ("trip_starts", 90),
    "return_trip_starts_180d": ("warm_trip_starts", 180),
}


@dataclass(frozen=True)
class FirstVisitPopularitySignal:
    """Corrects popularity for repeat visits and bursts of stays, which add no new guests."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}
    trip_gap_days: int = 30
    """The gap since the guest's previous first visit at which a visit has the trip-start weight 1.
    A shorter gap scales the weight linearly."""
    prior_stays: float = 0.3
    """The pseudo-count that smooths each ratio."""

    def features(self, pairs: Pairs) -> Features:
        candidate_ratios = pairs.compute_for_candidates(self.compute_log_ratios)
        yield from zip(FIRST_VISIT_FEATURES, candidate_ratios, strict=True)
        # Guest-level context for the MLP: the mix of new and returning guests at past listings.
        stay_ratios = pairs.compute_for_stays(self.compute_log_ratios)
        _, first_visits_ever, _, trip_starts, warm_trip_starts = stay_ratios
        yield "usual_first_visits", pairs.mean(first_visits_ever)
        yield "usual_return_trips", pairs.mean(warm_trip_starts - trip_starts)

    def reasons(self, pairs: Pairs) -> Reasons:
        return PopularitySignal().reasons(pairs)

    def compute_log_ratios(
        self, dataset: InteractionDataset, listing_indices: np.ndarray, as_of_days: Days
    ) -> np.ndarray:
        """Stack the log ratio of each count in `FIRST_VISIT_FEATURES` to the decayed stay count."""
        timelines = dataset.derived(_build_timelines, self.trip_gap_days)
        past_visits = {
            name: timeline.before(listing_indices, as_of_days)
            for name, timeline in timelines.items()
        }
        counts = np.stack(
            [past_visits[name].total(days) for name, days in FIRST_VISIT_FEATURES.values()]
        )
        stay_counts = dataset.reviews.before(listing_indices, as_of_days).total(half_life_days=90)
        ratios = (counts + self.prior_stays) / (stay_counts + self.prior_stays)
        return np.log(ratios, dtype=np.float32)


def _build_timelines(dataset: InteractionDataset, trip_gap_days: int) -> dict[str, Timeline]:
    day_counts, tie_weights = count_days_as_next_visit(dataset, trip_gap_days)
    trip_start_weights = day_counts * tie_weights / trip_gap_days
    # Each stay of a placeholder id counts as the first visit of a different guest.
    is_placeholder = dataset.is_placeholder[dataset.stay_guest_indices]
    weights_by_timeline = {
        "first_visits": dataset.stay_is_first_visit | is_placeholder,
        "trip_starts": np.where(is_placeholder, 1, trip_start_weights),
        "warm_trip_starts": trip_start_weights * dataset.stay_is_warm_first_visit,
    }
    return {
        name: dataset.build_timeline(dataset.stay_listing_indices, weights)
        for name, weights in weights_by_timeline.items()
    }
