"""The schedule that launches a run for each market with stale assets."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from revue_assets.asset_names import ASSET_NAMES
from revue_assets.assets.asset_loader import load_assets
from revue_assets.automation.asset_events import AssetKeys
from revue_assets.automation.code_version import compute_code_version
from revue_assets.automation.killed_runs import is_refresh_owner, mark_killed_runs_failed
from revue_assets.automation.staleness import find_stale_assets, format_reasons
from revue_assets.resources import PARTITION_TAG, SYNC_MIRROR_TAG, LakeResource
from revue_core.common.errors import RevueError
from revue_core.lake.asset_store import RECORD_FILE
from revue_core.lake.market_run import MarketRun
from revue_core.lake.planning import plan_markets
from revue_core.releases.location import is_url
from revue_core.releases.market_directories import list_markets
from revue_core.releases.mirroring import is_mirrored

REASON_TAG = "revue/reason"
UNCHANGED_REASON = "The source, the settings and the code are unchanged."


def build_schedule(
    name: str,
    job_name: str,
    keys: AssetKeys,
    upstream_keys: Mapping[str, dg.AssetKey],
    defaults: Mapping[str, Any],
    partitions: Sequence[str],
) -> dg.ScheduleDefinition:
    """Build the schedule for one instance of the asset graph.

    Args:
        name: The schedule's name.
        job_name: The job that it launches.
        keys: The keys of ReVue's assets.
        upstream_keys: Maps a table name to the user-defined asset that replaces its file.
        defaults: The defaults of the `lake` resource's fields.
        partitions: The partition keys in the loaded definitions.
    """

    @dg.schedule(
        name=name,
        job_name=job_name,
        description="Materialises stale assets, if the source, settings or code have changed.",
        cron_schedule=os.environ.get("REVUE_NIGHTLY_CRON") or "0 3 * * *",
        execution_timezone=os.environ.get("REVUE_NIGHTLY_TIMEZONE") or "UTC",
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def nightly(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        compute_code_version.cache_clear()  # The source may be upgraded while the daemon runs.
        queued_runs = context.instance.get_runs(
            dg.RunsFilter(job_name=job_name, statuses=[dg.DagsterRunStatus.QUEUED])
        )
        queued_markets = {run.tags.get(PARTITION_TAG) for run in queued_runs}
        requests = []
        markets_by_reason = defaultdict[str, list[str | None]](list)
        for market in _list_scheduled_markets(LakeResource().build_run(defaults), partitions):
            run = LakeResource().build_run(defaults, market)
            if market in queued_markets:
                selection, reason = list[str](), "An earlier run is still in the queue."
            else:
                selection, reason = _select_assets(context.instance, run, upstream_keys)
            tags = {PARTITION_TAG: market} if market else {}
            if reason == UNCHANGED_REASON and not _are_mirrors_current(run):
                selection, reason = ["recommendations"], "A mirror of the releases is stale."
                tags[SYNC_MIRROR_TAG] = "true"
            context.log.info("%s: %s", market or "The lake", reason)
            markets_by_reason[reason].append(market)
            if selection:
                requests.append(
                    dg.RunRequest(
                        run_key=market,
                        asset_selection=[keys[asset] for asset in selection],
                        run_config={"resources": {"lake": {"config": {"reuse_fresh": True}}}},
                        # A market not in `partitions` is passed in `PARTITION_TAG` only.
                        partition_key=market if market in partitions else None,
                        tags={REASON_TAG: reason} | tags,
                    )
                )
        return requests or dg.SkipReason(_format_skip_reason(markets_by_reason))

    return nightly


def _format_skip_reason(markets_by_reason: Mapping[str, list[str | None]]) -> str:
    sentences = []
    for reason, markets in markets_by_reason.items():
        names = ", ".join(filter(None, markets))
        sentences.append(f"{names}: {reason}" if names else reason)
    return " ".join(sentences)


def _list_scheduled_markets(lake_run: MarketRun, partitions: Sequence[str]) -> list[str | None]:
    try:
        # A download could exceed the tick timeout, so only `revue run` adds a URL's new markets.
        markets, _ = plan_markets(lake_run, read_source=not is_url(lake_run.source.location))
    except RevueError, OSError:
        markets = list_markets(lake_run.lake.root)
    new_markets = set(partitions) - set(list_markets(lake_run.lake.root))
    return [*sorted({*markets, *new_markets})] or [None]


def _select_assets(
    instance: dg.DagsterInstance, run: MarketRun, upstream_keys: Mapping[str, dg.AssetKey]
) -> tuple[list[str], str]:
    """Return the assets to materialise in the market of `run`, and the reason."""
    lake = run.lake
    if lake.directory.exists():
        mark_killed_runs_failed(instance, lake)
        if lock_owners := lake.lock.list_owners():
            if all(is_refresh_owner(instance, owner) for owner in lock_owners):
                # Skipping would cost a night's training. The run waits, and reuses what is fresh.
                return list(ASSET_NAMES), "A refresh is reading the source."
            return [], "Another run is using the lake."
    try:
        if run.source.location is None and not upstream_keys:
            return [], "The lake has no source yet."
        if lake.pending_erasure.exists():
            return list(ASSET_NAMES), "A guest erasure is pending."
        updated_tables = find_updated_tables(instance, run, upstream_keys)
        reasons = find_stale_assets(load_assets(), run, updated_tables)
    except (RevueError, OSError) as error:
        # The run fails with the same error, which triggers any alert on failed runs.
        return list(ASSET_NAMES), str(error)
    return list(reasons), format_reasons(reasons) or UNCHANGED_REASON


def _are_mirrors_current(run: MarketRun) -> bool:
    lake, url = run.lake, run.config.settings.releases.publish_to
    try:
        is_current = not url or is_mirrored(lake.root, url, lake.market)
    except RevueError, OSError:
        return False  # The run reports the error.
    return is_current and not lake.pending_target_erasure.exists()


def find_updated_tables(
    instance: dg.DagsterInstance, run: MarketRun, upstream_keys: Mapping[str, dg.AssetKey]
) -> dict[str, str]:
    """Map each `raw_*` asset that may be older than its upstream asset to a staleness reason."""
    reasons = {}
    for table, key in upstream_keys.items():
        event = instance.get_latest_materialization_event(key)
        record_path = run.lake.assets / f"raw_{table}" / RECORD_FILE
        if not (event and record_path.exists() and event.timestamp < record_path.stat().st_mtime):
            reasons[f"raw_{table}"] = f"{key.to_user_string()} may have changed"
    return reasons
