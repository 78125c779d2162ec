"""Compare a typed listing column with a filter's values or bounds."""

from datetime import date

import numpy as np
import polars as pl

from revue_core.common.errors import QueryError
from revue_core.serving.filters import Bounds
from revue_core.serving.notices import format_names

BOOLEAN_ALIASES = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def normalise_column(cells: pl.Series) -> pl.Series:
    """Cast `cells` to strings, lists of strings, numbers, booleans or dates."""
    if cells.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return cells.cast(pl.String)
    if cells.dtype == pl.Datetime:
        return cells.dt.date()
    if cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Boolean, pl.Date):
        return cells
    if cells.dtype in (pl.List(pl.String), pl.List(pl.Null)):
        return cells.cast(pl.List(pl.String))
    raise QueryError(f"The column {cells.name} is of type {cells.dtype}, which no filter supports.")


def match_bounds(cells: pl.Series, bounds: Bounds) -> np.ndarray:
    """Return a mask of the cells from `bounds.min` to `bounds.max`, inclusive."""
    limits = [limit for limit in (bounds.min, bounds.max) if limit is not None]
    if any(isinstance(limit, date) for limit in limits):
        if cells.dtype == pl.String:  # Extra listing columns are read as numbers or as text.
            cells = _parse_dates(cells)
        if cells.dtype != pl.Date or not cells.count():
            raise QueryError(
                f"The column {cells.name} contains no dates, so min and max cannot be dates."
            )
    elif limits and cells.dtype == pl.Date:
        raise QueryError(
            f"The column {cells.name} is of type Date, so min and max must be ISO 8601 dates."
        )
    elif limits and not cells.dtype.is_numeric():
        raise QueryError(f"The column {cells.name} has no numbers, so min and max are invalid.")
    # NumPy rounds a Python float to the array's precision, so a Float32 4.8 satisfies max=4.8.
    values = (cells.cast(pl.Float64) if cells.dtype.is_decimal() else cells).to_numpy()
    mask = cells.is_not_null().to_numpy(writable=True)
    for limit, compare in ((bounds.min, np.greater_equal), (bounds.max, np.less_equal)):
        if limit is not None:
            mask &= compare(values, np.datetime64(limit) if isinstance(limit, date) else limit)
    return mask


def match_values(cells: pl.Series, values: tuple[str, ...]) -> np.ndarray:
    """Return a mask of the numbers, booleans or dates in `cells` that equal one of `values`."""
    texts = pl.Series(values, dtype=pl.String).str.strip_chars().str.to_lowercase()
    if cells.dtype == pl.Date:
        parsed_values = _parse_dates(texts)
    else:
        numbers = cells.drop_nulls().cast(pl.Float64)
        if ((numbers == 0) | (numbers == 1)).all():
            texts = texts.replace(BOOLEAN_ALIASES)
        texts = texts.str.strip_suffix(".0")
        if cells.dtype == pl.Boolean:
            parsed_values = texts.replace_strict({"1": True, "0": False}, default=None)
        else:
            parsed_values = texts.cast(cells.dtype, strict=False)
    if parsed_values.dtype.is_float():
        parsed_values = parsed_values.fill_nan(None)
    if parsed_values.has_nulls():
        invalid_value = format_names([values[parsed_values.is_null().arg_true()[0]]])
        example = " a date such as 2025-06-30" if cells.dtype == pl.Date else ""
        raise QueryError(
            f"The column {cells.name} is of type {cells.dtype}, "
            f"and {invalid_value} is not{example}."
        )
    return cells.is_in(parsed_values.implode()).fill_null(False).to_numpy()


def _parse_dates(texts: pl.Series) -> pl.Series:
    """Parse the ISO 8601 date at the start of each string, or return null. A time is dropped."""
    return texts.str.extract(r"^(\d{4}-\d\d-\d\d)(?:$|[Tt ])").str.to_date("%F", strict=False)
