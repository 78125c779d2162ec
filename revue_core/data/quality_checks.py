"""Data quality checks, for a snapshot that parses but would silently change a model."""

from typing import Any, NamedTuple

import polars as pl

from revue_core.data.columns import GUEST_ID, LISTING_ID, PLACEHOLDER, PRICE
from revue_core.data.schema import LISTING_COLUMNS
from revue_core.data.stays import find_placeholder_guests

# A column fails if its fill rate (non-null fraction) falls below this ratio to the previous one.
MIN_FILL_RATE_RATIO = 0.2
MAX_PRICE_FACTOR = 1.25
MIN_RETURNING_GUESTS = 100

ListingProfile = dict[str, Any]


class CheckResult(NamedTuple):
    """The outcome of one check."""

    name: str
    passed: bool
    message: str


def compute_listing_profile(listings: pl.DataFrame) -> ListingProfile:
    """Return each column's fill rate and the median price, to compare with the next snapshot.

    The result is stored as JSON.
    """
    fill_rates = {}
    for column in listings:
        has_value = column.list.len() > 0 if column.dtype == pl.List else column.is_not_null()
        fill_rates[column.name] = round(int(has_value.sum()) / len(listings), 4)
    return {"filled": fill_rates, "median_price": listings[PRICE].median()}


def check_columns_still_filled(
    current: ListingProfile, previous: ListingProfile | None
) -> CheckResult:
    """Fail if a column's fill rate is below `MIN_FILL_RATE_RATIO` times the previous one."""
    name = "columns_still_filled"
    fill_rates = current["filled"]
    if previous is None:
        message = "There is no earlier snapshot to compare with."
        if empty_columns := [column for column in LISTING_COLUMNS if not fill_rates[column]]:
            message += f" Empty in this one: {', '.join(empty_columns)}."
        return CheckResult(name, True, message)
    emptied_columns = [
        f"{column} ({previous_rate:.0%} filled before, {fill_rates[column]:.0%} now)"
        for column, previous_rate in previous["filled"].items()
        if column in fill_rates and fill_rates[column] < MIN_FILL_RATE_RATIO * previous_rate
    ]
    if emptied_columns:
        message = f"Became empty since the previous snapshot: {', '.join(emptied_columns)}."
        return CheckResult(name, False, message)
    return CheckResult(name, True, "No column became empty since the previous snapshot.")


def check_prices_steady(current: ListingProfile, previous: ListingProfile | None) -> CheckResult:
    """Fail if there are no prices, or if the median changed by over `MAX_PRICE_FACTOR`."""
    name = "prices_steady"
    median = current["median_price"]
    previous_median = previous["median_price"] if previous else None
    if not median:
        message = "No listing has a price, so a filter on price matches nothing."
        return CheckResult(name, False, message)
    if not previous_median:
        message = f"The median price is {median:,.0f}, with no previous one to compare with."
        return CheckResult(name, True, message)
    message = f"The median price changed from {previous_median:,.0f} to {median:,.0f}."
    if max(median / previous_median, previous_median / median) > MAX_PRICE_FACTOR:
        return CheckResult(name, False, f"{message} Check the currency and the unit.")
    return CheckResult(name, True, message)


def check_enough_returning_guests(stays: pl.DataFrame) -> CheckResult:
    """Fail below `MIN_RETURNING_GUESTS` multi-listing guests. `stays` may also be reviews."""
    listing_counts = stays.group_by(GUEST_ID).agg(pl.col(LISTING_ID).n_unique())[LISTING_ID]
    returning_count = int((listing_counts > 1).sum())
    has_passed = returning_count >= MIN_RETURNING_GUESTS
    message = (
        f"{returning_count:,} of {len(listing_counts):,} guests stayed at more than one listing."
    )
    if not has_passed:
        message += f" Learning preferences requires at least {MIN_RETURNING_GUESTS}."
    return CheckResult("enough_returning_guests", has_passed, message)


def check_no_placeholder_guests(stays: pl.DataFrame) -> CheckResult:
    """Fail if a guest id has too many stays to be one person. `stays` may also be reviews."""
    name = "no_placeholder_guests"
    guest_ids = find_placeholder_guests(stays)
    if guest_ids.is_empty():
        return CheckResult(name, True, "No guest has too many stays to be one traveller.")
    # Omit the ids: the message is stored in Dagster's run history, which erasure does not modify.
    stay_count = stays[GUEST_ID].is_in(guest_ids.implode()).sum()
    message = (
        f"Ids with too many stays for one traveller: {len(guest_ids):,}, with {stay_count:,} "
        "stays. They are included in popularity, but excluded from guest preferences. "
        f"The column `{PLACEHOLDER}` of `stays` marks them."
    )
    return CheckResult(name, False, message)
