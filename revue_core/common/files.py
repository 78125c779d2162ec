"""Atomic writes, which a crash or a full disk cannot leave partial, and file checksums."""

import hashlib
import os
import shutil
import sys
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from revue_core.common.logs import log

STAGING_PREFIX = ".draft-"
STAGING_PATTERN = STAGING_PREFIX + "[0-9a-f]" * 32
CHECKSUM_THREAD_COUNT = 4
WINDOWS_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 1, 3)


def create_private_directory(directory: Path) -> None:
    """Create `directory` with mode 0700. An existing directory keeps its permissions."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)


@contextmanager
def create_staging_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty hidden directory in `parent`, and delete it on exit if it still exists."""
    staging_directory = parent / f"{STAGING_PREFIX}{uuid.uuid4().hex}"
    staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def move_atomically(source: Path, target: Path) -> None:
    """Flush the file or directory `source` to disk, then rename it to `target`."""
    for path in [*source.rglob("*"), source]:
        _fsync_path(path)
    _rename_path(source, target)
    _fsync_path(target.parent)


def write_text_atomically(path: Path, text: str) -> None:
    """Write `path` so that a concurrent reader sees either the old text or the new one."""
    with create_staging_directory(path.parent) as staging_directory:
        staged_path = staging_directory / path.name
        staged_path.write_text(text, encoding="utf-8")
        move_atomically(staged_path, path)


def remove_directory(directory: Path) -> None:
    """Rename `directory` before deleting it, so that it is never seen partly deleted."""
    with create_staging_directory(directory.parent) as staging_directory:
        _rename_path(directory, staging_directory / directory.name)
    log.info("Deleted %s.", directory)


def remove_staging_directories(parent: Path) -> None:
    """Delete the staging directories of killed writers. The caller must be the only writer."""
    for staging_directory in parent.glob(STAGING_PATTERN):
        shutil.rmtree(staging_directory)
        log.info("Deleted %s, which an interrupted write left.", staging_directory)


def compute_checksum(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_checksums(directory: Path) -> dict[str, str]:
    """The SHA-256 of every file under `directory` that is not hidden, by relative path."""
    paths = sorted(path for path in directory.rglob("[!.]*") if path.is_file())
    relative_paths = (path.relative_to(directory).as_posix() for path in paths)
    with ThreadPoolExecutor(CHECKSUM_THREAD_COUNT) as executor:
        return dict(zip(relative_paths, executor.map(compute_checksum, paths), strict=True))


def _rename_path(source: Path, target: Path) -> None:
    """Retry on Windows, where a rename fails while a reader has either path open."""
    if sys.platform == "win32":
        for delay_seconds in WINDOWS_RETRY_SECONDS:
            try:
                source.replace(target)
                return
            except PermissionError:
                time.sleep(delay_seconds)
    source.replace(target)


def _fsync_path(path: Path) -> None:
    """Sync `path` to disk. Windows cannot open a directory, and needs a writable descriptor."""
    is_windows = sys.platform == "win32"
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
