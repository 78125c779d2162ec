"""Erase guests from releases, which are otherwise immutable."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from revue_core.common import files
from revue_core.common.errors import LakeError, RevueError
from revue_core.common.logs import log
from revue_core.common.serialization import FIELDS_FILE, save_artefact
from revue_core.common.stored_names import FORMAT_VERSION
from revue_core.data.columns import GUEST_ID
from revue_core.lake.erasure.from_models import erase_from_model
from revue_core.model.model import Model
from revue_core.releases.loading import (
    get_release_directory,
    list_releases,
    read_live_name,
    read_release,
)
from revue_core.releases.manifest import (
    MANIFEST_FILE,
    MODEL_DIRECTORY_PATTERN,
    CorruptReleaseError,
    Manifest,
)
from revue_core.releases.publishing import link_identical_files, lock_releases


def erase_guests_from_releases(
    market_directory: Path, is_erased: Callable[[pl.Series], pl.Series]
) -> list[str]:
    """Erase the guests matching `is_erased`. Return the names of the revised releases.

    Each release is revised atomically, and the next call resumes an interrupted erasure.
    """
    if not list_releases(market_directory):
        return []
    revised_names, errors = [], []
    with lock_releases(market_directory):
        live_name = read_live_name(market_directory)
        for name in sorted(list_releases(market_directory), key=lambda name: name != live_name):
            try:
                if erase_from_release(get_release_directory(market_directory, name), is_erased):
                    revised_names.append(name)
            except RevueError as error:
                errors.append(f"{name} still holds erased guests: {error}")
    if errors:
        raise LakeError(" ".join(["Not every release could be revised.", *errors]))
    return revised_names


def erase_from_release(directory: Path, is_erased: Callable[[pl.Series], pl.Series]) -> bool:
    """Return whether the release's model was revised or deleted. Requires `lock_releases`."""
    files.remove_staging_directories(directory)
    try:
        model, manifest = read_release(directory)
    except CorruptReleaseError as error:
        log.warning("%s It cannot be rewritten, so its model is deleted.", error)
        return _remove_models(directory, keep=None)
    _remove_models(directory, keep=manifest.model_directory)

    tables = (model.stays, model.events, model.cross_market_stays, model.non_stays)
    guest_ids = pl.concat(table[GUEST_ID].unique().cast(pl.String) for table in tables).unique()
    erased_ids = guest_ids.filter(is_erased(guest_ids)).implode()
    if not erased_ids.list.len().item():
        return False
    model = erase_from_model(model, lambda ids: ids.cast(pl.String).is_in(erased_ids))
    _remove_models(directory, keep=_write_revision(directory, manifest, model).model_directory)
    return True


def _write_revision(directory: Path, manifest: Manifest, model: Model) -> Manifest:
    """Write `model` as a new revision, and commit it by replacing the manifest."""
    update = {"revision": manifest.revision + 1, "format_version": FORMAT_VERSION}
    revised = manifest.model_copy(update=update | {"stay_count": len(model.stays), "checksums": {}})
    with files.create_staging_directory(directory) as staging:
        save_artefact(model, staging / revised.model_directory)
        revised.checksums.update(files.compute_checksums(staging))
        link_identical_files(staging, revised.checksums, directory, manifest)
        files.move_atomically(
            staging / revised.model_directory, directory / revised.model_directory
        )
    for name, checksum in manifest.checksums.items():
        if not name.startswith(f"{manifest.model_directory}/"):
            revised.checksums[name] = checksum
    files.write_text_atomically(directory / MANIFEST_FILE, revised.to_json())
    return revised


def _remove_models(directory: Path, keep: str | None) -> bool:
    obsolete_directories = [
        path
        for path in directory.glob("*")
        if MODEL_DIRECTORY_PATTERN.fullmatch(path.name)
        and path.name != keep
        and any((path / name).exists() for name in (FIELDS_FILE, "stays.parquet"))
    ]
    for path in obsolete_directories:
        files.remove_directory(path)
    return bool(obsolete_directories)
