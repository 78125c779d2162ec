"""Erase guests from the releases at a publish target, including those pruned locally."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from revue_core.common import files
from revue_core.common.errors import LakeError
from revue_core.lake.erasure.from_releases import erase_from_release
from revue_core.releases import mirroring
from revue_core.releases.location import convert_storage_errors
from revue_core.releases.manifest import (
    MANIFEST_FILE,
    MODEL_DIRECTORY_PATTERN,
    CorruptReleaseError,
    read_manifest,
    verify_release,
)
from revue_core.releases.targets import read_targets

type GuestMask = Callable[[pl.Series], pl.Series]


def erase_from_target(
    root: Path, url: str, is_erased: GuestMask, skipped_ids: set[str], staging: Path
) -> None:
    """Revise in place each of the lake's releases at `url` with a guest matching `is_erased`.

    `skipped_ids` are the lake ids of markets already erased. Releases are downloaded to `staging`.
    """
    lake_ids = read_targets(root).lake_ids[url]
    with convert_storage_errors(mirroring.open_target(url)):
        markets = mirroring.list_upload_records(url)
        if not markets:
            # A deleted target is indistinguishable from an unmounted one, or a wrong endpoint.
            raise LakeError("The target is missing or empty.")
        for target, record in markets:
            # With no `owner`, an unregistered id is a market removed before the registry existed.
            is_removed_market = not record.owner and target.parent != mirroring.open_target(url)
            belongs_to_lake = record.lake in lake_ids or is_removed_market
            if belongs_to_lake and record.lake not in skipped_ids:
                _erase_from_market(root, target, record, is_erased, staging)


def _erase_from_market(
    root: Path, target: Any, record: mirroring.UploadRecord, is_erased: GuestMask, staging: Path
) -> None:
    remote_sizes = mirroring.list_file_sizes(target)
    for name in sorted({file.partition("/")[0] for file in record.files}):
        uploaded_files = {
            file for file in remote_sizes.keys() & record.files if file.startswith(f"{name}/")
        }
        with files.create_staging_directory(staging) as download:
            for file in uploaded_files:
                (download / file).parent.mkdir(parents=True, exist_ok=True)
                target.fs.get_file((target / file).path, str(download / file))
            # A corrupt or incomplete release cannot be scanned, so its model is deleted.
            expected_files = set[str]()
            with suppress(CorruptReleaseError):
                verify_release(download / name)
                erase_from_release(download / name, is_erased)
                manifest = read_manifest(download / name)
                expected_files = {f"{name}/{file}" for file in (*manifest.checksums, MANIFEST_FILE)}
            if expected_files and manifest != read_manifest(target / name):
                mirroring.require_ownership(root, target, record)
                record = record.model_copy(update={"files": [*{*record.files, *expected_files}]})
                mirroring.write_upload_record(target, record, record.files)
                mirroring.upload_release(download / name, manifest, target, remote_sizes)
        obsolete_files = {
            file
            for file in uploaded_files - expected_files
            if MODEL_DIRECTORY_PATTERN.fullmatch(file.split("/")[1])
        }
        if obsolete_files:
            mirroring.require_ownership(root, target, record)
            mirroring.delete_files(target, obsolete_files)
