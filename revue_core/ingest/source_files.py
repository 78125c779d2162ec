"""List, order, version and open a source's files, in a local directory or on object storage."""

import io
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal, cast
from urllib.parse import unquote

from revue_core.common.errors import RevueError, SourceError
from revue_core.common.files import compute_checksum
from revue_core.ingest.settings import FileSettings

PREFETCH_FILES = 8
# The keys of an fsspec listing that change when an object is overwritten, across storage services.
REVISION_KEYS = ("ETag", "etag", "LastModified", "mtime", "created", "size")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
SUFFIXES_PATTERN = re.compile(r"(\.[^\W\d_]\w*)+$")


@dataclass(frozen=True)
class SourceFile:
    """A file of a source."""

    directory: Path
    """The source's directory."""
    name: str
    """The path relative to `directory`, with forward slashes."""
    size: int
    revision: str
    """Metadata that changes whenever the file is written."""
    content: bytes | None = field(default=None, repr=False)
    """The bytes of a file on object storage, from `prefetch_files`."""

    def __str__(self) -> str:
        return str(self.directory / self.name)

    @property
    def partition_values(self) -> dict[str, str | None]:
        """The columns that directory names such as `market=Paris` define."""
        assignments = (segment.partition("=") for segment in self.name.split("/")[:-1])
        return {
            unquote(column): None if value == HIVE_NULL else unquote(value)
            for column, separator, value in assignments
            if separator
        }

    def open(self, mode: Literal["rb"]) -> io.BufferedReader:
        """Open the file as `Path.open` does. An object is downloaded into memory."""
        if is_storage_url(self.directory):
            return io.BufferedReader(io.BytesIO(self.content or self.download()))
        return (self.directory / self.name).open(mode)

    def download(self) -> bytes:
        remote: Any = self.directory
        with _convert_access_errors(self):
            return remote.fs.cat_file(f"{remote.path.rstrip('/')}/{self.name}", start=0)

    def compute_version(self) -> str:
        """Return a local file's checksum, or an object's `revision`, which needs no download."""
        if is_storage_url(self.directory):
            return self.revision
        return _compute_cached_checksum(self.directory, self.name, self.revision)


type InputFile = Path | SourceFile


def is_http_url(location: object) -> bool:
    """Return whether `location` is a source that is downloaded before it is read."""
    return str(location).lstrip().lower().startswith(("http://", "https://"))


def is_storage_url(location: object) -> bool:
    """Return whether `location` is on object storage, such as `s3://bucket/export`."""
    return "://" in str(location) and not is_http_url(location)


def parse_directory(location: Path | str) -> Path:
    """Return a `Path`, or a `UPath` for a storage URL. The storage client resolves credentials."""
    if not isinstance(location, str):
        return location
    if is_http_url(location):
        raise SourceError(
            "An HTTP source is read from its download. Pass it to `revue run --data`."
        )
    if not is_storage_url(location) or location.startswith("file://"):
        return Path(location.removeprefix("file://")).expanduser()
    if re.search("[@?]", location):
        raise SourceError("A source's storage URL takes no login or query. Set them in its client.")
    from upath import UPath

    with _convert_access_errors(location):
        # No listing cache, so that a long-running process sees new parts.
        return cast(Path, UPath(location, use_listings_cache=False))


def list_entries(directory: Path) -> tuple[list[SourceFile], list[str]]:
    """Return the files directly in `directory`, and the names of its subdirectories."""
    with _convert_access_errors(directory):
        if is_storage_url(directory):
            remote: Any = directory
            entries = remote.fs.ls(remote.path, detail=True)
            names = [_get_relative_name(remote, e) for e in entries if e["type"] == "directory"]
            return _describe_objects(directory, entries), list(filter(None, names))
        paths = list(directory.iterdir())
        files = [_describe_file(directory, path.name) for path in paths if path.is_file()]
        return files, [path.name for path in paths if path.is_dir()]


def list_files_below(directory: Path, subdirectory: str) -> list[SourceFile]:
    """Return the files at any depth in `subdirectory` of `directory`."""
    with _convert_access_errors(directory / subdirectory):
        if is_storage_url(directory):
            remote: Any = directory / subdirectory
            return _describe_objects(directory, remote.fs.find(remote.path, detail=True).values())
        files = []
        walk = (directory / subdirectory).walk(on_error=_raise_error, follow_symlinks=True)
        for parent, _, names in walk:
            prefix = parent.relative_to(directory).as_posix()
            files += [_describe_file(directory, f"{prefix}/{name}") for name in names]
        return files


def get_natural_sort_key(name: str) -> tuple[list[list[str | int]], str]:
    """Return a key that orders `a.csv`, `a_2.csv` and `a_10.csv` so, segment by segment."""
    segments = SUFFIXES_PATTERN.sub("", name).casefold().split("/")
    tokens = [re.split("([0-9]+)", segment) for segment in segments]
    return [[int(t) if i % 2 else t for i, t in enumerate(segment)] for segment in tokens], name


def prefetch_files(files: list[SourceFile], settings: FileSettings) -> Iterator[SourceFile]:
    """Yield `files`. Objects are downloaded ahead on threads, since latency dominates for parts."""

    def attach_content(file: SourceFile) -> SourceFile:
        settings.check_size(file, file.size, row_count=0)
        return replace(file, content=file.download())

    if not is_storage_url(files[0].directory):
        yield from files
        return
    with ThreadPoolExecutor(PREFETCH_FILES) as executor:
        yield from executor.map(attach_content, files, buffersize=PREFETCH_FILES)


def _describe_file(directory: Path, name: str) -> SourceFile:
    status = (directory / name).stat()
    revision = f"{status.st_ino} {status.st_ctime_ns} {status.st_size}"
    return SourceFile(directory, name, status.st_size, revision)


def _describe_objects(directory: Path, entries: Iterable[dict[str, Any]]) -> list[SourceFile]:
    return [
        SourceFile(
            directory, name, entry["size"], " ".join(str(entry.get(k)) for k in REVISION_KEYS)
        )
        for entry in entries
        # A console creates an empty object with a trailing slash to represent a directory.
        if entry["type"] == "file" and not entry["name"].endswith("/")
        if (name := _get_relative_name(directory, entry))
    ]


def _get_relative_name(remote: Any, entry: dict[str, Any]) -> str:
    return entry["name"].removeprefix(remote.path.rstrip("/")).strip("/")


def _raise_error(error: OSError) -> None:
    raise error


@contextmanager
def _convert_access_errors(location: object) -> Iterator[None]:
    """Raise `SourceError` for an `OSError`, or for any error of a storage client."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RevueError) or not (
            isinstance(error, OSError) or is_storage_url(location)
        ):
            raise
        cause = getattr(error, "strerror", None) or f"{type(error).__name__}: {error}".rstrip(".")
        location = getattr(error, "filename", None) or location
        raise SourceError(f"Cannot open {location}: {cause}.") from None


@lru_cache(2**16)
def _compute_cached_checksum(directory: Path, name: str, revision: str) -> str:
    """Cached, since sensors poll and markets share files. `revision` is only a cache key."""
    return compute_checksum(directory / name)
