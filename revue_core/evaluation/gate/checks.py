"""Run all checks of the gate on a candidate model, and check the model's own integrity."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from revue_core.evaluation.gate.backtest_checks import (
    check_quality,
    get_protocol,
    has_test_set_collapsed,
    read_backtests,
    read_protocol,
)
from revue_core.evaluation.gate.calendar_checks import check_calendar, is_closed_for_season
from revue_core.evaluation.gate.event_checks import check_events
from revue_core.evaluation.gate.listing_checks import check_columns, check_coordinates
from revue_core.evaluation.gate.live_release import (
    LiveRelease,
    join_shared_listings,
    read_live_release,
)
from revue_core.evaluation.gate.stay_checks import (
    LISTING_OVERLAP_CHECK,
    LiveSnapshot,
    compare_snapshots,
)
from revue_core.evaluation.result import IN_DEMAND, PRIMARY_METRIC, TOO_FEW_TEST_CASES, Evaluation
from revue_core.evaluation.settings import GateSettings
from revue_core.model.model import Model
from revue_core.releases.loading import list_releases
from revue_core.serving.availability import Availability

QUALITY_CHECK = "quality_maintained"
# The description of each check, by its public name.
CHECKS = {
    "finite_numbers": "No weight or listing vector is NaN or infinite.",
    "distinct_vectors": "The listing vectors have not collapsed into one direction.",
    "index_recall": "The HNSW index has a high recall against exact search.",
    "something_bookable": "At least one listing is bookable, so default queries have results.",
    "not_worse_than_demand": "NDCG@10 is not significantly below the popularity baseline's.",
    "dump_not_older": "The snapshot's newest stay is no older than the live release's.",
    "same_city": "The snapshot contains most of the live release's listings.",
    "reviews_complete": "The listings that are in both snapshots keep their stays.",
    "events_complete": "The events file is not missing, truncated or stale.",
    "calendar_complete": "The calendar keeps most of the live release's free nights.",
    "coordinates_stable": "The listings have the same coordinates as in the live release.",
    "columns_stable": "No listing column that filters use became empty or changed its unit.",
    QUALITY_CHECK: "NDCG@10 has no large and significant drop from earlier releases.",
}
REFRESH_CHECKS = tuple(
    name for name in CHECKS if name not in ("not_worse_than_demand", QUALITY_CHECK)
)
"""The checks that need no backtest."""
NO_LIVE_RELEASE_MESSAGE = "No live release has data to compare with."


@dataclass(frozen=True)
class GateCheckResult:
    """The result of one of `CHECKS`."""

    name: str
    passed: bool
    message: str
    overridable: bool = True
    """Whether `--force` may publish despite a failure."""
    warning: bool = False
    """Whether the check passed with a warning to report."""


def check_against_live_release(
    market_directory: Path,
    model: Model,
    evaluation: Evaluation,
    synthetic: bool,
    settings: GateSettings,
    *,
    stays_were_published: bool = False,
    source_stays: pl.DataFrame | None = None,
) -> list[GateCheckResult]:
    """Run the gate's checks against a market's live release.

    The gate fails closed: if the market has releases but none is readable, `same_city` fails.

    Args:
        market_directory: The directory that contains the market's releases.
        model: The candidate.
        evaluation: The candidate's backtest.
        synthetic: Whether the candidate was trained on demo data.
        settings: The thresholds.
        stays_were_published: Whether the candidate has the stays that the market last published.
            If so, it may replace unreadable releases.
        source_stays: The source files' stays, if `model.stays` also has rows from the history.

    Returns:
        One result for each of `CHECKS`, in that order.
    """
    release = read_live_release(market_directory)
    live = _build_live_snapshot(release, evaluation) if release else None
    results = run_gate_checks(model, evaluation, live, synthetic, settings, source_stays, release)
    if live or stays_were_published or not list_releases(market_directory):
        return results
    message = (
        "No release can be opened to compare the new snapshot with. Restore a release, or verify "
        "that the source is this market's and is complete."
    )
    failure = GateCheckResult(LISTING_OVERLAP_CHECK, False, message)
    return [failure if result.name == failure.name else result for result in results]


def _build_live_snapshot(release: LiveRelease, evaluation: Evaluation) -> LiveSnapshot:
    model, manifest = release.model, release.manifest
    # The test case count of a backtest with a different protocol is not comparable.
    is_comparable = read_protocol(release.directory) == get_protocol(evaluation.settings)
    test_case_count = int(manifest.metrics.get("trips") or 0) if is_comparable else 0
    return LiveSnapshot.from_tables(
        model.features.catalogue, model.stays, manifest.synthetic, test_case_count
    )


def run_gate_checks(
    model: Model,
    evaluation: Evaluation,
    live: LiveSnapshot | None,
    synthetic: bool,
    settings: GateSettings,
    source_stays: pl.DataFrame | None = None,
    release: LiveRelease | None = None,
) -> list[GateCheckResult]:
    """Return one result for each of `CHECKS`, in order. `live` is the snapshot of `release`."""
    replaces_demo = live is not None and live.synthetic and not synthetic
    reference = None if replaces_demo else live
    results = [
        *_check_integrity(model, settings),
        _check_against_popularity_baseline(model, evaluation, reference),
    ]
    if reference:
        snapshot_results = compare_snapshots(
            model.features.catalogue, model.stays, reference, settings, source_stays
        )
        results += [GateCheckResult(*result) for result in snapshot_results]
    if reference and release:
        results += _compare_with_release(model, evaluation, release, settings)
    if replaces_demo:
        results = [_downgrade_failure_to_warning(result) for result in results]
    results_by_name = {result.name: result for result in results}
    return [
        results_by_name.get(name, GateCheckResult(name, True, NO_LIVE_RELEASE_MESSAGE))
        for name in CHECKS
    ]


def check_refreshed_model(
    model: Model, release: LiveRelease, settings: GateSettings, source_stays: pl.DataFrame
) -> list[GateCheckResult]:
    """Return one result for each of `REFRESH_CHECKS`. `model` has the weights of `release`."""
    live = LiveSnapshot.from_tables(release.model.features.catalogue, release.model.stays)
    snapshot_results = compare_snapshots(
        model.features.catalogue, model.stays, live, settings, source_stays
    )
    return [
        *_check_integrity(model, settings),
        *(GateCheckResult(*result) for result in snapshot_results),
        *_compare_tables(model, release, settings),
    ]


def _check_integrity(model: Model, settings: GateSettings) -> list[GateCheckResult]:
    return [
        _check_finite_numbers(model),
        # The popularity coordinate is excluded, because it varies even if the tower collapsed.
        _check_vector_spread(model.index.affinity_vectors, settings),
        _check_index_recall(model, settings),
        check_bookable_listings(model),
    ]


def _compare_tables(
    model: Model, release: LiveRelease, settings: GateSettings
) -> list[GateCheckResult]:
    shared_listings = join_shared_listings(
        model.features.catalogue, release.model.features.catalogue
    )
    data_results = [
        check_events(model, release.model, shared_listings, settings),
        check_calendar(model, release.model, shared_listings, settings),
        check_coordinates(shared_listings, settings),
        check_columns(shared_listings, model.stays),
    ]
    return [GateCheckResult(*result) for result in data_results]


def _compare_with_release(
    model: Model, evaluation: Evaluation, release: LiveRelease, settings: GateSettings
) -> list[GateCheckResult]:
    records = read_backtests(release.directory, release.manifest)
    quality = check_quality(evaluation, model.stays, records, settings)
    return [
        *_compare_tables(model, release, settings),
        GateCheckResult(QUALITY_CHECK, quality.passed, quality.message, warning=quality.warning),
    ]


def _downgrade_failure_to_warning(result: GateCheckResult) -> GateCheckResult:
    """Downgrade an overridable failure, since any model of real data should replace the demo."""
    if result.passed or not result.overridable:
        return result
    message = f"{result.message} Accepted, since real data always replaces the demo."
    return replace(result, passed=True, warning=True, message=message)


def _check_finite_numbers(model: Model) -> GateCheckResult:
    arrays_by_component = {
        "the towers' weights": model.towers.weights.values(),
        "the listing vectors": [model.index.vectors],
        "the ranker's weights": model.ranker.weights.values(),
    }
    invalid_components = [
        component
        for component, arrays in arrays_by_component.items()
        if not all(np.isfinite(array).all() for array in arrays)
    ]
    if invalid_components:
        message = (
            f"There are NaN or infinite numbers in {' and '.join(invalid_components)}. Training "
            "may have diverged: lower the learning rate, or check custom features for outliers."
        )
    else:
        message = "All weights and vectors are finite."
    return GateCheckResult("finite_numbers", not invalid_components, message, overridable=False)


def _check_vector_spread(vectors: np.ndarray, settings: GateSettings) -> GateCheckResult:
    name = "distinct_vectors"
    if len(vectors) < 2:
        return GateCheckResult(name, True, "There is only one listing.")
    vectors = np.where(np.isfinite(vectors), vectors, 0)  # `finite_numbers` reports these values.
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    # The total variance of unit vectors equals their mean pairwise cosine distance.
    mean_distance = float(unit_vectors.var(axis=0, dtype=np.float64).sum())
    measurement = (
        f"their mean cosine distance is {mean_distance:.4f}, and gate.min_vector_spread is "
        f"{settings.min_vector_spread:g}."
    )
    if mean_distance >= settings.min_vector_spread:
        return GateCheckResult(name, True, f"The listing vectors are distinct: {measurement}")
    advice = "Check that the listings' features vary, and any changed settings of towers."
    return GateCheckResult(
        name, False, f"The listing vectors have collapsed: {measurement} {advice}"
    )


def _check_index_recall(model: Model, settings: GateSettings) -> GateCheckResult:
    if model.index.uses_exact_search:
        return GateCheckResult("index_recall", True, "This catalogue always uses exact search.")
    recall = model.index.serving_recall
    passed = recall >= settings.min_index_recall
    message = (
        f"At efSearch {model.index.ef_search} the index finds {recall:.1%} of exact search's "
        f"top 100, and gate.min_index_recall requires {settings.min_index_recall:.0%}."
    )
    if not passed:
        message += " Raise index.ef_search."
    return GateCheckResult("index_recall", passed, message)


def check_bookable_listings(model: Model) -> GateCheckResult:
    name = "something_bookable"
    features = model.features
    availability = Availability(features.catalogue, features.listing_ids, model.calendar)
    is_bookable = availability.bookable_mask[features.is_listed]
    message = f"{is_bookable.sum():,} of {len(is_bookable):,} listings are bookable."
    if is_bookable.any():
        return GateCheckResult(name, True, message)
    if is_closed_for_season(model):
        message += " The calendar has no free night, and the market was closed a year ago too."
        return GateCheckResult(name, True, message, warning=True)
    message += " Check the availability columns of the listings file, and the calendar file."
    return GateCheckResult(name, False, message)


def _check_against_popularity_baseline(
    model: Model, evaluation: Evaluation, live: LiveSnapshot | None
) -> GateCheckResult:
    name = "not_worse_than_demand"
    if not evaluation.has_enough_test_cases:
        message = (
            f"{TOO_FEW_TEST_CASES}: the backtest has {evaluation.trips}, and evaluation.min_trips "
            f"is {evaluation.settings.min_trips}."
        )
        if live and has_test_set_collapsed(
            evaluation, model.stays, live.stays, live.test_case_count
        ):
            message += (
                f" The live release's backtest had {live.test_case_count:,}. Check the dates of "
                "the newest stays, and the guest ids."
            )
            return GateCheckResult(name, False, message)
        return GateCheckResult(name, True, message, warning=True)
    difference = evaluation.methods[IN_DEMAND].behind_revue
    passed = difference.high >= 0
    message = (
        f"The model {'is not' if passed else 'is'} significantly worse than the popularity "
        f"baseline, “{IN_DEMAND}”: on {evaluation.trips:,} test cases the difference in "
        f"{PRIMARY_METRIC} is {difference:+.3f}."
    )
    if not passed:
        message += " Check the guest ids and any changed settings; the report has the details."
    return GateCheckResult(name, passed, message)
