"""Read a whole table, and resolve multiple candidates for a column by their values."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

import polars as pl

from revue_core.common.logs import log
from revue_core.data import columns as c
from revue_core.data.events import MESSAGE_TYPE_PATTERN, select_event_time
from revue_core.data.readers.booking_statuses import NO_STATUS
from revue_core.data.readers.date_bounds import MAX_YEARS_AHEAD
from revue_core.data.readers.header_matching import (
    ALTERNATIVE_SEPARATOR,
    create_mapping_error,
    log_column_choices,
)
from revue_core.data.readers.raw_table import RawTable, TableSource, read_raw_batches
from revue_core.data.schema import REVIEWS_SCHEMA, TableSchema
from revue_core.data.settings import ReadingSettings
from revue_core.ingest import values
from revue_core.ingest.contract import LINE, get_name_key
from revue_core.ingest.dates import AmbiguousDatesError, parse_dates

DATE_COLUMNS = (c.DATE, "booked_on", c.CHECK_IN, c.CHECK_OUT)
PRICE_COLUMNS = (c.PRICE, c.PRICE_PAID, "total_paid")
NUMERIC_COLUMNS = (*PRICE_COLUMNS, c.PARTY_SIZE, c.STARS, c.ACCOMMODATES, "nights")
# A table with one of these columns holds bookings, whose free text may be a staff note.
BOOKING_ONLY_COLUMNS = ("status", "cancelled", c.CHECK_IN, c.CHECK_OUT, "nights", *PRICE_COLUMNS)
# A candidate is dropped if it has under this fraction of the best candidate's valid values.
MIN_VALID_FRACTION = 0.5
MIN_RATED_COMMENT_FRACTION = 0.95
UTC_TIMESTAMP_PATTERN = r":\d\d(\.\d+)?\s*(Z|UTC|GMT|\+00(:?00)?)\s*$|^\d{10,}"
MAX_EVENT_KINDS = 50


def read_raw_table(source: TableSource, schema: TableSchema, settings: ReadingSettings) -> RawTable:
    """Read all rows of a table, with at most one source column for each column of `schema`."""
    return merge_batches(read_raw_batches(source, schema, settings), schema)


def merge_batches(batches: Iterable[RawTable], schema: TableSchema) -> RawTable:
    """Concatenate `batches`. Candidates are compared among the parts that have the same columns."""
    batches_by_columns = defaultdict(list)
    for batch in batches:
        batches_by_columns[frozenset(batch.source_names.items())].append(batch)
    tables = []
    for equal_batches in batches_by_columns.values():
        table = _concatenate_tables(equal_batches)
        for column in schema.columns:
            # All `cancelled` columns are applied, so none is selected over the others.
            if column.name != "cancelled" and column.name not in table.column_mapping:
                table = _resolve_alternatives(table, column.name)
        log_column_choices(table.source_names, table.source_label)
        tables.append(table)
    selected_names = [pair for table in tables for pair in table.source_names.items()]
    if len(tables) == 1:
        return replace(tables[0], selected_names=selected_names)
    _check_price_columns_agree(tables)
    table = _concatenate_tables(tables)
    for name, source_name in table.source_names.items():
        if lines := [other.rows[LINE][0] for other in tables if name not in other.source_names]:
            message = "%s: some parts lack %s, first at %s."
            log.warning(message, table.source_label, source_name, table.describe_line(min(lines)))
    return replace(table, rows=table.rows.sort(LINE), selected_names=selected_names)


def _concatenate_tables(tables: list[RawTable]) -> RawTable:
    """Concatenate `tables`, with null for a missing column, or `NO_STATUS` for a missing status."""
    source_names = {name: source for t in tables for name, source in t.source_names.items()}
    frames = (
        table.rows.with_columns(status=pl.lit(NO_STATUS))
        if "status" in source_names.keys() - table.source_names.keys() and not table.is_sparse
        else table.rows
        for table in tables
    )
    return replace(
        tables[0],
        rows=pl.concat(frames, how="diagonal"),
        source_names=source_names,
        unmapped_names={key: name for t in tables for key, name in t.unmapped_names.items()},
    )


def _check_price_columns_agree(tables: list[RawTable]) -> None:
    """Raise if parts name `price_paid` differently, since one decision is made for its unit."""
    names = {get_name_key(name): name for t in tables if (name := t.source_names.get(c.PRICE_PAID))}
    if len(names) > 1:
        raise create_mapping_error(
            f"{tables[0].source_label}: its parts have {' and '.join(names.values())}, each of "
            "which may be a nightly price or a total.",
            REVIEWS_SCHEMA.name,
            [c.PRICE_PAID, "total_paid"],
        )


def _resolve_alternatives(table: RawTable, name: str) -> RawTable:
    """Replace the candidates for column `name` by the selected one, if there is any."""
    keys = [key for key in table.source_names if key.partition(ALTERNATIVE_SEPARATOR)[0] == name]
    if not keys:
        return table
    selected = _select_column(table, name, [table[key] for key in keys])
    rows = table.rows.drop(keys, strict=False)
    source_names = dict(table.source_names)
    for alternative_key in keys[1:]:
        del source_names[alternative_key]
    if selected is None:
        del source_names[name]
    else:
        rows = rows.with_columns(selected.alias(name))
        source_names[name] = selected.name
    return replace(table, rows=rows, source_names=source_names)


def _select_column(table: RawTable, name: str, candidates: list[pl.Series]) -> pl.Series | None:
    if name == c.COMMENTS:
        candidates = _drop_staff_notes(table, candidates)
    if name == c.PRICE_PAID:
        # `paid` and `price_paid` may be flags for whether the guest has paid.
        candidates = [column for column in candidates if not _is_boolean(column)]
    if len(candidates) <= 1:
        return next(iter(candidates), None)
    if name == c.KIND:
        return _select_event_kind(candidates)
    if name == c.DATE and c.KIND in table.source_names:
        return select_event_time(_select_valid_columns(candidates, values.is_date_like), candidates)
    if name in DATE_COLUMNS:
        return _select_date(table, name, _select_valid_columns(candidates, values.is_date_like))
    if name in NUMERIC_COLUMNS:
        candidates = _select_valid_columns(candidates, lambda column: column.str.contains(r"[1-9]"))
    else:
        candidates = _select_valid_columns(candidates, lambda column: ~values.is_blank(column))
    if name in (c.PRICE, c.PRICE_PAID):
        return max(candidates, key=lambda column: "night" in get_name_key(column.name))
    if name == c.STARS:
        # A hotel's star class is constant across its bookings, whereas guests' ratings vary.
        return max(candidates, key=lambda column: _has_group_variation(column, table[c.LISTING_ID]))
    return candidates[0]


def _select_valid_columns(
    candidates: list[pl.Series], is_valid: Callable[[pl.Series], pl.Series]
) -> list[pl.Series]:
    counts = [int(is_valid(column).sum()) for column in candidates]
    min_count = MIN_VALID_FRACTION * max(counts)
    return [column for column, count in zip(candidates, counts, strict=True) if count >= min_count]


def _is_boolean(column: pl.Series) -> bool:
    parsed = values.parse_booleans(column)
    return parsed.count() > 0 and values.get_unparsed_values(column, parsed).is_empty()


def _has_group_variation(column: pl.Series, groups: pl.Series) -> bool:
    """Return whether `column` has several distinct values within any one group."""
    pairs = pl.DataFrame({"group": groups, "value": column}).drop_nulls().unique()
    return bool(pairs["group"].is_duplicated().any())


def _select_date(table: RawTable, name: str, candidates: list[pl.Series]) -> pl.Series:
    """Prefer a local date to a UTC timestamp, which may fall on the next or previous day."""
    if name not in (c.CHECK_IN, c.CHECK_OUT):
        return candidates[0]
    local_columns = [column for column in candidates if "local" in get_name_key(column.name)]
    non_utc_columns = [
        column for column in candidates if not column.str.contains(UTC_TIMESTAMP_PATTERN).any()
    ]
    selected, *alternatives = local_columns or non_utc_columns or candidates
    format_hints = [table[date_column] for date_column in DATE_COLUMNS]
    for alternative in alternatives:
        with suppress(AmbiguousDatesError):
            selected_dates, alternative_dates = (
                parse_dates(column, table.source_label, *format_hints, years_ahead=MAX_YEARS_AHEAD)
                for column in (selected, alternative)
            )
            is_equal = selected_dates == alternative_dates
            if (~is_equal).sum() > is_equal.sum():
                raise create_mapping_error(
                    f"{table.source_label}: both {selected.name} and {alternative.name} could be "
                    f"the {name}, and their values differ.",
                    REVIEWS_SCHEMA.name,
                    [name],
                )
    return selected


def _select_event_kind(candidates: list[pl.Series]) -> pl.Series:
    """Select, in each row, the first value that is not a tracker's message type."""
    default_column = candidates[0]
    for alternative in candidates[1:]:
        is_more_specific = (
            get_name_key(alternative.name) == "eventname"
            and default_column.name != c.KIND
            and default_column.n_unique() < alternative.n_unique() <= MAX_EVENT_KINDS
            and not _has_group_variation(default_column, alternative)
        )
        if is_more_specific:
            candidates = [alternative, *candidates]
    action_columns = [
        values.parse_labels(column.set(_is_message_type(column), None)) for column in candidates
    ]
    kinds = max(action_columns, key=lambda column: column.count() > 0)
    is_message_type = _is_message_type(candidates[0])
    for fallback in [*action_columns, default_column]:
        kinds = kinds.zip_with(kinds.is_not_null() | ~is_message_type, fallback)
    return kinds


