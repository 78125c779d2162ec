"""Listing availability for queries without `check_in` and `check_out`."""

from functools import cached_property

import numpy as np
import polars as pl

from revue_core.data import columns as c
from revue_core.data.calendar import NIGHTS, Calendar
from revue_core.data.ids import UNKNOWN_INDEX, IdMap

LISTING_INDEX = "listing_index"
FREE_NIGHTS = "free_nights"


class Availability:
    """Uses the calendar for the listings that it covers, and catalogue columns for the rest."""

    def __init__(self, catalogue: pl.DataFrame, ids: IdMap, calendar: Calendar):
        self._catalogue = catalogue
        self._ids = ids
        self._calendar = calendar

    @cached_property
    def bookable_mask(self) -> np.ndarray:
        """A mask of the listings that are `bookable` and not fully booked in the calendar."""
        mask = self._catalogue[c.BOOKABLE].fill_null(False).to_numpy()
        uncovered_ids = self._calendar.uncovered_ids
        if self._calendar.is_empty or uncovered_ids is None:
            return mask
        uncovered_indices = self._ids.get_indices(pl.Series(uncovered_ids, dtype=pl.String))
        return mask & (self._has_free_night | self._build_mask(uncovered_indices))

    def match_stay_length(self, nights: int, ignore_occupancy: bool) -> np.ndarray:
        """Return a mask of the listings at which a stay of `nights` can start on some night.

        With `ignore_occupancy`, only `minimum_nights` and `maximum_nights` are checked.
        """
        meets_minimum = (pl.col(c.MINIMUM_NIGHTS) <= nights).fill_null(True)
        meets_maximum = (pl.col(c.MAXIMUM_NIGHTS) >= nights).fill_null(True)
        allows_length = meets_minimum & meets_maximum
        catalogue_mask = self._catalogue.select(allows_length).to_series().to_numpy()
        first_night, last_night = self._calendar.first_night, self._calendar.last_night
        if first_night is None or last_night is None:
            return catalogue_mask
        if not ignore_occupancy:
            # If `nights` exceeds the calendar's length, all of its nights must be free.
            allows_length &= pl.col(FREE_NIGHTS) >= min(nights, (last_night - first_night).days + 1)
        calendar_mask = self._build_mask(
            self._spans.filter(allows_length)[LISTING_INDEX].to_numpy()
        )
        return np.where(self._has_free_night, calendar_mask, catalogue_mask)

    @cached_property
    def _has_free_night(self) -> np.ndarray:
        return self._build_mask(self._ids.get_indices(self._calendar.spans[c.LISTING_ID].unique()))

    @cached_property
    def _spans(self) -> pl.DataFrame:
        """Each span's stay-length limits, and the consecutive free nights from its first night."""
        spans = self._calendar.spans
        indices = pl.Series(LISTING_INDEX, self._ids.get_indices(spans[c.LISTING_ID]))
        index = pl.col(LISTING_INDEX)
        start = pl.col(c.DATE).to_physical()
        end = start + pl.col(NIGHTS)
        starts_run = index.ne_missing(index.shift()) | start.ne_missing(end.shift())
        return (
            spans.with_columns(indices)
            .sort(LISTING_INDEX, c.DATE)
            .with_columns(run=starts_run.cum_sum())
            .select(
                index,
                c.MINIMUM_NIGHTS,
                c.MAXIMUM_NIGHTS,
                (end.max().over("run") - start).alias(FREE_NIGHTS),
            )
        )

    def _build_mask(self, indices: np.ndarray) -> np.ndarray:
        mask = np.zeros(len(self._ids), bool)
        mask[indices[indices != UNKNOWN_INDEX]] = True
        return mask
