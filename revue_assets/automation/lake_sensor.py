"""The sensor that synchronises Dagster's UI with the lake, and its `lake_status` asset."""

import json
from collections.abc import Mapping
from typing import Any

import dagster as dg

from revue_assets.assets.asset_loader import load_assets
from revue_assets.assets.metadata import restore_metadata
from revue_assets.automation.asset_events import AssetKeys, sync_asset_events
from revue_assets.automation.killed_runs import mark_killed_runs_failed
from revue_assets.automation.staleness import find_stale_assets, format_reasons
from revue_assets.resources import LakeResource
from revue_core.common.errors import RevueError
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.content_hash import hash_content
from revue_core.lake.lake_markets import list_market_lakes
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.run_options import list_trials, read_trial_options
from revue_core.releases.loading import locate_release, read_live_name
from revue_core.releases.location import is_url
from revue_core.releases.manifest import read_manifest

UP_TO_DATE_STATUS = "Up to date"
HEADLINE_METRIC = "ndcg@10"
type TableRow = dict[str, str | float | None]


def build_status_spec(prefix: str | None) -> dg.AssetSpec:
    """Build the `lake_status` spec, whose metadata has one row per market and per trial."""
    return dg.AssetSpec(
        [prefix, "lake_status"] if prefix else "lake_status",
        description="Each market's staleness, and each trial's metric against the live release's.",
        group_name="release",
    )


def build_lake_sensor(
    name: str, keys: AssetKeys, status_key: dg.AssetKey, defaults: Mapping[str, Any]
) -> dg.SensorDefinition:
    """Build the sensor of one asset graph. `defaults` apply to its `lake` resource's fields."""

    @dg.sensor(
        name=name,
        description="Marks killed runs as failed, and reports the status of markets and trials.",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def lake_state(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        instance = context.instance
        previous_hashes = json.loads(context.cursor or "{}")
        markets = list_market_lakes(LakeResource().build_run(defaults).lake.root)
        for market in markets:
            mark_killed_runs_failed(instance, market)
        # Dagster's events can only differ from the lake after a run or a change in a market's row.
        run_states = [(run.run_id, run.status.value) for run in instance.get_runs(limit=1)]
        market_rows, hashes = [], {}
        for market in markets:
            is_running = bool(market.lock.list_owners())
            run = LakeResource().build_run(defaults, market.market)
            row = _describe_market(market, "Running" if is_running else _compute_market_status(run))
            market_rows.append(row)
            hash_key = f"market {market.market}"
            hashes[hash_key] = hash_content([row, run_states])
            if not is_running and hashes[hash_key] != previous_hashes.get(hash_key):
                sync_asset_events(instance, market, keys, row["status"] == UP_TO_DATE_STATUS)
                _report_status(instance, keys["release"], market, str(row["status"]))
        metadata = _describe_lake(markets, market_rows)
        hashes["lake"] = hash_content(repr(metadata))  # A `TableRecord` forbids iteration.
        if hashes["lake"] != previous_hashes.get("lake"):
            instance.report_runless_asset_event(
                dg.AssetMaterialization(status_key, metadata=metadata)
            )
        context.update_cursor(json.dumps(hashes))
        return dg.SkipReason("This sensor launches no runs.")

    return lake_state


def _compute_market_status(run: MarketRun) -> str:
    """Return the status text. Skip HTTP requests and release verification, for a fast tick."""
    try:
        assets = load_assets()
        if is_url(run.source.location):
            assets = [asset for asset in assets if not asset.key.path[-1].startswith("raw_")]
        reasons = find_stale_assets(assets, run, verify_outputs=False)
    except (RevueError, OSError) as error:
        return f"Cannot run. {error}"
    return f"Out of date. {format_reasons(reasons)}" if reasons else UP_TO_DATE_STATUS


def _report_status(
    instance: dg.DagsterInstance, key: dg.AssetKey, market: Lake, status: str
) -> None:
    """Report `status` as an observation on the market's partition of `key`."""
    instance.report_runless_asset_event(
        dg.AssetObservation(key, partition=market.market, metadata={"status": status})
    )


def _describe_market(market: Lake, status: str) -> TableRow:
    return {
        "market": market.market or "",
        "status": status,
        "live release": read_live_name(market.directory),
        HEADLINE_METRIC: _read_live_metric(market),
    }


def _read_live_metric(market: Lake) -> float | None:
    try:
        value = read_manifest(locate_release(market.directory)).metrics.get(HEADLINE_METRIC)
    except RevueError:
        return None
    return None if value is None else round(value, 4)


def _describe_lake(markets: list[Lake], market_rows: list[TableRow]) -> dict[str, Any]:
    trial_rows: list[TableRow] = []
    reports = {}
    for market, market_row in zip(markets, market_rows, strict=True):
        for name in list_trials(market):
            trial = Lake(market.root, market.market, name)
            record = AssetStore(trial.assets).read_record("evaluation")
            if record is None:
                continue
            metadata, options = restore_metadata(record), read_trial_options(trial)
            changed_names = options.changes.keys() - (options.baseline or {}).keys()
            trial_rows.append(
                {
                    "market": market_row["market"],
                    "trial": name,
                    f"trial {HEADLINE_METRIC}": metadata.get(HEADLINE_METRIC),
                    f"live {HEADLINE_METRIC}": market_row[HEADLINE_METRIC],
                    "changes": ", ".join(
                        f"{key}={json.dumps(value, default=str)}"
                        for key, value in options.changes.items()
                        if key in changed_names or key in options.named
                    ),
                }
            )
            reports[" ".join(filter(None, ["report of", market.market, name]))] = metadata["report"]
    stale_count = sum(row["status"] not in (UP_TO_DATE_STATUS, "Running") for row in market_rows)
    tables = {"markets": market_rows, "trials": trial_rows}
    return {
        "markets out of date": stale_count,
        # Unlike Markdown, a table shows a path or an error message as text.
        **{
            name: dg.MetadataValue.table([dg.TableRecord(row) for row in rows], _infer_schema(rows))
            for name, rows in tables.items()
            if rows
        },
        **reports,
    }


def _infer_schema(rows: list[TableRow]) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(name) for name in rows[0]])
