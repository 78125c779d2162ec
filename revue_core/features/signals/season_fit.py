"""The signal `season`: whether a listing is in season for the requested or the likely dates."""

import calendar
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_types import Reason
from revue_core.features.requested_trips import get_check_in_days
from revue_core.features.seasonality import (
    MONTH_COUNT,
    build_season_table,
    get_serving_table,
    iter_table_periods,
    to_months,
    to_year_bins,
)
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.trip_fit import (
    compute_log_lifts,
    count_guest_months,
    estimate_guest_months,
    get_requested_months,
)

# The reason `in_season` needs this lift, and this many of the listing's own stays in the month.
MIN_REASON_LIFT = 1.25
MIN_REASON_STAY_COUNT = 3
MONTH_NAMES = np.array([month.name.title() for month in calendar.Month])


@dataclass(frozen=True)
class SeasonSignal:
    """A listing's log lift for the month of check-in or, without dates, for the likely months.

    `recent_season` is its log lift for the months that were booked lately. A negative weight
    removes that season from the popularity features.
    """

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {
        "season_of_dates": 1.5,
        "coming_season": 0.5,
        "guest_season": 0.5,
        "recent_season": -0.8,
    }
    weight_signs: ClassVar[dict[str, int]] = {"season_of_dates": 1}

    def features(self, pairs: Pairs) -> Features:
        dataset, histories = pairs.city, pairs.histories
        check_in_days = histories.context.check_in_days
        month_counts = count_guest_months(dataset, histories)
        fits = np.empty((*pairs.rows.shape, 3), np.float32)
        for period, rows in iter_table_periods(dataset, histories.as_of_days):
            table = dataset.derived(build_season_table, period)
            as_of_days = histories.as_of_days[rows]
            year_bins = to_year_bins(as_of_days)
            guest_lifts = estimate_guest_months(table, month_counts[rows]) / table.month_fractions
            guest_months = table.later_months[year_bins] * guest_lifts
            months = [
                get_requested_months(table, as_of_days, check_in_days[rows]),
                guest_months / guest_months.sum(axis=1, keepdims=True),
                table.recent_months[year_bins],
            ]
            fits[rows] = compute_log_lifts(table, np.stack(months, axis=2), pairs.rows[rows])
        lacks_dates = np.isnan(check_in_days)[:, None]
        yield "season_of_dates", fits[:, :, 0] * ~lacks_dates
        yield "coming_season", fits[:, :, 0] * lacks_dates
        yield "guest_season", fits[:, :, 1] * lacks_dates
        yield "recent_season", fits[:, :, 2]

    def reasons(self, pairs: Pairs) -> Reasons:
        dataset, histories = pairs.city, pairs.histories
        table = get_serving_table(dataset)
        months = get_requested_months(table, histories.as_of_days, histories.context.check_in_days)
        month = months.argmax(axis=1)[:, None]
        stay_counts = dataset.derived(_count_stays_per_month)[pairs.rows, month]
        is_in_season = table.lifts[pairs.rows, month] >= MIN_REASON_LIFT
        holds = is_in_season & (stay_counts >= MIN_REASON_STAY_COUNT)
        yield Reason(
            "in_season", "a popular choice for {month}", holds, {"month": MONTH_NAMES[month]}
        )


def _count_stays_per_month(dataset: InteractionDataset) -> np.ndarray:
    """Return the number of check-ins, of shape (listings, months)."""
    months = to_months(dataset.derived(get_check_in_days))
    keys = MONTH_COUNT * dataset.stay_listing_indices + months
    return np.bincount(keys, minlength=MONTH_COUNT * dataset.listing_count).reshape(-1, MONTH_COUNT)
