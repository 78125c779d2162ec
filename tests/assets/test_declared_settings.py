import shutil

import revue_assets
from revue_assets.assets import listing_assets
from revue_assets.automation.staleness import read_external_inputs
from revue_assets.resources import LakeResource
from revue_core import Recommender, train
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.run_config import RunConfig
from revue_core.lake.run_options import RunOptions
from revue_core.settings_file import load_settings
from tests.assets.lake_helpers import list_last_computed, materialize, run_cli


def test_track_record_depends_on_evaluation_settings(lake):
    assert run_cli(lake, "run", "--set", "evaluation.max_trips=50") == 0
    assert "track_record" in list_last_computed(lake)


def test_history_of_several_snapshots_follows_gate_settings(lake, small_source, tmp_path, capsys):
    for name in ("2025-01-01", "2025-06-01"):
        shutil.copytree(small_source, tmp_path / "snapshots" / name)
    assert run_cli(lake, "run", "--data", tmp_path / "snapshots") == 0
    capsys.readouterr()
    assert run_cli(lake, "run", "--set", "gate.min_kept_stays=0.5") == 0
    assert "history is out of date" in capsys.readouterr().err


def test_same_size_edit_of_an_older_snapshot_changes_the_history_inputs(lake, tmp_path):
    for name in ("2025-01-01", "2025-06-01"):
        (snapshot := tmp_path / "snapshots" / name).mkdir(parents=True)
        (snapshot / "listings.csv").write_text("id,price\n1,10\n")
        (snapshot / "reviews.csv").write_text("listing_id,reviewer_id,date\n1,7,2024-01-01\n")
    run = MarketRun(RunConfig(Lake(lake), RunOptions(data=str(tmp_path / "snapshots"))))
    original_inputs = read_external_inputs("history", run)
    (tmp_path / "snapshots/2025-01-01/listings.csv").write_text("id,price\n1,90\n")
    assert read_external_inputs("history", run) != original_inputs


def test_step_gets_only_the_settings_that_it_declares(lake, monkeypatch):
    groups, get_settings = [], LakeResource.settings.fget

    def record_groups(resource):
        groups.extend(vars(settings := get_settings(resource)))
        return settings

    monkeypatch.setattr(LakeResource, "settings", property(record_groups))
    assert materialize(lake, listing_assets.listing_features.key.to_user_string()) == 0
    assert groups == ["features"]


def test_train_and_the_asset_graph_are_equivalent(trained_lake, small_source, quick_settings):
    graph_recommender = Recommender.open(trained_lake)
    train_recommender = train(small_source, load_settings(file=quick_settings))
    guests = graph_recommender.guests()
    assert train_recommender.recommend(guests).equals(graph_recommender.recommend(guests))


def test_python_rollback_restores_the_previous_release(lake):
    first_release = Recommender.open(lake).release
    revue_assets.run(lake, set=["ranker.seed=2"])
    assert revue_assets.rollback(lake) == first_release == Recommender.open(lake).release
