"""Fit every part of a model in one call."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

import polars as pl

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import ListingFeatures
from revue_core.model.model import Model
from revue_core.model.settings import ModelSettings
from revue_core.ranking.propensity_model import fit_propensity_model
from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.retrieval.retrieval_artefacts import Towers
from revue_core.training.prior import Prior
from revue_core.training.settings import ComputeSettings


class PartCache(Protocol):
    """Returns the part that is stored under `name`, or else the result of `compute`."""

    def __call__[Part](self, name: str, compute: Callable[[], Part]) -> Part: ...


def _compute_uncached[Part](name: str, compute: Callable[[], Part]) -> Part:
    return compute()


def fit_model(
    features: ListingFeatures,
    stays: pl.DataFrame,
    settings: ModelSettings,
    compute: ComputeSettings,
    *,
    events: pl.DataFrame | None = None,
    cross_market_stays: pl.DataFrame | None = None,
    warm_start_towers: Towers | None = None,
    warm_start_ranker: Ranker | None = None,
    prior: Prior | None = None,
    for_serving: bool = True,
    cache: PartCache = _compute_uncached,
) -> Model:
    """Train the towers, build the index and train the ranker.

    Args:
        features: The listings' model inputs.
        stays: The training interactions.
        settings: The settings of the towers, the index, negative mining and the ranker.
        compute: The devices and processes to train on.
        events: Views, saves and other events.
        cross_market_stays: The guests' stays in other markets.
        warm_start_towers: Towers whose weights initialise training.
        warm_start_ranker: A ranker whose weights initialise training.
        prior: Linear weights from other markets.
        for_serving: If False, the model is faster to build and slower to query. It uses exact
            search, and fits the return and repeat propensities lazily, on first use.
        cache: A cache of trained parts, keyed by asset name.
    """
    # These import torch, which serving does not need.
    from revue_core.ranking.negative_mining import mine_triplets
    from revue_core.ranking.ranker_dataset import build_ranker_dataset
    from revue_core.ranking.ranker_training import train_ranker
    from revue_core.retrieval.index_building import build_index
    from revue_core.retrieval.tower_training import train_towers

    dataset = InteractionDataset(features, stays, events, cross_market_stays)
    towers = cache(
        "two_tower",
        lambda: train_towers(dataset, settings.towers, compute, warm_start_towers, prior=prior),
    )
    # Mining negatives from the index runs one search per stay, which needs the HNSW graph's speed.
    with_graph = for_serving or settings.triplets.mining == "index"
    index = cache("listing_index", lambda: build_index(dataset, towers, settings.index, with_graph))

    def fit_ranker() -> Ranker:
        triplets = cache(
            "ranking_triplets",
            lambda: mine_triplets(dataset, towers, index, settings.triplets, compute),
        )
        ranker_dataset = cache(
            "ranker_dataset", lambda: build_ranker_dataset(dataset, triplets, settings.pairs)
        )
        return train_ranker(
            dataset, ranker_dataset, settings.ranker, compute, warm_start_ranker, prior=prior
        )

    ranker = cache("ranker", fit_ranker)
    if for_serving:
        ranker = replace(ranker, propensity_model=fit_propensity_model(dataset))
    return Model(features, stays, towers, index, ranker, dataset.events, dataset.cross_market_stays)
