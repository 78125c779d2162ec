"""Bookings: their outcomes, and the table of those that are not stays."""

import polars as pl

from revue_core.data import columns as c
from revue_core.data.ids import unify_id_dtype

# The values of `outcome`. They are stored in lakes, so their text must not change.
STAY = "stay"
CANCELLED = "cancelled"
CANCELLED_BY_HOST = "cancelled_by_host"
DECLINED = "declined"
NO_SHOW = "no_show"
UNCONFIRMED = "unconfirmed"

BOOKING_KEY = [c.GUEST_ID, c.LISTING_ID, c.DATE]
IS_LATEST = "is_latest"
# `check_in` is selected by a pattern, since that column is optional.
CHECK_IN_OR_DATE = pl.coalesce(pl.col(f"^{c.CHECK_IN}$"), c.DATE).alias(c.CHECK_IN)
_KEY_DTYPES = {c.GUEST_ID: pl.Int64, c.LISTING_ID: pl.Int64, c.DATE: pl.Date, c.OUTCOME: pl.String}
_OPTIONAL_DTYPES = {
    c.BOOKING_ID: pl.String(),
    c.BOOKED_ON: pl.Date(),
    c.TIMESTAMP: pl.Datetime("us"),
    c.UPDATED_AT: pl.Datetime("us"),
    c.CHECK_IN: pl.Date(),
    c.CHECK_OUT: pl.Date(),
    c.REVENUE: pl.Float64(),
}


def create_empty_non_stays() -> pl.DataFrame:
    """Return a frame with the columns that every table of non-stays has, and no rows."""
    return pl.DataFrame(schema=_KEY_DTYPES)


def concat_bookings(*frames: pl.DataFrame) -> pl.DataFrame:
    """Concatenate `frames`, with the union of their columns and one dtype for each id."""
    unified = unify_id_dtype(c.GUEST_ID, *unify_id_dtype(c.LISTING_ID, *frames))
    return pl.concat(unified, how="diagonal_relaxed")


def list_bookings(stays: pl.DataFrame, non_stays: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of both tables that have a guest and a listing, with a fixed schema."""
    stays = stays.with_columns(pl.lit(STAY).alias(c.OUTCOME))
    empty = pl.DataFrame(schema=_KEY_DTYPES | _OPTIONAL_DTYPES)
    bookings = concat_bookings(empty, stays, non_stays).select(empty.columns)
    return bookings.drop_nulls([c.GUEST_ID, c.LISTING_ID])


def complete_cancellations(versions: pl.DataFrame, is_non_stay: pl.Expr) -> pl.DataFrame:
    """Fill each non-stay that lacks its guest, listing or date from the version before it.

    `versions` is ordered from the earliest version to the latest.
    """
    is_incomplete = is_non_stay & pl.any_horizontal(pl.col(BOOKING_KEY).is_null())
    if c.BOOKING_ID not in versions.columns or versions.filter(is_incomplete).is_empty():
        return versions
    names = {*BOOKING_KEY, *c.BOOKING_COLUMNS, c.BOOKED_ON, c.REVENUE} & {*versions.columns}
    filled = pl.col(names).forward_fill().over(c.BOOKING_ID)
    is_incomplete &= pl.col(c.BOOKING_ID).is_not_null()
    return versions.with_columns(pl.when(is_incomplete).then(filled).otherwise(pl.col(names)))


def is_room_of_group(*version_columns: str | pl.Expr) -> pl.Expr:
    """Test whether a row's booking has several listings with equal `version_columns`."""
    listing_count = pl.col(c.LISTING_ID).drop_nulls().n_unique()
    return (listing_count > 1).over(c.BOOKING_ID, c.GUEST_ID, *version_columns)


def mark_latest_versions(
    versions: pl.DataFrame, is_non_stay: pl.Expr, is_room: pl.Expr
) -> pl.DataFrame:
    """Complete the cancellations, and add `IS_LATEST`.

    An id that has several guests and several stays names one booking per guest. A booking with a
    row that meets `is_room` has versions per listing.

    Args:
        versions: Rows with a `booking_id`, from the earliest version to the latest.
        is_non_stay: Tests whether a row is not a stay.
        is_room: Tests whether a row is one of several rooms that were booked together.
    """
    rows = versions.with_columns(is_room=is_room, has_no_listing=pl.col(c.LISTING_ID).is_null())
    rows = complete_cancellations(rows, is_non_stay)
    has_several_guests = pl.col(c.GUEST_ID).drop_nulls().n_unique() > 1
    has_several_stays = pl.struct(c.LISTING_ID, CHECK_IN_OR_DATE).hash().n_unique() > 1
    is_reused = (has_several_guests & has_several_stays).over(c.BOOKING_ID)
    rows = rows.with_columns(guest_key=pl.when(is_reused).then(c.GUEST_ID)).with_row_index()
    key = [c.BOOKING_ID, "guest_key"]
    room_key = pl.when(pl.col("is_room").any().over(key)).then(c.LISTING_ID)
    # A cancellation without a listing applies to every room.
    cancellation_index = pl.when("has_no_listing").then("index").max().over(key).fill_null(0)
    is_latest = pl.struct(*key, room_key).is_last_distinct() & (
        pl.col("index") >= cancellation_index
    )
    return rows.select(*versions.columns, is_latest.alias(IS_LATEST))


def drop_null_columns(bookings: pl.DataFrame) -> pl.DataFrame:
    """Drop the optional columns that have no value, as reading a source does."""
    required = (*BOOKING_KEY, c.COMMENTS, c.OUTCOME)
    return bookings.select(
        column.name for column in bookings if column.name in required or column.count()
    )


def has_booking_id_in(bookings: pl.DataFrame, others: pl.DataFrame) -> pl.Series:
    """Return whether the `booking_id` of each of `bookings` occurs in `others`."""
    if c.BOOKING_ID not in bookings.columns or c.BOOKING_ID not in others.columns:
        return pl.repeat(False, len(bookings), eager=True)
    return bookings[c.BOOKING_ID].is_in(others[c.BOOKING_ID].implode()).fill_null(False)


def has_version_in(bookings: pl.DataFrame, others: pl.DataFrame) -> pl.Series:
    """Return whether `others` has a version of each of `bookings`.

    A row with the same `booking_id` is not one if both its guest and its stay are different.
    """
    has_id = has_booking_id_in(bookings, others)
    if not has_id.any():
        return has_id
    guest_id, listing_id = (pl.col(name).cast(pl.String) for name in (c.GUEST_ID, c.LISTING_ID))
    has_same_guest, has_same_stay = (
        bookings.select(key).to_series().is_in(others.select(key).to_series().implode())
        for key in (
            pl.struct(c.BOOKING_ID, guest_id),
            pl.struct(c.BOOKING_ID, listing_id, CHECK_IN_OR_DATE),
        )
    )
    lacks_guest = bookings[c.GUEST_ID].is_null() | has_booking_id_in(
        bookings, others.filter(guest_id.is_null())
    )
    return has_id & (has_same_guest | has_same_stay | lacks_guest)
