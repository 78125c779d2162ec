"""SeaweedFS as a real S3 server, on free loopback ports."""

import json
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.server.server_process import wait_until

ACCESS_KEY = "test-key"
SECRET_KEY = "test-secret"
PORT_OPTIONS = [
    f"{service}.port{suffix}"
    for service in ("s3", "master", "volume", "filer")
    for suffix in ("", ".grpc")
]


def find_free_ports(count):
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in sockets]


@contextmanager
def run_s3_server():
    """Yield environment variables that make an S3 client use this server, and no other host."""
    ports = find_free_ports(len(PORT_OPTIONS))
    with TemporaryDirectory() as directory:
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        Path(directory, "s3.json").write_text(json.dumps({"identities": [user]}))
        options = dict(zip(PORT_OPTIONS, ports, strict=True)) | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": directory,
            "filer.localSocket": f"{directory}/filer.sock",
            "master.peers": "none",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 64,
            "s3": "true",
            "s3.config": f"{directory}/s3.json",
            "s3.localSocket": f"{directory}/s3.sock",
            "s3.port.iceberg": 0,
            "volume.max": 50,
        }
        command = ["weed", "server", *(f"-{name}={value}" for name, value in options.items())]
        log_path = Path(directory, "log")
        with (
            log_path.open("w") as log,
            subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as process,
        ):

            def is_listening():
                assert process.poll() is None, log_path.read_text()
                with socket.socket() as client:
                    return client.connect_ex(("127.0.0.1", ports[0])) == 0

            try:
                wait_until(is_listening)
                yield {
                    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports[0]}",
                    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
                    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
                    "AWS_DEFAULT_REGION": "us-east-1",
                    "AWS_EC2_METADATA_DISABLED": "true",
                    "AWS_CONFIG_FILE": f"{directory}/none",
                    "AWS_SHARED_CREDENTIALS_FILE": f"{directory}/none",
                    "NO_PROXY": "127.0.0.1",
                    "no_proxy": "127.0.0.1",
                }
            finally:
                process.kill()
