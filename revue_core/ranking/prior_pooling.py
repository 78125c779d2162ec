"""Extract a `Prior` from a trained model, and pool the priors of several markets."""

from collections.abc import Iterable

import numpy as np

from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.retrieval.retrieval_artefacts import Towers
from revue_core.training.array_backend import build_frozen_module
from revue_core.training.prior import Prior, PriorRanker

# From about this example count, the differences between markets exceed the sampling noise, so
# further examples add little to a market's weight in the pool.
SATURATION_EXAMPLE_COUNT = 2_000


def extract_prior(towers: Towers, ranker: Ranker) -> Prior:
    """Return a model's transferable weights, or an empty prior if its ranker has fitted none."""
    if not ranker.linear_weights:
        return Prior()
    end_dates = [towers.training_end_date, ranker.training_end_date]
    return Prior(
        tower_weights=towers.linear_weights,
        ranker_weights=ranker.linear_weights,
        example_count=ranker.example_count,
        training_end_date=max(filter(None, end_dates)),
        whole_ranker=_extract_whole_ranker(ranker),
    )


def pool_priors(priors: Iterable[Prior]) -> Prior:
    """Average each linear weight over the `priors` that have it, and keep the largest whole ranker.

    The average is weighted by saturating example counts.
    """
    priors = [prior for prior in priors if prior.example_count]
    reliabilities = [
        prior.example_count / (prior.example_count + SATURATION_EXAMPLE_COUNT) for prior in priors
    ]
    end_dates = [prior.training_end_date for prior in priors]
    whole_rankers = [prior.whole_ranker for prior in priors if prior.whole_ranker]
    return Prior(
        tower_weights=_average_by_name([prior.tower_weights for prior in priors], reliabilities),
        ranker_weights=_average_by_name([prior.ranker_weights for prior in priors], reliabilities),
        example_count=sum(prior.example_count for prior in priors),
        training_end_date=max(filter(None, end_dates), default=None),
        whole_ranker=max(whole_rankers, key=lambda ranker: ranker.example_count, default=None),
    )


def _extract_whole_ranker(ranker: Ranker) -> PriorRanker | None:
    """Return None if `ranker` has no layers, or has embeddings, which belong to its own market."""
    if not ranker.has_layers or ranker.settings.embedding_dim:
        return None
    network = build_frozen_module(ranker.weights)
    first_layer = network.pair_projection
    layers = [(first_layer.weight / network.feature_scales, first_layer.bias)]
    layers += [(layer.weight, layer.bias) for layer in vars(network.layers).values()]
    return PriorRanker(
        linear_weights=ranker.linear_weights,
        feature_means=dict(zip(ranker.feature_names, network.feature_means.tolist(), strict=True)),
        layers=[np.column_stack(layer).tolist() for layer in layers],
        example_count=ranker.example_count,
    )


def _average_by_name(
    weights_by_market: list[dict[str, float]], reliabilities: list[float]
) -> dict[str, float]:
    averages = {}
    for name in sorted({name for weights in weights_by_market for name in weights}):
        samples = [
            (weights[name], reliability)
            for weights, reliability in zip(weights_by_market, reliabilities, strict=True)
            if name in weights
        ]
        values, sample_weights = zip(*samples, strict=True)
        averages[name] = float(np.average(values, weights=sample_weights))
    return averages
