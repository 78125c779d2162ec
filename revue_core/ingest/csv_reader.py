"""Read the selected columns of a CSV file as text, in batches.

Arrow parses the rows, but it lets a stray quote merge rows and reports no line numbers. So
unless every line of a chunk is a well-formed row, Polars first separates the malformed records.
"""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, pairwise, product
from typing import NamedTuple

import polars as pl
import pyarrow as pa
import pyarrow.csv

from revue_core.ingest.contract import (
    BROKEN_QUOTES,
    HEADER_SEARCH_LINES,
    LINE,
    NOT_DATA,
    REASON,
    SEPARATORS,
    TOTAL_PATTERN,
    WRONG_FIELD_COUNT,
    ColumnSelector,
)
from revue_core.ingest.decoding import create_decoding_error, read_utf8_blocks
from revue_core.ingest.settings import MIB, FileSettings
from revue_core.ingest.source_files import InputFile

PADDING_SAMPLE_RECORDS = 200
PREFETCH_CHUNKS = 3
# A row with one field too few has omitted its last field if its final value's shape is this many
# times as frequent in the second-last column as in the last.
MIN_OMISSION_ODDS = 5
MIN_SYSTEMATIC_OMISSIONS = 3
# A quoted field up to, and not including, its closing quote.
OPEN_QUOTED_FIELD = r'"(?:[^"]|"")*'
# Arrow ends a row at either CR or LF. The one that is not the file's line terminator is replaced
# during parsing by this Unicode noncharacter, which is reserved for internal use.
NEWLINE_PLACEHOLDER = "\ufdd0"
# An escaped quote that is valid in only one dialect: `\"` in Spark's, and `""` in the standard one.
BACKSLASH_ESCAPE_PATTERN = re.compile(rb'\\"(?:[^",;\t|\r\n]|"[,;\t|\r\n])')
DOUBLED_QUOTE_PATTERN = re.compile(rb'""(?:(?<=[^\\,;\t|\n]"")|(?<!\\"")[^,;\t|\r\n])')
RECORD = pl.col("record")


class _Header(NamedTuple):
    line_number: int
    names: list[str]
    separator: str
    has_space_after_separator: bool


def read_csv(
    path: InputFile, selector: ColumnSelector, settings: FileSettings
) -> Iterator[pl.DataFrame]:
    """Yield one row per record, with its first line number and, if it is malformed, a reason."""
    blocks = read_utf8_blocks(path, settings)
    first_block = next(blocks, b"").removeprefix(BOM_UTF8)
    has_cr_line_endings = bool(re.match(rb"[^\r\n]*+\r++[^\n]", first_block))
    blocks = chain([first_block], blocks)
    if has_cr_line_endings:
        placeholder = NEWLINE_PLACEHOLDER.encode()
        blocks = (block.replace(b"\n", placeholder).replace(b"\r", b"\n") for block in blocks)
    first_lines = next(blocks).split(b"\n", HEADER_SEARCH_LINES)
    header = _find_header(first_lines[:HEADER_SEARCH_LINES], selector)
    embedded_newline = "\n" if has_cr_line_endings else "\r"
    parser = _ChunkParser(header, selector.locate_columns(header.names, False), embedded_newline)
    body_blocks = chain([b"\n".join(first_lines[header.line_number :])], blocks)
    chunks = _convert_backslash_escapes(_split_at_line_ends(body_blocks, path, settings))

    line_number = header.line_number + 1
    partial_record = b""
    try:
        for chunk, fields, is_last in _parse_in_background(chunks, parser):
            _check_record_length(partial_record, path, settings)
            if partial_record:
                chunk = partial_record + chunk
                fields = parser.parse_if_well_formed(chunk)
            batch, line_count, partial_record = parser.parse(chunk, fields, line_number, is_last)
            line_number += line_count
            yield batch
    except UnicodeError:
        raise create_decoding_error(path) from None


def _split_at_line_ends(
    blocks: Iterator[bytes], path: InputFile, settings: FileSettings
) -> Iterator[tuple[bytes, bool]]:
    """Yield chunks of complete lines, each with a flag that marks the last chunk."""
    partial_line = b""
    for block, next_block in pairwise(chain(blocks, [b""])):
        _check_record_length(partial_line, path, settings)
        content = partial_line + block
        end = content.rfind(b"\n") + 1 if next_block else len(content)
        partial_line = content[end:]
        yield content[:end], not next_block


