"""Settings of negative mining and of the ranker."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from revue_core.common.settings_group import SettingsGroup
from revue_core.training.settings import TrainingSettings


class TripletSettings(SettingsGroup):
    """How the ranker's training examples and their negatives are mined."""

    mining: Literal["cross_fitted", "index"] = "cross_fitted"
    """`cross_fitted` replays point-in-time retrieval, with towers that were trained without the
    example's guest. `index` takes every stay as an example, and searches the final index."""
    hard_negatives: PositiveInt | None = None
    """Hard negatives per example: the top results of retrieval. If unset, they are as many as the
    index's candidates, and cross-fitting samples from them in a large market."""
    random_negatives: NonNegativeInt = 0
    """Uniformly sampled negatives per example, if `mining` is `index`."""
    max_trips: PositiveInt | None = None
    """The maximum number of examples in cross-fitting. The latest are used. If unset, it grows with
    the number of return trips, from 20,000 to 60,000."""
    max_lead_days: NonNegativeInt = 180
    """The maximum number of days from an example's as-of day to its stay, in cross-fitting."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the folds, the lead times and the random negatives."""


class RankerSettings(TrainingSettings):
    """The ranker and its loss."""

    loss: Literal["listwise", "pointwise"] = "listwise"
    """Softmax cross-entropy over each list, or binary cross-entropy on each pair."""
    linear_penalty: NonNegativeFloat = 100.0
    """The L2 penalty on the linear weights' change from their initial values. It is divided by
    the number of examples."""
    max_unreviewed_bonus: NonNegativeFloat = 1.5
    """The maximum cold-start boost of listings without a stay, in log odds."""
    layers: tuple[PositiveInt, ...] | None = None
    """Hidden widths of the MLP. If unset, they grow with the number of examples."""
    embedding_dim: NonNegativeInt = 0
    """If positive, the MLP also reads the guest's id and the listing's features, with embeddings
    of this dimension."""
    epochs: PositiveInt = 5
    """Passes over the training lists."""
    min_steps: NonNegativeInt = 160
    """The approximate minimum number of steps. Epochs are added to reach it on a small dataset."""
    linear_learning_rate: PositiveFloat = 0.03
    """The peak learning rate of the linear weights in staged training."""
    batch_size: PositiveInt = 12_800
    """Guest-listing pairs per step on each device."""
