"""Cluster the near-duplicate rooms of one building, which would otherwise fill a list."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from revue_core.data import columns as c
from revue_core.features.guest_histories import GuestHistories, is_in_segments
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.serving.ranked_lists import GroupCap

# The minimum number of attributes with data, out of price, room type and size.
MIN_COMPARED_ATTRIBUTES = 2


def group_identical_rooms(dataset: InteractionDataset) -> np.ndarray:
    """Return each listing's group id, which is the index of the group's first listing.

    A group's listings have the same host, room type and size, and are close to its first listing
    in price and location.
    """
    catalogue = dataset.features.catalogue.with_columns(pl.Series(c.HOST_ID, dataset.host_indices))
    block_columns = (c.HOST_ID, c.ROOM_TYPE, c.ACCOMMODATES, c.BEDROOMS)
    first_index = pl.col("index").first().over(block_columns)
    block_ids = catalogue.with_row_index().select(first_index).to_series().to_numpy()
    log_prices = catalogue[c.PRICE].log1p().to_numpy()
    positions = dataset.position_km
    max_log_price_gap = np.log(dataset.constants.duplicate_price_ratio)
    max_distance_km = dataset.constants.duplicate_radius_km

    group_ids = np.arange(dataset.listing_count)
    is_comparable = _get_comparable_mask(catalogue, dataset.is_listed)
    unassigned = np.flatnonzero(dataset.is_listed & is_comparable)
    unassigned = unassigned[np.argsort(block_ids[unassigned], kind="stable")]
    # Leader clustering: in each round, the first unassigned listing of every block starts a group.
    while len(unassigned):
        block_starts = np.flatnonzero(np.diff(block_ids[unassigned].astype(np.int64), prepend=-1))
        leaders = unassigned[block_starts].repeat(np.diff(block_starts, append=len(unassigned)))
        # In a market without prices, the comparison with NaN is false and separates no rooms.
        is_distinct = np.abs(log_prices[unassigned] - log_prices[leaders]) > max_log_price_gap
        is_distinct |= np.abs(positions[unassigned] - positions[leaders]) > max_distance_km
        group_ids[unassigned[~is_distinct]] = leaders[~is_distinct]
        unassigned = unassigned[is_distinct]
    return group_ids


def personalise_caps(
    caps: Sequence[GroupCap], dataset: InteractionDataset, histories: GuestHistories, paged: bool
) -> list[GroupCap]:
    """Relax the soft cap on identical rooms for lists that predict a guest's next stay.

    Many guests return to another room of a building that they know.

    Args:
        caps: A resolved filter's caps.
        dataset: The release's dataset, whose constants hold the limits.
        histories: The guests, by query index. They know the hosts of their stays and events.
        paged: Whether the limit may apply per page, if there is no other cap.
    """
    constants = dataset.constants
    host_indices = dataset.host_indices

    def get_max_counts(query_indices: np.ndarray, listing_indices: np.ndarray) -> np.ndarray:
        guests = histories.take(query_indices)
        is_known_host = is_in_segments(
            host_indices[listing_indices],
            np.append(guests.segment_ids, guests.events.segment_ids),
            host_indices[np.append(guests.listing_indices, guests.events.listing_indices)],
        )
        return constants.max_duplicates_per_list + constants.extra_known_duplicates * is_known_host

    page_size = constants.duplicate_page_size if paged and len(caps) == 1 else 0
    return [
        cap._replace(get_max_counts=get_max_counts, page_size=page_size) if cap.is_soft else cap
        for cap in caps
    ]


def _get_comparable_mask(catalogue: pl.DataFrame, is_listed: np.ndarray) -> np.ndarray:
    """Return a mask of the listings that have every attribute for which the market has data."""
    is_known = catalogue.select(
        pl.col(c.PRICE, c.ROOM_TYPE).is_not_null(),
        pl.any_horizontal(pl.col(c.ACCOMMODATES, c.BEDROOMS).is_not_null()),
    ).to_numpy()
    is_recorded = is_known[is_listed].any(axis=0)
    return is_known[:, is_recorded].all(axis=1) & (is_recorded.sum() >= MIN_COMPARED_ATTRIBUTES)
