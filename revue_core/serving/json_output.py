"""Convert result frames to JSON records, for the command line and the HTTP server."""

import json
from typing import Any

import polars as pl


def to_records(frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Return one dict per row. Ids become strings, since JavaScript would round them as numbers."""
    names = frame.columns
    rows = zip(*map(_to_json_values, frame.get_columns()), strict=True)
    return [dict(zip(names, row, strict=True)) for row in rows]


def _to_json_values(column: pl.Series) -> list[Any]:
    values = column.to_list()
    if column.name == "reason_codes":
        return [json.loads(value) for value in values]
    if column.name.endswith("_id") or column.dtype == pl.Date:
        return [None if value is None else str(value) for value in values]
    return values
