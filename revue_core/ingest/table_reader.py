"""Read the selected columns of any supported file or frame, as batches of text."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.ingest.contract import LINE, PROBE_PREFIX, ColumnSelector
from revue_core.ingest.csv_reader import read_csv
from revue_core.ingest.decoding import ZIP_MAGIC, open_decompressed
from revue_core.ingest.frame_reader import read_frame, read_parquet
from revue_core.ingest.json_reader import read_json_lines
from revue_core.ingest.settings import FileSettings
from revue_core.ingest.source_files import InputFile, SourceFile
from revue_core.ingest.workbook_reader import read_workbook

SNIFFED_BYTES = 2**16
# An object at the start of one of the first lines, since a comment may precede it.
JSON_LINES_PATTERN = re.compile(rb'\{\s*\}|(.*\n){0,3}\{\s*"[^"\n]*"\s*:')
UNSUPPORTED_FORMATS_BY_PATTERN = {
    rb"(?i)<(!doctype|html|\?xml|head)": "an HTML error page or other web page",
    rb"\[\s*\{|\{[ \t]*\r?\n": "a JSON document",
    rb"\xd0\xcf\x11\xe0": "an xls or an encrypted workbook",
    rb"BEGIN:VCALENDAR": "an iCalendar file",
    rb"Obj\x01": "an Avro file",
    rb"ORC[^\x20-\x7e]": "an ORC file",
}

type FileReader = Callable[[InputFile, ColumnSelector, FileSettings], Iterator[pl.DataFrame]]


class EmptyFileError(SourceError):
    """A file has no content once it is decompressed."""


def read_text_batches(
    source: InputFile | Any, source_label: str, selector: ColumnSelector, settings: FileSettings
) -> Iterator[pl.DataFrame]:
    """Yield non-empty batches of string columns, plus the `LINE` and `REASON` columns.

    Args:
        source: A CSV, Parquet, JSON Lines or xlsx file, or a Polars, pandas or Arrow frame.
        source_label: The source's name in error messages.
        selector: The columns to read.
        settings: The encoding and the size limits.
    """
    if isinstance(source, Path | SourceFile):
        batches = _select_reader(source)(source, selector, settings)
    else:
        batches = read_frame(source, source_label, selector, settings)
    for batch in batches:
        if batch.estimated_size() > settings.max_field_characters:
            _check_field_lengths(batch, source_label, settings)
        if len(batch):
            yield batch


def _check_field_lengths(batch: pl.DataFrame, source_label: str, settings: FileSettings) -> None:
    for column in batch.get_columns():
        is_large = column.estimated_size() > settings.max_field_characters
        if is_large and column.name != LINE and not column.name.startswith(PROBE_PREFIX):
            settings.check_field_length(source_label, cast(int, column.str.len_chars().max() or 0))


def _select_reader(path: InputFile) -> FileReader:
    """Select by the first bytes, since a warehouse's part files may have no suffix."""
    with open_decompressed(path) as file:
        prefix = file.read(SNIFFED_BYTES).removeprefix(b"\xef\xbb\xbf").lstrip()
        if not prefix and not file.read(1):
            raise EmptyFileError(f"{path} is empty.")
    for pattern, description in UNSUPPORTED_FORMATS_BY_PATTERN.items():
        if re.match(pattern, prefix):
            raise SourceError(
                f"{path} is {description}, not CSV, Parquet, JSON Lines or xlsx. "
                "Download or export it again."
            )
    if prefix.startswith(b"PAR1"):
        return read_parquet
    if prefix.startswith(ZIP_MAGIC):
        return read_workbook
    return read_json_lines if JSON_LINES_PATTERN.match(prefix) else read_csv
