from dataclasses import replace

import numpy as np
import torch

from revue_core.data.ids import UNKNOWN_INDEX
from revue_core.ranking.ranker_network import RankerNetwork
from revue_core.ranking.ranker_scoring import (
    RankerScorer,
    compute_linear_scores,
    compute_mlp_scores,
)
from revue_core.ranking.settings import RankerSettings
from revue_core.training.loop import use_seed
from revue_core.training.weights import export_weights

FEATURE_COUNT = 5


def test_numpy_scores_match_torch_scores(demo_dataset, demo_model):
    rng = np.random.default_rng(0)
    settings = RankerSettings(embedding_dim=4, layers=(8, 4))
    initial_weights, means, scales = rng.uniform(1, 2, (3, FEATURE_COUNT))
    with use_seed(0):
        network = RankerNetwork(demo_dataset, initial_weights, means, scales, settings, "torch")
    guest_indices = np.array([3, UNKNOWN_INDEX])
    listing_indices = rng.integers(demo_dataset.listing_count, size=(2, 9))
    pair_features = rng.normal(size=(2, 9, FEATURE_COUNT)).astype(np.float32)

    feature_tensor = torch.from_numpy(pair_features)
    expected = compute_linear_scores(network, feature_tensor) + compute_mlp_scores(
        network, torch.from_numpy(guest_indices), torch.from_numpy(listing_indices), feature_tensor
    )
    ranker = replace(demo_model.ranker, weights=export_weights(network), settings=settings)
    actual = RankerScorer(demo_dataset, ranker)(guest_indices, listing_indices, pair_features)
    np.testing.assert_allclose(actual, expected.detach(), atol=1e-5)
