"""Torch layers that the towers and the ranker share."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import build_vocabulary_frame
from revue_core.training.embedding_tables import EmbeddingBackend, EmbeddingTables
from revue_core.training.listing_inputs import get_listing_arrays

GUEST_TABLE = "guest_id"


def build_mlp(widths: Sequence[int], dropout: float) -> nn.Sequential:
    """Build linear layers from `widths[0]` to `widths[-1]`, with ReLU and dropout between them."""
    layers: list[nn.Module] = []
    for input_dim, output_dim in pairwise(widths):
        layers += [nn.Linear(input_dim, output_dim), nn.ReLU(), nn.Dropout(dropout)]
    return nn.Sequential(*layers[:-2])


def create_transient_buffer(array: np.ndarray) -> Tensor:
    """Create a buffer that moves with its module between devices but is not in its state dict."""
    return nn.Buffer(torch.from_numpy(np.require(array, requirements=["C", "W"])), persistent=False)


class ListingInputs(nn.Module):
    """The weights and feature buffers that `embed_listing_features` reads."""

    def __init__(self, dataset: InteractionDataset, embedding_dim: int, backend: EmbeddingBackend):
        super().__init__()
        features = dataset.features
        table_sizes = {name: int(codes.max()) + 1 for name, codes in features.sparse.items()}
        self.tables = EmbeddingTables(table_sizes, embedding_dim, backend)
        self.dense_norm = nn.LayerNorm(features.dense.shape[1])
        self.output_dim = self.tables.output_dim + features.dense.shape[1] + features.text.shape[1]
        for name, array in get_listing_arrays(dataset).items():
            setattr(self, name, create_transient_buffer(array))


class GuestIdEmbedding(nn.Module):
    """An embedding for each guest index. An unknown guest gets the zero vector."""

    def __init__(self, dataset: InteractionDataset, embedding_dim: int, backend: EmbeddingBackend):
        super().__init__()
        table_sizes = {GUEST_TABLE: len(dataset.guest_ids.local)}
        self.tables = EmbeddingTables(table_sizes, embedding_dim, backend)


def collect_vocabularies(model: nn.Module, dataset: InteractionDataset) -> pl.DataFrame:
    """Return the feature value or guest id of each row of `model`'s embedding tables."""
    module_types = {type(module) for module in model.modules()}
    listing_vocabularies = [dataset.features.vocabularies] if ListingInputs in module_types else []
    has_guest_table = GuestIdEmbedding in module_types
    guest_values = {GUEST_TABLE: dataset.guest_ids.local.ids} if has_guest_table else {}
    return pl.concat([*listing_vocabularies, build_vocabulary_frame(guest_values)])
