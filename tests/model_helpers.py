"""Helpers that fit, evaluate and compare small models."""

from dataclasses import replace

import numpy as np

from revue_core import Recommender
from revue_core.model.fit import fit_model
from revue_core.settings import create_reference_settings, override_settings


def make_small_reference_settings():
    """The `reference` preset, with narrower layers and fewer epochs."""
    training = {"epochs": 3, "warmup_steps": 5, "learning_rate": 0.01}
    return override_settings(
        create_reference_settings(),
        towers=training | {"epochs": 8, "embedding_dim": 32, "listing_layers": (64,)},
        ranker=training | {"batch_size": 4096, "embedding_dim": 8, "layers": (32,)},
    )


def fit_test_model(features, stays, settings, **options):
    return fit_model(features, stays, settings, settings.compute, **options)


def compute_hit_rates(model, split):
    """The hit rate at 20 on the split's test cases: of retrieval alone, and after reranking."""
    recommender = Recommender(model)
    test_cases = split.trips
    hit_rates = []
    for rerank in (False, True):
        results = recommender.recommend(test_cases["guest_id"], 20, rerank=rerank)
        hits = test_cases.join(results, on=["guest_id", "listing_id"])
        hit_rates.append(len(hits) / len(test_cases))
    return hit_rates


def duplicate_listing(features, target_index, source_index):
    """Copy all features except the id from listing `source_index` to listing `target_index`."""
    indices = np.arange(len(features.ids))
    indices[target_index] = source_index
    return replace(
        features,
        catalogue=features.catalogue[indices].with_columns(listing_id=features.ids),
        sparse={name: codes[indices] for name, codes in features.sparse.items()},
        dense=features.dense[indices],
        text=features.text[indices],
    )


def has_same_weights(model, other_model):
    return all(
        np.array_equal(weight, getattr(other_model, stage).weights[name])
        for stage in ("towers", "ranker")
        for name, weight in getattr(model, stage).weights.items()
    )
