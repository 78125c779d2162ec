"""The increments that a lake keeps, in three subdirectories of its history.

An increment that passes the checks of its data is saved in `pending`, before any model sees it.
When a release passes the gate, all pending ones are merged into `tables` and deleted. An increment
that fails those checks is saved in `refused`, which no run reads.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import polars as pl

from revue_core.common import files
from revue_core.data.merging.table_versions import TableVersions
from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.lake.asset_store import RECORD_FILE, AssetRecord, AssetStore, Provenance
from revue_core.lake.content_hash import hash_content

TABLES_NAME = "tables"

type Ledger = dict[str, tuple[int, str]]
"""By the key of each table of an increment: its `sequence`, and the hash of its settings."""


class IncrementStore:
    """Reads and writes the increments in `directory`. Writers hold the market's lock."""

    def __init__(self, directory: Path) -> None:
        self.committed = AssetStore(directory, disposable=False)
        self.pending = AssetStore(directory / "pending", disposable=False)
        self.rejected = AssetStore(directory / "refused", disposable=False)

    def read_ledger(self) -> Ledger:
        """Return the entries of the committed and the pending increments."""
        records = [self.committed.read_record(TABLES_NAME), *list_entries(self.pending).values()]
        return {
            key: (sequence, settings_hash)
            for record in filter(None, records)
            for key, (sequence, settings_hash) in record.metadata["ledger"].items()
        }

    def load_versions(self, load_snapshot: Callable[[int], TableVersions]) -> TableVersions:
        """Merge the pending increments into the committed ones, or else into the last snapshot.

        `load_snapshot` takes the snapshot's `sequence`, which follows all committed increments.
        """
        versions, sequences = TableVersions(), [0]
        if record := self.committed.read_record(TABLES_NAME):
            versions = self.committed.load(TABLES_NAME)
            sequences += [sequence for sequence, _ in record.metadata["ledger"].values()]
        if not any(len(getattr(versions, table)) for table in TABLE_SCHEMAS):
            versions = load_snapshot(max(sequences) + 1)
        for name in list_entries(self.pending):
            versions = versions.merge(self.pending.load(name))
        return versions

    def commit(self, versions: TableVersions) -> None:
        """Store `versions`, which include the pending increments, and then delete those."""
        save_entry(self.committed, TABLES_NAME, versions, ledger=self.read_ledger())
        # Oldest first, so that an interruption never leaves an entry without its later correction.
        for name in list_entries(self.pending):
            remove_entry(self.pending, name)

    def reset_tables(self) -> None:
        """Let later increments continue from a snapshot. None that was merged is read again."""
        if record := self.committed.read_record(TABLES_NAME):
            save_entry(self.committed, TABLES_NAME, TableVersions(), **record.metadata)

    def erase_guests(self, is_erased: Callable[[pl.Series], pl.Series]) -> None:
        """Drop the rows of the ids that `is_erased` marks."""
        for store, name in self._list_directories():
            record = store.require_record(name)
            # Saving also deletes any other version that an interrupted write left.
            retained = store.load(name).drop_guests(is_erased)
            store.save(
                name, retained, record.model_copy(update={"version": hash_content(retained)})
            )

    def remove_incomplete_entries(self) -> None:
        """Delete what killed writers left."""
        for store, name in self._list_directories():
            files.remove_staging_directories(store.directory / name)
            if not (store.directory / name / RECORD_FILE).exists():
                remove_entry(store, name)

    def _list_directories(self) -> Iterator[tuple[AssetStore, str]]:
        if (self.committed.directory / TABLES_NAME).exists():
            yield self.committed, TABLES_NAME
        for store in (self.pending, self.rejected):
            files.remove_staging_directories(store.directory)
            yield from [(store, path.name) for path in store.directory.glob("[0-9a-f]" * 16)]


def list_entries(store: AssetStore) -> dict[str, AssetRecord]:
    """Return the record of each complete entry by name, in the order of saving."""
    records = {
        directory.name: record
        for directory in store.list_asset_directories()
        if (record := store.read_record(directory.name))
    }
    return dict(sorted(records.items(), key=lambda item: item[1].metadata["saved_ns"]))


def save_entry(store: AssetStore, name: str, versions: TableVersions, **metadata: Any) -> None:
    """Save `versions` atomically. `metadata` includes its `ledger`."""
    metadata |= {"saved_ns": time.time_ns()}
    record = AssetRecord(version=hash_content(versions), provenance=Provenance(), metadata=metadata)
    store.save(name, versions, record)


def remove_entry(store: AssetStore, name: str) -> None:
    files.remove_directory(store.directory / name)
