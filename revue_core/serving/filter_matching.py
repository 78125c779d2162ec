"""Evaluate a filter's conditions, and report the unsatisfiable ones."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError
from revue_core.data import columns as c
from revue_core.data.calendar import Calendar
from revue_core.data.ids import UNKNOWN_INDEX, Id
from revue_core.features.listing_features import ListingFeatures
from revue_core.search.amenity_matching import AmenityMatcher
from revue_core.serving.availability import Availability
from revue_core.serving.column_matching import match_bounds, match_values, normalise_column
from revue_core.serving.filters import Bounds, Filter
from revue_core.serving.notices import Notice, format_names
from revue_core.serving.spelling import SpellingIndex

EARTH_RADIUS_KM = 6371.0
# The limit per filter. Further unknown names are reported without a spelling suggestion.
MAX_SUGGESTIONS = 50
CONDITION_CACHE_SIZE = 64
COLUMN_LABELS = {c.ACCOMMODATES: "size", c.ROOM_TYPE: "room type", c.AMENITIES: "amenity"}
FAILURE_MESSAGES = {
    "unbookable": "It is not bookable, or has no free night.",
    "within_km": "It is not within {where.within_km:g} km of {where.near}.",
    "nights": "It cannot be booked for {where.nights} nights.",
    "only": "It is not among the ids in only.",
    "exclude": "It is among the ids in exclude.",
}

NormalisedCondition = Bounds | tuple[str, ...]


class ListingColumn:
    """One column of the catalogue, with lazily built indexes of its values."""

    def __init__(self, cells: pl.Series, is_listed: np.ndarray):
        self._name = cells.name
        self._cells = normalise_column(cells)
        self._is_listed = is_listed

    @cached_property
    def value_counts(self) -> pl.DataFrame:
        """Each value as `name`, with its number of `listings`, most frequent first."""
        cells = self._cells.filter(self._is_listed)
        if cells.dtype == pl.List:
            cells = cells.explode(empty_as_null=False)
        counts = cells.drop_nulls().alias("name").value_counts(name="listings")
        return counts.sort("listings", "name", descending=[True, False])

    @cached_property
    def spelling_index(self) -> SpellingIndex:
        if self._name == c.AMENITIES:
            return SpellingIndex(self._amenity_matcher.iter_suggestions())
        return SpellingIndex(self.value_counts["name"])

    def match_condition(self, condition: NormalisedCondition) -> tuple[np.ndarray, list[str]]:
        """Return a mask over the listings, and the names in `condition` that no listing has."""
        cells = self._cells
        if self.value_counts.is_empty():
            return np.zeros(len(cells), bool), []
        if isinstance(condition, Bounds):
            return match_bounds(cells, condition), []
        if cells.dtype not in (pl.String, pl.List):
            return match_values(cells, condition), []
        variants = {name: self._find_variants(name) for name in dict.fromkeys(condition)}
        unknown_names = [name for name in variants if not variants[name]]
        raw_values = list({value for values in variants.values() for value in values})
        if not raw_values:
            return np.zeros(len(cells), bool), unknown_names
        if cells.dtype == pl.List:
            is_match = cells.list.eval(pl.element().is_in(raw_values)).list.any()
        else:
            is_match = cells.is_in(raw_values)
        return is_match.fill_null(False).to_numpy(), unknown_names

    def _find_variants(self, name: str) -> list[str]:
        """Return the column's raw values that match `name`."""
        if self._name == c.AMENITIES:
            return self._amenity_matcher.find_variants(name)
        return self._values_by_folded_name.get(self._fold_name(name), [])

    def _fold_name(self, name: str) -> str:
        """Strip `name` and, unless the column contains ids, convert it to lowercase."""
        return name.strip() if self._name in (c.LISTING_ID, c.HOST_ID) else name.strip().lower()

    @cached_property
    def _values_by_folded_name(self) -> dict[str, list[str]]:
        values = defaultdict(list)
        for value in self.value_counts["name"]:
            values[self._fold_name(value)].append(value)
        return values

    @cached_property
    def _amenity_matcher(self) -> AmenityMatcher:
        return AmenityMatcher(self.value_counts["name"])


