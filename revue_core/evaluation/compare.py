"""Compare two models by a paired backtest over several consecutive time windows."""

import json
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from revue_core.common.errors import SettingsError
from revue_core.common.logs import log
from revue_core.common.settings_group import SettingsGroup
from revue_core.common.text_table import format_table
from revue_core.data.columns import DATE, GUEST_ID
from revue_core.data.splits import (
    GUEST_LISTING_KEY,
    Split,
    get_cutoff_date,
    get_listed_ids,
    split_at_cutoff,
)
from revue_core.evaluation.backtest import build_recommender_lists, refit
from revue_core.evaluation.metrics import (
    METRICS,
    PRIMARY_K,
    bootstrap_estimate,
    compute_target_ranks,
)
from revue_core.evaluation.result import PRIMARY_METRIC, TOO_FEW_TEST_CASES, Estimate
from revue_core.evaluation.settings import EvaluationSettings
from revue_core.releases.release_diff import diff_settings
from revue_core.serving.recommender import Recommender
from revue_core.training.settings import ComputeSettings

if TYPE_CHECKING:
    from revue_core.model.model import Model


@dataclass(frozen=True)
class PairedResult:
    """The mean NDCG@10 of two models on the same test cases."""

    test_case_count: int
    mean_a: float
    mean_b: float
    difference: Estimate
    """Model B minus model A, paired by test case."""


@dataclass(frozen=True, repr=False)
class Comparison:
    """The result of `compare`. Each pair is in the order (model A, model B)."""

    names: tuple[str, str]
    settings: dict[str, tuple[Any, Any]]
    """The settings that differ, by `group.name`."""
    data_summaries: tuple[str, str]
    """The size and end date of each model's data."""
    windows: dict[date, PairedResult]
    """By cut-off, oldest first. Windows without a test case are omitted."""
    overall: PairedResult | None
    """All windows pooled, or None with fewer than `evaluation.min_trips` test cases."""

    def __repr__(self) -> str:
        difference = f"{self.overall.difference:+.4f}" if self.overall else None
        return f"Comparison(names={self.names}, windows={len(self.windows)}, {difference=!s})"

    @property
    def is_significant(self) -> bool:
        """Whether the 95% confidence interval of the overall difference excludes 0."""
        if self.overall is None:
            return False
        return not self.overall.difference.low <= 0 <= self.overall.difference.high

    def text(self) -> str:
        """Format the settings that differ, a table of the windows, and the conclusion."""
        lines = [*self._format_inputs(), "", *self._format_windows(), "", self.summarise()]
        return "\n".join(lines)

    def summarise(self) -> str:
        """State which model is better, if the difference is significant."""
        if self.overall is None:
            shared_count = sum(window.test_case_count for window in self.windows.values())
            return f"{TOO_FEW_TEST_CASES}: the two models share {shared_count}."
        difference = self.overall.difference
        if difference.low == difference.high == 0:
            return "There is no difference: both models score the same on every test case."
        if not self.is_significant:
            return f"The difference is noise: its 95% interval includes 0, {difference:+.4f}."
        name_a, name_b = self.names
        better_name, worse_name = (name_b, name_a) if difference.value > 0 else (name_a, name_b)
        same_sign_count = sum(
            window.difference.value * difference.value > 0 for window in self.windows.values()
        )
        return (
            f"{better_name} is better than {worse_name}: the difference is significant, and has "
            f"the same sign in {same_sign_count} of {len(self.windows)} windows. The interval "
            "does not cover the variance between training seeds."
        )

    def _format_inputs(self) -> list[str]:
        name_a, name_b = self.names
        if self.settings:
            lines = [f"Settings that differ, {name_a} -> {name_b}:"]
            for setting, (value_a, value_b) in self.settings.items():
                lines.append(f"  {setting}: {json.dumps(value_a)} -> {json.dumps(value_b)}")
        else:
            lines = ["No setting differs."]
        summary_a, summary_b = self.data_summaries
        if summary_a != summary_b:
            lines += [f"{name_a} has {summary_a}.", f"{name_b} has {summary_b}."]
        return lines

    def _format_windows(self) -> list[str]:
        results = {f"from {cutoff}": result for cutoff, result in self.windows.items()}
        if self.overall:
            results["all windows"] = self.overall
        rows = [[PRIMARY_METRIC, "test cases", *self.names, "difference (95% interval)"]]
        for label, result in results.items():
            means = f"{result.mean_a:.4f}", f"{result.mean_b:.4f}"
            rows.append([label, f"{result.test_case_count:,}", *means, f"{result.difference:+.4f}"])
        return format_table(rows).splitlines()


