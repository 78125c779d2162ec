"""One market's listings, guests and interactions, as the arrays behind point-in-time features."""

from collections.abc import Callable, Hashable
from functools import cached_property
from threading import Lock
from typing import Any

import numpy as np
import polars as pl

from revue_core.common.errors import SourceError
from revue_core.common.serialization import compute_digest
from revue_core.data.columns import (
    BOOKING_COLUMNS,
    GUEST_ID,
    HOST_ID,
    KIND,
    LATITUDE,
    LISTING_ID,
    LONGITUDE,
    PLACEHOLDER,
    STARS,
    TIMESTAMP,
    UNDATED,
)
from revue_core.data.events import create_empty_events
from revue_core.data.ids import UNKNOWN_INDEX, unify_id_dtype
from revue_core.features.geography import find_centre, project_to_km, sample_distances
from revue_core.features.guest_id_map import (
    GuestIdMap,
    cast_guest_ids,
    create_empty_cross_market_stays,
    select_event_kinds,
)
from revue_core.features.interaction_records import InteractionRecords
from revue_core.features.listing_features import ListingFeatures, encode_ids_for_digest
from revue_core.features.timeline import MAX_DAY, Timeline

# A snapshot has no opening or closing dates, so they are estimated from the first and last review.
DAYS_OPEN_BEFORE_FIRST_REVIEW = 180
DAYS_OPEN_AFTER_LAST_REVIEW = 60
DAYS_OPEN_WITHOUT_REVIEWS = 365
# An event shows that a listing was open. The margin covers the monthly grid of training.
DAYS_OPEN_BEFORE_FIRST_EVENT = 30
# Quantiles of the distances between random pairs of listings.
MAX_SHORT_DISTANCE_QUANTILE = 0.02
LONG_DISTANCE_QUANTILE = 0.7


