"""Copy the layers of another market's ranker into a network, matching features by name."""

import numpy as np
import torch
from torch import nn

from revue_core.ranking.ranker_network import RankerNetwork
from revue_core.training.prior import PriorRanker


@torch.no_grad()
def load_prior_layers(
    network: RankerNetwork,
    source: PriorRanker,
    feature_names: tuple[str, ...],
    is_readable: np.ndarray,
) -> None:
    """Make the MLP of `network` compute the function of the MLP of `source`.

    A feature of `source` that the network lacks or may not read is held at its mean in `source`.

    Args:
        network: A network with the hidden widths of `source`.
        source: Another market's ranker.
        feature_names: The input features of `network`.
        is_readable: Per feature of `network`: whether its MLP may read it.
    """
    first_layer, *later_layers = map(torch.tensor, source.layers)
    weight = torch.zeros_like(network.pair_projection.weight)
    bias = first_layer[:, -1].clone()
    for source_index, (name, source_mean) in enumerate(source.feature_means.items()):
        if name in feature_names and is_readable[index := feature_names.index(name)]:
            # The network standardises its input with its own market's statistics.
            weight[:, index] = first_layer[:, source_index] * network.feature_scales[index]
            bias += first_layer[:, source_index] * (network.feature_means[index] - source_mean)
    network.pair_projection.weight.copy_(weight)
    network.pair_projection.bias.copy_(bias)
    modules = [module for module in network.layers if isinstance(module, nn.Linear)]
    for module, layer in zip(modules, later_layers, strict=True):
        module.weight.copy_(layer[:, :-1])
        module.bias.copy_(layer[:, -1])
