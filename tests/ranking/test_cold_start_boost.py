from dataclasses import replace

import numpy as np
import pytest

from revue_core.ranking.cold_start_boost import COLD_START_FEATURE, apply_cold_start_boost
from revue_core.ranking.ranker_network import RankerNetwork
from revue_core.ranking.settings import RankerSettings
from revue_core.training.weights import export_weights
from tests.training.builders import make_ranker_dataset


@pytest.mark.parametrize(
    ("cold_start_fraction", "min_boost", "max_boost"),
    [(0, 0, 0), (0.1, 0.6, 0.95), (0.9, 1.5, 1.5)],
)
def test_boost_grows_with_the_cold_start_fraction_up_to_its_cap(
    demo_dataset, demo_model, cold_start_fraction, min_boost, max_boost
):
    feature_names = ("x", COLD_START_FEATURE)
    # 500 lists of 100 listings, of which 10 have no stay.
    is_cold_start = np.tile(np.arange(100) < 10, (500, 1))
    noise = np.random.default_rng(0).normal(size=is_cold_start.shape)
    ranker_dataset = make_ranker_dataset(
        listing_indices=np.zeros(is_cold_start.shape, int),
        pair_features=np.dstack([noise, is_cold_start]),
        feature_names=feature_names,
        cold_start_fraction=cold_start_fraction,
    )
    network = RankerNetwork(
        demo_dataset,
        initial_weights=[1, -1],
        feature_means=[0, 0],
        feature_scales=[1, 1],
        settings=RankerSettings(),
        backend="torch",
    )
    network.zero_initialise_layers()
    weights = export_weights(network)
    ranker = replace(demo_model.ranker, weights=weights, feature_names=feature_names)

    result = apply_cold_start_boost(demo_dataset, ranker, ranker_dataset)
    assert min_boost <= result.cold_start_boost <= max_boost
    assert result.weights["start"] == pytest.approx([1, result.cold_start_boost - 1])
