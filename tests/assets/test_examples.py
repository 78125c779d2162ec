"""The examples in the docs, against a real PostgreSQL and a real MLflow."""

import runpy
from pathlib import Path

import dagster as dg
import polars as pl
import psycopg
import pytest

from revue_core.lake.asset_store import AssetStore
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import RunOptions, persist_options
from tests.postgres import PG_CTL, start_postgres

EXAMPLES = Path(__file__).parents[2] / "examples"


def load_example_job(name):
    return runpy.run_path(str(EXAMPLES / name))["defs"].resolve_implicit_global_asset_job_def()


@pytest.fixture
def database():
    if not PG_CTL:
        pytest.skip("PostgreSQL is not installed")
    with start_postgres() as url:
        yield url


def test_bookings_are_read_from_postgresql(
    database, small_source, quick_settings, tmp_path, monkeypatch
):
    listings, reviews = (
        pl.read_csv(small_source / f"{table}.csv.gz") for table in ("listings", "reviews")
    )
    homes = listings.select(pl.format("H-{}", "id"), "latitude", "longitude", "accommodates")
    status = (
        pl.when(pl.col("id") % 10 == 0).then(pl.lit("cancelled")).otherwise(pl.lit("confirmed"))
    )
    bookings = reviews.select("reviewer_id", pl.format("H-{}", "listing_id"), "date", status)
    with psycopg.connect(database) as connection, connection.cursor() as cursor:
        cursor.execute("CREATE TABLE homes (code text, lat float, lng float, price numeric)")
        cursor.execute(
            "CREATE TABLE bookings (customer_id bigint, home text, check_in date, status text)"
        )
        cursor.executemany("INSERT INTO homes VALUES (%s, %s, %s, %s)", homes.rows())
        cursor.executemany("INSERT INTO bookings VALUES (%s, %s, %s, %s)", bookings.rows())
    lake = Lake(tmp_path / "lake")
    lake.create()
    persist_options(lake, RunOptions(config=str(quick_settings)))
    monkeypatch.setenv("REVUE_LAKE", str(lake.root))
    monkeypatch.setenv("BOOKINGS_DATABASE", database)

    mailing = (
        load_example_job("bookings_from_postgres.py")
        .execute_in_process()
        .output_for_node("mailing")
    )
    assert set(mailing["rank"]) == {1, 2, 3} and set(mailing["listing_id"]) <= set(homes[:, 0])
    assert len(AssetStore(lake.assets).load("stays")) == (reviews["id"] % 10 != 0).sum()


def test_each_evaluation_is_logged_to_mlflow(lake, tmp_path, monkeypatch):
    monkeypatch.setenv("REVUE_LAKE", str(lake))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow  # Imported late, since it reads that variable on import.

    load_example_job("evaluations_to_mlflow.py").execute_in_process(
        asset_selection=[dg.AssetKey("mlflow_run")]
    )
    (mlflow_run,) = mlflow.search_runs(experiment_names=["revue"], output_format="list")
    metrics = AssetStore(lake / "assets").load("evaluation").figures
    assert mlflow_run.data.metrics["ndcg_at_10"] == metrics["ndcg@10"]
