"""One option per `Filter` field, declared explicitly so that `--help` needs no heavy import."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from revue_core.common.errors import QueryError

if TYPE_CHECKING:
    from revue_core.serving.filters import Filter

BOUND_PATTERN = r"\d{4}-\d\d-\d\d|-?\d+(?:\.\d+)?"
RANGE_PATTERN = re.compile(rf"(?P<min>{BOUND_PATTERN})?\.\.(?P<max>{BOUND_PATTERN})?")


def add_filter_options(command: argparse.ArgumentParser) -> None:
    add_option = command.add_argument_group(
        "filters", "A price filter excludes listings with a null price."
    ).add_argument
    name_list_options: dict[str, Any] = {"action": "append", "metavar": "NAME"}
    listing_list_options: dict[str, Any] = {"action": "extend", "nargs": "+", "metavar": "LISTING"}
    add_option("--min-price", type=float, metavar="X", help="minimum nightly price")
    add_option("--max-price", type=float, metavar="X", help="maximum nightly price")
    add_option("--guests", "--party-size", type=int, metavar="N", help="minimum capacity")
    add_option("--room-types", "--room-type", **name_list_options, help="repeat to allow several")
    add_option(
        "--neighbourhoods", "--neighbourhood", **name_list_options, help="repeat to allow several"
    )
    add_option("--near", type=float, nargs=2, metavar=("LAT", "LON"), help="centre for --within-km")
    add_option("--within-km", type=float, metavar="KM", help="maximum distance from --near")
    add_option("--nights", type=int, metavar="N", help="length of the stay")
    add_option("--check-in", metavar="DATE", help="first night, as 2025-06-30; needs a calendar")
    add_option("--check-out", metavar="DATE", help="day of departure")
    add_option("--amenities", "--amenity", **name_list_options, help="repeat to require several")
    add_option(
        "--columns",
        "--column",
        action="append",
        metavar="NAME=VALUE",
        help="a listing column's value, or NAME=MIN..MAX; repeat a name to allow several values",
    )
    add_option("--only", **listing_list_options, help="restrict results to these listing ids")
    add_option("--exclude", **listing_list_options, help="listing ids to exclude")
    add_option("--include-unbookable", action="store_true", help="include unbookable listings")
    add_option("--include-stayed", action="store_true", help="include the guest's past listings")
    add_option(
        "--no-variety", dest="variety", action="store_false", help="keep near-duplicate listings"
    )
    add_option("--max-per-host", type=int, metavar="N", help="maximum listings per host in a list")


def read_filter(options: argparse.Namespace) -> Filter:
    """Build a `Filter` from the parsed `options`."""
    from pydantic import ValidationError

    from revue_core.serving.filters import Filter

    fields = {name: getattr(options, name) for name in Filter.model_fields}
    fields["columns"] = _parse_column_conditions(options.columns or [])
    try:
        return Filter(**{name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        first_error = error.errors()[0]
        option = (
            f"--{first_error['loc'][0]}".replace("_", "-")
            if first_error["loc"]
            else "The filters conflict"
        )
        raise QueryError(f"{option}: {first_error['msg'].removeprefix('Value error, ')}") from None


def _parse_column_conditions(conditions: list[str]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    for condition in conditions:
        name, separator, value = condition.partition("=")
        bounds, earlier_values = RANGE_PATTERN.fullmatch(value), columns.get(name, [])
        if not separator or (earlier_values and (bounds or isinstance(earlier_values, dict))):
            raise QueryError("--column takes NAME=VALUE, or one NAME=MIN..MAX for a name.")
        columns[name] = bounds.groupdict() if bounds else [*earlier_values, value]
    return columns
