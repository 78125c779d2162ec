"""Run `revue serve` in its own process, on a free loopback port."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from tempfile import NamedTemporaryFile

import httpx
import psutil

# Importing Dagster fails in this script, since no query command may depend on it.
CLI_SCRIPT = (
    "import sys; sys.modules['dagster'] = None; from revue_assets.cli import main; exit(main())"
)
MAX_POLLS = 2400
POLL_INTERVAL_SECONDS = 0.05


def wait_until(condition):
    """Poll `condition()` and return its first truthy value, or raise `TimeoutError`."""
    for _ in range(MAX_POLLS):
        if value := condition():
            return value
        time.sleep(POLL_INTERVAL_SECONDS)
    raise TimeoutError


@contextmanager
def start_server(lake, *options, token=""):
    """Start a server and yield an HTTP client for it.

    `client.process` is the server process, and `client.read_log()` returns its output so far.
    """
    command = [sys.executable, "-c", CLI_SCRIPT, "serve", "--lake", lake, "--port", "0", *options]
    environment = os.environ | {"REVUE_TOKEN": token}
    with (
        NamedTemporaryFile() as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as process,
    ):

        def read_log():
            return os.pread(output.fileno(), 2**30, 0).decode()

        def find_url():
            assert process.poll() is None, read_log()
            return re.search(r"http://127\.0\.0\.1:\d+", read_log())

        try:
            url = wait_until(find_url)[0]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                client.read_log = read_log
                client.process = process
                yield client
        finally:
            process.terminate()
            process.wait()
        assert "Traceback" not in read_log()


def wait_for_workers(client, count):
    """Wait until `count` workers have started, and return those that are still running."""

    def find_worker_pids():
        pids = [int(pid) for pid in re.findall(r"Worker (\d+) serves", client.read_log())]
        return pids if len(pids) >= count else None

    return [psutil.Process(pid) for pid in wait_until(find_worker_pids) if psutil.pid_exists(pid)]
