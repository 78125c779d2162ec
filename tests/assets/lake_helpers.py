"""Run commands on a lake, and inspect their effects."""

import gzip
import json
import os

import dagster as dg
import polars as pl
import yaml
from click.testing import CliRunner
from dagster._cli import cli as dagster

from revue_assets.automation.instance import open_instance
from revue_assets.cli import main
from revue_core import Recommender
from revue_core.common.stored_json import encode_json
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.content_hash import hash_content
from revue_core.lake.layout import Lake


def run_cli(lake, *arguments):
    """Run a command in this process, where torch is already imported; return its exit status."""
    return main([*map(str, arguments), "--lake", str(lake)])


def build_environment(lake):
    return os.environ | {"REVUE_LAKE": str(lake), "DAGSTER_HOME": str(lake / "dagster")}


def materialize(lake, selection, config=None, market=None):
    """Run `dagster asset materialize`, also in this process; return its exit status."""
    command = ["asset", "materialize", "-m", "revue_assets", "--select", selection]
    command += ["--config-json", json.dumps(config or {})]
    if market:
        command += ["--partition", market]
    return CliRunner().invoke(dagster, command, env=build_environment(lake)).exit_code


def list_runs(lake):
    """Return the lake's Dagster runs, latest first."""
    with open_instance(Lake(lake)) as instance:
        return instance.get_runs()


def read_last_events(lake):
    with open_instance(Lake(lake)) as instance:
        entries = instance.all_logs(instance.get_runs(limit=1)[0].run_id)
    return [entry.dagster_event for entry in entries if entry.dagster_event]


def read_last_failure(lake):
    """Return the error message of the latest run's failed step."""
    (failure,) = (event for event in read_last_events(lake) if event.is_step_failure)
    return failure.step_failure_data.user_failure_data.description


def read_last_metadata(lake):
    """Map each asset to its metadata in the latest run. A trial logs only step outputs."""
    outputs = (event for event in read_last_events(lake) if event.is_successful_output)
    return {
        event.step_key: {
            name: entry.value for name, entry in event.step_output_data.metadata.items()
        }
        for event in outputs
        if event.step_output_data.output_name == "result"
    }


def list_last_computed(lake):
    """Return the assets that the latest run computed instead of reusing, in order."""
    return [name for name, metadata in read_last_metadata(lake).items() if not metadata["reused"]]


def read_last_failed_checks(lake):
    """Map each failed check of the latest run to its severity."""
    events = (
        event
        for event in read_last_events(lake)
        if event.event_type_value == "ASSET_CHECK_EVALUATION"
    )
    checks = (event.event_specific_data for event in events)
    return {check.check_name: check.severity.value for check in checks if not check.passed}


def query_release(lake_or_release):
    recommender = Recommender.open(lake_or_release)
    return recommender.recommend(recommender.guests(min_stays=2)[:20]).rows()


def write_changed_settings(file, directory, **groups):
    """Write a copy of the settings `file` to `directory`, updated with `groups`."""
    settings = yaml.safe_load(file.read_text())
    for group, values in groups.items():
        settings[group] = settings.get(group, {}) | values
    (directory / "changed.yaml").write_text(yaml.safe_dump(settings))
    return directory / "changed.yaml"


def write_changed_source(source, directory, listings=lambda rows: rows, reviews=lambda rows: rows):
    """Copy `source`, transforming its String-typed tables with `listings` and `reviews`."""
    directory.mkdir()
    for name, transform in {"listings": listings, "reviews": reviews}.items():
        rows = pl.read_csv(source / f"{name}.csv.gz", infer_schema=False)
        transform(rows).write_csv(directory / f"{name}.csv")
    return directory


def replace_asset_value(lake, asset, transform):
    """Replace `asset` with `transform(value)`, keeping all consumers but `release` fresh."""
    store = AssetStore(lake / "assets")
    value = transform(store.load(asset))
    version = hash_content(value)
    store.save(asset, value, store.read_record(asset).model_copy(update={"version": version}))
    for directory in store.directory.iterdir():
        record = store.read_record(directory.name).model_copy(deep=True)
        if asset in record.provenance.inputs and directory.name != "release":
            record.provenance.inputs[asset] = version
            (directory / "record.json").write_text(json.dumps(encode_json(record)))


def find_files_containing(lake, text):
    """Return the files that contain `text` as bytes, in a table, or as a 64-bit integer."""
    encodings = [text.encode(), *([int(text).to_bytes(8, "little")] if text.isdigit() else [])]

    def read_content(file):
        if file.suffix == ".parquet":
            return pl.read_parquet(file).write_ndjson().encode()
        return gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()

    files = (file for file in lake.rglob("*") if file.is_file())
    return [file for file in files if any(encoding in read_content(file) for encoding in encodings)]


def evaluate_tick(location, instance, name="nightly"):
    repository = location.get_repository_def()
    with dg.build_schedule_context(instance, repository_def=repository) as context:
        return location.resolve_schedule_def(name).evaluate_tick(context)
