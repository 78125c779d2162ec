"""Out-of-time evaluation: score a published release on stays that postdate its training data."""

from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from typing import TYPE_CHECKING

import polars as pl

from revue_core.data.columns import DATE, GUEST_ID, LISTING_ID
from revue_core.data.splits import (
    drop_undated_stays,
    get_listed_ids,
    select_guest_stays,
    split_at_cutoff,
)
from revue_core.evaluation.result import (
    PRIMARY_METRIC,
    REVUE_METHOD,
    TOO_FEW_TEST_CASES,
    Estimate,
    describe_difference,
)
from revue_core.evaluation.settings import EvaluationSettings
from revue_core.releases.manifest import Manifest

if TYPE_CHECKING:
    from revue_core.serving.recommender import Recommender


@dataclass(frozen=True)
class TrackRecord:
    """The out-of-time metrics of one release. `TrackRecord()` means that there is no release."""

    release: str | None = None
    start_date: date | None = None
    end_date: date | None = None
    """The last day of the test period, or None if there is no later stay."""
    test_case_count: int = 0
    out_of_catalogue_count: int = 0
    """Returning guests with no test case, because the release lists none of their new listings."""
    ndcg_by_method: dict[str, Estimate] = field(default_factory=dict)
    """NDCG@10 by method, ReVue first. Empty with too few test cases."""
    strongest_baseline: str | None = None
    baseline_difference: Estimate | None = None
    """The paired difference in NDCG@10: ReVue minus the strongest baseline."""
    backtest_ndcg: float | None = None
    """NDCG@10 in the release's own backtest."""

    @property
    def metrics(self) -> dict[str, float | int | None]:
        """The metrics to monitor across releases. An estimate is None with too few test cases."""
        ndcg_by_method = {
            method: estimate.value for method, estimate in self.ndcg_by_method.items()
        }
        return {
            "trips": self.test_case_count,
            "ndcg@10": ndcg_by_method.get(REVUE_METHOD),
            "best_baseline_ndcg@10": ndcg_by_method.get(self.strongest_baseline or ""),
            "backtest_ndcg@10": self.backtest_ndcg,
        }

    def summarise(self) -> str:
        """Describe the result in a few sentences, which contain no text from the source data."""
        if self.release is None:
            return "No earlier release has been scored on later stays."
        if self.end_date is None:
            return f"There is no stay yet that is later than those of release {self.release}."
        summary = (
            f"Release {self.release} is scored on {self.test_case_count:,} test cases from "
            f"{self.start_date} to {self.end_date}; {self.out_of_catalogue_count:,} more are at "
            "listings outside its catalogue."
        )
        if self.baseline_difference is None or self.strongest_baseline is None:
            return f"{summary} {TOO_FEW_TEST_CASES}."
        ndcg = self.ndcg_by_method[REVUE_METHOD].value
        baseline_ndcg = self.ndcg_by_method[self.strongest_baseline].value
        summary += (
            f" It was {describe_difference(self.baseline_difference)} the strongest baseline, "
            f"“{self.strongest_baseline}”: {PRIMARY_METRIC} is {ndcg:.3f} against "
            f"{baseline_ndcg:.3f}, a difference of {self.baseline_difference:+.3f}."
        )
        if self.backtest_ndcg is not None:
            summary += f" Its backtest gave {self.backtest_ndcg:.3f}."
        return summary


def compute_track_record(
    recommender: Recommender,
    manifest: Manifest,
    later_stays: pl.DataFrame,
    settings: EvaluationSettings | None = None,
) -> TrackRecord:
    """Score a release on each returning guest's first new listing after its training data ends.

    Args:
        recommender: The opened release.
        manifest: The manifest of that release.
        later_stays: The stays of a newer snapshot. Rows in the release's training period are
            ignored, so that the baselines have the same training data as the release.
        settings: The length of the test period and the sample of test cases.
    """
    # Deferred, because this module is imported for `TrackRecord` where torch must not load.
    from revue_core.evaluation.backtest import evaluate

    model = recommender.model
    settings = settings or EvaluationSettings()
    training_dates = pl.concat([model.stays.select(DATE), model.events.select(DATE)])
    cutoff = training_dates.max().item() + timedelta(days=1)
    record = TrackRecord(manifest.name, cutoff, backtest_ndcg=manifest.metrics.get("ndcg@10"))
    new_stays = drop_undated_stays(later_stays).filter(pl.col(DATE) >= cutoff)
    if new_stays.is_empty():
        return record

    horizon_end = cutoff + timedelta(settings.horizon_days - 1)
    end_date = min(new_stays.select(DATE).max().item(), horizon_end)
    new_stays = select_guest_stays(model.stays, _cast_id_columns(new_stays, model.stays.schema))
    stays = pl.concat([model.stays, new_stays], how="diagonal_relaxed")
    candidate_ids = get_listed_ids(model.features.catalogue)
    unrestricted_split = split_at_cutoff(stays, settings.horizon_days, cutoff)
    split = split_at_cutoff(stays, settings.horizon_days, cutoff, candidate_ids)
    out_of_catalogue_count = len(unrestricted_split.trips) - len(split.trips)
    split = split.sample_test_cases(settings.max_trips, settings.seed)
    record = replace(
        record,
        end_date=end_date,
        test_case_count=len(split.trips),
        out_of_catalogue_count=out_of_catalogue_count,
    )
    if len(split.trips) < settings.min_trips:
        return record

    evaluation = evaluate(recommender, split, settings)
    return replace(
        record,
        ndcg_by_method={
            method: scores.metrics[PRIMARY_METRIC] for method, scores in evaluation.methods.items()
        },
        strongest_baseline=evaluation.strongest_baseline,
        baseline_difference=evaluation.methods[evaluation.strongest_baseline].behind_revue,
    )


def _cast_id_columns(stays: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """Cast the ids to their dtypes in `schema`. An id that does not round-trip becomes null.

    A newer source can have string ids where the release has integers.
    """
    for column in (GUEST_ID, LISTING_ID):
        string_id = pl.col(column).cast(pl.String)
        cast_id = string_id.cast(schema[column], strict=False)
        stays = stays.with_columns(pl.when(cast_id.cast(pl.String) == string_id).then(cast_id))
    return stays
