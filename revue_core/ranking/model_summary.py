"""Describe, for the report, which model components staged training has enabled."""

import math

from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.retrieval.retrieval_artefacts import Towers


def describe_active_components(towers: Towers, ranker: Ranker) -> list[str]:
    """Return a sentence per data-dependent component, or none if training was not recorded."""
    if ranker.training_end_date is None:
        return []
    sentences = []
    if ranker.settings.staged_training:
        sentences.append(_describe_linear_weights(ranker))
    if towers.settings.collaborative_dim and towers.settings.staged_training:
        label = "Collaborative-filtering vectors"
        sentences.append(_describe_component(label, towers.has_collaborative, towers))
    label = "Embeddings learned from listing features (the towers' layers)"
    sentences.append(_describe_component(label, towers.has_layers, towers))
    label = "Interactions between signals (the ranker's layers)"
    if ranker.transferred_example_count:
        sentences.append(
            f"{label}: on, starting from the whole ranker that another market learned from "
            f"{ranker.transferred_example_count:,} examples."
        )
    else:
        sentences.append(_describe_component(label, ranker.has_layers, ranker))
    if ranker.cold_start_boost:
        sentences.append(
            "Cold-start boost: the odds of listings without a stay are multiplied by "
            f"{math.exp(ranker.cold_start_boost):.1f}, which brings their share of the top ranks "
            "nearer to their share of stays."
        )
    return sentences


def _describe_linear_weights(ranker: Ranker) -> str:
    origin = "their defaults"
    if ranker.prior_example_count:
        origin = f"what other markets learned from {ranker.prior_example_count:,} examples"
    if not ranker.example_count:
        return f"This market has no training examples, so the signals' weights stay at {origin}."
    return (
        f"The signals' weights started from {origin}, and were fitted to "
        f"{ranker.example_count:,} examples from this market."
    )


def _describe_component(label: str, is_enabled: bool, trained: Towers | Ranker) -> str:
    if not trained.settings.staged_training:
        return f"{label}: on, since staged_training is false."
    if is_enabled:
        return f"{label}: on, since they improved predictions on held-out examples."
    min_count = trained.settings.min_examples_for_layers
    if trained.example_count < min_count:
        return (
            f"{label}: off, since {trained.example_count:,} examples are too few; "
            f"{min_count:,} are needed."
        )
    return f"{label}: off, since they did not clearly improve predictions on held-out examples."
