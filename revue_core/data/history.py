"""Accumulate stays across snapshots, retaining those that the newest one does not cover."""

from dataclasses import dataclass, field

import polars as pl

from revue_core.data.bookings import (
    concat_bookings,
    create_empty_non_stays,
    drop_null_columns,
    has_version_in,
    list_bookings,
)
from revue_core.data.columns import (
    AMENITIES,
    BOOKABLE,
    BOOKING_COLUMNS,
    BOOKING_ID,
    BOOKING_RECORD_COLUMNS,
    COMMENTS,
    DATE,
    GUEST_ID,
    HOST_ID,
    LISTED,
    LISTING_ID,
    STARS,
)
from revue_core.data.ids import unify_id_dtype
from revue_core.data.merging.booking_updates import merge_non_stays, select_outdated_versions
from revue_core.data.merging.export_coverage import (
    ROW_INDEX,
    START_DATE,
    infer_coverage,
    is_late_outlier,
    select_stay_keys,
    subtract_stays,
)
from revue_core.data.merging.rekeying import (
    map_guest_ids,
    map_listing_ids,
    match_except_id,
    replace_ids,
    require_stable_guest_ids,
)
from revue_core.data.readers.rejection import NOT_A_STAY
from revue_core.data.splits import GUEST_LISTING_KEY
from revue_core.data.stays import sort_chronologically
from revue_core.ingest.contract import REASON
from revue_core.ingest.dates import AmbiguousDatesError, parse_dates


@dataclass(frozen=True)
class History:
    """The newest source's tables, with the earlier stays that it does not cover."""

    listings: pl.DataFrame
    """`listed` is False for a listing that is not in the newest listings table."""
    reviews: pl.DataFrame
    non_stays: pl.DataFrame = field(default_factory=create_empty_non_stays)
    """The bookings that are not stays, with the `outcome` of each."""

    def __repr__(self) -> str:
        return f"History({len(self.listings):,} listings, {len(self.reviews):,} reviews)"

    @property
    def bookings(self) -> pl.DataFrame:
        """The latest version of each booking, whether a stay or not, with its `outcome`."""
        return list_bookings(self.reviews, self.non_stays)

    @property
    def unlisted_stay_count(self) -> int:
        """The number of stays at listings that are not in the newest listings table."""
        unlisted_listings = self.listings.filter(~pl.col(LISTED))
        return len(self.reviews.filter(_has_id_in(LISTING_ID, unlisted_listings)))


def has_common_listings(earlier: History, listings: pl.DataFrame) -> bool:
    """Return whether `earlier` and `listings` share an id, and so are the same market."""
    return not listings.filter(_has_id_in(LISTING_ID, earlier.listings)).is_empty()


def with_history(
    earlier: History | None,
    listings: pl.DataFrame,
    reviews: pl.DataFrame,
    rejected_rows: pl.DataFrame | None = None,
    non_stays: pl.DataFrame | None = None,
) -> History:
    """Merge a new source with the earlier stays outside its period or at listings that it lacks.

    A listing that is known only from its stays keeps its last attributes, or has nulls.

    Args:
        earlier: The result of the previous call, or None for the first source.
        listings: The `rows` of `read_listings` for the new source.
        reviews: The `rows` of `read_reviews` for the new source.
        rejected_rows: The `left_out` of `read_reviews`. It identifies cancelled bookings,
            and guests that are still in the source.
        non_stays: The `non_stays` of `read_reviews`.

    Raises:
        RekeyedIdsError: If the source's ids cannot be mapped to those of `earlier`.
    """
    earlier_listings = listings.clear()
    non_stays = create_empty_non_stays() if non_stays is None else non_stays
    if earlier is not None:
        earlier_listings = earlier.listings
        reviews, non_stays = _merge_bookings(earlier, listings, reviews, non_stays, rejected_rows)

    unlisted_ids = reviews.select(LISTING_ID).unique().filter(~_has_id_in(LISTING_ID, listings))
    delisted = earlier_listings.filter(_has_id_in(LISTING_ID, unlisted_ids))
    delisted = delisted.select(name for name in delisted.columns if name in listings.columns)
    never_listed_ids = unlisted_ids.filter(~_has_id_in(LISTING_ID, delisted))
    listings = listings.with_columns(pl.lit(True).alias(LISTED))
    listings = _append_rows(_append_rows(listings, delisted), never_listed_ids)
    is_listed = pl.col(LISTED).fill_null(False)
    listings = listings.with_columns(
        is_listed, pl.col(BOOKABLE) & is_listed, pl.col(AMENITIES).fill_null([])
    )
    listings, reviews = unify_id_dtype(LISTING_ID, listings, reviews)
    return History(
        listings.sort(LISTING_ID), sort_chronologically(reviews), sort_chronologically(non_stays)
    )


