import json
from datetime import date

import polars as pl
import pytest

from revue_core.data.demo import MARKER_FILE
from revue_core.lake.layout import Lake
from revue_core.lake.run_config import RunConfig
from revue_core.lake.run_options import (
    RunOptions,
    list_trials,
    merge_stored_options,
    persist_options,
    read_options,
)
from revue_core.lake.stored_history import load_history
from revue_core.releases.loading import locate_release, read_live_name
from revue_core.retrieval import tower_training
from tests.assets.lake_helpers import (
    list_last_computed,
    list_runs,
    materialize,
    run_cli,
    write_changed_source,
)


def test_a_trial_changes_nothing_until_it_is_promoted(lake, monkeypatch, capsys):
    live_name, export = read_live_name(lake), (lake / "recommendations.parquet").read_bytes()
    with monkeypatch.context() as patch:
        # The backtest reuses its towers too, so any call fails the run.
        patch.setattr(tower_training, "train_towers", None)
        assert run_cli(lake, "run", "--trial", "strict", "--set", "ranker.linear_penalty=500") == 0
    assert list_last_computed(lake) == ["ranker", "evaluation"]
    assert run_cli(lake, "run") == 0 and len(list_runs(lake)) == 2
    assert read_live_name(lake) == live_name
    assert (lake / "recommendations.parquet").read_bytes() == export

    capsys.readouterr()
    assert run_cli(lake, "compare", "live", "strict") == 0
    assert "ranker.linear_penalty" in capsys.readouterr().out

    assert run_cli(lake, "promote", "strict") == 0
    assert list_last_computed(lake) == ["release", "recommendations", "experiment_report"]
    release_settings = json.loads((locate_release(lake) / "settings.json").read_text())
    assert release_settings["ranker"]["linear_penalty"] == 500
    assert run_cli(lake, "run") == 0 and len(list_runs(lake)) == 3
    capsys.readouterr()
    assert run_cli(lake, "releases") == 0
    assert "ranker.linear_penalty" in capsys.readouterr().out.splitlines()[-1]


def test_launchpad_trial_publishes_nothing_and_stores_its_overrides(lake):
    live_name = read_live_name(lake)
    config = {
        "resources": {"lake": {"config": {"trial": "seed", "reuse_fresh": True}}},
        "ops": {"ranker": {"config": {"ranker": {"seed": 3}}}},
    }
    assert materialize(lake, "ranker*", config) == 0
    assert read_live_name(lake) == live_name and list_trials(Lake(lake)) == ["seed"]
    assert read_options(Lake(lake, trial="seed").trial_options).changes == {"ranker.seed": 3}
    assert not read_options(Lake(lake).options).changes

    assert run_cli(lake, "run", "--set", "export.k=3") == 0
    config = {"resources": {"lake": {"config": {"promote": "seed", "reuse_fresh": True}}}}
    assert materialize(lake, "release*", config) == 0
    assert read_live_name(lake) != live_name
    assert read_options(Lake(lake).options).changes == {"export.k": 3, "ranker.seed": 3}


def get_promoted_settings(root):
    return RunConfig(Lake(root), promoted_trial="trial").settings


def store_options(lake, **options):
    persist_options(lake, merge_stored_options(lake, RunOptions(**options)))


@pytest.mark.parametrize("has_config", [False, True])
def test_promotion_keeps_the_settings_changed_since_the_trial(tmp_path, has_config):
    (tmp_path / "trial.yaml").write_text("towers: {seed: 4}")
    config = str(tmp_path / "trial.yaml") if has_config else None
    old_changes = {"export.k": 3, "ranker.seed": 1, "releases.keep": 9}
    store_options(Lake(tmp_path), changes=old_changes)
    store_options(Lake(tmp_path, trial="trial"), config=config, changes={"ranker.seed": 1})
    new_changes = {
        "export.k": 5,
        "ranker.seed": 2,
        "ranker.epochs": 7,
        "releases.publish_to": "s3://b",
    }
    store_options(Lake(tmp_path), changes=new_changes)

    settings = get_promoted_settings(tmp_path)
    assert (settings.releases.publish_to, settings.releases.keep) == ("s3://b", 9)
    assert (settings.export.k, settings.ranker.epochs, settings.ranker.seed) == (5, 7, 1)
    assert (settings.towers.seed == 4) == has_config


def test_promotion_keeps_a_settings_file_set_since_the_trial(tmp_path):
    store_options(Lake(tmp_path), changes={"export.k": 3})
    store_options(Lake(tmp_path, trial="trial"), changes={"ranker.seed": 1})
    (tmp_path / "new.yaml").write_text("export: {k: 5}")
    store_options(Lake(tmp_path), config=str(tmp_path / "new.yaml"))
    settings = get_promoted_settings(tmp_path)
    assert (settings.export.k, settings.ranker.seed) == (5, 1)


@pytest.mark.parametrize("preset", [None, "reference"])
def test_a_trial_without_a_baseline_overrides_only_model_settings(tmp_path, preset):
    changes = {"ranker.seed": 1, "export.k": 3, "releases.publish_to": "s3://old"}
    file = Lake(tmp_path, trial="trial").trial_options
    file.parent.mkdir(parents=True)
    file.write_text(json.dumps({"preset": preset, "changes": changes}))
    new_changes = {"ranker.seed": 2, "export.k": 5, "releases.publish_to": "s3://new"}
    store_options(Lake(tmp_path), changes=new_changes)
    settings = get_promoted_settings(tmp_path)
    assert (settings.ranker.seed, settings.export.k) == (1, 5)
    assert settings.releases.publish_to == "s3://new"


def test_invalid_settings_trials_and_markets_are_named_in_the_error(lake, capsys):
    for arguments, cause in [
        (["run", "--set", "ranker.epoks=2"], "ranker.epochs"),
        (["run", "--set", "ranker.epochs"], "GROUP.NAME=VALUE"),
        (["run", "--set", "export.where.max_per_host=0"], "export.where"),
        (["run", "--trial", "../out"], "cannot be a name"),
        (["promote", "none"], "no finished trial"),
        (["rollback", "--market", "mars"], "no market"),
    ]:
        assert run_cli(lake, *arguments) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.slow
def test_promotion_keeps_stays_added_to_the_history_since_the_trial(lake, small_source, tmp_path):
    assert run_cli(lake, "run", "--trial", "seed", "--set", "ranker.seed=1") == 0
    backfill = write_changed_source(
        small_source,
        tmp_path / "backfill",
        reviews=lambda rows: pl.concat(
            [rows, rows.head(1).with_columns(id=pl.lit("1"), date=pl.lit("2015-01-01"))]
        ),
    )
    (backfill / MARKER_FILE).touch()
    assert run_cli(lake, "run", "--data", backfill) == 0
    assert run_cli(lake, "run", "--data", small_source) == 0
    assert run_cli(lake, "promote", "seed") == 0
    assert load_history(Lake(lake), synthetic=True).reviews["date"].min() == date(2015, 1, 1)
