import numpy as np
import pytest

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import PADDING
from revue_core.ranking import retrieval_replay
from revue_core.ranking.negative_mining import mine_triplets
from revue_core.retrieval.index_building import build_index
from revue_core.retrieval.tower_training import train_towers
from revue_core.settings import override_settings


@pytest.mark.slow
def test_cross_fitting_removes_the_bias_of_overfitted_towers(demo_dataset, demo_settings):
    overrides = {
        "staged_training": False,
        "min_steps": 300,
        "learning_rate": 0.03,
        "weight_decay": 0.0,
    }
    settings = override_settings(demo_settings, towers=overrides, triplets={"max_lead_days": 0})
    dataset = InteractionDataset(demo_dataset.features, demo_dataset.stays.head(600))
    towers = train_towers(dataset, settings.towers, settings.compute)
    positive_probability = np.exp(-towers.losses["train_loss"][-1])
    assert positive_probability > 0.3

    index = build_index(dataset, towers, settings.index)
    triplets = mine_triplets(dataset, towers, index, settings.triplets, settings.compute)
    affinities = np.where(triplets.listing_indices != PADDING, triplets.affinities, -np.inf)
    is_positive_first = affinities.argmax(axis=1) == 0
    assert is_positive_first.mean() < 0.1


def test_replay_prefilter_matches_full_retrieval(
    demo_dataset, demo_model, demo_settings, monkeypatch
):
    settings = demo_settings.triplets.model_copy(update={"hard_negatives": 8, "max_trips": 500})
    arguments = demo_dataset, demo_model.towers, demo_model.index, settings, demo_settings.compute
    expected = mine_triplets(*arguments)
    size_factor = demo_dataset.listing_count // 5 // (1 + settings.hard_negatives)
    monkeypatch.setattr(retrieval_replay, "PREFILTER_SIZE_FACTOR", size_factor)
    actual = mine_triplets(*arguments)
    assert 20 < len(expected) < 400
    assert np.array_equal(actual.listing_indices, expected.listing_indices)
