"""A read-only S3 endpoint over a directory, which counts requests and can deny or delay them."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest
from s3fs import S3FileSystem


class S3Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        self.server.is_responsive.wait()
        url = urlsplit(self.path)
        path = self.server.root / unquote(url.path)[1:]
        query = dict(parse_qsl(url.query))
        if "list-type" in query and self.server.allows_listing:
            self.send_body(200, list_objects(path, query.get("prefix", ""), "delimiter" in query))
        elif "list-type" in query or not self.server.allows_reading:
            self.send_body(403, b"<Error><Code>AccessDenied</Code></Error>")
        elif path.is_file():
            first, _, last = self.headers.get("Range", "0-").removeprefix("bytes=").partition("-")
            self.send_body(200, path.read_bytes()[int(first) : int(last) + 1 if last else None])
        else:
            self.send_body(404, b"<Error><Code>NoSuchKey</Code></Error>")

    def do_HEAD(self):
        self.do_GET()

    def send_body(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def list_objects(bucket, prefix, has_delimiter):
    entries = set()
    for path in filter(lambda path: path.is_file(), bucket.rglob("*")):
        if (key := path.relative_to(bucket).as_posix()).startswith(prefix):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            entries.add(
                f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
                if slash and has_delimiter
                else f"<Contents><Key>{key}</Key><Size>{path.stat().st_size}</Size></Contents>"
            )
    return f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode()


@contextmanager
def serve_directory_as_s3(root):
    """Yield an S3 server on which each subdirectory of `root` is a bucket."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), S3Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.root = root
        server.request_count = 0
        server.is_responsive = threading.Event()
        server.allows_reading = server.allows_listing = True
        server.is_responsive.set()
        environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}",
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": str(root / "none"),
            "AWS_SHARED_CREDENTIALS_FILE": str(root / "none"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        for name, value in environment.items():
            patch.setenv(name, value)
        S3FileSystem.clear_instance_cache()
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        try:
            yield server
        finally:
            server.is_responsive.set()
            server.shutdown()
            S3FileSystem.clear_instance_cache()
