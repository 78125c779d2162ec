"""Downloads, from a server that the test starts on the loopback address."""

import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import pytest

from revue_core.common.errors import SourceError
from revue_core.ingest.download import (
    MARKER_FILE,
    MAX_ATTEMPTS,
    download_snapshot,
    fetch_source_version,
    redact_url,
)
from revue_core.lake.erasure.from_lake import erase_guests
from revue_core.lake.layout import Lake
from revue_core.releases.migrations.downloads import is_download_directory

CONTENT = gzip.compress(b"id,latitude,longitude\n1,2,3\n")
FILE_NAMES = ("listings.csv.gz", "reviews.csv.gz")
URL_PATH = "/país/são-paulo/2024-01-02/data/"


class ScriptedHandler(BaseHTTPRequestHandler):
    """A mock handler that responds with the next step of `server.script`, or the file."""

    def do_HEAD(self):
        self.server.authorization_headers.append(self.headers.get("Authorization"))
        self.server.head_paths.append(self.path)
        if self.server.head_status == "disconnect" or self.send_failure():
            return
        self.send_response(self.server.head_status or 200)
        self.send_header("ETag", str(hash(self.server.files[self.name])))
        self.send_header("Content-Type", self.server.content_type)
        self.end_headers()

    def send_failure(self):
        """Send the file's next scripted failure or `missing_status`. Return True if sent."""
        failures = self.server.failures.get(self.name)
        if not failures and self.name in self.server.files:
            return False
        failure = failures.pop(0) if failures else self.server.missing_status
        if failure != "disconnect":
            self.send_error(200 if failure == "page" else failure)
        return True

    @property
    def name(self):
        return self.path.partition("?")[0].rpartition("/")[2]

    def do_GET(self):
        if self.path != "/moved" and self.send_failure():
            return
        self.server.requests.append(unquote(self.path))
        step = self.server.script.pop(0) if self.server.script else "complete"
        if step == "stall":
            self.server.finished.wait()
            return
        self.send_response(step if isinstance(step, int) else 200)
        self.send_header("ETag", str(hash(self.server.files.get(self.name))))
        self.send_header("Content-Type", self.server.content_type)
        if step == 302:
            self.send_header("Location", "/moved")
        if step == "encoded":
            self.send_header("Content-Encoding", "gzip")
        if step == "truncated":
            self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        truncated = CONTENT[:-5]
        bodies = {
            "truncated": truncated,
            "truncated, no length": truncated,
            "empty": b"",
            "page": b"<html>",
        }
        self.wfile.write(bodies.get(step, self.server.files.get(self.name, CONTENT)))

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), ScriptedHandler) as server:
        server.files = dict.fromkeys(FILE_NAMES, CONTENT)
        server.content_type = "application/gzip"
        server.missing_status = 404
        server.head_status = None
        server.script = []
        server.failures = {}
        server.finished = threading.Event()
        # Request logs, appended to by the handler.
        server.requests = []
        server.head_paths = []
        server.authorization_headers = []
        server.url = f"http://127.0.0.1:{server.server_port}{URL_PATH}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def download_files(url, directory, **options):
    return download_snapshot(url, directory, initial_backoff_seconds=0, **options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("[!.]*")}


def test_equivalent_urls_share_one_download(server, tmp_path):
    equivalent_urls = [
        server.url,
        server.url.rstrip("/"),
        *(server.url + name for name in FILE_NAMES),
    ]
    (directory,) = {download_files(url, tmp_path) for url in equivalent_urls}
    assert server.requests == [URL_PATH + name for name in FILE_NAMES]
    assert read_files(directory) == server.files
    assert is_download_directory(directory)
    assert not is_download_directory(tmp_path)
    assert download_files(server.url.replace("são", "sáo"), tmp_path) != directory


@pytest.mark.parametrize(
    "step", [503, 522, 302, "truncated", "truncated, no length", "empty", "encoded"]
)
def test_transient_failure_is_retried_until_file_is_complete(server, tmp_path, step):
    server.script = [step]
    assert (download_files(server.url, tmp_path) / FILE_NAMES[0]).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("step", "request_count", "cause"),
    [
        (403, 1, "403.*expire"),
        (404, 1, "404"),
        ("page", 1, "not a gzip"),
        (500, MAX_ATTEMPTS, "attempts.*500"),
        ("truncated, no length", MAX_ATTEMPTS, "attempts.*truncated"),
    ],
)
def test_failed_download_keeps_only_complete_files(server, tmp_path, step, request_count, cause):
    server.script = ["complete"] + [step] * request_count
    with pytest.raises(SourceError, match=rf"reviews\.csv\.gz.*{cause}"):
        download_files(server.url, tmp_path)
    assert [path.name for path in tmp_path.glob("*/[!.]*")] == [FILE_NAMES[0]]
    download_files(server.url, tmp_path)
    assert server.requests[1:] == [URL_PATH + FILE_NAMES[1]] * (request_count + 1)


