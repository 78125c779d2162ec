"""Embedding tables, backed by TorchRec if it can be imported and otherwise by plain torch."""

import importlib
import logging
import re
from typing import Literal

import torch
from torch import Tensor, nn

from revue_core.training.weight_names import EMBEDDING_TABLE_PREFIX

EmbeddingBackend = Literal["torchrec", "torch"]
# For a smaller table, a dense update is cheaper than tracking the rows of a sparse gradient.
MIN_ROWS_FOR_SPARSE_UPDATES = 5_000
INITIAL_STD = 0.05


def detect_embedding_backend() -> EmbeddingBackend:
    """Prefer TorchRec, which needs Linux and a build of fbgemm that matches the machine."""
    try:
        importlib.import_module("torchrec")
    except ImportError, OSError:
        return "torch"
    return "torchrec"


def get_table_key(feature_name: str) -> str:
    """Return a table's segment of a weight name, which cannot contain dots or spaces."""
    return EMBEDDING_TABLE_PREFIX + re.sub(r"\W", "_", feature_name)


class EmbeddingTables(nn.Module):
    """One mean-pooled table per feature. Both backends have the same state dict."""

    def __init__(self, table_sizes: dict[str, int], dim: int, backend: EmbeddingBackend):
        super().__init__()
        self.backend = backend
        self.keys = [get_table_key(name) for name in table_sizes]
        self.output_dim = dim * len(table_sizes)
        sizes_by_key = {get_table_key(name): max(size, 1) for name, size in table_sizes.items()}
        # The backends' constructors consume different amounts of randomness. Forking the
        # generator makes the seeded weights identical on both.
        with torch.random.fork_rng(devices=[]):
            if backend == "torchrec":
                self.collection = _build_torchrec_collection(sizes_by_key, dim)
            else:
                self.collection = _build_torch_collection(sizes_by_key, dim)
        for bag in self._get_bags():
            nn.init.normal_(bag.weight, std=INITIAL_STD)
            bag.sparse = bag.num_embeddings >= MIN_ROWS_FOR_SPARSE_UPDATES

    def forward(self, codes_by_table: list[Tensor]) -> Tensor:
        """Pool each table's codes, of shape (examples, slots) and padded with -1; concatenate."""
        masks = [codes >= 0 for codes in codes_by_table]
        values = [codes[mask].int() for codes, mask in zip(codes_by_table, masks, strict=True)]
        lengths = [mask.sum(dim=1, dtype=torch.int32) for mask in masks]
        if self.backend == "torchrec":
            from torchrec import KeyedJaggedTensor

            batch = KeyedJaggedTensor(self.keys, torch.cat(values), lengths=torch.cat(lengths))
            return self.collection(batch).values()
        pooled = [
            bag(bag_values, bag_lengths.cumsum(0, dtype=torch.int32) - bag_lengths)
            for bag, bag_values, bag_lengths in zip(self._get_bags(), values, lengths, strict=True)
        ]
        return torch.cat(pooled, dim=1)

    def _get_bags(self) -> list[nn.EmbeddingBag]:
        return [module for module in self.modules() if isinstance(module, nn.EmbeddingBag)]


def _build_torchrec_collection(sizes_by_key: dict[str, int], dim: int) -> nn.Module:
    from torchrec import EmbeddingBagCollection, EmbeddingBagConfig, PoolingType

    # Silence the warning about a deprecated torch function that TorchRec calls.
    logging.getLogger("torch.fx._symbolic_trace").setLevel(logging.ERROR)
    return EmbeddingBagCollection(
        [
            EmbeddingBagConfig(size, dim, name=key, feature_names=[key], pooling=PoolingType.MEAN)
            for key, size in sizes_by_key.items()
        ]
    )


def _build_torch_collection(sizes_by_key: dict[str, int], dim: int) -> nn.Module:
    bags = {key: nn.EmbeddingBag(size, dim, mode="mean") for key, size in sizes_by_key.items()}
    return nn.ModuleDict({"embedding_bags": nn.ModuleDict(bags)})
