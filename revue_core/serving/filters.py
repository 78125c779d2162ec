"""`Filter`: the conditions on a query's results."""

import operator
from collections.abc import Iterable, Mapping
from datetime import date
from numbers import Integral
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from revue_core.common.settings_group import SettingsGroup


def _to_list(value: object) -> list[Any]:
    """Wrap a string or a scalar in a list, and convert any other iterable to one."""
    if isinstance(value, str) or not isinstance(value, Iterable):
        return [value]
    return list(value)


def validate_id(value: Any) -> int | str:
    """Return `value` if it is an id. Floats are rejected, since above 2^53 they lose digits."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, str) and value.strip():
        return value
    raise ValueError(f"{str(value)[:40]!r} is not an id: ids are integers or strings.")


Names = Annotated[tuple[str, ...], BeforeValidator(_to_list)]
ListingIds = Annotated[
    tuple[Annotated[int | str, BeforeValidator(validate_id)], ...], BeforeValidator(_to_list)
]
Count = Annotated[int, Field(ge=1, le=1_000_000)]
Latitude = Annotated[float, Field(ge=-90, le=90)]
Longitude = Annotated[float, Field(ge=-180, le=180)]


class Bounds(SettingsGroup):
    """An inclusive range of numbers or dates."""

    min: float | date | None = None
    """The lower bound, or None for no bound."""
    max: float | date | None = None
    """The upper bound, or None for no bound."""

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.min is not None and self.max is not None:
            if type(self.min) is not type(self.max):
                raise ValueError("min and max must both be numbers or both be dates")
            if operator.gt(self.min, self.max):
                raise ValueError("min is above max")
        return self


def _parse_condition(value: object) -> Bounds | list[Any]:
    return Bounds.model_validate(value) if isinstance(value, Mapping | Bounds) else _to_list(value)


ColumnCondition = Annotated[
    Bounds | tuple[bool | int | float | str | date, ...], BeforeValidator(_parse_condition)
]


class Filter(SettingsGroup):
    """Conditions that every result satisfies.

    A listing with a null value fails any condition on that value. Names are case-insensitive, and
    a field that takes several names or ids also accepts a single one.
    """

    min_price: float | None = Field(None, ge=0)
    """The minimum nightly price, inclusive, in the market's currency."""
    max_price: float | None = Field(None, ge=0)
    """The maximum nightly price, inclusive, in the market's currency."""
    guests: Count | None = None
    """The party size: the minimum number of people that the listing accommodates."""
    room_types: Names = ()
    """The allowed room types. Empty allows all."""
    neighbourhoods: Names = ()
    """The allowed neighbourhoods. Empty allows all."""
    near: tuple[Latitude, Longitude] | None = None
    """The latitude and longitude, in degrees, of the centre for `within_km`."""
    within_km: float | None = Field(None, ge=0)
    """The maximum great-circle distance from `near`, in kilometres. Both must be set together."""
    nights: Count | None = None
    """The length of the stay. It must be bookable from some night of the listing's calendar, or,
    without a calendar, be within the listing's minimum and maximum nights."""
    check_in: date | None = None
    """The first night of the stay. Every night until `check_out` must be free in the calendar."""
    check_out: date | None = None
    """The day of departure. It must be set together with `check_in`."""
    amenities: Names = ()
    """Amenities that are all required. Each matches its variants: "Pool" matches "Shared pool"."""
    columns: dict[str, ColumnCondition] = Field(default_factory=dict)
    """Conditions by listing column: one value, a list of allowed values, or `min` and `max`."""
    only: ListingIds | None = None
    """An allowlist of listing ids. None allows all listings, and an empty list allows none."""
    exclude: ListingIds = ()
    """The ids of listings to exclude."""
    include_unbookable: bool = False
    """Whether to include listings that are not bookable or have no free night."""
    include_stayed: bool = False
    """Whether to include the listings at which the guest has stayed."""
    variety: bool = True
    """Whether to limit a building's identical rooms to two slots while other listings remain."""
    max_per_host: Count | None = None
    """The maximum number of listings of one host in a list."""

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if (self.near is None) != (self.within_km is None):
            raise ValueError("near and within_km must be set together")
        if self.max_price is not None and (self.min_price or 0) > self.max_price:
            raise ValueError("min_price is above max_price")
        if (self.check_in is None) != (self.check_out is None):
            raise ValueError("check_in and check_out must be set together")
        if self.check_in and self.check_out:
            nights = (self.check_out - self.check_in).days
            if nights < 1:
                raise ValueError("check_out must be after check_in")
            if self.nights not in (None, nights):
                raise ValueError(f"nights is {self.nights}, but the dates span {nights}")
        return self

    def get_column_conditions(self) -> dict[str, Bounds | tuple[str, ...]]:
        """Return `columns` with each value as a string, in which 1, 1.0 and True are distinct."""
        return {
            column: condition if isinstance(condition, Bounds) else tuple(map(str, condition))
            for column, condition in self.columns.items()
        }

    def __eq__(self, other: object) -> bool:
        """Distinguish 1, 1.0 and True, which match different strings: filters are cache keys."""
        return (
            isinstance(other, Filter)
            and super().__eq__(other)
            and self.get_column_conditions() == other.get_column_conditions()
        )

    def __hash__(self) -> int:
        fields = vars(self) | {"columns": frozenset(self.columns.items())}
        return hash(tuple(fields.values()))
