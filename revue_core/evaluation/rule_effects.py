"""Measure what each business rule costs in NDCG@10, and gains in value, in a backtest."""

import numpy as np
import polars as pl

from revue_core.data.columns import GUEST_ID, LISTING_ID, PRICE
from revue_core.data.splits import Split
from revue_core.evaluation.metrics import (
    PRIMARY_K,
    bootstrap_estimate,
    compute_ndcg,
    compute_recall,
    compute_target_ranks,
)
from revue_core.evaluation.result import Estimate, RuleEffect
from revue_core.model.model import Model
from revue_core.model.ranking_rules import VALUE_RULE, RankingRules
from revue_core.serving.filters import Filter
from revue_core.serving.recommender import Recommender
from revue_core.serving.rules import get_listing_values, replace_rules

ALL_RULES = "all"


def measure_rule_effects(
    model: Model, rules: RankingRules, split: Split, seed: int
) -> list[RuleEffect]:
    """Compare each rule alone, and then all together, with no rule.

    Args:
        model: Trained on `split.training` only, and without rules.
        rules: The rules, for the listings of `model`.
        split: The test cases.
        seed: The seed of the bootstrap.
    """
    if not rules.descriptions:
        return []
    listing_ids = model.features.listing_ids
    value_column = rules.value_column or PRICE
    values = get_listing_values(model.features, value_column)
    target_values = values[listing_ids.get_indices(split.trips[LISTING_ID])]

    def run_queries(queried_model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return NDCG and value per test case, and the listing index of every impression."""
        lists: pl.DataFrame = Recommender(queried_model).recommend(
            split.trips[GUEST_ID], PRIMARY_K, Filter(include_unbookable=True)
        )
        ranks = compute_target_ranks(lists, split.trips)
        hit_values = compute_recall(ranks, PRIMARY_K) * target_values
        impressions = listing_ids.get_indices(lists[LISTING_ID])
        return compute_ndcg(ranks, PRIMARY_K), hit_values, impressions

    base_ndcg, base_values, base_impressions = run_queries(model)
    base_value = base_values.mean()
    rules_by_name = {name: rules.select_rule(name) for name in rules.descriptions}
    if len(rules_by_name) > 1:
        rules_by_name[ALL_RULES] = rules
    effects = []
    for name, selected_rules in rules_by_name.items():
        ndcg, hit_values, impressions = run_queries(replace_rules(model, selected_rules))
        value_change: Estimate | None = None
        if base_value > 0:
            value_change = bootstrap_estimate((hit_values - base_values) / base_value, seed)
        exposure = None
        if name not in (VALUE_RULE, ALL_RULES):
            is_match = selected_rules.compute_score_offsets(listing_ids) != 0
            exposure = float(is_match[base_impressions].mean()), float(is_match[impressions].mean())
        effects.append(
            RuleEffect(
                name=name,
                description=rules.descriptions.get(name, "all rules together"),
                ndcg_change=bootstrap_estimate(ndcg - base_ndcg, seed),
                value_column=value_column,
                value_change=value_change,
                exposure=exposure,
            )
        )
    return effects
