"""Settings of listing features and pair features."""

from typing import Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from revue_core.common.settings_group import SettingsGroup
from revue_core.data.schema import is_leaky_column
from revue_core.features.components import validate_component_names

DEFAULT_DENSE_COLUMNS = ("price", "accommodates", "bedrooms", "minimum_nights")
DEFAULT_SIGNAL_NAMES = (
    "demand",
    "arrivals",
    "trend",
    "position",
    "nearness",
    "host",
    "likeness",
    "text",
    "terms",
    "covisits",
    "group_covisits",
    "bookings",
    "season",
    "party",
    "events",
    "session",
    "interest",
    "coviews",
    "elsewhere",
)
# The keys of `BUILT_IN_SIGNALS`, which cannot be imported here: the signals depend on this module.
BUILT_IN_SIGNAL_NAMES = (*DEFAULT_SIGNAL_NAMES, "language", "sentiment")


class FeatureSettings(SettingsGroup):
    """The listing columns that are model inputs."""

    sparse: tuple[str, ...] = Field(
        ("neighbourhood", "room_type", "property_type", "amenities"), min_length=1
    )
    """Categorical columns, with one value or a list per listing. Each value gets an embedding."""
    dense: tuple[str, ...] = DEFAULT_DENSE_COLUMNS
    """Numeric columns. A missing value is imputed with the market's median."""
    log_scaled: tuple[str, ...] = DEFAULT_DENSE_COLUMNS
    """The dense columns that are log-transformed before they are standardised."""
    text: tuple[str, ...] = ("name", "description", "neighborhood_overview")
    """Free-text columns, which the models read as text embeddings."""
    text_dim: NonNegativeInt = 16
    """The number of principal components kept of each text embedding; 0 disables the PCA."""
    max_list_values: PositiveInt = 100
    """The number of most frequent values to keep of a list column, such as amenities."""

    @model_validator(mode="after")
    def _reject_leaky_columns(self) -> Self:
        for column in (*self.sparse, *self.dense, *self.text):
            if is_leaky_column(column):
                raise ValueError(
                    f"{column} is measured on scrape day, so training on it would leak future data"
                )
        return self


class PairSettings(SettingsGroup):
    """The ranker's features of a guest-listing pair, besides the two-tower score."""

    signals: tuple[str, ...] = DEFAULT_SIGNAL_NAMES
    """The groups of pair features to compute: built-in names, or a user-defined `module:Class`."""

    @field_validator("signals")
    @classmethod
    def _validate_signal_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        validate_component_names(names, BUILT_IN_SIGNAL_NAMES)
        return names
