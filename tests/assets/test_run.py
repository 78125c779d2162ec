import json
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import polars as pl
import pytest

from revue_assets.asset_names import ASSET_NAMES
from revue_assets.assets.asset_loader import load_assets
from revue_assets.automation.staleness import find_stale_assets
from revue_core import Recommender
from revue_core.data.demo import MARKER_FILE
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.run_config import RunConfig
from revue_core.lake.run_options import RunOptions
from revue_core.releases.loading import list_releases, locate_release, read_live_name
from revue_core.releases.manifest import read_manifest
from tests.assets.lake_helpers import (
    list_last_computed,
    list_runs,
    query_release,
    read_last_failed_checks,
    read_last_metadata,
    run_cli,
    write_changed_settings,
    write_changed_source,
)

RANKER_AND_DOWNSTREAM_ASSETS = [
    "ranker",
    "evaluation",
    "release",
    "recommendations",
    "experiment_report",
]


def test_a_first_run_materialises_everything_with_metadata(trained_lake):
    metadata = read_last_metadata(trained_lake)
    assert set(metadata) == set(ASSET_NAMES)
    assert metadata["raw_listings"]["rows"] == 80
    assert metadata["raw_reviews"]["left_out_by_reason"]["cancellation notice"] > 0
    assert len(metadata["clean_reviews"]["languages"]) > 1
    assert metadata["two_tower"]["loss"].startswith("![")
    assert "NDCG@10" in metadata["evaluation"]["results"]
    assert next(iter(metadata["evaluation"])) == "verdict"
    assert "strongest baseline" in metadata["evaluation"]["verdict"]
    assert metadata["release"]["path"] == str(locate_release(trained_lake))
    assert metadata["release"]["ndcg@10"] == metadata["evaluation"]["ndcg@10"]
    assert metadata["release"]["changed_settings"]["towers.min_steps"] == 10
    assert "NDCG@10" in (trained_lake / "report.html").read_text()

    manifest = read_manifest(locate_release(trained_lake))
    assert manifest.synthetic and manifest.metrics["trips"] == metadata["evaluation"]["trips"]
    assert {"report.html", "model_card.md", "settings.json"} <= set(manifest.checksums)
    export_rows = pl.read_parquet(trained_lake / "recommendations.parquet")
    assert set(export_rows["release"]) == {manifest.name}


def test_a_second_run_does_nothing_and_imports_no_torch(lake):
    script = "import sys, revue_assets.cli as cli; sys.exit(cli.main() or 'torch' in sys.modules)"
    process = subprocess.run(
        [sys.executable, "-c", script, "run", "--lake", lake], capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "Everything is up to date.\n")
    assert len(list_runs(lake)) == 1


def test_ranker_setting_rebuilds_only_downstream_and_rollback_persists(
    lake, quick_settings, tmp_path, capsys
):
    first_release, first_results = read_live_name(lake), query_release(lake)
    config_path = write_changed_settings(quick_settings, tmp_path, ranker={"linear_penalty": 500})
    assert run_cli(lake, "run", "--config", config_path) == 0
    assert list(read_last_metadata(lake)) == RANKER_AND_DOWNSTREAM_ASSETS
    release_settings = json.loads((locate_release(lake) / "settings.json").read_text())
    assert release_settings["ranker"]["linear_penalty"] == 500
    assert query_release(lake) != first_results

    assert run_cli(lake, "rollback") == 0
    assert set(pl.read_parquet(lake / "recommendations.parquet")["release"]) == {first_release}
    assert run_cli(lake, "run") == 0
    assert list_last_computed(lake) == ["recommendations", "experiment_report"]
    assert read_live_name(lake) == first_release and query_release(lake) == first_results

    capsys.readouterr()
    assert run_cli(lake, "releases") == 0
    header, older_row, newer_row = capsys.readouterr().out.splitlines()
    assert "ndcg@10" in header and "live" in older_row and "live" not in newer_row


def test_compute_settings_make_nothing_stale(lake, quick_settings, tmp_path):
    config_path = write_changed_settings(quick_settings, tmp_path, compute={"device": "cpu"})
    assert run_cli(lake, "run", "--config", config_path) == 0
    assert len(list_runs(lake)) == 1


def test_the_same_tables_from_a_url_leave_downstream_assets_fresh(lake, small_source):
    handler = partial(SimpleHTTPRequestHandler, directory=small_source)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        first_status = run_cli(lake, "run", "--data", f"http://127.0.0.1:{server.server_port}/")
        second_status = run_cli(lake, "run")
        server.shutdown()
    assert (first_status, second_status) == (0, 0)
    assert list_last_computed(lake) == ["raw_listings", "raw_calendar", "raw_events", "raw_reviews"]
    assert len(list_runs(lake)) == 2 and len(list_releases(lake)) == 1


