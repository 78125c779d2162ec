"""Evaluate item cold start: hide all stays of a random tenth of the listings, and train."""

from dataclasses import replace

import numpy as np
import polars as pl

from revue_core import Filter, Recommender, Settings
from revue_core.data.splits import Split, select_guest_stays
from revue_core.evaluation.backtest import build_recommender_lists
from revue_core.evaluation.metrics import PRIMARY_K, bootstrap_estimate
from revue_core.features.listing_features import ListingFeatures
from revue_core.model.fit import fit_model

HIDDEN_FRACTION = 0.1


def evaluate_cold_start(
    features: ListingFeatures, split: Split, settings: Settings
) -> pl.DataFrame:
    """Return one row per test case.

    `hidden_count` is the number of hidden listings in its top 10. If its target is hidden, `auc` is
    the fraction of the other hidden listings that rank below the target, and otherwise null.
    """
    rng = np.random.default_rng([settings.towers.seed, len(split.training)])
    sample_size = round(HIDDEN_FRACTION * len(features.ids))
    hidden_ids = rng.choice(features.ids, sample_size, replace=False).tolist()
    is_hidden = pl.col("listing_id").is_in(hidden_ids)
    training = split.training.filter(~is_hidden)
    test_cases = select_guest_stays(training, split.trips)
    split = replace(split, training=training, trips=test_cases)
    recommender = Recommender(fit_model(features, training, settings, settings.compute))

    top_k = build_recommender_lists(recommender, split).filter(pl.col("rank") <= PRIMARY_K)
    hidden_counts = top_k.group_by("guest_id").agg(hidden_count=is_hidden.sum())
    hidden_ranks = recommender.recommend(
        test_cases.filter(is_hidden)["guest_id"],
        k=sample_size,
        where=Filter(only=hidden_ids, include_unbookable=True),
    )
    return (
        test_cases.join(hidden_counts, on="guest_id")
        .join(hidden_ranks, on=["guest_id", "listing_id"], how="left")
        .select("hidden_count", auc=(sample_size - pl.col("rank")) / (sample_size - 1))
    )


def summarise_cold_start(results: pl.DataFrame) -> pl.DataFrame:
    """Aggregate the rows of `evaluate_cold_start` by their `market` column."""
    rows = []
    for (market,), market_results in results.group_by("market", maintain_order=True):
        auc = market_results["auc"].drop_nulls().to_numpy()
        hidden_counts = market_results["hidden_count"].to_numpy()
        rows.append(
            {
                "Market": market,
                "Test cases with a hidden target": len(auc),
                "AUC among hidden listings": f"{bootstrap_estimate(auc)}" if len(auc) else None,
                "Top 10s with a hidden listing": (hidden_counts > 0).mean(),
                "Their fraction of slots": hidden_counts.mean() / PRIMARY_K,
            }
        )
    return pl.DataFrame(rows)
