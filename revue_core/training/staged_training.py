"""Staged training, which adapts a model's capacity to datasets of 50 to 250,000 examples.

The few linear weights are fitted first. The zero-initialised layers are then trained, and kept
only if they lower the loss on a validation split of the latest examples.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl
from torch import nn

from revue_core.features.training_examples import TrainingExamples
from revue_core.training.loop import LOSS_SCHEMA, run_training_loop
from revue_core.training.settings import ComputeSettings, TrainingSettings

VALIDATION_FRACTION = 0.2
MAX_VALIDATION_EXAMPLES = 5_000
# Above this number of distinct examples, weight decay falls with the square root of their count.
FULL_WEIGHT_DECAY_EXAMPLES = 2_500


class StagedTrainer:
    """Fits objectives that map indices into `examples`, oldest first, to losses."""

    def __init__(
        self,
        task_name: str,
        examples: TrainingExamples,
        batch_size: int,
        settings: TrainingSettings,
        compute: ComputeSettings,
    ):
        if settings.staged_training:
            size_ratio = max(examples.distinct_count / FULL_WEIGHT_DECAY_EXAMPLES, 1)
            weight_decay = settings.weight_decay / math.sqrt(size_ratio)
            settings = settings.model_copy(update={"weight_decay": weight_decay})
        self._task_name = task_name
        self._example_count = len(examples)
        self._batch_size = batch_size
        self._settings = settings
        self._compute = compute
        self.losses = pl.DataFrame(schema=LOSS_SCHEMA)
        """The losses of each epoch, numbered consecutively across stages."""

    @property
    def train_split_size(self) -> int:
        """The number of examples before the validation split."""
        validation_size = int(self._example_count * VALIDATION_FRACTION)
        return self._example_count - min(validation_size, MAX_VALIDATION_EXAMPLES)

    def fit_all_examples(self, objective: nn.Module) -> None:
        self._fit(objective, self._settings, range(self._example_count))

    def fit_linear_weights(self, objective: nn.Module, example_count: int | None = None) -> None:
        """Fit on the first `example_count` examples, by default all, at the linear learning rate.

        A large dataset is subsampled, because so few weights converge in `min_steps`.
        """
        if example_count is None:
            example_count = self._example_count
        min_steps = self._settings.min_steps
        stride = max(example_count // (self._batch_size * min_steps), 1) if min_steps else 1
        overrides = {"epochs": 1, "learning_rate": self._settings.linear_learning_rate}
        settings = self._settings.model_copy(update=overrides)
        self._fit(objective, settings, range(0, example_count, stride))

    def validate_layers(self, objective: nn.Module) -> bool:
        """Train on the training split, and return whether the validation loss improved."""
        train_indices = range(self.train_split_size)
        validation_indices = range(self.train_split_size, self._example_count)
        return self._fit(objective, self._settings, train_indices, validation_indices)

    @contextmanager
    def discard_losses(self) -> Iterator[None]:
        """Keep a refit inside the context out of `losses`, where it would duplicate a curve."""
        recorded_losses = self.losses
        yield
        self.losses = recorded_losses

    def _fit(
        self,
        objective: nn.Module,
        settings: TrainingSettings,
        train_indices: range,
        validation_indices: range = range(0),
    ) -> bool:
        losses, has_improved = run_training_loop(
            objective,
            train_indices,
            settings,
            self._compute,
            task_name=self._task_name,
            batch_size=self._batch_size,
            validation_indices=validation_indices,
        )
        renumbered_losses = losses.with_columns(pl.col("epoch") + len(self.losses))
        self.losses = pl.concat([self.losses, renumbered_losses])
        return has_improved
