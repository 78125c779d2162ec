"""Access a lake in a local directory, or at a URL that fsspec can open, such as `s3://`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from revue_core.common.errors import LakeError, RevueError, SettingsError

SCHEME_SEPARATOR = "://"


def parse_location(path_or_url: str | Path) -> Path:
    """Return a `Path`, or a `UPath` for a URL. The storage client resolves the credentials."""
    if not isinstance(path_or_url, str):
        return path_or_url if is_url(path_or_url) else path_or_url.expanduser()
    if SCHEME_SEPARATOR not in path_or_url or path_or_url.startswith("file://"):
        return Path(path_or_url.removeprefix("file://")).expanduser()
    from upath import UPath

    reject_url_credentials(path_or_url)
    with convert_storage_errors(path_or_url):
        # No listing cache, so that a server sees a new release immediately.
        return cast(Path, UPath(path_or_url, use_listings_cache=False))


def list_directory(directory: Path) -> list[Path]:
    """List `directory`, or return [] if missing. `glob` would expand a URL's glob characters."""
    try:
        return list(directory.iterdir())
    except FileNotFoundError, NotADirectoryError:
        return []


def is_url(path: str | Path | None) -> bool:
    return SCHEME_SEPARATOR in str(path)


def read_optional_file(path: Path) -> bytes | None:
    """The content of `path` in one request, or None if it is missing. Other errors are raised."""
    remote: Any = path
    try:
        # Without `start`, s3fs first sends a HEAD request for the size.
        return remote.fs.cat_file(remote.path, start=0) if is_url(path) else path.read_bytes()
    except FileNotFoundError, NotADirectoryError:
        return None


def reject_url_credentials(url: str) -> None:
    """Raise if `url` has a password or query, since it appears in logs and stored settings."""
    after_scheme = url.partition(SCHEME_SEPARATOR)[2]
    if "?" in after_scheme or ":" in after_scheme.rpartition("@")[0]:
        raise SettingsError("A storage URL takes no password or query; set them in its client.")


@contextmanager
def convert_storage_errors(path: str | Path) -> Iterator[None]:
    """Re-raise a storage client's own exception as a `LakeError` that names the URL `path`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RevueError) or not is_url(path):
            raise
        cause = str(error).rstrip(".") or type(error).__name__
        raise LakeError(f"{path} cannot be reached: {cause}.") from error
