"""Warm starts from the weights of another model."""

from dataclasses import replace

import pytest

from revue_core.common.errors import SettingsError
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.model.fit import fit_model
from revue_core.retrieval.tower_training import train_towers
from revue_core.settings import override_settings
from revue_core.training.settings import ComputeSettings
from tests.model_helpers import make_small_reference_settings

COMPUTE = ComputeSettings()


def test_warm_start_matches_embedding_rows_by_guest_id(demo_dataset):
    settings = make_small_reference_settings().towers
    previous_towers = train_towers(demo_dataset, settings, COMPUTE)
    # Dropping stays renumbers the guests.
    subset_dataset = InteractionDataset(demo_dataset.features, demo_dataset.stays.tail(-2000))
    one_epoch_settings = settings.model_copy(update={"epochs": 1, "learning_rate": 1e-4})
    scratch_towers = train_towers(subset_dataset, one_epoch_settings, COMPUTE)
    warm_towers = train_towers(subset_dataset, one_epoch_settings, COMPUTE, previous_towers)
    assert warm_towers.losses["train_loss"][0] < 0.75 * scratch_towers.losses["train_loss"][0]


def test_small_dataset_inherits_no_unvalidated_layers_from_a_warm_start(
    demo_dataset, demo_model, demo_settings
):
    shifted_weights = {
        name: weight + 5 if name.startswith("layers.") else weight
        for name, weight in demo_model.ranker.weights.items()
    }
    unstaged_settings = override_settings(demo_settings, towers={"staged_training": False})
    model = fit_model(
        demo_dataset.features,
        demo_dataset.stays.head(150),
        demo_settings,
        COMPUTE,
        warm_start_towers=train_towers(demo_dataset, unstaged_settings.towers, COMPUTE),
        warm_start_ranker=replace(demo_model.ranker, weights=shifted_weights),
    )
    assert not model.towers.has_layers
    assert not model.ranker.has_layers


def test_warm_start_from_another_architecture_is_rejected(demo_dataset, demo_model):
    settings = make_small_reference_settings().towers
    with pytest.raises(SettingsError, match=r"Cannot warm-start.*guest='history'.*guest='id'"):
        train_towers(demo_dataset, settings, COMPUTE, demo_model.towers)
