"""Device selection and seeding in the training loop, with simulated GPUs."""

import pytest
import torch

from revue_core import Recommender, RevueError
from revue_core.common.devices import list_usable_gpus, select_device
from revue_core.training.loop import NO_GPU_UUID, select_collective_backend, use_seed
from tests.model_helpers import fit_test_model

# CUDA compute capabilities.
V100 = (7, 0)
T4 = (7, 5)
B200 = (10, 0)


@pytest.fixture
def simulate_gpus(monkeypatch):
    """A function that simulates GPUs under a torch build without kernels for the V100."""

    def patch_cuda(*capabilities, has_working_driver=True):
        def raise_driver_error(*_):
            raise RuntimeError("The NVIDIA driver on your system is too old")

        stubs = {
            "is_available": lambda: has_working_driver,
            "device_count": lambda: len(capabilities),
            "get_device_capability": lambda gpu_index: capabilities[gpu_index],
            "get_device_name": lambda gpu_index: "Tesla V100",
            "get_arch_list": lambda: ["sm_75", "sm_90a", "sm_100", "compute_120"],
            "get_rng_state": raise_driver_error,
        }
        for name, stub in stubs.items():
            monkeypatch.setattr(torch.cuda, name, stub)

    return patch_cuda


@pytest.mark.parametrize(
    ("capability", "has_working_driver", "expected_message"),
    [(T4, False, "driver is too old"), (V100, True, "no kernels for a Tesla V100")],
)
def test_unusable_gpu_is_skipped_by_auto_and_rejected_by_cuda(
    simulate_gpus, capability, has_working_driver, expected_message
):
    simulate_gpus(capability, has_working_driver=has_working_driver)
    assert select_device("auto") == "cpu"
    with use_seed(0):
        expected_sample = torch.rand(1)
    with use_seed(0):
        assert torch.rand(1) == expected_sample
    with pytest.raises(RevueError, match=expected_message):
        select_device("cuda")


def test_ranks_are_assigned_round_robin_to_usable_gpus(simulate_gpus):
    simulate_gpus(T4, V100, B200)
    assert list_usable_gpus() == [0, 2]
    devices = [select_device(local_rank=rank) for rank in range(3)]
    assert devices == ["cuda:0", "cuda:2", "cuda:0"]


def test_nccl_requires_one_gpu_per_process_and_dense_tables():
    assert select_collective_backend([b"a", b"b"], has_sparse_tables=False) == "nccl"
    assert select_collective_backend([b"a", b"b"], has_sparse_tables=True) == "gloo"
    for gpu_uuids in ([b"a", b"b", b"a"], [b"a", NO_GPU_UUID], [NO_GPU_UUID, NO_GPU_UUID]):
        assert select_collective_backend(gpu_uuids, has_sparse_tables=False) == "gloo"


def test_training_preserves_the_callers_random_state(demo_dataset, demo_settings):
    expected_state = torch.get_rng_state()
    Recommender(fit_test_model(demo_dataset.features, demo_dataset.stays.head(500), demo_settings))
    assert torch.equal(torch.get_rng_state(), expected_state)
