"""Read the `--activity` file of the query commands."""

from importlib.util import find_spec
from pathlib import Path

import polars as pl

from revue_core.common.errors import QueryError
from revue_core.data.schema import EVENTS_SCHEMA
from revue_core.ingest.contract import LINE, REASON, ColumnSelector, get_name_key
from revue_core.ingest.settings import FileSettings
from revue_core.ingest.values import is_blank

# Keeps a source column apart from `LINE` and `REASON`.
SOURCE_PREFIX = "source:"


def read_activity_file(path: Path | None) -> pl.DataFrame | None:
    """Read all columns as text, from any format of an events file. None is no activity."""
    if path is None:
        return None
    if not find_spec("pyarrow"):  # The serving environment omits it.
        return _read_csv_or_parquet(path)

    from revue_core.ingest.table_reader import read_text_batches

    def locate_columns(header: list[str], *_: object) -> dict[str, int]:
        return {SOURCE_PREFIX + name: index for index, name in enumerate(header)}

    known_names = [name for spec in EVENTS_SCHEMA.columns for name in (spec.name, *spec.aliases)]
    selector = ColumnSelector(set(map(get_name_key, known_names)), locate_columns)
    batches = list(read_text_batches(path, str(path), selector, FileSettings()))
    if not batches:
        return None
    rows = pl.concat(batches, how="diagonal")
    for line, reason in rows.select(LINE, REASON).drop_nulls().head(1).rows():
        raise QueryError(f"{path}, line {line}: {reason}.")
    return rows.select(
        column.set(is_blank(column), None).alias(column.name.removeprefix(SOURCE_PREFIX))
        for column in rows.drop(LINE, REASON).get_columns()
    )


def _read_csv_or_parquet(path: Path) -> pl.DataFrame:
    try:
        if path.suffix.lower() == ".parquet":
            return pl.read_parquet(path, glob=False)
        return pl.read_csv(path.read_bytes(), infer_schema=False)
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise QueryError(f"{path} is not a readable table: {cause}") from None
