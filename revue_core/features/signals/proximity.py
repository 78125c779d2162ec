"""The signal `nearness`: proximity to the guest's stays at several scales, and trip context."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.signals.distance import DistanceSignal
from revue_core.features.signals.protocol import (
    TIME_AWAY_CENTRE,
    TIME_AWAY_SCALE_DAYS,
    Features,
    Pairs,
    Reasons,
)

# Added to the sum of the decayed weights, so that the `fresh_*` features tend to 0 as stays age.
DECAY_SMOOTHING = 0.3


@dataclass(frozen=True)
class ProximitySignal:
    """A kernel density of the guest's stays at each candidate: of all stays, and of recent ones."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {}
    scales_km: tuple[float, ...] = (0.3, 3, 30)
    """The bandwidths of the Cauchy kernel: walking distance, a town and a region."""
    fresh_half_life_days: float = 3
    """The half-life of the `fresh_*` features, which detect a trip that is still in progress."""
    floor: float = 0.02
    """The density scale of the `log1p` transform, below which the feature is nearly 0."""

    def features(self, pairs: Pairs) -> Features:
        histories = pairs.histories
        squared_scales = np.array(self.scales_km, np.float32)[:, None] ** 2
        # Shape (stays, scales, candidates).
        kernel = squared_scales / (squared_scales + np.square(pairs.km)[:, None])
        log_density = np.log1p(pairs.mean(kernel) / self.floor)
        decay = np.exp2(histories.age_days / -self.fresh_half_life_days)
        decayed_count = histories.pool_weighted(decay, np.ones((len(decay), 1), np.float32))
        decayed_sums = histories.pool_weighted(decay, kernel)
        recent_density = decayed_sums / (decayed_count[:, :, None] + DECAY_SMOOTHING)
        for index, scale_km in enumerate(self.scales_km):
            yield f"within_{scale_km:g}km", log_density[:, index]
            yield f"fresh_within_{scale_km:g}km", recent_density[:, index]

        # Guest-level context. It is constant within a list, so only the MLP can use it.
        yield "freshness", np.log1p(decayed_count)
        yield "time_away", pairs.log_time_away
        yield "experience", pairs.log_stay_count
        # The spread of the stays' ages separates one-trip visitors from local residents.
        days_away = np.expm1(pairs.log_time_away + TIME_AWAY_CENTRE) * TIME_AWAY_SCALE_DAYS
        days_before_latest = np.abs(histories.age_days[:, None] - pairs.repeat_per_stay(days_away))
        yield "history_span", np.log1p(pairs.mean(days_before_latest))

    def reasons(self, pairs: Pairs) -> Reasons:
        return DistanceSignal().reasons(pairs)
