"""Compare results on a GPU with those on the CPU. If a GPU exists, the other tests use it too."""

import numpy as np
import pytest
import torch
import torch.distributed as dist

from revue_core.common.devices import list_usable_gpus
from revue_core.evaluation.backtest import hold_out
from revue_core.retrieval.tower_training import train_towers
from revue_core.settings import override_settings
from revue_core.text.runtime.torch_models import load_torch_model
from revue_core.training import embedding_tables
from revue_core.training.settings import ComputeSettings
from tests.model_helpers import compute_hit_rates, fit_test_model, make_small_reference_settings

pytestmark = pytest.mark.skipif(not list_usable_gpus(), reason="needs a GPU")
CPU = ComputeSettings(device="cpu")
GPU = ComputeSettings(device="cuda")


def compute_final_tower_loss(dataset, compute):
    towers = train_towers(dataset, make_small_reference_settings().towers, compute)
    return towers.losses["train_loss"][-1]


def test_gpu_training_matches_the_cpu_hit_rates(demo_dataset, demo_settings):
    split = hold_out(demo_dataset.stays, demo_settings.evaluation)

    def fit_on_device(device):
        settings = override_settings(demo_settings, compute={"device": device})
        return fit_test_model(demo_dataset.features, split.training, settings)

    cpu_model = fit_on_device("cpu")
    gpu_model = fit_on_device("cuda")
    assert gpu_model.towers.digest != cpu_model.towers.digest
    expected_hit_rates = compute_hit_rates(cpu_model, split)
    assert compute_hit_rates(gpu_model, split) == pytest.approx(expected_hit_rates, rel=0.1)


def test_sparse_tables_reach_the_cpu_loss_on_a_gpu(demo_dataset, monkeypatch):
    monkeypatch.setattr(embedding_tables, "MIN_ROWS_FOR_SPARSE_UPDATES", 100)
    expected_loss = compute_final_tower_loss(demo_dataset, CPU)
    assert compute_final_tower_loss(demo_dataset, GPU) == pytest.approx(expected_loss, rel=0.05)


def test_process_with_a_dedicated_gpu_trains_through_nccl(demo_dataset, monkeypatch, tmp_path):
    monkeypatch.setattr(embedding_tables, "MIN_ROWS_FOR_SPARSE_UPDATES", 10**9)
    expected_loss = compute_final_tower_loss(demo_dataset, GPU)
    dist.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        assert compute_final_tower_loss(demo_dataset, GPU) == pytest.approx(expected_loss, rel=0.05)
        assert "nccl" in str(dist.distributed_c10d._world.pg_config_info)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("settings_group", ["embedding", "sentiment"])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 0.02)])
def test_text_model_outputs_match_the_cpu(demo_settings, settings_group, dtype, tolerance):
    texts = [f"a quiet flat {'near the park ' * (n % 30)}for {n}" for n in range(300)]
    network = load_torch_model(getattr(demo_settings, settings_group))
    expected = network.predict(texts)
    np.testing.assert_allclose(network.to("cuda", dtype).predict(texts), expected, atol=tolerance)
