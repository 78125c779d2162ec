"""Listings that are excluded for individual guests, such as one that declined their request."""

from typing import NamedTuple

import numpy as np
import polars as pl

from revue_core.data import bookings
from revue_core.data.columns import DATE, GUEST_ID, LISTING_ID, OUTCOME
from revue_core.data.ids import UNKNOWN_INDEX, Id, IdMap
from revue_core.features.guest_histories import is_in_segments
from revue_core.features.interaction_records import concat_ranges
from revue_core.model.model import Model

# By the outcome of a guest's latest booking at a listing: why it is excluded for them.
OUTCOME_MESSAGES = {
    bookings.DECLINED: "The guest's request was declined there",
    bookings.NO_SHOW: "The guest did not show up there",
    bookings.CANCELLED_BY_HOST: "The host cancelled the guest's booking there",
    bookings.CANCELLED: "rules.exclude_cancelled is on, and the guest cancelled a booking there",
}


class PairExclusions(NamedTuple):
    """The excluded listings of a batch of guests, as parallel arrays."""

    segment_ids: np.ndarray
    """The ascending position of the guest in the batch."""
    listing_indices: np.ndarray

    def select_guests(self, positions: np.ndarray) -> PairExclusions:
        """Return the exclusions of the guests at `positions`, renumbered from 0."""
        if not len(self.segment_ids):
            return self
        starts = self.segment_ids.searchsorted(positions)
        stops = self.segment_ids.searchsorted(positions, side="right")
        return _gather_segments(self.listing_indices, starts, stops - starts)

    def merge(self, other: PairExclusions) -> PairExclusions:
        """Return the exclusions of both, which must be for the same guests."""
        if not (len(self.segment_ids) and len(other.segment_ids)):
            return self if len(self.segment_ids) else other
        segment_ids, listing_indices = np.hstack([self, other])
        order = segment_ids.argsort(kind="stable")
        return PairExclusions(segment_ids[order], listing_indices[order])

    def match_listings(self, listing_indices: np.ndarray) -> np.ndarray:
        """Return whether each of `listing_indices`, of shape (guests, listings), is excluded."""
        return is_in_segments(listing_indices, *self)


NO_PAIR_EXCLUSIONS = PairExclusions(np.zeros(0, np.int64), np.zeros(0, np.int64))


class ExclusionTable:
    """Excluded pairs by guest id, since a guest whose only booking was declined has no index.

    Args:
        pairs: The columns `guest_id` and `listing_id`, which may be categorical. Unknown
            listings are ignored.
        listing_ids: The catalogue's ids.
    """

    def __init__(self, pairs: pl.DataFrame, listing_ids: IdMap):
        self._guest_ids = IdMap(_to_plain_ids(pairs[GUEST_ID].unique()).sort())
        guest_indices = _map_ids(pairs[GUEST_ID], self._guest_ids)
        listing_indices = _map_ids(pairs[LISTING_ID], listing_ids)
        is_known = listing_indices != UNKNOWN_INDEX
        guest_indices = guest_indices[is_known]
        self._listing_indices = listing_indices[is_known][guest_indices.argsort(kind="stable")]
        # The last segment is empty, for `UNKNOWN_INDEX`.
        self._lengths = np.bincount(guest_indices, minlength=len(self._guest_ids) + 1)
        self._starts = self._lengths.cumsum() - self._lengths

    def look_up(self, guest_ids: pl.Series) -> PairExclusions:
        indices = self._guest_ids.get_indices(guest_ids)
        lengths = self._lengths[indices]
        if not lengths.any():
            return NO_PAIR_EXCLUSIONS
        return _gather_segments(self._listing_indices, self._starts[indices], lengths)


def select_latest_non_stays(stays: pl.DataFrame, non_stays: pl.DataFrame) -> pl.DataFrame:
    """Return `Model.non_stays`, given all stays and `History.non_stays`.

    A stay on the same day or later supersedes a non-stay. An inquiry supersedes nothing.
    """
    non_stays = non_stays.filter(pl.col(OUTCOME).is_in(list(OUTCOME_MESSAGES)))
    if non_stays.is_empty():
        return bookings.create_empty_non_stays()
    key = [GUEST_ID, LISTING_ID]
    rows = bookings.list_bookings(stays.select(*key, DATE), non_stays).select(*key, DATE, OUTCOME)
    # On one day, the outcome that sorts last counts: a stay, and a guest's cancellation least.
    latest_rows = rows.sort(*key, DATE, OUTCOME).unique(key, keep="last", maintain_order=True)
    return latest_rows.remove(outcome=bookings.STAY)


def select_excluded_pairs(model: Model) -> pl.DataFrame:
    """Return the rows of `model.non_stays` whose listing is not to be recommended to their guest.

    A guest who cancels has usually changed their plans, and may still want the listing.
    """
    if model.rules.exclude_cancelled:
        return model.non_stays
    return model.non_stays.remove(outcome=bookings.CANCELLED)


def describe_exclusion(model: Model, guest_id: Id, listing_id: Id) -> dict[str, str]:
    """Return a sentence by outcome if the pair is excluded, and otherwise an empty dict."""
    rows = select_excluded_pairs(model).filter(
        pl.col(GUEST_ID).cast(pl.String) == str(guest_id),
        pl.col(LISTING_ID).cast(pl.String) == str(listing_id),
    )
    return {
        outcome: OUTCOME_MESSAGES[outcome] + (f" (booking of {day})." if day else ".")
        for outcome, day in rows.select(OUTCOME, DATE).iter_rows()
    }


def _map_ids(ids: pl.Series, id_map: IdMap) -> np.ndarray:
    """Look up each distinct id once, since a log of exports has far more rows than ids."""
    distinct_ids = ids.unique()
    indices = id_map.get_indices(_to_plain_ids(distinct_ids))
    return ids.replace_strict(distinct_ids, indices, return_dtype=pl.Int32).to_numpy()


def _to_plain_ids(ids: pl.Series) -> pl.Series:
    return ids.cast(pl.Int64 if ids.dtype.is_integer() else pl.String)


def _gather_segments(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> PairExclusions:
    positions = starts.repeat(lengths) + concat_ranges(lengths)
    return PairExclusions(
        np.arange(len(lengths)).repeat(lengths), values[positions].astype(np.int64)
    )
