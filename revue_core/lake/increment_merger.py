"""Merge a source's increments into the tables that earlier ones left, each at most once."""

import re
import time
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path

import polars as pl

from revue_core.common.errors import GateError, SourceError
from revue_core.common.logs import log
from revue_core.data.columns import LATITUDE, LISTING_ID
from revue_core.data.merging.increment_reader import read_increment
from revue_core.data.merging.table_versions import MergedTables, TableVersions
from revue_core.data.readers.raw_table import TableSource, read_raw_batches
from revue_core.data.readers.source_tables import find_table, list_unmatched_entries
from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.data.settings import ReadingSettings
from revue_core.evaluation.gate.increment_checks import list_failed_checks
from revue_core.evaluation.settings import GateSettings
from revue_core.lake.content_hash import hash_content
from revue_core.lake.erasure.erased_guests import read_erased_guests
from revue_core.lake.increment_store import Ledger, list_entries, remove_entry, save_entry
from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import load_table_versions, open_increment_store

DATE_PATTERN = re.compile(r"\d{4}-(0[1-9]|1[0-2])-[0-3]\d")
# A `sequence` has the increment's day in its high bits, and its Unix time of arrival in
# milliseconds in these low bits, so no two increments share one.
ARRIVAL_BITS = 44
DAYS_PER_MONTH = 32


class RejectedIncrementError(GateError):
    """An increment fails the gate's checks of its data."""


