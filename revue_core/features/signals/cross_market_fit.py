"""The signal `elsewhere`: a listing's similarity to the guest's cross-market stays."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from revue_core.data.columns import ACCOMMODATES, MARKET, PRICE, PROPERTY_TYPE
from revue_core.data.ids import UNKNOWN_INDEX
from revue_core.features.cross_market import (
    TEXT_HASH_BITS,
    build_portable_attributes,
    compute_cross_market_weights,
)
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.reason_types import Reason
from revue_core.features.signals.protocol import (
    ALL_ZERO,
    Features,
    Pairs,
    Reasons,
    find_segment_maxima,
    is_citable_stay,
)

# Every feature, in the order that `_compare_with_stays` stacks them.
START_WEIGHTS = {
    "elsewhere_host": 2.0,
    "elsewhere_room_type": 0.7,
    "elsewhere_property_type": 0.3,
    "elsewhere_price_gap": -0.5,
    "elsewhere_size_gap": -0.5,
    "elsewhere_text": 1.0,
}
SAME_HOST_INDEX = 0
# Thresholds for reasons. The gap between two prices or sizes is in standard deviations.
MAX_SIMILAR_GAP = 0.6
MIN_TEXT_SIMILARITY = 0.2


@dataclass(frozen=True)
class CrossMarketSignal:
    """Compares host, room and property type, within-market price level, size and text."""

    version: ClassVar[int] = 1
    start_weights: ClassVar[dict[str, float]] = START_WEIGHTS

    def features(self, pairs: Pairs) -> Features:
        stays = pairs.histories.elsewhere
        if not len(stays.record_indices):
            return dict.fromkeys(START_WEIGHTS, ALL_ZERO).items()
        per_stay_features = _compare_with_stays(pairs)
        is_disliked = stays.given_stars[:, None] < pairs.city.constants.dislike_threshold_stars
        per_stay_features[:, SAME_HOST_INDEX] *= ~is_disliked
        weights = compute_cross_market_weights(pairs.city, pairs.histories)
        pooled_features = stays.pool_weighted(weights, np.nan_to_num(per_stay_features))
        return zip(START_WEIGHTS, pooled_features.transpose(1, 0, 2), strict=True)

    def reasons(self, pairs: Pairs) -> Reasons:
        stays = pairs.histories.elsewhere
        if not len(stays.record_indices):
            return
        feature_arrays = _compare_with_stays(pairs).transpose(1, 0, 2)
        same_host, same_room_type, same_property_type, price_gap, size_gap, text_similarity = (
            feature_arrays
        )
        # The features impute a missing price or size, which a reason must not state as a fact.
        candidates = pairs.rows[stays.segment_ids]
        has_price, has_size, has_property_type = pairs.city.derived(_get_known_masks)[:, candidates]
        is_same_kind = (same_room_type > 0) & ((same_property_type > 0) | ~has_property_type)
        is_similar_room = is_same_kind & has_size & (size_gap < MAX_SIMILAR_GAP)
        is_similar_price = has_price & (price_gap < MAX_SIMILAR_GAP)
        is_similar_text = text_similarity > MIN_TEXT_SIMILARITY
        is_citable = is_citable_stay(pairs.city, stays)[:, None]
        markets = stays.records.frame[MARKET][stays.record_indices].to_numpy()
        market_titles = np.array([_format_market_title(market) for market in markets])
        for code, prefix, is_match in (
            ("same_host_elsewhere", "same host as", same_host > 0),
            ("alike_elsewhere", "in kind and size, much like", is_similar_room),
            ("price_level_elsewhere", "at the same price level as", is_similar_price),
            ("similar_text_elsewhere", "described much like", is_similar_text),
        ):
            positions, has_match = find_segment_maxima(stays, is_match & is_citable)
            values = {"market": markets[positions], "market_title": market_titles[positions]}
            yield Reason(code, prefix + " your stay in {market_title}", has_match > 0, values)


def _format_market_title(market: str) -> str:
    """Convert a market's name to text for a guest: `new-york` becomes `New York`."""
    words = market.replace("-", " ").replace("_", " ")
    return words.title() if words.islower() else words


def _get_known_masks(dataset: InteractionDataset) -> np.ndarray:
    """Return masks of the listings with a price, with a capacity, and with a property type."""
    columns = pl.col(PRICE, ACCOMMODATES, PROPERTY_TYPE)
    return dataset.features.catalogue.select(columns.is_not_null()).to_numpy().T


def _compare_with_stays(pairs: Pairs) -> np.ndarray:
    """Return features of shape (cross-market stays, features, candidates), NaN where missing."""
    local, cross_market = pairs.city.derived(build_portable_attributes)
    stays = pairs.histories.elsewhere
    candidates = pairs.rows[stays.segment_ids]
    record_indices = stays.record_indices[:, None]

    stay_hosts = cross_market.host_codes[record_indices]
    same_host = (local.host_codes[candidates] == stay_hosts) & (stay_hosts != UNKNOWN_INDEX)
    stay_codes = cross_market.category_codes[record_indices]
    same_category = (local.category_codes[candidates] == stay_codes) & (stay_codes != UNKNOWN_INDEX)
    same_room_type, same_property_type = same_category[..., 0], same_category[..., 1]

    differences = local.numeric_features[candidates] - cross_market.numeric_features[record_indices]
    price_gap, capacity_gap, bedroom_gap = np.abs(differences).transpose(2, 0, 1)
    # The mean of the two gaps, ignoring a NaN.
    size_gap = np.fmin(capacity_gap, bedroom_gap) / 2 + np.fmax(capacity_gap, bedroom_gap) / 2

    differing_bits = local.text_hashes[candidates] ^ cross_market.text_hashes[record_indices]
    hamming_distances = np.bitwise_count(differing_bits).sum(axis=2)
    bit_count = min(pairs.city.features.search_vectors.shape[1], TEXT_HASH_BITS)
    is_comparable = (
        local.has_comparable_text[candidates] & cross_market.has_comparable_text[record_indices]
    )
    text_similarity = (1 - 2 * hamming_distances / bit_count) * is_comparable

    features = same_host, same_room_type, same_property_type, price_gap, size_gap, text_similarity
    return np.stack(features, axis=1, dtype=np.float32)
