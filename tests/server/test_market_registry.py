"""Loading, switching, evicting and freeing releases."""

import mmap
import shutil
import weakref

import psutil
import pytest
from starlette.testclient import TestClient

from revue_core import Recommender, RevueError, Settings
from revue_core.lake.erasure.erased_guests import ErasedGuests
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from revue_core.releases.loading import get_release_directory
from revue_core.releases.publishing import publish_release
from revue_core.server import market_registry, shared_memory
from revue_core.server.app import create_app
from revue_core.server.market_registry import MarketRegistry
from revue_core.server.settings import ServerSettings
from tests.server.open_files import list_open_arrays
from tests.server.server_process import wait_until


def test_a_corrupt_release_does_not_replace_the_loaded_one(tmp_path, demo_model, caplog):
    first = publish_release(tmp_path, demo_model, Settings()).name
    registry = MarketRegistry(ServerSettings(lake=tmp_path))
    registry.preload_release()
    follower = registry.followers[None]
    second = publish_release(tmp_path, demo_model, Settings(), report="second").name
    (get_release_directory(tmp_path, second) / "report.html").unlink()
    registry.poll_lake()
    registry.poll_lake()
    assert (follower.release.manifest.name, follower.rejected_version) == (first, second)
    assert caplog.text.count("is corrupt") == 1

    third = publish_release(tmp_path, demo_model, Settings(), report="third").name
    registry.poll_lake()
    assert (follower.release.manifest.name, follower.rejected_version) == (third, None)


def test_a_release_from_before_an_erasure_is_not_a_fallback_for_a_corrupt_one(tmp_path, demo_model):
    name = publish_release(tmp_path, demo_model, Settings(), report="a report").name
    registry = MarketRegistry(ServerSettings(lake=tmp_path))
    registry.preload_release()
    erased_guests = ErasedGuests().add_guests(demo_model.stays["guest_id"].head(1))
    erase_guests_from_releases(tmp_path, erased_guests.compute_mask)
    next(get_release_directory(tmp_path, name).rglob("stays.parquet")).unlink()
    registry.poll_lake()
    assert registry.get_loaded_release(None) is None
    with pytest.raises(RevueError, match="corrupt"):
        registry.load_release(None)


@pytest.mark.usefixtures("disabled_garbage_collector")
def test_markets_load_lazily_and_the_least_recently_used_is_evicted(
    agency_lake, tmp_path, monkeypatch
):
    resident_datasets = weakref.WeakSet()

    def create_recommender(model, release_name):
        resident_datasets.add(model.city)
        return Recommender(model, release_name)

    monkeypatch.setattr(market_registry, "Recommender", create_recommender)
    monkeypatch.setattr(market_registry, "get_resident_bytes", lambda: 100 * len(resident_datasets))
    for name in ("a", "b", "c"):
        shutil.copytree(agency_lake, tmp_path / "markets" / name)
    registry = MarketRegistry(ServerSettings(lake=tmp_path, max_memory=250))
    registry.preload_release()
    assert not registry.followers
    for name in ("a", "b", "a", "c"):
        registry.load_release(name)
    assert set(registry.followers) == {"a", "c"}
    assert len({id(dataset.features.encoder) for dataset in resident_datasets}) == 1


@pytest.mark.usefixtures("disabled_garbage_collector")
def test_a_replaced_release_is_freed_without_garbage_collection(demo_model, tmp_path):
    publish_release(tmp_path, demo_model, Settings())
    registry = MarketRegistry(ServerSettings(lake=tmp_path))
    dataset_reference = weakref.ref(registry.load_release(None).recommender.model.city)
    publish_release(tmp_path, demo_model, Settings(), report="another")
    registry.poll_lake()
    assert dataset_reference() is None


@pytest.mark.usefixtures("disabled_garbage_collector")
def test_no_request_keeps_a_replaced_release_in_memory(demo_model, tmp_path):
    guests = demo_model.stays["guest_id"].unique().sort().head(20).cast(str).to_list()
    listing = str(demo_model.stays["listing_id"][0])
    requests = [
        ("/recommend", {"guests": guests[:1], "explain": True}, 200),
        ("/recommend", {"guests": guests, "where": {"amenities": ["Wifi"]}}, 200),
        ("/recommend-for-stays", {"listings": [listing]}, 200),
        ("/similar", {"listing": listing, "explain": True}, 200),
        ("/search", {"text": "quiet garden", "guest": guests[0]}, 200),
        ("/rerank", {"guest": guests[0], "listings": [listing]}, 200),
        ("/audience", {"listing": listing}, 200),
        ("/return-chances", {"guests": guests, "horizon_days": 77}, 200),
        ("/similar", {"listing": "0"}, 422),
        ("/recommend", {"guests": guests, "where": {"columns": {"brand": "a"}}}, 422),
        ("/audience", {"listing": "0"}, 422),
    ]
    publish_release(tmp_path, demo_model, Settings())
    settings = ServerSettings(lake=tmp_path)
    registry = MarketRegistry(settings)
    dataset_reference = weakref.ref(registry.load_release(None).recommender.model.city)
    with TestClient(create_app(registry, settings), base_url="http://localhost") as client:
        for path, body, expected_status in requests:
            assert client.post(path, json=body).status_code == expected_status, path
        assert client.get("/city").status_code == 200
        name = publish_release(tmp_path, demo_model, Settings(), report="another").name
        wait_until(lambda: client.get("/health").json()["release"] == name)
        wait_until(lambda: dataset_reference() is None)


def test_workers_map_the_same_files_and_return_unchanged_results(
    agency_lake, agency, tmp_path, monkeypatch
):
    monkeypatch.setattr(shared_memory, "MIN_SHARED_BYTES", 2000)
    settings = ServerSettings(lake=agency_lake, shared_directory=tmp_path)
    first = MarketRegistry(settings).load_release(None).recommender
    files_of_first = list_open_arrays(psutil.Process(), tmp_path)
    second = MarketRegistry(settings).load_release(None).recommender
    files_of_both = list_open_arrays(psutil.Process(), tmp_path)
    assert files_of_both.keys() <= files_of_first.keys()
    assert isinstance(second.model.index.vectors.base, mmap.mmap)
    dates = second.model.stays["date"].to_physical().to_numpy()
    assert any(file.read_bytes() == dates.tobytes() for file in files_of_both.values())

    guests = agency.guests(min_stays=2).head(20)
    assert first.recommend(guests, explain=True).equals(agency.recommend(guests, explain=True))
    assert first.search("quiet garden").equals(agency.search("quiet garden"))
