"""Settings of an online experiment. A model stores them, so that they reach every server."""

from typing import Annotated, Self

import polars as pl
from pydantic import Field, field_validator, model_validator

from revue_core.common.settings_group import SettingsGroup

LIVE_MODEL = "live"
POPULAR_MODEL = "popular"
NO_MODEL = "none"
BUILT_IN_MODELS = (LIVE_MODEL, POPULAR_MODEL, NO_MODEL)
DEFAULT_CONTROL = "control"
MAX_VARIANTS = 20

# Valid as a file name, and never parsed as markup or as a spreadsheet formula.
Identifier = Annotated[str, Field(pattern=r"^[^\W_][\w-]{0,59}$", coerce_numbers_to_str=True)]


class Variant(SettingsGroup):
    """One arm of an experiment."""

    model: Identifier
    """`live`, `popular`, `none` for a holdout, or the name of a release or a trial."""
    weight: float = Field(1, ge=1e-6, le=1e9)
    """The variant's fraction of the guests is its weight divided by the sum of all weights."""


class ExperimentSettings(SettingsGroup):
    """An A/B test in the export and over HTTP."""

    name: Identifier | None = None
    """The experiment's name, which salts the assignment hash. If it is null, none runs."""
    variants: dict[Identifier, Variant] = Field({}, max_length=MAX_VARIANTS)
    """By name, each variant's `model` (`live`, `popular`, `none`, a release, a trial), `weight`."""
    control: Identifier | None = None
    """The variant that the others are compared with. By default, the one named `control`, else the
    holdout, else the popular one, else the first in alphabetical order."""
    target_lift: float = Field(0.1, gt=0, le=10)
    """The report says how many weeks it takes to detect this relative lift: 0.1 is 10%."""
    log_export: bool = True
    """Whether the export counts as an exposure. Set it to false if the export is not sent."""
    trust: tuple[str, ...] = ()
    """The user-defined classes, as `module:Class`, that only a variant's release or trial runs."""
    timezone: str = "UTC"
    """The time zone of the source's booking times that have no offset, such as Europe/Lisbon."""

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, timezone: str) -> str:
        try:
            pl.Series([], dtype=pl.Datetime).dt.replace_time_zone(timezone)
        except pl.exceptions.PolarsError:
            raise ValueError("use a time zone name, such as Europe/Lisbon") from None
        return timezone

    @model_validator(mode="after")
    def _check_variants(self) -> Self:
        if self.name and len(self.variants) < 2:
            raise ValueError(f"the experiment {self.name} needs at least two variants")
        if self.name and self.control and self.control not in self.variants:
            raise ValueError(f"control must be one of {', '.join(self.variants)}")
        return self

    @property
    def fractions(self) -> dict[str, float]:
        """Each variant's expected fraction of the guests, sorted by variant name."""
        weights = {name: self.variants[name].weight for name in sorted(self.variants)}
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    @property
    def control_name(self) -> str:
        """`control`, or its default."""

        def get_sort_key(name: str) -> tuple[bool, bool, bool, str]:
            model = self.variants[name].model
            return name != DEFAULT_CONTROL, model != NO_MODEL, model != POPULAR_MODEL, name

        return self.control or min(self.variants, key=get_sort_key)

    @property
    def pinned_models(self) -> set[str]:
        """The names of the releases and trials that a running experiment uses."""
        models = {variant.model for variant in self.variants.values()} if self.name else set()
        return models - set(BUILT_IN_MODELS)