def test_stalled_server_times_out(server, tmp_path):
    server.script = ["stall"] * MAX_ATTEMPTS
    with pytest.raises(SourceError, match="timed out"):
        download_files(server.url, tmp_path, timeout_seconds=0.05)


def test_error_message_omits_password_and_token(server, tmp_path):
    server.script = [404]
    with pytest.raises(SourceError) as error_info:
        download_files(server.url.replace("//", "//me:secret@") + "?token=secret", tmp_path)
    assert "secret" not in str(error_info.value)
    assert server.requests == [f"{URL_PATH}{FILE_NAMES[0]}?token=secret"]


def test_invalid_url_is_rejected_before_any_request(server, tmp_path):
    for url in (server.url.replace("http", "ftp"), server.url + "neighbourhoods.csv", "http://"):
        with pytest.raises(SourceError, match="address"):
            download_files(url, tmp_path)
    assert not server.requests


def test_version_check_detects_update_without_downloading(server, tmp_path):
    version = fetch_source_version(server.url, tmp_path)
    directory = download_files(server.url, tmp_path)
    assert fetch_source_version(server.url, tmp_path) == version
    server.files |= {FILE_NAMES[1]: gzip.compress(b"newer"), "calendar.csv.gz": CONTENT}
    assert fetch_source_version(server.url, tmp_path) != version
    assert len(server.requests) == 2
    assert read_files(download_files(server.url, tmp_path)) == server.files
    assert len(server.requests) == 4
    del server.files["calendar.csv.gz"]
    assert read_files(download_files(server.url, tmp_path)) == read_files(directory) == server.files


@pytest.mark.parametrize("head_status", [400, 401, 403, 404, 405, 500, 501, "disconnect"])
def test_version_check_falls_back_to_get_when_head_fails(server, tmp_path, head_status):
    server.files["calendar.csv.gz"] = CONTENT
    version = fetch_source_version(server.url, tmp_path)
    server.head_status = head_status
    assert fetch_source_version(server.url, tmp_path) == version
    assert read_files(download_files(server.url, tmp_path)) == server.files


def test_partial_update_does_not_replace_local_copy(server, tmp_path):
    directory = download_files(server.url, tmp_path)
    server.files = dict.fromkeys(FILE_NAMES, gzip.compress(b"newer"))
    server.script = ["complete", 404]
    with pytest.raises(SourceError, match="404"):
        download_files(server.url, tmp_path)
    assert read_files(directory) == dict.fromkeys(FILE_NAMES, CONTENT)


@pytest.mark.parametrize("name", ["reviews.csv.gz", "calendar.csv.gz"])
@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        *((status, str(status)) for status in (400, 401, 403, 429, 503, 522)),
        ("page", "HTML page"),
        ("disconnect", "disconnected"),
    ],
)
def test_failed_request_raises_and_keeps_local_copy(server, tmp_path, name, failure, cause):
    server.files["calendar.csv.gz"] = CONTENT
    directory = download_files(server.url, tmp_path)
    version = fetch_source_version(server.url, tmp_path)
    server.failures[name] = [failure] * 99
    for request in (download_files, fetch_source_version):
        with pytest.raises(SourceError, match=rf"(?s){name}.*{cause}.*--data {directory}"):
            request(server.url, tmp_path)
    assert read_files(directory) == server.files
    server.failures.clear()
    assert fetch_source_version(server.url, tmp_path) == version


def test_unreachable_server_raises_and_keeps_local_copy(server, tmp_path):
    directory = download_files(server.url, tmp_path)
    server.shutdown()
    server.server_close()
    with pytest.raises(SourceError, match="refused"):
        fetch_source_version(server.url, tmp_path)
    assert read_files(directory) == server.files


def test_missing_token_error_mentions_revue_data(server, tmp_path):
    download_files(server.url + "?token=secret", tmp_path)
    server.failures = {name: [403] * 99 for name in FILE_NAMES}
    with pytest.raises(SourceError, match=r"403.*REVUE_DATA"):
        fetch_source_version(server.url, tmp_path)


@pytest.mark.parametrize("failure", [401, 503, 522, "disconnect"])
def test_first_download_does_not_skip_failing_optional_file(server, tmp_path, failure):
    server.failures["calendar.csv.gz"] = [failure] * 99
    with pytest.raises(SourceError, match=r"calendar\.csv\.gz"):
        download_files(server.url, tmp_path)


