"""Recommend new lodging listings to returning guests, from booking data.

The exported names are imported lazily, so importing the package does not import torch.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from revue_core.common.errors import (
    GateError,
    LakeError,
    QueryError,
    ReleaseError,
    RevueError,
    SettingsError,
    SourceError,
)

if TYPE_CHECKING:
    from revue_core.data.dump import read_dump
    from revue_core.data.inspection import inspect_source
    from revue_core.evaluation.backtest import backtest
    from revue_core.pipeline import train
    from revue_core.serving.filters import Filter
    from revue_core.serving.recommender import Recommender
    from revue_core.settings import Settings

__version__ = "0.5.0"
__all__ = [
    "Filter",
    "GateError",
    "LakeError",
    "QueryError",
    "Recommender",
    "ReleaseError",
    "RevueError",
    "Settings",
    "SettingsError",
    "SourceError",
    "backtest",
    "inspect_source",
    "read_dump",
    "train",
]

# Libraries read these variables at import time. Every ReVue process, workers included, runs this
# module before it imports any of those libraries.
os.environ.update(
    ORT_DISABLE_TELEMETRY="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    # transformers would send the name of a model without safetensors to a conversion service.
    DISABLE_SAFETENSORS_CONVERSION="1",
    # Dagster's daemon would upload the telemetry events in its home directory.
    DAGSTER_DISABLE_TELEMETRY="1",
)

_LAZY_MODULES = {
    "Filter": "serving.filters",
    "Recommender": "serving.recommender",
    "Settings": "settings",
    "backtest": "evaluation.backtest",
    "inspect_source": "data.inspection",
    "read_dump": "data.dump",
    "train": "pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