def compare(
    a: Model,
    b: Model,
    a_settings: SettingsGroup,
    b_settings: SettingsGroup,
    *,
    evaluation: EvaluationSettings | None = None,
    compute: ComputeSettings | None = None,
    windows: int = 3,
    names: tuple[str, str] = ("A", "B"),
) -> Comparison:
    """Backtest two models in consecutive windows, always with a cut-off split.

    For each window, each model is refitted on its own features and stays, and scored on the test
    cases that both models' data contain.

    Args:
        a: The reference model. Differences are `b` minus `a`.
        b: The model to compare with it.
        a_settings: All settings of `a`, used only to list those that differ.
        b_settings: All settings of `b`, used only to list those that differ.
        evaluation: Its `horizon_days` is the length of a window, and its `cutoff` the start of
            the last one. Defaults to `EvaluationSettings()`.
        compute: The device and threads of the refits. Defaults to `ComputeSettings()`.
        windows: The number of windows.
        names: The labels of `a` and `b` in the result.

    Raises:
        SettingsError: If `windows` is less than 1.
    """
    if windows < 1:
        raise SettingsError(f"A comparison needs at least one window, but windows is {windows}.")
    evaluation = evaluation or EvaluationSettings()
    compute = compute or ComputeSettings()

    # Each value has the shape (2 models, test cases).
    scores_by_cutoff = {}
    for cutoff in _list_cutoffs(a, b, evaluation, windows):
        split_a, split_b = _build_paired_splits(a, b, cutoff, evaluation)
        if split_a.trips.is_empty():
            continue
        log.info(
            "Fitting both models on stays before %s, for %d test cases", cutoff, len(split_a.trips)
        )
        scores_by_cutoff[cutoff] = np.array(
            [_refit_and_score(a, split_a, compute), _refit_and_score(b, split_b, compute)]
        )

    pooled_scores = np.hstack([np.empty((2, 0)), *scores_by_cutoff.values()])
    overall = None
    if pooled_scores.shape[1] >= evaluation.min_trips:
        overall = _aggregate_scores(pooled_scores, evaluation.seed)
    return Comparison(
        names=names,
        settings=diff_settings(
            a_settings.model_dump(mode="json"), b_settings.model_dump(mode="json")
        ),
        data_summaries=(_describe_data(a), _describe_data(b)),
        windows={
            cutoff: _aggregate_scores(scores, evaluation.seed)
            for cutoff, scores in scores_by_cutoff.items()
        },
        overall=overall,
    )


def _list_cutoffs(
    a: Model, b: Model, settings: EvaluationSettings, window_count: int
) -> list[date]:
    """Return the first day of each window, oldest first."""
    window_days = settings.horizon_days
    last_cutoff = min(
        get_cutoff_date(model.stays[DATE], window_days, settings.cutoff) for model in (a, b)
    )
    # An earlier cut-off than `date.min` would overflow.
    window_count = min(window_count, (last_cutoff - date.min).days // window_days + 1)
    return [last_cutoff - timedelta(index * window_days) for index in reversed(range(window_count))]


def _build_paired_splits(
    a: Model, b: Model, cutoff: date, settings: EvaluationSettings
) -> tuple[Split, Split]:
    """Return each model's split, with only the test cases that both have, in the same order."""
    split_a, split_b = (
        split_at_cutoff(
            model.stays, settings.horizon_days, cutoff, get_listed_ids(model.features.catalogue)
        )
        for model in (a, b)
    )
    # The two models' ids can have different dtypes.
    string_key = pl.col(GUEST_LISTING_KEY).cast(pl.String)
    keys_a = split_a.trips.select(string_key).with_row_index("index_a")
    keys_b = split_b.trips.select(string_key).with_row_index("index_b")
    shared_keys = keys_a.join(keys_b, on=GUEST_LISTING_KEY).sort(GUEST_ID)
    shared_keys = shared_keys.sample(min(len(shared_keys), settings.max_trips), seed=settings.seed)
    return (
        replace(split_a, trips=split_a.trips[shared_keys["index_a"]]),
        replace(split_b, trips=split_b.trips[shared_keys["index_b"]]),
    )


def _refit_and_score(model: Model, split: Split, compute: ComputeSettings) -> np.ndarray:
    """Return the primary metric of each test case."""
    recommender = Recommender(refit(model, split, compute))
    lists = build_recommender_lists(recommender, split, k=PRIMARY_K)
    return METRICS[PRIMARY_METRIC](compute_target_ranks(lists, split.trips))


def _aggregate_scores(scores: np.ndarray, seed: int) -> PairedResult:
    scores_a, scores_b = scores
    return PairedResult(
        test_case_count=len(scores_a),
        mean_a=float(scores_a.mean()),
        mean_b=float(scores_b.mean()),
        difference=bootstrap_estimate(scores_b - scores_a, seed),
    )


def _describe_data(model: Model) -> str:
    listing_count = len(get_listed_ids(model.features.catalogue))
    newest_date = model.stays.select(DATE).max().item()
    return f"{listing_count:,} listings and {len(model.stays):,} stays, up to {newest_date}"
