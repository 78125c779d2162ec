"""Point-in-time features of the return and repeat propensity models."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from revue_core.data.columns import CHECK_IN
from revue_core.features.guest_histories import GuestHistories, build_histories, count_stays_before
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.interaction_records import concat_ranges
from revue_core.features.query_context import QueryContext
from revue_core.features.seasonality import (
    BIN_COUNT,
    BINS_AHEAD,
    build_season_table,
    iter_table_periods,
    to_year_bins,
)
from revue_core.features.timeline import Timeline
from revue_core.features.trip_fit import compute_trip_fit, count_guest_months, estimate_guest_months

FeatureColumns = dict[str, np.ndarray]
DEFAULT_HORIZON_DAYS = 180
# The imputed age of the latest stay, for a guest who has none.
NO_STAY_AGE_DAYS = 3650
# A listing's repeat rate is smoothed with a pseudo-count of stays at the base rate.
REPEAT_RATE_PSEUDO_COUNT = 20
BASE_REPEAT_RATE = 0.04
# Guests also repeat a listing after a 3-star review, so the prior penalises only lower ratings.
MAX_NEGATIVE_REVIEW_STARS = 2
# Guests also book outside their usual season, at no less than this fraction of their mean rate.
MIN_SEASONAL_RATE = 0.05


@dataclass(frozen=True)
class PastStays:
    """All past stays of a batch of guests, as one segment per guest.

    Unlike `GuestHistories`, it is not truncated to the latest stays.
    """

    as_of_days: np.ndarray
    """Per guest: the day of the query. The other fields are per stay."""
    segment_ids: np.ndarray
    """The position of the stay's guest in the batch."""
    listing_indices: np.ndarray
    age_days: np.ndarray
    stars: np.ndarray
    """Centred stars, or 0 if they were not known on the guest's as-of day."""

    def __repr__(self) -> str:
        return f"PastStays(guests={len(self.as_of_days)}, stays={len(self.segment_ids)})"

    @cached_property
    def stay_counts(self) -> np.ndarray:
        """Per guest: the number of stays."""
        return np.bincount(self.segment_ids, minlength=len(self.as_of_days))

    @cached_property
    def distinct_listings(self) -> tuple[np.ndarray, np.ndarray]:
        """Per distinct pair of guest and listing, ordered by guest: the position of its latest
        stay, and its number of stays."""
        order = np.lexsort((self.age_days, self.listing_indices, self.segment_ids))
        pair_keys = (self.segment_ids[order] << 32) + self.listing_indices[order]
        pair_starts = np.flatnonzero(np.diff(pair_keys, prepend=-1))
        return order[pair_starts], np.diff(pair_starts, append=len(order))

    @cached_property
    def days_since_last_stay(self) -> np.ndarray:
        """Per guest: the age of the latest stay."""
        days = np.full(len(self.as_of_days), NO_STAY_AGE_DAYS, np.float32)
        np.minimum.at(days, self.segment_ids, self.age_days)
        return days

    def sum_per_guest(self, per_stay: np.ndarray) -> np.ndarray:
        return np.bincount(self.segment_ids, per_stay, len(self.as_of_days))

    def select_guests(self, positions: np.ndarray) -> PastStays:
        """Return the stays of the guests at `positions` in the batch."""
        starts = self.segment_ids.searchsorted(positions)
        lengths = self.segment_ids.searchsorted(positions, side="right") - starts
        stay_positions = starts.repeat(lengths) + concat_ranges(lengths)
        return PastStays(
            as_of_days=self.as_of_days[positions],
            segment_ids=np.arange(len(lengths)).repeat(lengths),
            listing_indices=self.listing_indices[stay_positions],
            age_days=self.age_days[stay_positions],
            stars=self.stars[stay_positions],
        )


def get_past_stays(
    dataset: InteractionDataset, guest_indices: np.ndarray, as_of_days: np.ndarray
) -> PastStays:
    """Return each guest's stays before their as-of day."""
    lengths = count_stays_before(dataset, guest_indices, as_of_days)
    stay_indices = dataset.guest_offsets[guest_indices].repeat(lengths) + concat_ranges(lengths)
    segment_ids = np.arange(len(guest_indices)).repeat(lengths)
    as_of_day_per_stay = as_of_days[segment_ids]
    is_rated = dataset.stay_records.rated_days[stay_indices] < as_of_day_per_stay
    return PastStays(
        as_of_days=as_of_days,
        segment_ids=segment_ids,
        listing_indices=dataset.stay_listing_indices[stay_indices],
        age_days=(as_of_day_per_stay - dataset.stay_days[stay_indices]).astype(np.float32),
        stars=dataset.stay_centred_stars[stay_indices] * is_rated,
    )