@pytest.mark.parametrize("missing_status", [403, 404, 410, "page"])
def test_optional_files_that_never_existed_are_skipped(server, tmp_path, missing_status):
    server.missing_status = missing_status
    for _ in range(2):
        assert read_files(download_files(server.url, tmp_path)) == server.files


@pytest.mark.parametrize("failure", [429, 503, 522, "disconnect"])
def test_transient_failure_of_version_request_is_retried(server, tmp_path, failure):
    download_files(server.url, tmp_path)
    server.files |= {FILE_NAMES[1]: gzip.compress(b"newer"), "calendar.csv.gz": CONTENT}
    server.failures = {name: [failure] * 3 for name in server.files}
    assert read_files(download_files(server.url, tmp_path)) == server.files


def test_gzip_file_with_html_content_type_is_updated(server, tmp_path):
    server.content_type = "text/html"
    download_files(server.url, tmp_path)
    server.files[FILE_NAMES[1]] = gzip.compress(b"newer")
    assert read_files(download_files(server.url, tmp_path)) == server.files


@pytest.mark.parametrize("segment", ["a%2Fb", "a%3Fb", "a%23b", "a%2520b", "a%2Bb", "s%E3o"])
def test_percent_encoded_paths_are_sent_unchanged(server, tmp_path, segment):
    download_files(f"{server.url}{segment}/{FILE_NAMES[0]}?key=a%2Fb", tmp_path)
    assert server.head_paths[0].endswith(f"/data/{segment}/{FILE_NAMES[0]}?key=a%2Fb")


def test_credentials_are_not_stored_and_can_come_from_netrc(server, tmp_path):
    url = server.url.replace("//", "//me:secret@") + "?token=secret"
    directory = download_files(url, tmp_path)
    assert not any(b"secret" in path.read_bytes() for path in directory.iterdir())
    (tmp_path / ".netrc").touch(mode=0o600)
    (tmp_path / ".netrc").write_text("machine 127.0.0.1 login me password secret")
    assert download_files(redact_url(url), tmp_path) == directory
    assert set(server.authorization_headers) == {"Basic bWU6c2VjcmV0"}
    assert len(server.requests) == 2


@pytest.mark.parametrize("login", ["", "token@", "me:p@ss@", "me:pa/ss@", "me:pa?s#s@"])
def test_redact_url_removes_credentials(login):
    url = f"https://{login}example.org:8443/dump/?key=a@b#c"
    assert redact_url(url) == "https://example.org:8443/dump/"


def test_local_copy_without_marker_is_updated(server, tmp_path):
    (download_files(server.url, tmp_path) / MARKER_FILE).unlink()
    server.files[FILE_NAMES[1]] = gzip.compress(b"newer")
    assert read_files(download_files(server.url, tmp_path)) == server.files


def test_erasure_rewrites_format_1_downloads_but_not_user_directories(tmp_path, caplog):
    download_names = [
        "albany-2025-10-05-3fa9c1d2e7",
        "3fa9c1d2e7",
        "-2025-10-05-3fa9c1d2e7",
        "albany-2025-10-05-7139402856",
    ]
    user_names = [
        "my-1",
        "export-2025100512",
        "export-1739402856",
        "my-copy3fa9c1d2e7",
        "noted-3fa9c1d2e7",
    ]
    lake = Lake(tmp_path)
    lake.create()
    reviews = b"listing_id,reviewer_id,date\n1,777,2024-01-02\n1,888,2024-01-03\n"
    for name in download_names + user_names:
        (lake.downloads / name).mkdir(parents=True)
        (lake.downloads / name / FILE_NAMES[0]).write_bytes(CONTENT)
        (lake.downloads / name / FILE_NAMES[1]).write_bytes(gzip.compress(reviews))
    (lake.downloads / "noted-3fa9c1d2e7" / "notes.txt").touch()
    (lake.downloads / "link-3fa9c1d2e7").symlink_to("my-1")

    def find_directories_by_guest(guest):
        files = [lake.downloads / name / FILE_NAMES[1] for name in download_names + user_names]
        return [file.parent.name for file in files if guest in gzip.decompress(file.read_bytes())]

    erase_guests(tmp_path, [777])
    assert find_directories_by_guest(b"777") == user_names
    assert find_directories_by_guest(b"888") == download_names + user_names
    assert "export-2025100512 is left as it is" in caplog.text
    erase_guests(tmp_path, [888])
    assert find_directories_by_guest(b"888") == user_names
