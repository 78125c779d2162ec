"""Download a snapshot from a URL. Each file is renamed atomically when it is complete."""

import codecs
import hashlib
import json
import netrc
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote

import httpx
from filelock import FileLock

from revue_core.common.errors import SourceError
from revue_core.common.files import (
    create_staging_directory,
    move_atomically,
    remove_staging_directories,
    write_text_atomically,
)
from revue_core.common.logs import PROGRESS_INTERVAL_SECONDS, log
from revue_core.ingest.decoding import GZIP_MAGIC, CorruptArchiveError, read_blocks
from revue_core.ingest.settings import MIB, FileSettings

REQUIRED_TABLES = ("listings", "reviews")
OPTIONAL_TABLES = ("events", "calendar")
# Marks a directory as a download, and records the server's version of each file.
MARKER_FILE = ".revue-download.json"
MAX_ATTEMPTS = 4
SNIFFED_BYTES = 256
TRANSIENT_STATUSES = (408, 425, 429, *range(500, 600))
NOT_FOUND_STATUSES = (404, 410)
CREDENTIALS_ADVICE = (
    "An address's login and query are not stored: put the login in ~/.netrc, "
    "or the whole address in REVUE_DATA."
)
ADVICE_BY_STATUS = {
    401: CREDENTIALS_ADVICE,
    403: f"{CREDENTIALS_ADVICE} Inside Airbnb's links expire after about a year: "
    "copy a current one from its Get the Data page.",
}
DEFAULT_FILE_SETTINGS = FileSettings()

type FileVersions = dict[str, str]


class _TransientError(Exception):
    """A failure that a retry may resolve."""


def download_snapshot(
    url: str,
    downloads_directory: Path,
    settings: FileSettings = DEFAULT_FILE_SETTINGS,
    *,
    timeout_seconds: float = 30,
    initial_backoff_seconds: float = 1,
) -> Path:
    """Update the local copy of the snapshot at `url`, and return its directory.

    A file is downloaded only if its version on the server changed, and deleted only on a 404 or
    410 response.

    Args:
        url: The snapshot's directory, or one of its files.
        downloads_directory: The parent directory of the local copy.
        settings: The file names and the size limits.
        timeout_seconds: The timeout of each network operation.
        initial_backoff_seconds: The delay before the first retry. It doubles on each retry.

    Raises:
        SourceError: On any other failure, which leaves an existing copy unchanged.
    """
    downloader = _Downloader(
        url, downloads_directory, settings, timeout_seconds, initial_backoff_seconds
    )
    directory = downloader.directory
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / ".lock"):
        remove_staging_directories(directory)
        local_versions = downloader.read_local_versions()
        remote_versions = downloader.fetch_remote_versions()
        downloader.write_marker(local_versions)
        outdated_names = [
            name for name, version in remote_versions.items() if local_versions.get(name) != version
        ]
        # An existing copy is replaced only after all downloads, so snapshots are never mixed.
        if downloader.has_local_copy:
            batches = [outdated_names]
        else:
            batches = [[name] for name in outdated_names]
        for batch in batches:
            with create_staging_directory(directory) as staging_directory:
                for name in batch:
                    downloader.download_file(staging_directory / name)
                for name in batch:
                    move_atomically(staging_directory / name, directory / name)
                    local_versions[name] = remote_versions[name]
            downloader.write_marker(local_versions)
        for name in local_versions.keys() - remote_versions.keys():
            log.info("Deleting %s, which the server no longer has.", directory / name)
            (directory / name).unlink()
        downloader.write_marker(remote_versions)
    return directory


def fetch_source_version(
    url: str,
    downloads_directory: Path,
    settings: FileSettings = DEFAULT_FILE_SETTINGS,
    *,
    timeout_seconds: float = 30,
    initial_backoff_seconds: float = 1,
) -> str:
    """Return a hash of the files' versions on the server. Nothing is downloaded.

    See `download_snapshot` for the arguments.
    """
    downloader = _Downloader(
        url, downloads_directory, settings, timeout_seconds, initial_backoff_seconds
    )
    identity = json.dumps([downloader.directory.name, downloader.fetch_remote_versions()])
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def get_download_directory(
    url: str, downloads_directory: Path, settings: FileSettings = DEFAULT_FILE_SETTINGS
) -> Path:
    """Return the directory for the local copy of `url`, which may not exist yet."""
    base_url = _parse_base_url(url, list(_get_file_names(settings).values()))
    # The last path segments (city and date) make the name readable, and the hash makes it unique.
    segments = re.findall(r"[A-Za-z0-9]+", base_url.path.removesuffix("data/"))[-4:]
    digest = hashlib.sha256(str(base_url.copy_with(userinfo=b"", query=None)).encode()).hexdigest()
    return downloads_directory / "-".join([*segments, digest[:10]])[-80:]


