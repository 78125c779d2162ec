"""Compare two models of a lake, each from a release or a trial."""

from collections.abc import Collection
from pathlib import Path

from revue_core.evaluation import compare as comparison
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.layout import Lake
from revue_core.lake.run_config import RunConfig
from revue_core.lake.run_options import get_finished_trial, read_options
from revue_core.model.model import Model
from revue_core.releases.loading import (
    get_release_directory,
    list_releases,
    locate_release,
    open_release,
    read_release_settings,
)
from revue_core.settings import Settings

LIVE = "live"


def compare(
    lake: str | Path, a: str, b: str, *, market: str | None = None, trust: Collection[str] = ()
) -> comparison.Comparison:
    """Refit two models and score them on the same test cases, as `revue compare` does.

    Args:
        lake: The lake's directory.
        a: The first model: a trial name, a release name, or `live`.
        b: The second model: a trial name, a release name, or `live`.
        market: The market's name. Required if the lake has several markets.
        trust: The user-defined classes, as `module:Class`, that the models may import and run.
    """
    market_lake = Lake.open_market(lake, market)
    (model_a, settings_a), (model_b, settings_b) = (
        load_model(market_lake, name, trust) for name in (a, b)
    )
    return comparison.compare(
        model_a,
        model_b,
        settings_a,
        settings_b,
        evaluation=settings_a.evaluation,
        compute=settings_a.compute,
        names=(a, b),
    )


def load_model(lake: Lake, name: str, trust: Collection[str]) -> tuple[Model, Settings]:
    """Load a trial, a release or `live`, with the settings that it was trained with."""
    if name == LIVE or name in list_releases(lake.directory):
        directory = (
            locate_release(lake.directory)
            if name == LIVE
            else get_release_directory(lake.directory, name)
        )
        return open_release(directory, trust)[0], read_release_settings(directory, Settings)
    trial = get_finished_trial(lake, name)
    store = AssetStore(trial.assets)
    config = RunConfig(trial, read_options(trial.trial_options))
    settings = config.restore_settings(store.read_lineage("evaluation"))
    model = Model(
        store.load("listing_features"),
        store.load("stays"),
        store.load("two_tower"),
        store.load("listing_index"),
        store.load("ranker"),
        store.load("raw_events").rows,
        store.load("other_markets").stays,
    )
    return model, settings
