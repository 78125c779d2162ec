"""Request and response bodies, and their size limits.

Class names, field names and docstrings are published in the OpenAPI schema.
"""

import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    SkipValidation,
    WithJsonSchema,
    model_validator,
)

from revue_core.common.settings_group import SettingsGroup
from revue_core.serving.activity_parsing import ActivityRecord
from revue_core.serving.filters import ColumnCondition, Count, Filter, validate_id
from revue_core.serving.notices import Notice

MAX_K = 500
MAX_OFFSET = 1_000
MAX_AUDIENCE_OFFSET = 100_000
MAX_IDS = 1_000
MAX_ROWS = 10_000
MAX_EXPLAINED_ROWS = 1_000
MAX_FILTER_IDS = 10_000
MAX_FILTER_NAMES = 50
MAX_TEXT_LENGTH = 1_000
MAX_BODY_BYTES = 2**20
LIMITS_DESCRIPTION = (
    f"A request may contain {MAX_BODY_BYTES:,} bytes and request {MAX_ROWS:,} results, or "
    f"{MAX_EXPLAINED_ROWS:,} with reasons. The schemas below list the limit of each field."
)

Id = Annotated[
    str,
    Field(max_length=MAX_TEXT_LENGTH),
    BeforeValidator(lambda value: str(validate_id(value)).strip()),
    WithJsonSchema({"type": ["string", "integer"]}),
]
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]
FilterIds = Annotated[tuple[Id, ...], Field(max_length=MAX_FILTER_IDS)]
Name = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
FilterNames = Annotated[tuple[Name, ...], Field(max_length=MAX_FILTER_NAMES)]


class Where(Filter):
    """Conditions that every result meets. An unknown price fails a condition on price."""

    room_types: FilterNames = ()
    """The allowed values. Empty allows all."""
    neighbourhoods: FilterNames = ()
    """The allowed values. Empty allows all."""
    amenities: FilterNames = ()
    """Amenities that are all required."""
    columns: dict[str, ColumnCondition] = Field(default_factory=dict, max_length=MAX_FILTER_NAMES)
    """For each listing column: a value, a list of allowed values, or `min` and `max`."""
    only: FilterIds | None = None
    """An allowlist of listing ids."""
    exclude: FilterIds = ()
    """A blocklist of listing ids."""


class Query(SettingsGroup):
    """The fields of every query."""

    market: Name | None = None
    """Required if the lake has several markets."""
    preview: bool = False
    """Use the live model, outside any experiment, and log no impression."""


class ActivityQuery(Query):
    """A query that accepts guests' recent activity."""

    activity: tuple[SkipValidation[ActivityRecord], ...] = Field((), max_length=MAX_IDS)
    """Stays and events of the queried guests that are newer than the release."""


class ListQuery(Query):
    """The fields of every query that returns ranked lists."""

    k: int = Field(10, ge=1, le=MAX_K)
    """Results per list."""
    offset: int = Field(0, ge=0, le=MAX_OFFSET)
    """Results to skip at the top of each list."""
    where: Where | None = None
    explain: bool = False
    """Add each result's reasons and details."""


class GuestsQuery(ListQuery, ActivityQuery):
    """One list for each guest."""

    guests: Ids

    @model_validator(mode="after")
    def _check_row_limit(self) -> Self:
        limit = MAX_EXPLAINED_ROWS if self.explain else MAX_ROWS
        if len(self.guests) * self.k > limit:
            raise ValueError(f"guests times k must be at most {limit:,}")
        return self


class StaysQuery(ListQuery):
    """One list for an anonymous guest."""

    listings: Ids
    """The listings where the guest stayed, oldest first."""


class SimilarQuery(ListQuery):
    """Listings that are similar to one listing."""

    listing: Id


class SearchQuery(ListQuery, ActivityQuery):
    """Listings that match a search query."""

    text: str = Field(min_length=1, max_length=MAX_TEXT_LENGTH)
    guest: Id | None = None
    """Personalise the ranking for this guest."""


class RerankQuery(ActivityQuery):
    """The caller's candidates, ranked for a guest."""

    guest: Id
    listings: Ids
    scores: list[float] | None = Field(None, max_length=MAX_IDS)
    """The caller's scores, one for each listing."""
    blend: float = Field(0.5, ge=0, le=1)
    """The weight of `scores` relative to the model's."""
    check_in: datetime.date | None = None
    """The first night of the stay to rank for."""
    party_size: Count | None = None
    """The number of people to rank for."""
    explain: bool = False


class AudienceQuery(Query):
    """Guests, ranked for one listing."""

    listing: Id
    k: int = Field(500, ge=1, le=MAX_ROWS)
    offset: int = Field(0, ge=0, le=MAX_AUDIENCE_OFFSET)
    include_stayed: bool = False
    """Include guests who have stayed at the listing."""


class ChancesQuery(Query):
    """The probability that each guest returns."""

    guests: Ids
    horizon_days: int | None = Field(None, ge=1, le=3650)


class HistoryQuery(Query):
    """One guest's stays."""

    guest: Id
    other_markets: bool = False
    """Include stays in other markets, which have a `market` and no `listing_id`."""


class ListingsQuery(Query):
    """The details of the given listings."""

    listings: Ids


class Row(BaseModel, extra="allow"):
    """A listing or a guest in a response. Only the fields that the query returns are present."""

    guest_id: str | None = None
    rank: int | None = None
    listing_id: str | None = None
    score: float | None = Field(None, description="The ranking score.")
    source: str | None = Field(None, description="`personal`, or `popular` for an unknown guest.")
    variant: str | None = Field(None, description="The guest's variant, under an experiment.")
    return_chance: float | None = None
    date: datetime.date | None = Field(None, description="The date of a stay.")
    name: str | None = None
    neighbourhood: str | None = None
    room_type: str | None = None
    accommodates: float | None = None
    price: float | None = None
    rating: float | None = None
    latitude: float | None = None
    longitude: float | None = None
    listing_url: str | None = None
    reasons: list[str] | None = None
    reason_codes: list[dict[str, Any]] | None = Field(None, description="`code` and `values`.")


class Reply(BaseModel):
    """The response to a query. All results come from one release."""

    release: str
    results: list[Row]
    notices: list[Notice] = Field(description="Warnings, such as why there are no results.")
    experiment: str | None = Field(None, description="Present if the query was part of one.")
    variants: dict[str, str] = Field({}, description="With `experiment`: each guest's variant.")


class Health(BaseModel):
    """`stale` means that the lake cannot be read, or that its live release cannot be loaded."""

    status: Literal["ok", "stale"]
    release: str | None = Field(description="None if there are several markets.")
    refused: str | None = Field(description="The live version, if it failed to load.")
    error: str | None = Field(None, description="Why the lake cannot be read or written.")
    markets: dict[str, Health] = Field({}, description="Each loaded market, if there are several.")


class MarketNames(BaseModel):
    """The list is empty if the lake has no named markets."""

    markets: list[str]