def test_next_snapshot_scores_only_new_texts_and_warns_of_changes(lake, small_source, tmp_path):
    closed_id = Recommender.open(lake).recommend([1], k=1)["listing_id"].cast(pl.String).item()
    markup = "<img src=x onerror=alert(1)>"
    next_snapshot = write_changed_source(
        small_source,
        tmp_path / "newer",
        listings=lambda rows: rows.filter(pl.col("id") != closed_id).with_columns(
            price=pl.lit("$9,000.00"),
            neighborhood_overview=None,
            name=pl.when(pl.int_range(pl.len()) == 0).then(pl.lit(f"A {markup}")).otherwise("name"),
        ),
        reviews=lambda rows: rows.filter(pl.col("listing_id") != closed_id),
    )
    (next_snapshot / MARKER_FILE).touch()
    assert run_cli(lake, "run", "--data", next_snapshot) == 0
    metadata = read_last_metadata(lake)
    assert metadata["listing_text_embeddings"]["new_texts"] == 1
    assert metadata["clean_reviews"]["new_texts"] == 0
    assert markup not in str(metadata)
    warnings = read_last_failed_checks(lake)
    assert warnings["prices_steady"] == warnings["columns_still_filled"] == "WARN"
    recommended_ids = pl.read_parquet(lake / "recommendations.parquet")["listing_id"]
    assert int(closed_id) not in recommended_ids


def test_real_data_permanently_replaces_the_demo(lake, small_source, tmp_path):
    real_source = write_changed_source(
        small_source, tmp_path / "real", lambda rows: rows.with_columns(price=9000)
    )
    assert run_cli(lake, "run", "--data", real_source) == 0
    assert not read_manifest(locate_release(lake)).synthetic
    assert "prices_steady" not in read_last_failed_checks(lake)
    assert run_cli(lake, "demo") == 1
    assert not (lake / "demo_city").exists()


def test_changed_horizon_days_makes_review_sentiment_stale(lake, quick_settings, tmp_path):
    config_path = write_changed_settings(quick_settings, tmp_path, evaluation={"horizon_days": 90})
    stale = find_stale_assets(
        load_assets(), MarketRun(RunConfig(Lake(lake), RunOptions(config=str(config_path))))
    )
    assert [name for name, reason in stale.items() if reason] == ["review_sentiment"]


def test_warm_start_from_the_same_lake_does_not_loop(lake, quick_settings, tmp_path, capsys):
    first_release = read_live_name(lake)
    overrides = {"warm_start": str(lake)}
    config_path = write_changed_settings(
        quick_settings, tmp_path, towers=overrides, ranker=overrides
    )
    assert run_cli(lake, "run", "--config", config_path) == 0
    assert (
        capsys.readouterr().err.count(f"Starting from the weights of release {first_release}") == 2
    )
    assert read_live_name(lake) != first_release
    assert run_cli(lake, "run") == 0
    assert len(list_runs(lake)) == 2


def test_invalid_source_fails_early_and_is_not_persisted(lake, small_source, tmp_path, capsys):
    old_results = query_release(lake)
    invalid_source = write_changed_source(
        small_source,
        tmp_path / "bad",
        listings=lambda rows: rows.with_columns(name=pl.lit("Another name")),
        reviews=lambda rows: rows.drop("date"),
    )
    assert run_cli(lake, "run", "--data", invalid_source) == 1
    stderr = capsys.readouterr().err
    assert "date" in stderr.splitlines()[-1] and "Traceback" not in stderr
    assert set(read_last_metadata(lake)) == {"raw_listings", "raw_calendar", "raw_events"}
    assert query_release(lake) == old_results

    assert run_cli(lake, "run") == 0
    assert list_last_computed(lake) == ["raw_listings", "raw_calendar", "raw_events"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run"], "no source"),
        (["run", "--data", "nowhere"], "nowhere"),
        (["run", "--data", ".", "--config", "nothing.yaml"], "nothing.yaml"),
        (["run", "--data", ".", "--preset", "best"], "best"),
        (["rollback"], "no release"),
        (["ui", "--port", "70000"], "70000"),
    ],
)
def test_invalid_argument_is_named_in_the_error(tmp_path, capsys, arguments, cause):
    assert run_cli(tmp_path, *arguments) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]


def test_corrupt_asset_and_release_are_rebuilt(lake, capsys):
    old_results = query_release(lake)
    (locate_release(lake) / "model" / "stays.parquet").write_bytes(b"")
    version = AssetStore(lake / "assets").read_record("stays").version
    (lake / "assets" / "stays" / version / "rows.parquet").write_bytes(b"")
    assert run_cli(lake, "run") == 1
    assert "is corrupt" in capsys.readouterr().err.splitlines()[-1]
    assert run_cli(lake, "run") == 0
    assert list_last_computed(lake) == ["stays", "release", "recommendations", "experiment_report"]
    assert query_release(lake) == old_results


def test_the_demo_shows_recommendations_and_the_report(lake, small_source, capsys):
    shutil.copytree(small_source, lake / "demo_city")
    assert run_cli(lake, "demo") == 0
    output = capsys.readouterr().out
    assert str(locate_release(lake) / "report.html") in output
    recommender = Recommender.open(lake)
    top_result = recommender.recommend(recommender.guests(min_stays=3)[:1], k=1)
    assert str(top_result["listing_id"].item()) in output
