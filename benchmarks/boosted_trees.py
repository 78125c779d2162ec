"""A LightGBM ranker, trained on the same lists, features and loss as ReVue's ranker."""

import lightgbm
import numpy as np
from scipy.special import log_softmax, softmax

from revue_core import Recommender
from revue_core.features.listing_features import PADDING
from revue_core.model.model import Model
from revue_core.ranking.ranking_artefacts import RankerDataset

MAX_TREE_COUNT = 400
EARLY_STOPPING_ROUNDS = 15
# One guest in this many is held out for early stopping.
VALIDATION_STRIDE = 7
PARAMETERS = {
    "learning_rate": 0.1,
    "num_leaves": 15,
    "min_sum_hessian_in_leaf": 10,
    "lambda_l2": 20,
    "feature_fraction": 0.4,
    "max_bin": 63,
    "metric": "none",
    "force_col_wise": True,
    "verbosity": -1,
}


def build_tree_recommender(model: Model, lists: RankerDataset, seed: int) -> Recommender:
    """Return a recommender in which boosted trees score the candidates of `model`."""
    triplets = lists.triplets
    feature_count = len(lists.feature_names)
    offsets = np.where(triplets.listing_indices == PADDING, -np.inf, triplets.log_weights)
    is_held_out = triplets.guest_indices % VALIDATION_STRIDE == 0
    training_offsets, validation_offsets = offsets[~is_held_out], offsets[is_held_out]

    def compute_gradients(scores: np.ndarray, _: lightgbm.Dataset) -> tuple[np.ndarray, np.ndarray]:
        probabilities = softmax(scores.reshape(training_offsets.shape) + training_offsets, axis=1)
        hessians = probabilities * (1 - probabilities)
        probabilities[:, 0] -= 1
        return probabilities.ravel(), hessians.ravel()

    def compute_loss(scores: np.ndarray, _: lightgbm.Dataset) -> tuple[str, float, bool]:
        logits = scores.reshape(validation_offsets.shape) + validation_offsets
        return "loss", -log_softmax(logits, axis=1)[:, 0].mean(), False

    training = lightgbm.Dataset(lists.pair_features[~is_held_out].reshape(-1, feature_count))
    validation = training.create_valid(lists.pair_features[is_held_out].reshape(-1, feature_count))
    booster = lightgbm.train(
        PARAMETERS | {"objective": compute_gradients, "seed": seed},
        training,
        MAX_TREE_COUNT,
        valid_sets=[validation],
        feval=compute_loss,
        callbacks=[lightgbm.early_stopping(EARLY_STOPPING_ROUNDS, verbose=False)],
    )

    def score_pairs(_: np.ndarray, listing_indices: np.ndarray, features: np.ndarray) -> np.ndarray:
        scores = booster.predict(features.reshape(-1, feature_count), raw_score=True)
        return scores.reshape(listing_indices.shape).astype(np.float32)

    recommender = Recommender(model)
    recommender.scorer.score_pairs = score_pairs
    return recommender
