"""The trip that a query asks for, and its part in the scores that do not come from the ranker."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

import numpy as np
from pydantic import ValidationError

from revue_core.common.errors import QueryError
from revue_core.common.settings_group import SettingsGroup
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.query_context import QueryContext
from revue_core.features.reason_selection import EPOCH
from revue_core.features.seasonality import get_serving_table, to_months, to_year_bins
from revue_core.features.trip_fit import compute_party_fit
from revue_core.serving.filters import Count, Filter

SEASON_SIGNAL = "season"
PARTY_SIGNAL = "party"
# A search score falls by this much per unit of fit between the bounds. So the largest penalty is
# half of what keywords add, and a phrase that names an off-season kind of listing still finds it.
SEARCH_FIT_WEIGHT = 0.1
MIN_SEARCH_FIT = -2.75
MAX_SEARCH_FIT = -0.25


class Trip(SettingsGroup):
    """The fields of a `Filter` that also rank."""

    check_in: date | None = None
    guests: Count | None = None


def parse_trip(check_in: date | str | None, party_size: int | None) -> Trip:
    try:
        return Trip.model_validate({"check_in": check_in, "guests": party_size})
    except ValidationError as error:
        first_error = error.errors()[0]
        name = "check_in" if first_error["loc"] == ("check_in",) else "party_size"
        raise QueryError(f"{name}: {first_error['msg']}") from None


def add_trip(context: QueryContext, trip: Filter | Trip) -> QueryContext:
    """Return `context` with the check-in day and the party size of `trip` in every query."""
    check_in_day = (trip.check_in - EPOCH).days if trip.check_in else np.nan
    return replace(
        context,
        check_in_days=np.full(len(context), check_in_day, np.float32),
        party_sizes=np.full(len(context), trip.guests or np.nan, np.float32),
    )


class TripScorer:
    """Computes the fit of every listing to the trip of a batch, which its queries share.

    Args:
        dataset: The market's interactions.
        signal_names: The ranker's signals. Seasons and parties count only if it has theirs.
    """

    def __init__(self, dataset: InteractionDataset, signal_names: Collection[str]):
        self._dataset = dataset
        self._uses_season = SEASON_SIGNAL in signal_names
        self._uses_party = PARTY_SIGNAL in signal_names

    def compute_popularity_offsets(self, context: QueryContext) -> dict[str, np.ndarray]:
        """Return by signal name the terms that turn recent log popularity into the trip's."""
        fits = self._compute_fits(context)
        if self._uses_season:
            fits[SEASON_SIGNAL] = fits[SEASON_SIGNAL] - self._dataset.derived(_compute_recent_fit)
        return fits

    def adjust_search_scores(self, scores: np.ndarray, where: Filter | None) -> np.ndarray:
        """Lower the text `scores` of the listings that do not suit the trip of `where`."""
        context = add_trip(QueryContext.create_unknown(1), where or Trip())
        fits = sum(self._compute_fits(context).values(), np.zeros(1, np.float32))
        if fits.min() >= MAX_SEARCH_FIT:
            return scores
        return scores + SEARCH_FIT_WEIGHT * (
            fits.clip(MIN_SEARCH_FIT, MAX_SEARCH_FIT) - MAX_SEARCH_FIT
        )

    def _compute_fits(self, context: QueryContext) -> dict[str, np.ndarray]:
        dataset = self._dataset
        fits = {}
        if self._uses_season:
            days = context.check_in_days[:1]
            month = None if np.isnan(days[0]) else int(to_months(days)[0])
            fits[SEASON_SIGNAL] = dataset.derived(_compute_month_fit, month)
        if self._uses_party and context.party_sizes[0] > 0:
            as_of_days = np.array([dataset.as_of_day])
            listing_indices = np.arange(dataset.listing_count)[None]
            (fits[PARTY_SIGNAL],) = compute_party_fit(
                dataset, as_of_days, context[:1], listing_indices
            )
        return fits


def _compute_month_fit(dataset: InteractionDataset, month: int | None) -> np.ndarray:
    """Return each listing's log lift for `month`, or for the coming season if it is None."""
    table = get_serving_table(dataset)
    if month is not None:
        return np.log(table.lifts[:, month])
    return np.log(table.lifts @ table.coming_months[to_year_bins(np.array(dataset.as_of_day))])


def _compute_recent_fit(dataset: InteractionDataset) -> np.ndarray:
    table = get_serving_table(dataset)
    return np.log(table.lifts @ table.recent_months[to_year_bins(np.array(dataset.as_of_day))])
