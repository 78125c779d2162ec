import numpy as np
import pytest
import torch

from revue_core.features.listing_features import PADDING
from revue_core.ranking.ranker_losses import LinearLoss
from revue_core.ranking.ranker_network import RankerNetwork
from revue_core.ranking.settings import RankerSettings
from tests.training.builders import make_ranker_dataset


@pytest.mark.parametrize(("loss", "expected"), [("listwise", 0.5633), ("pointwise", 0.9701)])
def test_linear_loss_matches_the_hand_computed_value(demo_dataset, loss, expected):
    """The positive scores 2 and the negative 1, and the L2 penalty adds 0.25.

    The listwise loss is ln(1 + 1/e). The pointwise loss is the mean of ln(1 + e^-2) and ln(1 + e).
    """
    ranker_dataset = make_ranker_dataset(
        listing_indices=np.array([[0, 1, PADDING]]),
        pair_features=np.array([[[2], [1], [9]]]),
        feature_names=("x",),
    )
    settings = RankerSettings(loss=loss, linear_penalty=0.25)
    network = RankerNetwork(
        demo_dataset,
        initial_weights=[0.5],
        feature_means=[0.0],
        feature_scales=[2.0],
        settings=settings,
        backend="torch",
    )
    network.weight_deltas.data += 1
    objective = LinearLoss(network, ranker_dataset, settings, signs=np.zeros(1))
    assert objective(torch.arange(1)).item() == pytest.approx(expected, rel=1e-4)
