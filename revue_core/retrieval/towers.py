"""The two-tower model as torch modules. The forward passes are in the towers' own modules."""

from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn

from revue_core.data.columns import LISTING_ID
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.retrieval.collaborative import compute_collaborative_vectors
from revue_core.retrieval.fixed_encodings import compute_fixed_encodings
from revue_core.retrieval.listing_tower import compute_listing_embeddings
from revue_core.retrieval.popularity_score import INITIAL_POPULARITY_WEIGHTS
from revue_core.retrieval.retrieval_artefacts import Towers
from revue_core.retrieval.settings import TowerSettings
from revue_core.training.embedding_tables import EmbeddingBackend, EmbeddingTables
from revue_core.training.layers import (
    GuestIdEmbedding,
    ListingInputs,
    build_mlp,
    create_transient_buffer,
)
from revue_core.training.weight_names import to_stored_name

# The name of the collaborative vectors' log gain among the linear weights.
COLLABORATIVE_GAIN = "collaborative"
INITIAL_EVENT_WEIGHT = 0.5
INITIAL_EVENT_HALF_LIFE_DAYS = 14


class ListingTower(nn.Module):
    """Concatenates an MLP's unit vector, the fixed encodings and the collaborative vector.

    The collaborative vector and each group of fixed encodings are scaled by a learned gain.

    Args:
        dataset: Supplies the listings' features.
        settings: The towers' settings.
        backend: The backend of the embedding tables.
        with_layers: Whether the tower has the MLP over the listing's features.
        collaborative_vectors: A row per listing, which is not trained; or None.
    """

    def __init__(
        self,
        dataset: InteractionDataset,
        settings: TowerSettings,
        backend: EmbeddingBackend,
        with_layers: bool,
        collaborative_vectors: np.ndarray | None,
    ):
        super().__init__()
        self.layers: nn.Sequential | None = None
        self.collaborative: EmbeddingTables | None = None
        if with_layers:
            self.inputs = ListingInputs(dataset, settings.embedding_dim, backend)
            widths = [self.inputs.output_dim, *settings.listing_layers, settings.learned_dim]
            self.layers = build_mlp(widths, settings.dropout)
        encodings, encoding_widths = dataset.derived(compute_fixed_encodings, settings)
        self.fixed_encodings = create_transient_buffer(encodings)
        group_widths = dict(encoding_widths)
        if collaborative_vectors is not None:
            dim = collaborative_vectors.shape[1]
            group_widths[COLLABORATIVE_GAIN] = dim
            self.collaborative = EmbeddingTables({LISTING_ID: dataset.listing_count}, dim, backend)
            (table,) = self.collaborative.requires_grad_(False).parameters()
            table.copy_(torch.tensor(collaborative_vectors))
        self.group_names = list(group_widths)
        group_count = len(group_widths)
        column_counts = np.array(list(group_widths.values()), int)
        self.column_groups = create_transient_buffer(np.arange(group_count).repeat(column_counts))
        self.log_gains = nn.Parameter(torch.zeros(group_count), requires_grad=group_count > 0)

    def forward(self, listing_indices: Tensor) -> Tensor:
        return compute_listing_embeddings(self, listing_indices)


class HistoryTower(nn.Module):
    """A guest tower that pools the vectors of past stays and events with learned weights.

    If `with_layers`, a linear projection is applied to the output of the listing tower's MLP.
    """

    def __init__(self, dataset: InteractionDataset, settings: TowerSettings, with_layers: bool):
        super().__init__()
        self.id_embedding = None
        self.log_age_coefficient = nn.Parameter(torch.tensor(-0.3))
        self.stars_coefficient = nn.Parameter(torch.tensor(0.0), requires_grad=settings.sentiment)
        self.log_smoothing = nn.Parameter(torch.tensor(-2.0))
        kind_shape = (len(dataset.event_kinds),)
        self.event_log_weights = nn.Parameter(torch.full(kind_shape, INITIAL_EVENT_WEIGHT).log())
        half_lives = torch.full(kind_shape, INITIAL_EVENT_HALF_LIFE_DAYS)
        self.event_log_half_lives = nn.Parameter(half_lives.log())
        # How an in-session query changes the weight and the length of each event's vector.
        self.session_log_weight = nn.Parameter(torch.tensor(1.5))
        self.session_rank_coefficient = nn.Parameter(torch.tensor(-1.0))
        self.session_age_coefficient = nn.Parameter(torch.tensor(-0.3))
        self.session_log_gain = nn.Parameter(torch.tensor(0.5))
        self.projection: nn.Linear | None = None
        if with_layers:
            self.projection = nn.Linear(settings.learned_dim, settings.learned_dim)
            self.zero_initialise_projection()

    def zero_initialise_projection(self) -> None:
        """Keep the noise of untrained layers from dominating the fixed encodings in the score."""
        assert self.projection is not None
        nn.init.zeros_(self.projection.weight)
        nn.init.zeros_(self.projection.bias)


