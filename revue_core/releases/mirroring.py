"""Mirror a lake's releases to a publish target, from which remote servers load them."""

import uuid
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel
from upath import UPath

from revue_core.common import files
from revue_core.common.errors import ReleaseError, RevueError
from revue_core.common.logs import log
from revue_core.releases.loading import (
    LIVE_FILE,
    RELEASES_DIRECTORY,
    get_release_directory,
    list_releases,
    read_live_name,
    read_release_version,
    read_weights_name,
)
from revue_core.releases.location import convert_storage_errors, is_url, parse_location
from revue_core.releases.manifest import (
    MANIFEST_FILE,
    MODEL_DIRECTORY_PATTERN,
    CorruptReleaseError,
    Manifest,
    read_manifest,
    verify_release,
)
from revue_core.releases.market_directories import (
    MARKETS_DIRECTORY,
    ROOT_MARKET_FILE,
    get_market_directory,
    list_markets,
    read_root_market,
)
from revue_core.releases.targets import TargetOwner, edit_targets, normalise_url, read_targets

LAKE_ID_FILE = ".lake-id"
MIRROR_LOCK_FILE = ".mirror-lock"
UPLOAD_RECORD_FILE = "uploads.json"

type TargetPath = Any
"""A `UPath`. It is passed to functions that take a `Path`, which it does not inherit from."""


class UploadRecord(BaseModel):
    """The lake that owns a target, and the files there that it may replace or delete.

    The field names are the stored keys.
    """

    lake: str
    """The id in that lake's `LAKE_ID_FILE`."""
    owner: TargetOwner | None = None
    """Distinguishes that lake from its copies. None if written by format 3 or earlier."""
    files: list[str] = []


def mirror_releases(root: Path, url: str, market: str | None = None) -> None:
    """Synchronise the releases and the live release at `url` with those of a lake.

    Readers of `url` see a complete live release at every moment, and the next call resumes an
    interrupted upload.

    Args:
        root: The lake's root directory.
        url: The publish target: an object store's URL, or a shared directory.
        market: The market to mirror. By default, all of them.
    """
    target = open_target(url)
    if not is_url(parse_location(url)):
        files.create_private_directory(parse_location(url))
    markets: Sequence[str | None] = [market] if market else list_markets(root)
    with convert_storage_errors(target):
        for name in markets or [None]:
            market_directory = get_market_directory(root, name)
            if list_releases(market_directory):
                _mirror_market(root, market_directory, url)
        if root_market := read_root_market(root):
            _write_target_text(target / ROOT_MARKET_FILE, root_market)


def is_mirrored(root: Path, url: str, market: str | None = None) -> bool:
    """Whether `url` is up to date, judged by manifests and file sizes. Writes nothing."""
    market_directory = get_market_directory(root, market)
    if not list_releases(market_directory):
        return True
    with convert_storage_errors(url):
        target = _get_releases_target(root, market_directory, url)
        record = read_upload_record(target)
        remote_sizes = list_file_sizes(target)
        if not (
            record
            and record.owner == TargetOwner.from_root(root)
            and record.lake == read_lake_id(market_directory)
            and record.lake in read_targets(root).lake_ids.get(normalise_url(url), ())
            and read_root_market(open_target(url)) == read_root_market(root)
            and read_live_name(target.parent) == read_live_name(market_directory)
        ):
            return False
        expected_files = set[str]()
        for name in list_releases(market_directory):
            release = get_release_directory(market_directory, name)
            try:
                manifest = read_manifest(release)
                local_sizes = {
                    f"{name}/{file}": (release / file).stat().st_size for file in manifest.checksums
                }
                remote_manifest = read_manifest(target / name)
            except CorruptReleaseError, FileNotFoundError:
                return False
            if remote_manifest != manifest or local_sizes.items() - remote_sizes.items():
                return False
            expected_files |= {*local_sizes, f"{name}/{MANIFEST_FILE}"}
        return expected_files == set(record.files)


def take_over_target(root: Path, url: str) -> None:
    """Set `root` as the owner in each upload record at `url` that has one of its lake ids."""
    lake_ids = read_targets(root).lake_ids.get(normalise_url(url), set())
    markets: Sequence[str | None] = list_markets(root)
    for market in markets or [None]:
        if lake_id := read_lake_id(get_market_directory(root, market)):
            lake_ids.add(lake_id)
    with convert_storage_errors(url):
        for target, record in list_upload_records(url):
            if record.lake in lake_ids:
                new_record = record.model_copy(update={"owner": TargetOwner.from_root(root)})
                write_upload_record(target, new_record, record.files)
                log.info("%s now publishes to %s.", root, target)


