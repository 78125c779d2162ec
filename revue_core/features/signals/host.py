"""The signal `host`: whether the guest has stayed with a listing's host."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.reason_types import Reason
from revue_core.features.signals.listing_popularity import (
    POPULARITY_FEATURES,
    stack_popularity_features,
)
from revue_core.features.signals.protocol import ALL_ZERO, Features, Pairs, Reasons

POPULARITY_INDEX = POPULARITY_FEATURES.index("demand_90d")
# Log host size and log popularity are centred on this before they enter a feature cross.
CROSS_CENTRE = 1.5


@dataclass(frozen=True)
class HostSignal:
    """Same host, same building and the host's listing count, with feature crosses."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {"known_host": 1.0, "disliked_host": -1.0}
    building_km: float = 0.3
    """The maximum distance within one building, given that Airbnb jitters both coordinates."""

    def features(self, pairs: Pairs) -> Features:
        dataset = pairs.city
        is_same_host = _is_same_host(pairs)
        host_fraction = pairs.mean(is_same_host)
        is_known_host = host_fraction > 0
        log_host_size = dataset.log_host_size.take(pairs.rows)
        log_popularity = pairs.compute_for_candidates(stack_popularity_features)[POPULARITY_INDEX]
        yield "known_host", is_known_host
        yield "host_share", host_fraction
        yield "known_building", pairs.mean(is_same_host & (pairs.km < self.building_km)) > 0
        yield "host_size", log_host_size
        yield "known_host_x_size", is_known_host * (log_host_size - CROSS_CENTRE)
        yield "known_host_x_demand", is_known_host * (log_popularity - CROSS_CENTRE)
        yield "known_host_x_time_away", is_known_host * pairs.log_time_away
        stars = pairs.histories.given_stars[:, None]
        is_disliked = stars < dataset.constants.dislike_threshold_stars
        if is_disliked.any():
            yield "disliked_host", pairs.mean(is_same_host & is_disliked) > 0
        else:
            yield "disliked_host", ALL_ZERO

    def reasons(self, pairs: Pairs) -> Reasons:
        stay, is_same_host = pairs.best_stay(_is_same_host(pairs))
        yield Reason("same_host", "same host as {stay}", is_same_host > 0, stay=stay)


def _is_same_host(pairs: Pairs) -> np.ndarray:
    host_indices = pairs.city.host_indices
    return host_indices.take(pairs.candidates) == host_indices.take(pairs.stays)
