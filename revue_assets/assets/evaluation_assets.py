"""The backtest of a new model, and the track record of the live one."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

import dagster as dg
import polars as pl

from revue_assets.assets.metadata import (
    build_check_result,
    build_check_specs,
    describe_origin,
    store_report,
)
from revue_assets.assets.versioning import GPU_ASSET_OPTIONS, LAKE_ASSET_OPTIONS, versioned
from revue_assets.automation.staleness import compute_provenance
from revue_assets.launchpad import declare_settings
from revue_assets.resources import LakeResource
from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.data.readers.rejection import ParsedTable
from revue_core.evaluation import column_leakage
from revue_core.evaluation.reporting.descriptions import summarise_evaluation
from revue_core.evaluation.result import Evaluation
from revue_core.evaluation.track_record import TrackRecord
from revue_core.evaluation.track_record import compute_track_record as score_release
from revue_core.features.listing_features import ListingFeatures
from revue_core.lake.backtest_cache import BacktestCache
from revue_core.lake.job_directories import record_job_parent
from revue_core.lake.run_options import persist_options
from revue_core.model.fit import fit_model
from revue_core.model.model import Model
from revue_core.model.other_markets import OtherMarkets
from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.releases.loading import locate_trained_release, open_release, read_live_name
from revue_core.retrieval.retrieval_artefacts import ListingIndex, Towers
from revue_core.serving.recommender import Recommender
from revue_core.serving.rules import resolve_rules

RULES_CHECK = "rules_match_listings"
EVALUATION_CHECKS = {
    RULES_CHECK: "Every business rule matches some listings, and names only values that exist.",
    column_leakage.LEAKAGE_CHECK: "No user-defined listing column shows signs of data leakage.",
}


@dg.asset(
    group_name="release",
    kinds={"pytorch"},
    config_schema=declare_settings("evaluation", "compute", "rules"),
    check_specs=build_check_specs("evaluation", EVALUATION_CHECKS),
    **LAKE_ASSET_OPTIONS,
    **GPU_ASSET_OPTIONS,
)
@versioned
def evaluation(
    lake: LakeResource,
    listing_features: ListingFeatures,
    stays: pl.DataFrame,
    raw_events: ParsedTable,
    other_markets: OtherMarkets,
    two_tower: Towers,
    listing_index: ListingIndex,
    ranker: Ranker,
) -> dg.MaterializeResult[Evaluation]:
    """Backtest metrics: the model is refitted on a training split and scored on held-out stays."""
    from revue_core.evaluation.backtest import backtest
    from revue_core.evaluation.reporting.report import render_report

    context, run, settings = dg.AssetExecutionContext.get(), lake.market_run, lake.settings
    record_job_parent(run.lake, settings.compute)
    model = Model(
        listing_features,
        stays,
        two_tower,
        listing_index,
        ranker,
        raw_events.rows,
        other_markets.stays,
        rules=resolve_rules(listing_features, settings.rules),
    )
    cache = BacktestCache(run.store, compute_provenance(context.assets_def, run))
    result = backtest(
        model,
        settings.evaluation,
        settings.compute,
        priors=other_markets.backtest_priors,
        fit=partial(fit_model, cache=cache),
    )
    origin = describe_origin(run.config, run.store.read_lineage("ranker"))
    report = render_report(
        model,
        result,
        created=datetime.now(UTC),
        market=run.lake.market,
        trial=run.lake.trial,
        **origin,
    )
    run.lake.write_report(report)
    if lake.trial:
        options = run.config.options
        persist_options(
            run.lake, options.model_copy(update={"changes": options.changes | run.config.overrides})
        )
    metadata: dict[str, Any] = {
        "verdict": summarise_evaluation(result),
        "report": store_report(context.instance, report),
        "results": dg.MetadataValue.md(result.headline_markdown()),
    }
    leakage_check = column_leakage.check_column_leakage(
        model.features, model.stays, settings.evaluation
    )
    return dg.MaterializeResult(
        value=result,
        metadata=metadata | result.figures,
        check_results=[
            build_check_result(*leakage_check),
            build_check_result(
                RULES_CHECK,
                not model.rules.warnings,
                " ".join(model.rules.warnings) or "No rule has a warning.",
            ),
        ],
    )


@dg.asset(
    group_name="release",
    kinds={"polars"},
    config_schema=declare_settings("evaluation", "pairs", "index"),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def track_record(lake: LakeResource, stays: pl.DataFrame) -> dg.MaterializeResult[TrackRecord]:
    """Metrics of the live weights' release, unrefreshed, on the stays after its snapshot date."""
    directory, settings = lake.market_run.lake.directory, lake.settings
    record = TrackRecord()
    if read_live_name(directory):
        try:
            model, manifest = open_release(
                locate_trained_release(directory), trust=settings.component_names
            )
        except RevueError as error:
            log.warning("The track record is skipped: the live release cannot be opened. %s", error)
        else:
            record = score_release(Recommender(model), manifest, stays, settings.evaluation)
    metrics = {name: value for name, value in record.metrics.items() if value is not None}
    return dg.MaterializeResult(value=record, metadata={"verdict": record.summarise(), **metrics})
