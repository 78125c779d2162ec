"""The signal `party`: a listing's capacity against the party size that the query gives."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.data.columns import ACCOMMODATES
from revue_core.features.reason_types import Reason
from revue_core.features.signals.booking_fit import (
    PARTY_REASON_TEMPLATE,
    compute_log_column,
    is_right_size,
)
from revue_core.features.signals.protocol import ALL_ZERO, Features, Pairs, Reasons
from revue_core.features.trip_fit import compute_party_fit


@dataclass(frozen=True)
class PartySignal:
    """The log lift of a listing's capacity among the market's bookings by parties of that size.

    Without party sizes in the source, the lift is its prior, and its weight stays the initial one.
    """

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {"party_fit": 1.0}
    weight_signs: ClassVar[dict[str, int]] = {"party_fit": 1}

    def features(self, pairs: Pairs) -> Features:
        histories = pairs.histories
        if np.isnan(histories.context.party_sizes).all():
            yield "party_fit", ALL_ZERO
        else:
            fits = compute_party_fit(
                pairs.city, histories.as_of_days, histories.context, pairs.rows
            )
            yield "party_fit", fits

    def reasons(self, pairs: Pairs) -> Reasons:
        party_sizes = pairs.histories.context.party_sizes[:, None]
        log_capacities = pairs.city.derived(compute_log_column, ACCOMMODATES)[pairs.rows]
        holds = is_right_size(log_capacities - np.log(party_sizes))
        values = {"party_size": np.nan_to_num(party_sizes).astype(np.int64)}
        yield Reason("fits_party", PARTY_REASON_TEMPLATE, holds, values)
