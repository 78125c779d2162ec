"""Temporary files that may hold guests' data, and must not outlive a killed process.

A directory's owner holds the lock file beside it, which the OS releases if the owner dies.
"""

import shutil
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from revue_core.common.logs import log

DIRECTORY_PREFIX = "revue-tmp-"
DIRECTORY_PATTERN = DIRECTORY_PREFIX + "[0-9a-f]" * 32
HAS_PROCFS = sys.platform == "linux"


@contextmanager
def create_temporary_directory(parent: str | Path | None = None) -> Iterator[Path]:
    """A private directory in `parent`, by default TMPDIR, that is deleted after the block."""
    with suppress(OSError):
        remove_abandoned_directories(parent)
    directory = Path(parent or tempfile.gettempdir(), DIRECTORY_PREFIX + uuid.uuid4().hex).resolve()
    # Lock before creating, so that no other process finds the directory unlocked.
    with _lock_directory(directory):
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)


def remove_abandoned_directories(parent: str | Path | None = None) -> None:
    """Delete the temporary directories in `parent`, by default TMPDIR, whose owner has died."""
    for directory in Path(parent or tempfile.gettempdir()).glob(DIRECTORY_PATTERN):
        if directory.is_symlink() or not directory.is_dir():
            continue
        try:
            with suppress(TimeoutError, FileNotFoundError), _lock_directory(directory):
                shutil.rmtree(directory)
                log.info("Deleted %s, which a killed process left.", directory)
        except PermissionError:
            log.warning("Skipping the temporary directory %s of another user.", directory)


def create_unlinked_file(path: Path, stack: ExitStack) -> None:
    """Make `path` a symlink to an unlinked file, which is freed with `stack` or the process.

    Only this process can follow the link. Without /proc, nothing is created.
    """
    if HAS_PROCFS:
        file = stack.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
        path.symlink_to(f"/proc/self/fd/{file.fileno()}")


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    """Hold the lock file of `directory`. Raise `TimeoutError` if it is already locked."""
    from filelock import FileLock  # Every command imports this module, and few need a lock.

    lock_file = directory.with_suffix(".lock")
    lock = FileLock(lock_file, blocking=False, thread_local=False)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            lock_file.unlink()
