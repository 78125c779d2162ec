"""Read a table's columns as text, from the parts in a directory or from frames."""

from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.common.logs import log, log_progress
from revue_core.data import columns as c
from revue_core.data.readers.cancellation_columns import reduce_probes
from revue_core.data.readers.header_matching import (
    ALTERNATIVE_SEPARATOR,
    EXTRA_PREFIX,
    ID_COLUMNS,
    HeaderMatcher,
)
from revue_core.data.readers.non_data_rows import mark_non_data_rows
from revue_core.data.readers.source_tables import TableFiles, find_table_file, is_directory_source
from revue_core.data.schema import TableSchema
from revue_core.data.settings import ReadingSettings
from revue_core.ingest.contract import LINE, REASON, get_name_key
from revue_core.ingest.nested import unwrap_scalars
from revue_core.ingest.settings import MIB
from revue_core.ingest.source_files import SourceFile, get_natural_sort_key, prefetch_files
from revue_core.ingest.table_reader import EmptyFileError, read_text_batches
from revue_core.ingest.values import is_blank

type TableSource = Path | str | Any
"""A directory or its storage URL; or a Polars, pandas or Arrow frame, a list of such frames, or a
mapping from partition keys to them."""

# `LINE` is a part's index times this, plus the line within the part, so it orders all rows.
LINES_PER_PART = 2**40
BATCH_BYTES = 16 * MIB
# Fallback struct fields for a nested column's value, if no field has the column's name.
ID_FIELDS = ("id", "oid", "uuid")
VALUE_FIELDS = ("value", "amount", "text", "name", "date")


@dataclass(frozen=True)
class RawTable:
    """The unparsed rows of a table, or of one batch, under the schema's column names."""

    rows: pl.DataFrame = field(repr=False)
    source_label: str
    """The path of the file, directory or glob, or a description of the frame, for messages."""
    source_names: dict[str, str]
    """The source name of each matched column."""
    unmapped_names: dict[str, str] = field(default_factory=dict)
    """The source name of each column that is read only to detect cancellations."""
    column_mapping: dict[str, str | None] = field(default_factory=dict)
    """The table's entry in `reading.columns`."""
    file_name: str = ""
    """The file, directory or glob, relative to the source's directory. Empty for frames."""
    part_names: tuple[str, ...] = ()
    """The parts' relative paths or partition keys. Empty if the table is one file or frame."""
    is_sparse: bool = False
    """Whether a missing column means null values, as in JSON, and not an older schema."""
    selected_names: list[tuple[str, str]] = field(default_factory=list)
    """From `merge_batches`: the items of `source_names` of all parts, which may differ."""
    rejections: list[tuple[str, int, str]] = field(default_factory=list)
    """Each reason with its row count and first line. `check_rejected_fraction` fills it before it
    raises, so that a failed table can be reported."""

    def __getitem__(self, name: str) -> pl.Series:
        """Return column `name`, aliased to its source name for messages, or nulls if absent."""
        if name not in self.rows.columns:
            return pl.repeat(None, len(self.rows), dtype=pl.String, eager=True).alias(name)
        return self.rows[name].alias(self.source_names.get(name, name))

    def has_values(self, name: str) -> bool:
        return not is_blank(self[name]).all()

    def describe_line(self, line: int) -> str:
        """Describe a value of `LINE` in a message."""
        part_index, line = divmod(line, LINES_PER_PART)
        return f"line {line}" + (f" of {self.part_names[part_index]}" if self.part_names else "")


