"""The gate's regression check: compare a backtest with those of earlier releases."""

import json
import math
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from pydantic import BaseModel

from revue_core.common.errors import RevueError
from revue_core.data.columns import DATE
from revue_core.data.splits import drop_undated_stays
from revue_core.evaluation.gate.seasons import YEAR, count_stays, find_closed_days
from revue_core.evaluation.result import PRIMARY_METRIC, Evaluation
from revue_core.evaluation.settings import EvaluationSettings, GateSettings
from revue_core.releases.loading import locate_release
from revue_core.releases.manifest import SETTINGS_FILE, Manifest, read_manifest

# The settings that define the prediction task. The rest affect only test case sampling.
PROTOCOL_FIELDS = {"split", "horizon_days", "cutoff"}
# One-sided p < 0.007 at the variance bound, and about 0.001 at the usual variance of NDCG.
MIN_Z_SCORE = 2.5
# The approximate decay time of events and popularity. A closure within it lowers NDCG.
SIGNAL_DECAY_PERIOD = timedelta(days=90)
# The maximum difference in end date at which two test periods have nearly the same test cases.
MAX_PERIOD_SHIFT = timedelta(days=3)
# A test set below `min_trips` fails the gate if it shrank by at least this factor.
TEST_SET_COLLAPSE_FACTOR = 5


class BacktestRecord(BaseModel):
    """A backtest's result. `Manifest.quality_reference` stores these fields by name."""

    release: str
    protocol: dict[str, Any]
    newest_stay: date
    trip_count: int
    """The number of test cases."""
    ndcg: float
    in_demand_ndcg: float
    """NDCG@10 of the popularity baseline."""


class QualityResult(NamedTuple):
    """The result of `check_quality`. `warning` means that no record was comparable."""

    passed: bool
    message: str
    warning: bool = False


def get_protocol(settings: EvaluationSettings) -> dict[str, Any]:
    return settings.model_dump(mode="json", include=PROTOCOL_FIELDS)


def read_protocol(release_directory: Path) -> dict[str, Any]:
    stored_settings = json.loads((release_directory / SETTINGS_FILE).read_bytes())
    evaluation_settings = stored_settings.get("evaluation", {})
    return {
        name: evaluation_settings.get(name, default)
        for name, default in get_protocol(EvaluationSettings()).items()
    }


def read_backtests(release_directory: Path, manifest: Manifest) -> list[BacktestRecord]:
    """Return the release's own backtest, if it has metrics, and its quality reference."""
    records = []
    metrics = manifest.metrics
    if metrics.get("ndcg@10") is not None and metrics.get("trips"):
        fields = {
            "release": manifest.weights_release,
            "protocol": read_protocol(release_directory),
            "newest_stay": manifest.newest_trained_review or manifest.newest_review,
            "trip_count": metrics["trips"],
            "ndcg": metrics["ndcg@10"],
            "in_demand_ndcg": metrics.get("in_demand_ndcg@10") or 0,
        }
        records.append(BacktestRecord.model_validate(fields))
    if manifest.quality_reference:
        records.append(BacktestRecord.model_validate(manifest.quality_reference))
    return records


def check_quality(
    evaluation: Evaluation,
    stays: pl.DataFrame,
    records: list[BacktestRecord],
    settings: GateSettings,
) -> QualityResult:
    """Fail on a large and significant drop from any of `records` with the same protocol."""
    if not (evaluation.has_enough_test_cases and records):
        return QualityResult(True, "This backtest or the live release's has too few test cases.")
    records = [record for record in records if record.protocol == get_protocol(evaluation.settings)]
    if not records:
        message = (
            "Quality is not compared, because evaluation.split, horizon_days or cutoff differs "
            "from the live release's."
        )
        return QualityResult(True, message, warning=True)
    newest_stay = stays.select(DATE).max().item()
    closed_days = find_closed_days(drop_undated_stays(stays)[DATE])
    is_comparable = _is_comparable_period(evaluation.settings, newest_stay, closed_days)
    results = [
        _compare_backtests(evaluation, record, settings)
        for record in records
        if abs(newest_stay - record.newest_stay) <= MAX_PERIOD_SHIFT
        or (
            is_comparable
            and _is_comparable_period(evaluation.settings, record.newest_stay, closed_days)
        )
    ]
    if not results:
        message = (
            "Quality is not compared, because the test period differs from the live release's, "
            "and one of the two is incomplete or affected by a closure."
        )
        return QualityResult(True, message, warning=True)
    return next((result for result in results if not result.passed), results[0])


