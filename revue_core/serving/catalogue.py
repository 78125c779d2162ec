"""A release's listings: filter resolution, and the detail columns of results."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError
from revue_core.data import columns as c
from revue_core.data.ids import UNKNOWN_INDEX, Id
from revue_core.model.model import Model
from revue_core.retrieval.exact_search import AllowedListings
from revue_core.serving.filter_matching import FilterMatcher
from revue_core.serving.filters import Filter
from revue_core.serving.identical_rooms import group_identical_rooms
from revue_core.serving.notices import Notice
from revue_core.serving.ranked_lists import GroupCap

DETAIL_COLUMNS = (
    c.NAME,
    c.NEIGHBOURHOOD,
    c.ROOM_TYPE,
    c.ACCOMMODATES,
    c.PRICE,
    c.RATING,
    c.LATITUDE,
    c.LONGITUDE,
    c.LISTING_URL,
)
DEFAULT_FILTER = Filter()
FILTER_CACHE_SIZE = 16


@dataclass(frozen=True)
class ResolvedFilter:
    """A `Filter` evaluated against one release."""

    mask: np.ndarray = field(repr=False)
    """By listing index, whether the listing satisfies the filter."""
    caps: list[GroupCap]
    include_stayed: bool
    notices: list[Notice]

    @cached_property
    def allowed(self) -> AllowedListings:
        return AllowedListings(self.mask)


class Catalogue:
    def __init__(self, model: Model):
        self.ids = model.city.listing_ids
        self.matcher = FilterMatcher(model.features, model.calendar)
        self._calendar = model.calendar
        self._details = model.features.catalogue.select(DETAIL_COLUMNS).rechunk().to_struct()
        # The resolver is a separate object, since a cache of this object's own bound method would
        # be a reference cycle that keeps the model in memory.
        resolver = _FilterResolver(model, self.matcher)
        self._resolve_filter_cached = lru_cache(FILTER_CACHE_SIZE)(resolver.resolve_filter)

    def resolve_filter(self, where: Filter | None) -> ResolvedFilter:
        if not isinstance(where, Filter | None):
            raise QueryError(
                "where must be a Filter, such as Filter(max_price=150), "
                f"not a {type(where).__name__}."
            )
        return self._resolve_filter_cached(where)

    def find_failed_conditions(self, where: Filter | None, listing_index: int) -> dict[str, str]:
        """Return a message for each condition that one listing fails, by the condition's name."""
        where = where or DEFAULT_FILTER
        failures = self.matcher.find_failed_conditions(_remove_dates(where), listing_index)
        if where.check_in and where.check_out:
            is_available = self._calendar.is_available(
                self.ids.ids, where.check_in, where.check_out
            )
            if not is_available[listing_index]:
                failures["dates"] = (
                    f"It cannot be booked from {where.check_in} to {where.check_out}."
                )
        return failures

    def get_index(self, listing_id: Id) -> int:
        """Return a listing's index, or raise `QueryError` if it is unknown."""
        (listing_index,) = self.ids.get_indices([listing_id])
        if listing_index == UNKNOWN_INDEX:
            raise QueryError(f"There is no listing {str(listing_id)[:60]} in this release.")
        return listing_index

    def get_details(self, listing_indices: np.ndarray) -> list[pl.Series]:
        """Return the `DETAIL_COLUMNS` of `listing_indices`, with nulls for `UNKNOWN_INDEX`."""
        indices = pl.Series(listing_indices.astype(np.uint32))
        if listing_indices.min(initial=0) == UNKNOWN_INDEX:
            indices = indices.scatter(np.flatnonzero(listing_indices == UNKNOWN_INDEX), None)
        # Indexing a struct is the only kind of gather that does not wait for Polars' thread pool.
        return self._details[indices].struct.unnest().get_columns()


class _FilterResolver:
    """Adds a filter's dates and group caps to the conditions that `FilterMatcher` evaluates."""

    def __init__(self, model: Model, matcher: FilterMatcher):
        self._dataset = model.city
        self._calendar = model.calendar
        # Dates vary between queries, so the other conditions are cached separately.
        self._match_filter_cached = lru_cache(FILTER_CACHE_SIZE)(matcher.match_filter)

    def resolve_filter(self, where: Filter | None) -> ResolvedFilter:
        where = where or DEFAULT_FILTER
        mask, notices = self._match_filter_cached(_remove_dates(where))
        if where.check_in and where.check_out:
            listing_ids = self._dataset.listing_ids.ids
            mask = mask & self._calendar.is_available(listing_ids, where.check_in, where.check_out)
        caps = []
        max_duplicates = self._dataset.constants.max_duplicates_per_list
        if where.variety and max_duplicates:
            caps.append(GroupCap(self._identical_room_groups, max_duplicates, is_soft=True))
        if where.max_per_host:
            caps.append(GroupCap(self._dataset.host_indices, where.max_per_host))
        return ResolvedFilter(mask, caps, where.include_stayed, notices)

    @cached_property
    def _identical_room_groups(self) -> np.ndarray:
        return group_identical_rooms(self._dataset)


def _remove_dates(where: Filter) -> Filter:
    if not where.check_in:
        return where
    # `nights` is cleared too, since the calendar has stay-length limits for each night.
    return where.model_copy(update={"check_in": None, "check_out": None, "nights": None})
