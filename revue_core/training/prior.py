"""Weights learned in other markets, which initialise a market better than the defaults."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset

# The pseudo-count of examples that the default weights have when blended with a prior.
DEFAULT_WEIGHTS_PSEUDO_COUNT = 500


@dataclass(frozen=True, repr=False)
class PriorRanker:
    """One market's whole ranker. Layers cannot be averaged over markets as linear weights can."""

    linear_weights: dict[str, float]
    feature_means: dict[str, float]
    """The mean of each input of the first layer, in the order of that layer's columns."""
    layers: list[list[list[float]]]
    """Per layer: a row per output, whose last element is the bias. The first layer reads features
    that are centred but not scaled."""
    example_count: int

    def __repr__(self) -> str:
        return f"PriorRanker(widths={self.hidden_widths}, example_count={self.example_count})"

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return tuple(len(layer) for layer in self.layers[:-1])


@dataclass(frozen=True)
class Prior:
    """Linear weights by name, and a whole ranker.

    They transfer between markets, because each market normalises its own distances and prices.
    """

    tower_weights: dict[str, float] = field(default_factory=dict)
    ranker_weights: dict[str, float] = field(default_factory=dict)
    example_count: int = 0
    """The number of distinct training examples that the weights were fitted to."""
    training_end_date: date | None = None
    """The last date in the weights' training data. A backtest's cutoff must be after it."""
    whole_ranker: PriorRanker | None = None
    """The ranker with layers that was trained on the most examples, if any has layers."""

    def blend_ranker_weights(
        self, feature_names: Sequence[str], default_weights: Sequence[float]
    ) -> np.ndarray:
        """Shrink `ranker_weights` towards `default_weights`.

        Weights that were fitted to few examples are noisy, and partly specific to their market.
        """
        defaults = np.array(default_weights)
        learned_weights = [
            self.ranker_weights.get(name, default)
            for name, default in zip(feature_names, defaults, strict=True)
        ]
        total_count = self.example_count + DEFAULT_WEIGHTS_PSEUDO_COUNT
        return defaults + (learned_weights - defaults) * self.example_count / total_count


def get_training_end_date(dataset: InteractionDataset, prior: Prior) -> date:
    """Return the last date that a model trained on `dataset` from `prior` depends on."""
    dataset_end_date = date(1970, 1, 1) + timedelta(days=dataset.as_of_day - 1)
    return max(dataset_end_date, prior.training_end_date or date.min)
