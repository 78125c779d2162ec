"""The types of the reasons that explain a recommendation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class Explanation(NamedTuple):
    """One rendered reason for one result."""

    code: str
    values: dict[str, Any]
    """Numbers, ids and ISO dates, from which a client can render its own template."""
    text: str


@dataclass(frozen=True)
class Reason:
    """One reason for a batch of pairs. Each array broadcasts to shape (guests, candidates).

    Args:
        code: A stable identifier, which results show in `reason_codes`.
        wording: A `str.format` template over `values`. A value `km` also provides `{distance}`.
            A cited stay provides `{stay}` ("your stay in June 2024") and `{when}`
            (" in June 2024", or an empty string).
        holds: A mask of the pairs for which the reason is true.
        values: The template's values, by name.
        stay: The position of the stay that each pair cites, as from `Pairs.best_stay`.
    """

    code: str
    wording: str
    holds: np.ndarray | bool = True
    values: Mapping[str, Any] = field(default_factory=dict)
    stay: np.ndarray | None = None


def format_distance(km: float) -> str:
    # Airbnb jitters coordinates by up to 150 m, so steps below 50 m would be false precision.
    if km < 0.975:
        return f"{max(round(km * 20), 1) * 50} m"
    return f"{km:.1f} km"