def redact_url(url: str) -> str:
    """Remove the user info, query and fragment of `url`, which may hold a password or token."""
    # A password may be unescaped, so `host:port` is distinguished by its numeric port.
    user_info_pattern = r"//(?:[^/?#]*@|[^/:?#\[]*:(?!\d*(?:[/?#]|$))[^@]*@)"
    return re.sub(r"(?s)[?#].*", "", re.sub(user_info_pattern, "//", url.strip(), count=1))


class _Downloader:
    """The HTTP client for one snapshot, and the state of its local copy."""

    def __init__(
        self,
        url: str,
        downloads_directory: Path,
        settings: FileSettings,
        timeout_seconds: float,
        initial_backoff_seconds: float,
    ) -> None:
        self._settings = settings
        self._timeout_seconds = timeout_seconds
        self._initial_backoff_seconds = initial_backoff_seconds
        names_by_table = _get_file_names(settings)
        self._file_names = list(names_by_table.values())
        required_tables = (*REQUIRED_TABLES, *settings.files)
        self._required_names = [
            name for table, name in names_by_table.items() if table in required_tables
        ]
        base_url = _parse_base_url(url, self._file_names)
        self._ssl_context = httpx.create_ssl_context()
        self._auth = _create_auth(base_url)
        self._base_url = base_url.copy_with(userinfo=b"")
        self._redacted_url = f"{base_url.scheme}://{base_url.netloc.decode()}{base_url.path}"
        self.directory = get_download_directory(url, downloads_directory, settings)

    @property
    def has_local_copy(self) -> bool:
        return all((self.directory / name).is_file() for name in self._required_names)

    def read_local_versions(self) -> FileVersions:
        """Return each local file's version, or an empty string if it is not in the marker."""
        marker = self.directory / MARKER_FILE
        recorded_versions = json.loads(marker.read_bytes()) if marker.is_file() else {}
        return {
            name: recorded_versions.get(name, "")
            for name in self._file_names
            if (self.directory / name).is_file()
        }

    def write_marker(self, versions: FileVersions) -> None:
        write_text_atomically(self.directory / MARKER_FILE, json.dumps(versions))

    def fetch_remote_versions(self) -> FileVersions:
        """Return the version of each file that the server has."""
        try:
            versions = {
                name: self._retry_request(name, partial(self._request_version, name))
                for name in self._file_names
            }
        except SourceError as error:
            if not self.has_local_copy:
                raise
            raise SourceError(
                f"{error}\nThe local copy is unchanged. To use it without contacting the server, "
                f"run with --data {self.directory}"
            ) from None
        return {name: version for name, version in versions.items() if version}

    def download_file(self, path: Path) -> None:
        self._retry_request(path.name, partial(self._stream_to_file, path))

    def _retry_request[Result](self, name: str, send_request: Callable[[], Result]) -> Result:
        file_url = self._redacted_url + name
        for attempt in range(1, MAX_ATTEMPTS + 1):
            try:
                return send_request()
            except (httpx.HTTPError, _TransientError) as error:
                cause = "timed out" if isinstance(error, httpx.TimeoutException) else str(error)
            if attempt < MAX_ATTEMPTS:
                log.warning("Requesting %s failed (%s); retrying.", file_url, cause)
                time.sleep(self._initial_backoff_seconds * 2 ** (attempt - 1))
        raise SourceError(f"Could not get {file_url} in {MAX_ATTEMPTS} attempts: {cause}")

    @contextmanager
    def _open_response(self, method: str, name: str) -> Iterator[httpx.Response]:
        with httpx.stream(
            method,
            self._base_url.copy_with(path=_get_raw_path(self._base_url) + quote(name)),
            headers={"Accept-Encoding": "identity", "User-Agent": "ReVue"},
            auth=self._auth,
            verify=self._ssl_context,
            timeout=self._timeout_seconds,
            follow_redirects=True,
        ) as response:
            yield response

    def _request_version(self, name: str) -> str | None:
        """Return the version from the response headers, or None for a missing optional file."""
        # Fall back to GET on any HEAD failure: signed URLs and simple servers may reject HEAD.
        with (
            suppress(httpx.NetworkError, httpx.RemoteProtocolError),
            self._open_response("HEAD", name) as response,
        ):
            if response.status_code == httpx.codes.OK and not _has_html_content_type(response):
                return _format_version(response.headers)
        with self._open_response("GET", name) as response:
            status = response.status_code
            is_html = status == httpx.codes.OK and _is_html_page(name, response)
        file_url = self._redacted_url + name
        problem = "is an HTML page" if is_html else f"returned status {status}"
        if name not in self._required_names:
            if status in NOT_FOUND_STATUSES:
                return None
            # S3 returns 403 for a missing key, and some sites return a page for any path. Both
            # can also mean that access is denied, so the local file is not deleted.
            if is_html or status == httpx.codes.FORBIDDEN:
                if not (self.directory / name).is_file():
                    return None
                raise SourceError(
                    f"{file_url} {problem}. Restore access to it, or, if it was removed on "
                    f"purpose, delete {self.directory / name}."
                )
        if is_html:
            raise SourceError(f"{file_url} {problem}. Check the address and its login.")
        self._check_status(name, status)
        return _format_version(response.headers)

    def _stream_to_file(self, path: Path) -> None:
        file_url = self._redacted_url + path.name
        log.info("Downloading %s", file_url)
        with self._open_response("GET", path.name) as response, path.open("wb") as file:
            self._check_status(path.name, response.status_code)
            length = response.headers.get("Content-Length", "")
            total_suffix = f" of {int(length) / MIB:.0f}" if length.isdecimal() else ""
            last_report_time = time.monotonic()
            # Raw, because some servers declare a .gz file's own compression as a content encoding.
            for chunk in response.iter_raw():
                file.write(chunk)
                self._settings.check_size(path.name, file.tell(), row_count=0)
                if time.monotonic() - last_report_time >= PROGRESS_INTERVAL_SECONDS:
                    log.info("%s: %.0f%s MiB", path.name, file.tell() / MIB, total_suffix)
                    last_report_time = time.monotonic()
        if path.suffix == ".gz":
            _verify_gzip(file_url, path, self._settings)

    def _check_status(self, name: str, status: int) -> None:
        if status in TRANSIENT_STATUSES:
            raise _TransientError(f"the server returned status {status}")
        if status != httpx.codes.OK:
            advice = ADVICE_BY_STATUS.get(status, "Check the address.")
            raise SourceError(f"{self._redacted_url}{name} returned status {status}. {advice}")


