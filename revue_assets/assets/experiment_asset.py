"""The report of the running experiment."""

from typing import Any

import dagster as dg
import polars as pl

from revue_assets.assets.metadata import build_check_result, build_check_specs, store_report
from revue_assets.assets.versioning import LAKE_ASSET_OPTIONS, versioned
from revue_assets.launchpad import declare_settings
from revue_assets.resources import LakeResource
from revue_core.common.files import write_text_atomically

RATIO_CHECK = "no_sample_ratio_mismatch"
RATIO_DESCRIPTION = "Each variant's number of guests is plausible for its weight."


@dg.asset(
    group_name="release",
    kinds={"polars"},
    deps=["recommendations"],
    config_schema=declare_settings("experiment"),
    check_specs=build_check_specs("experiment_report", {RATIO_CHECK: RATIO_DESCRIPTION}),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def experiment_report(lake: LakeResource) -> dg.MaterializeResult[pl.DataFrame]:
    """One row per variant and metric of the running experiment, with its difference."""
    market_lake, name = lake.market_run.lake, lake.settings.experiment.name
    if not name:
        message = "No experiment is running."
        return dg.MaterializeResult(
            value=pl.DataFrame(),
            metadata={"conclusion": message},
            check_results=[build_check_result(RATIO_CHECK, True, message)],
        )
    from revue_core.experiments.report_page import render_page, render_plots
    from revue_core.lake.experiment_reports import report_experiment

    result = report_experiment(market_lake.root, name, market=market_lake.market)
    page, path = render_page(result), market_lake.directory / f"experiment-{name}.html"
    write_text_atomically(path, page)
    metadata: dict[str, Any] = {
        "conclusion": result.conclusion,
        "sensitivity": result.sensitivity,
        "report": store_report(dg.AssetExecutionContext.get().instance, page),
        "path": dg.MetadataValue.path(path),
        "guests": sum(variant.guests for variant in result.variants),
    }
    for metric, url in render_plots(result).items():
        metadata[f"lift_in_{metric}"] = dg.MetadataValue.md(f"![Lift in {metric}]({url})")
    # Dagster plots each numeric entry over the materialisations.
    for variant in result.variants:
        for metric, difference in variant.differences.items():
            if difference:
                key = f"{name}/{variant.name}/{metric}"
                if difference.lift is not None:
                    metadata[f"{key}/lift"] = difference.lift
                metadata[f"{key}/difference"] = difference.estimate
                metadata |= {f"{key}/low": difference.low, f"{key}/high": difference.high}
    is_balanced = not result.mismatched_variants
    check = build_check_result(
        RATIO_CHECK, is_balanced, RATIO_DESCRIPTION if is_balanced else result.conclusion
    )
    return dg.MaterializeResult(value=result.to_frame(), metadata=metadata, check_results=[check])
