"""The guest ids and event kinds of a market, from its stays, events and cross-market stays."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import polars as pl

from revue_core.common.logs import log
from revue_core.data.columns import DATE, GUEST_ID, KIND
from revue_core.data.ids import UNKNOWN_INDEX, IdMap, Ids
from revue_core.features.constants import FeatureConstants


class GuestIdMap(IdMap):
    """Indexes the local guests first, then the guests who have only cross-market stays.

    Refreshing another market therefore changes no index that a model was trained on.

    Args:
        local_ids: The guest ids of this market's stays and events, with duplicates.
        cross_market_ids: The guest ids of the cross-market stays, with duplicates.
    """

    def __init__(self, local_ids: pl.Series, cross_market_ids: pl.Series):
        self.local = IdMap(_sort_unique(local_ids))
        original_ids = _sort_unique(cross_market_ids)
        cast_ids = original_ids.cast(local_ids.dtype, strict=False)
        is_lossless = cast_ids.cast(pl.String).eq_missing(original_ids.cast(pl.String))
        self.cross_market_text_ids = IdMap(original_ids.filter(~is_lossless).cast(pl.String))
        """String ids in a market of numeric ids. They have the last indices, outside `ids`."""
        cast_ids = _sort_unique(cast_ids.filter(is_lossless))
        self._non_local = IdMap(cast_ids.filter(self.local.get_indices(cast_ids) == UNKNOWN_INDEX))
        super().__init__(pl.concat([self.local.ids, self._non_local.ids]))

    def __len__(self) -> int:
        return len(self.ids) + len(self.cross_market_text_ids)

    def get_indices(self, values: Ids) -> np.ndarray:
        if isinstance(values, Iterator):
            values = list(values)
        indices = self.local.get_indices(values)
        for offset, id_map in (
            (len(self.local), self._non_local),
            (len(self.ids), self.cross_market_text_ids),
        ):
            if len(id_map):
                matches = id_map.get_indices(values)
                indices = np.where(matches == UNKNOWN_INDEX, indices, offset + matches)
        return indices

    def get_ids(self, indices: np.ndarray | list[int]) -> pl.Series:
        """Return the ids at `indices`, as String if any is in `cross_market_text_ids`."""
        if np.max(indices, initial=UNKNOWN_INDEX) < len(self.ids):
            return super().get_ids(indices)
        return self._all_ids_as_strings.gather(np.asarray(indices).astype(np.uint32))

    @cached_property
    def _all_ids_as_strings(self) -> pl.Series:
        return pl.concat([self.ids.cast(pl.String), self.cross_market_text_ids.ids])


def cast_guest_ids(dtype: pl.DataType, frame: pl.DataFrame) -> pl.DataFrame:
    """Cast the guest ids of `frame` to `dtype`, unless the cast would change or lose an id."""
    cast_ids = frame[GUEST_ID].cast(dtype, strict=False)
    is_lossless = cast_ids.cast(pl.String).equals(frame[GUEST_ID].cast(pl.String))
    return frame.with_columns(cast_ids) if is_lossless else frame


def select_event_kinds(events: pl.DataFrame, constants: FeatureConstants) -> tuple[str, ...]:
    """Return the sorted event kinds to model. If `kind` is an Enum, return its categories."""
    dtype = events[KIND].dtype
    if isinstance(dtype, pl.Enum):
        return tuple(dtype.categories)
    counts = events.drop_nulls(KIND).group_by(KIND).len().sort("len", KIND, descending=True)
    limit = constants.max_event_kinds
    if len(counts) > limit:
        log.warning("Using only the %d most frequent of %d event kinds", limit, len(counts))
    return tuple(sorted({*constants.event_kinds, *counts[KIND].head(limit)}))


def create_empty_cross_market_stays() -> pl.DataFrame:
    return pl.DataFrame(schema={GUEST_ID: pl.String, DATE: pl.Date})


def _sort_unique(ids: pl.Series) -> pl.Series:
    if not ids.is_sorted():
        ids = ids.sort()
    return ids.filter(ids.ne_missing(ids.shift()))
