"""Assets on disk. `<name>/record.json` names the sibling directory that holds the current value."""

import json
import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock
from pydantic import BaseModel, Field, JsonValue

from revue_core.common import files, serialization
from revue_core.common.errors import LakeError, RevueError
from revue_core.common.stored_json import (
    StoredKeyError,
    decode_json,
    encode_json,
    get_fields_by_key,
)
from revue_core.common.stored_names import FORMAT_VERSION, get_kind, resolve_kind
from revue_core.releases.migrations.stored_keys import get_migration, migrate_record

RECORD_FILE = "record.json"
# These assets depend on the live release, so a trial never builds them.
LIVE_ASSETS = ("track_record", "release", "recommendations", "experiment_report")
RECORD_CACHE_SIZE = 256
VERSION_PATTERN = "[0-9a-f]" * 16
FileSignatures = set[tuple[Path, int, int, int]]


class Provenance(BaseModel):
    """Everything that determines an asset's value. The asset is fresh while this is unchanged."""

    code: str = ""
    settings: dict[str, dict[str, JsonValue]] = {}
    """Setting values, by group and name."""
    external_inputs: dict[str, JsonValue] = {}
    """Inputs other than assets and settings, such as the checksum of a source file."""
    inputs: dict[str, str] = {}
    """The version of each upstream asset, by name."""
    lineage_hash: str = ""
    """For a release: identifies the source, settings and code of all its artefacts."""


class AssetRecord(BaseModel):
    """One version of an asset."""

    version: str = Field(pattern=f"^{VERSION_PATTERN}$")
    """The content hash of the value, which is also the name of its directory."""
    provenance: Provenance
    metadata: dict[str, Any] = {}
    """Reported to Dagster again, with `checks`, when the value is reused."""
    serialized_metadata: dict[str, str] = {}
    """Rich metadata, such as a link, in Dagster's serialisation."""
    checks: list[tuple[str, bool, str]] = []
    format_version: int = FORMAT_VERSION
    kind: str = ""
    """The stored name of the value's class."""
    checksums: dict[str, str] = {}

    def format_counts(self) -> str:
        """Format the integer values of `metadata` as the suffix of a log line."""
        counts = {name: value for name, value in self.metadata.items() if type(value) is int}
        return "".join(f"; {name.replace('_', ' ')} {value:,}" for name, value in counts.items())


@dataclass(frozen=True)
class _StoredFrame:
    rows: pl.DataFrame


