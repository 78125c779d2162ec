"""Merge the rows of an increment into the stored versions of listings, bookings and events.

Each row of listings and bookings has the `sequence` of its increment. The later version has the
later `updated_at`, and then the higher `sequence`, so the order of merging has no effect.
"""

from datetime import date

import polars as pl

from revue_core.data import columns as c
from revue_core.data.bookings import (
    BOOKING_KEY,
    IS_LATEST,
    concat_bookings,
    create_empty_non_stays,
    drop_null_columns,
    has_booking_id_in,
    is_room_of_group,
    mark_latest_versions,
)
from revue_core.data.ids import unify_id_dtype
from revue_core.data.market_names import is_in_market
from revue_core.data.merging.export_coverage import select_booking_key
from revue_core.data.readers.date_bounds import find_last_plausible_date
from revue_core.data.stays import sort_chronologically

# The names of the columns that a version of a listing sets. It leaves the others unchanged.
GIVEN_COLUMNS = "given_columns"
_IS_NON_STAY = pl.col(c.OUTCOME).is_not_null()
# The reader leaves one row per booking in an increment, unless the booking has several rooms.
_IS_ROOM = is_room_of_group(c.SEQUENCE)


def merge_listings(stored: pl.DataFrame, incoming: pl.DataFrame) -> pl.DataFrame:
    """Keep each listing's latest version for each distinct set of given columns."""
    stored, incoming = unify_id_dtype(c.LISTING_ID, stored, incoming)
    stored, incoming = _align_dtypes(stored, incoming), _align_dtypes(incoming, stored)
    incoming = _inherit_update_times(stored, incoming, c.LISTING_ID)
    versions = _sort_versions(pl.concat([stored, incoming], how="diagonal_relaxed"))
    return versions.unique([c.LISTING_ID, GIVEN_COLUMNS], keep="last", maintain_order=True)


def resolve_listings(versions: pl.DataFrame, market: str | None) -> pl.DataFrame:
    """Return each listing of `market` that has coordinates, with each column's last value."""
    versions = _sort_versions(versions)
    bookkeeping = (c.LISTING_ID, c.SEQUENCE, c.UPDATED_AT, GIVEN_COLUMNS)
    names = [name for name in versions.columns if name not in bookkeeping]
    has_several = pl.col(c.LISTING_ID).is_duplicated()
    combined = (
        versions.filter(has_several)
        .group_by(c.LISTING_ID)
        .agg(
            pl.col(name)
            .sort_by(pl.col(GIVEN_COLUMNS).list.contains(name), maintain_order=True)
            .last()
            for name in names
        )
    )
    listings = pl.concat([versions.filter(~has_several).select(combined.columns), combined])
    if market and c.MARKET in listings.columns:
        listings = listings.filter(is_in_market(listings[c.MARKET], market))
        listings = listings.with_columns(pl.lit(market).alias(c.MARKET))
    return listings.drop_nulls([c.LATITUDE, c.LONGITUDE]).sort(c.LISTING_ID)


def merge_bookings(stored: pl.DataFrame, incoming: pl.DataFrame) -> pl.DataFrame:
    """Keep each booking's latest version. A stay has a null `outcome`."""
    stored, incoming = unify_id_dtype(c.GUEST_ID, *unify_id_dtype(c.LISTING_ID, stored, incoming))
    stored = stored.filter(~pl.col(c.SEQUENCE).is_in(incoming[c.SEQUENCE].unique().implode()))
    is_affected = has_booking_id_in(stored, incoming) | stored[c.GUEST_ID].is_in(
        incoming[c.GUEST_ID].implode()
    ).fill_null(False)
    affected = stored.filter(is_affected)
    if c.BOOKING_ID in incoming.columns and c.BOOKING_ID in stored.columns:
        incoming = _inherit_update_times(affected, incoming, c.BOOKING_ID)
    versions = _sort_versions(concat_bookings(affected, incoming))
    is_latest = pl.col(c.SEQUENCE) == pl.max(c.SEQUENCE).over(select_booking_key(versions))
    if c.BOOKING_ID in versions.columns:
        # A cancellation may have only an id, so the latest complete version is kept as well.
        is_complete = pl.all_horizontal(pl.col(BOOKING_KEY).is_not_null())
        key = pl.struct(c.BOOKING_ID, c.GUEST_ID, c.LISTING_ID, is_complete=is_complete)
        is_last = key.is_last_distinct()
        # The last increment with several rooms is kept whole, since it identifies a group booking.
        group_sequence = pl.when("is_room").then(c.SEQUENCE).max().over(c.BOOKING_ID, c.GUEST_ID)
        is_last |= pl.col(c.SEQUENCE).eq_missing(group_sequence)
        versions = versions.with_columns(is_room=_IS_ROOM)
        is_latest = pl.when(pl.col(c.BOOKING_ID).is_null()).then(is_latest).otherwise(is_last)
    versions = versions.filter(is_latest).drop("is_room", strict=False)
    return concat_bookings(stored.filter(~is_affected), versions)


