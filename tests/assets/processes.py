"""Run commands in subprocesses."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.assets.lake_helpers import build_environment

BIN_DIRECTORY = Path(sys.executable).parent
TIMEOUT_SECONDS = 180


@contextmanager
def start_process(lake, program, *arguments):
    """Start `program` on `lake`. Kill it and its descendants if it is still running on exit."""
    command = [BIN_DIRECTORY / program, *map(str, arguments)]
    process = psutil.Popen(command, env=build_environment(lake), stderr=subprocess.PIPE, text=True)
    try:
        yield process
    finally:
        if process.poll() is None:
            for descendant in [process, *process.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    descendant.kill()
        process.wait()
        process.stderr.close()


def read_until(process, text):
    assert any(text in line for line in process.stderr), (
        f"The process exited without printing {text!r}"
    )


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.5)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