class IdTower(nn.Module):
    """A guest tower that applies an MLP to an embedding of the guest's id."""

    def __init__(
        self,
        dataset: InteractionDataset,
        settings: TowerSettings,
        backend: EmbeddingBackend,
        output_dim: int,
    ):
        super().__init__()
        self.id_embedding = GuestIdEmbedding(dataset, settings.embedding_dim, backend)
        widths = [settings.embedding_dim, *settings.guest_layers, output_dim]
        self.layers = build_mlp(widths, settings.dropout)


class TwoTower(nn.Module):
    """Scores a pair by its affinity, the towers' dot product, plus the listing's popularity.

    Its linear weights are the few scalars outside the layers: the popularity weights, the listing
    tower's gains and the guest tower's pooling coefficients. The arguments are `ListingTower`'s.
    """

    def __init__(
        self,
        dataset: InteractionDataset,
        settings: TowerSettings,
        backend: EmbeddingBackend,
        with_layers: bool = True,
        collaborative_vectors: np.ndarray | None = None,
    ):
        super().__init__()
        self.listing_tower = ListingTower(
            dataset, settings, backend, with_layers, collaborative_vectors
        )
        self.guest_tower: IdTower | HistoryTower
        if settings.guest == "id":
            output_dim = settings.learned_dim + len(self.listing_tower.column_groups)
            self.guest_tower = IdTower(dataset, settings, backend, output_dim)
        else:
            self.guest_tower = HistoryTower(dataset, settings, with_layers)
        popularity_weights = torch.tensor(list(INITIAL_POPULARITY_WEIGHTS.values()))
        if not settings.demand:
            popularity_weights.zero_()
        self.popularity_weights = nn.Parameter(popularity_weights, requires_grad=settings.demand)

        # By parameter path: the names of its elements in `Towers.linear_weights` and in a `Prior`.
        self._linear_weight_names = {
            "popularity_weights": list(INITIAL_POPULARITY_WEIGHTS),
            "listing_tower.log_gains": self.listing_tower.group_names,
        }
        for attribute, parameter in self.guest_tower.named_parameters(recurse=False):
            stored_name = to_stored_name(attribute)
            if parameter.ndim == 0:
                element_names = [stored_name]
            else:
                element_names = [f"{stored_name}.{kind}" for kind in dataset.event_kinds]
            self._linear_weight_names[f"guest_tower.{attribute}"] = element_names

    def concat_linear_weights(self) -> Tensor:
        return torch.cat([self.get_parameter(path).ravel() for path in self._linear_weight_names])

    def get_linear_weights(self) -> dict[str, float]:
        names = chain(*self._linear_weight_names.values())
        return dict(zip(names, self.concat_linear_weights().tolist(), strict=True))

    @torch.no_grad()
    def set_linear_weights(self, values: dict[str, float]) -> None:
        """Set the linear weights named in `values`, except frozen parameters."""
        for path, names in self._linear_weight_names.items():
            parameter = self.get_parameter(path)
            for position, name in enumerate(names):
                if name in values and parameter.requires_grad:
                    parameter.view(-1)[position] = values[name]


def recompute_collaborative_as_of(
    dataset: InteractionDataset, towers: Towers, listing_vectors: np.ndarray, as_of_day: int
) -> np.ndarray:
    """Replace the collaborative part of `listing_vectors` with its value as of `as_of_day`."""
    if not towers.has_collaborative:
        return listing_vectors
    dim = towers.settings.collaborative_dim
    collaborative_vectors = dataset.derived(compute_collaborative_vectors, dim, as_of_day)
    gain = np.exp(towers.weights["listing.log_gains"][-1])
    return np.hstack([listing_vectors[:, :-dim], gain * collaborative_vectors])
