"""Merge changes to a calendar night by night, without expanding its spans.

A frame of versions has the columns of `Calendar.spans` and a `sequence`. The spans of one listing
do not overlap. A span of unavailable nights has `MAX_LIMIT` as its `minimum_nights`.
"""

from datetime import date, timedelta

import polars as pl

from revue_core.data.calendar import NIGHTS, STAY_LENGTH_COLUMNS, Calendar
from revue_core.data.columns import DATE, LISTING_ID, MAXIMUM_NIGHTS, MINIMUM_NIGHTS, SEQUENCE
from revue_core.data.ids import unify_id_dtype
from revue_core.data.readers.calendar_rows import MAX_LIMIT

# Stands for a blank limit, which follows the listing's own limit when that changes.
LISTING_LIMIT = MAX_LIMIT - 1
END = "end"
_END_DATE = (pl.col(DATE) + pl.duration(days=NIGHTS)).alias(END)


def convert_calendar(calendar: Calendar, listing_ids: pl.Series, sequence: int) -> pl.DataFrame:
    """Return a complete `calendar` as versions, which list its unavailable nights too."""
    if calendar.first_night is None or calendar.last_night is None:
        return pl.DataFrame()
    is_uncovered = listing_ids.cast(pl.String).is_in(list(calendar.uncovered_ids or ()))
    unavailable = listing_ids.filter(~is_uncovered).to_frame(LISTING_ID)
    unavailable = unavailable.with_columns(
        pl.lit(calendar.first_night).alias(DATE),
        pl.lit((calendar.last_night - calendar.first_night).days + 1, pl.Int32).alias(NIGHTS),
        *(pl.lit(MAX_LIMIT, pl.UInt16).alias(name) for name in STAY_LENGTH_COLUMNS),
    )
    sequence_column = pl.lit(sequence, pl.Int64).alias(SEQUENCE)
    return merge_nights(
        unavailable.with_columns(sequence_column), calendar.spans.with_columns(sequence_column)
    )


def merge_nights(stored: pl.DataFrame, incoming: pl.DataFrame) -> pl.DataFrame:
    """Keep the version of each night with the highest `sequence`. `incoming` wins a tie."""
    stored, incoming = unify_id_dtype(LISTING_ID, stored, incoming)
    is_changed = pl.col(LISTING_ID).is_in(incoming[LISTING_ID].implode())
    layers = [spans.with_columns(_END_DATE) for spans in (stored.filter(is_changed), incoming)]
    boundaries = pl.concat(
        spans.select(LISTING_ID, pl.col(name).alias(DATE))
        for spans in layers
        for name in (DATE, END)
    )
    intervals = boundaries.unique().sort(LISTING_ID, DATE)
    night_count = (pl.col(DATE).shift(-1) - pl.col(DATE)).dt.total_days().cast(pl.Int32)
    intervals = intervals.with_columns(night_count.alias(NIGHTS))
    versions = pl.concat(
        intervals.join_asof(
            spans.drop(NIGHTS).sort(DATE), on=DATE, by=LISTING_ID, check_sortedness=False
        ).filter(pl.col(DATE) < pl.col(END))
        for spans in layers
    )
    versions = versions.sort(SEQUENCE, maintain_order=True).unique([LISTING_ID, DATE], keep="last")
    merged = _join_adjacent_spans(versions.select(stored.columns))
    return pl.concat([stored.filter(~is_changed), merged])


def drop_past_nights(versions: pl.DataFrame, first_night: date) -> pl.DataFrame:
    """Drop the nights before `first_night`, except the calendar's last night."""
    first_night = min(first_night, _get_last_night(versions))
    start = pl.col(DATE).clip(lower_bound=first_night)
    night_count = (_END_DATE - start).dt.total_days().cast(pl.Int32)
    return versions.with_columns(start, night_count.alias(NIGHTS)).filter(pl.col(NIGHTS) > 0)


def resolve_calendar(versions: pl.DataFrame, listings: pl.DataFrame) -> Calendar:
    """Return the calendar of `listings`, with their own limits in place of blank ones."""
    own_limits = listings.select(
        pl.col(LISTING_ID),
        pl.col(MINIMUM_NIGHTS).fill_null(1).clip(1, MAX_LIMIT),
        pl.when(pl.col(MAXIMUM_NIGHTS) >= 1).then(MAXIMUM_NIGHTS).fill_null(MAX_LIMIT),
    )
    own_limits = own_limits.with_columns(
        pl.col(STAY_LENGTH_COLUMNS).clip(0, MAX_LIMIT).cast(pl.UInt16)
    )
    versions = versions.cast({LISTING_ID: listings[LISTING_ID].dtype}, strict=False)
    spans = versions.join(own_limits, on=LISTING_ID, suffix=":own").select(
        LISTING_ID,
        DATE,
        NIGHTS,
        *(
            pl.when(pl.col(name) != LISTING_LIMIT).then(name).otherwise(f"{name}:own")
            for name in STAY_LENGTH_COLUMNS
        ),
    )
    if spans.is_empty():
        return Calendar.create_empty()
    uncovered = listings.filter(~pl.col(LISTING_ID).is_in(spans[LISTING_ID].implode()))
    return Calendar(
        _join_adjacent_spans(spans.filter(pl.col(MINIMUM_NIGHTS) != MAX_LIMIT)),
        spans.select(pl.min(DATE)).item(),
        _get_last_night(spans),
        tuple(uncovered[LISTING_ID].cast(pl.String)),
    )


def _get_last_night(spans: pl.DataFrame) -> date:
    return spans.select(_END_DATE.max()).item() - timedelta(days=1)


def _join_adjacent_spans(spans: pl.DataFrame) -> pl.DataFrame:
    """Sort `spans`, and join each run of adjacent spans whose other columns are equal."""
    values = pl.exclude(DATE, NIGHTS)
    starts_run = pl.any_horizontal(
        values.ne_missing(values.shift()), pl.col(DATE).ne_missing(_END_DATE.shift())
    )
    runs = spans.sort(LISTING_ID, DATE).group_by(run=starts_run.cum_sum(), maintain_order=True)
    return runs.agg(pl.exclude(NIGHTS).first(), pl.sum(NIGHTS)).select(spans.columns)
