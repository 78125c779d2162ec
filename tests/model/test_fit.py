"""Mixed-precision and distributed training, compared with one float32 process."""

import os
import socket

import pytest

from revue_core.evaluation.backtest import hold_out
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.model.model import Model
from revue_core.ranking.negative_mining import mine_triplets
from revue_core.ranking.ranker_dataset import build_ranker_dataset
from revue_core.ranking.ranker_training import train_ranker
from revue_core.retrieval.index_building import build_index
from revue_core.retrieval.tower_training import train_towers
from revue_core.settings import override_settings
from revue_core.training.settings import ComputeSettings
from tests.model_helpers import compute_hit_rates, fit_test_model


@pytest.fixture(scope="module")
def split(demo_dataset, demo_settings):
    return hold_out(demo_dataset.stays, demo_settings.evaluation)


@pytest.fixture(scope="module")
def baseline_model(demo_dataset, demo_settings, split):
    return fit_test_model(demo_dataset.features, split.training, demo_settings)


@pytest.mark.slow
def test_mixed_precision_matches_the_baseline_hit_rates(baseline_model, split, demo_settings):
    settings = override_settings(demo_settings, compute={"mixed_precision": True})
    model = fit_test_model(baseline_model.features, split.training, settings)
    assert model.towers.digest != baseline_model.towers.digest
    expected_hit_rates = compute_hit_rates(baseline_model, split)
    assert compute_hit_rates(model, split) == pytest.approx(expected_hit_rates, rel=0.1)


@pytest.mark.slow
def test_distributed_training_matches_the_baseline_hit_rates_and_losses(
    baseline_model, split, demo_settings, tmp_path, monkeypatch
):
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    with socket.create_server(("127.0.0.1", 0)) as port_probe:
        rendezvous = f"127.0.0.1:{port_probe.getsockname()[1]}"
    two_process_compute = ComputeSettings(processes=2)
    # `env` as the launcher runs the second node on this machine.
    two_node_compute = ComputeSettings(
        other_nodes=("env",), rendezvous=rendezvous, shared_folder=str(tmp_path)
    )
    dataset = InteractionDataset(baseline_model.features, split.training)
    towers = train_towers(dataset, demo_settings.towers, two_process_compute)
    index = build_index(dataset, towers, demo_settings.index)
    triplets = mine_triplets(dataset, towers, index, demo_settings.triplets, ComputeSettings())
    ranker_dataset = build_ranker_dataset(dataset, triplets, demo_settings.pairs)
    ranker = train_ranker(dataset, ranker_dataset, demo_settings.ranker, two_node_compute)
    model = Model(dataset.features, dataset.stays, towers, index, ranker)

    expected_hit_rates = compute_hit_rates(baseline_model, split)
    assert compute_hit_rates(model, split) == pytest.approx(expected_hit_rates, rel=0.1)
    for distributed, baseline in ((towers, baseline_model.towers), (ranker, baseline_model.ranker)):
        assert not distributed.losses.equals(baseline.losses)
        expected_loss = baseline.losses["validation_loss"].min()
        assert distributed.losses["validation_loss"].min() == pytest.approx(expected_loss, rel=0.03)
    assert not any(tmp_path.iterdir())
    assert "GLOO_SOCKET_IFNAME" not in os.environ