def _merge_bookings(
    earlier: History,
    listings: pl.DataFrame,
    reviews: pl.DataFrame,
    non_stays: pl.DataFrame,
    rejected_rows: pl.DataFrame | None,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the stays and the non-stays of the source, with those retained from `earlier`."""
    retained = _select_retained_stays(earlier.reviews, listings, reviews, rejected_rows)
    source = concat_bookings(reviews, non_stays)
    stored = concat_bookings(earlier.reviews, earlier.non_stays)
    outdated = select_outdated_versions(source, stored)
    retained = _append_rows(
        retained.filter(~has_version_in(retained, source)),
        earlier.reviews.filter(has_version_in(earlier.reviews, outdated)),
    )
    reviews, source = (rows.filter(~has_version_in(rows, outdated)) for rows in (reviews, source))
    non_stays = merge_non_stays(stored, source).drop(COMMENTS, STARS, strict=False)
    known_columns = {*reviews.columns, *BOOKING_COLUMNS, *BOOKING_RECORD_COLUMNS, STARS, COMMENTS}
    retained = retained.select(name for name in retained.columns if name in known_columns)
    return _append_rows(reviews, retained), drop_null_columns(non_stays)


def _select_retained_stays(
    earlier: pl.DataFrame,
    listings: pl.DataFrame,
    reviews: pl.DataFrame,
    rejected_rows: pl.DataFrame | None,
) -> pl.DataFrame:
    """Return the rows of `earlier` to append to the source, with their ids remapped."""
    listing_ids = listings.select(LISTING_ID)
    earlier, reviews, listing_ids = unify_id_dtype(LISTING_ID, earlier, reviews, listing_ids)
    earlier, reviews = unify_id_dtype(GUEST_ID, earlier, reviews)
    source = select_stay_keys(reviews)
    source_listings = pl.concat([listing_ids, source.select(LISTING_ID)]).unique()
    source_guests = source.select(GUEST_ID)
    if rejected_rows is not None:
        guest_id = pl.col(GUEST_ID).cast(source[GUEST_ID].dtype, strict=False)
        source_guests = pl.concat([source_guests, rejected_rows.select(guest_id).drop_nulls()])
    is_source_listing = _has_id_in(LISTING_ID, source_listings)
    is_source_guest = _has_id_in(GUEST_ID, source_guests)

    stays = select_stay_keys(earlier)
    missing, added = _diff_stays(stays, source)
    is_covered = infer_coverage(source, missing.filter(is_source_listing))
    listing_changes = match_except_id(LISTING_ID, missing, added)
    listing_mapping = map_listing_ids(
        listing_changes, stays, is_covered, source_listings[LISTING_ID]
    )
    guest_changes = match_except_id(GUEST_ID, missing, added)
    require_stable_guest_ids(stays, source, len(guest_changes), len(stays) - len(missing))
    guest_mapping = map_guest_ids(guest_changes, is_covered, source_guests[GUEST_ID])
    if len(listing_mapping) or len(guest_mapping):
        earlier = replace_ids(earlier, LISTING_ID, listing_mapping)
        earlier = replace_ids(earlier, GUEST_ID, guest_mapping)
        missing, _ = _diff_stays(select_stay_keys(earlier), source)
        is_covered = infer_coverage(source, missing.filter(is_source_listing))
    missing = missing.join(listing_changes, on=ROW_INDEX, how="anti")

    # Treat a guest as erased if the source covers one of their stays but lacks their id.
    # A booking that was still upcoming has more likely been cancelled.
    is_past = pl.col(START_DATE) <= earlier[DATE].max()
    erased_stays = missing.filter(is_source_listing, is_covered, is_past, ~is_source_guest)
    is_deleted = is_covered & (is_source_listing | _has_id_in(GUEST_ID, erased_stays))
    retained = missing.filter(~is_deleted)
    if rejected_rows is not None:
        # With ids in both sources, a cancellation applies only to the booking that it names.
        is_identified = pl.lit(False)
        if BOOKING_ID in earlier.columns and BOOKING_ID in reviews.columns:
            is_identified = pl.lit(earlier[BOOKING_ID].is_not_null().gather(retained[ROW_INDEX]))
        unidentified = _remove_cancelled(retained.filter(~is_identified), rejected_rows, is_covered)
        retained = pl.concat([retained.filter(is_identified), unidentified])
    return earlier[retained[ROW_INDEX].sort()]


def _diff_stays(earlier: pl.DataFrame, source: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the stays missing from and added by `source`. A corrected stay is not missing."""
    missing = subtract_stays(earlier, source)
    added = subtract_stays(source, earlier)
    for column in (DATE, START_DATE):
        missing = missing.join(added, on=[*GUEST_LISTING_KEY, column], how="anti")
    # An undated or mistyped booking has no reliable date, so it matches on guest and listing.
    is_provisional = pl.col(DATE).is_null() | is_late_outlier(earlier[DATE])
    newest_date = earlier.filter(~is_provisional)[DATE].max()
    if newest_date and (source[START_DATE] >= newest_date).any():
        corrections = missing.filter(is_provisional).join(added, on=GUEST_LISTING_KEY, how="semi")
        missing = missing.join(corrections, on=ROW_INDEX, how="anti")
    return missing, added


def _remove_cancelled(
    stays: pl.DataFrame, rejected_rows: pl.DataFrame, is_covered: pl.Expr
) -> pl.DataFrame:
    """Remove the stays that are marked as cancelled in `rejected_rows`.

    A dated stay outside the covered period must match on a date too, since a guest may book the
    same listing several times.
    """
    pair = pl.col(GUEST_LISTING_KEY).cast(pl.String)
    cancelled_rows = rejected_rows.filter(pl.col(REASON) == NOT_A_STAY)
    try:
        cancelled_dates = parse_dates(cancelled_rows[DATE], "rejected_rows", rejected_rows[DATE])
    except AmbiguousDatesError:
        cancelled_dates = pl.repeat(None, len(cancelled_rows), dtype=pl.Date, eager=True)
    cancelled_rows = cancelled_rows.select(pair, cancelled_dates.alias(DATE))
    dated_keys = cancelled_rows.drop_nulls().to_struct().implode()
    pair_keys = cancelled_rows.drop(DATE).drop_nulls().to_struct().implode()

    has_same_date = pl.struct(pair, DATE).is_in(dated_keys)
    has_same_start = pl.struct(pair, pl.col(START_DATE).alias(DATE)).is_in(dated_keys)
    has_same_pair = pl.struct(pair).is_in(pair_keys) & (is_covered | pl.col(DATE).is_null())
    return stays.filter(~(has_same_date | has_same_start | has_same_pair))


def _has_id_in(column: str, frame: pl.DataFrame) -> pl.Expr:
    """Test whether `column` occurs in `frame`. Ids of different dtypes are compared as strings."""

    def match_ids(ids: pl.Series) -> pl.Series:
        dtype = ids.dtype if ids.dtype == frame[column].dtype else pl.String
        return ids.cast(dtype).is_in(frame[column].cast(dtype).implode())

    return pl.col(column).map_batches(match_ids, pl.Boolean)


def _append_rows(current: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """Concatenate the frames in the dtypes of `current`, with String ids if either has them."""
    if earlier.is_empty():
        return current
    for column in {LISTING_ID, GUEST_ID, HOST_ID} & {*current.columns} & {*earlier.columns}:
        current, earlier = unify_id_dtype(column, current, earlier)
    earlier = earlier.with_columns(
        pl.col(name).cast(dtype, strict=False)
        for name, dtype in current.schema.items()
        if name in earlier.columns
    )
    return pl.concat([current, earlier], how="diagonal")
