"""The asset that publishes the newest data under the live release's weights."""

from dataclasses import replace
from typing import Any

import dagster as dg

from revue_assets.asset_names import REFRESH_ASSET
from revue_assets.assets.metadata import build_check_specs
from revue_assets.assets.release_assets import recommendations, write_market_export
from revue_assets.assets.release_gate import enforce_refresh_gate
from revue_assets.assets.versioning import LAKE_ASSET_OPTIONS, build_record, versioned
from revue_assets.automation.staleness import compute_provenance
from revue_assets.io_manager import PublishedRelease
from revue_assets.launchpad import declare_settings, get_declared_groups
from revue_assets.resources import LakeResource, get_live_version_at_start
from revue_core.common.logs import log
from revue_core.data.calendar import Calendar
from revue_core.data.history import History
from revue_core.data.readers.rejection import ParsedTable
from revue_core.evaluation.gate.checks import CHECKS, REFRESH_CHECKS
from revue_core.evaluation.gate.live_release import LiveRelease
from revue_core.lake.experiment_variants import attach_experiment
from revue_core.lake.lake_markets import read_other_markets
from revue_core.lake.market_export import is_export_current
from revue_core.lake.market_refresh import (
    SERVING_GROUPS,
    explain_skipped_refresh,
    publish_refresh,
    read_live_manifest,
)
from revue_core.lake.market_run import MarketRun
from revue_core.lake.pruning import prune_releases_and_downloads
from revue_core.lake.published_copies import publish_copy
from revue_core.lake.run_options import persist_changed_options
from revue_core.lake.stored_history import persist_history
from revue_core.model.refresh import refresh_model
from revue_core.releases.loading import locate_release, open_release, read_release_settings
from revue_core.releases.migrations.feature_encodings import ensure_feature_encoding
from revue_core.serving.exclusions import select_latest_non_stays
from revue_core.serving.rules import apply_rules
from revue_core.settings import Settings

SETTINGS_GROUPS = {"reading", "gate", "releases", *SERVING_GROUPS}
SETTINGS_GROUPS |= get_declared_groups(recommendations)


@dg.asset(
    group_name="refresh",
    kinds={"python"},
    config_schema=declare_settings(*sorted(SETTINGS_GROUPS)),
    check_specs=build_check_specs(
        REFRESH_ASSET, {name: CHECKS[name] for name in REFRESH_CHECKS}, blocking=True
    ),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def refreshed_release(
    lake: LakeResource, history: History, raw_events: ParsedTable, raw_calendar: Calendar
) -> dg.MaterializeResult[PublishedRelease]:
    """A release with the newest data and the live weights. Nothing is trained.

    It is skipped in a run that also selects `release`.
    """
    run, settings = lake.market_run, lake.settings
    metadata: dict[str, Any] = {}
    checks: list[dg.AssetCheckResult] = []
    if reason := explain_skipped_refresh(run):
        log.info("%s", reason)
        metadata["skipped"] = reason
    else:
        checks = _publish_tables(lake, history, raw_events, raw_calendar)
        metadata["pruned"] = prune_releases_and_downloads(run.lake, run.config.settings)
    persist_changed_options(run.lake, run.config.options)
    publish_copy(run.lake, settings.releases.publish_to)
    if is_export_due(run):
        provenance = compute_provenance(recommendations, run)
        export = write_market_export(lake)
        run.store.save("recommendations", export.value, build_record(export, provenance))
    elif not is_export_current(run.lake, settings.export.file_name):
        log.info("The export exceeds releases.refresh_export_max_guests, and is left as it is.")
    manifest = read_live_manifest(run.lake)
    metadata |= {
        "release": manifest.name,
        "weights_of": manifest.weights_release,
        "listings": manifest.listing_count,
        "stays": manifest.stay_count,
    }
    return dg.MaterializeResult(
        value=PublishedRelease(manifest.name), metadata=metadata, check_results=checks
    )


def is_export_due(run: MarketRun) -> bool:
    """Whether a refresh rewrites the export: for other settings, or if it is small and outdated."""
    settings, record = run.config.settings, run.store.read_record("recommendations")
    if record is None:
        return True
    old, new = record.provenance, compute_provenance(recommendations, run)
    input_names = new.external_inputs.keys() - {"the live release", "the date"}
    if old.settings != new.settings or any(
        old.external_inputs.get(name) != new.external_inputs[name] for name in input_names
    ):
        return True
    if is_export_current(run.lake, settings.export.file_name):
        return False
    return record.metadata["guests"] <= settings.releases.refresh_export_max_guests


def _publish_tables(
    lake: LakeResource, history: History, events: ParsedTable, calendar: Calendar
) -> list[dg.AssetCheckResult]:
    """Refresh the live model, and publish it if it passes the gate. Return the check results."""
    run, settings = lake.market_run, lake.settings
    directory = locate_release(run.lake.directory)
    live = LiveRelease(*open_release(directory, settings.component_names), directory)
    cleaning = read_release_settings(directory, Settings).cleaning
    model = refresh_model(
        ensure_feature_encoding(live.model, history.listings, cleaning),
        history.listings,
        history.reviews,
        events.rows,
        read_other_markets(run.lake, history.reviews).stays,
        calendar,
        cleaning,
    )
    non_stays = select_latest_non_stays(model.stays, history.non_stays)
    event_columns = settings.reading.columns.get("events", {})
    model = replace(model, non_stays=non_stays, event_columns=event_columns)
    model = apply_rules(model, settings.rules)
    if model.user_classes:
        _ = model.pair_features  # Raises if a signal cannot be computed from the new tables.
    checks, overridden_checks = enforce_refresh_gate(run, settings.gate, model, live)
    model = attach_experiment(run.lake, model, settings.experiment, cleaning)
    persist_history(run.lake)
    live_version = get_live_version_at_start(dg.AssetExecutionContext.get(), run.lake)
    publish_refresh(run, live, model, overridden_checks, live_version)
    return checks