class TableReader:
    """Reads one table's parts in order. Each distinct header is matched to the schema once."""

    def __init__(self, source: TableSource, schema: TableSchema, settings: ReadingSettings) -> None:
        self.schema = schema
        self._settings = settings
        self.files: TableFiles | None = None
        self._parts: dict[str, SourceFile | Any]
        if is_directory_source(source):
            self.files = find_table_file(source, schema.name, settings)
            self.source_label = str(self.files)
            self._parts = {part.name: part for part in self.files.parts}
        else:
            self.source_label = f"the {schema.name} frame"
            self._parts = _list_frames(source, self.source_label)
        self._part_names = tuple(self._parts) if len(self._parts) > 1 else ()
        self._table_matcher = HeaderMatcher(schema, self.source_label, settings)
        self._selector = self._table_matcher.column_selector
        self.matchers: dict[tuple[object, ...], HeaderMatcher] = {}
        """One per distinct header so far, including one that failed to match."""

    def read_batches(self) -> Iterator[RawTable]:
        """Yield the rows, about `BATCH_BYTES` at a time. An empty table yields one empty batch."""
        part_count = f", in {len(self._parts):,} parts" if self._part_names else ""
        log.info("Reading %s%s", self.source_label, part_count)
        if self.files and self.files.unread_names:
            unread_names = ", ".join(self.files.unread_names[:10])
            log.warning("%s: not read. To read one, name it in reading.files.", unread_names)
        # Small batches are concatenated first, since each later step has a cost per batch.
        pending: list[pl.DataFrame] = []
        pending_matcher, pending_bytes, row_count = self._table_matcher, 0, 0
        for matcher, batch in self._read_parts():
            if pending and (matcher is not pending_matcher or pending_bytes >= BATCH_BYTES):
                yield self._build_table(pending, pending_matcher)
                pending, pending_bytes = [], 0
            pending.append(batch)
            pending_matcher = matcher
            pending_bytes += int(batch.estimated_size())
            row_count += len(batch)
            self._settings.check_size(self.source_label, 0, row_count)
        if self._part_names:
            self._check_all_headers()
        if pending:
            yield self._build_table(pending, pending_matcher)
        else:
            rows = pl.DataFrame(schema={LINE: pl.Int64, REASON: pl.String})
            yield RawTable(rows, self.source_label, [*self.matchers.values()][-1].source_names)

    def _read_parts(self) -> Iterator[tuple[HeaderMatcher, pl.DataFrame]]:
        parts = prefetch_files(self.files.parts, self._settings) if self.files else None
        named_parts = zip(self._parts, parts or self._parts.values(), strict=True)
        for index, (name, part) in enumerate(
            log_progress(named_parts, f"Reading {self.source_label}", len(self._parts))
        ):
            label = str(part) if self.files else self.source_label
            if self._part_names and not self.files:
                label = f"part {name} of {label}"
            for matcher, batch in self._read_part(part, label):
                lines = batch[LINE] + index * LINES_PER_PART
                yield matcher, batch.replace_column(batch.get_column_index(LINE), lines)

    def _read_part(
        self, part: SourceFile | Any, label: str
    ) -> Iterator[tuple[HeaderMatcher, pl.DataFrame]]:
        partition_values = part.partition_values if isinstance(part, SourceFile) else {}
        matcher = self._table_matcher
        constants: list[pl.Expr] = []

        def locate_columns(header: list[str], is_sparse: bool) -> dict[str, int]:
            nonlocal matcher, constants
            key = (*header, is_sparse, *partition_values)
            if key not in self.matchers or not self.matchers[key].column_indices:
                self.matchers[key] = HeaderMatcher(
                    self.schema, label, self._settings, [*partition_values], bool(self._part_names)
                )
                self.matchers[key].locate_columns(header, is_sparse)
            matcher = self.matchers[key]
            indices = matcher.column_indices
            constants = [
                pl.lit(partition_values[matcher.header[index]], pl.String).alias(name)
                for name, index in indices.items()
                if index >= len(header)
            ]
            return {name: index for name, index in indices.items() if index < len(header)}

        selector = self._selector._replace(locate_columns=locate_columns)
        # Writers leave an empty compressed file for a partition without rows.
        with suppress(EmptyFileError) if self._part_names else nullcontext():
            for batch in read_text_batches(part, label, selector, self._settings):
                yield matcher, batch.with_columns(constants) if constants else batch

    def _check_all_headers(self) -> None:
        """Apply the checks that one part may fail, if the others have the column."""
        if not (matchers := self.matchers.values()):
            raise EmptyFileError(f"Every part of {self.source_label} is empty.")
        header = list(dict.fromkeys(name for matcher in matchers for name in matcher.header))
        self._table_matcher.check_configured_columns(header)
        matched_names = {name for matcher in matchers for name in matcher.source_names}
        self._table_matcher.check_required_columns(matched_names, header)

    def _build_table(self, batches: list[pl.DataFrame], matcher: HeaderMatcher) -> RawTable:
        rows = _unwrap_nested_columns(pl.concat(batches, how="diagonal").rechunk(), matcher)
        return RawTable(
            reduce_probes(mark_non_data_rows(rows, matcher), matcher.unmapped_names),
            self.source_label,
            matcher.source_names,
            matcher.unmapped_names,
            matcher.column_mapping,
            self.files.name if self.files else "",
            self._part_names,
            matcher.is_sparse,
        )


def read_raw_batches(
    source: TableSource, schema: TableSchema, settings: ReadingSettings
) -> Iterator[RawTable]:
    """Return the batches of `TableReader.read_batches`."""
    return TableReader(source, schema, settings).read_batches()


def _list_frames(source: Any, source_label: str) -> dict[str, Any]:
    """Return the frames of `source` in order, by partition key or list index."""
    is_collection = isinstance(source, Mapping | list | tuple)
    items = (
        source.items()
        if isinstance(source, Mapping)
        else enumerate(source if is_collection else ())
    )
    frames = {str(key): frame for key, frame in items if frame is not None}
    if source is None or (is_collection and not frames):
        raise SourceError(f"{source_label} is missing, or has no materialised partition.")
    # A mapping may also hold columns, and a list rows.
    if not is_collection or not all(hasattr(type(frame), "columns") for frame in frames.values()):
        return {"": source}
    # A partition without rows often has no columns either.
    keys = [key for key, frame in frames.items() if getattr(frame, "shape", [1])[0]]
    return {key: frames[key] for key in sorted(keys or [*frames][:1], key=get_natural_sort_key)}


def _unwrap_nested_columns(batch: pl.DataFrame, matcher: HeaderMatcher) -> pl.DataFrame:
    """Replace structs and JSON by their values, in the columns that hold one scalar per row."""
    for key, source_name in matcher.source_names.items():
        name = key.partition(ALTERNATIVE_SEPARATOR)[0]
        if name == c.AMENITIES or name.startswith(EXTRA_PREFIX) or key not in batch.columns:
            continue
        fields = ID_FIELDS if name in (*ID_COLUMNS, c.HOST_ID) else VALUE_FIELDS
        scalars, unresolved_count = unwrap_scalars(batch[key], (get_name_key(name), *fields))
        if unresolved_count:
            message = (
                f"{matcher.source_label}: {source_name} is nested, with several values for {name}."
            )
            if key in (*matcher.schema.required_columns, "status", "cancelled"):
                raise SourceError(f"{message} Export the correct field as a separate column.")
            log.warning("%s Those values are read as null.", message)
        batch = batch.with_columns(scalars)
    return batch
