"""The signal `bookings`: a listing's capacity and price against the guest's earlier bookings."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from revue_core.data.columns import ACCOMMODATES, PARTY_SIZE, PRICE, PRICE_PAID
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_types import Reason
from revue_core.features.signals.protocol import Features, Pairs, Reasons
from revue_core.features.trip_fit import get_stay_columns

# The log ratio of capacity to party size below which a listing is too small: 0, with tolerance.
MIN_CAPACITY_LOG_RATIO = -1e-3
# Thresholds for reasons: a capacity of up to 1.5 times the party, and a price within about 20%.
MAX_CAPACITY_LOG_RATIO = 0.41
MAX_PRICE_LOG_RATIO = 0.2
PARTY_REASON_TEMPLATE = "the right size for a party of {party_size}"


@dataclass(frozen=True)
class BookingFitSignal:
    """Log ratios of capacity to party size, and of price to price paid.

    Booking values are more informative than the earlier listings' capacity and price, so their
    initial weights are larger. A source without these columns gets no features.
    """

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = {
        "too_small": -1.0,
        "party_gap": -0.5,
        "paid_gap": -1.0,
    }
    max_log_ratio: float = 2.0

    def features(self, pairs: Pairs) -> Features:
        stay_columns = pairs.city.derived(get_stay_columns)
        pool_weighted = pairs.histories.pool_weighted
        if PARTY_SIZE in stay_columns:
            log_ratios, weights = self._compare_observed(pairs, ACCOMMODATES, PARTY_SIZE)
            yield "too_small", pool_weighted(weights, log_ratios < MIN_CAPACITY_LOG_RATIO)
            yield "party_gap", pool_weighted(weights, np.abs(log_ratios))
        if PRICE_PAID in stay_columns:
            log_ratios, weights = self._compare_observed(pairs, PRICE, PRICE_PAID)
            yield "paid_gap", pool_weighted(weights, np.abs(log_ratios))
            yield "dearer", pool_weighted(weights, np.maximum(log_ratios, 0))

    def reasons(self, pairs: Pairs) -> Reasons:
        price_ratios = _compute_log_ratios(pairs, PRICE, PRICE_PAID)
        stay, is_similar = pairs.best_stay(np.abs(price_ratios) < MAX_PRICE_LOG_RATIO)
        yield Reason("usual_price", "about what you paid for {stay}", is_similar > 0, stay=stay)

        capacity_ratios = _compute_log_ratios(pairs, ACCOMMODATES, PARTY_SIZE)
        stay, best_fit = pairs.best_stay(is_right_size(capacity_ratios))
        fits_party = (best_fit > 0) & _lacks_party(pairs)
        if fits_party.any():
            party_sizes = np.nan_to_num(pairs.histories.numbers(PARTY_SIZE)[stay]).astype(np.int64)
            values = {"party_size": party_sizes}
            yield Reason("fits_party", PARTY_REASON_TEMPLATE, fits_party, values, stay)

    def _compare_observed(
        self, pairs: Pairs, listing_column: str, stay_column: str
    ) -> tuple[np.ndarray, np.ndarray]:
        stay_log_values = _compute_log(pairs.histories.numbers(stay_column))
        return self._compare_values(pairs, listing_column, stay_log_values)

    def _compare_values(
        self, pairs: Pairs, listing_column: str, stay_log_values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compare the candidates' `listing_column` with a value per stay.

        Returns:
            Clipped log ratios of shape (stays, candidates), and the stays' recency weights,
            normalised over the stays whose value is not NaN.
        """
        histories = pairs.histories
        listing_log_values = pairs.city.derived(compute_log_column, listing_column)
        log_ratios = listing_log_values.take(pairs.candidates) - stay_log_values[:, None]
        log_ratios = np.clip(log_ratios, -self.max_log_ratio, self.max_log_ratio)
        # A listing with a missing value must not score as an exact match.
        log_ratios[np.isnan(log_ratios)] = self.max_log_ratio / 4
        weights = histories.normalise_weights(histories.weights * ~np.isnan(stay_log_values))
        return log_ratios, weights


