"""Ranking metrics for lists with one relevant item each, and their bootstrap intervals."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from revue_core.data.columns import LISTING_ID
from revue_core.data.splits import GUEST_LISTING_KEY
from revue_core.evaluation.result import Estimate, Exposure

LIST_LENGTH = 100
PRIMARY_K = 10
BOOTSTRAP_SAMPLE_COUNT = 2000


def compute_target_ranks(lists: pl.DataFrame, test_cases: pl.DataFrame) -> np.ndarray:
    """Return the rank of each test case's listing in its guest's list, or infinity for a miss."""
    top_rows = lists.filter(pl.col("rank") <= LIST_LENGTH)
    hits = top_rows.join(test_cases, on=GUEST_LISTING_KEY, how="semi")
    ranks = test_cases.join(hits, on=GUEST_LISTING_KEY, how="left", maintain_order="left")["rank"]
    return ranks.cast(pl.Float64).fill_null(np.inf).to_numpy()


def compute_recall(ranks: np.ndarray, k: int) -> np.ndarray:
    """Return Recall@k per test case: 1 if its rank is at most `k`, else 0."""
    return (ranks <= k).astype(float)


def compute_ndcg(ranks: np.ndarray, k: int) -> np.ndarray:
    """Return NDCG@k per test case. With one relevant item, the ideal DCG is 1."""
    return (ranks <= k) / np.log2(ranks + 1)


# Each function maps target ranks to one value per test case.
METRICS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    **{f"Recall@{k}": partial(compute_recall, k=k) for k in (1, 5, 10, 50, 100)},
    **{f"NDCG@{k}": partial(compute_ndcg, k=k) for k in (1, 5, 10)},
    "MRR": np.reciprocal,
}


def bootstrap_estimate(values: np.ndarray, seed: int = 0) -> Estimate:
    """Return the mean of `values`, with a 95% percentile bootstrap interval."""
    # A metric has few distinct values. A multinomial sample of their counts is equivalent to
    # resampling the test cases, at a cost that is independent of the sample size.
    distinct_values, counts = np.unique(values, return_counts=True)
    sample_size = len(values)
    rng = np.random.default_rng(seed)
    resampled_counts = rng.multinomial(sample_size, counts / sample_size, BOOTSTRAP_SAMPLE_COUNT)
    resampled_means = (resampled_counts * distinct_values).sum(axis=1) / sample_size
    low, high = np.quantile(resampled_means, [0.025, 0.975])
    return Estimate(float(values.mean()), float(low), float(high))


def compute_exposure(lists: pl.DataFrame, listing_count: int, reviewed_ids: pl.Series) -> Exposure:
    """Measure how the top-10 impressions of `lists` are distributed over the catalogue."""
    impressions = lists.filter(pl.col("rank") <= PRIMARY_K).select(LISTING_ID)
    if impressions.is_empty():
        return Exposure(coverage=0, gini=0, cold_start_fraction=0, lorenz_curve={})
    descending_counts = np.sort(impressions.group_by(LISTING_ID).len()["len"].to_numpy())[::-1]
    unexposed_count = listing_count - len(descending_counts)
    impression_fractions = np.pad(descending_counts / len(impressions), (0, unexposed_count))
    # The Lorenz curve, with the most exposed listings first.
    cumulative_fractions = np.concatenate([[0], np.cumsum(impression_fractions)])
    catalogue_fractions = np.linspace(0, 1, listing_count + 1)
    cold_impressions = impressions.filter(~pl.col(LISTING_ID).is_in(reviewed_ids.implode()))
    return Exposure(
        coverage=len(descending_counts) / listing_count,
        gini=float(2 * np.trapezoid(cumulative_fractions, catalogue_fractions) - 1),
        cold_start_fraction=len(cold_impressions) / len(impressions),
        lorenz_curve={
            percent: float(np.interp(percent / 100, catalogue_fractions, cumulative_fractions))
            for percent in range(101)
        },
    )
