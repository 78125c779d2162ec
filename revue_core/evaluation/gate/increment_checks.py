"""The gate's checks of one increment, which run before it is merged. No model is needed."""

import math

import polars as pl

from revue_core.data.columns import BOOKING_ID, DATE, GUEST_ID, LATITUDE, LISTING_ID, LONGITUDE
from revue_core.data.merging.table_versions import MergedTables, TableVersions
from revue_core.data.quality_checks import CheckResult
from revue_core.data.readers.booking_versions import are_ids_reused
from revue_core.evaluation.gate.calendar_checks import compare_calendars
from revue_core.evaluation.gate.listing_checks import check_columns, check_coordinates
from revue_core.evaluation.gate.live_release import join_shared_listings, select_listing_rows
from revue_core.evaluation.gate.stay_checks import (
    COMPLETENESS_CHECK,
    LISTING_OVERLAP_CHECK,
    LiveSnapshot,
    compare_snapshots,
)
from revue_core.evaluation.settings import GateSettings
from revue_core.features.geography import KM_PER_DEGREE

# With fewer listings, an increment may be the first homes or bookings of a new destination.
MIN_FOREIGN_LISTING_COUNT = 10
# The distance from the bounding box of the stored listings beyond which a listing is foreign.
MAX_NEW_LISTING_KM = 200
FOREIGN_ADVICE = "It may be another market's. To replace demo data, use a new lake."


def list_failed_checks(
    stored: MergedTables, increment: TableVersions, merged: MergedTables, settings: GateSettings
) -> list[CheckResult]:
    """Return the checks that `merged`, which is `stored` with `increment`, fails."""
    if stored.listings.is_empty() or stored.stays.is_empty():
        return []
    shared_listings = join_shared_listings(merged.listings, stored.listings)
    results = []
    if len(increment.listings):
        results += [
            _check_new_listings(stored.listings, merged.listings),
            check_coordinates(shared_listings, settings),
            check_columns(shared_listings, stored.stays),
        ]
    if len(increment.reviews):
        live = LiveSnapshot.from_tables(stored.listings, stored.stays)
        snapshot_results = compare_snapshots(merged.listings, merged.stays, live, settings)
        results += [
            *(result for result in snapshot_results if result.name == COMPLETENESS_CHECK),
            _check_booked_listings(increment.reviews, merged.listings),
            _check_booking_ids(stored.versions.reviews, increment.reviews),
        ]
    if len(increment.calendar):
        as_of_day = stored.stays[DATE][-1]
        results.append(
            compare_calendars(
                merged.calendar, stored.calendar, stored.stays, as_of_day, shared_listings, settings
            )
        )
    return [result for result in results if not result.passed]


def _check_new_listings(stored: pl.DataFrame, merged: pl.DataFrame) -> CheckResult:
    is_stored = (
        pl.col(LISTING_ID).cast(pl.String).is_in(stored[LISTING_ID].cast(pl.String).implode())
    )
    new_listings = merged.filter(~is_stored)
    north, east = (
        pl.col(name) - pl.col(name).clip(pl.lit(stored[name].min()), pl.lit(stored[name].max()))
        for name in (LATITUDE, LONGITUDE)
    )
    east *= math.cos(math.radians(stored.select(pl.median(LATITUDE)).item()))
    distance_km = KM_PER_DEGREE * (north**2 + east**2).sqrt()
    foreign_count = len(new_listings.filter(distance_km > MAX_NEW_LISTING_KM))
    return CheckResult(
        LISTING_OVERLAP_CHECK,
        foreign_count < max(MIN_FOREIGN_LISTING_COUNT, len(new_listings) / 2),
        f"Of {len(new_listings):,} new listings, {foreign_count:,} are over {MAX_NEW_LISTING_KM} "
        f"km from all others. {FOREIGN_ADVICE}",
    )


def _check_booked_listings(bookings: pl.DataFrame, listings: pl.DataFrame) -> CheckResult:
    booked = bookings.select(LISTING_ID).drop_nulls().unique()
    return CheckResult(
        LISTING_OVERLAP_CHECK,
        len(booked) < MIN_FOREIGN_LISTING_COUNT or len(select_listing_rows(booked, listings)) > 0,
        f"The bookings are at {len(booked):,} listings, of which none is known. {FOREIGN_ADVICE}",
    )


def _check_booking_ids(stored: pl.DataFrame, bookings: pl.DataFrame) -> CheckResult:
    """Fail if the increment would overwrite other guests' bookings."""
    passed = True
    if BOOKING_ID in stored.columns and BOOKING_ID in bookings.columns:
        key = pl.col(BOOKING_ID, GUEST_ID).cast(pl.String)
        replaced = stored.join(bookings, on=BOOKING_ID, how="semi")
        passed = not are_ids_reused(pl.concat([replaced.select(key), bookings.select(key)]))
    message = (
        "Many booking ids belong to another guest in the lake. Check that booking_id is unique "
        "across increments, and that the guest ids have not changed."
    )
    return CheckResult(COMPLETENESS_CHECK, passed, message)
