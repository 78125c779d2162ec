"""The gate's checks that compare each listing's row with its row in the live release.

Both take the result of `join_shared_listings`, so new and closed listings affect neither.
"""

from datetime import timedelta

import polars as pl

from revue_core.data.columns import (
    ACCOMMODATES,
    BATHROOMS,
    BEDROOMS,
    BEDS,
    BOOKABLE,
    DATE,
    LATITUDE,
    LISTED,
    LONGITUDE,
    MARKET,
    MINIMUM_NIGHTS,
    NEIGHBOURHOOD,
    PRICE,
    REVIEW_COUNT,
    ROOM_TYPE,
)
from revue_core.data.quality_checks import MIN_FILL_RATE_RATIO, CheckResult
from revue_core.data.schema import LISTING_COLUMNS
from revue_core.evaluation.gate.live_release import LIVE_SUFFIX
from revue_core.evaluation.gate.seasons import predict_closed_nights
from revue_core.evaluation.settings import GateSettings
from revue_core.features.geography import KM_PER_DEGREE

# Platforms jitter each coordinate by up to 150 m, so two exports can differ by 300 m.
MAX_JITTER_KM = 0.5
# The number of coordinate corrections that is tolerated in a market of any size.
MAX_CORRECTED_LISTINGS = 2
# A filter on an empty column matches nothing. Price, amenities, bedrooms and texts only warn,
# because public snapshots omit them for months and no other copy exists.
REQUIRED_FILTER_COLUMNS = (ACCOMMODATES, ROOM_TYPE, NEIGHBOURHOOD)
# Rescaling a column by this factor or more indicates a change of unit. Seasonality alone can
# double a price, and multiply a minimum stay by seven.
UNIT_FACTORS = {
    PRICE: 3,
    MINIMUM_NIGHTS: 10,
    **dict.fromkeys((ACCOMMODATES, BEDROOMS, BEDS, BATHROOMS), 2),
}
EXTRA_COLUMN_UNIT_FACTOR = 10
# A column is rescaled if this fraction of its new-to-live ratios is close to their median.
MIN_RESCALED_FRACTION = 0.75
RATIO_TOLERANCE = 1.25
MIN_COMPARED_LISTINGS = 3


def check_coordinates(shared_listings: pl.DataFrame, settings: GateSettings) -> CheckResult:
    """Fail if many listings moved, as when coordinates are swapped, shifted or shuffled."""
    moved_count = _count_moved_listings(shared_listings, LATITUDE, LONGITUDE)
    allowed_count = max(
        int(settings.max_moved_listings * len(shared_listings)),
        min(MAX_CORRECTED_LISTINGS, len(shared_listings) // 2),
    )
    message = (
        f"Of the {len(shared_listings):,} listings that are also in the live release, "
        f"{moved_count:,} moved by more than {MAX_JITTER_KM:g} km, and gate.max_moved_listings "
        f"allows {allowed_count:,}."
    )
    if moved_count <= allowed_count:
        return CheckResult("coordinates_stable", True, message)
    if _count_moved_listings(shared_listings, LONGITUDE, LATITUDE) <= allowed_count:
        advice = "Latitude and longitude are swapped: correct the header or reading.columns."
    else:
        advice = "Check that latitude and longitude are in degrees, and in each listing's own row."
    return CheckResult("coordinates_stable", False, f"{message} {advice}")


def _count_moved_listings(
    shared_listings: pl.DataFrame, latitude_column: str, longitude_column: str
) -> int:
    live_latitude = pl.col(LATITUDE + LIVE_SUFFIX)
    north_degrees = pl.col(latitude_column) - live_latitude
    east_degrees = (pl.col(longitude_column) - pl.col(LONGITUDE + LIVE_SUFFIX) + 180) % 360 - 180
    east_degrees *= live_latitude.radians().cos()
    distance_km = KM_PER_DEGREE * (north_degrees**2 + east_degrees**2).sqrt()
    return len(shared_listings.filter(distance_km > MAX_JITTER_KM))


def check_columns(shared_listings: pl.DataFrame, stays: pl.DataFrame) -> CheckResult:
    """Fail if a column that queries filter by became empty or changed its unit."""
    compared_columns = [
        name for name in shared_listings.columns if name + LIVE_SUFFIX in shared_listings.columns
    ]
    built_in_columns = {*LISTING_COLUMNS, LISTED, MARKET, REVIEW_COUNT}
    extra_columns = [name for name in compared_columns if name not in built_in_columns]
    factors = UNIT_FACTORS | dict.fromkeys(extra_columns, EXTRA_COLUMN_UNIT_FACTOR)
    required_columns = {*REQUIRED_FILTER_COLUMNS, *extra_columns}
    descriptions = [
        *(
            _describe_emptied_column(shared_listings, name)
            for name in compared_columns
            if name in required_columns
        ),
        *(
            _describe_rescaled_column(shared_listings, name, factors[name])
            for name in compared_columns
            if name in factors
        ),
        _describe_bookable_drop(shared_listings, stays),
    ]
    if errors := [description for description in descriptions if description]:
        message = (
            f"Of the listings that the live release also has, {'; '.join(errors)}. Filters would "
            "return wrong results. Check these columns in the listings file."
        )
        return CheckResult("columns_stable", False, message)
    return CheckResult("columns_stable", True, "No filter column became empty or changed its unit.")


def _is_emptied(count: int, live_count: int, listing_count: int) -> bool:
    """Detect a drop in non-null values. Sparse columns are exempt: ordinary edits empty them."""
    was_populated = live_count >= max(MIN_COMPARED_LISTINGS, MIN_FILL_RATE_RATIO * listing_count)
    return was_populated and count < MIN_FILL_RATE_RATIO * live_count


def _describe_emptied_column(shared_listings: pl.DataFrame, column: str) -> str | None:
    count = shared_listings[column].count()
    live_count = shared_listings[column + LIVE_SUFFIX].count()
    if _is_emptied(count, live_count, len(shared_listings)):
        return f"{count:,} have a value for {column}, against {live_count:,}"
    return None


def _describe_rescaled_column(
    shared_listings: pl.DataFrame, column: str, unit_factor: float
) -> str | None:
    values, live_values = shared_listings[column], shared_listings[column + LIVE_SUFFIX]
    if not (values.dtype.is_numeric() and live_values.dtype.is_numeric()):
        return None
    ratios = (values / live_values).filter(live_values > 0).drop_nulls()
    if len(ratios) < MIN_COMPARED_LISTINGS:
        return None
    factor = ratios.to_frame().median().item()
    rescaled_count = ratios.is_between(factor / RATIO_TOLERANCE, factor * RATIO_TOLERANCE).sum()
    is_plausible_factor = 1 / unit_factor < factor < unit_factor
    if is_plausible_factor or rescaled_count < MIN_RESCALED_FRACTION * len(ratios):
        return None
    return f"{rescaled_count:,} have {column} multiplied by about {factor:.3g}"


def _describe_bookable_drop(shared_listings: pl.DataFrame, stays: pl.DataFrame) -> str | None:
    count = int(shared_listings[BOOKABLE].sum())
    live_count = int(shared_listings[BOOKABLE + LIVE_SUFFIX].sum())
    if not _is_emptied(count, live_count, len(shared_listings)):
        return None
    next_week = stays.select(DATE).max().item() + timedelta(weeks=1)
    if next_week in predict_closed_nights(stays):
        return None
    return f"{count:,} are bookable, against {live_count:,}"
