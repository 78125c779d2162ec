"""Export and warm-start the weights of torch modules, as NumPy arrays by stored name."""

from dataclasses import dataclass
from typing import Protocol

import polars as pl
import torch
from torch import nn

from revue_core.common.errors import SettingsError
from revue_core.common.serialization import NamedArrays
from revue_core.features.listing_features import build_vocabulary_frame
from revue_core.training.embedding_tables import get_table_key
from revue_core.training.settings import TrainingSettings
from revue_core.training.weight_names import to_stored_name

# The settings of the towers and the ranker that determine the shapes of their weights.
ARCHITECTURE_SETTINGS = (
    "guest",
    "guest_layers",
    "listing_layers",
    "layers",
    "embedding_dim",
    "learned_dim",
)


class TrainedNetwork(Protocol):
    """The attributes of `Towers` and `Ranker` that a warm start needs."""

    @property
    def weights(self) -> NamedArrays: ...
    @property
    def vocabularies(self) -> pl.DataFrame: ...
    @property
    def settings(self) -> TrainingSettings: ...


@dataclass(frozen=True, repr=False)
class InitialWeights:
    """The weights of a warm start. They are empty when training from scratch."""

    weights: NamedArrays
    vocabularies: pl.DataFrame
    allow_partial: bool
    """Skip missing or mismatched weights. In staged training, the data determines which layers and
    features a model has."""


def get_initial_weights(
    warm_start: TrainedNetwork | None, settings: TrainingSettings
) -> InitialWeights:
    """Return the weights of `warm_start`, which must have the architecture of `settings`."""
    if warm_start is None:
        return InitialWeights({}, build_vocabulary_frame({}), allow_partial=False)
    requested = settings.model_dump()
    stored = warm_start.settings.model_dump()
    for name in ARCHITECTURE_SETTINGS:
        # None stands for widths that depend on the data. `apply_warm_start` compares the shapes.
        if len({requested.get(name), stored.get(name)} - {None}) > 1:
            raise SettingsError(
                f"Cannot warm-start: the release has {name}={stored.get(name)!r}, but the settings "
                f"have {name}={requested.get(name)!r}. Use the release's preset and widths."
            )
    return InitialWeights(
        warm_start.weights, warm_start.vocabularies, allow_partial=settings.staged_training
    )


def export_weights(model: nn.Module) -> NamedArrays:
    """Copy the state dict of `model` to arrays, keyed by stored name."""
    return {
        to_stored_name(path): tensor.cpu().numpy().copy()
        for path, tensor in model.state_dict().items()
    }


@torch.no_grad()
def apply_warm_start(model: nn.Module, vocabularies: pl.DataFrame, initial: InitialWeights) -> None:
    """Copy `initial` into the trainable parameters of `model`.

    Rows of embedding tables are matched by their values in `vocabularies`, not by position.
    """
    if not initial.weights:
        return
    row_in_table = pl.int_range(pl.len()).over("table")
    matches = vocabularies.with_columns(target_row=row_in_table).join(
        initial.vocabularies.with_columns(source_row=row_in_table), on=["table", "value"]
    )
    matches_by_key = {get_table_key(str(name)): rows for (name,), rows in matches.group_by("table")}
    for path, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        stored_name = to_stored_name(path)
        source = initial.weights.get(stored_name)
        is_table = ".embedding_bags." in path
        # Tables may differ in their number of rows.
        compared_dims = slice(1, None) if is_table else slice(None)
        if source is None or source.shape[compared_dims] != parameter.shape[compared_dims]:
            if initial.allow_partial:
                continue
            raise SettingsError(
                f"Cannot warm-start: the release has no weight {stored_name} of shape "
                f"{tuple(parameter.shape)}. Use the release's preset, features and widths."
            )
        if not is_table:
            parameter.copy_(torch.from_numpy(source))
            continue
        table_key = path.split(".")[-2]
        if table_key in matches_by_key:
            table_matches = matches_by_key[table_key]
            source_rows = source[table_matches["source_row"].to_numpy()]
            parameter[table_matches["target_row"].to_list()] = torch.from_numpy(source_rows)
