"""Run one forward pass on either torch tensors or NumPy arrays, so that serving needs no torch.

Each forward pass is a function of a network and its inputs. In training the network is a torch
module. In serving it is a `FrozenModule`, which has the same attributes.
"""

import sys
from collections import defaultdict
from types import ModuleType
from typing import Any

import numpy as np

from revue_core.common.serialization import NamedArrays
from revue_core.training.weight_names import WEIGHT_ATTRIBUTES, to_attribute_path

Array = Any
"""A NumPy array or a torch tensor."""
Network = Any
"""A torch module, or the `FrozenModule` of its weights."""
LAYER_NORM_EPSILON = 1e-5


def get_array_namespace(array: Array) -> ModuleType:
    """Return `numpy` or `torch`. Callers use only functions that are equivalent in both."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def sum_segments(values: Array, lengths: Array) -> Array:
    """Sum consecutive segments of `lengths` rows of `values`. An empty segment sums to 0."""
    if not isinstance(values, np.ndarray):
        torch = get_array_namespace(values)
        return torch.segment_reduce(values, "sum", lengths=lengths, unsafe=True, initial=0)
    if len(lengths) == 1:
        return values.sum(axis=0, keepdims=True)
    sums = np.zeros((len(lengths), values.shape[1]), values.dtype)
    is_non_empty = lengths > 0
    offsets = lengths.cumsum() - lengths
    sums[is_non_empty] = np.add.reduceat(values, offsets[is_non_empty])
    return sums


def gather_rows(table: Array, indices: Array) -> Array:
    if isinstance(table, np.ndarray):
        return table.take(indices, axis=0)
    # The backward pass of `embedding` is deterministic, and faster than that of indexing.
    return get_array_namespace(table).nn.functional.embedding(indices, table)


def normalise_l2(vectors: Array) -> Array:
    norms = get_array_namespace(vectors).linalg.vector_norm(vectors, axis=1, keepdims=True)
    return vectors / norms.clip(min=1e-12)


class FrozenModule:
    """A torch module's weights as NumPy arrays, under the module's attribute names.

    Its layers are callable, for inference only.
    """

    def __init__(self, weights: NamedArrays):
        weights_by_child: dict[str, NamedArrays] = defaultdict(dict)
        for stored_name, array in weights.items():
            child_name, _, subpath = stored_name.partition(".")
            weights_by_child[child_name][subpath] = array
        for child_name, child_weights in weights_by_child.items():
            is_parameter = "" in child_weights
            child = child_weights[""] if is_parameter else build_frozen_module(child_weights)
            setattr(self, to_attribute_path(child_name), child)

    def __getattr__(self, name: str) -> None:
        """Return None for an optional submodule without stored weights, as in the torch module."""
        if name not in WEIGHT_ATTRIBUTES.values():
            raise AttributeError(name)


class _FrozenLinear(FrozenModule):
    weight: np.ndarray
    bias: np.ndarray | float = 0.0

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        # Flatten the batch dimensions, because NumPy multiplies stacked matrices one at a time.
        outputs = inputs.reshape(-1, inputs.shape[-1]) @ self.weight.T
        outputs += self.bias
        return outputs.reshape(*inputs.shape[:-1], len(self.weight))


class _FrozenLayerNorm(FrozenModule):
    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        std = np.sqrt(inputs.var(axis=-1, keepdims=True) + LAYER_NORM_EPSILON)
        return (inputs - inputs.mean(axis=-1, keepdims=True)) / std * self.weight + self.bias


class _FrozenMlp(FrozenModule):
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        *hidden_layers, output_layer = vars(self).values()
        for layer in hidden_layers:
            inputs = np.maximum(layer(inputs), 0)
        return output_layer(inputs)


class _FrozenEmbeddingTables:
    def __init__(self, weights: NamedArrays):
        self._tables = list(weights.values())

    def __call__(self, codes_by_table: list[np.ndarray]) -> np.ndarray:
        pooled = []
        for table, codes in zip(self._tables, codes_by_table, strict=True):
            is_present = codes >= 0
            lengths = is_present.sum(axis=1)
            sums = sum_segments(table[codes[is_present]], lengths)
            pooled.append(sums / lengths.clip(min=1)[:, None].astype(np.float32))
        return np.hstack(pooled)


def build_frozen_module(weights: NamedArrays) -> Network:
    """Build the NumPy equivalent of a torch module, inferring its type from the weights' names."""
    if "weight" in weights:
        is_matrix = weights["weight"].ndim == 2
        return _FrozenLinear(weights) if is_matrix else _FrozenLayerNorm(weights)
    if all(name.startswith("collection.") for name in weights):
        return _FrozenEmbeddingTables(weights)
    if all(name[0].isdigit() for name in weights):
        return _FrozenMlp(weights)
    return FrozenModule(weights)
