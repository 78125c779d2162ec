"""Detect stale assets by comparing their stored and current provenance."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import dagster as dg
from pydantic import JsonValue

from revue_assets.asset_names import ASSET_NAMES
from revue_assets.automation.code_version import compute_code_version, compute_user_code_version
from revue_assets.launchpad import get_declared_groups
from revue_core.data.readers.source_tables import compute_snapshot_versions
from revue_core.lake.asset_store import LIVE_ASSETS, AssetRecord, Provenance
from revue_core.lake.content_hash import hash_content
from revue_core.lake.experiment_records import read_report_inputs
from revue_core.lake.lake_markets import list_other_live_markets
from revue_core.lake.layout import Lake
from revue_core.lake.market_export import is_export_current, read_export_inputs
from revue_core.lake.market_refresh import compute_data_version, hash_serving_settings
from revue_core.lake.market_run import MarketRun
from revue_core.lake.run_increments import has_current_increments
from revue_core.releases.loading import (
    locate_release,
    read_live_name,
    read_live_version,
    read_weights_name,
)
from revue_core.releases.manifest import read_manifest
from revue_core.releases.publishing import verify_live_release

# These settings groups affect only execution and publishing, so they make no asset stale.
UNVERSIONED_GROUPS = {"scoring", "compute", "gate", "releases"}


def compute_provenance(asset: dg.AssetsDefinition, run: MarketRun) -> Provenance:
    """Compute the current code version, settings and input versions of `asset`."""
    name = asset.key.path[-1]
    groups = get_declared_groups(asset) - UNVERSIONED_GROUPS
    inputs = {parent: run.store.read_record(parent) for parent in _list_inputs(asset)}
    return Provenance(
        code=compute_code_version(),
        settings=run.config.settings.model_dump(mode="json", include=groups),
        external_inputs=read_external_inputs(name, run),
        inputs={parent: record.version for parent, record in inputs.items() if record},
        lineage_hash=_hash_lineage(run) if name == "release" else "",
    )


def explain_staleness(
    name: str, run: MarketRun, provenance: Provenance, verify_outputs: bool = True
) -> str | None:
    """Return why the stored asset `name` is stale given `provenance`, or None if it is fresh."""
    record = run.store.read_record(name)
    if record and name == "recommendations" and not verify_outputs:
        # A rollback rewrites the export without a run, so the stored release version can differ.
        provenance = provenance.model_copy(
            update={"external_inputs": record.provenance.external_inputs}
        )
    if record and (change := _describe_change(record, provenance, run.lake)):
        return change
    if not record:
        return "it is missing"
    if verify_outputs and not _is_output_valid(name, run):
        return "its output is missing, outdated or corrupt"
    return None


def find_stale_assets(
    assets: Iterable[dg.AssetsDefinition],
    run: MarketRun,
    known_reasons: Mapping[str, str] = {},
    *,
    verify_outputs: bool = True,
) -> dict[str, str | None]:
    """Map each stale asset's name to its reason, and each downstream asset's name to None.

    The staleness of a downstream asset is unknown until its inputs are rebuilt.

    Args:
        assets: The assets to check, in topological order.
        run: The market, with the source and the settings to compare with.
        known_reasons: Maps the names of assets to treat as stale to their reasons.
        verify_outputs: Also verify the integrity of the live release and the export.
    """
    reasons: dict[str, str | None] = {}
    for asset in assets:
        name = asset.key.path[-1]
        if run.lake.trial and name in LIVE_ASSETS:
            continue
        if reasons.keys() & _list_inputs(asset):
            reasons[name] = None
        elif name in known_reasons:
            reasons[name] = known_reasons[name]
        elif reason := explain_staleness(name, run, compute_provenance(asset, run), verify_outputs):
            reasons[name] = reason
    return reasons


def format_reasons(reasons: Mapping[str, str | None]) -> str:
    """Format the result of `find_stale_assets` as one line."""
    return "; ".join(f"{name}: {reason}" for name, reason in reasons.items() if reason)


def read_external_inputs(name: str, run: MarketRun) -> dict[str, JsonValue]:
    """Return the versions of the inputs of `name` other than assets and versioned settings."""
    lake, settings = run.lake, run.config.settings
    match name:
        case "raw_listings" | "raw_reviews" | "raw_events" | "raw_calendar":
            return {"the source": run.source.get_table_version(name.removeprefix("raw_"))}
        case "history":
            snapshots = run.source.list_older_snapshots()
            return {
                "the older snapshots": hash_content(
                    [compute_snapshot_versions(path, settings.reading) for path in snapshots]
                ),
                # The thresholds determine which older snapshots are merged.
                "the gate's thresholds": settings.gate.model_dump(mode="json")
                if snapshots
                else None,
            }
        case "two_tower":
            return _read_warm_start_version(settings.towers.warm_start, lake)
        case "ranker":
            return _read_warm_start_version(settings.ranker.warm_start, lake)
        case "listing_index":
            return {"the code of index.sources": compute_user_code_version(settings.index.sources)}
        case "ranker_dataset":
            return {"the code of pairs.signals": compute_user_code_version(settings.pairs.signals)}
        case "release":
            # The gate reads the source, which can be truncated with no change to the history.
            reviews = run.store.read_record("raw_reviews")
            return {
                "the source's stays": reviews.version if reviews else None,
                "the other markets": hash_content(
                    [other.market for other in list_other_live_markets(lake)]
                ),
                "releases.publish_to": settings.releases.publish_to,
            }
        case "experiment_report" if settings.experiment.name:
            return read_report_inputs(lake)
        case "recommendations":
            return {
                "the live release": read_live_version(lake.directory),
                "its rules": hash_serving_settings(settings),
                **read_export_inputs(settings.export),
            }
    return {}


def _list_inputs(asset: dg.AssetsDefinition) -> list[str]:
    return [name for name in asset.input_names if name in ASSET_NAMES]


def _read_warm_start_version(path: str | None, lake: Lake) -> dict[str, JsonValue]:
    """Return the name of the warm-start release at `path`, or {} if there is none.

    `lake` itself is ignored, because each of its releases would make the models stale.
    """
    if not path or Path(path).resolve() == lake.directory:
        return {}
    return {"the warm start": read_manifest(locate_release(Path(path))).weights_release}


def _describe_change(record: AssetRecord, new: Provenance, lake: Lake) -> str | None:
    stored = record.provenance
    if stored.lineage_hash and record.metadata["release"] not in (
        read_live_name(lake.directory),
        read_weights_name(lake.directory),
    ):
        # After a rollback, compare only the lineage hash, which is unchanged by a new market
        # or a guest erasure.
        is_changed = new.lineage_hash != stored.lineage_hash
        return "inputs changed since the rollback" if is_changed else None
    changes = [
        name
        for name in new.external_inputs
        if new.external_inputs[name] != stored.external_inputs.get(name)
    ]
    changes += [name for name in new.inputs if new.inputs[name] != stored.inputs.get(name)]
    if new.settings != stored.settings:
        changes.append("settings")
    if new.code != stored.code:
        changes.append("code")
    return f"{', '.join(changes)} changed" if changes else None


def _hash_lineage(run: MarketRun) -> str:
    """Hash the source, settings and code behind a release, but not the assets in between."""
    lineage: list[object] = []
    for name in ASSET_NAMES:
        if name not in LIVE_ASSETS and (record := run.store.read_record(name)):
            lineage.append(record.provenance.model_dump(exclude={"inputs"}))
            # An upstream table has no file checksum, so its content hash identifies it.
            if name.startswith("raw_") and not run.source.reads_file(name.removeprefix("raw_")):
                lineage.append(record.version)
    return hash_content(lineage)


def _is_output_valid(name: str, run: MarketRun) -> bool:
    """Return whether the files that asset `name` writes outside the asset store are valid."""
    if name == "release":
        live = verify_live_release(run.lake.directory)
        if live and live.refresh_of == run.store.require_record(name).metadata["release"]:
            # The source or the rules may have changed back since the refresh.
            return live.data_version == compute_data_version(run)
        return live is not None  # Accept any valid release, so that a rollback persists.
    if name == "recommendations":
        return is_export_current(run.lake, run.config.settings.export.file_name)
    if name.startswith("raw_") and run.config.settings.reading.is_incremental:
        return has_current_increments(
            run.lake, name.removeprefix("raw_"), run.store.require_record(name)
        )
    return True
