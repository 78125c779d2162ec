"""Read a file of guest ids, as typed by hand or saved from a spreadsheet."""

import csv
import re
from pathlib import Path

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.data.columns import GUEST_ID
from revue_core.data.schema import REVIEWS_SCHEMA
from revue_core.ingest import identifiers
from revue_core.ingest.contract import SEPARATORS, get_name_key
from revue_core.ingest.decoding import read_small_text

GUEST_ID_ALIASES = next(spec.aliases for spec in REVIEWS_SCHEMA.columns if spec.name == GUEST_ID)
# In order of preference.
ID_COLUMN_KEYS = [
    get_name_key(name) for name in (GUEST_ID, *GUEST_ID_ALIASES, "guest", "customer", "user", "id")
]


def read_guest_ids(path: Path | str, as_text: bool = False, allow_empty: bool = False) -> list:
    """Read the distinct guest ids in a file, in order of first occurrence.

    Args:
        path: A file with one id per line below an optional header, or a table with a column
            such as `guest_id`. Blank lines and lines that start with `#` are skipped.
        as_text: Whether to return the ids as strings. If false, they must be integers.
        allow_empty: Whether a file with only a header or comments is valid.

    Raises:
        SourceError: If the file cannot be read, has no ids, or has a line without a valid id.
    """
    # With string ids, "#1042" is an id and not a comment.
    comment_pattern = re.compile(r"\s*#(\s|$)" if as_text else r"\s*#")
    text = read_small_text(Path(path))
    lines = {
        line_number: line
        for line_number, line in enumerate(text.splitlines(), start=1)
        if line.strip(SEPARATORS + ' "') and not comment_pattern.match(line)
    }
    fields = _extract_id_fields(lines, path, as_text)
    if not fields and allow_empty and text.strip():
        return []
    if not fields:
        raise SourceError(f"{path} holds no guest ids.")
    raw_ids = pl.Series("the guest id", list(fields.values()))
    identifiers.reject_rounded_ids(raw_ids, str(path))
    if as_text:
        ids = identifiers.parse_text_ids(raw_ids)
    else:
        # In a file of one column, 123,456 is more likely two ids than one.
        ids = identifiers.parse_integers(raw_ids.set(raw_ids.str.contains(r"\d[,\s]\d{3}"), None))
    if ids.has_nulls():
        line_number = list(fields)[ids.is_null().arg_true()[0]]
        expected = "one guest id" if as_text else "one guest id, an integer"
        raise SourceError(
            f"{path}, line {line_number}: expected {expected}. "
            "Use one id per line, or a table with a guest_id column."
        )
    return ids.unique(maintain_order=True).to_list()


def _extract_id_fields(lines: dict[int, str], path: Path | str, as_text: bool) -> dict[int, str]:
    """Return the field that should hold an id, by line number."""
    for line_number, line in lines.items():
        separator = max(SEPARATORS, key=line.count)
        header_keys = [get_name_key(name) for name in line.split(separator)]
        column_index = _find_id_column(header_keys, path)
        if column_index is not None:
            lines = {number: text for number, text in lines.items() if number > line_number}
            if len(header_keys) > 1:
                return _read_column(lines, separator, column_index, path)
            break
        is_data_line = re.search(r"\d", line) if as_text else re.match(r"\W*\d", line)
        if is_data_line:
            break
    fields = {number: line.strip(SEPARATORS + " ") for number, line in lines.items()}
    if as_text:
        # A line of several fields is not an id, so it becomes blank and is rejected.
        rows = {number: next(csv.reader([field[:10_000]])) for number, field in fields.items()}
        return {number: row[0] if len(row) == 1 else "" for number, row in rows.items()}
    # A first line without a digit is a header with an unrecognised name.
    first_line_number = next(iter(fields), None)
    if first_line_number is not None and not re.search(r"\d", fields[first_line_number]):
        del fields[first_line_number]
    return fields


def _find_id_column(header_keys: list[str], path: Path | str) -> int | None:
    """Return the index of the guest id column, or None if the line is not a header."""
    matched_keys = [key for key in ID_COLUMN_KEYS if key in header_keys]
    if not matched_keys:
        return None
    selected_key = matched_keys[0]
    # A bare `id` may be a row number, so any other id column makes it ambiguous.
    candidate_keys = header_keys if selected_key == "id" else matched_keys
    conflicting_keys = {key for key in candidate_keys if key.endswith("id")} - {selected_key, "id"}
    if conflicting_keys and selected_key != get_name_key(GUEST_ID):
        raise SourceError(f"{path} has several id columns. Rename the guests' column to guest_id.")
    return header_keys.index(selected_key)


def _read_column(
    lines: dict[int, str], separator: str, column_index: int, path: Path | str
) -> dict[int, str]:
    reader = csv.reader(lines.values(), delimiter=separator, strict=True, skipinitialspace=True)
    line_numbers = list(lines)
    fields = {}
    try:
        for row in reader:
            line_number = line_numbers[reader.line_num - 1]
            fields[line_number] = row[column_index] if column_index < len(row) else ""
    except csv.Error as error:
        raise SourceError(f"{path} is not a readable table: {error}.") from None
    return fields