class FilterMatcher:
    """Evaluates every condition of a filter except `check_in` and `check_out`."""

    def __init__(self, features: ListingFeatures, calendar: Calendar):
        self._catalogue = features.catalogue
        self._ids = features.listing_ids
        self._is_listed = features.is_listed
        self._availability = Availability(self._catalogue, self._ids, calendar)
        self._columns: dict[str, ListingColumn] = {}
        self._match_condition_cached = lru_cache(CONDITION_CACHE_SIZE)(
            ListingColumn.match_condition
        )

    def match_filter(self, where: Filter) -> tuple[np.ndarray, list[Notice]]:
        """Return a mask over the listings, and a notice per unknown name or empty column."""
        mask = self._is_listed.copy()
        for _, condition_mask in self._iter_other_masks(where):
            mask &= condition_mask
        notices = []
        suggestion_count = 0
        for field, column_name, condition in _iter_column_conditions(where):
            column = self.get_column(column_name)
            condition_mask, unknown_names = self._match_condition_cached(column, condition)
            mask &= condition_mask
            if column.value_counts.is_empty():
                notices.append(_build_empty_column_notice(field, column_name))
            for name in unknown_names:
                nearest = None
                if suggestion_count < MAX_SUGGESTIONS:
                    nearest = column.spelling_index.find_nearest(name)
                    suggestion_count += 1
                notices.append(_build_unknown_name_notice(field, column_name, name, nearest))
        distinct_notices = {notice.message: notice for notice in notices}
        return mask, list(distinct_notices.values())

    def find_failed_conditions(self, where: Filter, listing_index: int) -> dict[str, str]:
        """Return a message for each condition that one listing fails, by the condition's name."""
        if not self._is_listed[listing_index]:
            return {"unlisted": "The source no longer lists it."}
        failures = {
            name: FAILURE_MESSAGES[name].format(where=where)
            for name, mask in self._iter_other_masks(where)
            if not mask[listing_index]
        }
        for field, column_name, condition in _iter_column_conditions(where):
            mask, _ = self._match_condition_cached(self.get_column(column_name), condition)
            if mask[listing_index]:
                continue
            value = self._catalogue[column_name][int(listing_index)]
            name = f"columns.{column_name}" if field == "columns" else field
            if name == "max_price" and where.min_price and value is not None:
                name = "min_price" if value < where.min_price else name
            message = _describe_mismatch(column_name, value, condition)
            failures[name] = f"{failures.get(name, '')} {message}".lstrip()
        return failures

    def find_unknown_ids(self, listing_ids: Sequence[Id]) -> list[str]:
        """Return those of `listing_ids` that are not in the catalogue."""
        is_unknown = self._ids.get_indices(listing_ids) == UNKNOWN_INDEX
        return list(map(str, compress(listing_ids, is_unknown)))

    def get_column(self, name: str) -> ListingColumn:
        if name not in self._columns:
            if name not in self._catalogue.columns:
                nearest = SpellingIndex(self._catalogue.columns).find_nearest(name)
                raise QueryError(
                    f"The listings have no column {format_names([name])}; the nearest is "
                    f"{nearest!r}. A custom column must be listed in the setting "
                    "reading.extra_listing_columns."
                )
            self._columns[name] = ListingColumn(self._catalogue[name], self._is_listed)
        return self._columns[name]

    def _iter_other_masks(self, where: Filter) -> Iterator[tuple[str, np.ndarray]]:
        """Yield the name and mask of each condition that is not on a single column."""
        if not where.include_unbookable:
            yield "unbookable", self._availability.bookable_mask
        if where.near is not None and where.within_km is not None:
            distances_km = _compute_haversine_km(self._coordinates, np.radians(where.near))
            yield "within_km", distances_km <= where.within_km
        if where.nights is not None:
            yield (
                "nights",
                self._availability.match_stay_length(where.nights, where.include_unbookable),
            )
        if where.only is not None:
            yield "only", self._match_ids(where.only)
        if where.exclude:
            yield "exclude", ~self._match_ids(where.exclude)

    @cached_property
    def _coordinates(self) -> np.ndarray:
        """Latitudes and longitudes in radians, with shape (2, listings)."""
        columns = self._catalogue[c.LATITUDE], self._catalogue[c.LONGITUDE]
        return np.radians([column.cast(pl.Float64).to_numpy() for column in columns])

    def _match_ids(self, listing_ids: Sequence[Id]) -> np.ndarray:
        listing_indices = self._ids.get_indices(listing_ids)
        mask = np.zeros(len(self._ids), bool)
        mask[listing_indices[listing_indices != UNKNOWN_INDEX]] = True
        return mask


def _iter_column_conditions(where: Filter) -> Iterator[tuple[str, str, NormalisedCondition]]:
    """Yield (filter field, column name, condition) for each condition on a single column."""
    if where.min_price is not None or where.max_price is not None:
        field = "min_price" if where.max_price is None else "max_price"
        yield field, c.PRICE, Bounds(min=where.min_price, max=where.max_price)
    if where.guests is not None:
        yield "guests", c.ACCOMMODATES, Bounds(min=where.guests)
    if where.room_types:
        yield "room_types", c.ROOM_TYPE, where.room_types
    if where.neighbourhoods:
        yield "neighbourhoods", c.NEIGHBOURHOOD, where.neighbourhoods
    for amenity in where.amenities:
        yield "amenities", c.AMENITIES, (amenity,)
    for column_name, condition in where.get_column_conditions().items():
        yield "columns", column_name, condition


def _describe_mismatch(column_name: str, value: object, condition: NormalisedCondition) -> str:
    label = COLUMN_LABELS.get(column_name, column_name)
    if value is None:
        return f"Its {label} is unknown."
    if isinstance(condition, Bounds):
        limits = [f"at least {_format_value(condition.min)}"] if condition.min is not None else []
        limits += [f"at most {_format_value(condition.max)}"] if condition.max is not None else []
        expected = " and ".join(limits)
    else:
        expected = format_names(condition)
    if isinstance(value, pl.Series):
        return f"It lacks the {label} {expected}."
    return f"Its {label} is {_format_value(value)}, and the filter requires {expected}."


def _format_value(value: object) -> str:
    if isinstance(value, str):
        return format_names([value])
    return f"{value:.7g}" if isinstance(value, float) else str(value)


def _build_empty_column_notice(field: str, column_name: str) -> Notice:
    label = COLUMN_LABELS.get(column_name, column_name)
    message = f"No listing in this data has a known {label}, so none can meet that filter."
    return Notice("no_values", message, {"field": field})


def _build_unknown_name_notice(
    field: str, column_name: str, name: str, nearest: str | None
) -> Notice:
    label = COLUMN_LABELS.get(column_name, column_name)
    message = f"No listing has the {label} {format_names([name])}"
    message += "." if nearest is None else f"; the nearest name is {format_names([nearest])}."
    return Notice("unknown_name", message, {"field": field, "name": name, "nearest": nearest})


def _compute_haversine_km(points: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return great-circle distances. The first axis holds latitude and longitude in radians."""
    latitude_term = np.sin((points[0] - centre[0]) / 2) ** 2
    longitude_term = np.sin((points[1] - centre[1]) / 2) ** 2
    haversine = latitude_term + np.cos(points[0]) * np.cos(centre[0]) * longitude_term
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine.clip(0, 1)))
