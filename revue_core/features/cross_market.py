"""Cross-market stays, described by the attributes that are comparable between markets.

These portable attributes are the host, room and property type, size, price level and text.
"""

import numpy as np
import polars as pl

from revue_core.common.serialization import compute_digest
from revue_core.data.columns import (
    ACCOMMODATES,
    BEDROOMS,
    CHECK_OUT,
    DATE,
    GUEST_ID,
    HOST_ID,
    LATITUDE,
    LISTING_ID,
    MARKET,
    PLACEHOLDER,
    PRICE,
    PRICE_PAID,
    PROPERTY_TYPE,
    ROOM_TYPE,
    STARS,
)
from revue_core.data.ids import UNKNOWN_INDEX
from revue_core.features.feature_encoding import MAX_Z_SCORE
from revue_core.features.guest_histories import GuestHistories, compute_recency_weights
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import ListingFeatures

# Stored columns of the cross-market stays.
PRICE_LEVEL = "price_level"
ENCODER_DIGEST = "encoder"
TEXT_HASH = "text"

CATEGORY_COLUMNS = (ROOM_TYPE, PROPERTY_TYPE)
SIZE_COLUMNS = (ACCOMMODATES, BEDROOMS)
# The typical standard deviation of log(1 + size) within a market.
LOG_SIZE_STD = 0.4
# A text is stored as the sign bits of its embedding, whose Hamming similarity tracks the cosine.
TEXT_HASH_BITS = 384

# Parameters of `compute_cross_market_scores`.
ONE_HOT_CATEGORY_COUNT = 8
RADIANS_PER_STD = 0.9
VECTOR_SCALE = 0.75
SAME_HOST_SCORE = 1.5


def build_cross_market_stays(
    features: ListingFeatures, stays: pl.DataFrame, market: str
) -> pl.DataFrame:
    """Describe a market's stays for use in other markets. The schema is the same for all markets.

    Args:
        features: The market's listings.
        stays: The market's stays. Rows with a placeholder id or no coordinates are dropped.
        market: The market's name, for explanations.
    """
    optional_schema = {PLACEHOLDER: pl.Boolean, CHECK_OUT: pl.Date, PRICE_PAID: pl.Float64}
    stays = pl.concat([stays, pl.DataFrame(schema=optional_schema)], how="diagonal_relaxed")
    # Sorted by listing, the attributes repeat in runs, which compress well on disk.
    stays = stays.filter(pl.col(PLACEHOLDER).ne_missing(True)).sort(LISTING_ID, DATE, GUEST_ID)
    listing_indices = features.listing_ids.get_indices(stays[LISTING_ID])
    paid_price_levels = _compute_price_levels(features, stays[PRICE_PAID])
    portable_stays = _build_portable_listings(features)[listing_indices].with_columns(
        stays[GUEST_ID].cast(pl.String),
        stays[DATE],
        stays[CHECK_OUT],
        stays[STARS].cast(pl.Float32),
        pl.lit(market).alias(MARKET),
        pl.coalesce(paid_price_levels, PRICE_LEVEL).alias(PRICE_LEVEL),
    )
    return portable_stays.filter(features.catalogue[LATITUDE].is_not_null()[listing_indices])


class PortableAttributes:
    """Portable attributes as arrays, encoded with the local market's vocabularies.

    Args:
        frame: The portable attributes of listings or stays, from any market.
        local_listings: The source of the vocabularies. Other values become `UNKNOWN_INDEX`.
    """

    def __init__(self, frame: pl.DataFrame, local_listings: pl.DataFrame):
        def encode_column(name: str) -> np.ndarray:
            return _encode_by_frequency(frame[name], local_listings[name])

        self.category_codes = np.column_stack([encode_column(name) for name in CATEGORY_COLUMNS])
        self.host_codes = encode_column(HOST_ID)
        sizes = pl.col(SIZE_COLUMNS).log1p() / LOG_SIZE_STD
        self.numeric_features = frame.select(PRICE_LEVEL, sizes).to_numpy()
        """The price level and `SIZE_COLUMNS`, in standard deviations. NaN if a market lacks one."""
        self.text_hashes = frame[TEXT_HASH].to_numpy()
        self.has_comparable_text = encode_column(ENCODER_DIGEST) != UNKNOWN_INDEX
        """Whether the row has a text embedding from the local market's encoder."""


def build_portable_attributes(
    dataset: InteractionDataset,
) -> tuple[PortableAttributes, PortableAttributes]:
    """Build the attributes of the local listings, and of `dataset.cross_market_records`.

    Call it through `dataset.derived`, which caches the result.
    """
    local_listings = _build_portable_listings(dataset.features)
    return (
        PortableAttributes(local_listings, local_listings),
        PortableAttributes(dataset.cross_market_records.frame, local_listings),
    )


