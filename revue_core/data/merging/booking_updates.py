"""Reconcile the versions of bookings in a snapshot with those in the history.

A frame of bookings holds stays, whose `outcome` is null or absent, and non-stays.
"""

import polars as pl

from revue_core.data.bookings import complete_cancellations, concat_bookings, has_version_in
from revue_core.data.columns import BOOKING_ID, DATE, GUEST_ID, OUTCOME, UPDATED_AT
from revue_core.data.ids import unify_id_dtype
from revue_core.data.merging.export_coverage import select_booking_key


def select_outdated_versions(source: pl.DataFrame, earlier: pl.DataFrame) -> pl.DataFrame:
    """Return the bookings of `source` that have a later `updated_at` in `earlier`."""
    if not {BOOKING_ID, UPDATED_AT} <= {*source.columns} & {*earlier.columns}:
        return source.clear()
    # An id may have several rooms, and several guests. The time of the same guest has precedence.
    versions, stored = unify_id_dtype(GUEST_ID, source, earlier)
    for name, key in {"guest_time": [BOOKING_ID, GUEST_ID], "id_time": [BOOKING_ID]}.items():
        times = stored.group_by(key).agg(pl.max(UPDATED_AT).alias(name))
        versions = versions.join(times, on=key, how="left")
    source_time = pl.max(UPDATED_AT).over(BOOKING_ID, GUEST_ID)
    versions = versions.filter(source_time < pl.coalesce("guest_time", "id_time"))
    return versions.filter(has_version_in(versions, earlier))


def merge_non_stays(earlier: pl.DataFrame, source: pl.DataFrame) -> pl.DataFrame:
    """Return the non-stays of `source`, and those of `earlier` that it does not replace."""
    earlier, source = unify_id_dtype(GUEST_ID, earlier, source)
    # A guest whom the source lacks in a period that it covers may have been erased from it.
    is_covered = pl.col(DATE).is_between(source[DATE].min(), source[DATE].max(), closed="none")
    is_erased = is_covered & ~pl.col(GUEST_ID).is_in(source[GUEST_ID].implode())
    is_replaced = has_version_in(earlier, source) | select_booking_key(earlier).is_in(
        select_booking_key(source).implode()
    )
    is_retained = ~(is_replaced | is_erased.fill_null(False))
    versions = concat_bookings(
        earlier.with_columns(is_retained=is_retained), source.with_columns(is_retained=True)
    )
    versions = complete_cancellations(versions, pl.col(OUTCOME).is_not_null())
    return versions.filter("is_retained", pl.col(OUTCOME).is_not_null()).drop("is_retained")
