"""No guest's data stays in the temporary files of a server, killed or running."""

import signal
import subprocess
import sys

import psutil
import pytest

from revue_core import Settings
from revue_core.lake.erasure.erased_guests import ErasedGuests
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from revue_core.releases.publishing import publish_release
from revue_core.server import shared_memory
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.settings import ServerSettings
from tests.server.open_files import list_open_arrays
from tests.server.server_process import start_server, wait_for_workers, wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

KILLED_DOWNLOAD_SCRIPT = """
import os, sys
from revue_core.releases import loading
loading.verify_release = lambda *paths: os.kill(os.getpid(), 9)
loading.read_release(sys.argv[1])
"""


def list_data_files(directory):
    """Return the non-empty regular files under `directory`, except Prometheus's counters."""
    files = (path for path in directory.rglob("*") if not path.is_symlink() and path.is_file())
    return [path for path in files if path.stat().st_size and path.suffix != ".db"]


def test_workers_share_arrays_that_do_not_outlive_them(served_lake, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with start_server(served_lake, "--workers", "2") as client:
        killed_worker, survivor = wait_for_workers(client, 2)
        inodes = list_open_arrays(killed_worker, tmp_path).keys()
        assert inodes
        killed_worker.kill()
        workers = wait_for_workers(client, 3)
        assert [list_open_arrays(worker, tmp_path).keys() for worker in workers] == [inodes] * 2
        client.process.kill()
        workers[1].kill()
        # The worker that was not killed exits with its supervisor.
        wait_until(lambda: not survivor.is_running() or survivor.status() == psutil.STATUS_ZOMBIE)
    assert list_data_files(tmp_path) == []


@pytest.mark.usefixtures("disabled_garbage_collector")
def test_a_running_server_drops_the_arrays_of_an_erased_guest(demo_model, tmp_path, monkeypatch):
    monkeypatch.setattr(shared_memory, "MIN_SHARED_BYTES", 2000)
    lake = tmp_path / "lake"
    shared_directory = tmp_path / "shared"
    publish_release(lake, demo_model, Settings())
    guest_ids = demo_model.stays["guest_id"]

    def is_guest_in_files():
        files = list(list_open_arrays(psutil.Process(), shared_directory).values())
        files += list_data_files(shared_directory)
        return any(file.read_bytes() == guest_ids.to_numpy().tobytes() for file in files)

    registry = MarketRegistry(ServerSettings(lake=lake, shared_directory=shared_directory))
    registry.preload_release()
    assert is_guest_in_files()
    erase_guests_from_releases(lake, ErasedGuests().add_guests(guest_ids.head(1)).compute_mask)
    registry.poll_lake()
    assert not is_guest_in_files()


def test_a_killed_download_of_a_release_leaves_no_data(served_lake, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-c", KILLED_DOWNLOAD_SCRIPT, f"local://{served_lake}"]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert list_data_files(tmp_path) == []
