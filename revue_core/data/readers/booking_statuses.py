"""Classify bookings as stays by their status. An ambiguous status raises `SourceError`."""

import re

import polars as pl

from revue_core.data.readers.cancellation_columns import (
    CANCELLATION_NAME,
    CONFIRMATION_NAME,
    match_cancellations,
)
from revue_core.data.readers.raw_table import RawTable
from revue_core.ingest import values
from revue_core.ingest.contract import LINE, PROBE_PREFIX, REASON, get_name_key
from revue_core.ingest.settings import SettingRequiredError

# The status of the rows of a part without that column. Read alone, they would be stays too.
NO_STATUS = "(no status column)"
# Patterns for statuses, as `get_name_key` normalises them.
COMPLETED_STATUS = re.compile(
    "pastguest|completed?|check(ed)?out|departed|stayed|(awaitingguestreview|reviewguest)"
)
CONFIRMED_STATUS = re.compile(
    "confirmed|booked|accepted|upcoming|check(ed)?in|inhouse|currentlyhosting|arriving(today|tomorrow)"
    f"|ok|new|modified|amended|{get_name_key(NO_STATUS)}"
)
NO_STAY_STATUS = re.compile(
    "((guest|host|owner)?cancell?ed|cancell?ation|declined|rejected|denied)(by.+)?"
    "|[ie]nquiry.*|noshow|expired|withdrawn|refunded|pending|request(ed)?|quote"
)
NOT_CANCELLED_STATUS = re.compile("(not|un|non)cancell?ed|active|open|ok|valid")
# A zero amount or a zero date, such as 0.00 or 0000-00-00.
ZERO_PATTERN = r"^\W*0[\W0]*$"
MAX_LISTED_STATUSES = 50


def is_stay(table: RawTable, statuses: dict[str, bool]) -> pl.Series:
    """Return whether each row is a stay, or null where its status is blank.

    `statuses` is `reading.statuses`, which overrides the built-in patterns.
    """
    overrides = {get_name_key(status): value for status, value in statuses.items()}
    stay_mask = pl.repeat(True, len(table.rows), eager=True)
    status_column = values.parse_labels(table["status"])
    if status_column.count():
        stay_mask = _parse_statuses(status_column, overrides, table.source_label)
        if "" in overrides:
            stay_mask = stay_mask.fill_null(overrides[""])
    for name in table.source_names:
        if name.startswith("cancelled"):
            stay_mask &= ~parse_cancelled(table[name], overrides, table.source_label)
    is_accepted = stay_mask.fill_null(False) & table.rows[REASON].is_null()
    for name in table.unmapped_names:
        if name in table.rows.columns:
            _check_unmapped_column(table, name, is_accepted, overrides)
    return stay_mask


def classify_status(status: str, overrides: dict[str, bool]) -> bool | None:
    """Return whether `status` denotes a stay, or None if it is not recognised."""
    key = get_name_key(status)
    if key in overrides:
        return overrides[key]
    if NO_STAY_STATUS.fullmatch(key):
        return False
    if COMPLETED_STATUS.fullmatch(key) or CONFIRMED_STATUS.fullmatch(key):
        return True
    return None


def _parse_statuses(column: pl.Series, overrides: dict[str, bool], source_label: str) -> pl.Series:
    statuses = column.drop_nulls().unique().sort()
    stay_mask = pl.Series([classify_status(s, overrides) for s in statuses], dtype=pl.Boolean)
    unknown_statuses = statuses.filter(stay_mask.is_null())
    if len(unknown_statuses):
        example = ", ".join(f"{status[:40]!r}: true or false" for status in unknown_statuses[:10])
        raise SettingRequiredError(
            f"{source_label}: {column.name} has values that may or may not be stays. "
            f"Classify them in the settings: reading: {{statuses: {{{example}}}}}",
            {"statuses": dict.fromkeys(unknown_statuses[:MAX_LISTED_STATUSES], "TRUE_OR_FALSE")},
        )
    return values.map_distinct_values(column, statuses, stay_mask)


def parse_cancelled(column: pl.Series, overrides: dict[str, bool], source_label: str) -> pl.Series:
    """Parse Booleans, cancellation dates or statuses. A column like `confirmed` is inverted."""
    is_date = values.is_date_like(column)
    flags = values.parse_booleans(column).set(is_date, True).set(values.is_blank(column), False)
    if CONFIRMATION_NAME.search(get_name_key(column.name)):
        flags = ~flags
    status_column = column.set(flags.is_not_null(), None).str.strip_chars()
    statuses = status_column.drop_nulls().unique()
    is_stay_by_key = {
        key: True for key in map(get_name_key, statuses) if NOT_CANCELLED_STATUS.fullmatch(key)
    }
    for status in statuses.filter(match_cancellations(statuses)):
        is_stay_by_key[get_name_key(status)] = False
    stay_mask = _parse_statuses(status_column, is_stay_by_key | overrides, source_label)
    return flags.fill_null(~stay_mask)


def _check_unmapped_column(
    table: RawTable, name: str, is_accepted: pl.Series, overrides: dict[str, bool]
) -> None:
    """Raise if the unmapped column `name` may mark an accepted row as cancelled."""
    column = table.rows[name]
    source_name = table.unmapped_names[name]
    name_key = get_name_key(source_name)
    suggested_column = "cancelled"
    if name.startswith(PROBE_PREFIX):
        may_be_cancelled = column
        if "status" not in table.source_names:
            suggested_column = "status"
    elif CONFIRMATION_NAME.search(name_key):
        may_be_cancelled = ~values.parse_booleans(column) | match_cancellations(column)
    elif CANCELLATION_NAME.search(name_key):
        may_be_cancelled = ~(values.is_blank(column) | column.str.contains(ZERO_PATTERN))
        may_be_cancelled &= values.parse_booleans(column).fill_null(True)
    else:
        stay_statuses = pl.Series(
            [s for s in column.drop_nulls().unique() if classify_status(s, overrides)],
            dtype=pl.String,
        )
        may_be_cancelled = ~column.is_in(stay_statuses.implode()) & ~values.is_blank(column)
        suggested_column = "status"
    line_numbers = table.rows[LINE].filter(may_be_cancelled & is_accepted)
    if len(line_numbers):
        raise SettingRequiredError(
            f"{table.source_label}: {source_name} may be a status or mark cancellations, and "
            f"{len(line_numbers):,} such rows would count as stays, the first at "
            f"{table.describe_line(line_numbers[0])}. Map it in the settings: "
            f"reading: {{columns: {{reviews: {{{suggested_column}: {source_name!r}}}}}}}, "
            f"or ignore it with {{{source_name!r}: null}} in that mapping.",
            {"columns": {"reviews": {suggested_column: source_name}}},
        )
