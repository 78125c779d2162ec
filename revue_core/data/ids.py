"""External ids, which are integers or strings, and their indices inside a model."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property
from numbers import Integral

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError

Id = int | str
Ids = Id | Iterable[Id]
UNKNOWN_INDEX = -1
# Up to this many ids, a Python loop is faster than a call to Polars.
MAX_PYTHON_LOOP_IDS = 4
INT64_RANGE = range(-(2**63), 2**63)
# Only the canonical form, so that "007" is never parsed as 7.
INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,18}")


class IdMap:
    """Maps between ids and their indices in a sorted, unique series of dtype Int64 or String."""

    def __init__(self, ids: pl.Series) -> None:
        self.ids = ids.rechunk()
        self.is_text = ids.dtype == pl.String

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"IdMap({len(self):,} ids of dtype {self.ids.dtype})"

    def get_indices(self, ids: Ids) -> np.ndarray:
        """Return the index of each of `ids`, or `UNKNOWN_INDEX` if it is not in the map."""
        query_ids = self._cast_ids(_collect_ids(ids))
        if self.ids.is_empty():
            return np.full(len(query_ids), UNKNOWN_INDEX)
        # A hash table is faster only if `query_ids` is much larger than the map.
        if len(query_ids) > 4 * len(self):
            result = query_ids.replace_strict(self.ids, np.arange(len(self)), default=UNKNOWN_INDEX)
            return result.to_numpy(writable=True)
        if not (self.is_text or query_ids.null_count()):
            query_integers = query_ids.to_numpy()
            indices = self._integer_ids.searchsorted(query_integers)
            is_match = self._integer_ids.take(indices, mode="clip") == query_integers
        elif len(query_ids) <= MAX_PYTHON_LOOP_IDS:
            return np.array([self._find_index(value) for value in query_ids.to_list()], np.int64)
        else:
            indices = self.ids.search_sorted(query_ids).to_numpy().clip(max=len(self) - 1)
            is_match = self.ids.gather(indices).eq_missing(query_ids).to_numpy()
        return np.where(is_match, indices.astype(np.int64), UNKNOWN_INDEX)

    def get_ids(self, indices: np.ndarray | list[int]) -> pl.Series:
        """Return the id at each of `indices`, which must not include `UNKNOWN_INDEX`."""
        # As an unsigned value, -1 is out of bounds instead of selecting the last id.
        unsigned_indices = np.asarray(indices).astype(np.uint32)
        if self.is_text:
            return self.ids[pl.Series(unsigned_indices)]
        return pl.Series(self.ids.name, self._integer_ids.take(unsigned_indices))

    def parse_ids(self, ids: Ids) -> pl.Series:
        """Return `ids` as a series, in order, including unknown ids and duplicates.

        It has the map's dtype if all of them can be cast to that, and is String otherwise.
        """
        raw_ids = _collect_ids(ids)
        parsed_ids = self._cast_ids(raw_ids)
        if not parsed_ids.has_nulls():
            return parsed_ids
        if not self.is_text:
            return IdMap(self.ids.clear().cast(pl.String)).parse_ids(raw_ids)
        blank_id = raw_ids[parsed_ids.is_null().arg_true()[0]]
        raise _build_invalid_id_error(blank_id, "ids cannot be blank")

    @cached_property
    def _integer_ids(self) -> np.ndarray:
        """The ids as an array, since Polars' call overhead exceeds the cost of a NumPy search."""
        return self.ids.to_numpy()

    def _find_index(self, value: Id | None) -> int:
        if value is None:
            return UNKNOWN_INDEX
        index = bisect_left(self.ids, value)
        return index if index < len(self) and self.ids[index] == value else UNKNOWN_INDEX

    def _cast_ids(self, ids: pl.Series | list[Id]) -> pl.Series:
        """Cast to the map's dtype, with null for each id that is blank or cannot be cast."""
        if isinstance(ids, pl.Series) and isinstance(ids.dtype, pl.Int64) and not self.is_text:
            return ids.alias(self.ids.name)
        if isinstance(ids, pl.Series) and len(ids) > MAX_PYTHON_LOOP_IDS:
            str_ids = ids.cast(pl.String).str.strip_chars().replace("", None).alias(self.ids.name)
            if self.is_text:
                return str_ids
            integer_ids = str_ids.cast(pl.Int64, strict=False)
            return integer_ids.set(integer_ids.cast(pl.String) != str_ids, None)
        strings = [None if value is None else str(value).strip() or None for value in ids]
        values = strings if self.is_text else [_parse_integer(text) for text in strings]
        return pl.Series(self.ids.name, values, self.ids.dtype)


def unify_id_dtype(column: str, *frames: pl.DataFrame) -> list[pl.DataFrame]:
    """Cast `column` to String in all frames if any of them has string ids, otherwise to Int64."""
    is_string = any(frame[column].dtype == pl.String and frame[column].count() for frame in frames)
    return [frame.cast({column: pl.String if is_string else pl.Int64}) for frame in frames]


def _collect_ids(ids: Ids) -> pl.Series | list[Id]:
    """Convert one id or an iterable of ids to a series or list, and validate their types."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
        return pl.Series(ids.ravel())
    if isinstance(ids, pl.Series) and ids.dtype.is_integer():
        return ids
    if isinstance(ids, pl.Series) and ids.dtype == pl.String:
        return ids.to_list() if len(ids) <= MAX_PYTHON_LOOP_IDS and not ids.has_nulls() else ids
    values: list = (
        [ids] if isinstance(ids, str | bytes) or not isinstance(ids, Iterable) else list(ids)
    )
    are_integers = set(map(type, values)) == {int}
    if are_integers and min(values) in INT64_RANGE and max(values) in INT64_RANGE:
        return pl.Series(np.array(values, np.int64))
    for value in values:
        # Floats are rejected because one above 2^53 has already lost its last digits.
        if isinstance(value, bool) or not isinstance(value, str | Integral):
            raise _build_invalid_id_error(value, "ids are integers or strings")
    return values


def _parse_integer(text: str | None) -> int | None:
    if text and INTEGER_PATTERN.fullmatch(text) and int(text) in INT64_RANGE:
        return int(text)
    return None


def _build_invalid_id_error(value: object, requirement: str) -> QueryError:
    return QueryError(f"{str(value)[:40]!r} is not an id: {requirement}.")
