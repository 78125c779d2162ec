from dataclasses import replace

import numpy as np
import pytest
import torch

from revue_core.features.guest_histories import build_histories
from revue_core.features.training_examples import TrainingExamples
from revue_core.retrieval.guest_tower import GuestEncoder
from revue_core.retrieval.in_batch_softmax import InBatchSoftmax, TowerExamples
from revue_core.retrieval.settings import TowerSettings
from revue_core.retrieval.towers import TwoTower
from revue_core.training.weights import export_weights
from tests.training.builders import replace_stays


def test_loss_equals_the_softmax_cross_entropy_of_serving_scores(demo_dataset, demo_model):
    # Each guest has one past stay, followed by their positive.
    stays = [(0, 0, 0), (0, 1, 30), (1, 2, 0), (1, 3, 90), (2, 1, 0), (2, 2, 9)]
    past_listings = [0, 2, 1]
    positives = [1, 3, 2]
    dataset = replace_stays(demo_dataset, stays)
    examples = TrainingExamples(
        np.arange(3), dataset.stay_days[1::2], dataset.stay_listing_indices[1::2]
    )
    settings = TowerSettings(demand=False, uniform_negatives=0)
    model = TwoTower(dataset, settings, "torch", with_layers=False)
    objective = InBatchSoftmax(model, TowerExamples(dataset, examples, np.zeros(3), settings))
    losses = objective(torch.arange(3))

    listing_vectors = model.listing_tower(torch.arange(4)).detach().numpy()
    towers = replace(demo_model.towers, weights=export_weights(model))
    histories = build_histories(dataset, examples.guest_indices, examples.as_of_days)
    guest_vectors = GuestEncoder(towers, listing_vectors)(histories)
    age_days = np.array([[30], [90], [9]])
    weights = (1 + age_days / 30) ** -0.3
    expected_vectors = listing_vectors[past_listings] * weights / (weights + np.exp(-2))
    np.testing.assert_allclose(guest_vectors, expected_vectors, atol=1e-5)

    # A guest's past listing is masked among the in-batch negatives.
    candidate_mask = [[1, 1, 1], [1, 1, 0], [0, 1, 1]]
    odds = np.exp(guest_vectors @ listing_vectors[positives].T) * candidate_mask
    expected_losses = -np.log(odds.diagonal() / odds.sum(axis=1))
    assert losses.tolist() == pytest.approx(expected_losses, abs=1e-4)