@dataclass(frozen=True)
class ImputedBookingFitSignal(BookingFitSignal):
    """Imputes a missing price paid or party size with the price or capacity of the stay's listing.

    The inputs correlate strongly, so the ranker learns only the sum of this signal's weights and
    `AttributeSimilaritySignal`'s. Imputing zero would leave only the latter in the score.
    """

    version: ClassVar[int] = 2
    weight_signs: ClassVar[dict[str, int]] = {"*": -1}

    def features(self, pairs: Pairs) -> Features:
        stay_columns = pairs.city.derived(get_stay_columns)
        pool_weighted = pairs.histories.pool_weighted
        if PARTY_SIZE in stay_columns:
            # Not imputed: a smaller listing than the earlier one may still fit `party_size`.
            log_ratios, weights = self._compare_observed(pairs, ACCOMMODATES, PARTY_SIZE)
            yield "too_small", pool_weighted(weights, log_ratios < MIN_CAPACITY_LOG_RATIO)
            log_ratios, weights = self._compare_imputed(pairs, ACCOMMODATES, PARTY_SIZE)
            yield "party_gap", pool_weighted(weights, np.abs(log_ratios))
        if PRICE_PAID in stay_columns:
            log_ratios, weights = self._compare_imputed(pairs, PRICE, PRICE_PAID)
            yield "paid_gap", pool_weighted(weights, np.abs(log_ratios))
            yield "dearer", pool_weighted(weights, np.maximum(log_ratios, 0))

    def _compare_imputed(
        self, pairs: Pairs, listing_column: str, stay_column: str
    ) -> tuple[np.ndarray, np.ndarray]:
        stay_logs = _compute_log(pairs.histories.numbers(stay_column))
        listing_log_values = pairs.city.derived(compute_log_column, listing_column)
        fallback_logs = listing_log_values.take(pairs.histories.listing_indices)
        imputed_logs = np.where(np.isnan(stay_logs), fallback_logs, stay_logs)
        return self._compare_values(pairs, listing_column, imputed_logs)


@dataclass(frozen=True)
class UnknownPartyBookingFitSignal(ImputedBookingFitSignal):
    """Ignores the party sizes of earlier bookings if the query gives its own."""

    version: ClassVar[int] = 3

    def features(self, pairs: Pairs) -> Features:
        for name, values in super().features(pairs):
            is_party_feature = name in ("too_small", "party_gap")
            yield name, values * _lacks_party(pairs) if is_party_feature else values


def is_right_size(log_ratios: np.ndarray) -> np.ndarray:
    """Whether each log ratio of capacity to party size justifies the reason `fits_party`."""
    return (log_ratios > MIN_CAPACITY_LOG_RATIO) & (log_ratios < MAX_CAPACITY_LOG_RATIO)


def _lacks_party(pairs: Pairs) -> np.ndarray:
    """Return a mask of the queries without a party size, of shape (guests, 1)."""
    return np.isnan(pairs.histories.context.party_sizes)[:, None]


def _compute_log_ratios(pairs: Pairs, listing_column: str, stay_column: str) -> np.ndarray:
    """Return `log(listing_column / stay_column)` or NaN, of shape (stays, candidates)."""
    stay_log_values = _compute_log(pairs.histories.numbers(stay_column))
    listing_log_values = pairs.city.derived(compute_log_column, listing_column)
    return listing_log_values.take(pairs.candidates) - stay_log_values[:, None]


def compute_log_column(dataset: InteractionDataset, column: str) -> np.ndarray:
    values = dataset.features.catalogue[column].cast(float).to_numpy()
    return _compute_log(values.astype(np.float32))


def _compute_log(values: np.ndarray) -> np.ndarray:
    """Return the logarithm of positive values, and NaN for the others."""
    return np.log(np.where(values > 0, values, np.float32(np.nan)))
