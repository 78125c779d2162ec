"""Parse JSON objects and arrays. The frame reader converts structs, maps and lists to these."""

import ast
import json
from contextlib import suppress

import polars as pl

from revue_core.ingest.contract import get_name_key

# An object, or an array that starts with a string or an object, in JSON or as Python prints it.
NESTED_START_PATTERN = r"""^\s*(\{\s*["'][^"']*["']\s*:|\[\s*["'{])"""


def parse_nested(text: str) -> object:
    """Parse a JSON or Python literal, or return `text` unchanged. JSON numbers remain strings."""
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_int=str, parse_float=str)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text)
    return text


def unwrap_scalars(column: pl.Series, keys: tuple[str, ...]) -> tuple[pl.Series, int]:
    """Replace each nested value by its only scalar, or by its field named in `keys`.

    Return the column and the number of distinct unresolved values, which become null.
    """
    if not (column.str.starts_with("{") | column.str.starts_with("[")).any():
        return column, 0
    nested_values = column.filter(column.str.contains(NESTED_START_PATTERN)).unique()
    values = [_unwrap_value(parse_nested(text), keys) for text in nested_values]
    scalars = [None if isinstance(value, dict | list | None) else str(value) for value in values]
    unresolved_count = sum(isinstance(value, dict | list) for value in values)
    return column.replace(nested_values, pl.Series(scalars, dtype=pl.String)), unresolved_count


def _unwrap_value(value: object, keys: tuple[str, ...]) -> object:
    if isinstance(value, list) and len(value) == 1:
        return _unwrap_value(value[0], keys)
    if isinstance(value, dict):
        fields = {get_name_key(str(key)): item for key, item in value.items()}
        candidates = [*fields] if len(fields) == 1 else [key for key in keys if key in fields]
        if candidates:
            return _unwrap_value(fields[candidates[0]], keys)
    return value