class IncrementMerger:
    """The tables of `lake` with later increments. Without a lake, or in a trial, none is saved."""

    def __init__(self, reading: ReadingSettings, gate: GateSettings, lake: Lake | None = None):
        self._reading, self._gate, self._lake = reading, gate, lake
        self._store = open_increment_store(lake) if lake else None
        self._settings_hash = hash_content(reading.model_dump(exclude={"keep_events_days"}))
        self.ledger: Ledger = self._store.read_ledger() if self._store else {}
        self._repeated_sources: dict[str, str] = {}

    @cached_property
    def _tables(self) -> MergedTables:
        versions = load_table_versions(self._lake) if self._lake else TableVersions()
        return MergedTables(versions, self._reading.market)

    def resolve_tables(self, *required_tables: str) -> MergedTables:
        """Return the tables so far, without expired events and past nights.

        Raises:
            SourceError: If `required_tables` include the listings or the reviews, and no
                increment has given them.
        """
        for table in filter(self._repeated_sources.__contains__, required_tables):
            log.warning(
                "The %s table of %s was merged before later increments, and is skipped. To apply "
                "equal rows again, give them a new updated_at.",
                table,
                self._repeated_sources[table],
            )
        versions = self._tables.versions.drop_expired_rows(self._reading.keep_events_days)
        tables = MergedTables(versions, self._reading.market)
        if "reviews" in required_tables and tables.stays.is_empty() and not tables.market:
            raise SourceError("No increment so far has a stay. Start with a whole export.")
        if "listings" in required_tables:
            _check_listings(tables, self._reading)
        return tables

    def merge_directories(
        self,
        directories: Sequence[Path],
        tables: Collection[str] = TABLE_SCHEMAS,
        force: bool = False,
    ) -> None:
        """Merge `tables` from each directory, oldest first, unless they were merged before.

        Raises:
            RejectedIncrementError: If the last directory fails a check, unless `force`. Any other
                that does is left out with a warning.
        """
        for directory in directories:
            keys = compute_table_keys(directory, tables, self._reading)
            if not keys and len(tables) == len(TABLE_SCHEMAS):
                _reject_unmatched_entries(directory, self._reading)
            is_newest = directory is directories[-1]
            if is_newest:
                self._record_repeats(keys, str(directory))
            sources = dict.fromkeys(keys, directory)
            try:
                self._merge(
                    sources,
                    keys,
                    str(directory),
                    _get_dated_name(directory),
                    is_newest,
                    force and is_newest,
                )
            except RejectedIncrementError as error:
                if is_newest:
                    raise
                log.warning("%s", error)

    def merge_frame(self, table: str, frame: TableSource, force: bool = False) -> None:
        """Merge `frame` as an increment that has only `table`."""
        batches = read_raw_batches(frame, TABLE_SCHEMAS[table], self._reading.remove_row_limit())
        keys = {table: f"{table}:{hash_content([hash_content(batch.rows) for batch in batches])}"}
        self._record_repeats(keys, f"the {table} frame")
        self._merge({table: frame}, keys, f"in the {table} frame", "", True, force)

    def _merge(
        self,
        sources: Mapping[str, TableSource],
        keys: Mapping[str, str],
        label: str,
        dated_name: str,
        is_newest: bool,
        force: bool,
    ) -> None:
        # With other settings a table is read again, and keeps its position in the order.
        sequence = self._compute_next_sequence(dated_name)
        sequences = {
            table: self.ledger[key][0] if key in self.ledger else sequence
            for table, key in keys.items()
            if key not in self.ledger or self.ledger[key][1] != self._settings_hash
        }
        entries = {keys[table]: (sequences[table], self._settings_hash) for table in sequences}
        name = hash_content(sorted(entries))
        if not entries or (not is_newest and self._was_rejected(name)):
            return
        stored = self._tables
        increment = read_increment(
            {table: sources[table] for table in sequences}, sequences, stored, self._reading
        )
        if self._lake:
            increment = increment.drop_guests(read_erased_guests(self._lake.root).compute_mask)
        merged = stored.merge(increment)
        failures = list_failed_checks(stored, increment, merged, self._gate)
        reasons = "".join(f"\n  {result.name}: {result.message}" for result in failures)
        is_rejected = bool(failures) and not force
        self._save(name, increment, entries, label, dated_name, is_rejected)
        if is_rejected:
            advice = " --force merges it anyway." if self._lake and is_newest else ""
            raise RejectedIncrementError(
                f"The gate rejected the increment {label}:{reasons}\n"
                f"None of its rows is merged.{advice}"
            )
        if failures:
            log.warning("The increment %s is merged by force:%s", label, reasons)
        counts = (f"{table} {len(getattr(increment, table)):,}" for table in sequences)
        log.info("Merged the increment %s: %s.", label, ", ".join(counts))
        self._tables = merged
        self.ledger |= entries

    def _was_rejected(self, name: str) -> bool:
        """Return whether the increment `name` was rejected under the current reading settings."""
        record = self._store.rejected.read_record(name) if self._store else None
        entries = record.metadata["ledger"].values() if record else []
        return any(settings_hash == self._settings_hash for _, settings_hash in entries)

    def _save(
        self,
        name: str,
        increment: TableVersions,
        entries: Ledger,
        label: str,
        dated_name: str,
        is_rejected: bool,
    ) -> None:
        if not (self._store and self._lake) or self._lake.trial:
            return
        store = self._store.rejected if is_rejected else self._store.pending
        save_entry(store, name, increment, ledger=entries, label=label, dated_name=dated_name)
        for other_name, record in list_entries(self._store.rejected).items():
            # A later increment may share a table with it, and still lack the rows of its others.
            is_corrected = record.metadata["ledger"].keys() <= (self.ledger | entries).keys() or (
                dated_name and record.metadata["dated_name"] == dated_name
            )
            if is_corrected and not is_rejected:
                remove_entry(self._store.rejected, other_name)

    def _compute_next_sequence(self, dated_name: str) -> int:
        """Order increments by the date in their names. One without a date follows all so far."""
        sequences = [sequence for sequence, _ in self.ledger.values()]
        day = max(sequences, default=0) >> ARRIVAL_BITS
        if date_match := DATE_PATTERN.search(dated_name):
            year, month, day_of_month = map(int, date_match[0].split("-"))
            day = (12 * (year % 1000) + month) * DAYS_PER_MONTH + day_of_month
        # The gap leaves a value for a snapshot between two increments.
        last_arrival = max((sequence % 2**ARRIVAL_BITS for sequence in sequences), default=0)
        return day << ARRIVAL_BITS | max(time.time_ns() // 10**6, last_arrival + 2)

    def _record_repeats(self, keys: Mapping[str, str], label: str) -> None:
        """Record each table that equals an earlier one, since it may be meant to undo a change."""
        for table, key in keys.items():
            sequences = (
                entry[0] for other, entry in self.ledger.items() if other.startswith(table)
            )
            if key in self.ledger and self.ledger[key][0] < max(sequences):
                self._repeated_sources[table] = label


def compute_table_keys(
    directory: Path, tables: Collection[str], settings: ReadingSettings
) -> dict[str, str]:
    """Identify each of `tables` in `directory` by its content, and the directory's dated name."""
    return {
        table: f"{table}:{hash_content([files.compute_version(), _get_dated_name(directory)])}"
        for table in tables
        if (files := find_table(directory, table, settings))
    }


def hash_ledger(ledger: Ledger, table: str) -> str:
    """Return a hash that changes with each increment of `table` in `ledger`."""
    return hash_content(repr(sorted(item for item in ledger.items() if item[0].startswith(table))))


def _check_listings(tables: MergedTables, settings: ReadingSettings) -> None:
    versions = tables.versions.listings
    if tables.listings.is_empty():
        raise SourceError(
            "No increment so far has a listing with coordinates. Start with a whole export."
        )
    for name in settings.extra_listing_columns:
        if name not in versions.columns:
            raise SourceError(
                f"No increment has had the column {name} of listings, named as a feature or in "
                "reading.extra_listing_columns. Give one with that column for every listing."
            )
    has_coordinates = versions.group_by(LISTING_ID).agg(pl.col(LATITUDE).count() > 0)[LATITUDE]
    if count := (~has_coordinates).sum():
        log.warning(
            "%d new listings are left out until an increment gives their coordinates.", count
        )


def _get_dated_name(directory: Path) -> str:
    name = directory.parent.name if directory.name == "data" else directory.name
    return name if DATE_PATTERN.search(name) else ""


def _reject_unmatched_entries(directory: Path, settings: ReadingSettings) -> None:
    """An increment may be empty, but one with only unrecognised files is misconfigured."""
    if names := list_unmatched_entries(directory, settings):
        raise SourceError(
            f"{directory} has none of the tables {', '.join(TABLE_SCHEMAS)}. If one is in "
            f"{', '.join(names[:10])}, name it in reading.files."
        )
