"""Lakes written by released versions must load, serve, train and roll back in this version."""

import json
import tarfile
from itertools import batched
from pathlib import Path

import pytest

from revue_core import Recommender, Settings
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.erasure.erased_guests import ErasedGuests
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from revue_core.lake.layout import Lake
from revue_core.lake.run_config import RunConfig
from revue_core.releases.loading import (
    get_release_directory,
    list_releases,
    locate_release,
    read_live_name,
    read_release_settings,
)
from revue_core.releases.manifest import read_manifest
from tests.assets.lake_helpers import read_last_metadata, run_cli
from tests.formats.write_lake import collect_query_results
from tests.releases.guest_data import find_tables_with_guest


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("format_*.tar.xz")), ids=lambda path: path.name
)
def archive_directory(request, tmp_path):
    """The extracted archive: a lake, its snapshot, its settings and its recorded query results."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def read_recorded_results(archive_directory):
    return json.loads((archive_directory / "answers.json").read_text())


def assert_recorded_results(path, expected):
    """Compare the results of the release at `path` with `expected`, recorded by its version.

    In the reference releases of formats 1 and 2, 123 of 150 listings share a tower vector, so
    the top 100 candidates depend on that version's tie-breaking. For those releases, the ranker
    must only reproduce the order of each recorded list.
    """
    actual = collect_query_results(path)
    recommender = Recommender.open(path)
    format_version = read_manifest(locate_release(path)).format_version
    if format_version > 2 or recommender.model.towers.settings.guest != "id":
        assert actual == expected
        return
    for query_kind in ("filtered", "similar", "search"):
        assert actual[query_kind] == expected[query_kind]
    guest_ids = recommender.guests(min_stays=2)[:50]
    recorded_lists = batched(expected["recommend"], 10, strict=True)
    for guest_id, recorded_ids in zip(guest_ids, recorded_lists, strict=False):
        reranked = recommender.rerank(guest_id, sorted(recorded_ids))
        assert tuple(reranked["listing_id"]) == recorded_ids


def test_each_release_returns_its_recorded_results(archive_directory):
    assert list_releases(archive_directory / "lake") == list(
        read_recorded_results(archive_directory)
    )
    for name, expected in read_recorded_results(archive_directory).items():
        assert_recorded_results(get_release_directory(archive_directory / "lake", name), expected)


def test_every_stored_setting_and_asset_loads(archive_directory):
    """Loading rejects a missing key, so this fails when a new key has no migration."""
    lake = archive_directory / "lake"
    for name in read_recorded_results(archive_directory):
        assert read_release_settings(get_release_directory(lake, name), Settings).towers
    store = AssetStore(lake / "assets")
    for asset in (directory.name for directory in store.list_asset_directories()):
        record = store.require_record(asset)
        if record.format_version > 1:
            assert store.load(asset) is not None


def test_erasure_removes_one_guest_and_keeps_results_of_others(archive_directory):
    lake = archive_directory / "lake"
    guest, *other_guests = Recommender.open(lake).guests(min_stays=2)[:30]
    releases = [
        get_release_directory(lake, name) for name in read_recorded_results(archive_directory)
    ]
    results_before = [Recommender.open(release).recommend(other_guests) for release in releases]
    is_erased = ErasedGuests().add_guests([guest]).compute_mask
    revised_names = erase_guests_from_releases(lake, is_erased)
    assert sorted(revised_names) == list(read_recorded_results(archive_directory))
    assert not find_tables_with_guest(lake / "releases", guest)
    for release, expected in zip(releases, results_before, strict=True):
        actual = Recommender.open(release).recommend(other_guests)
        assert len(actual.join(expected, on=["guest_id", "listing_id"])) > 0.95 * len(expected)


def test_run_reuses_text_cache_and_rollback_restores_old_releases(archive_directory):
    lake = archive_directory / "lake"
    options = (
        "--data",
        archive_directory / "dump",
        "--config",
        archive_directory / "default.yaml",
        "--set",
        "ranker.seed=1",
    )
    assert run_cli(lake, "run", *options) == 0
    assert read_live_name(lake) not in read_recorded_results(archive_directory)
    embedding_metadata = read_last_metadata(lake)["listing_text_embeddings"]
    assert embedding_metadata["new_texts"] == 0 < embedding_metadata["cached_texts"]
    for name, expected in read_recorded_results(archive_directory).items():
        assert run_cli(lake, "rollback", name) == 0
        assert_recorded_results(lake, expected)


def test_renamed_settings_keep_their_stored_values(archive_directory):
    lake = Lake(archive_directory / "lake")
    reference_release = get_release_directory(
        lake.directory, next(iter(read_recorded_results(archive_directory)))
    )
    assert not read_release_settings(reference_release, Settings).towers.staged_training
    assert Recommender.open(reference_release).model.settings.towers.fourier_frequencies == 0
    provenance = AssetStore(lake.assets).require_record("ranker").provenance
    assert provenance.settings["ranker"]["staged_training"]
    lake.options.write_text(json.dumps({"changes": {"towers.position_waves": 6}}))
    assert RunConfig(lake).settings.towers.fourier_frequencies == 6
