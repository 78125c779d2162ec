"""Find and load releases. Readers take no lock and write nothing.

A lake keeps each release in `releases/<name>/`, and the live one's name in `releases/LIVE`.
"""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from revue_core.common.errors import ReleaseError, RevueError
from revue_core.common.settings_group import SettingsGroup
from revue_core.common.stored_json import decode_json
from revue_core.common.temporary import create_temporary_directory, create_unlinked_file
from revue_core.releases.location import (
    convert_storage_errors,
    is_url,
    list_directory,
    parse_location,
)
from revue_core.releases.manifest import (
    MANIFEST_FILE,
    MODEL_DIRECTORY,
    SETTINGS_FILE,
    Manifest,
    read_manifest,
    verify_release,
)
from revue_core.releases.migrations.stored_keys import get_migration

if TYPE_CHECKING:
    from revue_core.model.model import Model


RELEASES_DIRECTORY = "releases"
LIVE_FILE = "LIVE"
RELEASE_NAME_PATTERN = re.compile(r"(?P<number>\d+)-\d{8}-\d{6}")


def get_release_directory(lake: Path, name: str) -> Path:
    return lake / RELEASES_DIRECTORY / name


def parse_release_number(name: str) -> int:
    """A release's sequence number. Unlike its timestamp, it is monotonic if the clock changes."""
    return int(name.partition("-")[0])


def list_releases(lake: Path) -> list[str]:
    """The names of the releases in `lake`, oldest first."""
    names = (path.name for path in list_directory(lake / RELEASES_DIRECTORY))
    return sorted(filter(RELEASE_NAME_PATTERN.fullmatch, names), key=parse_release_number)


def read_live_name(lake: Path) -> str | None:
    """The name of the release that `lake` serves, if any. Reads one small file."""
    live_file = lake / RELEASES_DIRECTORY / LIVE_FILE
    try:
        name = live_file.read_text(encoding="utf-8", errors="replace").strip()
    except FileNotFoundError, NotADirectoryError:
        return None
    return name if RELEASE_NAME_PATTERN.fullmatch(name) else None


def read_weights_name(lake: Path) -> str | None:
    """The name of the trained release whose weights `lake` serves, if any."""
    live_name = read_live_name(lake)
    if live_name:
        with suppress(RevueError):
            return read_manifest(get_release_directory(lake, live_name)).weights_release
    return live_name


def locate_trained_release(lake: Path) -> Path:
    """The directory of the release `read_weights_name`, or of the live one if that was deleted."""
    name = read_weights_name(lake)
    is_present = name and name in list_releases(lake)
    return get_release_directory(lake, str(name)) if is_present else locate_release(lake)


def read_live_version(lake_or_release: str | Path) -> str | None:
    """The live release's `Manifest.version`, which a publish, rollback or erasure changes."""
    path = parse_location(lake_or_release)
    with convert_storage_errors(path):
        directory = _find_release(path)
        return _read_version(directory) if directory else None


def read_release_version(lake: str | Path, name: str) -> str:
    """The `Manifest.version` of one of the lake's releases, or its name if it is unreadable."""
    with convert_storage_errors(lake):
        return _read_version(get_release_directory(parse_location(lake), name))


def locate_release(lake_or_release: Path) -> Path:
    """The directory of a lake's live release, or the path itself if it is a release."""
    if directory := _find_release(lake_or_release):
        return directory
    raise ReleaseError(
        f"There is no release in {lake_or_release}. Create one with `revue run --data SOURCE` "
        "or `revue demo`."
    )


def open_release(
    lake_or_release: str | Path, trust: Collection[str] = ()
) -> tuple[Model, Manifest]:
    """Load a release for serving.

    Args:
        lake_or_release: The path or URL of a release, or of a lake, for its live release.
        trust: The user-defined classes, as `module:Class`, that the release may import and run.

    Raises:
        ReleaseError: If the release is missing or corrupt, or needs a class that is not trusted.
    """
    model, manifest = read_release(lake_or_release)
    model.require_trust(trust)
    return model, manifest


def read_release(lake_or_release: str | Path) -> tuple[Model, Manifest]:
    """Verify and load a release, without importing any user-defined class."""
    path = parse_location(lake_or_release)
    with convert_storage_errors(path):
        while True:
            directory = locate_release(path)
            version = _read_version(directory)
            try:
                return _load_release(directory)
            except RevueError:
                # Retry if a concurrent writer pruned or revised the release during the read.
                if locate_release(path) == directory and _read_version(directory) == version:
                    raise


def read_release_settings[Group: SettingsGroup](
    directory: Path, settings_class: type[Group]
) -> Group:
    """The settings that the release in `directory` was trained with."""
    stored = json.loads((directory / SETTINGS_FILE).read_bytes())
    # An erasure updates the manifest's format version but keeps this file, so it may be older.
    return decode_json(settings_class, stored, get_migration(1))


def _find_release(path: Path) -> Path | None:
    """Check `LIVE` first, since a lake may be a project directory with an unrelated `model`."""
    if live_name := read_live_name(path):
        return get_release_directory(path, live_name)
    is_release = any((path / name).exists() for name in (MANIFEST_FILE, MODEL_DIRECTORY))
    return path if is_release else None


def _read_version(directory: Path) -> str:
    try:
        return read_manifest(directory).version
    except RevueError:
        return directory.name


def _load_release(directory: Path) -> tuple[Model, Manifest]:
    # Imported here, so that listing releases does not import Polars and NumPy.
    from revue_core.common.serialization import load_artefact
    from revue_core.model.model import Model

    with _download_if_remote(directory) as local_directory:
        manifest = verify_release(directory, local_directory)
        try:
            model = load_artefact(
                Model,
                local_directory / manifest.model_directory,
                get_migration(manifest.format_version),
                memory_map=local_directory == directory,
            )
        except Exception as error:  # Each file format's reader has its own exception types.
            raise ReleaseError(f"The release {directory} cannot be loaded: {error}") from error
    return model, manifest


@contextmanager
def _download_if_remote(directory: Path) -> Iterator[Path]:
    """Yield a local directory. A download is deleted on exit, since erasure does not cover it."""
    if not is_url(directory):
        yield directory
        return
    with create_temporary_directory() as local_directory, ExitStack() as unlinked_files:
        remote_directory: Any = directory
        for name in read_manifest(directory).checksums:
            local_path = local_directory / name
            local_path.parent.mkdir(parents=True, exist_ok=True)
            create_unlinked_file(local_path, unlinked_files)
            try:
                remote_directory.fs.get_file((remote_directory / name).path, str(local_path))
            except FileNotFoundError:  # `verify_release` reports the missing file.
                local_path.unlink(missing_ok=True)
        yield local_directory
