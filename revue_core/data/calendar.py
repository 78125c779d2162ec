"""Listing availability by night, with minimum and maximum stay lengths."""

from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import cached_property

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError
from revue_core.data.columns import DATE, LISTING_ID, MAXIMUM_NIGHTS, MINIMUM_NIGHTS
from revue_core.data.ids import IdMap

NIGHTS = "nights"
STAY_LENGTH_COLUMNS = [MINIMUM_NIGHTS, MAXIMUM_NIGHTS]


@dataclass(frozen=True)
class Calendar:
    """Available nights, run-length encoded. A night that no span covers is unavailable."""

    spans: pl.DataFrame = field(default_factory=pl.DataFrame, repr=False)
    """One row per run of available nights with the same limits: `listing_id`, its first `date`,
    its length in `nights`, `minimum_nights` and `maximum_nights`."""
    first_night: date | None = None
    last_night: date | None = None
    uncovered_ids: tuple[str, ...] | None = field(default=(), repr=False)
    """The listings for which the calendar has no row, as opposed to no available night. None if
    the release does not record the difference."""

    @classmethod
    def create_empty(cls) -> Calendar:
        """Return the calendar of a source that has no calendar table."""
        return cls()

    @property
    def is_empty(self) -> bool:
        return self.first_night is None

    def is_available(self, listing_ids: pl.Series, check_in: date, check_out: date) -> np.ndarray:
        """Return whether each listing is available on all nights and allows the stay length.

        Args:
            listing_ids: The listings to test. An unknown listing is unavailable.
            check_in: The stay's first night, which determines the stay length limits.
            check_out: The day after the stay's last night.

        Raises:
            QueryError: If the date range is empty, or outside the calendar's range.
        """
        if self.first_night is None or self.last_night is None:
            raise QueryError("check_in and check_out need a calendar table; the source had none.")
        night_count = (check_out - check_in).days
        if night_count < 1:
            raise QueryError(f"check_out={check_out} must be later than check_in={check_in}.")
        if check_in < self.first_night or check_out - timedelta(days=1) > self.last_night:
            raise QueryError(
                f"check_in={check_in} to check_out={check_out} is outside the calendar, which "
                f"covers only the nights from {self.first_night} to {self.last_night}."
            )
        return self._grid.is_available(listing_ids, (check_in - self.first_night).days, night_count)

    @cached_property
    def _grid(self) -> _AvailabilityGrid:
        assert self.first_night and self.last_night
        night_count = (self.last_night - self.first_night).days + 1
        return _AvailabilityGrid(self.spans, self.first_night, night_count)


class _AvailabilityGrid:
    """The spans as a dense matrix of nights by listings, for fast queries.

    A cell is 0 if the night is unavailable, and otherwise an index into `min_nights` and
    `max_nights`.
    """

    def __init__(self, spans: pl.DataFrame, first_night: date, night_count: int) -> None:
        self.id_map = IdMap(spans[LISTING_ID].unique().sort())
        limits = spans.select(STAY_LENGTH_COLUMNS).unique().with_row_index("code", offset=1)
        self.min_nights = np.pad(limits[MINIMUM_NIGHTS].to_numpy(), (1, 0))
        self.max_nights = np.pad(limits[MAXIMUM_NIGHTS].to_numpy(), (1, 0))
        dtype = np.min_scalar_type(len(limits))
        spans = spans.join(limits, on=STAY_LENGTH_COLUMNS, how="left", maintain_order="left")
        span_codes = spans["code"].to_numpy().astype(dtype)
        listing_indices = self.id_map.get_indices(spans[LISTING_ID])
        starts = (spans[DATE] - first_night).dt.total_days().to_numpy()
        # The extra column stays 0, so that unknown listings, whose index is -1, are unavailable.
        deltas = np.zeros((night_count + 1, len(self.id_map) + 1), dtype)
        deltas[starts, listing_indices] = span_codes
        deltas[starts + spans[NIGHTS].to_numpy(), listing_indices] -= span_codes
        self.codes = np.cumsum(deltas, axis=0, dtype=dtype, out=deltas)
        self.cached_lookup = self.id_map.ids, np.arange(len(self.id_map))

    def is_available(self, listing_ids: pl.Series, start: int, night_count: int) -> np.ndarray:
        # Callers pass the same catalogue each time, and the id lookup dominates the cost.
        cached_ids, listing_indices = self.cached_lookup
        if cached_ids is not listing_ids and not cached_ids.equals(listing_ids, check_dtypes=True):
            listing_indices = self.id_map.get_indices(listing_ids)
            self.cached_lookup = listing_ids, listing_indices
        is_length_allowed = (self.min_nights <= night_count) & (night_count <= self.max_nights)
        stay_codes = self.codes[start : start + night_count]
        is_available = (stay_codes.min(axis=0) > 0) & is_length_allowed.take(stay_codes[0])
        return is_available.take(listing_indices)
