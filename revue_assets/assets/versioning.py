"""A step wrapper that validates input lineage, reuses fresh values and hashes new ones."""

import functools
import time
from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg
import psutil
import pyarrow as pa
from dagster._core.definitions.source_asset import SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION

from revue_assets.asset_names import REFRESH_ASSET, UPSTREAM_INPUT
from revue_assets.assets.metadata import BlockingCheckError, build_check_result, restore_metadata
from revue_assets.automation.code_version import compute_code_version
from revue_assets.automation.staleness import compute_provenance, explain_staleness
from revue_assets.io_manager import IO_MANAGER_KEY, VersionedValue
from revue_assets.resources import LakeResource, convert_errors_to_failure
from revue_core.common.logs import log
from revue_core.lake.asset_store import LIVE_ASSETS, AssetRecord, Provenance
from revue_core.lake.content_hash import hash_content

GPU_TAGS = {"revue/hardware": "gpu"}
LAKE_ASSET_OPTIONS: dict[str, Any] = {
    "io_manager_key": IO_MANAGER_KEY,
    "code_version": compute_code_version(),
    "dagster_type": dg.PythonObjectDagsterType(VersionedValue),
    "output_required": False,
}
GPU_ASSET_OPTIONS: dict[str, Any] = {
    "pool": "gpu",
    "tags": GPU_TAGS,
    "op_tags": GPU_TAGS | {"dagster-celery/queue": "gpu"},
}
# Dagster logs no materialisation for an output whose metadata has this key.
SKIP_ASSET_EVENT_KEY = SYSTEM_METADATA_KEY_SOURCE_ASSET_OBSERVATION
TRAINING_GROUPS = ("retrieval", "ranking")


def versioned(compute: Callable[..., dg.MaterializeResult]) -> Callable[..., Iterator[Any]]:
    """Wrap `compute` to use a content hash as its data version, and to skip it unless stale."""
    name = compute.__name__

    @functools.wraps(compute)
    def run_step(lake: LakeResource, **inputs: Any) -> Iterator[Any]:
        context = dg.AssetExecutionContext.get()
        if _is_skipped(context, name, lake):
            yield from _skip_checks(context)
            return
        with convert_errors_to_failure():
            run = lake.market_run
            if context.assets_def.get_asset_spec().group_name not in TRAINING_GROUPS:
                lake.drop_dataset()
            provenance = compute_provenance(context.assets_def, run)
            # These read the live release or its history, which may be those of a refresh.
            if name not in ("recommendations", "experiment_report"):
                # Raises if the inputs were built from different versions of an upstream asset.
                run.store.read_lineage(*provenance.inputs)
            is_reusable = (
                lake.reuse_fresh and name != REFRESH_ASSET and UPSTREAM_INPUT not in inputs
            )
            is_reused = is_reusable and not explain_staleness(name, run, provenance)
            if is_reused:
                log.info("%s: still up to date", name)
                value = run.store.load(name)
                record = run.store.require_record(name)
                record = record.model_copy(update={"provenance": provenance})
            else:
                log.info("%s ...", name)
                _trim_heap()
                start_time = time.monotonic()
                try:
                    result = compute(lake, **inputs)
                except BlockingCheckError as error:
                    yield from error.checks
                    raise
                value, record = result.value, build_record(result, provenance)
                seconds = time.monotonic() - start_time
                log.info("%s: done in %.1f s%s", name, seconds, record.format_counts())
        for check_name, passed, message in record.checks:
            if not passed:
                log.warning("Warning from %s: %s", check_name, message)
        output = VersionedValue(value, record, _count_consumers(context))
        metadata = restore_metadata(record)
        metadata |= {"settings": provenance.settings, "reused": is_reused}
        if lake.trial:
            # A trial's outputs must not be recorded as the market's latest materialisations.
            metadata |= {"trial": lake.trial, SKIP_ASSET_EVENT_KEY: True}
            yield dg.Output(output, metadata=metadata)
            yield from _skip_checks(context)
        else:
            yield dg.MaterializeResult(
                value=output,
                metadata=metadata,
                check_results=[build_check_result(*outcome) for outcome in record.checks],
                data_version=dg.DataVersion(record.version),
            )
            if not record.checks:
                yield from _skip_checks(context)

    return run_step


def _is_skipped(context: dg.AssetExecutionContext, name: str, lake: LakeResource) -> bool:
    """A trial does not touch the live release, and a run that trains needs no refresh."""
    if name != REFRESH_ASSET:
        return bool(lake.trial) and name in LIVE_ASSETS
    release_key = dg.AssetKey([*context.asset_key.path[:-1], "release"])
    return bool(lake.trial) or release_key in context.job_def.asset_layer.selected_asset_keys


def _skip_checks(context: dg.AssetExecutionContext) -> Iterator[dg.Output[None]]:
    """Yield an empty output per selected check, which Dagster requires even if it is skipped."""
    for spec in context.assets_def.check_specs:
        if spec.key in context.selected_asset_check_keys:
            yield dg.Output(None, spec.get_python_identifier())


def _trim_heap() -> None:
    """Release unused memory to the OS, since the libraries' allocators do not share it."""
    psutil.heap_trim()
    pa.default_memory_pool().release_unused()


def _count_consumers(context: dg.AssetExecutionContext) -> int:
    """Return the number of steps in this run that load the current asset."""
    asset_layer = context.job_def.asset_layer
    children = asset_layer.asset_graph.get(context.asset_key).child_keys
    return len(children & asset_layer.selected_asset_keys)


def build_record(result: dg.MaterializeResult, provenance: Provenance) -> AssetRecord:
    """Build the record of a step's result, whose version is the hash of its value."""
    metadata: dict[str, Any] = dict(result.metadata or {})
    serialized = {
        key: dg.serialize_value(value)  # type: ignore[arg-type]
        for key, value in metadata.items()
        if isinstance(value, dg.MetadataValue)
    }
    return AssetRecord(
        version=hash_content(result.value),
        provenance=provenance,
        metadata=metadata | dict.fromkeys(serialized),  # Preserves the key order.
        serialized_metadata=serialized,
        checks=[
            (outcome.check_name, outcome.passed, outcome.metadata["message"].value)
            for outcome in result.check_results
        ],
    )