def _format_version(headers: httpx.Headers) -> str:
    values = [headers.get(header, "") for header in ("ETag", "Last-Modified", "Content-Length")]
    # Without any of these headers, the version is the date, so the file is downloaded once a day.
    return " ".join(values).strip() or date.today().isoformat()


def _has_html_content_type(response: httpx.Response) -> bool:
    return "html" in response.headers.get("Content-Type", "")


def _is_html_page(name: str, response: httpx.Response) -> bool:
    """Detect HTML by the first bytes, since server scripts often serve data as text/html."""
    if not _has_html_content_type(response):
        return False
    prefix = next(response.iter_bytes(SNIFFED_BYTES), b"")
    if name.endswith(".gz"):
        return not prefix.startswith(GZIP_MAGIC)
    return prefix.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"<")


def _get_raw_path(url: httpx.URL) -> str:
    """Return the percent-encoded path. `URL.path` would decode %2F to a separator."""
    return url.raw_path.decode().partition("?")[0]


def _get_file_names(settings: FileSettings) -> dict[str, str]:
    tables = REQUIRED_TABLES + OPTIONAL_TABLES
    names = {table: settings.files.get(table, f"{table}.csv.gz") for table in tables}
    if patterns := [name for name in names.values() if name and re.search(r"[/*]", name)]:
        raise SourceError(
            f"reading.files names {patterns[0]}, but HTTP cannot list a directory. Name one file "
            "beside the others, or use a storage URL such as s3://."
        )
    return {table: name for table, name in names.items() if name}


def _parse_base_url(url: str, file_names: list[str]) -> httpx.URL:
    """Return the snapshot's directory URL. `url` may refer to the directory or to a file in it."""
    try:
        parsed_url = httpx.URL(url.strip())
        is_http_url = parsed_url.scheme in ("http", "https") and parsed_url.host
    except httpx.InvalidURL, UnicodeError:
        # The httpx error message may include part of a password.
        raise SourceError("The source's address is not a valid URL.") from None
    if not is_http_url:
        raise SourceError("The source's address must start with https:// or http:// and a host.")
    base_path, _, last_segment = _get_raw_path(parsed_url).rpartition("/")
    last_segment = unquote(last_segment)
    if last_segment not in ("", *file_names):
        if last_segment.endswith((".csv", ".gz", ".parquet", ".geojson")):
            raise SourceError(
                f"Use the address of {file_names[0]} or of its directory, not of {last_segment}."
            )
        base_path = _get_raw_path(parsed_url)
    return parsed_url.copy_with(path=base_path + "/", fragment=None)


def _create_auth(url: httpx.URL) -> httpx.Auth | None:
    if url.userinfo:
        return httpx.BasicAuth(url.username, url.password)
    with suppress(FileNotFoundError):
        try:
            return httpx.NetRCAuth()
        except netrc.NetrcParseError:
            log.warning("Ignoring ~/.netrc: it is malformed, or readable by other users.")
    return None


def _verify_gzip(file_url: str, path: Path, settings: FileSettings) -> None:
    """Detect truncation by the gzip checksum, since a server need not send a Content-Length."""
    with path.open("rb") as file:
        prefix = file.read(len(GZIP_MAGIC))
    if not GZIP_MAGIC.startswith(prefix):
        raise SourceError(f"{file_url} is not a gzip file. It may be an HTML error page.")
    try:
        byte_count = sum(map(len, read_blocks(path, settings.remove_row_limit())))
    except CorruptArchiveError:
        byte_count = 0
    if prefix != GZIP_MAGIC or not byte_count:
        raise _TransientError("the file is truncated or corrupt")
