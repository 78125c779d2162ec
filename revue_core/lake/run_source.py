"""Resolve a run's source to snapshot directories, and detect changes to its tables."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from revue_core.common.errors import SourceError
from revue_core.data.demo import is_synthetic_source
from revue_core.data.readers.source_tables import (
    find_dated_snapshots,
    find_table,
    suggest_inspection,
)
from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.ingest.download import download_snapshot, fetch_source_version, redact_url
from revue_core.ingest.source_files import is_http_url, is_storage_url
from revue_core.lake.content_hash import hash_content
from revue_core.lake.erasure.erased_guests import read_erased_guests
from revue_core.lake.erasure.from_lake import erase_from_download
from revue_core.lake.increment_merger import compute_table_keys
from revue_core.lake.run_config import RunConfig


class RunSource:
    """A run's source. `upstream_tables` are read from upstream assets instead of files."""

    def __init__(self, config: RunConfig, upstream_tables: Collection[str] = ()):
        self._config = config
        self._upstream_tables = upstream_tables
        self._snapshots: list[Path] | None = None

    @property
    def location(self) -> str | None:
        """A directory, or a URL without its credentials."""
        return next((layer.data for layer in reversed(self._config.layers) if layer.data), None)

    def get_address(self) -> str:
        """Return `location` with the credentials passed to this run, which are never stored."""
        location = self.location
        if location is None:
            raise SourceError("There is no source yet. Specify `data`, or run `revue demo`.")
        urls = filter(None, (self._config.default_data, self._config.requested.data))
        return max([location, *(url for url in urls if redact_url(url) == location)], key=len)

    def fetch_latest_snapshot(self) -> Path:
        """Return the newest snapshot's directory, after downloading a changed HTTP source."""
        return self._fetch_snapshots()[-1]

    def list_older_snapshots(self) -> list[Path]:
        """Return all dated snapshots of a source directory but the newest, oldest first."""
        if not self.reads_file("reviews") or is_http_url(self.get_address()):
            return []
        return [] if self._config.settings.reading.is_incremental else self._fetch_snapshots()[:-1]

    def list_increments(self) -> list[Path]:
        """Return the source's directory, or its dated subdirectories, oldest first."""
        return self._fetch_snapshots() if any(map(self.reads_file, TABLE_SCHEMAS)) else []

    def reads_file(self, table: str) -> bool:
        """False if `table` is upstream, or if `location` is None and listings and reviews are."""
        has_required_frames = {"listings", "reviews"} <= set(self._upstream_tables)
        if self.location is None and has_required_frames:
            return False
        return table not in self._upstream_tables

    def get_table_version(self, table: str) -> str | None:
        """Return a version string that covers all parts of `table`, without downloading any."""
        if not self.reads_file(table):
            return None
        address, reading = self.get_address(), self._config.settings.reading
        if is_http_url(address):
            return fetch_source_version(address, self._config.lake.downloads, reading)
        if reading.is_incremental:
            return self._increments_version
        snapshot = self.fetch_latest_snapshot()
        with suggest_inspection(snapshot):
            files = find_table(snapshot, table, reading)
        if files is None:
            return None
        version = files.compute_version()
        return f"{version}, synthetic" if self.is_synthetic() else version

    @cached_property
    def _increments_version(self) -> str:
        """One version for all tables, since an increment is accepted or rejected as a whole."""
        tables, reading = (
            list(filter(self.reads_file, TABLE_SCHEMAS)),
            self._config.settings.reading,
        )
        return hash_content(
            [compute_table_keys(path, tables, reading) for path in self.list_increments()]
        )

    def is_synthetic(self) -> bool:
        """Return whether ReVue generated the newest snapshot."""
        snapshot = self.fetch_latest_snapshot()
        return not is_storage_url(snapshot) and is_synthetic_source(snapshot)

    def _fetch_snapshots(self) -> list[Path]:
        if self._snapshots is None:
            lake, reading = self._config.lake, self._config.settings.reading
            address = self.get_address()
            if is_http_url(address):
                directory = download_snapshot(address, lake.downloads, reading)
                erase_from_download(directory, read_erased_guests(lake.root), reading)
                self._snapshots = [directory]
            else:
                self._snapshots = find_dated_snapshots(address, reading)
        return self._snapshots