def open_target(url: str) -> TargetPath:
    """An fsspec path, for a local directory too."""
    target = parse_location(url)
    return target if is_url(target) else UPath(target.absolute(), protocol="file", auto_mkdir=True)


def _get_releases_target(root: Path, market_directory: Path, url: str) -> TargetPath:
    relative_parts = market_directory.relative_to(root).parts
    return open_target(url).joinpath(*relative_parts, RELEASES_DIRECTORY)


def _mirror_market(root: Path, market_directory: Path, url: str) -> None:
    """Upload the releases, and repeat if they changed locally during the upload.

    It does not hold the lock of `lock_releases`, so that a rollback need not wait for an upload.
    """
    target = _get_releases_target(root, market_directory, url)
    with FileLock(market_directory / RELEASES_DIRECTORY / MIRROR_LOCK_FILE):
        mirrored_state = None
        while (state := _read_release_state(market_directory)) != mirrored_state:
            mirrored_state = state
            try:
                record = _claim_target(root, market_directory, url)
                _sync_releases(market_directory, target, record)
            except OSError, RevueError:
                if _read_release_state(market_directory) == state:
                    raise


def _read_release_state(market_directory: Path) -> list[str | None]:
    """The live release's name, followed by the version of every release."""
    return [
        read_live_name(market_directory),
        *(read_release_version(market_directory, name) for name in list_releases(market_directory)),
    ]


def _sync_releases(market_directory: Path, target: TargetPath, record: UploadRecord) -> None:
    live_name = read_live_name(market_directory)
    manifests = _read_verified_manifests(market_directory)
    expected_files = {
        f"{name}/{file}"
        for name, manifest in manifests.items()
        for file in (*manifest.checksums, MANIFEST_FILE)
    }
    # Record the files before uploading them, so that an interrupted upload can be cleaned up.
    write_upload_record(target, record, {*record.files, *expected_files})
    remote_sizes = list_file_sizes(target)
    uploaded_copies = _find_uploaded_copies(market_directory, manifests, remote_sizes)
    for name in sorted(manifests, key=lambda name: name != live_name):
        release = get_release_directory(market_directory, name)
        upload_release(release, manifests[name], target, remote_sizes, uploaded_copies)
        if name == live_name:
            _write_target_text(target / LIVE_FILE, name)

    # Keep the remote copy of a locally corrupt release, which may be the only intact one. If the
    # local model is missing, an erasure deleted it, so delete the remote copy too.
    corrupt_names = {
        name
        for name in set(list_releases(market_directory)) - manifests.keys()
        if _has_model_directory(get_release_directory(market_directory, name))
    }
    retained_files = expected_files | {
        file for file in record.files if file.partition("/")[0] in corrupt_names
    }
    delete_files(target, remote_sizes.keys() & (set(record.files) - retained_files))
    write_upload_record(target, record, retained_files)


def _find_uploaded_copies(
    market_directory: Path, manifests: dict[str, Manifest], remote_sizes: dict[str, int]
) -> dict[str, str]:
    """By checksum, a complete file at the target with the weights of the live release."""
    weights_name = read_weights_name(market_directory)
    return {
        checksum: f"{name}/{file}"
        for name, manifest in manifests.items()
        if manifest.weights_release == weights_name and f"{name}/{MANIFEST_FILE}" in remote_sizes
        for file, checksum in manifest.checksums.items()
        if remote_sizes.get(f"{name}/{file}")
        == (get_release_directory(market_directory, name) / file).stat().st_size
    }


def _has_model_directory(release: Path) -> bool:
    return any(MODEL_DIRECTORY_PATTERN.fullmatch(path.name) for path in release.glob("*"))


def _read_verified_manifests(market_directory: Path) -> dict[str, Manifest]:
    manifests = {}
    for name in list_releases(market_directory):
        try:
            manifests[name] = verify_release(get_release_directory(market_directory, name))
        except RevueError as error:
            log.warning("%s It is not uploaded.", error)
    return manifests


def upload_release(
    release: Path,
    manifest: Manifest,
    target: TargetPath,
    remote_sizes: dict[str, int],
    uploaded_copies: Mapping[str, str] = {},
) -> None:
    """Upload the missing and changed files, and then the manifest, which commits the release.

    A new refresh takes the files in `uploaded_copies`, by checksum, from the target itself.
    """
    remote_release = target / release.name
    has_manifest = f"{release.name}/{MANIFEST_FILE}" in remote_sizes
    remote_manifest = read_manifest(remote_release) if has_manifest else None
    remote_checksums = remote_manifest.checksums if remote_manifest else {}
    for file, checksum in manifest.checksums.items():
        is_complete = remote_sizes.get(f"{release.name}/{file}") == (release / file).stat().st_size
        if remote_checksums.get(file) == checksum and is_complete:
            continue
        if manifest.refresh_of and not has_manifest and checksum in uploaded_copies:
            _copy_within_target(target / uploaded_copies[checksum], remote_release / file)
        else:
            target.fs.put_file(str(release / file), (remote_release / file).path)
    if remote_manifest != manifest:
        _write_target_text(remote_release / MANIFEST_FILE, manifest.to_json())
        log.info("Uploaded release %s to %s.", manifest.version, target)


