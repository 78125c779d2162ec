import json

from revue_core.releases.loading import locate_release, read_live_name
from tests.assets.lake_helpers import (
    list_runs,
    materialize,
    query_release,
    read_last_failure,
    read_last_metadata,
    run_cli,
)


def test_inputs_built_on_other_towers_are_rejected_until_rebuilt(lake):
    live_name, expected = read_live_name(lake), query_release(lake)
    seed_config = {"ops": {"two_tower": {"config": {"towers": {"seed": 7}}}}}
    assert materialize(lake, "two_tower", seed_config) == 0
    tower_settings = read_last_metadata(lake)["two_tower"]["settings"]["towers"]
    assert (tower_settings["seed"], tower_settings["min_steps"]) == (7, 10)

    assert materialize(lake, "ranker") == 1
    assert "was built on another version of two_tower" in read_last_failure(lake)
    assert read_live_name(lake) == live_name and query_release(lake) == expected

    # The launchpad override applied to one run, so the stored seed applies again.
    assert run_cli(lake, "run") == 0
    assert read_last_metadata(lake)["two_tower"]["settings"]["towers"]["seed"] == 0


def test_a_release_records_the_launchpad_overrides_of_upstream_assets(lake):
    config = {"ops": {"ranker": {"config": {"ranker": {"seed": 7}}}}}
    assert materialize(lake, "ranker,evaluation", config) == 0
    assert materialize(lake, "release") == 0
    assert json.loads((locate_release(lake) / "settings.json").read_text())["ranker"]["seed"] == 7


def test_full_dagster_run_leaves_nothing_stale(tmp_path, small_source, quick_settings, monkeypatch):
    lake = tmp_path / "lake"
    assert not list_runs(lake)
    monkeypatch.setenv("REVUE_DATA", str(small_source))
    config = {"resources": {"lake": {"config": {"config": str(quick_settings)}}}}
    assert materialize(lake, "*", config) == 0
    monkeypatch.delenv("REVUE_DATA")
    assert run_cli(lake, "run") == 0
    assert len(list_runs(lake)) == 1 and query_release(lake)
