"""Put an experiment into a release, with the model of each release or trial that it names."""

from contextlib import suppress
from dataclasses import replace

from revue_core.common.errors import RevueError, SettingsError
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.experiment_records import check_experiment_design, record_experiment
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import list_trials
from revue_core.lake.stored_history import HISTORY_NAME
from revue_core.lake.trials import load_model
from revue_core.model.experiment_settings import BUILT_IN_MODELS, ExperimentSettings
from revue_core.model.model import Model
from revue_core.model.refresh import refresh_model
from revue_core.releases.loading import get_release_directory, list_releases, read_release
from revue_core.releases.migrations.feature_encodings import ensure_feature_encoding
from revue_core.serving.rules import replace_rules
from revue_core.text.settings import CleaningSettings


def attach_experiment(
    lake: Lake, model: Model, experiment: ExperimentSettings, cleaning: CleaningSettings
) -> Model:
    """Return `model` with `experiment`, and record that it runs. Requires the market lock.

    A release or a trial contributes only its weights. It gets the listings, calendar, stays,
    exclusions and rules of `model`, so that those hold alike in every variant.

    Args:
        lake: The market, whose `history` asset has the listings of `model`.
        model: The model that is about to be published.
        experiment: The current settings, which may name no experiment.
        cleaning: The text filters for listings that a variant's model has not embedded yet.

    Raises:
        SettingsError: The design has changed under way, or a variant's model is not usable.
    """
    check_experiment_design(lake, experiment)
    trust = [*model.user_classes, *experiment.trust]
    variant_models = {}
    if experiment.pinned_models:
        listings = AssetStore(lake.assets).load(HISTORY_NAME).listings
        published_models = _read_published_variants(lake, experiment)
    for name in sorted(experiment.pinned_models):
        try:
            variant = published_models.get(name) or _load_weights(lake, name, trust)
            variant.require_trust(trust)
            variant = refresh_model(
                ensure_feature_encoding(variant, listings, cleaning),
                listings,
                model.stays,
                model.events,
                model.cross_market_stays,
                model.calendar,
                cleaning,
            )
        except RevueError as error:
            raise SettingsError(f"experiment.variants cannot use {name}. {error}") from None
        variant = replace(
            variant,
            non_stays=model.non_stays,
            event_columns=model.event_columns,
            experiment=ExperimentSettings(),
            variant_models={},
        )
        variant_models[name] = replace_rules(variant, model.rules)
    record_experiment(lake, experiment)
    return replace(model, experiment=experiment, variant_models=variant_models)


def _read_published_variants(lake: Lake, experiment: ExperimentSettings) -> dict[str, Model]:
    """These keep a variant's weights fixed if its trial is run again, or erased by `forget`."""
    for name in list_releases(lake.directory)[-1:]:
        with suppress(RevueError):
            model, _ = read_release(get_release_directory(lake.directory, name))
            if model.experiment.name == experiment.name:
                return model.variant_models
    return {}


def _load_weights(lake: Lake, name: str, trust: list[str]) -> Model:
    names = [*BUILT_IN_MODELS, *list_releases(lake.directory), *list_trials(lake)]
    if name not in names:
        raise SettingsError(f"A variant's model must be one of: {', '.join(names)}.")
    return load_model(lake, name, trust)[0]
