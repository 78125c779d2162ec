"""Select a compute device. torch is imported inside the functions, since serving lacks it."""

from typing import Literal

from revue_core.common.errors import SettingsError

Device = Literal["auto", "cpu", "cuda"]


def list_usable_gpus() -> list[int]:
    """The indices of the CUDA devices that this build of torch has kernels for."""
    import torch

    # `device_count` also counts a GPU whose driver is too old for torch to initialise.
    if not torch.cuda.is_available():
        return []
    # `is_available` is also true for a GPU below the minimum compute capability of torch's build.
    architectures = (name.partition("_")[2].rstrip("af") for name in torch.cuda.get_arch_list())
    min_capability = min(
        (divmod(int(name), 10) for name in architectures if name.isdigit()), default=(0, 0)
    )
    return [
        index
        for index in range(torch.cuda.device_count())
        if torch.cuda.get_device_capability(index) >= min_capability
    ]


def select_device(requested: Device = "auto", local_rank: int = 0) -> str:
    """`cpu` or `cuda:N`. The processes of one machine take the GPUs round-robin by `local_rank`."""
    gpus = [] if requested == "cpu" else list_usable_gpus()
    if requested == "cuda" and not gpus:
        raise SettingsError(f"compute.device is cuda, but {_explain_missing_gpu()}.")
    return f"cuda:{gpus[local_rank % len(gpus)]}" if gpus else "cpu"


def _explain_missing_gpu() -> str:
    import torch

    if torch.cuda.is_available():
        return f"torch {torch.__version__} has no kernels for a {torch.cuda.get_device_name(0)}"
    if torch.cuda.device_count():
        return f"the NVIDIA driver is too old for torch {torch.__version__}"
    return "torch finds no GPU"
