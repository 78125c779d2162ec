import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import dagster as dg
import pytest

from revue_assets.asset_names import ASSET_NAMES, REFRESH_ASSET
from revue_assets.automation.instance import open_instance
from revue_assets.definitions import build_definitions, defs
from revue_assets.launchpad import get_declared_groups, read_launchpad_changes
from revue_core.lake.layout import Lake
from revue_core.settings import PRESETS, Settings
from revue_core.settings_file import apply_overrides

CHAINS = [
    "raw_listings history clean_listings listing_text_embeddings listing_features two_tower",
    "raw_reviews history clean_reviews review_sentiment stays other_markets two_tower",
    "raw_listings raw_events two_tower",
    "raw_listings raw_calendar release",
    "stays track_record release",
    "two_tower listing_index ranking_triplets ranker_dataset ranker evaluation release",
    "release recommendations experiment_report",
    "history refreshed_release",
]
GRAPH = defs.resolve_asset_graph()
NODES = {key.to_user_string(): GRAPH.get(key) for key in GRAPH.materializable_asset_keys}


def test_the_graph_has_its_assets_and_edges():
    names = [*ASSET_NAMES, REFRESH_ASSET]
    assert set(NODES) == set(names) == {name for chain in CHAINS for name in chain.split()}
    for name, node in NODES.items():
        assert {key.path[0] for key in node.parent_keys} <= set(names[: names.index(name)])
    for chain in CHAINS:
        for parent, child in pairwise(chain.split()):
            assert dg.AssetKey(parent) in NODES[child].parent_keys


def test_every_asset_is_described():
    for node in NODES.values():
        assert node.description and node.kinds and node.code_version
        assert node.group_name != "default"


def test_gpu_assets_share_a_pool_with_one_slot(tmp_path):
    gpu_assets = {name for name, node in NODES.items() if node.tags.get("revue/hardware") == "gpu"}
    assert gpu_assets >= {"listing_text_embeddings", "review_sentiment", "two_tower", "ranker"}
    assert gpu_assets == {name for name, node in NODES.items() if node.pools == {"gpu"}}
    with open_instance(Lake(tmp_path)) as instance:
        pools = instance.get_concurrency_config().pool_config
        assert pools.default_pool_limit == 1
        assert not instance.telemetry_enabled
    repository_config = Path(__file__).parents[2] / "dagster.yaml"
    assert repository_config.read_text() == (tmp_path / "dagster" / "dagster.yaml").read_text()


def test_only_release_checks_are_blocking():
    checks = [GRAPH.get_check_spec(key) for key in GRAPH.asset_check_keys]
    blocking_assets = {check.asset_key.path[0] for check in checks if check.blocking}
    assert blocking_assets == {"release", REFRESH_ASSET}
    warning_assets = {check.asset_key.path[0] for check in checks if not check.blocking}
    assert warning_assets == {
        "raw_listings",
        "review_sentiment",
        "stays",
        "evaluation",
        "experiment_report",
    }


@pytest.mark.parametrize("preset", PRESETS)
def test_launchpad_accepts_every_setting(preset):
    settings = PRESETS[preset]()
    groups = {name: get_declared_groups(node.assets_def) for name, node in NODES.items()}
    ops = {n: {"config": settings.model_dump(mode="json", include=g)} for n, g in groups.items()}
    dg.validate_run_config(defs.resolve_implicit_global_asset_job_def(), {"ops": ops})
    assert apply_overrides(Settings(), read_launchpad_changes({"ops": ops}), "") == settings


@pytest.mark.parametrize("towers", [{"sed": 1}, {"seed": "one"}, {"guest": "name"}])
def test_launchpad_rejects_unknown_fields_and_invalid_values(towers):
    config = {"ops": {"two_tower": {"config": {"towers": towers}}}}
    with pytest.raises(dg.DagsterInvalidConfigError):
        dg.validate_run_config(defs.resolve_job_def("retrain"), config)


def test_launchpad_rejects_an_unknown_preset():
    config = {"resources": {"lake": {"config": {"preset": "refrence"}}}}
    with pytest.raises(dg.DagsterInvalidConfigError, match="refrence"):
        dg.validate_run_config(defs.resolve_job_def("retrain"), config)


def test_the_schedule_is_described_and_takes_a_time_zone(monkeypatch):
    monkeypatch.setenv("REVUE_NIGHTLY_TIMEZONE", "Europe/Lisbon")
    nightly = build_definitions().resolve_schedule_def("nightly")
    assert nightly.description and nightly.execution_timezone == "Europe/Lisbon"


def list_imported_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


def test_loading_the_definitions_imports_no_model_library():
    modules = list_imported_modules("from revue_assets import defs")
    assert "dagster" in modules
    assert not {"torch", "transformers"} & set(modules)


def test_query_commands_import_no_dagster(trained_lake):
    commands = [["releases"], ["recommend", "1"]]
    calls = "".join(f"\nassert not main({[*c, '--lake', str(trained_lake)]})" for c in commands)
    assert "dagster" not in list_imported_modules("from revue_assets.cli import main" + calls)


def test_default_run_config_includes_force_and_trial():
    lake_config = defs.resolve_job_def("retrain").run_config["resources"]["lake"]["config"]
    assert lake_config["force"] is False and lake_config["trial"] is None
