"""Settings of the training loop and of the hardware that it runs on."""

from typing import Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from revue_core.common.devices import Device
from revue_core.common.settings_group import SettingsGroup


class TrainingSettings(SettingsGroup):
    """The settings that the towers and the ranker have in common."""

    epochs: PositiveInt = 1
    """Passes over the training examples."""
    min_steps: NonNegativeInt = 100
    """The approximate minimum number of steps. Epochs are added to reach it on a small dataset."""
    batch_size: PositiveInt = 512
    """Examples per step on each device."""
    learning_rate: PositiveFloat = 0.01
    """AdamW's peak learning rate, which is followed by cosine decay."""
    staged_training: bool = True
    """Fit the linear weights first, and keep the layers only if they lower the validation loss."""
    linear_learning_rate: PositiveFloat = 0.06
    """The peak learning rate of the linear weights in staged training."""
    min_examples_for_layers: PositiveInt = 500
    """The minimum number of distinct examples for fitting layers; below it, validation is noisy."""
    warmup_steps: NonNegativeInt = 10
    """Steps in which the learning rate rises linearly to its peak."""
    weight_decay: NonNegativeFloat = 3.0
    """AdamW's weight decay of the layers. In staged training, it falls with the square root of
    the number of examples above 2,500."""
    max_gradient_norm: PositiveFloat = 1.0
    """Gradients are clipped to this L2 norm."""
    dropout: float = Field(0.0, ge=0, lt=1)
    """The dropout probability after each hidden layer."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the initial weights, the order of examples and the negatives."""
    warm_start: str | None = None
    """A release or lake whose weights initialise training."""


class ComputeSettings(SettingsGroup):
    """The devices, processes and machines that training runs on."""

    device: Device = "auto"
    """`auto` selects a GPU if a usable one exists, and otherwise the CPU."""
    mixed_precision: bool = False
    """Train under bfloat16 autocast."""
    processes: PositiveInt = 1
    """Processes on each machine, usually one per GPU. More than one trains under torchrun."""
    other_nodes: tuple[str, ...] = ()
    """For each additional machine, the command that runs a program on it, such as `ssh gpu2`."""
    rendezvous: str | None = None
    """The `host:port` at which the other nodes reach this machine."""
    shared_folder: str | None = None
    """A directory that all nodes mount at the same path, for the job's inputs and result."""

    @model_validator(mode="after")
    def _validate_multi_node_settings(self) -> Self:
        if self.other_nodes and not (self.rendezvous and self.shared_folder):
            raise ValueError("other_nodes requires rendezvous and shared_folder")
        return self
