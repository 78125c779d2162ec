"""End-to-end tests of the gate's comparisons with the live release, through `revue run`."""

import shutil
from dataclasses import replace

import pytest

from revue_core.data.demo_operator import write_demo_operator
from revue_core.evaluation.reporting import plots
from revue_core.lake.asset_store import AssetStore
from revue_core.releases.loading import list_releases, locate_release
from revue_core.releases.manifest import read_manifest
from tests.assets.conftest import quick_settings, unset_lake_environment  # noqa: F401
from tests.assets.lake_helpers import replace_asset_value, run_cli
from tests.evaluation.gate.gate_helpers import make_backtest


@pytest.fixture(scope="module", autouse=True)
def stubbed_plots():
    """Stub the report's plots, which are slow to render and do not affect the gate."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(plots, "render_data_url", lambda *args: "data:,")
        yield


@pytest.fixture(scope="module")
def operator_directory(quick_settings, tmp_path_factory):  # noqa: F811
    directory = tmp_path_factory.mktemp("operator")
    write_demo_operator(directory / "export", listings=40, guests=200)
    options = "--data", directory / "export", "--config", quick_settings, "--set", "releases.keep=1"
    assert run_cli(directory / "lake", "run", *options) == 0
    return directory


@pytest.fixture
def lake(operator_directory, tmp_path):
    return shutil.copytree(operator_directory / "lake", tmp_path / "lake")


def test_run_without_the_calendar_is_rejected(lake, operator_directory, tmp_path, capsys):
    ignore = shutil.ignore_patterns("calendar.*")
    export = shutil.copytree(operator_directory / "export", tmp_path / "export", ignore=ignore)
    assert run_cli(lake, "run", "--data", export) == 1
    assert "calendar_complete: The source has no calendar" in capsys.readouterr().err


@pytest.mark.slow
def test_cumulative_drop_is_rejected_after_the_best_release_is_pruned(lake, capsys):
    def run_with_ndcg(ndcg, *options):
        scores = make_backtest(2000, ndcg).methods
        stored_evaluation = AssetStore(lake / "assets").load("evaluation")
        methods = dict.fromkeys(stored_evaluation.methods, scores["In demand"]) | scores
        replace_asset_value(
            lake, "evaluation", lambda _: replace(stored_evaluation, trips=2000, methods=methods)
        )
        return run_cli(lake, "run", *options)

    assert run_with_ndcg(0.9) == 0
    best_release = locate_release(lake).name
    assert [run_with_ndcg(ndcg) for ndcg in (0.8, 0.7, 0.6)] == [0, 0, 1]
    assert best_release not in list_releases(lake)
    assert f"against 0.900 on 2,000 in release {best_release}" in capsys.readouterr().err

    assert run_cli(lake, "run", "--force") == 0
    assert read_manifest(locate_release(lake)).overridden_checks == ["quality_maintained"]
    assert run_with_ndcg(0.55) == 0
