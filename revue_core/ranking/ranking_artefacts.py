"""The stored outputs of the ranking stage. Loading them does not need torch."""

from dataclasses import dataclass, field
from datetime import date

import numpy as np
import polars as pl

from revue_core.common.serialization import NamedArrays
from revue_core.features.components import ComponentSpec
from revue_core.features.query_context import QueryContext
from revue_core.features.settings import PairSettings
from revue_core.features.training_examples import TrainingExamples
from revue_core.ranking.propensity_model import PropensityModel
from revue_core.ranking.settings import RankerSettings, TripletSettings


@dataclass(frozen=True)
class Triplets:
    """The ranker's training lists, oldest first. Each has a guest, a positive and negatives."""

    guest_indices: np.ndarray
    as_of_days: np.ndarray
    """The day as of which each list was retrieved."""
    listing_indices: np.ndarray
    """The positive in column 0, then the negatives, padded with -1."""
    affinities: np.ndarray
    """The towers' dot product for each listing, without the popularity score."""
    distinct_stay_count: int
    """The number of distinct stays. A small dataset's stays are sampled into several lists."""
    settings: TripletSettings
    towers_digest: str
    cold_start_fraction: float = 0.0
    """The fraction of examples whose positive had no earlier stay or event. It also counts the
    examples that were dropped because retrieval missed the positive."""
    context: QueryContext = field(default_factory=QueryContext.create_unknown)
    """What the query of each list gives. Read it from `examples`, which fills in the default."""
    log_weights: np.ndarray = field(default_factory=lambda: np.zeros(0, np.float32))
    """The logQ correction: the log of the number of candidates that each listing represents. By
    default, each represents only itself."""

    def __post_init__(self) -> None:
        if not self.log_weights.size:
            object.__setattr__(self, "log_weights", np.zeros_like(self.affinities, np.float32))

    def __len__(self) -> int:
        return len(self.guest_indices)

    def __repr__(self) -> str:
        return f"Triplets(lists={len(self)}, list_length={self.listing_indices.shape[1]})"

    @property
    def examples(self) -> TrainingExamples:
        positives = self.listing_indices[:, 0]
        return TrainingExamples(self.guest_indices, self.as_of_days, positives, self.context)


@dataclass(frozen=True)
class RankerDataset:
    """Triplets with their pair features. Listing features are looked up during training."""

    triplets: Triplets
    pair_features: np.ndarray
    """Of shape (lists, listings, features)."""
    feature_names: tuple[str, ...]
    settings: PairSettings
    signals: tuple[ComponentSpec, ...]
    initial_weights: tuple[float, ...]
    """Per feature: the default linear weight that its signal declares."""

    def __len__(self) -> int:
        return len(self.triplets)

    def __repr__(self) -> str:
        return f"RankerDataset(lists={len(self)}, features={len(self.feature_names)})"


@dataclass(frozen=True)
class Ranker:
    """The ranker's trained weights, with the specification of the features that they read."""

    weights: NamedArrays
    vocabularies: pl.DataFrame
    """The feature value or guest id of each row of the embedding tables."""
    feature_names: tuple[str, ...]
    losses: pl.DataFrame
    settings: RankerSettings
    pair_settings: PairSettings
    triplet_settings: TripletSettings
    towers_digest: str
    signals: tuple[ComponentSpec, ...] = ()
    propensity_model: PropensityModel = field(default_factory=PropensityModel)
    linear_weights: dict[str, float] = field(default_factory=dict)
    """The linear model's weight for each feature that was not constant in training."""
    example_count: int = 0
    """The number of distinct training examples."""
    prior_example_count: int = 0
    """The number of examples that the prior was fitted to."""
    cold_start_boost: float = 0.0
    """The log odds that are added to the learned score of a cold-start listing."""
    training_end_date: date | None = None
    """The last date in the training data, including that of the prior."""
    transferred_example_count: int = 0
    """If training started from another market's whole ranker, that ranker's number of examples."""

    def __repr__(self) -> str:
        return (
            f"Ranker(features={len(self.feature_names)}, example_count={self.example_count}, "
            f"has_layers={self.has_layers})"
        )

    @property
    def has_layers(self) -> bool:
        """Whether the MLP contributes to the score. If not, its output layer is all zeros."""
        output_layer_names = [name for name in self.weights if name.startswith("layers.")][-2:]
        return any(self.weights[name].any() for name in output_layer_names)