def compute_cross_market_weights(
    dataset: InteractionDataset, histories: GuestHistories
) -> np.ndarray:
    """Return each cross-market stay's recency weight, normalised over all of the guest's stays."""
    stays = histories.elsewhere
    weights = compute_recency_weights(dataset, stays)
    local_weights = compute_recency_weights(dataset, histories)
    totals = stays.pool_weighted(weights, np.ones_like(weights))
    totals += histories.pool_weighted(local_weights, np.ones(len(local_weights), np.float32))
    return weights / totals[stays.segment_ids]


def compute_cross_market_scores(
    dataset: InteractionDataset, histories: GuestHistories
) -> np.ndarray:
    """Score every local listing by its similarity to each guest's cross-market stays.

    Returns:
        Approximate log odds, of shape (guests, listings).
    """
    stays = histories.elsewhere
    if not len(stays.record_indices):
        return np.zeros((len(histories), dataset.listing_count), np.float32)
    local, cross_market = dataset.derived(build_portable_attributes)
    weights = compute_cross_market_weights(dataset, histories)
    stay_vectors = _encode_attributes(cross_market, stays.record_indices)
    guest_vectors = stays.pool_weighted(weights, stay_vectors)
    scores = guest_vectors @ dataset.derived(_encode_local_listings).T

    host_codes = cross_market.host_codes[stays.record_indices]
    # The extra last column is for `UNKNOWN_INDEX`, and is always False.
    is_known_host = np.zeros((len(histories), local.host_codes.max() + 2), bool)
    is_known_host[stays.segment_ids, host_codes] = host_codes != UNKNOWN_INDEX
    return scores + np.float32(SAME_HOST_SCORE) * is_known_host[:, local.host_codes]


def _build_portable_listings(features: ListingFeatures) -> pl.DataFrame:
    vectors = features.search_vectors[:, :TEXT_HASH_BITS]
    has_text = np.asarray(vectors.any(axis=1))
    # Centring removes the market-specific component, such as place names and local phrasing.
    mean = vectors.sum(axis=0, dtype=np.float32) / np.maximum(has_text.sum(), 1)
    sign_bits = np.pad(vectors > mean, ((0, 0), (0, TEXT_HASH_BITS - vectors.shape[1])))
    encoder_digest = compute_digest({"graph": np.frombuffer(features.encoder.graph, np.uint8)})
    sizes = pl.col(SIZE_COLUMNS).cast(pl.Float32).clip(lower_bound=0)
    return features.catalogue.select(
        pl.col(HOST_ID, *CATEGORY_COLUMNS).cast(pl.String),
        sizes.fill_null(sizes.median()),
        _compute_price_levels(features, features.catalogue[PRICE]).alias(PRICE_LEVEL),
        pl.when(pl.Series(has_text)).then(pl.lit(encoder_digest)).alias(ENCODER_DIGEST),
        pl.Series(TEXT_HASH, np.packbits(sign_bits, axis=1).view(np.uint64)),
    ).with_columns(pl.col(PRICE_LEVEL).fill_null(pl.col(PRICE_LEVEL).median()))


def _compute_price_levels(features: ListingFeatures, prices: pl.Series) -> pl.Series:
    """Return the within-market z-scores of log `prices`, which are currency-independent."""
    log_prices = features.catalogue[PRICE].filter(features.is_listed).cast(pl.Float64).log()
    mean, std = log_prices.to_frame().select(mean=pl.first().mean(), std=pl.first().std()).row(0)
    if mean is None:
        mean = np.nan
    centred_log_prices = (prices.cast(pl.Float64).log() - mean).fill_nan(None)
    return (centred_log_prices / (std or 1)).clip(-MAX_Z_SCORE, MAX_Z_SCORE).cast(pl.Float32)


def _encode_by_frequency(values: pl.Series, local_values: pl.Series) -> np.ndarray:
    """Encode each value as its frequency rank in `local_values`, or as `UNKNOWN_INDEX`."""
    counts = local_values.drop_nulls().to_frame("value").group_by("value").len()
    vocabulary = counts.sort("len", "value", descending=True)["value"]
    codes = values.cast(pl.Enum(vocabulary), strict=False).to_physical()
    return codes.cast(pl.Int32).fill_null(UNKNOWN_INDEX).to_numpy()


def _encode_attributes(attributes: PortableAttributes, indices: np.ndarray) -> np.ndarray:
    """Concatenate Fourier features of the numeric attributes and one-hot categories.

    The dot product of two vectors counts equal categories, and falls with each numeric difference.
    """
    phases = RADIANS_PER_STD * attributes.numeric_features[indices]
    one_hot = attributes.category_codes[indices, :, None] == np.arange(ONE_HOT_CATEGORY_COUNT)
    blocks = np.cos(phases), np.sin(phases), one_hot.reshape(len(indices), -1)
    return VECTOR_SCALE * np.nan_to_num(np.hstack(blocks, dtype=np.float32))


def _encode_local_listings(dataset: InteractionDataset) -> np.ndarray:
    local, _ = dataset.derived(build_portable_attributes)
    return _encode_attributes(local, np.arange(dataset.listing_count))
