"""An inter-process lock on a market, exclusive between runs and shared by one run's steps."""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from revue_core.common.logs import log

POLL_SECONDS = 0.2


class LakeLock:
    """Each process holds an OS file lock in a directory named after the lock owner."""

    def __init__(self, directory: Path):
        self._directory = directory

    @contextmanager
    def acquire(self, owner: str | None = None) -> Iterator[str]:
        """Wait until no other owner holds the lock. Yield `owner`, or a generated id."""
        owner = owner or uuid.uuid4().hex
        owner_directory = self._directory / f"{owner}.{uuid.uuid4().hex}"
        has_waited = False
        with ExitStack() as stack:
            while not self._try_acquire(owner, owner_directory, stack):
                if not has_waited:
                    log.info("Waiting for another run on %s to finish.", self._directory.parent)
                has_waited = True
                time.sleep(POLL_SECONDS)
            try:
                yield owner
            finally:
                with self._get_mutex():
                    stack.close()
                    shutil.rmtree(owner_directory)

    def list_owners(self) -> set[str]:
        with self._get_mutex():
            return {
                directory.stem for directory in self._directory.glob("*/") if _is_locked(directory)
            }

    def pop_dead_owners(self) -> set[str]:
        """Return the owners whose process died holding the lock, and delete their directories."""
        with self._get_mutex():
            dead_directories = [
                directory for directory in self._directory.glob("*/") if not _is_locked(directory)
            ]
            for directory in dead_directories:
                shutil.rmtree(directory)
        return {directory.stem for directory in dead_directories}

    def _try_acquire(self, owner: str, owner_directory: Path, stack: ExitStack) -> bool:
        with self._get_mutex():
            if self.list_owners() - {owner}:
                return False
            stack.enter_context(FileLock(owner_directory / "lock", thread_local=False))
            return True

    def _get_mutex(self) -> FileLock:
        return FileLock(self._directory / "turn", is_singleton=True)


def _is_locked(directory: Path) -> bool:
    try:
        with FileLock(directory / "lock", blocking=False):
            return False
    except Timeout:
        return True
