import dagster as dg
import polars as pl
import pytest

import revue_assets
from revue_assets.automation.instance import open_instance
from revue_core import Recommender, RevueError
from revue_core.data.demo_markets import write_demo_markets
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import RunOptions, persist_options
from revue_core.releases.loading import read_live_name
from revue_core.releases.market_directories import list_markets
from tests.assets.lake_helpers import (
    evaluate_tick,
    find_files_containing,
    list_last_computed,
    query_release,
    run_cli,
    write_changed_source,
)


@pytest.mark.slow
def test_single_market_lake_converts_to_multi_market(lake, tmp_path, capsys):
    first_release, old_results = read_live_name(lake), query_release(lake)
    assert run_cli(lake, "run", "--market", "prto", "--data", tmp_path / "nowhere") == 1
    assert query_release(lake) == old_results and not list_markets(lake)

    (source,) = write_demo_markets(tmp_path, markets=1, listings=40, guests=150)
    assert run_cli(lake, "run", "--market", "home") == 0
    assert read_live_name(lake) == first_release and "two_tower" not in list_last_computed(lake)
    assert run_cli(lake, "run", "--market", "away", "--data", source, "--set", "export.k=3") == 0
    assert pl.read_parquet(Lake(lake, "away").exports[0])["rank"].max() == 3
    with pytest.raises(RevueError, match="away, home"):
        Recommender.open(lake)
    cross_market_guest = old_results[0][0]
    assert Recommender.open(lake, "away").recommend([cross_market_guest])["source"][0] == "personal"

    assert run_cli(lake, "run") == 0
    assert list_last_computed(lake) == ["release", "recommendations", "experiment_report"]
    assert pl.read_parquet(lake / "recommendations.parquet")["rank"].max() == 10

    assert run_cli(lake, "forget", cross_market_guest) == 0
    assert not find_files_containing(lake, str(cross_market_guest))


@pytest.mark.slow
def test_failure_in_one_market_of_a_split_source_blocks_no_other(tmp_path, quick_settings, capsys):
    sources = write_demo_markets(tmp_path, markets=2, listings=40, guests=150)
    source, lake = tmp_path / "all", tmp_path / "lake"
    source.mkdir()
    listings, reviews = (
        [
            pl.read_csv(next(market_source.glob(f"{table}.*")), infer_schema=False)
            for market_source in sources
        ]
        for table in ("listings", "reviews")
    )
    unreviewed_listing = listings[0].head(1).with_columns(id=pl.lit("5"))
    names = ["north", "south", "empty"]
    market_listings = (
        rows.with_columns(market=pl.lit(name))
        for rows, name in zip([*listings, unreviewed_listing], names, strict=True)
    )
    pl.concat(market_listings).write_csv(source / "listings.csv")
    pl.concat(reviews).write_csv(source / "reviews.csv")
    assert run_cli(lake, "run", "--data", source, "--config", quick_settings) == 1
    assert "1 of 3 markets failed" in capsys.readouterr().err

    @dg.asset
    def mailing(recommendations: pl.DataFrame):
        return recommendations

    location = dg.Definitions.merge(
        dg.Definitions(assets=[mailing]), revue_assets.build_definitions(lake=lake)
    )
    with open_instance(Lake(lake)) as instance:
        assert instance.get_materialized_partitions(dg.AssetKey("release")) == {"north", "south"}
        assert [
            request.partition_key for request in evaluate_tick(location, instance).run_requests
        ] == ["empty"]
        job = location.resolve_implicit_global_asset_job_def()
        result = job.execute_in_process(instance=instance, asset_selection=[mailing.key])
    assert set(result.output_for_node("mailing")["market"]) == {"north", "south"}


def test_a_tick_launches_a_run_for_each_new_market_of_a_source(tmp_path):
    (tmp_path / "listings.csv").write_text("id,lat,lng,market\n1,50,8,Old Town\n2,51,9,Coast\n")
    (tmp_path / "reviews.csv").write_text("listing_id,guest_id,date\n1,1,2024-01-01\n")
    location = revue_assets.build_definitions(lake=tmp_path / "lake", data=tmp_path)
    with open_instance(Lake(tmp_path / "lake")) as instance:
        requests = evaluate_tick(location, instance).run_requests
    assert [request.tags["dagster/partition"] for request in requests] == ["Coast", "Old-Town"]


def test_a_lake_whose_source_gains_a_market_column_keeps_its_source(lake, small_source, tmp_path):
    halves = pl.when(pl.int_range(pl.len()) < 40).then(pl.lit("east")).otherwise(pl.lit("west"))
    split_source = write_changed_source(
        small_source, tmp_path / "split", lambda rows: rows.with_columns(market=halves)
    )
    persist_options(Lake(lake), RunOptions(data=str(split_source)))
    with open_instance(Lake(lake)) as instance:
        requests = evaluate_tick(revue_assets.build_definitions(lake=lake), instance).run_requests
    assert [request.tags["revue/reason"] for request in requests] == [
        "raw_listings: it is missing"
    ] * 2
    assert Recommender.open(lake, "demo").release == read_live_name(lake)
