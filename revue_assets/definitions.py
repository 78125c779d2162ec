"""The Dagster definitions: assets, jobs, schedule, sensors and resources."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from revue_assets import get_default_lake
from revue_assets.asset_names import (
    REFRESH_ASSET,
    REFRESH_JOB,
    RETRAIN_JOB,
    SOURCE_ASSETS,
    build_asset_keys,
)
from revue_assets.assets.asset_loader import load_assets
from revue_assets.assets.refresh_asset import refreshed_release
from revue_assets.automation.lake_sensor import build_lake_sensor, build_status_spec
from revue_assets.automation.refresh_sensor import build_refresh_sensor
from revue_assets.automation.schedule import build_schedule
from revue_assets.io_manager import IO_MANAGER_KEY, build_io_manager
from revue_assets.launchpad import SINGLE_RUN_NOTICE
from revue_assets.resources import DEFAULTS_KEY, LakeResource
from revue_core.common.errors import SettingsError
from revue_core.ingest.download import redact_url
from revue_core.releases.location import is_url
from revue_core.releases.market_directories import list_markets

# Dagster merges two definitions only if the resources that they share are the same objects.
# An asset's launchpad shows only the fields that are given a value here.
RESOURCES = {"lake": LakeResource(trial=""), IO_MANAGER_KEY: build_io_manager}
type UpstreamKey = str | list[str] | dg.AssetKey | None


def build_definitions(
    *,
    listings: UpstreamKey = None,
    reviews: UpstreamKey = None,
    events: UpstreamKey = None,
    calendar: UpstreamKey = None,
    markets: Sequence[str] | None = None,
    lake: str | Path | None = None,
    data: str | Path | None = None,
    config: str | Path | None = None,
    prefix: str | None = None,
    executor: dg.ExecutorDefinition | None = None,
) -> dg.Definitions:
    """Build ReVue's assets, jobs, schedule and sensors, to merge with other definitions.

    Args:
        listings: An upstream asset whose Polars, pandas or Arrow frame replaces the listings file.
        reviews: An upstream asset whose frame replaces the reviews or bookings file.
        events: An upstream asset whose frame replaces the events file.
        calendar: An upstream asset whose frame replaces the calendar file.
        markets: The partition keys. By default, the lake's markets.
        lake: The lake's directory. By default `REVUE_LAKE`, else `./data_lake`.
        data: The source's directory or URL, without a password.
        config: A YAML file of settings.
        prefix: Prepended to all names, to allow several instances in one code location. `lake`
            then defaults to the subdirectory `prefix` of the default lake.
        executor: The executor of ReVue's jobs only. By default, the code location's.
    """
    if is_url(data) and redact_url(str(data)) != str(data):
        raise SettingsError("`data` must not contain a password. Use ~/.netrc or REVUE_DATA.")
    tables = {"listings": listings, "reviews": reviews, "events": events, "calendar": calendar}
    upstream_keys = {table: dg.AssetKey.from_coercible(key) for table, key in tables.items() if key}
    if prefix and not lake:
        lake = Path(get_default_lake(), prefix)
    paths = {"folder": lake, "data": data, "config": config}
    defaults: dict[str, Any] = {name: str(path) for name, path in paths.items() if path}
    defaults["upstream_tables"] = list(upstream_keys)
    if markets is None:
        markets = list_markets(Path(lake or get_default_lake()).expanduser())
    partitions = dg.StaticPartitionsDefinition(markets) if markets else None

    def configure_spec(spec: dg.AssetSpec) -> dg.AssetSpec:
        spec = spec.merge_attributes(metadata={DEFAULTS_KEY: defaults})
        return spec.replace_attributes(partitions_def=partitions)

    keys = build_asset_keys(prefix)
    replacements = {dg.AssetKey(name): key for name, key in keys.items()}
    refresh_key = dg.AssetKey([prefix, REFRESH_ASSET] if prefix else REFRESH_ASSET)
    replacements[refreshed_release.key] = refresh_key
    assets = [
        asset.with_attributes(asset_key_replacements=replacements).map_asset_specs(configure_spec)
        for asset in [*load_assets(upstream_keys, prefix), refreshed_release]
    ]
    name_prefix = f"{prefix}_" if prefix else ""
    job = dg.define_asset_job(
        f"{name_prefix}{RETRAIN_JOB}",
        selection=list(keys.values()),
        description=f"Builds a release and its export from the source. {SINGLE_RUN_NOTICE}",
        config={"resources": {"lake": {"config": LakeResource().model_dump(mode="json")}}},
        executor_def=executor,
    )
    refresh_config = LakeResource(reuse_fresh=True).model_dump(mode="json")
    refresh_job = dg.define_asset_job(
        f"{name_prefix}{REFRESH_JOB}",
        selection=[*(keys[name] for name in SOURCE_ASSETS), refresh_key],
        description="Publishes the newest data under the live weights, with no training.",
        config={"resources": {"lake": {"config": refresh_config}}},
        executor_def=executor,
    )
    refresh_sensor = build_refresh_sensor(
        f"{name_prefix}source_changes", refresh_job.name, job.name, upstream_keys, defaults, markets
    )
    status_spec = build_status_spec(prefix)
    schedule = build_schedule(
        f"{name_prefix}nightly", job.name, keys, upstream_keys, defaults, markets
    )
    sensor = build_lake_sensor(f"{name_prefix}lake_state", keys, status_spec.key, defaults)
    return dg.Definitions(
        [*assets, status_spec], [schedule], [sensor, refresh_sensor], [job, refresh_job], RESOURCES
    )


def definitions_on(executor: dg.ExecutorDefinition) -> dg.Definitions:
    """Build ReVue's definitions as a standalone code location.

    Args:
        executor: The executor of all runs, including materialisations of selected assets.
    """
    return dg.Definitions.merge(build_definitions(), dg.Definitions(executor=executor))


# A process for each step would import torch again each time.
defs = build_definitions(executor=dg.in_process_executor)
