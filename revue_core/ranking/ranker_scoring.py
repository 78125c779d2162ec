"""The ranker's forward pass, on tensors in training and on NumPy arrays in serving."""

import numpy as np

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.ranking.ranking_artefacts import Ranker
from revue_core.training.array_backend import (
    Array,
    Network,
    build_frozen_module,
    gather_rows,
    get_array_namespace,
)
from revue_core.training.listing_inputs import embed_listing_features, get_listing_arrays


def compute_linear_weights(network: Network) -> Array:
    """Return the linear model's weights for features that are not standardised."""
    return network.initial_weights + network.weight_deltas / network.feature_scales


def compute_linear_scores(network: Network, pair_features: Array) -> Array:
    return pair_features @ compute_linear_weights(network)


def compute_mlp_scores(
    network: Network, guest_indices: Array, listing_indices: Array, pair_features: Array
) -> Array:
    """Return the MLP's residual to the linear scores, of shape (guests, listings).

    Args:
        network: A `RankerNetwork`, or its frozen weights.
        guest_indices: Of shape (guests,).
        listing_indices: Of shape (guests, listings).
        pair_features: Of shape (guests, listings, features).
    """
    # Folding the standardisation into the weights saves two passes over `pair_features`.
    weight = network.pair_projection.weight / network.feature_scales
    # Flatten the batch dimensions, because NumPy multiplies stacked matrices one at a time.
    flat_features = pair_features.reshape(-1, pair_features.shape[-1])
    hidden = (weight @ flat_features.T).T.reshape(*listing_indices.shape, len(weight))
    hidden += network.pair_projection.bias - weight @ network.feature_means
    branch = network.embedding_branch
    if branch is not None:
        xp = get_array_namespace(listing_indices)
        unique_indices, inverse = xp.unique(listing_indices, return_inverse=True)
        listing_embeddings = embed_listing_features(branch.listing_inputs, unique_indices)
        hidden = hidden + gather_rows(branch.listing_projection(listing_embeddings), inverse)
        guest_embeddings = branch.guest_embedding.tables([guest_indices[:, None]])
        hidden = hidden + branch.guest_projection(guest_embeddings)[:, None]
    return network.layers(hidden.clip(min=0))[..., 0]


class RankerScorer:
    """The trained ranker on NumPy arrays. See `compute_mlp_scores` for the input shapes."""

    def __init__(self, dataset: InteractionDataset, ranker: Ranker):
        self._network = build_frozen_module(ranker.weights)
        self._has_layers = ranker.has_layers
        if ranker.settings.embedding_dim:
            for name, array in get_listing_arrays(dataset).items():
                setattr(self._network.embedding_branch.listing_inputs, name, array)

    def __call__(
        self, guest_indices: np.ndarray, listing_indices: np.ndarray, pair_features: np.ndarray
    ) -> np.ndarray:
        network = self._network
        scores = compute_linear_scores(network, pair_features)
        if self._has_layers:
            scores += compute_mlp_scores(network, guest_indices, listing_indices, pair_features)
        return scores