def _convert_backslash_escapes(
    chunks: Iterator[tuple[bytes, bool]],
) -> Iterator[tuple[bytes, bool]]:
    """Rewrite escaped quotes as doubled ones, if the first escape in the file is a backslash."""
    has_backslash_escapes = None
    for content, is_last in chunks:
        if has_backslash_escapes is None and b"\\" in content:
            if DOUBLED_QUOTE_PATTERN.search(content):
                has_backslash_escapes = False
            elif BACKSLASH_ESCAPE_PATTERN.search(content):
                has_backslash_escapes = True
        if has_backslash_escapes:
            content = b"\\".join(text.replace(b'\\"', b'""') for text in content.split(b"\\\\"))
        yield content, is_last


def _check_record_length(partial_record: bytes, path: InputFile, settings: FileSettings) -> None:
    """Enforce the field limit, allowing 4 bytes per character and 1 MiB for the other fields."""
    settings.check_field_length(path, (len(partial_record) - MIB) // 4)


def _parse_in_background(
    chunks: Iterator[tuple[bytes, bool]], parser: _ChunkParser
) -> Iterator[tuple[bytes, pl.DataFrame | None, bool]]:
    """Yield each chunk with the result of `parse_if_well_formed`, prefetched on a thread pool."""

    def parse_chunk(chunk: tuple[bytes, bool]) -> tuple[bytes, pl.DataFrame | None, bool]:
        content, is_last = chunk
        return content, parser.parse_if_well_formed(content), is_last

    with ThreadPoolExecutor(PREFETCH_CHUNKS) as executor:
        yield from executor.map(parse_chunk, chunks, buffersize=PREFETCH_CHUNKS)


def _find_header(first_lines: list[bytes], selector: ColumnSelector) -> _Header:
    """Return the candidate header with the most known names, breaking ties by name count."""
    candidates = [_Header(1, [""], ",", False)]
    for (line_number, content), separator in product(enumerate(first_lines, start=1), SEPARATORS):
        if separator != SEPARATORS[0] and separator.encode() not in content:
            continue
        line = content[:MIB].decode(errors="replace").rstrip().rstrip(separator)
        with suppress(csv.Error):
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            has_spaces = line.count(separator) == line.count(separator + " ")
            candidates.append(_Header(line_number, names, separator, has_spaces))
    return max(candidates, key=lambda header: selector.score_header(header.names))


class _ChunkParser:
    """Validates records against one file's separator and field count, and parses them."""

    def __init__(
        self, header: _Header, column_indices: dict[str, int], embedded_newline: str
    ) -> None:
        self._separator = header.separator
        self._field_count = len(header.names)
        self._has_space_after_separator = header.has_space_after_separator
        self._column_indices = column_indices
        self._embedded_newline = embedded_newline
        # The extra separators at the end of every row. None until the first rows are seen.
        self._padding: str | None = None

        separator = rf"\x{ord(header.separator):02x}"
        first_field = rf'(?:"[^"\s](?:[^"\n]|"")*"|[^"\s{separator}][^\r\n{separator}]*)'
        next_field = rf'{separator}(?:"(?:[^"\n]|"")*"|[^"\r\n{separator}][^\r\n{separator}]*|)'
        self._separator_pattern = separator
        self._field_pattern = rf'(?:{OPEN_QUOTED_FIELD}"|[^"\n{separator}][^\n{separator}]*|)'
        self._terminated_field_pattern = rf"(?:{self._field_pattern}{separator})"
        self._well_formed_lines_pattern = (
            rf"^(?:{first_field}(?:{next_field}){{{self._field_count - 1}}}\r?\n)+$"
        )

    def parse_if_well_formed(self, content: bytes) -> pl.DataFrame | None:
        """Return the fields of `content` if each line is a well-formed row, else None."""
        if self._has_space_after_separator:
            return None
        is_well_formed = _decode_chunk(content).str.contains(self._well_formed_lines_pattern).item()
        return self._parse_with_arrow(content) if is_well_formed else None

    def parse(
        self, content: bytes, fields: pl.DataFrame | None, first_line_number: int, is_last: bool
    ) -> tuple[pl.DataFrame, int, bytes]:
        """Parse a chunk, for which `parse_if_well_formed` returned `fields`.

        Returns:
            The batch, the number of lines consumed, and a last record that may continue in the
            next chunk.
        """
        if fields is not None and not self._padding:
            self._padding = ""
            line_numbers = pl.int_range(first_line_number, first_line_number + len(fields))
            batch = self._select_output(fields.with_columns(line_numbers.alias(LINE)))
            return batch, len(fields), b""

        text = _decode_chunk(content)
        if self._has_space_after_separator:
            spaces_pattern = rf'({OPEN_QUOTED_FIELD}")|({self._separator_pattern}) +'
            text = text.str.replace_all(spaces_pattern, "$1$2")
        record_pattern = rf"{self._terminated_field_pattern}*(?:{OPEN_QUOTED_FIELD})?[^\n]*\n?"
        records = text.str.extract_all(record_pattern).explode(empty_as_null=False)
        partial_record = b"" if is_last or records.is_empty() else records[-1].encode()
        if partial_record:
            records = records[:-1]
        line_counts = records.str.count_matches("\n", literal=True).cast(pl.Int64)
        start_lines = (line_counts.cum_sum() - line_counts + first_line_number).alias(LINE)
        rows = pl.DataFrame([start_lines, records.str.strip_chars_end("\r\n")])
        return self._validate_and_parse(rows), int(line_counts.sum()), partial_record

    def _validate_and_parse(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Parse `rows`. Drop a malformed row's fields, since any of them may hold personal data."""
        has_valid_quotes = RECORD.str.contains(
            rf"^{self._terminated_field_pattern}*{self._field_pattern}$"
        )
        # Two stray quotes merge all the rows between them into one well-formed record.
        multiline_rows = rows.filter(RECORD.str.contains("\n", literal=True))
        merged_rows = multiline_rows.filter(has_valid_quotes, self._contains_merged_rows())
        if len(merged_rows):
            other_rows = rows.join(merged_rows, on=LINE, how="anti")
            rows = pl.concat([other_rows, _explode_lines(merged_rows)])
        rows = rows.filter(RECORD.str.contains(rf'[^\s"{self._separator_pattern}]'))

        if self._padding is None and len(rows):
            self._padding = self._detect_padding(rows)
        padding = self._padding or ""
        padding_pattern = self._separator_pattern * len(padding)
        rows = rows.with_columns(is_valid=self._has_field_count(self._field_count, padding_pattern))
        valid_rows = self._parse_records(rows.filter("is_valid"), RECORD.str.strip_suffix(padding))
        malformed_rows = rows.filter(~pl.col("is_valid"))
        if malformed_rows.is_empty():
            return self._select_output(valid_rows)

        recovered_rows = self._recover_short_rows(malformed_rows, valid_rows)
        malformed_rows = malformed_rows.join(recovered_rows, on=LINE, how="anti")
        wrong_count_rows = malformed_rows.filter(has_valid_quotes)
        broken_quote_rows = _explode_lines(malformed_rows.filter(~has_valid_quotes))
        is_footer = RECORD.str.contains(
            rf'^[ "]*{TOTAL_PATTERN}[ :"]*($|{self._separator_pattern})'
        )
        wrong_count_reason = (
            pl.when(is_footer).then(pl.lit(NOT_DATA)).otherwise(pl.lit(WRONG_FIELD_COUNT))
        )
        batches = [
            self._select_output(pl.concat([valid_rows, recovered_rows])),
            wrong_count_rows.select(LINE, wrong_count_reason.alias(REASON)),
            broken_quote_rows.select(LINE, pl.lit(BROKEN_QUOTES).alias(REASON)),
        ]
        return pl.concat(batches, how="diagonal").sort(LINE)

    def _detect_padding(self, rows: pl.DataFrame) -> str:
        """Return the trailing separators that some exporters add to every row but the header."""
        field_counts = (RECORD + self._separator).str.count_matches(self._terminated_field_pattern)
        padded_counts = (
            pl.when(RECORD.str.ends_with(self._separator)).then(field_counts).otherwise(0)
        )
        modal_count = rows.head(PADDING_SAMPLE_RECORDS).select(padded_counts.mode().min()).item()
        return self._separator * (modal_count - self._field_count)

    def _has_field_count(self, field_count: int, suffix_pattern: str = "") -> pl.Expr:
        leading_fields = rf"{self._terminated_field_pattern}{{{field_count - 1}}}"
        return RECORD.str.contains(rf"^{leading_fields}{self._field_pattern}{suffix_pattern}$")

    def _contains_merged_rows(self) -> pl.Expr:
        """Test whether a record's first line and most later lines are separate rows.

        Such a line has a row's number of separators, and a field that is a date or a decimal.
        """
        line = pl.element()
        # In free text, a comma is followed by a space.
        without_punctuation = line.str.replace_all(self._separator + " ", "", literal=True)
        separator_count = without_punctuation.str.count_matches(self._separator, literal=True)
        numeric_field_pattern = (
            rf"(^|{self._separator_pattern})"
            r"(-?[0-9]+[-/.][0-9A-Z]|-?[0-9]+,[0-9]{4}|[0-9]{8})"
        )
        has_all_fields = separator_count >= self._field_count - 1
        is_row = has_all_fields & line.str.contains(numeric_field_pattern)
        line_flags = RECORD.str.split("\n").list.eval(is_row.filter(line.str.contains(r"\S")))
        return line_flags.list.first() & (line_flags.list.slice(1).list.mean() > 0.5)

    def _recover_short_rows(
        self, malformed_rows: pl.DataFrame, valid_rows: pl.DataFrame
    ) -> pl.DataFrame:
        """Parse the rows that lack only an empty last field, as Excel writes them.

        The last value of such a row has the shape of the second-last column. If any other field
        is missing, it has the shape of the last column.
        """
        short_rows = self._parse_records(
            malformed_rows.filter(self._has_field_count(self._field_count - 1)),
            RECORD + self._separator,
        )
        second_last_shape = _get_value_shape(pl.col(str(self._field_count - 2)))
        last_shape = _get_value_shape(pl.col(str(self._field_count - 1)))
        count_in_second_last, count_in_last = (
            second_last_shape.replace_strict(*valid_rows.group_by(shape).len(), default=0)
            for shape in (second_last_shape, last_shape)
        )
        is_omission = count_in_second_last > MIN_OMISSION_ODDS * count_in_last
        # An exporter omits the field from many rows, whereas corruption is rare and irregular.
        is_systematic = is_omission.sum() > pl.max_horizontal(
            pl.len() / 2, MIN_SYSTEMATIC_OMISSIONS
        )
        return short_rows.filter(is_omission, is_systematic | (count_in_last == 0))

    def _parse_records(self, rows: pl.DataFrame, record: pl.Expr) -> pl.DataFrame:
        text = (record + "\n").str.join().str.replace_all("\r", NEWLINE_PLACEHOLDER, literal=True)
        content = rows.select(text.cast(pl.Binary)).item()
        return self._parse_with_arrow(content).with_columns(rows[LINE])

    def _parse_with_arrow(self, content: bytes) -> pl.DataFrame:
        """Return the selected and the last two fields of well-formed rows, named by index."""
        names = [str(index) for index in range(self._field_count)]
        types = dict.fromkeys([*map(str, self._column_indices.values()), *names[-2:]], pa.string())
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content + b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(content) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(delimiter=self._separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types)),
        )
        fields = pl.DataFrame(table)
        if NEWLINE_PLACEHOLDER.encode() not in content:
            return fields
        return fields.select(
            pl.all().str.replace_all(NEWLINE_PLACEHOLDER, self._embedded_newline, literal=True)
        )

    def _select_output(self, fields: pl.DataFrame) -> pl.DataFrame:
        columns = (pl.col(str(index)).alias(name) for name, index in self._column_indices.items())
        return fields.select(LINE, pl.lit(None, pl.String).alias(REASON), *columns)


def _decode_chunk(content: bytes) -> pl.Series:
    """Return a series of one string, or raise `UnicodeError` if `content` is not valid UTF-8."""
    text = pl.Series("record", [content]).cast(pl.String, strict=False)
    if text.has_nulls():
        raise UnicodeError
    return text


def _explode_lines(rows: pl.DataFrame) -> pl.DataFrame:
    """Split multiline records into one record per line."""
    lines = rows.with_columns(RECORD.str.split("\n")).explode("record", empty_as_null=False)
    return lines.with_columns(
        pl.col(LINE) + pl.int_range(pl.len()).over(LINE), RECORD.str.strip_chars_end("\r")
    )


def _get_value_shape(value: pl.Expr) -> pl.Expr:
    """Return the first three character classes, such as `0-0` for `2024-01-02`."""
    return value.str.replace_all(r"\d+", "0").str.replace_all(r"\p{L}+", "a").str.head(3)