def select_quality_reference(
    market_directory: Path, stays: pl.DataFrame, settings: EvaluationSettings, synthetic: bool
) -> dict[str, Any]:
    """Return the best comparable backtest of the last year as JSON, or {} if there is none.

    The next manifest stores it, so that the gate detects a gradual decline over many releases.
    """
    records = []
    with suppress(RevueError, OSError, ValueError):  # No live release, or a corrupt one.
        directory = locate_release(market_directory)
        manifest = read_manifest(directory)
        records = read_backtests(directory, manifest) if manifest.synthetic == synthetic else []
    newest_stay = stays.select(DATE).max().item()
    closed_days = find_closed_days(drop_undated_stays(stays)[DATE])
    records = [
        record
        for record in records
        if record.protocol == get_protocol(settings)
        and newest_stay - record.newest_stay <= YEAR
        and _is_comparable_period(settings, record.newest_stay, closed_days)
    ]
    if not records:
        return {}
    return max(records, key=_compute_lower_bound).model_dump(mode="json")


def has_test_set_collapsed(
    evaluation: Evaluation, stays: pl.DataFrame, live_stays: pl.DataFrame, live_test_case_count: int
) -> bool:
    """Return whether the test case count dropped sharply, beyond what seasonality explains."""
    settings = evaluation.settings
    expected_count = float(live_test_case_count)
    if settings.split == "cutoff" and settings.cutoff is None:
        end_date = stays.select(DATE).max().item()
        live_end_date = live_stays.select(DATE).max().item()
        period = timedelta(days=settings.horizon_days - 1)
        live_count = count_stays(live_stays, live_end_date - period, live_end_date)
        # The same day in the latest earlier year that the live release covers.
        year_count = max(math.ceil((end_date - live_end_date) / YEAR), 1)
        earlier_end_date = end_date - year_count * YEAR
        # A gap in the stays is a closure if the same days of an earlier year also had few stays.
        if count_stays(live_stays, earlier_end_date - period, earlier_end_date) < live_count / 2:
            expected_count *= min(count_stays(stays, end_date - period, end_date) / live_count, 1)
    min_count = max(settings.min_trips, TEST_SET_COLLAPSE_FACTOR * evaluation.held_out_count)
    return expected_count >= min_count


def _is_comparable_period(
    settings: EvaluationSettings, newest_stay: date, closed_days: pl.Series
) -> bool:
    """Return whether the test period is complete, with no closure in it or shortly before it."""
    if settings.split != "cutoff":
        return True
    period = timedelta(days=settings.horizon_days - 1)
    if settings.cutoff:
        return newest_stay >= settings.cutoff + period
    days_before = (newest_stay - closed_days).dt.total_days()
    return not days_before.is_between(0, (period + SIGNAL_DECAY_PERIOD).days).any()


def _bound_variance(mean: float, sample_size: int) -> float:
    """Bound the variance of a mean of values in [0, 1], since releases store only the mean."""
    return mean * (1 - mean) / sample_size


def _compute_lower_bound(record: BacktestRecord) -> float:
    """Return a lower confidence bound, so that a noisy outlier does not become the reference."""
    return record.ndcg - MIN_Z_SCORE * math.sqrt(_bound_variance(record.ndcg, record.trip_count))


def _compare_backtests(
    evaluation: Evaluation, record: BacktestRecord, settings: GateSettings
) -> QualityResult:
    def compute_standard_error(value: float, reference: float) -> float:
        variance = _bound_variance(value, evaluation.trips)
        return math.sqrt(variance + _bound_variance(reference, record.trip_count))

    ndcg = evaluation.figures["ndcg@10"] or 0.0
    baseline_ndcg = evaluation.figures["in_demand_ndcg@10"] or 0.0
    expected_ndcg = record.ndcg
    # The popularity baseline uses no guest history, so it tracks seasonality but not corrupt guest
    # data. The smoothing prevents the baseline's own variance from masking a regression.
    if baseline_ndcg < record.in_demand_ndcg:
        smoothing = compute_standard_error(baseline_ndcg, record.in_demand_ndcg)
        expected_ndcg *= (baseline_ndcg + smoothing) / (record.in_demand_ndcg + smoothing)
    margin_of_error = MIN_Z_SCORE * compute_standard_error(ndcg, expected_ndcg)
    allowed_drop = max(settings.max_quality_drop * expected_ndcg, margin_of_error)
    required_ndcg = max(expected_ndcg - allowed_drop, 0)
    message = (
        f"{PRIMARY_METRIC} is {ndcg:.3f} on {evaluation.trips:,} test cases, against "
        f"{record.ndcg:.3f} on {record.trip_count:,} in release {record.release}, and "
        f"gate.max_quality_drop requires {required_ndcg:.3f}. The popularity baseline has "
        f"{baseline_ndcg:.3f}, against {record.in_demand_ndcg:.3f}."
    )
    if ndcg < required_ndcg:
        message += " Check the guest ids, the events, and the settings that changed since then."
    return QualityResult(ndcg >= required_ndcg, message)
