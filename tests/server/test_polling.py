"""A server that follows a mirror on S3. The tests call `poll_lake` instead of its thread."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.testclient import TestClient

from revue_core import Settings
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from revue_core.releases.mirroring import mirror_releases
from revue_core.releases.publishing import (
    publish_release,
    roll_back_release,
)
from revue_core.server import market_registry
from revue_core.server.app import create_app
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.settings import ServerSettings
from tests.server.directory_s3 import serve_directory_as_s3
from tests.server.server_process import wait_until

MIRROR_URL = "s3://bucket/copy"
MARKET_NAMES = ["lisbon", "porto"]


@pytest.fixture
def lake(tmp_path, served_lake):
    """One market is in the lake's root directory, and one under `markets/`."""
    lake = shutil.copytree(served_lake, tmp_path / "lake")
    (lake / "MARKET").write_text("lisbon")
    shutil.copytree(served_lake, lake / "markets/porto")
    return lake


@pytest.fixture
def mirror_directory(tmp_path, lake):
    directory = tmp_path / "s3/bucket/copy"
    mirror_releases(lake, str(directory))
    return directory


@pytest.fixture
def s3(mirror_directory):
    with serve_directory_as_s3(mirror_directory.parents[1]) as server:
        yield server


def create_test_client(loaded_names):
    settings = ServerSettings(lake=MIRROR_URL)
    registry = MarketRegistry(settings)
    for name in loaded_names:
        registry.load_release(name)
    return registry, TestClient(create_app(registry, settings), base_url="http://localhost")


def run_polls(registry, count):
    for _ in range(count):
        registry.poll_lake()


def test_one_request_per_market_and_poll_follows_every_change(
    lake, mirror_directory, s3, demo_model
):
    def get_version_after_two_polls():
        mirror_releases(lake, str(mirror_directory))
        run_polls(registry, 2)
        return registry.load_release("porto").manifest.version

    registry, _ = create_test_client(MARKET_NAMES)
    run_polls(registry, 1)
    s3.request_count = 0
    run_polls(registry, 20)
    assert s3.request_count / 20 <= 1.5 * len(MARKET_NAMES)

    porto = lake / "markets/porto"
    first_version = get_version_after_two_polls()
    second_version = publish_release(porto, demo_model, Settings(), report="second").name
    assert get_version_after_two_polls() == second_version
    roll_back_release(porto)
    assert get_version_after_two_polls() == first_version
    run_polls(registry, 1)
    erase_guests_from_releases(porto, lambda ids: ids == str(demo_model.stays["guest_id"][0]))
    assert get_version_after_two_polls() == f"{first_version}.1"

    shutil.move(mirror_directory / "markets/porto", mirror_directory / "markets/sintra")
    run_polls(registry, 1)
    assert (registry.names, list(registry.followers)) == (["lisbon", "sintra"], ["lisbon"])
    shutil.copytree(mirror_directory / "markets/sintra", mirror_directory / "markets/faro")
    run_polls(registry, 10)
    assert registry.names == ["faro", "lisbon", "sintra"]


@pytest.mark.parametrize(
    ("loaded_names", "allows_listing"), [([], False), (MARKET_NAMES, False), (MARKET_NAMES, True)]
)
def test_health_is_stale_while_s3_denies_requests(s3, loaded_names, allows_listing):
    registry, client = create_test_client(loaded_names)
    s3.allows_reading, s3.allows_listing = False, allows_listing
    run_polls(registry, 10)
    health = client.get("/health").json()
    assert health["status"] == "stale"
    assert "cannot be read" in health["error"]
    assert registry.names == MARKET_NAMES
    for name in MARKET_NAMES:
        response = client.post("/recommend", json={"market": name, "guests": ["1"]})
        assert response.status_code == (200 if loaded_names else 503)
    stale_lines = [line for line in client.get("/metrics").text.splitlines() if "stale{" in line]
    assert [line.split()[-1] for line in stale_lines] == ["1.0"] * len(loaded_names)

    s3.allows_reading = s3.allows_listing = True
    run_polls(registry, 1)
    assert client.get("/health").json()["status"] == "ok"


def test_a_lake_without_markets_reports_denied_and_timed_out_polls(
    mirror_directory, s3, monkeypatch
):
    def get_status():
        return client.get("/health").json()["status"]

    shutil.rmtree(mirror_directory / "markets")
    (mirror_directory / "MARKET").unlink()
    registry, client = create_test_client([None])
    s3.allows_reading = False
    run_polls(registry, 1)
    assert get_status() == "stale"
    s3.allows_reading = True
    run_polls(registry, 1)
    assert get_status() == "ok"

    monkeypatch.setattr(market_registry, "POLL_TIMEOUT_SECONDS", 0)
    s3.is_responsive.clear()
    with ThreadPoolExecutor() as executor:
        executor.submit(registry.poll_lake)
        try:
            wait_until(lambda: get_status() == "stale")
        finally:
            s3.is_responsive.set()
    assert get_status() == "ok"
