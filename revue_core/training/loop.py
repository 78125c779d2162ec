"""The training loop of both models, on one device or with DistributedDataParallel."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from uuid import UUID

import polars as pl
import torch
import torch.distributed as dist
from torch import Tensor, nn

from revue_core.common.devices import list_usable_gpus, select_device
from revue_core.common.logs import log_progress
from revue_core.training.settings import ComputeSettings, TrainingSettings

LOSS_SCHEMA = {"epoch": pl.Int64, "train_loss": pl.Float64, "validation_loss": pl.Float64}
# Adjacent examples often come from the same stay and are correlated, so the standard error of the
# validation loss is estimated from contiguous blocks.
VALIDATION_BLOCK_COUNT = 40
# The improvement in validation loss that is significant, in standard errors. It is low
# because weight decay limits the harm of layers that pass by chance.
MIN_IMPROVEMENT_Z_SCORE = 0.5
NO_GPU_UUID = bytes(16)


@contextmanager
def use_seed(seed: int) -> Iterator[None]:
    """Seed torch inside the context, and restore the caller's random state on exit."""
    with torch.random.fork_rng(devices=list_usable_gpus()):
        torch.manual_seed(seed)
        yield


def run_training_loop(
    objective: nn.Module,
    train_indices: range,
    settings: TrainingSettings,
    compute: ComputeSettings,
    *,
    task_name: str,
    batch_size: int,
    validation_indices: range = range(0),
) -> tuple[pl.DataFrame, bool]:
    """Minimise the mean of `objective` over the training examples.

    Args:
        objective: Maps a tensor of example indices to their losses. It is trained in place.
        train_indices: The examples to train on.
        settings: The optimiser's settings and the number of epochs.
        compute: The device and the precision.
        task_name: The label of the progress log.
        batch_size: Examples per step in each process.
        validation_indices: Held-out examples, which are evaluated after each epoch.

    Returns:
        The losses of each epoch, and whether the validation loss improved significantly.
    """
    if not train_indices:
        return pl.DataFrame(schema=LOSS_SCHEMA), False
    rank, world_size = _get_rank_and_world_size()
    device = torch.device(select_device(compute.device, local_rank=rank % compute.processes))
    example_count = len(train_indices)
    steps_per_epoch = math.ceil(example_count / (batch_size * world_size))
    epochs = max(settings.epochs, round(settings.min_steps / steps_per_epoch))
    total_steps = epochs * steps_per_epoch
    objective.to(device)
    train_step = _TrainingStep(objective, settings, compute, device, total_steps)
    validator = _Validator(objective, validation_indices, batch_size, device)
    shuffle_generator = torch.Generator().manual_seed(settings.seed)

    def iterate_batches() -> Iterator[Tensor]:
        # Every process needs a batch at every step, so pad to a multiple of the world size.
        padded_count = world_size * math.ceil(example_count / world_size)
        for _ in range(epochs):
            permutation = torch.randperm(example_count, generator=shuffle_generator)
            permutation = permutation[torch.arange(padded_count) % example_count]
            shuffled_indices = train_indices.start + train_indices.step * permutation
            yield from shuffled_indices[rank::world_size].to(device).tensor_split(steps_per_epoch)

    step_losses: list[Tensor] = []
    epoch_losses: list[tuple[int, float, float | None]] = []
    with use_seed(settings.seed + rank):
        for batch in log_progress(iterate_batches(), task_name, total_steps):
            step_losses.append(train_step(batch))
            if len(step_losses) == steps_per_epoch:
                epoch = len(epoch_losses) + 1
                train_loss = torch.stack(step_losses).mean().item()
                epoch_losses.append((epoch, train_loss, validator.evaluate_loss()))
                step_losses.clear()
    objective.eval().cpu()
    return pl.DataFrame(epoch_losses, schema=LOSS_SCHEMA, orient="row"), validator.has_improved()


def select_collective_backend(gpu_uuids: Sequence[bytes], has_sparse_tables: bool) -> str:
    """Select NCCL if possible: it cannot reduce sparse gradients, and needs one GPU per process."""
    has_gpu_per_process = len(set(gpu_uuids) - {NO_GPU_UUID}) == len(gpu_uuids)
    return "nccl" if has_gpu_per_process and not has_sparse_tables else "gloo"


def _gather_gpu_uuids(device: torch.device) -> list[bytes]:
    """Gather the GPU of every process, so that all of them select the same backend.

    Nodes may share a GPU or have none.
    """
    local_uuid = NO_GPU_UUID
    if device.type == "cuda":
        local_uuid = UUID(str(torch.cuda.get_device_properties(device).uuid)).bytes
    uuids = torch.zeros(dist.get_world_size(), len(local_uuid), dtype=torch.uint8)
    dist.all_gather(list(uuids), torch.tensor(list(local_uuid), dtype=torch.uint8))
    return [bytes(uuid) for uuid in uuids.tolist()]


