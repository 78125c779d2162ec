"""The signal `position`: a listing's distance from the guest's earlier stays."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.reason_criteria import compute_near_km
from revue_core.features.reason_types import Reason
from revue_core.features.signals.protocol import Features, Pairs, Reasons


@dataclass(frozen=True)
class DistanceSignal:
    """Log proximity on the market's distance scale, crossed with history length and recency."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {"near": 0.4}
    jitter_km: float = 0.15
    """The maximum offset that Airbnb adds to a listing's coordinates."""

    def features(self, pairs: Pairs) -> Features:
        dataset = pairs.city
        proximity = pairs.mean(
            np.log(dataset.long_distance_km / (pairs.km + dataset.short_distance_km))
        )
        yield "near", proximity
        yield "near_any", pairs.compute_log_mean(1 / (pairs.km + self.jitter_km))
        yield "near_x_experience", proximity * pairs.log_stay_count
        yield "near_x_time_away", proximity * pairs.log_time_away

    def reasons(self, pairs: Pairs) -> Reasons:
        stay, negated_km = pairs.best_stay(
            -compute_near_km(pairs.city, pairs.candidates, pairs.stays)
        )
        km = -negated_km.astype(np.float64).round(3)
        yield Reason("near_stay", "{distance} from {stay}", np.isfinite(km), {"km": km}, stay)