class PropensityFeatures:
    """Computes the inputs of a `PropensityModel`. Releases store the names of the features."""

    def __init__(self, dataset: InteractionDataset):
        self._dataset = dataset
        is_repeat = ~dataset.stay_is_first_visit
        self._repeat_stays = Timeline(
            dataset.stay_listing_indices[is_repeat], dataset.stay_days[is_repeat]
        )

    def compute_return_features(
        self,
        guest_indices: np.ndarray,
        as_of_days: np.ndarray,
        horizon_days: int = DEFAULT_HORIZON_DAYS,
    ) -> FeatureColumns:
        """Return per guest: recency, frequency, season, stars, and their listings' repeat rates."""
        stays = get_past_stays(self._dataset, guest_indices, as_of_days)
        histories = build_histories(self._dataset, guest_indices, as_of_days)
        events = histories.events
        is_upcoming = histories.numbers(CHECK_IN) >= as_of_days[histories.segment_ids]
        event_weights = np.exp2(events.age_days / -30)
        decayed_event_counts = np.bincount(events.segment_ids, event_weights, len(guest_indices))
        decayed_stay_counts = stays.sum_per_guest(np.exp2(stays.age_days / -365))
        stay_counts = stays.stay_counts.clip(min=1)
        # Stays within a week of the latest one belong to the same trip.
        is_earlier_trip = stays.age_days > stays.days_since_last_stay[stays.segment_ids] + 7
        is_anniversary_near = (stays.age_days > 180) & (stays.age_days < 380)
        repeat_lifts = self._compute_log_repeat_lifts(
            stays.listing_indices, stays.as_of_days[stays.segment_ids]
        )
        return {
            "constant": np.ones(len(stay_counts)),
            "time_away": np.log1p(stays.days_since_last_stay / 90),
            "stays": np.log(stay_counts),
            "no_stays": stays.stay_counts == 0,
            "recent_events": np.log1p(decayed_event_counts),
            "recent_stays": np.log(decayed_stay_counts + 0.1),
            "has_returned": stays.sum_per_guest(is_earlier_trip) > 0,
            "due_a_year_on": stays.sum_per_guest(is_anniversary_near) > 0,
            "stars": stays.sum_per_guest(stays.stars) / stay_counts,
            "loyalty": stays.sum_per_guest(repeat_lifts) / stay_counts,
            "season": np.log(
                self._compute_seasonal_rates(histories, horizon_days) + MIN_SEASONAL_RATE
            ),
            "has_upcoming_stay": np.bincount(histories.segment_ids, is_upcoming, len(histories))
            > 0,
        }

    def compute_repeat_features(
        self, stays: PastStays, context: QueryContext | None = None
    ) -> FeatureColumns:
        """Return per pair of `stays.distinct_listings`: its history, the listing's activity, and
        its fit to the trip that the guest's query gives in `context`."""
        dataset = self._dataset
        context = context or QueryContext.create_unknown(len(stays.as_of_days))
        latest_stays, pair_stay_counts = stays.distinct_listings
        segment_ids = stays.segment_ids[latest_stays]
        listing_indices = stays.listing_indices[latest_stays]
        age_days = stays.age_days[latest_stays]
        stars = stays.stars[latest_stays]
        as_of_days = stays.as_of_days[segment_ids].clip(max=dataset.as_of_day)
        reviews = dataset.reviews.before(listing_indices, as_of_days)
        trip_fits = compute_trip_fit(
            dataset, stays.as_of_days[segment_ids], context[segment_ids], listing_indices[:, None]
        )
        distinct_listing_counts = np.bincount(segment_ids)[segment_ids]
        return {
            "constant": np.ones(len(latest_stays)),
            "times": np.log(pair_stay_counts),
            "listings_known": np.log(distinct_listing_counts),
            "repeats": np.log(stays.stay_counts[segment_ids] / distinct_listing_counts),
            "time_away": np.log1p(age_days / 90),
            "is_latest": age_days <= stays.days_since_last_stay[segment_ids],
            "stars": stars,
            "rejected": stars + dataset.constants.neutral_stars <= MAX_NEGATIVE_REVIEW_STARS,
            "demand": np.log1p(reviews.total(90)),
            "days_silent": np.log1p(reviews.days_since / 30),
            "host_size": dataset.log_host_size[listing_indices],
            "loyalty": self._compute_log_repeat_lifts(listing_indices, as_of_days),
            "trip_fit": trip_fits[:, 0],
        }

    def _compute_seasonal_rates(self, histories: GuestHistories, horizon_days: int) -> np.ndarray:
        """Return each guest's booking rate in the horizon, relative to their rate over a year.

        It follows from the months in which they travel, and from when those months are booked.
        """
        month_counts = count_guest_months(self._dataset, histories)
        rates = np.empty(len(histories))
        # The days of the horizon in each bin, when it starts in bin 0.
        day_counts = np.bincount(to_year_bins(np.arange(horizon_days)), minlength=BIN_COUNT)
        bin_weights = day_counts[BINS_AHEAD] * BIN_COUNT / horizon_days
        for period, rows in iter_table_periods(self._dataset, histories.as_of_days):
            table = self._dataset.derived(build_season_table, period)
            month_rates = bin_weights @ table.booking_fractions
            guest_months = estimate_guest_months(table, month_counts[rows])
            year_bins = to_year_bins(histories.as_of_days[rows])
            rates[rows] = np.vecdot(guest_months, month_rates[year_bins])
        return rates

    def _compute_log_repeat_lifts(
        self, listing_indices: np.ndarray, as_of_days: np.ndarray
    ) -> np.ndarray:
        """Return the log ratio of each listing's smoothed repeat rate to `BASE_REPEAT_RATE`."""
        repeat_counts = self._repeat_stays.before(listing_indices, as_of_days).total()
        stay_counts = self._dataset.reviews.before(listing_indices, as_of_days).total()
        smoothed_repeats = repeat_counts / BASE_REPEAT_RATE + REPEAT_RATE_PSEUDO_COUNT
        return np.log(smoothed_repeats / (stay_counts + REPEAT_RATE_PSEUDO_COUNT))
