"""Publish the model if it passes the gate, and export the live release's recommendations."""

from dataclasses import replace
from typing import Any

import dagster as dg
import polars as pl

from revue_assets.assets.metadata import build_check_specs, describe_live_release, describe_origin
from revue_assets.assets.release_gate import enforce_gate
from revue_assets.assets.versioning import LAKE_ASSET_OPTIONS, versioned
from revue_assets.io_manager import ExportReference, PublishedRelease
from revue_assets.launchpad import declare_settings
from revue_assets.resources import LakeResource, get_live_version_at_start
from revue_core.data.calendar import Calendar
from revue_core.data.readers.rejection import ParsedTable
from revue_core.evaluation.gate.backtest_checks import select_quality_reference
from revue_core.evaluation.gate.checks import CHECKS, QUALITY_CHECK
from revue_core.evaluation.reporting.descriptions import summarise_evaluation
from revue_core.evaluation.result import Evaluation
from revue_core.evaluation.track_record import TrackRecord
from revue_core.features.listing_features import ListingFeatures
from revue_core.lake.experiment_variants import attach_experiment
from revue_core.lake.lake_markets import read_other_markets
from revue_core.lake.market_export import export_live_release
from revue_core.lake.market_refresh import compute_data_version
from revue_core.lake.pruning import prune_lake
from revue_core.lake.published_copies import publish_copy
from revue_core.lake.run_options import persist_options
from revue_core.lake.stored_history import persist_history
from revue_core.model.model import Model
from revue_core.model.other_markets import OtherMarkets
from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.releases.loading import read_live_name
from revue_core.releases.manifest import Manifest
from revue_core.releases.publishing import publish_release
from revue_core.retrieval.retrieval_artefacts import ListingIndex, Towers
from revue_core.serving.exclusions import select_latest_non_stays
from revue_core.serving.rules import apply_rules


@dg.asset(
    group_name="release",
    kinds={"python"},
    config_schema=declare_settings("gate", "releases", "rules", "experiment"),
    check_specs=build_check_specs("release", CHECKS, blocking=True),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def release(
    lake: LakeResource,
    listing_features: ListingFeatures,
    stays: pl.DataFrame,
    raw_events: ParsedTable,
    other_markets: OtherMarkets,
    two_tower: Towers,
    listing_index: ListingIndex,
    ranker: Ranker,
    raw_calendar: Calendar,
    evaluation: Evaluation,
    track_record: TrackRecord,
) -> dg.MaterializeResult[PublishedRelease]:
    """One immutable, self-contained directory, which goes live only if every check passes."""
    from revue_core.evaluation.reporting.model_card import render_model_card
    from revue_core.evaluation.reporting.report import render_report

    context, run, settings = dg.AssetExecutionContext.get(), lake.market_run, lake.settings
    market_lake = run.lake
    # Reread, to include the guests of markets added since training, without retraining.
    other_markets = read_other_markets(market_lake, stays)
    model = Model(
        listing_features,
        stays,
        two_tower,
        listing_index,
        ranker,
        raw_events.rows,
        other_markets.stays,
        raw_calendar,
        # As an input, `history` would keep its review texts in memory throughout training.
        select_latest_non_stays(stays, run.store.load("history").non_stays),
    )
    model = apply_rules(model, settings.rules)
    lineage = run.store.read_lineage("evaluation")
    model_settings = run.config.restore_settings(lineage).model_copy(
        update={"rules": settings.rules, "experiment": settings.experiment}
    )
    model = replace(model, event_columns=model_settings.reading.columns.get("events", {}))
    origin = describe_origin(run.config, lineage)
    is_synthetic = origin["synthetic"]
    checks, overridden_checks = enforce_gate(run, settings.gate, model, evaluation, is_synthetic)
    model = attach_experiment(market_lake, model, settings.experiment, model_settings.cleaning)
    persist_history(market_lake)

    quality_reference = None
    # If `force` overrode the quality check, this release becomes the new quality reference.
    if QUALITY_CHECK not in overridden_checks:
        quality_reference = select_quality_reference(
            market_lake.directory, stays, evaluation.settings, is_synthetic
        )

    def render_release_report(manifest: Manifest) -> str:
        return render_report(
            model,
            evaluation,
            release=manifest.name,
            market=market_lake.market,
            created=manifest.created,
            track_record=track_record,
            **origin,
        )

    manifest = publish_release(
        market_lake.directory,
        model,
        model_settings,
        report=render_release_report,
        model_card=render_model_card(model, evaluation, model_settings, is_synthetic),
        metrics=evaluation.figures,
        backtest_summary=summarise_evaluation(evaluation),
        overridden_checks=overridden_checks,
        quality_reference=quality_reference,
        expected_live_version=get_live_version_at_start(context, market_lake),
        data_version=compute_data_version(run),
        **origin,
    )
    persist_options(market_lake, run.config.options)
    pruned = prune_lake(market_lake, run.config.settings)
    publish_copy(market_lake, settings.releases.publish_to)
    metadata = describe_live_release(context.instance, market_lake.directory) | {
        "pruned": pruned,
        "published_to": settings.releases.publish_to,
    }
    return dg.MaterializeResult(
        value=PublishedRelease(manifest.name), metadata=metadata, check_results=checks
    )


@dg.asset(
    group_name="release",
    kinds={"parquet"},
    config_schema=declare_settings("export", "pairs", "index", "experiment"),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def recommendations(
    lake: LakeResource, release: PublishedRelease
) -> dg.MaterializeResult[ExportReference]:
    """One row per guest and rank, computed with the live release."""
    return write_market_export(lake)


def write_market_export(lake: LakeResource) -> dg.MaterializeResult[ExportReference]:
    """Compute the asset `recommendations`, in its own step or in that of a refresh."""
    market_lake, settings = lake.market_run.lake, lake.settings
    trust = [*settings.component_names, *settings.experiment.trust]
    summary = export_live_release(market_lake, settings.export, trust)
    export = ExportReference(str(read_live_name(market_lake.directory)), settings.export)
    metadata: dict[str, Any] = {
        "rows": summary.rows,
        "release": export.release,
        **summary.figures,
        "notices": summary.notices,
        "path": dg.MetadataValue.path(market_lake.directory / settings.export.file_name),
    }
    return dg.MaterializeResult(value=export, metadata=metadata)
