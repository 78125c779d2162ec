"""The `Settings` class, which holds every settings group, and the presets."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from pydantic import model_validator

from revue_core.data.schema import LISTING_COLUMNS
from revue_core.data.settings import ReadingSettings
from revue_core.evaluation.settings import EvaluationSettings, GateSettings
from revue_core.features.settings import FeatureSettings
from revue_core.model.experiment_settings import ExperimentSettings
from revue_core.model.settings import ModelSettings
from revue_core.releases.release_diff import diff_settings
from revue_core.releases.settings import ReleaseSettings
from revue_core.serving.settings import ExportSettings, RuleSettings
from revue_core.text.settings import (
    CleaningSettings,
    EmbeddingSettings,
    ScoringSettings,
    SentimentSettings,
)
from revue_core.training.settings import ComputeSettings


class Settings(ModelSettings):
    """Every setting, in groups. Without arguments, this is the `default` preset."""

    reading: ReadingSettings = ReadingSettings()
    cleaning: CleaningSettings = CleaningSettings()
    embedding: EmbeddingSettings = EmbeddingSettings()
    sentiment: SentimentSettings = SentimentSettings()
    scoring: ScoringSettings = ScoringSettings()
    features: FeatureSettings = FeatureSettings()
    compute: ComputeSettings = ComputeSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    gate: GateSettings = GateSettings()
    rules: RuleSettings = RuleSettings()
    experiment: ExperimentSettings = ExperimentSettings()
    export: ExportSettings = ExportSettings()
    releases: ReleaseSettings = ReleaseSettings()

    @model_validator(mode="after")
    def _add_feature_columns(self) -> Self:
        """Add the columns of features and rules to `reading`, and text ones to `cleaning`."""
        text_columns = dict.fromkeys((*self.cleaning.listing_columns, *self.features.text))
        feature_columns = (*self.features.sparse, *self.features.dense, *text_columns)
        requested_columns = dict.fromkeys(
            (*self.reading.extra_listing_columns, *feature_columns, *self.rules.column_names)
        )
        extra_columns = tuple(name for name in requested_columns if name not in LISTING_COLUMNS)
        # The model is frozen, so its attributes cannot be assigned.
        vars(self).update(
            reading=self.reading.model_copy(update={"extra_listing_columns": extra_columns}),
            cleaning=self.cleaning.model_copy(update={"listing_columns": tuple(text_columns)}),
        )
        return self


def override_settings(settings: Settings, **groups: Mapping[str, Any]) -> Settings:
    """A validated copy of `settings` with some fields replaced.

    Args:
        settings: The settings to copy.
        groups: By group, the new value of each field to replace: `ranker={"epochs": 5}`.
    """
    values = settings.model_dump()
    for group, overrides in groups.items():
        values[group] = {**values[group], **overrides}
    return Settings(**values)


def get_changed_settings(settings: Settings, baseline: Settings) -> dict[str, Any]:
    """The values of `settings` that differ from `baseline`, by `group.name`."""
    changes = diff_settings(baseline.model_dump(mode="json"), settings.model_dump(mode="json"))
    return {name: value for name, (_, value) in changes.items()}


def create_default_settings() -> Settings:
    """The `default` preset: a history-based guest tower, and a listwise ranker on pair features."""
    return Settings()


def create_reference_settings() -> Settings:
    """The `reference` preset, Vladimir Ilievski's design: id towers and a pointwise ranker."""
    training_settings = {
        "epochs": 10,
        "min_steps": 0,
        "staged_training": False,
        "batch_size": 1024,
        "learning_rate": 1e-3,
        "warmup_steps": 100,
        "weight_decay": 1e-5,
        "dropout": 0.1,
    }
    return Settings.model_validate(
        {
            "embedding": {"max_tokens": None, "precision": "fp32"},
            "features": {
                "sparse": ("listing_id", "host_id", *FeatureSettings().sparse),
                "dense": ("latitude", "longitude", *FeatureSettings().dense, "beds", "bathrooms"),
                "log_scaled": ("price",),
                "text_dim": 0,
            },
            "towers": training_settings
            | {
                "guest": "id",
                "guest_layers": (256,),
                "listing_layers": (512, 256),
                "embedding_dim": 256,
                "learned_dim": 128,
                "collaborative_dim": 0,
                "fourier_frequencies": 0,
                "host_dim": 0,
                "likeness": False,
                "demand": False,
                "sentiment": False,
                "uniform_negatives": 0,
                "temperature": 0.05,
            },
            "index": {"sources": (), "quantised": False, "trip_quota": False},
            "triplets": {"mining": "index", "hard_negatives": 10, "random_negatives": 10},
            "pairs": {"signals": ()},
            "ranker": training_settings
            | {
                "loss": "pointwise",
                "layers": (256, 128),
                "embedding_dim": 64,
            },
            "evaluation": {"split": "leave_last_out"},
        }
    )


PRESETS: dict[str, Callable[[], Settings]] = {
    "default": create_default_settings,
    "reference": create_reference_settings,
}
