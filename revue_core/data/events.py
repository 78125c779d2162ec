"""Events: a guest's views, saves and other interactions that are not bookings."""

import polars as pl

from revue_core.data.columns import DATE, GUEST_ID, KIND, LISTING_ID, TIMESTAMP

# Event trackers put the message type in one column, and the guest's action in another.
MESSAGE_TYPE_PATTERN = r"(?i)^\s*(unstruct|struct|track|event|custom|custom_event)\s*$"
# A time of day without a date, in a column of its own.
CLOCK_TIME_PATTERN = r"^\s*\d{1,2}:\d\d"
# A time other than midnight, or Unix time.
TIME_OF_DAY_PATTERN = r"[1-9]\d?:\d\d|\d:\d?[1-9]|^\s*\d{10}"


def create_empty_events() -> pl.DataFrame:
    """Return a frame with the required columns of events and no rows."""
    return pl.DataFrame(
        schema={GUEST_ID: pl.Int64, LISTING_ID: pl.Int64, KIND: pl.String, DATE: pl.Date}
    )


def sort_events(events: pl.DataFrame) -> pl.DataFrame:
    """Sort by time, with ties broken by value, and drop a `timestamp` column that is all null."""
    columns = create_empty_events().columns
    if TIMESTAMP not in events.columns or not events[TIMESTAMP].count():
        return events.select(columns).sort(DATE, LISTING_ID, GUEST_ID, KIND)
    events = events.select(*columns, TIMESTAMP)
    return events.sort(DATE, TIMESTAMP, LISTING_ID, GUEST_ID, KIND, nulls_last=True)


def select_event_time(date_columns: list[pl.Series], all_columns: list[pl.Series]) -> pl.Series:
    """Select the raw column that holds the events' times of day, or else their dates.

    Args:
        date_columns: The candidates that hold dates, in order of preference.
        all_columns: All candidates. One with only clock times is appended to the dates.
    """
    for column in date_columns:
        if column.str.contains(TIME_OF_DAY_PATTERN).any():
            return column
    dates = date_columns[0]
    for column in all_columns:
        if column.str.contains(CLOCK_TIME_PATTERN).any():
            return (dates + " " + column).fill_null(dates)
    return dates
