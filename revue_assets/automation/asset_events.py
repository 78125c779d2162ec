"""Report runless asset events to synchronise Dagster's UI with a market's stored assets.

A rollback, or adding the first market, changes the lake without a run. A failed run or a trial
changes the UI but not the stored assets.
"""

from collections.abc import Mapping
from typing import Any

import dagster as dg
from dagster._core.definitions import data_version
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData,
)

from revue_assets.assets.metadata import describe_live_release, restore_metadata
from revue_core.evaluation.gate.checks import CHECKS
from revue_core.lake.asset_store import AssetRecord, AssetStore
from revue_core.lake.layout import Lake
from revue_core.releases.loading import (
    locate_release,
    parse_release_number,
    read_live_name,
    read_weights_name,
)
from revue_core.releases.manifest import read_manifest

type AssetKeys = Mapping[str, dg.AssetKey]
"""Maps an asset name to its key in one instance of the asset graph."""


def sync_asset_events(
    instance: dg.DagsterInstance, lake: Lake, keys: AssetKeys, is_up_to_date: bool = False
) -> None:
    """Report each stored asset and its checks, unless Dagster's latest events already match.

    Args:
        instance: The Dagster instance to report to.
        lake: The market's lake. No other run may hold its lock.
        keys: The assets' keys, in topological order.
        is_up_to_date: True if no asset is stale, so a failed run's statuses can be cleared.
    """
    store = AssetStore(lake.assets)
    for name, key in keys.items():
        record = store.read_record(name)
        if record is None:
            continue
        latest_event = _fetch_latest_materialisation(instance, key, lake.market)
        if (
            latest_event is None
            or not _is_event_current(latest_event, name, record, lake)
            or (is_up_to_date and _has_failed_since(instance, key, lake.market, latest_event))
        ):
            _report_materialisation(instance, lake, name, record, keys)
            _report_checks(instance, lake, name, record, key)
        elif is_up_to_date and _has_skipped_checks(instance, key, _list_checks(lake, name, record)):
            _report_checks(instance, lake, name, record, key)


def _fetch_latest_materialisation(
    instance: dg.DagsterInstance, key: dg.AssetKey, market: str | None
) -> dg.EventLogRecord | None:
    records_filter = dg.AssetRecordsFilter(key, asset_partitions=[market] if market else None)
    return next(iter(instance.fetch_materializations(records_filter, limit=1).records), None)


def _is_event_current(event: dg.EventLogRecord, name: str, record: AssetRecord, lake: Lake) -> bool:
    materialisation = event.asset_materialization
    assert materialisation
    if name in ("release", "recommendations") and (live_name := read_live_name(lake.directory)):
        release = materialisation.metadata.get("release")
        if release is None:
            return False
        names = read_weights_name(lake.directory), release.value, live_name
        weights_number, event_number, live_number = map(parse_release_number, map(str, names))
        if not weights_number <= event_number <= live_number:
            return False
        if weights_number != live_number:
            return True  # An event for each refresh would trigger downstream assets, such as mail.
    return (materialisation.tags or {}).get(data_version.DATA_VERSION_TAG) == record.version


def _has_failed_since(
    instance: dg.DagsterInstance, key: dg.AssetKey, market: str | None, event: dg.EventLogRecord
) -> bool:
    planned_event = instance.get_latest_planned_materialization_info(key, market)
    if planned_event is None or planned_event.storage_id < event.storage_id:
        return False
    run = instance.get_run_by_id(planned_event.run_id)
    return run is not None and run.is_failure


def _has_skipped_checks(
    instance: dg.DagsterInstance, key: dg.AssetKey, checks: list[tuple[str, bool, str]]
) -> bool:
    """Return whether a finished run planned one of `checks` but did not evaluate it."""
    for check_name, _, _ in checks:
        latest_record = instance.get_latest_asset_check_evaluation_record(
            dg.AssetCheckKey(key, check_name)
        )
        if latest_record and latest_record.status.value == "PLANNED":
            run = instance.get_run_by_id(latest_record.run_id)
            return run is None or run.is_finished
    return False


def _report_materialisation(
    instance: dg.DagsterInstance, lake: Lake, name: str, record: AssetRecord, keys: AssetKeys
) -> None:
    # Without the versions of its code and inputs, Dagster would show the asset as unsynced.
    tags = {
        data_version.DATA_VERSION_TAG: record.version,
        data_version.DATA_VERSION_IS_USER_PROVIDED_TAG: "true",
        data_version.CODE_VERSION_TAG: record.provenance.code,
    }
    for parent, version in record.provenance.inputs.items():
        tags[data_version.get_input_data_version_tag(keys[parent])] = version
        if event := _fetch_latest_materialisation(instance, keys[parent], lake.market):
            tags[data_version.get_input_event_pointer_tag(keys[parent])] = str(event.storage_id)
    metadata = _describe_asset(instance, lake, name, record)
    instance.report_runless_asset_event(
        dg.AssetMaterialization(keys[name], metadata=metadata, partition=lake.market, tags=tags)
    )


def _describe_asset(
    instance: dg.DagsterInstance, lake: Lake, name: str, record: AssetRecord
) -> dict[str, Any]:
    live_name = read_live_name(lake.directory)
    if name == "release" and live_name:
        return describe_live_release(instance, lake.directory)
    metadata = restore_metadata(record)
    if name == "recommendations" and live_name and metadata.get("release") != live_name:
        # The record's counts describe the rolled-back release's export.
        return {"release": live_name, "path": metadata.get("path")}
    return metadata


def _list_checks(lake: Lake, name: str, record: AssetRecord) -> list[tuple[str, bool, str]]:
    """Return each check's (name, passed, message); after a rollback, the live release's."""
    live_name = read_live_name(lake.directory)
    if name != "release" or live_name in (None, record.metadata.get("release")):
        return record.checks
    overridden_checks = read_manifest(locate_release(lake.directory)).overridden_checks
    return [
        (check, False, f"{live_name} was published with --force.")
        if check in overridden_checks
        else (check, True, f"This check did not reject {live_name} when it was published.")
        for check in CHECKS
    ]


def _report_checks(
    instance: dg.DagsterInstance, lake: Lake, name: str, record: AssetRecord, key: dg.AssetKey
) -> None:
    # Checks are not partitioned: the UI shows those of the latest materialisation in any market.
    event = _fetch_latest_materialisation(instance, key, None)
    if event is None or event.partition_key != lake.market:
        return
    target = AssetCheckEvaluationTargetMaterializationData(
        storage_id=event.storage_id, run_id=event.run_id, timestamp=event.timestamp
    )
    for check_name, passed, message in _list_checks(lake, name, record):
        instance.report_runless_asset_event(
            dg.AssetCheckEvaluation(
                key,
                check_name,
                passed,
                metadata={"message": message},
                target_materialization_data=target,
                severity=dg.AssetCheckSeverity.WARN,
            )
        )
