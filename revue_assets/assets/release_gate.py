"""The release gate. It runs inside the step that publishes, so no asset selection can skip it."""

import dagster as dg
import polars as pl

from revue_assets.asset_names import ASSET_NAMES
from revue_assets.assets.metadata import BlockingCheckError, build_check_result
from revue_assets.automation.staleness import read_external_inputs
from revue_core.common.errors import LakeError, RevueError
from revue_core.common.files import write_text_atomically
from revue_core.data.columns import DATE, LISTING_ID
from revue_core.data.ids import unify_id_dtype
from revue_core.evaluation.gate.checks import (
    GateCheckResult,
    check_against_live_release,
    check_refreshed_model,
)
from revue_core.evaluation.gate.live_release import LiveRelease
from revue_core.evaluation.result import Evaluation
from revue_core.evaluation.settings import GateSettings
from revue_core.ingest.source_files import is_http_url
from revue_core.lake.market_run import MarketRun
from revue_core.lake.run_increments import adapt_gate_settings, format_increment_advice
from revue_core.lake.run_options import read_options
from revue_core.lake.stored_history import record_gate_result
from revue_core.model.model import Model
from revue_core.releases.loading import read_live_name

FORCE_HINT = "--force, or `force: true` in the launchpad,"


def enforce_gate(
    run: MarketRun, settings: GateSettings, model: Model, evaluation: Evaluation, is_synthetic: bool
) -> tuple[list[dg.AssetCheckResult], list[str]]:
    """Return the check results and the overridden checks' names. Raise if a check blocks."""
    lake, is_current_source = run.lake, _verify_source(run)
    release_record, stays_record = map(run.store.read_record, ("release", "stays"))
    were_stays_published = bool(
        release_record
        and stays_record
        and release_record.provenance.inputs["stays"] == stays_record.version
    )
    results = check_against_live_release(
        lake.directory,
        model,
        evaluation,
        is_synthetic,
        adapt_gate_settings(run, settings),
        stays_were_published=were_stays_published,
        source_stays=_load_source_bookings(run, model),
    )
    try:
        return _enforce_results(run, results, "the new model", is_current_source)
    except BlockingCheckError:
        # Only `force` reads these options, so that rejected ones do not fail every nightly run.
        write_text_atomically(lake.rejected_options, run.config.options.model_dump_json(indent=1))
        raise


def enforce_refresh_gate(
    run: MarketRun, settings: GateSettings, model: Model, live: LiveRelease
) -> tuple[list[dg.AssetCheckResult], list[str]]:
    """Like `enforce_gate`, with only the checks that need no backtest."""
    is_current_source = _verify_source(run)
    source_stays = _load_source_bookings(run, model)
    results = check_refreshed_model(model, live, adapt_gate_settings(run, settings), source_stays)
    return _enforce_results(run, results, "the new data", is_current_source)


def _load_source_bookings(run: MarketRun, model: Model) -> pl.DataFrame:
    """Return the source's stays that `model` has, and its non-stays.

    With the non-stays, cancelling the newest booking does not make a source older.
    """
    key = [LISTING_ID, DATE]
    table = run.store.load("raw_reviews", key)
    stays, non_stays, model_stays = unify_id_dtype(
        LISTING_ID, table.rows, table.non_stays, model.stays.select(key)
    )
    return pl.concat([stays.join(model_stays, on=key, how="semi"), non_stays])


def _verify_source(run: MarketRun) -> bool:
    """Return whether the `raw_*` assets are current. Raise if a new source has not been read."""
    is_current_source = _are_raw_assets_current(run)
    if not is_current_source and run.config.options.data != read_options(run.lake.options).data:
        raise LakeError(
            f"The stored assets were not read from {run.source.location}. "
            "Materialise the `dump` group too."
        )
    return is_current_source


def _enforce_results(
    run: MarketRun, results: list[GateCheckResult], subject: str, is_current_source: bool
) -> tuple[list[dg.AssetCheckResult], list[str]]:
    lake = run.lake
    failures = [result for result in results if not result.passed]
    blockers = [result for result in failures if not (run.config.force and result.overridable)]
    checks = [
        build_check_result(
            result.name, result.passed and not result.warning, result.message, result in blockers
        )
        for result in results
    ]
    if (
        is_current_source
        and run.source.reads_file("reviews")
        and not is_http_url(run.source.get_address())
    ):
        record_gate_result(
            lake, run.source.fetch_latest_snapshot(), run.config.settings.reading, bool(blockers)
        )
    if blockers:
        reasons = "".join(f"\n  {result.name}: {result.message}" for result in blockers)
        live_name = read_live_name(lake.directory)
        outcome = f"{live_name} stays live." if live_name else "Nothing was published."
        advice = (
            "publishes it anyway"
            if all(result.overridable for result in blockers)
            else "cannot override this"
        )
        raise BlockingCheckError(
            f"The gate rejected {subject}:{reasons}\n{outcome} {FORCE_HINT} {advice}."
            + format_increment_advice(run, [result.name for result in blockers]),
            checks,
        )
    return checks, [result.name for result in failures]


def _are_raw_assets_current(run: MarketRun) -> bool:
    """Return whether the stored `raw_*` assets were read from `run.source`."""
    table_names = (name for name in ASSET_NAMES if name.startswith("raw_"))
    try:
        return all(
            run.store.require_record(name).provenance.external_inputs
            == read_external_inputs(name, run)
            for name in table_names
        )
    except RevueError, OSError:
        return False
