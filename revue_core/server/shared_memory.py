"""Share one copy of a release's arrays between worker processes.

Each worker loads the release, and then replaces each large array with a memory map of a file that
is named by the hash of its content. This also covers arrays that are derived at load time, with no
change to the code that derives them.

The files contain guests' stays, so they are unlinked, and workers open each other's through /proc.
The kernel frees a file when the last worker drops its release or dies.
"""

import hashlib
import mmap
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from filelock import FileLock

from revue_core.common.temporary import HAS_PROCFS

MIN_SHARED_BYTES = 2**18
# The attributes of an object are searched for arrays if its class is from one of these packages.
TRAVERSED_PACKAGES = {"revue_core", "scipy"}
# Other `bytes` fields hold ONNX models. ONNX Runtime accepts no memory map, and would copy it.
MAPPED_BYTES_FIELDS = {"hnsw"}
MAPPED_COLUMN_TYPES = (pl.Int32, pl.Int64, pl.UInt32, pl.Float32, pl.Float64, pl.Date)


class SharedArrayStore:
    """The memory-mapped files that one server's workers share through `directory`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.resolve()
        self._lock = FileLock(directory / "sharing.lock")

    def share_arrays(self, root: object) -> None:
        """Replace the large arrays and frames reachable from `root` with memory maps, in place."""
        if HAS_PROCFS:
            with self._lock:
                (self._directory / f"{os.getpid()}.pid").touch()
                _ArrayMapper(self._directory, self._list_descriptors()).map_value(root)

    def _list_descriptors(self) -> dict[Path, list[Path]]:
        """Return all workers' open file descriptors, grouped by link target."""
        descriptors = defaultdict(list)
        for pid_file in self._directory.glob("*.pid"):
            for descriptor in Path("/proc", pid_file.stem, "fd").glob("*"):
                with suppress(OSError):  # The descriptor was closed after it was listed.
                    descriptors[descriptor.readlink()].append(descriptor)
        return descriptors


class _ArrayMapper:
    """One traversal of an object graph, which replaces large arrays with memory maps."""

    def __init__(self, directory: Path, descriptors: dict[Path, list[Path]]) -> None:
        self._directory = directory
        self._descriptors = descriptors
        self._memory_maps: dict[Path, mmap.mmap] = {}
        # (original, replacement) by id(original). Holding the original prevents reuse of its id.
        self._visited: dict[int, tuple[Any, Any]] = {}

    def map_value(self, value: Any) -> Any:
        """Return the replacement for `value`. Mutable containers are updated in place."""
        if id(value) not in self._visited:
            self._visited[id(value)] = value, value  # Ends the recursion in a reference cycle.
            self._visited[id(value)] = value, self._map_unvisited_value(value)
        return self._visited[id(value)][1]

    def _map_unvisited_value(self, value: Any) -> Any:
        if type(value) is np.ndarray:
            return self._map_array(value)
        if isinstance(value, pl.DataFrame) and value.estimated_size() >= MIN_SHARED_BYTES:
            return pl.DataFrame([self._map_column(column) for column in value])
        if type(value) in (list, tuple):
            if value and isinstance(value[0], str | int):  # Skips long sequences of ids or words.
                return value
            items = [self.map_value(item) for item in value]
            if isinstance(value, tuple):
                return tuple(items)
            value[:] = items
        elif type(value) is dict:
            for name, item in value.items():
                if isinstance(item, bytes) and item and name in MAPPED_BYTES_FIELDS:
                    value[name] = self._map_buffer(memoryview(item))
                elif not isinstance(item, str | int | float):
                    value[name] = self.map_value(item)
        elif type(value).__module__.partition(".")[0] in TRAVERSED_PACKAGES:
            self.map_value(getattr(value, "__dict__", None))
        return value

    def _map_column(self, column: pl.Series) -> pl.Series:
        """Map `column` through NumPy: Polars can wrap a numeric array, but not an `mmap`."""
        if column.has_nulls() or column.dtype not in MAPPED_COLUMN_TYPES:
            return column
        values = self._map_array(column.to_physical().to_numpy())
        return pl.Series(column.name, values).cast(column.dtype)

    def _map_array(self, array: np.ndarray) -> np.ndarray:
        """Map `array`. A view keeps its base and strides, to preserve float summation order."""
        base = array.base if isinstance(array.base, np.ndarray) else array
        is_mapped = isinstance(base.base, mmap.mmap)
        is_contiguous = base.flags.forc
        if base.nbytes < MIN_SHARED_BYTES or is_mapped or base.dtype.hasobject or not is_contiguous:
            return array
        if base is array:
            buffer = self._map_buffer(array.ravel("K").view(np.uint8).data)
            offset = 0
        else:
            buffer = self.map_value(base).base
            offset = array.ctypes.data - base.ctypes.data
        return np.ndarray(array.shape, array.dtype, buffer, offset, array.strides)

    def _map_buffer(self, content: memoryview) -> mmap.mmap:
        """Map `content`. The `mmap` keeps a file descriptor open, which other workers reopen."""
        path = self._directory / hashlib.sha256(content).hexdigest()
        if path not in self._memory_maps:
            self._memory_maps[path] = self._map_existing_file(path) or _map_new_file(path, content)
        return self._memory_maps[path]

    def _map_existing_file(self, path: Path) -> mmap.mmap | None:
        target = Path(f"{path} (deleted)")
        for descriptor in self._descriptors.get(target, []):
            with suppress(OSError):
                # The descriptor's number may have been reused since it was listed. O_PATH pins the
                # file without opening it, which would have side effects on a pipe or a terminal.
                pinned_descriptor = os.open(descriptor, os.O_PATH)
                try:
                    pinned_path = Path(f"/proc/self/fd/{pinned_descriptor}")
                    if pinned_path.readlink() == target:
                        with pinned_path.open("rb") as file:
                            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
                finally:
                    os.close(pinned_descriptor)
        return None


def _map_new_file(path: Path, content: memoryview) -> mmap.mmap:
    with path.open("w+b") as file:
        path.unlink()  # Before the write, so that a killed process leaves no data.
        file.write(content)
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
