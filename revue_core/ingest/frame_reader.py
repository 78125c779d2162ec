"""Read the selected columns of a Parquet file or a frame as strings, to reuse the CSV parsers."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from revue_core.common.errors import SourceError
from revue_core.ingest.contract import LINE, PROBE_PREFIX, REASON, ColumnSelector
from revue_core.ingest.decoding import open_decompressed
from revue_core.ingest.settings import FileSettings
from revue_core.ingest.source_files import InputFile

BATCH_ROWS = 50_000
UUID_BYTES = 16
NO_REASONS = pl.Series(dtype=pl.String)
TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
READ_ERRORS = (OSError, ValueError, TypeError, pa.ArrowException, pl.exceptions.PolarsError)


def read_parquet(
    path: InputFile, selector: ColumnSelector, settings: FileSettings
) -> Iterator[pl.DataFrame]:
    """Yield batches as `read_csv` does, with row numbers as line numbers."""
    try:
        with open_decompressed(path) as stream, pq.ParquetFile(stream, pre_buffer=False) as file:
            schema = file.schema_arrow
            header, types = schema.names, schema.types
            source_names = {
                name: header[index]
                for name, index in selector.locate_columns(header, False).items()
                if not name.startswith(PROBE_PREFIX)
                or (_is_text_type(types[index]) and header.count(header[index]) == 1)
            }
            batches = file.iter_batches(
                BATCH_ROWS,
                columns=list({*source_names.values()}),
                # For a small part, dispatching to threads costs as much as decoding.
                use_threads=file.metadata.num_rows > BATCH_ROWS,
            )
            yield from _convert_batches_to_text(
                map(_import_batch, batches), source_names, path, settings
            )
    except READ_ERRORS as error:
        raise create_format_error(path, "Parquet", error) from None


def read_frame(
    frame: Any,
    source_label: str,
    selector: ColumnSelector,
    settings: FileSettings,
    *,
    is_sparse: bool = False,
) -> Iterator[pl.DataFrame]:
    """Yield batches as `read_parquet` does, from a Polars, pandas or Arrow frame."""
    try:
        is_pandas = hasattr(frame, "reset_index")
        if is_pandas:
            index_only_names = {*frame.index.names} - {None, *frame.columns}
            frame = frame.reset_index(drop=not index_only_names)
        else:
            frame = frame.collect() if isinstance(frame, pl.LazyFrame) else pl.DataFrame(frame)
        header = [str(name) for name in frame.columns]
        column_indices = selector.locate_columns(header, is_sparse)
        columns = {
            name: _convert_pandas_column(frame.iloc[:, index])
            if is_pandas
            else frame.to_series(index)
            for name, index in column_indices.items()
            if not name.startswith(PROBE_PREFIX) or _is_text_column(frame, index)
        }
        batches = pl.DataFrame(columns).iter_slices(BATCH_ROWS)
        yield from _convert_batches_to_text(
            batches, {name: name for name in columns}, source_label, settings
        )
    except READ_ERRORS as error:
        raise SourceError(f"Cannot read {source_label}: {_get_first_line(error)}") from None


def create_format_error(path: InputFile, format_name: str, error: Exception) -> SourceError:
    """Return the error for a file that the library of its format rejected with `error`."""
    return SourceError(f"{path} is not a readable {format_name} file: {_get_first_line(error)}")


def _get_first_line(error: Exception) -> str:
    return str(error).partition("\n")[0]


def _is_text_type(arrow_type: pa.DataType) -> bool:
    return arrow_type in TEXT_TYPES or pa.types.is_dictionary(arrow_type)


def _is_text_column(frame: Any, index: int) -> bool:
    if isinstance(frame, pl.DataFrame):
        return frame.dtypes[index] in (pl.String, pl.Categorical, pl.Enum)
    return bool(frame.dtypes.iloc[index].kind in "OU")


def _import_batch(batch: pa.RecordBatch) -> pl.DataFrame:
    batch.validate(full=True)
    # Arrow formats integers and dates as Polars does, with less cost per call and per row.
    for index, arrow_type in enumerate(batch.schema.types):
        if pa.types.is_integer(arrow_type) or pa.types.is_date32(arrow_type):
            texts = batch.column(index).cast(pa.string())
            batch = batch.set_column(index, batch.field(index).name, texts)
    return pl.DataFrame(batch)


def _convert_pandas_column(column: Any) -> pl.Series:
    """Convert to Polars. An object column becomes strings, since Arrow rejects mixed types."""
    if column.dtype == object:
        texts = map(_format_object, column.astype(object).where(column.notna(), None))
        return pl.Series(list(texts), dtype=pl.String)
    return pl.Series(pa.array(column))


def _format_object(value: object) -> str | None:
    json_value = _convert_to_json_value(value)
    if isinstance(json_value, dict | list):
        return json.dumps(json_value, ensure_ascii=False)
    return None if json_value is None else str(json_value)


def _convert_to_json_value(value: object) -> object:
    """Convert non-boolean scalars to strings, recursively, so that no id loses precision."""
    match value:
        case None | bool() | str():
            return value
        case bytes():
            text = value.decode(errors="replace")
            if text.isprintable() and "\ufffd" not in text:
                return text
            return str(UUID(bytes=value)) if len(value) == UUID_BYTES else value.hex()
        case float() | Decimal() if math.isnan(value):
            return None
        case Decimal():
            text = f"{value:f}"
            text = text.rstrip("0").rstrip(".") if "." in text else text
            return text + "e0" if text[-4:-3] == "." else text
        case float():
            return str(value).removesuffix(".0")
        case Mapping():
            return {str(key): _convert_to_json_value(item) for key, item in value.items()}
        case Iterable():
            return [_convert_to_json_value(item) for item in value if item is not None]
    return str(value)


def _convert_batches_to_text(
    batches: Iterable[pl.DataFrame],
    source_names: dict[str, str],
    source_label: object,
    settings: FileSettings,
) -> Iterator[pl.DataFrame]:
    """Yield string batches, checking the decoded size: Parquet metadata counts duplicates once."""
    byte_count = row_count = 0
    data_columns = [name for name in source_names if not name.startswith(PROBE_PREFIX)]
    for batch in batches:
        # Series operations only, since a query per batch would dominate for small part files.
        columns = {column.name: column for column in batch.get_columns()}
        texts = {name: _convert_to_text(columns[source]) for name, source in source_names.items()}
        lines = pl.Series(np.arange(row_count, row_count + len(batch)) + 1)
        text_batch = pl.DataFrame({LINE: lines, REASON: NO_REASONS.clear(len(batch))} | texts)
        row_count += len(batch)
        byte_count += int(text_batch.estimated_size() - lines.estimated_size())
        settings.check_size(source_label, byte_count, row_count)
        if all(texts[name].has_nulls() for name in data_columns):
            text_batch = text_batch.filter(
                pl.any_horizontal(False, pl.col(data_columns).is_not_null())
            )
        yield text_batch


def _convert_to_text(column: pl.Series) -> pl.Series:
    if column.dtype == pl.String:
        return column
    is_json = isinstance(column.dtype, pl.BaseExtension) and column.dtype.ext_name() == "arrow.json"
    column = column.ext.storage()  # Data warehouses wrap values in Arrow extension types.
    if is_json:
        return column.zip_with(
            ~column.str.starts_with('"').fill_null(False), column.str.json_path_match("$")
        )
    if column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary):
        return pl.Series(list(map(_format_object, column.to_list())), dtype=pl.String)
    if not column.dtype.is_float() and not column.dtype.is_decimal():
        return column.cast(pl.String)
    # The suffix `e0` marks 1.125 as a decimal (not 1,125), or an id as having lost digits.
    text = column.cast(pl.String).replace("NaN", None)
    max_exact_integer = 2**24 if column.dtype == pl.Float32 else 2**53
    is_inexact = (column.dtype.is_float() & (column.abs() >= max_exact_integer)).fill_null(False)
    text = text.zip_with(is_inexact, text.str.replace(r"\.0+$|(\.\d*[1-9])0+$", "$1"))
    is_ambiguous = text.str.contains(r"\.\d{3}$") | is_inexact
    needs_exponent = (is_ambiguous & ~text.str.contains("e")).fill_null(False)
    return text.zip_with(~needs_exponent, text + "e0")
