"""The thresholds at which a reason is true and worth stating, shared by all kinds of result."""

import numpy as np
import polars as pl

from revue_core.data.columns import ACCOMMODATES, PRICE, PROPERTY_TYPE, ROOM_TYPE
from revue_core.features.interaction_dataset import InteractionDataset

# "Near" is a third of the market's long distance, within these bounds. The upper one matters to
# an operator whose regions are hundreds of kilometres apart.
MIN_NEAR_KM = 1.0
MAX_NEAR_KM = 25.0
MAX_CAPACITY_RATIO = 1.5
MAX_PRICE_RATIO = 2.0
MIN_TEXT_COSINE = 0.7
RECENT_WINDOW_DAYS = 90
# A listing is in demand from this quantile of recent stays, among the listings that had any.
IN_DEMAND_QUANTILE = 0.75
MIN_IN_DEMAND_STAYS = 3


def compute_near_km(dataset: InteractionDataset, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the distance between listings that are near each other, and infinity otherwise.

    `left` and `right` are listing indices that broadcast together, here and below.
    """
    km = np.abs(dataset.position_km[left] - dataset.position_km[right])
    max_km = min(max(dataset.long_distance_km / 3, MIN_NEAR_KM), MAX_NEAR_KM)
    is_near = (km <= max_km) & dataset.has_coordinates[left] & dataset.has_coordinates[right]
    return np.where(is_near, km, np.inf)


def is_alike(dataset: InteractionDataset, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Whether listings have the same known kind, a similar known size, and no large price gap."""
    kinds, log_capacities, log_prices = dataset.derived(_encode_attributes)
    tolerance = 1e-6
    capacity_gaps = np.abs(log_capacities[left] - log_capacities[right])
    price_gaps = np.abs(log_prices[left] - log_prices[right])
    return (
        (kinds[left] == kinds[right])
        & (capacity_gaps <= np.log(MAX_CAPACITY_RATIO) + tolerance)
        & ~(price_gaps > np.log(MAX_PRICE_RATIO))
    )


def has_similar_text(
    dataset: InteractionDataset, left: np.ndarray, right: np.ndarray
) -> np.ndarray:
    """Whether listings' text embeddings are close. A listing without text is similar to none."""
    vectors = dataset.features.search_vectors
    cosines = np.vecdot(vectors[left].astype(np.float32), vectors[right].astype(np.float32))
    return cosines >= MIN_TEXT_COSINE


def count_in_demand_stays(dataset: InteractionDataset) -> np.ndarray:
    """Count each listing's stays in the last `RECENT_WINDOW_DAYS`, or 0 if it is not in demand."""
    is_recent = dataset.reviews.days >= dataset.as_of_day - RECENT_WINDOW_DAYS
    counts = np.bincount(dataset.reviews.keys[is_recent], minlength=dataset.listing_count)
    threshold = np.quantile(counts[counts > 0], IN_DEMAND_QUANTILE) if counts.any() else 0
    return counts * (counts >= max(threshold, MIN_IN_DEMAND_STAYS))


def _encode_attributes(dataset: InteractionDataset) -> np.ndarray:
    """Return rows of kind codes, log capacities and log prices. NaN is a missing value."""
    kind = pl.concat_str(ROOM_TYPE, PROPERTY_TYPE, separator="\n", ignore_nulls=True)
    attributes = dataset.features.catalogue.select(
        kind.replace("", None).rank("dense").cast(pl.Float64),
        pl.col(ACCOMMODATES, PRICE).cast(pl.Float64).log().replace(-np.inf, None),
    )
    return attributes.to_numpy().T
