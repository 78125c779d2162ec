"""`revue refresh` and the job `refresh`, on a lake with one trained release."""

import shutil

import dagster as dg
import polars as pl
import pytest

import revue_assets
from revue_assets.asset_names import ASSET_NAMES, REFRESH_ASSET, SOURCE_ASSETS
from revue_assets.automation.instance import open_instance
from revue_assets.automation.killed_runs import create_refresh_owner
from revue_assets.definitions import build_definitions
from revue_core import Recommender
from revue_core.data.demo_operator import write_demo_operator
from revue_core.lake.layout import Lake
from revue_core.releases.loading import list_releases, locate_release, read_live_name
from revue_core.releases.manifest import read_manifest, verify_release
from revue_core.releases.mirroring import mirror_releases
from tests.assets.lake_helpers import (
    evaluate_tick,
    find_files_containing,
    list_last_computed,
    list_runs,
    materialize,
    read_last_failed_checks,
    read_last_metadata,
    run_cli,
    write_changed_source,
)

NEW_LISTING = 987_654_321
NEW_GUEST = 876_543_219_876


def add_listing(rows):
    """Replace the first listing with a new one, which is like the second."""
    new_row = rows[1].with_columns(
        id=pl.lit(str(NEW_LISTING)), name=pl.lit("Old lighthouse"), number_of_reviews=0
    )
    return pl.concat([rows[1:], new_row], how="vertical_relaxed")


def add_stay(rows):
    """Add a new guest's stay, on the last day."""
    new_row = rows.sort("date")[-1].with_columns(reviewer_id=pl.lit(str(NEW_GUEST)))
    return pl.concat([rows, new_row])


def change_first_price(rows):
    return rows.with_columns(
        price=pl.when(pl.int_range(pl.len()) == 0).then(pl.lit("$77.00")).otherwise("price")
    )


def evaluate_sensor(location, instance, cursor=None):
    repository = location.get_repository_def()
    with dg.build_sensor_context(instance, cursor, repository_def=repository) as context:
        return location.resolve_sensor_def("source_changes").evaluate_tick(context)


def get_inode(release, name):
    return (release / "model" / name).stat().st_ino


def test_refresh_publishes_new_data_until_it_is_rolled_back(lake, small_source, tmp_path, capsys):
    trained_release = locate_release(lake)
    removed_listing = int(pl.read_csv(small_source / "listings.csv.gz")["id"][0])
    source = write_changed_source(small_source, tmp_path / "next", add_listing, add_stay)
    mirror = tmp_path / "mirror"
    mirror_releases(lake, str(mirror))
    options = ("--data", source, "--set", f"releases.publish_to={mirror}")
    assert run_cli(lake, "refresh", *options) == 0

    release, refreshed = locate_release(lake), Recommender.open(mirror)
    manifest = verify_release(release)
    assert capsys.readouterr().out == f"{manifest.name} is live.\n"
    assert manifest.refresh_of == trained_release.name != manifest.name == refreshed.release
    assert manifest.metrics == read_manifest(trained_release).metrics
    assert set(list_last_computed(lake)) <= {*SOURCE_ASSETS, REFRESH_ASSET}
    assert len(refreshed.history(NEW_GUEST)) == 1
    assert NEW_LISTING in refreshed.search("old lighthouse", 3)["listing_id"]
    export = pl.read_parquet(lake / "recommendations.parquet")
    assert export["release"].unique().to_list() == [manifest.name]
    assert removed_listing not in export["listing_id"]
    for root in (lake, mirror):
        old, new = (root / "releases" / path.name for path in (trained_release, release))
        for name in ("ranker/weights.safetensors", "features/encoder/graph.onnx"):
            assert get_inode(old, name) == get_inode(new, name)
        assert get_inode(old, "stays.parquet") != get_inode(new, "stays.parquet")

    assert run_cli(lake, "refresh") == 0
    assert "already has the newest data" in capsys.readouterr().err
    assert len(list_runs(lake)) == 2
    assert run_cli(lake, "rollback") == 0
    assert run_cli(lake, "refresh") == 0
    assert "which was rolled back" in capsys.readouterr().err
    assert read_live_name(lake) == read_live_name(mirror) == trained_release.name
    assert run_cli(lake, "refresh", "--force") == 0
    assert len(Recommender.open(lake).history(NEW_GUEST)) == 1

    assert run_cli(lake, "forget", NEW_GUEST) == 0
    assert find_files_containing(lake, str(NEW_GUEST)) == []
    assert find_files_containing(mirror, str(NEW_GUEST)) == []


def test_gate_rejects_a_truncated_source(lake, small_source, tmp_path, capsys):
    live_name, options = read_live_name(lake), (lake / "choices.json").read_text()
    source = write_changed_source(small_source, tmp_path / "cut", reviews=lambda rows: rows[::2])
    assert run_cli(lake, "refresh", "--data", source) == 1
    assert f"{live_name} stays live" in capsys.readouterr().err
    assert read_last_failed_checks(lake)["reviews_complete"] == "ERROR"
    assert list_releases(lake) == [live_name]
    assert (lake / "choices.json").read_text() == options


