"""The layout of a release's directory, and the manifest with its metadata and checksums."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date, datetime
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict

from revue_core.common.errors import ReleaseError
from revue_core.common.files import CHECKSUM_THREAD_COUNT, compute_checksum
from revue_core.common.stored_json import StoredKeyError, decode_json, encode_json
from revue_core.common.stored_names import FORMAT_VERSION
from revue_core.releases.migrations.stored_keys import get_migration

MANIFEST_FILE = "manifest.json"
MODEL_DIRECTORY = "model"
MODEL_DIRECTORY_PATTERN = re.compile(rf"{MODEL_DIRECTORY}(-\d+)?")
SETTINGS_FILE = "settings.json"
REPORT_FILE = "report.html"
MODEL_CARD_FILE = "model_card.md"


def _validate_relative_path(name: str) -> str:
    path = PureWindowsPath(name)  # Parses both `/` and `\`, and drive letters.
    if path.anchor or ".." in path.parts:
        raise ValueError(f"{name} is outside the release")
    return name


RelativePath = Annotated[str, AfterValidator(_validate_relative_path)]


class CorruptReleaseError(ReleaseError):
    """A release's files differ from those that were published."""


class _ManifestHeader(BaseModel):
    """The only field that is common to all format versions."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION


class Manifest(_ManifestHeader):
    """A release's metadata, and the checksums of its files."""

    name: str
    created: datetime
    replaces: str | None
    """The release that was live when this one was published: a rollback's default target."""
    revue_version: str
    synthetic: bool
    """Whether the model was trained on synthetic demo data."""
    backend: str
    """The embedding table backend in training: `torchrec` or `torch`."""
    listing_count: int
    stay_count: int
    newest_review: date
    metrics: dict[str, int | float | None]
    """The backtest's headline metrics."""
    overridden_checks: list[str]
    """The gate's checks that failed and were overridden."""
    checksums: dict[RelativePath, str]
    """SHA-256 of every other file, by relative path."""
    source: str | None = None
    """The data source's path or URL, without credentials."""
    changed_settings: dict[str, Any] = {}
    """The settings that differ from the preset's, by `group.name`."""
    backtest_summary: str = ""
    """The backtest's result in a sentence."""
    revision: int = 0
    """The number of erasures that have rewritten the model."""
    quality_reference: dict[str, Any] = {}
    """The best recent backtest of earlier releases, kept for the gate after they are pruned."""
    refresh_of: str | None = None
    """For a refresh: the trained release whose weights, metrics and report it has."""
    newest_trained_review: date | None = None
    """For a refresh: `newest_review` of that release."""
    data_version: str = ""
    """A hash of the tables and the settings that a refresh replaces."""

    def to_json(self) -> str:
        """The content of `manifest.json`, with the stored keys."""
        return json.dumps(encode_json(self), indent=1)

    @property
    def model_directory(self) -> str:
        """The revision's directory name, so that replacing the manifest switches atomically."""
        return f"{MODEL_DIRECTORY}-{self.revision}" if self.revision else MODEL_DIRECTORY

    @property
    def weights_release(self) -> str:
        """The trained release that the weights come from: this one, unless it is a refresh."""
        return self.refresh_of or self.name

    @property
    def version(self) -> str:
        """The name and the revision, which together identify the model's files."""
        return f"{self.name}.{self.revision}" if self.revision else self.name


def read_manifest(directory: Path) -> Manifest:
    """The manifest of the release in `directory`. The other files are not verified."""
    try:
        content = (directory / MANIFEST_FILE).read_bytes()
        format_version = _ManifestHeader.model_validate_json(content).format_version
        if format_version > FORMAT_VERSION:
            raise ReleaseError(
                f"The release {directory} has format {format_version}, and this ReVue reads format "
                f"{FORMAT_VERSION}. Upgrade ReVue."
            )
        return decode_json(Manifest, json.loads(content), get_migration(format_version))
    except (FileNotFoundError, ValueError, StoredKeyError) as error:
        raise _create_corruption_error(directory, f"{MANIFEST_FILE} cannot be read") from error
    except OSError as error:
        raise ReleaseError(f"The release {directory} cannot be read: {error}.") from error


def verify_release(directory: Path, local_copy: Path | None = None) -> Manifest:
    """Check every file against its checksum, and return the manifest.

    Args:
        directory: The release, whose manifest is read.
        local_copy: A download of the release, whose files are checked instead.

    Raises:
        CorruptReleaseError: If a file is missing or has a different checksum.
    """
    manifest = read_manifest(directory)
    files_directory = local_copy or directory

    def verify_file(name: str) -> None:
        try:
            if compute_checksum(files_directory / name) != manifest.checksums[name]:
                raise _create_corruption_error(directory, f"{name} has changed")
        except FileNotFoundError:
            raise _create_corruption_error(directory, f"{name} is missing") from None
        except OSError as error:
            raise ReleaseError(f"The release {directory} cannot be read: {error}.") from error

    with ThreadPoolExecutor(CHECKSUM_THREAD_COUNT) as executor:
        list(executor.map(verify_file, manifest.checksums))
    return manifest


def _create_corruption_error(directory: Path, cause: str) -> CorruptReleaseError:
    return CorruptReleaseError(f"The release {directory} is corrupt: {cause}.")