@dataclass(frozen=True)
class AssetStore:
    """Reads and writes the assets in one directory. Writers hold the lake's lock."""

    directory: Path
    disposable: bool = True
    """Whether a corrupt asset can be rebuilt."""
    _checksum_cache: dict[Path, tuple[FileSignatures, dict[str, str]]] = field(
        default_factory=dict, repr=False
    )
    _frame_cache: dict[Path, list[pl.DataFrame]] = field(default_factory=dict, repr=False)
    """By file, one reference to a saved frame for each pending load."""

    def read_record(self, asset: str) -> AssetRecord | None:
        """Return the current record of `asset`, or None if it has no complete version."""
        asset_directory = self.directory / asset
        while record := _read_record(asset_directory / RECORD_FILE):
            if (asset_directory / record.version).is_dir():
                return record
            # A concurrent writer deletes this version's directory only after replacing the record.
            if _read_record(asset_directory / RECORD_FILE) == record:
                break
        return None

    def read_lineage(self, *assets: str) -> dict[str, AssetRecord]:
        """Return the records of `assets` and their ancestors. Raise if versions mismatch."""
        records, pending = {}, list(assets)
        while pending:
            name = pending.pop()
            records[name] = record = self.require_record(name)
            for parent, version in record.provenance.inputs.items():
                if self.require_record(parent).version != version:
                    raise LakeError(
                        f"{name} was built on another version of {parent}. Materialise "
                        f"{name} and its downstream assets again, or use `revue run`."
                    )
            pending += record.provenance.inputs.keys() - {*records, *pending}
        return records

    def save(self, asset: str, value: Any, record: AssetRecord, consumer_count: int = 0) -> Path:
        """Make `value` current atomically, then delete older versions. Returns its directory.

        Its frames stay in memory for the next `consumer_count` loads.
        """
        asset_directory, artefact = self.directory / asset, _convert_to_artefact(value)
        target = asset_directory / record.version
        with self._get_lock(asset):
            current_record = self.read_record(asset)
            is_current = current_record and current_record.version == record.version
            if not (current_record and is_current and self._is_reusable(current_record, target)):
                with files.create_staging_directory(asset_directory) as staging:
                    serialization.save_artefact(artefact, staging)
                    _replace_directory(staging, target)
            stored_fields = {
                "format_version": FORMAT_VERSION,
                "kind": get_kind(type(artefact)),
                "checksums": self._get_checksums(target),
            }
            self._set_current_version(asset, record.model_copy(update=stored_fields))
        artefact_type: type = type(artefact)
        for key, name in get_fields_by_key(artefact_type).items():
            if isinstance(frame := getattr(artefact, name), pl.DataFrame):
                self._frame_cache[target / f"{key}.parquet"] = [
                    frame.clone() for _ in range(consumer_count)
                ]
        return target

    def link(self, asset: str, origin: AssetStore) -> None:
        """Make `origin`'s version of `asset` current here. Hard links avoid a second copy."""
        asset_directory, record = self.directory / asset, origin.require_record(asset)
        with self._get_lock(asset):
            if self._get_checksums(asset_directory / record.version) != record.checksums:
                with files.create_staging_directory(asset_directory) as staging:
                    source = origin.directory / asset / record.version
                    shutil.copytree(source, staging, copy_function=os.link, dirs_exist_ok=True)
                    _replace_directory(staging, asset_directory / record.version)
            self._set_current_version(asset, record)

    def link_all(self, origin: AssetStore, excluded: Collection[str] = ()) -> None:
        for asset_directory in origin.list_asset_directories():
            if asset_directory.name not in excluded and origin.read_record(asset_directory.name):
                self.link(asset_directory.name, origin)

    def list_asset_directories(self) -> list[Path]:
        """Return the directories that contain an asset version. Others may be user-created."""
        version_directories = self.directory.glob(f"*/{VERSION_PATTERN}")
        return sorted({version.parent for version in version_directories})

    def load(self, asset: str, columns: list[str] | None = None) -> Any:
        """Load the current value of `asset`. A corrupt version is invalidated, to be rebuilt."""
        with suppress(RevueError, OSError):
            record = self.require_record(asset)
            if self._get_checksums(self.directory / asset / record.version) == record.checksums:
                return self._read_value(asset, record, columns)
        if not (self.directory / asset).is_dir():
            self.require_record(asset)
        # Readers do not lock the lake, so a writer may have replaced the version during the read.
        with self._get_lock(asset):
            record = self.require_record(asset)
            directory = self.directory / asset / record.version
            if self._get_checksums(directory) == record.checksums:
                return self._read_value(asset, record, columns)
            if not self.disposable:
                raise LakeError(
                    f"{directory} is corrupt. Restore it, or delete {directory.parent}."
                )
            (directory.parent / RECORD_FILE).unlink()
        problem = "is corrupt" if record.checksums else "is from an earlier version of ReVue"
        raise LakeError(f"{directory} {problem}. The next `revue run` builds it again.")

    def _read_value(self, asset: str, record: AssetRecord, columns: list[str] | None) -> Any:
        def read_frame(file: Path) -> pl.DataFrame:
            if not columns and (frames := self._frame_cache.get(file)):
                return frames.pop()
            return pl.read_parquet(file, columns=columns, glob=False)

        artefact: Any = serialization.load_artefact(
            resolve_kind(record.kind),
            self.directory / asset / record.version,
            get_migration(record.format_version),
            memory_map=True,
            read_frame=read_frame,
        )
        return artefact.rows if isinstance(artefact, _StoredFrame) else artefact

    def _is_reusable(self, record: AssetRecord, directory: Path) -> bool:
        """Whether `directory` holds the files of `record`, in the current format."""
        is_current_format = record.format_version == FORMAT_VERSION
        return is_current_format and record.checksums == self._get_checksums(directory)

    def _get_lock(self, asset: str) -> FileLock:
        """Return the lock that guards replacing or invalidating the version of `asset`."""
        return FileLock(self.directory / asset / ".lock")

    def require_record(self, asset: str) -> AssetRecord:
        if record := self.read_record(asset):
            return record
        if not self.disposable:
            raise LakeError(f"{self.directory / asset} is corrupt. Restore it, or delete it.")
        raise LakeError(f"{asset} has not been materialised in this lake.")

    def _get_checksums(self, directory: Path) -> dict[str, str]:
        """Return the checksums of `directory`, cached until a file's size or timestamps change."""
        stats = {path: path.stat() for path in directory.rglob("*")}
        signatures = {
            (path, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns) for path, stat in stats.items()
        }
        if (
            directory not in self._checksum_cache
            or self._checksum_cache[directory][0] != signatures
        ):
            self._checksum_cache[directory] = signatures, files.compute_checksums(directory)
        return self._checksum_cache[directory][1]

    def _set_current_version(self, asset: str, record: AssetRecord) -> None:
        asset_directory = self.directory / asset
        files.write_text_atomically(
            asset_directory / RECORD_FILE, json.dumps(encode_json(record), indent=1)
        )
        for older_version in set(asset_directory.glob(VERSION_PATTERN)) - {
            asset_directory / record.version
        }:
            shutil.rmtree(older_version)
        files.remove_staging_directories(asset_directory)


def _read_record(file: Path) -> AssetRecord | None:
    try:
        return _decode_record(file, file.read_bytes())
    except FileNotFoundError:
        return None


@lru_cache(RECORD_CACHE_SIZE)
def _decode_record(file: Path, content: bytes) -> AssetRecord | None:
    """Cached, since each step reads all its ancestors' records. Callers must not modify one."""
    try:
        stored = migrate_record(dict(json.loads(content)))
        if stored["format_version"] > FORMAT_VERSION:
            raise LakeError(
                f"{file} has format {stored['format_version']}, and this ReVue reads format "
                f"{FORMAT_VERSION}. Upgrade ReVue."
            )
        return decode_json(AssetRecord, stored)
    except TypeError, ValueError, StoredKeyError:
        return None


def _replace_directory(staging: Path, target: Path) -> None:
    shutil.rmtree(target, ignore_errors=True)
    files.move_atomically(staging, target)


def _convert_to_artefact(value: Any) -> Any:
    return _StoredFrame(value) if isinstance(value, pl.DataFrame) else value