def _copy_within_target(source: TargetPath, destination: TargetPath) -> None:
    """Copy on the server. A shared directory gets a hard link, if its file system has them."""
    if source.protocol == "file":
        path = Path(destination.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        with suppress(OSError):
            return path.hardlink_to(source.path)
    source.fs.cp_file(source.path, destination.path)


def _claim_target(root: Path, market_directory: Path, url: str) -> UploadRecord:
    """Check that the lake may write to `url`, and register the target before any upload."""
    lake_id = read_lake_id(market_directory)
    if not lake_id:
        lake_id = uuid.uuid4().hex
        files.write_text_atomically(market_directory / RELEASES_DIRECTORY / LAKE_ID_FILE, lake_id)
    target = _get_releases_target(root, market_directory, url)
    old_record = read_upload_record(target)
    is_in_use = old_record.lake != lake_id if old_record else (target / LIVE_FILE).exists()
    if is_in_use:
        raise ReleaseError(
            f"Another lake publishes to {target}. Choose another releases.publish_to, or delete "
            "its contents."
        )
    if old_record:
        require_ownership(root, target, old_record)
    uploaded_files = old_record.files if old_record else []
    record = UploadRecord(lake=lake_id, owner=TargetOwner.from_root(root), files=uploaded_files)
    write_upload_record(target, record, uploaded_files)
    with edit_targets(root) as registry:
        registry.lake_ids.setdefault(normalise_url(url), set()).add(lake_id)
    return record


def require_ownership(root: Path, target: TargetPath, record: UploadRecord) -> None:
    """Raise if the lake at `root` is a copy of the one that publishes to `target`."""
    if record.owner:
        original_path = None if record.owner.matches_root(root) else record.owner.path
    else:
        original_path = read_targets(root).copied_from
    if original_path:
        raise ReleaseError(
            f"{target} was not changed: this lake is a copy of the one that published there from "
            f"{original_path}. If this lake replaces that one, use `revue run --take-over`. "
            "Otherwise set another releases.publish_to, or null."
        )


def read_lake_id(market_directory: Path) -> str | None:
    """The random id under which a market uploads, or None before its first upload."""
    file = market_directory / RELEASES_DIRECTORY / LAKE_ID_FILE
    return file.read_text(encoding="utf-8") if file.is_file() else None


def list_upload_records(url: str) -> list[tuple[TargetPath, UploadRecord]]:
    """The releases directory and upload record of each market at `url`."""
    root = open_target(url)
    markets = {file.partition("/")[0] for file in list_file_sizes(root / MARKETS_DIRECTORY)}
    directories = [root, *(root / MARKETS_DIRECTORY / name for name in sorted(markets))]
    targets = (directory / RELEASES_DIRECTORY for directory in directories)
    return [(target, record) for target in targets if (record := read_upload_record(target))]


def read_upload_record(target: TargetPath) -> UploadRecord | None:
    try:
        return UploadRecord.model_validate_json((target / UPLOAD_RECORD_FILE).read_bytes())
    except FileNotFoundError, NotADirectoryError:
        return None


def write_upload_record(target: TargetPath, record: UploadRecord, names: Iterable[str]) -> None:
    """Write `record` with `names` as its files."""
    updated_record = record.model_copy(update={"files": sorted(names)})
    _write_target_text(target / UPLOAD_RECORD_FILE, updated_record.model_dump_json())


def list_file_sizes(target: TargetPath) -> dict[str, int]:
    """The size in bytes of every file under `target`, by relative path."""
    entries = target.fs.find(target.path, detail=True)
    return {path.removeprefix(f"{target.path}/"): file["size"] for path, file in entries.items()}


def delete_files(target: TargetPath, names: Collection[str]) -> None:
    for name in sorted(names):
        target.fs.rm_file((target / name).path)  # `rm` would expand glob characters in the URL.
    if names:
        log.info("Deleted %d files from %s that the lake no longer holds.", len(names), target)


def _write_target_text(path: TargetPath, text: str) -> None:
    """Write atomically: a plain write on an object store, a rename in a shared directory."""
    if path.protocol == "file":
        files.write_text_atomically(Path(path.path), text)
    else:
        path.write_text(text, encoding="utf-8")
