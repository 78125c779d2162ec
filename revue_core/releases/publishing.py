"""Change which release a lake serves: publish, roll back and prune."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from revue_core import __version__
from revue_core.common import files
from revue_core.common.errors import ReleaseError, RevueError
from revue_core.common.logs import log
from revue_core.common.settings_group import SettingsGroup
from revue_core.releases.loading import (
    LIVE_FILE,
    RELEASES_DIRECTORY,
    get_release_directory,
    list_releases,
    locate_release,
    parse_release_number,
    read_live_name,
    read_live_version,
    read_release,
    read_weights_name,
)
from revue_core.releases.manifest import (
    MANIFEST_FILE,
    MODEL_CARD_FILE,
    MODEL_DIRECTORY,
    MODEL_DIRECTORY_PATTERN,
    REPORT_FILE,
    SETTINGS_FILE,
    Manifest,
    read_manifest,
    verify_release,
)

if TYPE_CHECKING:
    from revue_core.model.model import Model


class LiveReleaseChangedError(ReleaseError):
    """The live release changed while a model was being built to replace it."""


def publish_release(
    lake: Path,
    model: Model,
    settings: SettingsGroup,
    *,
    report: str | Callable[[Manifest], str] = "",
    model_card: str = "",
    metrics: dict[str, float | int | None] | None = None,
    synthetic: bool = False,
    overridden_checks: Sequence[str] = (),
    source: str | None = None,
    changed_settings: Mapping[str, Any] | None = None,
    backtest_summary: str = "",
    quality_reference: Mapping[str, Any] | None = None,
    expected_live_version: str | EllipsisType | None = ...,
    data_version: str = "",
    refreshed_release: Manifest | None = None,
) -> Manifest:
    """Write `model` as a new release and make it live, without running the gate.

    The call is idempotent: if the live release has exactly these files, its manifest is returned.

    Args:
        lake: The market's directory.
        model: The model to publish.
        settings: The settings that it was trained with.
        report: The HTML report, or a function that renders it from the manifest. A rendered
            report contains the release's name, so it is not compared with the live one.
        model_card: The model card, in Markdown.
        metrics: The backtest's headline metrics.
        synthetic: Whether the model was trained on synthetic demo data.
        overridden_checks: The gate's checks that failed and were overridden.
        source: The data source's path or URL, without credentials.
        changed_settings: The settings that differ from the preset's, by `group.name`.
        backtest_summary: The backtest's result in a sentence.
        quality_reference: The best recent backtest of earlier releases.
        expected_live_version: The `read_live_version` result when training began, so that a
            rollback during training is not undone. By default, it is not checked.
        data_version: A hash of the tables and the settings that a refresh replaces.
        refreshed_release: For a refresh, the release that `model` has its weights from. The two
            share their identical files. A trained release shares none, so that one corrupt file
            cannot make every release unusable.

    Raises:
        LiveReleaseChangedError: If the live version is not `expected_live_version`.
    """
    # Imported here, so that pruning and locking do not import Polars and NumPy.
    from revue_core.common.serialization import save_artefact

    with (
        lock_releases(lake) as releases_directory,
        files.create_staging_directory(releases_directory) as staging,
    ):
        save_artefact(model, staging / MODEL_DIRECTORY)
        (staging / SETTINGS_FILE).write_text(settings.model_dump_json(indent=1), encoding="utf-8")
        if isinstance(report, str):
            (staging / REPORT_FILE).write_text(report, encoding="utf-8")
        (staging / MODEL_CARD_FILE).write_text(model_card, encoding="utf-8")
        checksums = files.compute_checksums(staging)
        if _matches_live_release(lake, checksums) and (live_manifest := verify_live_release(lake)):
            return live_manifest
        if expected_live_version is not ...:
            _check_live_version(lake, expected_live_version)

        created = datetime.now(UTC).replace(microsecond=0)
        number = max(map(parse_release_number, list_releases(lake)), default=0) + 1
        manifest = Manifest(
            name=f"{number:04d}-{created:%Y%m%d-%H%M%S}",
            created=created,
            replaces=read_live_name(lake),
            revue_version=__version__,
            synthetic=synthetic,
            backend=model.towers.backend,
            listing_count=len(model.features.catalogue),
            stay_count=len(model.stays),
            newest_review=model.stays.select("date").max().item(),
            metrics=metrics or {},
            overridden_checks=list(overridden_checks),
            checksums=checksums,
            source=source,
            changed_settings=dict(changed_settings or {}),
            backtest_summary=backtest_summary,
            quality_reference=dict(quality_reference or {}),
            data_version=data_version,
        )
        if base := refreshed_release:
            link_identical_files(staging, checksums, get_release_directory(lake, base.name), base)
            trained_date = base.newest_trained_review or base.newest_review
            manifest = manifest.model_copy(
                update={"refresh_of": base.weights_release, "newest_trained_review": trained_date}
            )
        if callable(report):
            (staging / REPORT_FILE).write_text(report(manifest), encoding="utf-8")
            manifest.checksums[REPORT_FILE] = files.compute_checksum(staging / REPORT_FILE)
        (staging / MANIFEST_FILE).write_text(manifest.to_json(), encoding="utf-8")
        files.move_atomically(staging, get_release_directory(lake, manifest.name))
        files.write_text_atomically(releases_directory / LIVE_FILE, manifest.name)
    return manifest


def link_identical_files(
    directory: Path, checksums: Mapping[str, str], release: Path, manifest: Manifest
) -> None:
    """Replace each file in `directory` that `release` also has by a hard link to that copy.

    Args:
        directory: A staging directory.
        checksums: The checksum of each file in `directory`, by relative path.
        release: The directory of a release that has just been verified.
        manifest: The manifest of that release.
    """
    names_by_checksum = {checksum: name for name, checksum in manifest.checksums.items()}
    for name, checksum in checksums.items():
        if checksum in names_by_checksum:
            (directory / name).unlink()
            (directory / name).hardlink_to(release / names_by_checksum[checksum])


def _check_live_version(lake: Path, expected_version: str | None) -> None:
    live_version = read_live_version(lake)
    if live_version != expected_version:
        raise LiveReleaseChangedError(
            f"The live release changed from {expected_version or 'none'} to {live_version} while "
            "this model was being built, so nothing was published."
        )


def _validate_release(directory: Path) -> None:
    """Load the release as far as possible without a user-defined class, which is not trusted."""
    model, _ = read_release(directory)
    # These lazy properties raise if the model's parts are inconsistent.
    _ = model.city if model.user_classes else model.pair_features


def roll_back_release(
    lake: Path,
    name: str | None = None,
    *,
    validate_release: Callable[[Path], object] = _validate_release,
) -> Manifest:
    """Make an existing release live, and return its manifest.

    Args:
        lake: The market's directory.
        name: The release. By default, the one that the live release replaced.
        validate_release: Called first with the release's directory. Raises if it is not servable.

    Raises:
        ReleaseError: If there is no such release, or it cannot be loaded.
    """
    if not list_releases(lake):
        raise ReleaseError(f"There is no release in {lake}.")
    with lock_releases(lake) as releases_directory:
        names = list_releases(lake)
        name = name or _find_predecessor(lake)
        if name is None:
            raise ReleaseError(f"There is no earlier release. The lake has {', '.join(names)}.")
        if name not in names:
            raise ReleaseError(f"There is no release {name}. The lake has {', '.join(names)}.")
        validate_release(get_release_directory(lake, name))
        manifest = read_manifest(get_release_directory(lake, name))
        files.write_text_atomically(releases_directory / LIVE_FILE, name)
    return manifest


def prune_releases(
    lake: Path, keep: int, keep_refreshes: int = 1, pinned: Collection[str] = ()
) -> list[str]:
    """Delete old releases, and return their names.

    The live release, its predecessor and the trained release that it is a refresh of are kept.

    Args:
        lake: The market's directory.
        keep: The number of newest trained releases to keep.
        keep_refreshes: The number of newest refreshes to keep.
        pinned: The names of further releases to keep.
    """
    with lock_releases(lake):
        manifests = [_read_prunable_manifest(lake, name) for name in list_releases(lake)]
        trained_names = [
            manifest.name for manifest in manifests if manifest and not manifest.refresh_of
        ]
        refresh_names = [
            manifest.name for manifest in manifests if manifest and manifest.refresh_of
        ]
        protected_names = {
            read_live_name(lake),
            _find_predecessor(lake),
            read_weights_name(lake),
            *trained_names[-keep:],
            *refresh_names[-keep_refreshes:],
            *pinned,
        }
        pruned_names = sorted(
            {*trained_names, *refresh_names} - protected_names, key=parse_release_number
        )
        for name in pruned_names:
            files.remove_directory(get_release_directory(lake, name))
    return pruned_names


def verify_live_release(lake: Path) -> Manifest | None:
    """The live release's manifest, or None if there is none or it is corrupt."""
    if live_name := read_live_name(lake):
        with suppress(RevueError):
            return verify_release(get_release_directory(lake, live_name))
    return None