def _is_message_type(column: pl.Series) -> pl.Series:
    return column.str.contains(MESSAGE_TYPE_PATTERN).fill_null(False)


def _drop_staff_notes(table: RawTable, candidates: list[pl.Series]) -> list[pl.Series]:
    """Keep the candidates for `comments` that hold guests' reviews.

    In a bookings table, a column named `comments` qualifies if nearly all rows with text also
    have a rating. A column named `comment` is always dropped.
    """
    if review_columns := [column for column in candidates if "review" in get_name_key(column.name)]:
        return review_columns
    has_bookings_name = re.search("(?i)(^|/)(booking|reservation)", table.file_name)
    has_booking_column = any(name in table.source_names for name in BOOKING_ONLY_COLUMNS)
    if not has_bookings_name and not has_booking_column:
        return candidates
    is_rated = values.parse_ratings(table[c.STARS]).is_not_null()
    for column in candidates:
        has_text = ~values.is_blank(column)
        rated_count = int((has_text & is_rated).sum())
        is_mostly_rated = rated_count >= MIN_RATED_COMMENT_FRACTION * int(has_text.sum())
        if get_name_key(column.name) == c.COMMENTS and is_mostly_rated:
            return [column]
    log.warning(
        "%s: %s may hold staff notes, so it is not read. If it is the guest's review, map it to "
        "comments in reading.columns.reviews.",
        table.source_label,
        candidates[0].name,
    )
    return []
