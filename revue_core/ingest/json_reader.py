"""Read the selected fields of a JSON Lines file as text."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from io import BytesIO

import polars as pl

from revue_core.ingest.contract import INVALID_JSON, LINE, REASON, ColumnSelector, get_name_key
from revue_core.ingest.decoding import read_utf8_blocks
from revue_core.ingest.frame_reader import READ_ERRORS, create_format_error, read_frame
from revue_core.ingest.settings import FileSettings
from revue_core.ingest.source_files import InputFile

# Python's `json` module writes these, although JSON has no such numbers.
NON_FINITE_PATTERN = r'([^\\]":\s*)(?:NaN|-?Infinity)\b'
TEXT = pl.col("text")


def read_json_lines(
    path: InputFile, selector: ColumnSelector, settings: FileSettings
) -> Iterator[pl.DataFrame]:
    """Yield batches as `read_csv` does. A nested field is also a column, such as `guest.id`."""
    try:
        lines = _read_lines(path, settings)
        line = pl.first().str.strip_chars(" \t\r,").str.replace_all(NON_FINITE_PATTERN, "${1}null")
        # Polars rejects a whole file for one invalid line, so those are replaced first.
        is_object = TEXT.str.starts_with("{") & TEXT.str.json_path_match("$").is_not_null()
        lines = (
            lines.select(text=line).with_columns(is_object=is_object).with_row_index(LINE, offset=1)
        )
        invalid_lines = lines.filter(~pl.col("is_object"), TEXT != "")[LINE]
        content = BytesIO()
        lines.select(pl.when("is_object").then("text").otherwise(pl.lit("{}"))).write_csv(
            content, include_header=False, quote_style="never"
        )
        del lines
        frame = pl.read_ndjson(content.getvalue(), infer_schema_length=None)
    except READ_ERRORS as error:
        raise create_format_error(path, "JSON Lines", error) from None
    del content
    name_keys = set(map(get_name_key, frame.columns))
    nested_columns = {
        get_name_key(field.name): field
        for column in frame
        for field in _list_nested_fields(column)
        if get_name_key(field.name) not in name_keys
    }
    batches = read_frame(
        frame.hstack([*nested_columns.values()]), str(path), selector, settings, is_sparse=True
    )
    rejected = pl.DataFrame(invalid_lines.cast(pl.Int64)).with_columns(
        pl.lit(INVALID_JSON).alias(REASON)
    )
    yield pl.concat([*batches, rejected], how="diagonal").sort(LINE)


def _read_lines(path: InputFile, settings: FileSettings) -> pl.DataFrame:
    content = b"".join(read_utf8_blocks(path, settings)).removeprefix(BOM_UTF8)
    return pl.read_lines(content if b"\n" in content else content.replace(b"\r", b"\n"))


def _list_nested_fields(column: pl.Series) -> Iterator[pl.Series]:
    if isinstance(column.dtype, pl.Struct):
        for name in column.struct.fields:
            field = column.struct.field(name).alias(f"{column.name}.{name}")
            yield field
            yield from _list_nested_fields(field)