def resolve_bookings(versions: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the stays and the non-stays, as `read_reviews` does for a whole export."""
    if c.BOOKING_ID in versions.columns:
        booking_id = pl.col(c.BOOKING_ID)
        has_several = booking_id.is_duplicated() & booking_id.is_not_null()
        marked = mark_latest_versions(
            _sort_versions(versions.filter(has_several)), _IS_NON_STAY, _IS_ROOM
        )
        versions = pl.concat(
            [versions.filter(~has_several), marked.filter(IS_LATEST).drop(IS_LATEST)]
        )
    bookings = _update_imputed_dates(versions.drop(c.SEQUENCE))
    stays = bookings.filter(~_IS_NON_STAY).drop(c.OUTCOME)
    non_stays = bookings.filter(_IS_NON_STAY).drop(c.COMMENTS, c.STARS, strict=False)
    return (
        sort_chronologically(drop_null_columns(stays)),
        sort_chronologically(drop_null_columns(non_stays))
        if len(non_stays)
        else create_empty_non_stays(),
    )


def merge_events(stored: pl.DataFrame, incoming: pl.DataFrame) -> pl.DataFrame:
    """Add the events that `stored` lacks. Equal rows occur as often as in either frame at most."""
    frames = unify_id_dtype(c.GUEST_ID, *unify_id_dtype(c.LISTING_ID, stored, incoming))
    events = pl.concat(frames, how="diagonal")
    stored, incoming = events[: len(stored)], events[len(stored) :]
    occurrence = pl.int_range(pl.len()).over(events.columns).alias("occurrence")
    same_days = stored.filter(pl.col(c.DATE).is_in(incoming[c.DATE].unique().implode()))
    added = incoming.with_columns(occurrence).join(
        same_days.with_columns(occurrence),
        on=[*events.columns, "occurrence"],
        how="anti",
        nulls_equal=True,
    )
    return pl.concat([stored, added.select(events.columns)])


def _sort_versions(versions: pl.DataFrame) -> pl.DataFrame:
    order = [name for name in (c.UPDATED_AT, c.SEQUENCE) if name in versions.columns]
    return versions.sort(order, maintain_order=True)


def _inherit_update_times(stored: pl.DataFrame, incoming: pl.DataFrame, key: str) -> pl.DataFrame:
    """Give a table without `updated_at` the stored times, so that `sequence` orders its rows."""
    if c.UPDATED_AT in incoming.columns or c.UPDATED_AT not in stored.columns:
        return incoming
    times = stored.group_by(key).agg(pl.max(c.UPDATED_AT))
    return incoming.join(times, on=key, how="left", maintain_order="left")


def _align_dtypes(rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    """Cast the columns whose dtype was inferred from too few values to the dtype in `others`."""
    for name in {*rows.columns} & {*others.columns}:
        if not rows[name].count():
            rows = rows.cast({name: others[name].dtype})
        elif (
            rows[name].dtype.is_float() and others[name].dtype == pl.String and others[name].count()
        ):
            rows = rows.with_columns(pl.col(name).cast(pl.String).str.strip_suffix(".0"))
    return rows


def _update_imputed_dates(bookings: pl.DataFrame) -> pl.DataFrame:
    """Date each undated booking as of the newest increment, instead of its own."""
    if c.UNDATED not in bookings.columns:
        return bookings
    is_undated = pl.col(c.UNDATED).fill_null(False)
    known_dates = [name for name in (c.BOOKED_ON, c.CHECK_IN) if name in bookings.columns]
    actual_date = pl.coalesce(pl.when(is_undated).then(pl.coalesce(*known_dates, c.DATE)), c.DATE)
    stay_dates = bookings.filter(~_IS_NON_STAY).select(actual_date.alias(c.DATE))[c.DATE]
    export_date = min(
        find_last_plausible_date(stay_dates), date.today(), bookings.select(pl.max(c.DATE)).item()
    )
    bookings = bookings.with_columns(
        pl.when(is_undated)
        .then(actual_date.clip(None, export_date))
        .otherwise(c.DATE)
        .alias(c.DATE),
        (is_undated & (actual_date > export_date)).alias(c.UNDATED),
    )
    return bookings if bookings[c.UNDATED].any() else bookings.drop(c.UNDATED)