def _matches_live_release(lake: Path, checksums: dict[str, str]) -> bool:
    """Compare `checksums` with the live release's, ignoring the report if it is not included."""
    try:
        live_checksums = read_manifest(locate_release(lake)).checksums
    except RevueError:
        return False
    return live_checksums == {REPORT_FILE: live_checksums.get(REPORT_FILE)} | checksums


def _read_prunable_manifest(lake: Path, name: str) -> Manifest | None:
    """Return the manifest if this lake published the release, and no user has added a file."""
    directory = get_release_directory(lake, name)
    try:
        manifest = read_manifest(directory)
    except RevueError:
        log.warning("%s is not pruned, since it has no manifest that ReVue can read.", directory)
        return None
    entry_names = {
        path.name
        for path in directory.glob("[!.]*")
        if not MODEL_DIRECTORY_PATTERN.fullmatch(path.name)
    }
    added_names = entry_names - {MANIFEST_FILE, *manifest.checksums}
    if directory.is_symlink() or manifest.name != directory.name or added_names:
        log.warning("%s is not pruned, since it is linked, renamed or has added files.", directory)
        return None
    return manifest


def _find_predecessor(lake: Path) -> str | None:
    """Return the release that the live one replaced, skipping rolled-back releases."""
    live_name = read_live_name(lake)
    if live_name is None:
        return None
    live_number = parse_release_number(live_name)
    older_names = [name for name in list_releases(lake) if parse_release_number(name) < live_number]
    with suppress(RevueError):  # A rollback must work when the live release is corrupt.
        replaced_name = read_manifest(get_release_directory(lake, live_name)).replaces
        if replaced_name in older_names:
            return replaced_name
    return older_names[-1] if older_names else None


@contextmanager
def lock_releases(lake: Path) -> Iterator[Path]:
    """Take the writer lock, and yield the releases directory.

    The lock is held only briefly, so that a rollback need not wait for a training run.
    """
    releases_directory = lake / RELEASES_DIRECTORY
    files.create_private_directory(lake)
    releases_directory.mkdir(exist_ok=True)
    with FileLock(releases_directory / ".lock"):
        files.remove_staging_directories(releases_directory)
        yield releases_directory
