"""Tests of ReVue in a user-defined Dagster code location."""

import re
from pathlib import Path

import dagster as dg
import polars as pl
from dagster._core.workspace.autodiscovery import loadable_targets_from_python_file

import revue_assets
from revue_assets.asset_names import ASSET_NAMES
from revue_assets.automation.instance import open_instance
from revue_core import Recommender
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import persist_options, read_options
from tests.assets.lake_helpers import evaluate_tick, query_release


class MailingConfig(dg.Config):
    max_rank: int


def build_location(source, transform=lambda bookings: bookings, **arguments):
    @dg.asset
    def homes():
        return pl.read_csv(source / "listings.csv.gz").to_pandas()

    @dg.asset
    def bookings():
        return transform(pl.read_csv(source / "reviews.csv.gz", try_parse_dates=True)).to_arrow()

    @dg.asset
    def mailing(config: MailingConfig, recommendations: pl.DataFrame, raw_reviews: pl.DataFrame):
        assert set(recommendations["guest_id"]) <= set(raw_reviews["guest_id"])
        return recommendations.filter(pl.col("rank") <= config.max_rank)

    user_definitions = dg.Definitions(
        assets=[homes, bookings, mailing],
        resources={"io_manager": dg.InMemoryIOManager()},
        executor=dg.in_process_executor.configured({}, name="mine"),
    )
    revue_definitions = revue_assets.build_definitions(
        listings="homes", reviews="bookings", **arguments
    )
    return dg.Definitions.merge(user_definitions, revue_definitions)


def materialise_all(location, instance):
    return location.resolve_implicit_global_asset_job_def().execute_in_process(
        run_config={"ops": {"mailing": {"config": {"max_rank": 2}}}},
        instance=instance,
        raise_on_error=False,
    )


def test_upstream_frames_match_files_and_downstream_assets_get_frames(
    lake, trained_lake, small_source
):
    options_file = Lake(lake).options
    # Without the persisted `data` option, the upstream assets are the only source.
    persist_options(Lake(lake), read_options(options_file).model_copy(update={"data": None}))
    location = build_location(small_source, lake=lake)
    with open_instance(Lake(lake)) as instance:
        (request,) = evaluate_tick(location, instance).run_requests
        assert {key.to_user_string() for key in request.asset_selection} <= set(ASSET_NAMES)
        assert "homes may have changed" in request.tags["revue/reason"]

        result = materialise_all(location, instance)
        assert result.success
        assert evaluate_tick(location, instance).skip_message
    assert set(result.output_for_node("mailing")["rank"]) == {1, 2}
    assert query_release(lake) == query_release(trained_lake)
    selected_keys = location.resolve_job_def("retrain").asset_layer.executable_asset_keys
    assert {key.to_user_string() for key in selected_keys} == set(ASSET_NAMES)


def test_the_documented_code_location_loads_and_runs(lake, small_source, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/dagster.md").read_text()
    source = re.search(r"## In your own code location.*?```python\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "mine.py").write_text(source)
    pl.read_csv(small_source / "listings.csv.gz").write_csv(tmp_path / "homes.csv")
    pl.read_csv(small_source / "reviews.csv.gz").write_csv(tmp_path / "bookings.csv")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("REVUE_LAKE", str(lake))

    (target,) = loadable_targets_from_python_file(str(tmp_path / "mine.py"))
    job = target.target_definition.resolve_implicit_global_asset_job_def()
    assert set(job.execute_in_process().output_for_node("mailing")["rank"]) == {1, 2, 3}


def test_upstream_frame_is_validated_like_a_file(tmp_path, small_source):
    location = build_location(small_source, lambda bookings: bookings.drop("date"), lake=tmp_path)
    (failure,) = materialise_all(location, dg.DagsterInstance.ephemeral()).get_step_failure_events()
    assert failure.step_key == "raw_reviews"
    assert "date" in failure.step_failure_data.user_failure_data.description


def test_the_default_definitions_merge_with_an_executor_and_an_io_manager():
    user_definitions = dg.Definitions(
        resources={"io_manager": dg.mem_io_manager}, executor=dg.multiprocess_executor
    )
    dg.Definitions.validate_loadable(dg.Definitions.merge(user_definitions, revue_assets.defs))


def test_prefixed_graphs_use_separate_lakes(lake, tmp_path, small_source, quick_settings):
    other_lake = tmp_path / "other"
    location = dg.Definitions.merge(
        revue_assets.build_definitions(prefix="north", lake=lake),
        revue_assets.build_definitions(
            prefix="south", lake=other_lake, data=small_source, config=quick_settings
        ),
    )
    dg.Definitions.validate_loadable(location)
    with open_instance(Lake(lake)) as instance:
        assert evaluate_tick(location, instance, "north_nightly").skip_message
        (request,) = evaluate_tick(location, instance, "south_nightly").run_requests
        assert {key.path[0] for key in request.asset_selection} == {"south"}
        selection = [
            dg.AssetKey(["north", "recommendations"]),
            dg.AssetKey(["south", "raw_listings"]),
        ]
        job = location.resolve_implicit_global_asset_job_def()
        assert job.execute_in_process(instance=instance, asset_selection=selection).success
    assert [directory.name for directory in (other_lake / "assets").iterdir()] == ["raw_listings"]


def test_new_upstream_data_ends_a_rollback(lake, small_source):
    def materialise_without_first_rows(row_count):
        location = build_location(small_source, lambda rows: rows.slice(row_count), lake=lake)
        config = {"resources": {"lake": {"config": {"reuse_fresh": True}}}}
        job = location.resolve_implicit_global_asset_job_def()
        job.execute_in_process(config | {"ops": {"mailing": {"config": {"max_rank": 2}}}})

    materialise_without_first_rows(0)
    rolled_back_to = revue_assets.rollback(lake)
    materialise_without_first_rows(3)
    assert Recommender.open(lake).release != rolled_back_to
