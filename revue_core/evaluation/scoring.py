"""Score recommendation lists against the test cases of a split."""

import numpy as np
import polars as pl

from revue_core.data.columns import LISTING_ID
from revue_core.data.splits import Split, get_listed_ids
from revue_core.evaluation.metrics import (
    LIST_LENGTH,
    METRICS,
    bootstrap_estimate,
    compute_exposure,
    compute_recall,
    compute_target_ranks,
)
from revue_core.evaluation.result import (
    PRIMARY_METRIC,
    REVUE_METHOD,
    Evaluation,
    MethodScores,
    Slice,
)
from revue_core.evaluation.settings import EvaluationSettings
from revue_core.evaluation.slices import slice_test_cases


def score_lists(
    lists_by_method: dict[str, pl.DataFrame],
    catalogue: pl.DataFrame,
    split: Split,
    settings: EvaluationSettings,
) -> Evaluation:
    """Compute each method's metrics. A test case whose guest has no list counts as a miss.

    Args:
        lists_by_method: Frames of `guest_id`, `rank` and `listing_id`. Unless it is empty, it
            must contain "ReVue", the reference of the paired differences.
        catalogue: The listings, for coverage and for the slices by neighbourhood.
        split: The training stays and the test cases.
        settings: The minimum size of a slice, and the seed of the bootstrap.
    """
    ranks = {
        method: compute_target_ranks(lists, split.trips)
        for method, lists in lists_by_method.items()
    }
    primary_scores = {method: METRICS[PRIMARY_METRIC](ranks[method]) for method in ranks}
    reviewed_ids = split.training[LISTING_ID].unique()
    listing_count = len(get_listed_ids(catalogue))
    methods = {
        method: MethodScores(
            metrics={
                metric: bootstrap_estimate(compute_metric(ranks[method]), settings.seed)
                for metric, compute_metric in METRICS.items()
            },
            recall_curve=[
                float(compute_recall(ranks[method], k).mean()) for k in range(1, LIST_LENGTH + 1)
            ],
            exposure=compute_exposure(lists, listing_count, reviewed_ids),
            behind_revue=bootstrap_estimate(
                primary_scores[REVUE_METHOD] - primary_scores[method], settings.seed
            ),
        )
        for method, lists in lists_by_method.items()
    }
    return Evaluation(
        settings=settings,
        cutoff=split.cutoff,
        listing_count=listing_count,
        training_stay_count=len(split.training),
        trips=len(split.trips),
        held_out_count=len(split.trips) + split.unsampled_count,
        repeat_guest_count=split.repeat_guest_count,
        methods=methods,
        slices=_score_slices(primary_scores, catalogue, split, settings) if methods else [],
    )


def _score_slices(
    scores_by_method: dict[str, np.ndarray],
    catalogue: pl.DataFrame,
    split: Split,
    settings: EvaluationSettings,
) -> list[Slice]:
    slices = []
    for (dimension, value), indices in slice_test_cases(catalogue, split).items():
        estimates = {}
        if len(indices) >= settings.min_trips:
            estimates = {
                method: bootstrap_estimate(scores[indices], settings.seed)
                for method, scores in scores_by_method.items()
            }
        slices.append(Slice(dimension, value, len(indices), estimates))
    return slices
