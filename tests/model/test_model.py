import gc
import weakref
from dataclasses import replace

import numpy as np

from revue_core.features.guest_histories import build_histories
from revue_core.ranking.ranker_scoring import RankerScorer
from revue_core.retrieval.retriever import Retriever

MAX_REPR_LENGTH = 120


def run_query(model):
    """Retrieve and rank for one guest, which fills the caches of `model`."""
    dataset = model.city
    histories = build_histories(dataset, np.array([0]), np.array([dataset.as_of_day]))
    candidates = Retriever(dataset, model.towers, model.index).retrieve(histories, 10)
    features = model.pair_features(histories, candidates.listing_indices, candidates.affinities)
    scorer = RankerScorer(dataset, model.ranker)
    scorer(histories.guest_indices, candidates.listing_indices, features)


def test_reprs_are_short(demo_model):
    for part in (demo_model, demo_model.towers, demo_model.index, demo_model.ranker):
        assert len(repr(part)) <= MAX_REPR_LENGTH


def test_model_and_dataset_are_freed_without_the_cycle_collector(demo_model):
    model = replace(demo_model)
    gc.disable()
    try:
        run_query(model)
        model_reference = weakref.ref(model)
        dataset_reference = weakref.ref(model.city)
        del model
        assert model_reference() is None
        assert dataset_reference() is None
    finally:
        gc.enable()