class InteractionDataset:
    """One market's data, indexed for point-in-time features. In a signal it is `pairs.city`.

    A listing index is a row of `features.catalogue`, and a guest index is a position in
    `guest_ids`. The `stay_*` arrays have one element per stay, sorted by guest and then by day.
    Days count from 1970-01-01.

    Args:
        features: The market's listings.
        stays: The stays at those listings.
        events: Other interactions, such as views. Rows with an unknown listing are ignored.
        cross_market_stays: Other markets' stays, from `build_cross_market_stays`.

    Raises:
        SourceError: If `stays` is empty, or refers to a listing that is not in `features`.
    """

    def __init__(
        self,
        features: ListingFeatures,
        stays: pl.DataFrame,
        events: pl.DataFrame | None = None,
        cross_market_stays: pl.DataFrame | None = None,
    ):
        if stays.is_empty():
            raise SourceError("There are no stays to learn from.")
        if events is None:
            events = create_empty_events()
        if cross_market_stays is None:
            cross_market_stays = create_empty_cross_market_stays()
        self.features = features
        self.constants = features.constants
        self.listing_ids = features.listing_ids
        self.listing_count = len(features.catalogue)
        self.is_listed = features.is_listed
        self.events = events
        self.cross_market_stays = cross_market_stays

        self.event_kinds = select_event_kinds(events, self.constants)
        events = events.filter(pl.col(KIND).cast(pl.String).is_in(self.event_kinds))
        stays, events = unify_id_dtype(GUEST_ID, stays, events)
        self._cast_cross_market_stays = cast_guest_ids(stays[GUEST_ID].dtype, cross_market_stays)
        local_ids = pl.concat([stays[GUEST_ID], events[GUEST_ID]])
        self.guest_ids = GuestIdMap(local_ids, self._cast_cross_market_stays[GUEST_ID])

        self.stay_records = self._build_stay_records(stays)
        """Keyed by guest index."""
        self.stays = self.stay_records.frame
        self.guest_offsets = self.stay_records.offsets
        self.stay_guest_indices = self.stay_records.keys
        self.stay_listing_indices = self.stay_records.listing_indices
        self.stay_days = self.stay_records.days
        self.event_records = self._build_event_records(events)
        """Keyed by `guest_index * len(event_kinds) + kind_index`."""
        self.as_of_day = int(max(self.stay_days.max(), self.event_records.days.max(initial=0))) + 1
        """The day after the newest stay or event. A release serves queries as of this day."""
        self._derived_cache: dict[Hashable, Any] = {}
        self._derived_locks: dict[Hashable, Lock] = {}

    def __repr__(self) -> str:
        return (
            f"InteractionDataset(listings={self.listing_count}, guests={len(self.guest_ids)}, "
            f"stays={len(self.stays)}, events={len(self.event_records)}, "
            f"as_of={np.datetime64(self.as_of_day, 'D')})"
        )

    def derived[T](self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Memoise `function(dataset, *arguments)` on this dataset. It is thread-safe.

        Neither `function` nor its result should keep a reference to the dataset: that makes a
        cycle, which holds the dataset in memory until the garbage collector runs.

        Args:
            function: Computes a value, such as a look-up table, from the dataset.
            *arguments: Extra arguments of `function`, which are part of the cache key.
        """
        key = function, *arguments
        if key not in self._derived_cache:
            try:
                with self._derived_locks.setdefault(key, Lock()):
                    if key not in self._derived_cache:
                        self._derived_cache[key] = function(self, *arguments)
            finally:
                self._derived_locks.pop(key, None)
        return self._derived_cache[key]

    @cached_property
    def digest(self) -> str:
        """A hash of the training data, without the cross-market stays, which may be refreshed."""
        local_guests = self.guest_ids.local
        arrays = {
            "guests": encode_ids_for_digest(local_guests.ids),
            "starts": self.guest_offsets[: len(local_guests) + 1],
            "days": self.stay_days,
            "listings": self.stay_listing_indices,
            "stars": self.stay_centred_stars,
        }
        for column in set(self.stays.columns) & {*BOOKING_COLUMNS, PLACEHOLDER}:
            arrays[column] = self.stay_records.get_numeric_column(column)
        events = self.event_records
        if len(events):
            arrays["events"] = np.stack([events.keys, events.days, events.listing_indices])
        if TIMESTAMP in events.frame.columns:
            arrays["event_times"] = events.timestamps
        return f"{self.features.digest}-{compute_digest(arrays)}"

    @cached_property
    def cross_market_records(self) -> InteractionRecords:
        """Keyed by guest index. The listing indices are dummies, since no listing is local."""
        stays = self._cast_cross_market_stays
        guest_indices = self.guest_ids.get_indices(stays[GUEST_ID])
        listing_indices = np.zeros_like(guest_indices)
        return InteractionRecords(stays, guest_indices, listing_indices, len(self.guest_ids))

    @cached_property
    def is_placeholder(self) -> np.ndarray:
        """Per guest: whether many people share the id (as for walk-ins), so it has no history."""
        mask = np.zeros(len(self.guest_ids), bool)
        if PLACEHOLDER in self.stays.columns:
            is_placeholder_stay = self.stays[PLACEHOLDER].fill_null(False).to_numpy()
            mask[self.stay_guest_indices[is_placeholder_stay]] = True
        return mask

    @cached_property
    def first_interaction_day(self) -> np.ndarray:
        """Per guest: the day of the first stay in any market or event. `MAX_DAY` if placeholder."""
        shape = len(self.guest_ids), len(self.event_kinds)
        first_event_days = self.event_records.first_days.reshape(shape)
        days = np.minimum(self.stay_records.first_days, self.cross_market_records.first_days)
        days = np.minimum(days, first_event_days.min(axis=1, initial=MAX_DAY))
        return np.where(self.is_placeholder, MAX_DAY, days)

    @cached_property
    def stay_is_dated(self) -> np.ndarray:
        """Whether the booking date is known. An undated stay is used only in histories."""
        if UNDATED not in self.stays.columns:
            return np.ones(len(self.stays), bool)
        return self.stays[UNDATED].ne_missing(True).to_numpy()

    def build_timeline(self, keys: np.ndarray, values: np.ndarray | None = None) -> Timeline:
        """Build a timeline of the dated stays.

        Args:
            keys: A key for every stay, dated or not.
            values: A value for every stay. The default is 1.
        """
        selection = slice(None) if self.stay_is_dated.all() else self.stay_is_dated
        if values is not None:
            values = values[selection]
        return Timeline(keys[selection], self.stay_days[selection], values)

    @cached_property
    def stay_centred_stars(self) -> np.ndarray:
        """Stars minus `neutral_stars`, or 0 for a stay without stars."""
        centred_stars = self.stays[STARS] - self.constants.neutral_stars
        return centred_stars.fill_null(0).cast(pl.Float32).to_numpy()

    @cached_property
    def stay_is_first_visit(self) -> np.ndarray:
        """Per stay: whether it is the guest's first stay at that listing."""
        mask = np.ones(len(self.stays), bool)
        # Only a guest with several stays can have repeated a listing.
        stay_indices = np.flatnonzero(self.stay_records.counts[self.stay_guest_indices] > 1)
        pair_keys = (
            self.stay_guest_indices[stay_indices] * self.listing_count
            + self.stay_listing_indices[stay_indices]
        )
        mask[stay_indices] = pl.Series(pair_keys).is_first_distinct().to_numpy()
        return mask

    @cached_property
    def stay_is_warm_first_visit(self) -> np.ndarray:
        """Per stay: whether it is a dated first visit by a guest with an earlier interaction.

        These stays are the training targets. Listings without coordinates are excluded, because
        they have an id but no features.
        """
        is_warm = self.stay_days > self.first_interaction_day[self.stay_guest_indices]
        has_features = self.has_coordinates[self.stay_listing_indices]
        return self.stay_is_first_visit & self.stay_is_dated & is_warm & has_features

    @cached_property
    def has_coordinates(self) -> np.ndarray:
        """Per listing: whether it has coordinates. A delisted listing may have none."""
        return np.isfinite(self._coordinates).all(axis=0)

    @cached_property
    def centre(self) -> tuple[float, float]:
        """The median latitude and longitude of the listed listings."""
        return find_centre(*self._coordinates[:, self.is_listed])

    @cached_property
    def position_km(self) -> np.ndarray:
        """Per listing: `east + 1j * north` of the market's centre, or 0 without coordinates."""
        latitude, longitude = self._coordinates
        return project_to_km(latitude, longitude, self.centre)

    @cached_property
    def short_distance_km(self) -> float:
        """The radius that typically contains `short_distance_neighbour_count` other listings."""
        fraction = self.constants.short_distance_neighbour_count / self.is_listed.sum()
        quantile = min(fraction, MAX_SHORT_DISTANCE_QUANTILE)
        return float(np.quantile(self._sampled_distances_km, quantile))

    @cached_property
    def long_distance_km(self) -> float:
        """The `LONG_DISTANCE_QUANTILE` of the distances between pairs of listings."""
        return float(np.quantile(self._sampled_distances_km, LONG_DISTANCE_QUANTILE))

    @cached_property
    def host_indices(self) -> np.ndarray:
        """Per listing: its host's index. A listing without a host id gets a unique index."""
        ranks = self.features.catalogue[HOST_ID].rank("dense").cast(pl.Int32) - 1
        indices = ranks.fill_null(UNKNOWN_INDEX).to_numpy()
        is_missing = indices == UNKNOWN_INDEX
        return np.where(is_missing, indices.max() + np.cumsum(is_missing), indices)

    @cached_property
    def log_host_size(self) -> np.ndarray:
        """Per listing: the logarithm of its host's listing count."""
        return np.log(np.bincount(self.host_indices)[self.host_indices], dtype=np.float32)

    @cached_property
    def first_review_day(self) -> np.ndarray:
        """Per listing: the day of its first review, or `MAX_DAY` if it has none."""
        days = np.full(self.listing_count, MAX_DAY, np.int32)
        np.minimum.at(days, self.reviews.keys, self.reviews.days)
        return days

    @cached_property
    def first_seen_day(self) -> np.ndarray:
        """Per listing: the day of its first review or event, or `MAX_DAY` if it has neither."""
        days = self.first_review_day.copy()
        np.minimum.at(days, self.event_records.listing_indices, self.event_records.days)
        return days

    @cached_property
    def opening_day(self) -> np.ndarray:
        """Per listing: the estimated day from which it was bookable, and so a valid negative."""
        days = np.where(
            self.first_review_day == MAX_DAY,
            self.as_of_day - DAYS_OPEN_WITHOUT_REVIEWS,
            self.first_review_day - DAYS_OPEN_BEFORE_FIRST_REVIEW,
        )
        events = self.event_records
        np.minimum.at(days, events.listing_indices, events.days - DAYS_OPEN_BEFORE_FIRST_EVENT)
        return days

    @cached_property
    def closing_day(self) -> np.ndarray:
        """Per listing: the day from which it is neither candidate nor negative.

        It is `MAX_DAY` if the listing is listed, and 0 if it is delisted and has no coordinates.
        """
        last_stay_days = np.zeros(self.listing_count, np.int32)
        np.maximum.at(last_stay_days, self.stay_listing_indices, self.stay_days)
        estimates = np.minimum(last_stay_days + DAYS_OPEN_AFTER_LAST_REVIEW, self.as_of_day)
        return np.where(self.is_listed, MAX_DAY, np.where(self.has_coordinates, estimates, 0))

    @cached_property
    def reviews(self) -> Timeline:
        """The dated stays, keyed by listing index."""
        return self.build_timeline(self.stay_listing_indices)

    @cached_property
    def _coordinates(self) -> np.ndarray:
        return self.features.catalogue.select(LATITUDE, LONGITUDE).cast(pl.Float64).to_numpy().T

    @cached_property
    def _sampled_distances_km(self) -> np.ndarray:
        return sample_distances(self.position_km[self.is_listed], self.constants.same_address_km)

    def _build_stay_records(self, stays: pl.DataFrame) -> InteractionRecords:
        listing_indices = self.listing_ids.get_indices(stays[LISTING_ID])
        unknown_count = np.count_nonzero(listing_indices == UNKNOWN_INDEX)
        if unknown_count:
            raise SourceError(
                f"{unknown_count} stays are at unknown listings; "
                "build features and stays from the same snapshot."
            )
        guest_indices = self.guest_ids.local.get_indices(stays[GUEST_ID])
        return InteractionRecords(stays, guest_indices, listing_indices, len(self.guest_ids))

    def _build_event_records(self, events: pl.DataFrame) -> InteractionRecords:
        listing_indices = self.listing_ids.get_indices(events[LISTING_ID])
        keep_mask = listing_indices != UNKNOWN_INDEX
        events = events.filter(keep_mask)
        kind_count = len(self.event_kinds)
        kind_indices = events[KIND].cast(pl.String).cast(pl.Enum(self.event_kinds)).to_physical()
        keys = self.guest_ids.get_indices(events[GUEST_ID]) * kind_count + kind_indices.to_numpy()
        key_count = len(self.guest_ids) * kind_count
        return InteractionRecords(events, keys, listing_indices[keep_mask], key_count)
