from typing import Literal

from pydantic import Field, field_validator

from revue_core.common.settings_group import SettingsGroup
from revue_core.serving.filters import Filter

MAX_HORIZON_DAYS = 3650
# These fields of a `Filter` describe a query, and are not a property of a listing.
QUERY_ONLY_FIELDS = (
    "check_in",
    "check_out",
    "include_unbookable",
    "include_stayed",
    "variety",
    "max_per_host",
)


class Boost(SettingsGroup):
    """A factor on the booking probability of the listings that match a filter."""

    where: Filter
    """The conditions on a listing. Dates and the options of a query are not allowed."""
    factor: float = Field(ge=1e-6, le=1e6)
    """Above 1 raises the matching listings, and below 1 lowers them."""

    @field_validator("where")
    @classmethod
    def _reject_query_fields(cls, where: Filter) -> Filter:
        changed_fields = where.model_dump(exclude_defaults=True)
        if names := [name for name in QUERY_ONLY_FIELDS if name in changed_fields]:
            raise ValueError(f"a boost selects listings, so its where cannot set {names[0]}")
        return where


class RuleSettings(SettingsGroup):
    """Business rules, which change the order of recommendations without any training."""

    boosts: tuple[Boost, ...] = ()
    """Each has a filter, `where`, and a `factor` on the probability of the listings that match."""
    value_column: str | None = Field(None, min_length=1)
    """A numeric listing column, such as a margin. Lists are ranked by probability times it."""
    exclude_cancelled: bool = False
    """Whether to also exclude a listing for a guest who cancelled their own booking there."""

    @property
    def column_names(self) -> list[str]:
        """The listing columns that the rules name."""
        names = [name for boost in self.boosts for name in boost.where.columns]
        return [*names, self.value_column] if self.value_column else names


class ExportSettings(SettingsGroup):
    """Settings of the export, which the `recommendations` asset writes."""

    k: int = Field(10, ge=1, le=1000)
    """The number of recommendations per guest."""
    guests: Literal["returning", "all"] = "returning"
    """`returning` selects guests with at least two stays, `all` those with any stay or event."""
    exclude_guests: str | None = Field(None, min_length=1)
    """A file of the ids of guests who opted out. They are left out before allocation."""
    repeat_after_days: int | None = Field(None, ge=1, le=MAX_HORIZON_DAYS)
    """The number of days after which a listing that was exported to a guest may be sent again."""
    where: Filter = Filter()
    """Conditions that every exported listing satisfies."""
    max_share: float | None = Field(None, gt=0, le=1)
    """Exposure cap: the maximum fraction of guests whose lists contain any one listing."""
    new_share: float = Field(0, ge=0, le=1)
    """Cold-start quota: the minimum fraction of all slots allocated to listings without a stay."""
    budget: float | None = Field(None, gt=0)
    """The maximum relative difference between a price and the guest's median price: 0.3 is 30%."""
    horizon_days: int = Field(180, ge=1, le=MAX_HORIZON_DAYS)
    """`return_chance` is the probability of another stay within this many days."""
    details: bool = False
    """Whether to add each listing's name, location, room type, size, price, rating and URL."""
    reasons: bool = False
    """Whether to add each result's reasons, as text and as codes."""
    format: Literal["parquet", "csv"] = "parquet"
    """The format of the output file."""

    @property
    def file_name(self) -> str:
        return f"recommendations.{self.format}"
