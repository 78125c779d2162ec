"""Read a source as a run would, and report how it was understood."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import date
from itertools import chain
from pathlib import Path

import polars as pl
import polars.selectors as cs
from pydantic import JsonValue

from revue_core.common.errors import SourceError
from revue_core.common.logs import log
from revue_core.common.temporary import create_temporary_directory
from revue_core.data import columns as c
from revue_core.data.dump import parse_events, parse_listings, parse_reviews, read_listings
from revue_core.data.market_names import select_market_names
from revue_core.data.merging.increment_reader import parse_listing_versions
from revue_core.data.merging.table_versions import MergedTables, TableVersions
from revue_core.data.readers.booking_statuses import MAX_LISTED_STATUSES, classify_status
from revue_core.data.readers.calendar_rows import MAX_LIMIT, build_calendar
from revue_core.data.readers.column_selection import DATE_COLUMNS, merge_batches
from revue_core.data.readers.date_bounds import MAX_YEARS_AHEAD
from revue_core.data.readers.header_matching import (
    ALTERNATIVE_SEPARATOR,
    EXTRA_PREFIX,
    is_data_row,
)
from revue_core.data.readers.raw_table import RawTable, TableReader, read_raw_batches
from revue_core.data.readers.source_tables import (
    REQUIRED_TABLES,
    find_dated_snapshots,
    has_table,
    list_unmatched_entries,
)
from revue_core.data.schema import CALENDAR_SCHEMA, LISTINGS_SCHEMA, TABLE_SCHEMAS, TableSchema
from revue_core.data.settings import DEFAULT_SETTINGS, ReadingSettings
from revue_core.data.source_report import SourceReport, TableReport, ValueCount
from revue_core.ingest import values
from revue_core.ingest.contract import REASON, get_name_key
from revue_core.ingest.dates import parse_dates
from revue_core.ingest.download import download_snapshot, redact_url
from revue_core.ingest.settings import SettingRequiredError
from revue_core.ingest.source_files import is_http_url

STATUS_MEANINGS = {True: "a stay", False: "not a stay", None: "unknown"}
MAX_VALUE_CHARACTERS = 80
# The report has its own sections for what these functions log.
REPORTED_LOG_FUNCTIONS = ("check_rejected_fraction", "log_column_choices")


def inspect_source(
    source: Path | str, settings: ReadingSettings = DEFAULT_SETTINGS
) -> SourceReport:
    """Read a source without training or storing anything, and report how it was understood.

    A table that cannot be read has an `error` in the report, and the other tables are still read.

    Args:
        source: A directory, or an HTTP or storage URL, as for `revue run --data`.
        settings: The `reading` section of the settings.

    Raises:
        SourceError: If `source` cannot be listed or downloaded.
    """
    with ExitStack() as stack:
        directory = source
        if is_http_url(source):
            downloads = stack.enter_context(create_temporary_directory())
            directory = download_snapshot(str(source), downloads, settings)
        *older_snapshots, snapshot = find_dated_snapshots(directory, settings)
        report = SourceReport(
            source=redact_url(str(source)) if is_http_url(source) else str(snapshot),
            older_snapshots=[str(path) for path in older_snapshots],
            unread_files=list_unmatched_entries(snapshot, settings),
        )
        inspector = _Inspector(snapshot, settings, report)
        for schema in TABLE_SCHEMAS.values():
            inspector.inspect_table(schema)
        return report


class _Inspector:
    """Fills `report` one table at a time, starting with the listings."""

    def __init__(self, snapshot: Path, settings: ReadingSettings, report: SourceReport) -> None:
        self._snapshot = snapshot
        self._settings = settings
        self._report = report
        self._listings: pl.DataFrame | None = None

    def inspect_table(self, schema: TableSchema) -> None:
        table = self._report.tables[schema.name] = TableReport()
        settings = (
            self._settings.remove_row_limit() if schema is CALENDAR_SCHEMA else self._settings
        )
        reader = raw_table = None
        try:
            is_required = schema.name in REQUIRED_TABLES and not settings.is_incremental
            if is_required or has_table(self._snapshot, schema.name, settings):
                reader = TableReader(self._snapshot, schema, settings)
                with _capture_notes(table.notes):
                    batches = reader.read_batches()
                    if schema is CALENDAR_SCHEMA:
                        raw_table = next(batches)
                        self._parse_calendar(chain([raw_table], batches), settings, table)
                    else:
                        raw_table = merge_batches(batches, schema)
                        self._parse_table(raw_table, schema, table)
        except SourceError as error:
            table.error = str(error)
            if isinstance(error, SettingRequiredError):
                _merge_settings(self._report.suggested_settings, {"reading": error.reading})
            if raw_table and schema is not CALENDAR_SCHEMA:
                table.date_ranges = _compute_raw_date_ranges(raw_table)
        if reader:
            _describe_columns(reader, raw_table, table)
        if raw_table:
            table.rejections = [
                ValueCount(value=reason, row_count=row_count, note=f"first at {line}")
                for reason, row_count, line in raw_table.rejections
            ]

    def _parse_table(self, raw_table: RawTable, schema: TableSchema, table: TableReport) -> None:
        overrides = {get_name_key(name): flag for name, flag in self._settings.statuses.items()}
        if "status" in raw_table.source_names:
            statuses = values.parse_labels(raw_table["status"]).filter(raw_table[REASON].is_null())
            table.statuses = _count_values(statuses)
            for status in table.statuses:
                status.note = STATUS_MEANINGS[classify_status(status.value, overrides)]
        if self._settings.is_incremental and raw_table.rows.is_empty():
            table.row_count = 0
            return
        if schema is LISTINGS_SCHEMA:
            markets = values.parse_labels(raw_table[c.MARKET]).drop_nulls()
            self._report.markets = select_market_names(markets)
            if self._settings.is_incremental:
                stored = MergedTables(TableVersions())
                rows = parse_listing_versions(
                    raw_table, self._snapshot, stored, self._settings
                ).rows
            else:
                rows = self._listings = parse_listings(raw_table, self._settings).rows
        else:
            parse_rows = parse_events if c.KIND in schema.required_columns else parse_reviews
            listings = self._get_listings([raw_table])
            rows = parse_rows(raw_table, listings, self._settings).rows
        if c.KIND in schema.required_columns:
            table.kinds = _count_values(rows[c.KIND])
        table.row_count = len(rows)
        table.date_ranges = _compute_date_ranges(rows)

    def _parse_calendar(
        self, batches: Iterator[RawTable], settings: ReadingSettings, table: TableReport
    ) -> None:
        listings = self._get_listings(read_raw_batches(self._snapshot, CALENDAR_SCHEMA, settings))
        calendar = build_calendar(
            batches, listings, settings.max_left_out_share, is_partial=settings.is_incremental
        )
        if calendar.first_night and calendar.last_night:
            table.date_ranges = {c.DATE: (calendar.first_night, calendar.last_night)}
            free_spans = calendar.spans.filter(pl.col(c.MINIMUM_NIGHTS) < MAX_LIMIT)
            free_count = free_spans[c.LISTING_ID].n_unique()
            table.notes.append(f"{free_count:,} of {len(listings):,} listings have a free night.")

    def _get_listings(self, batches: Iterable[RawTable]) -> pl.DataFrame:
        """Return the listings, or the ids in `batches` if they are unreadable or an increment."""
        if self._listings is not None:
            return self._listings
        ids = pl.concat(batch[c.LISTING_ID].unique() for batch in batches)
        ids = values.parse_labels(ids).drop_nulls().unique()
        listings = {c.LISTING_ID: ids if len(ids) else [0], c.LATITUDE: 1.0, c.LONGITUDE: 1.0}
        with _capture_notes([]):
            return read_listings(pl.DataFrame(listings)).rows


def _describe_columns(reader: TableReader, raw_table: RawTable | None, table: TableReport) -> None:
    """Set the files and columns of `table`. Without `raw_table`, all candidates are listed."""
    assert reader.files
    table.location = reader.files.name
    table.files = [part.name for part in reader.files.parts]
    matchers = [matcher for matcher in reader.matchers.values() if not is_data_row(matcher.header)]
    name_pairs = [
        pair for matcher in reader.matchers.values() for pair in matcher.source_names.items()
    ]
    if raw_table and raw_table.selected_names:
        name_pairs = raw_table.selected_names
    for key, source_name in dict.fromkeys(name_pairs):
        name = key.partition(ALTERNATIVE_SEPARATOR)[0].removeprefix(EXTRA_PREFIX)
        table.columns.setdefault(name, []).append(source_name)
    header = dict.fromkeys(name.strip() for matcher in matchers for name in matcher.header)
    read_names = {"", *(source_name for _, source_name in name_pairs)}
    table.unread_columns = [
        name[:MAX_VALUE_CHARACTERS] for name in header if name not in read_names
    ]


def _count_values(column: pl.Series) -> list[ValueCount]:
    counts = column.fill_null("").alias("value").value_counts()
    counts = counts.sort("count", "value", descending=[True, False]).head(MAX_LISTED_STATUSES)
    return [
        ValueCount(value=value[:MAX_VALUE_CHARACTERS], row_count=row_count)
        for value, row_count in counts.iter_rows()
    ]


def _compute_date_ranges(rows: pl.DataFrame) -> dict[str, tuple[date, date]]:
    columns = (column.drop_nulls().sort() for column in rows.select(cs.date()))
    return {column.name: (column[0], column[-1]) for column in columns if len(column)}


def _compute_raw_date_ranges(raw_table: RawTable) -> dict[str, tuple[date, date]]:
    raw_columns = {name: raw_table[name] for name in DATE_COLUMNS}
    dates = {}
    for name, column in raw_columns.items():
        with suppress(SourceError):
            dates[name] = parse_dates(
                column, "", *raw_columns.values(), years_ahead=MAX_YEARS_AHEAD
            )
    return _compute_date_ranges(pl.DataFrame(dates))


def _merge_settings(target: dict[str, JsonValue], addition: dict[str, JsonValue]) -> None:
    for key, value in addition.items():
        if isinstance(existing := target.get(key), dict) and isinstance(value, dict):
            _merge_settings(existing, value)
        else:
            target[key] = value


@contextmanager
def _capture_notes(notes: list[str]) -> Iterator[None]:
    """Append the reader's log messages to `notes`, and emit none of them."""

    def capture_record(record: logging.LogRecord) -> bool:
        message = record.getMessage()
        if record.funcName not in REPORTED_LOG_FUNCTIONS and not message.startswith("Reading "):
            notes.extend({message} - {*notes})
        return False

    level = log.level
    log.setLevel(logging.INFO)
    log.filters.insert(0, capture_record)
    try:
        yield
    finally:
        log.removeFilter(capture_record)
        log.setLevel(level)
