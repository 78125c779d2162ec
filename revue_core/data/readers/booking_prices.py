"""Parse a booking's nightly price from a column that may hold the total of the stay."""

import math
import re

import polars as pl

from revue_core.common.logs import log
from revue_core.data import columns as c
from revue_core.data.readers.raw_table import RawTable
from revue_core.ingest import identifiers, values
from revue_core.ingest.contract import get_name_key
from revue_core.ingest.settings import SettingRequiredError

# Patterns for column names, as `get_name_key` normalises them.
NIGHTLY_NAME = re.compile("night|daily|^adr$|noche|nuit|nacht|notte|noite")
TOTAL_NAME = re.compile("total|gesamt|totaal")
# These columns hold the amount paid so far, which may be only a deposit.
PAYMENT_NAMES = ("amountpaid", "paid")
# A price matches a reference price if the median ratio between them is within this factor.
MAX_REFERENCE_FACTOR = 1.4
# Minimum row count and variance of log nights, for regressing log price on log nights.
MIN_ROWS_FOR_SLOPE = 20
MIN_LOG_NIGHTS_VARIANCE = 0.02
PAID = pl.col("paid")
NIGHTS = pl.col("nights")


def parse_nightly_price(table: RawTable, nights: pl.Series, listings: pl.DataFrame) -> pl.Series:
    """Return each row's price for one night, or null where it is unknown."""
    paid = _parse_price_column(table, c.PRICE_PAID)
    total = _parse_price_column(table, "total_paid")
    source_name = table[c.PRICE_PAID].name
    name_key = get_name_key(source_name)
    is_mapped = c.PRICE_PAID in table.column_mapping
    if total.count() and name_key in PAYMENT_NAMES and not is_mapped:
        paid = paid.clear(len(paid))
    if total.count() and not paid.count() and not nights.count():
        log.warning(
            "%s: %s is not used, because the number of nights is unknown.",
            table.source_label,
            table["total_paid"].name,
        )
    nightly_average = total / nights
    if not paid.count() or NIGHTLY_NAME.search(name_key):
        return paid.fill_null(nightly_average)

    is_total: bool | None = True
    if not TOTAL_NAME.search(name_key):
        listing_ids = identifiers.parse_foreign_keys(table[c.LISTING_ID], listings[c.LISTING_ID])
        stays = pl.DataFrame(
            {c.LISTING_ID: listing_ids, "paid": paid, "nights": nights, "average": nightly_average}
        ).drop_nulls(["paid", "nights"])
        is_total = _infer_is_total(
            stays.join(listings[c.LISTING_ID, c.PRICE], on=c.LISTING_ID, how="left")
        )
    if is_total is None and not is_mapped and source_name != c.PRICE_PAID:
        raise SettingRequiredError(
            f"{table.source_label}: cannot infer whether {source_name} is for one night or for "
            "the whole stay. Map it in the settings: "
            f"reading: {{columns: {{reviews: {{price_paid: {source_name}}}}}}} for one night, or "
            f"{{total_paid: {source_name}}} for the stay.",
            {"columns": {"reviews": {"PRICE_PAID_OR_TOTAL_PAID": source_name}}},
        )
    unit = "the whole stay" if is_total else "one night"
    log.info("%s: using %s as the price of %s.", table.source_label, source_name, unit)
    return (paid / nights if is_total else paid).fill_null(nightly_average)


def _parse_price_column(table: RawTable, name: str) -> pl.Series:
    prices = values.parse_prices(table[name], False, table.source_label)
    return values.warn_of_unparsed_values(table[name], prices, table.source_label)


def _infer_is_total(stays: pl.DataFrame) -> bool | None:
    """Infer whether `paid` is for the whole stay. Return None if the rows are inconclusive."""
    multi_night_stays = stays.filter(NIGHTS > 1)
    if multi_night_stays.is_empty():
        return False
    for reference in ("average", c.PRICE):
        nightly_error, total_error = multi_night_stays.select(
            nightly=(PAID / pl.col(reference)).log().abs().median(),
            total=(PAID / NIGHTS / pl.col(reference)).log().abs().median(),
        ).row(0)
        if nightly_error is not None:
            min_error, max_error = sorted((nightly_error, total_error))
            if min_error < min(math.log(MAX_REFERENCE_FACTOR), max_error / 2):
                return bool(total_error < nightly_error)
    # The slope of log price on log nights is about 1 for a total, and 0 for a nightly rate.
    covariance, variance = stays.select(pl.cov(PAID.log(), NIGHTS.log()), NIGHTS.log().var()).row(0)
    if len(stays) >= MIN_ROWS_FOR_SLOPE and variance >= MIN_LOG_NIGHTS_VARIANCE:
        return bool(covariance > variance / 2)
    # Under the correct interpretation, the same rate recurs in stays of different lengths.
    nightly_repeats, total_repeats = (
        stays.select(rate=rate.round(2), nights=NIGHTS).unique()["rate"].is_duplicated().sum()
        for rate in (PAID, PAID / NIGHTS)
    )
    return None if nightly_repeats == total_repeats else total_repeats > nightly_repeats
