"""The sensor that launches a refresh of each market whose source or upstream assets changed."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import dagster as dg

from revue_assets.asset_names import SOURCE_ASSETS
from revue_assets.automation.schedule import REASON_TAG, find_updated_tables
from revue_assets.automation.staleness import read_external_inputs
from revue_assets.resources import PARTITION_TAG, LakeResource
from revue_core.common.errors import RevueError
from revue_core.lake.content_hash import hash_content
from revue_core.lake.lake_markets import list_market_lakes
from revue_core.lake.market_refresh import explain_skipped_refresh
from revue_core.lake.market_run import MarketRun
from revue_core.releases.loading import read_live_name

REFRESH_RUN_CONFIG = {"resources": {"lake": {"config": {"reuse_fresh": True}}}}
# A run that died before it took the lock never gets a final status.
MAX_RUN_WAIT = timedelta(hours=1)
UNFINISHED_STATUSES = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
]


def build_refresh_sensor(
    name: str,
    job_name: str,
    retrain_job_name: str,
    upstream_keys: Mapping[str, dg.AssetKey],
    defaults: Mapping[str, Any],
    partitions: Sequence[str],
) -> dg.SensorDefinition:
    """Build the sensor for one instance of the asset graph.

    Its cursor holds each market's last source version. So a version is launched once: a refresh
    that failed or was rolled back is not repeated until the source changes again.

    Args:
        name: The sensor's name.
        job_name: The job that it launches.
        retrain_job_name: The job whose runs it waits for.
        upstream_keys: Maps a table name to the user-defined asset that replaces its file.
        defaults: The defaults of the `lake` resource's fields.
        partitions: The partition keys in the loaded definitions.
    """

    @dg.sensor(
        name=name,
        job_name=job_name,
        description="Publishes new data under the live weights, when a source changes.",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def source_changes(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        instance = context.instance
        versions = json.loads(context.cursor or "{}")
        busy_markets = _find_busy_markets(instance, (job_name, retrain_job_name))
        requests, skip_reasons = [], []
        for lake in list_market_lakes(LakeResource().build_run(defaults).lake.root):
            market, reason = lake.market, "The source is unchanged."
            if not read_live_name(lake.directory):
                reason = "There is no release to refresh."
            elif market in busy_markets or lake.lock.list_owners():
                reason = "Another run is using the lake."
            else:
                run = LakeResource().build_run(defaults, market)
                version, change = _detect_change(instance, run, upstream_keys)
                is_new = version != versions.get(market or "")
                versions[market or ""] = version
                if is_new and change:
                    requests.append(_build_request(market, change, partitions))
            skip_reasons.append(f"{market}: {reason}" if market else reason)
        skip_reason = None if requests else " ".join(skip_reasons)
        return dg.SensorResult(requests, skip_reason, cursor=json.dumps(versions))

    return source_changes


def _find_busy_markets(instance: dg.DagsterInstance, job_names: Sequence[str]) -> set[str | None]:
    """Return the markets with a run that may not hold the market's lock at this moment."""
    updated_after = datetime.now(UTC) - MAX_RUN_WAIT
    return {
        run.tags.get(PARTITION_TAG)
        for name in job_names
        for run in instance.get_runs(
            dg.RunsFilter(job_name=name, statuses=UNFINISHED_STATUSES, updated_after=updated_after)
        )
    }


def _detect_change(
    instance: dg.DagsterInstance, run: MarketRun, upstream_keys: Mapping[str, dg.AssetKey]
) -> tuple[str, str | None]:
    """Return the version of the source, and what the live release lacks of it, if anything."""
    try:
        if run.source.location is None and not upstream_keys:
            return "", None
        inputs = {name: read_external_inputs(name, run) for name in SOURCE_ASSETS}
        events = instance.get_latest_materialization_events(upstream_keys.values())
        version = hash_content(
            [inputs, sorted(event.timestamp for event in events.values() if event)]
        )
        changes = list(find_updated_tables(instance, run, upstream_keys).values())
        for name, external_inputs in inputs.items():
            record = run.store.read_record(name)
            if not record or record.provenance.external_inputs != external_inputs:
                changes.append(f"the source of {name} changed")
        if not changes and not explain_skipped_refresh(run):
            changes.append("the live release lacks the data that a run has read")
    except (RevueError, OSError) as error:
        # The run fails once with the same error, which triggers any alert on failed runs.
        return hash_content(str(error)), str(error)
    return version, "; ".join(changes) or None


def _build_request(market: str | None, reason: str, partitions: Sequence[str]) -> dg.RunRequest:
    return dg.RunRequest(
        run_config=REFRESH_RUN_CONFIG,
        # A market not in `partitions` is passed in `PARTITION_TAG` only.
        partition_key=market if market in partitions else None,
        tags={REASON_TAG: reason} | ({PARTITION_TAG: market} if market else {}),
    )