def test_refresh_needs_a_release(tmp_path, small_source, capsys):
    assert run_cli(tmp_path / "lake", "refresh", "--data", small_source) == 1
    assert "no release to refresh" in capsys.readouterr().err
    assert not (tmp_path / "lake").exists()


def test_sensor_launches_once_per_source_version(lake, small_source, tmp_path):
    source = shutil.copytree(small_source, tmp_path / "source")
    location = build_definitions(lake=lake, data=source, executor=dg.in_process_executor)
    with open_instance(Lake(lake)) as instance:
        tick = evaluate_sensor(location, instance)
        assert tick.skip_message == "The source is unchanged."
        shutil.rmtree(source)
        write_changed_source(small_source, source, listings=change_first_price)
        with Lake(lake).acquire_lock():
            tick = evaluate_sensor(location, instance, tick.cursor)
        assert tick.skip_message == "Another run is using the lake."
        tick = evaluate_sensor(location, instance, tick.cursor)
        (request,) = tick.run_requests
        assert not evaluate_sensor(location, instance, tick.cursor).run_requests

        job = location.resolve_job_def("refresh")
        assert job.execute_in_process(request.run_config, instance).success
        assert Recommender.open(lake).model.features.catalogue["price"].is_in([77.0]).any()
        assert not evaluate_sensor(location, instance).run_requests
        (nightly_request,) = evaluate_tick(location, instance).run_requests
    assert dg.AssetKey("two_tower") in nightly_request.asset_selection


def test_nightly_tick_waits_for_a_refresh_instead_of_skipping(lake):
    with open_instance(Lake(lake)) as instance, Lake(lake).acquire_lock(create_refresh_owner()):
        (request,) = evaluate_tick(build_definitions(lake=lake), instance).run_requests
    assert len(request.asset_selection) == len(ASSET_NAMES)


@pytest.mark.slow
def test_refresh_applies_rules_and_the_next_run_still_trains(lake, small_source, tmp_path):
    trained_name = read_live_name(lake)
    revue_assets.refresh(lake)
    assert list_releases(lake) == [trained_name]

    revue_assets.refresh(lake, set=["rules.value_column=price", "export.k=3", "ranker.seed=5"])
    refreshed = Recommender.open(lake).model
    assert refreshed.rules.value_column == "price"
    assert refreshed.ranker.settings.seed != 5
    assert pl.read_parquet(lake / "recommendations.parquet")["rank"].max() == 3

    source = write_changed_source(small_source, tmp_path / "next", add_listing, add_stay)
    revue_assets.refresh(lake, data=source, set=["releases.refresh_export_max_guests=10"])
    assert read_live_name(lake) not in pl.read_parquet(lake / "recommendations.parquet")["release"]
    assert materialize(lake, "recommendations") == 0
    assert read_live_name(lake) in pl.read_parquet(lake / "recommendations.parquet")["release"]

    revue_assets.run(lake)
    assert {"two_tower", "ranker", "evaluation"} <= set(list_last_computed(lake))
    assert trained_name in read_last_metadata(lake)["track_record"]["verdict"]
    assert read_manifest(locate_release(lake)).refresh_of is None
    retrained = Recommender.open(lake).model
    assert retrained.ranker.settings.seed == 5 and NEW_LISTING in retrained.features.ids


@pytest.mark.slow
def test_run_publishes_again_if_the_settings_change_back_after_a_refresh(lake):
    revue_assets.refresh(lake, set=["rules.value_column=price"])
    revue_assets.run(lake, set=["rules.value_column=null"])
    assert Recommender.open(lake).model.rules.value_column is None
    assert "two_tower" not in list_last_computed(lake)


@pytest.mark.slow
def test_each_market_is_refreshed_from_an_increment(tmp_path, quick_settings):
    source, lake = tmp_path / "source", tmp_path / "lake"
    write_demo_operator(source, listings=60, guests=300)
    listings, bookings = (
        pl.read_csv(next(source.glob(f"{name}.*")), infer_schema=False)
        for name in ("listings", "bookings")
    )
    for market in ("east", "west"):
        settings = ["reading.mode=incremental"]
        revue_assets.run(lake, market=market, data=source, config=quick_settings, set=settings)
    old = Recommender.open(lake, market="east")
    west_release = Recommender.open(lake, market="west").release

    (increment := tmp_path / "increment").mkdir()
    listings[:1].with_columns(property_id=pl.lit("PL-new")).write_csv(increment / "listings.csv")
    booking = bookings.filter(pl.col("status").str.contains("(?i)confirmed"))[-1]
    booking.with_columns(
        property_id=pl.lit("PL-new"),
        customer_id=pl.lit("C-new"),
    ).write_csv(increment / "bookings.csv")
    revue_assets.refresh(lake, market="east", data=increment)
    new = Recommender.open(lake, market="east")
    assert new.history("C-new")["listing_id"].to_list() == ["PL-new"]
    assert len(new.model.stays) == len(old.model.stays) + 1
    assert len(new.model.events) == len(old.model.events)
    assert Recommender.open(lake, market="west").release == west_release

    assert [market.market for market in revue_assets.refresh(lake)] == ["east", "west"]
    assert Recommender.open(lake, market="east").release == new.release
