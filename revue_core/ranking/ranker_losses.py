"""The losses of the ranker's two stages: its linear model, and its MLP."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from revue_core.features.listing_features import PADDING
from revue_core.ranking.ranker_network import RankerNetwork
from revue_core.ranking.ranker_scoring import (
    compute_linear_scores,
    compute_linear_weights,
    compute_mlp_scores,
)
from revue_core.ranking.ranking_artefacts import RankerDataset
from revue_core.ranking.settings import RankerSettings
from revue_core.training.layers import create_transient_buffer


class _RankingLoss(nn.Module):
    """The listwise or pointwise loss of lists whose positive is in column 0."""

    def __init__(self, ranker_dataset: RankerDataset, settings: RankerSettings):
        super().__init__()
        self.is_listwise = settings.loss == "listwise"
        self.listing_indices = create_transient_buffer(ranker_dataset.triplets.listing_indices)
        self.pair_features = create_transient_buffer(ranker_dataset.pair_features)
        self.score_offsets = create_transient_buffer(ranker_dataset.triplets.log_weights)

    def compute_list_losses(self, scores: Tensor, batch: Tensor) -> Tensor:
        scores = scores.float() + self.score_offsets[batch]
        is_valid = self.listing_indices[batch] != PADDING
        if self.is_listwise:
            return -scores.masked_fill(~is_valid, -torch.inf).log_softmax(dim=1)[:, 0]
        labels = torch.zeros_like(scores)
        labels[:, 0] = 1
        pair_losses = binary_cross_entropy_with_logits(scores, labels, reduction="none")
        return (pair_losses * is_valid).sum(dim=1) / is_valid.sum(dim=1)


class LinearLoss(_RankingLoss):
    """The loss of the linear model alone, with an L2 penalty towards its initial weights.

    Projected gradient descent keeps each weight's sign where `signs` is 1 or -1.
    """

    def __init__(
        self,
        network: RankerNetwork,
        ranker_dataset: RankerDataset,
        settings: RankerSettings,
        signs: np.ndarray,
    ):
        super().__init__(ranker_dataset, settings)
        # Share only the linear model's tensors, to keep the MLP out of the optimiser.
        self.weight_deltas = network.weight_deltas.requires_grad_(True)
        self.initial_weights = nn.Buffer(network.initial_weights)
        self.feature_scales = nn.Buffer(network.feature_scales)
        self.penalty = settings.linear_penalty / max(ranker_dataset.triplets.distinct_stay_count, 1)
        self.signs = create_transient_buffer(signs.astype(np.float32))

    @torch.no_grad()
    def project_weights(self) -> None:
        """Set each linear weight of the wrong sign to 0."""
        is_violated = self.signs * compute_linear_weights(self) < 0
        cancelling_deltas = -self.initial_weights * self.feature_scales
        self.weight_deltas.copy_(torch.where(is_violated, cancelling_deltas, self.weight_deltas))

    def forward(self, batch: Tensor) -> Tensor:
        self.project_weights()
        scores = compute_linear_scores(self, self.pair_features.index_select(0, batch))
        losses = self.compute_list_losses(scores, batch)
        return losses + self.penalty * self.weight_deltas.square().sum()


class MlpLoss(_RankingLoss):
    """The loss of the MLP as a residual to the frozen linear model.

    The MLP gets the mean in place of each feature with a nonzero entry in `signs`, because it could
    otherwise reverse that feature's effect.
    """

    def __init__(
        self,
        network: RankerNetwork,
        ranker_dataset: RankerDataset,
        settings: RankerSettings,
        signs: np.ndarray,
    ):
        super().__init__(ranker_dataset, settings)
        self.network = network
        self.guest_indices = create_transient_buffer(ranker_dataset.triplets.guest_indices)
        self.is_constrained = create_transient_buffer(signs != 0)
        self.has_constraints = bool(signs.any())
        network.weight_deltas.requires_grad_(False)
        self.score_offsets = self.score_offsets + compute_linear_scores(network, self.pair_features)

    def forward(self, batch: Tensor) -> Tensor:
        return self.compute_list_losses(self.compute_residuals(batch), batch)

    def compute_residuals(self, batch: Tensor) -> Tensor:
        mlp_inputs = self.pair_features.index_select(0, batch)
        if self.has_constraints:
            mlp_inputs = torch.where(self.is_constrained, self.network.feature_means, mlp_inputs)
        listing_indices = self.listing_indices[batch].clamp(min=0)
        return compute_mlp_scores(
            self.network, self.guest_indices[batch], listing_indices, mlp_inputs
        )
