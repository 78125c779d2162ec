"""Tables that reach the asset graph in parts: upstream partitions, and objects on S3."""

import dagster as dg
import polars as pl
import pytest

import revue_assets
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.layout import Lake
from tests.assets.lake_helpers import query_release, run_cli
from tests.data.snapshot_files import encode_parquet, write_files
from tests.server.directory_s3 import serve_directory_as_s3

BOOKING_COLUMNS = ["booking_id", "guest_id", "listing_id", "status", "check_in"]
BOOKINGS_BY_DAY = {
    "2024-03-01": [("A", 7, 1, "Confirmed", "2024-03-01"), ("B", 8, 1, "Confirmed", "2024-03-02")],
    "2024-03-02": [],
    "2024-03-04": [("B", 8, 1, "Cancelled", "2024-03-02"), ("C", 9, 1, "Confirmed", "2024-03-04")],
}


@pytest.mark.parametrize("market", [None, "Paris"])
def test_materialised_partitions_are_one_table_without_other_markets(tmp_path, market):
    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["Lyon", "Paris"]))
    def homes(context: dg.AssetExecutionContext):
        return pl.DataFrame({"id": [1 if context.partition_key == "Paris" else 2]}).with_columns(
            lat=1.5, lng=2.5
        )

    @dg.asset(partitions_def=dg.DailyPartitionsDefinition("2024-03-01", "2024-03-06"))
    def bookings(context: dg.AssetExecutionContext):
        return pl.DataFrame(BOOKINGS_BY_DAY[context.partition_key], BOOKING_COLUMNS, orient="row")

    resources = {"io_manager": dg.FilesystemIOManager(base_dir=str(tmp_path / "storage"))}
    for asset, keys in ((homes, ["Lyon", "Paris"]), (bookings, reversed(BOOKINGS_BY_DAY))):
        for key in keys:
            dg.materialize([asset], partition_key=key, resources=resources)
    lake, markets = tmp_path / "lake", market and ["Lyon", "Paris"]
    job = dg.Definitions.merge(
        revue_assets.build_definitions(
            listings="homes", reviews="bookings", lake=lake, markets=markets
        ),
        dg.Definitions([homes, bookings], resources=resources),
    ).resolve_job_def("retrain")
    job.execute_in_process(
        asset_selection=[dg.AssetKey("raw_listings"), dg.AssetKey("raw_reviews")],
        partition_key=market,
    )
    store = AssetStore(Lake(lake, market).assets)
    assert store.load("raw_listings").rows["listing_id"].to_list() == ([1] if market else [1, 2])
    assert store.load("raw_reviews").rows["guest_id"].to_list() == [7, 9]


@pytest.mark.slow
def test_run_on_parts_in_s3_equals_run_on_local_files(
    tmp_path, trained_lake, small_source, quick_settings, capsys
):
    reviews = pl.read_csv(small_source / "reviews.csv.gz")
    parts = {
        f"reviews/part-{index}.parquet": encode_parquet(rows)
        for index, rows in enumerate(reviews.iter_slices(100))
    }
    export, lake = tmp_path / "bucket/export", tmp_path / "lake"
    write_files(
        export, parts | {"listings.csv.gz": (small_source / "listings.csv.gz").read_bytes()}
    )
    with serve_directory_as_s3(tmp_path):
        assert run_cli(lake, "run", "--data", "s3://bucket/export", "--config", quick_settings) == 0
        assert query_release(lake) == query_release(trained_lake)
        assert not any(Lake(lake).downloads.glob("*"))
        capsys.readouterr()
        assert run_cli(lake, "run") == 0
        assert "Reading" not in capsys.readouterr().err
        write_files(export, {"reviews/part-99.csv": reviews[:1].write_csv()})
        assert run_cli(lake, "run") == 0
        assert f"reviews, in {len(parts) + 1} parts" in capsys.readouterr().err
