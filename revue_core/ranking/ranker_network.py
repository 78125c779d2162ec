"""The ranker's parameters as a torch module. Its forward pass is in `ranker_scoring.py`."""

import numpy as np
import torch
from torch import nn

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.ranking.capacity import choose_hidden_widths
from revue_core.ranking.settings import RankerSettings
from revue_core.training.embedding_tables import EmbeddingBackend
from revue_core.training.layers import GuestIdEmbedding, ListingInputs, build_mlp


class RankerNetwork(nn.Module):
    """A linear model over the pair features, plus a residual MLP.

    Args:
        dataset: The source of guest ids and listing features, if `settings.embedding_dim` is set.
        initial_weights: Per feature: the linear model's weight before training.
        feature_means: Per feature: the mean by which it is standardised.
        feature_scales: Per feature: the standard deviation by which it is standardised.
        settings: The ranker's settings.
        backend: The backend of the embedding tables.
        example_count: The number of distinct examples, which sizes the MLP if `settings` does not.
    """

    def __init__(
        self,
        dataset: InteractionDataset,
        initial_weights: np.ndarray,
        feature_means: np.ndarray,
        feature_scales: np.ndarray,
        settings: RankerSettings,
        backend: EmbeddingBackend,
        example_count: int = 0,
    ):
        super().__init__()
        feature_count = len(initial_weights)
        self.initial_weights = nn.Buffer(torch.tensor(initial_weights, dtype=torch.float32))
        self.feature_means = nn.Buffer(torch.tensor(feature_means, dtype=torch.float32))
        self.feature_scales = nn.Buffer(torch.tensor(feature_scales, dtype=torch.float32))
        self.weight_deltas = nn.Parameter(torch.zeros(feature_count))
        """The linear weights' change from `initial_weights`, for standardised features."""
        hidden_widths = settings.layers
        if hidden_widths is None:
            hidden_widths = choose_hidden_widths(example_count)
        widths = [*hidden_widths, 1]
        self.pair_projection = nn.Linear(feature_count, widths[0])
        self.embedding_branch: _EmbeddingBranch | None = None
        if settings.embedding_dim:
            self.embedding_branch = _EmbeddingBranch(
                dataset, settings.embedding_dim, widths[0], backend
            )
        # The identity fixes the layers' positions, which are part of their weights' stored names.
        later_layers = build_mlp(widths, settings.dropout)
        self.layers = nn.Sequential(nn.Identity(), nn.Dropout(settings.dropout), *later_layers)

    def zero_initialise_layers(self) -> None:
        """Zero the MLP's output layer, so that the score starts as that of the linear model."""
        for parameter in self.layers[-1].parameters():
            nn.init.zeros_(parameter)


class _EmbeddingBranch(nn.Module):
    """The terms of the MLP's first layer that read the guest's id and the listing's features."""

    def __init__(
        self,
        dataset: InteractionDataset,
        embedding_dim: int,
        output_dim: int,
        backend: EmbeddingBackend,
    ):
        super().__init__()
        self.guest_embedding = GuestIdEmbedding(dataset, embedding_dim, backend)
        self.listing_inputs = ListingInputs(dataset, embedding_dim, backend)
        self.guest_projection = nn.Linear(embedding_dim, output_dim, bias=False)
        self.listing_projection = nn.Linear(self.listing_inputs.output_dim, output_dim, bias=False)