class _TrainingStep:
    """One update: AdamW for dense parameters, and SparseAdam for the large embedding tables."""

    def __init__(
        self,
        objective: nn.Module,
        settings: TrainingSettings,
        compute: ComputeSettings,
        device: torch.device,
        total_steps: int,
    ):
        self._max_gradient_norm = settings.max_gradient_norm
        self._autocast = torch.autocast(device.type, torch.bfloat16, compute.mixed_precision)
        self._parameters = [weight for weight in objective.parameters() if weight.requires_grad]
        sparse = [
            module.weight
            for module in objective.modules()
            if isinstance(module, nn.EmbeddingBag) and module.sparse and module.weight.requires_grad
        ]
        sparse_ids = {id(weight) for weight in sparse}
        dense = [weight for weight in self._parameters if id(weight) not in sparse_ids]
        # Decay only matrices: biases, gains and linear weights have no zero-mean prior.
        parameter_groups = [
            {"params": [w for w in dense if w.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [w for w in dense if w.ndim < 2], "weight_decay": 0.0},
        ]
        self._optimisers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(parameter_groups, settings.learning_rate, fused=True)
        ]
        if sparse:
            self._optimisers.append(torch.optim.SparseAdam(sparse, settings.learning_rate))

        def compute_rate_factor(step: int) -> float:
            """Linear warm-up, then cosine decay."""
            if step < settings.warmup_steps:
                return (step + 1) / settings.warmup_steps
            progress = (step - settings.warmup_steps) / max(total_steps - settings.warmup_steps, 1)
            return (1 + math.cos(math.pi * progress)) / 2

        self._schedulers = [
            torch.optim.lr_scheduler.LambdaLR(optimiser, compute_rate_factor)
            for optimiser in self._optimisers
        ]
        self._objective = objective
        if dist.is_initialized():
            self._objective = _wrap_in_ddp(objective, device, has_sparse_tables=bool(sparse))

    def __call__(self, batch: Tensor) -> Tensor:
        self._objective.train()
        with self._autocast:
            loss = self._objective(batch).mean()
        loss.backward()
        self._clip_gradients()
        for optimiser, scheduler in zip(self._optimisers, self._schedulers, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            scheduler.step()
        return loss.detach()

    def _clip_gradients(self) -> None:
        """Clip the total gradient norm. `clip_grad_norm_` does not support sparse gradients."""
        gradients = []
        for weight in self._parameters:
            if weight.grad is not None and weight.grad.is_sparse:
                weight.grad = weight.grad.coalesce()
                gradients.append(weight.grad.values())
            elif weight.grad is not None:
                gradients.append(weight.grad)
        factor = (self._max_gradient_norm / nn.utils.get_total_norm(gradients)).clamp(max=1.0)
        for gradient in gradients:
            gradient.mul_(factor)


def _wrap_in_ddp(objective: nn.Module, device: torch.device, has_sparse_tables: bool) -> nn.Module:
    backend = select_collective_backend(_gather_gpu_uuids(device), has_sparse_tables)
    if backend == "nccl":
        torch.cuda.set_device(device)
    # Nothing needs broadcasting: every process built the same weights and buffers from one seed.
    return nn.parallel.DistributedDataParallel(
        objective,
        process_group=dist.new_group(backend=backend),
        init_sync=False,
        forward_sync_buffers=False,
    )


class _Validator:
    """Compares the validation loss with its value before training. All ranks get one result."""

    def __init__(self, objective: nn.Module, indices: range, batch_size: int, device: torch.device):
        self._objective = objective
        self._batch_size = batch_size
        self._indices = torch.arange(indices.start, indices.stop, device=device)
        if indices:
            self._initial_losses = self._compute_losses()
            self._latest_losses = self._initial_losses

    def evaluate_loss(self) -> float | None:
        if not len(self._indices):
            return None
        self._latest_losses = self._compute_losses()
        return self._latest_losses.mean().item()

    def has_improved(self) -> bool:
        if not len(self._indices):
            return False
        blocks = (self._initial_losses - self._latest_losses).tensor_split(VALIDATION_BLOCK_COUNT)
        improvements = torch.stack([block.sum() for block in blocks])
        threshold = MIN_IMPROVEMENT_Z_SCORE * improvements.std() / math.sqrt(VALIDATION_BLOCK_COUNT)
        return bool(improvements.mean() > threshold)

    @torch.no_grad()
    def _compute_losses(self) -> Tensor:
        self._objective.eval()
        # A fixed seed draws the same negatives in each evaluation, so only the weights differ.
        with use_seed(0):
            batches = self._indices.split(self._batch_size)
            return torch.cat([self._objective(batch) for batch in batches])


def _get_rank_and_world_size() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
