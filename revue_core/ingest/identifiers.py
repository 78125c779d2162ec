"""Parse a text column into ids: Int64 if they are integers, and otherwise strings."""

import polars as pl

from revue_core.common.errors import SourceError
from revue_core.ingest.values import NULL_ID_PATTERN, get_unparsed_values, is_blank, match_missing

SPREADSHEET_SIGNIFICANT_DIGITS = 15
# Above either limit, the non-integer values are a second id format and not corrupt ids.
MAX_DISTINCT_CORRUPT_IDS = 20
MAX_CORRUPT_ID_OCCURRENCES = 50
UUID_PATTERN = r"^[0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}$"
_INTEGER_PATTERN = (
    r"""^[\s='"]*(0|-?[1-9]\d*|[1-9]\d{0,2}(?:(?:[,\s'’]\d{3})+|(?:\.\d{3}){2,}))"""
    r"""(?:[.,](?:00?|0{4,}))?[\s"]*$"""
)


def parse_ids(column: pl.Series, max_corrupt_fraction: float) -> pl.Series:
    """Parse as Int64, with null for a few corrupt values, or else as String. `007` is a string."""
    integers = parse_integers(column)
    non_integers = get_unparsed_values(column, integers).str.strip_chars()
    occurrence_counts = non_integers.unique_counts()
    is_integer_column = (
        len(non_integers) <= min(integers.count(), max_corrupt_fraction * len(column))
        and len(occurrence_counts) <= MAX_DISTINCT_CORRUPT_IDS
        and (occurrence_counts <= MAX_CORRUPT_ID_OCCURRENCES).all()
        and not non_integers.str.contains(r"^0\d+$").any()
    )
    return integers if is_integer_column else parse_text_ids(column)


def parse_foreign_keys(column: pl.Series, primary_keys: pl.Series) -> pl.Series:
    """Parse ids that refer to `primary_keys`, with the same dtype."""
    if primary_keys.dtype != pl.String:
        return parse_integers(column)
    parsed_ids = parse_text_ids(column)
    unmatched_ids = parsed_ids.filter(~parsed_ids.is_in(primary_keys.implode())).unique()
    # Another dtype formats the same id differently: as 17.0, or a UUID in upper case.
    if len(unmatched_ids):
        targets = primary_keys.filter(_normalise_ids(primary_keys).is_unique())
    else:
        targets = primary_keys.clear()
    matches = _normalise_ids(unmatched_ids).replace_strict(
        _normalise_ids(targets), targets, default=None, return_dtype=pl.String
    )
    return parsed_ids.replace(unmatched_ids, matches.cast(pl.String).fill_null(unmatched_ids))


def _normalise_ids(column: pl.Series) -> pl.Series:
    ids = column.str.replace(r"^(-?\d+)\.0+$", "$1")
    return ids.str.to_lowercase().zip_with(ids.str.contains(UUID_PATTERN), ids)


def parse_text_ids(column: pl.Series) -> pl.Series:
    """Strip whitespace from each id, and replace a null marker such as `NULL` with null."""
    return column.set(match_missing(column, NULL_ID_PATTERN), None).str.strip_chars()


def parse_integers(column: pl.Series) -> pl.Series:
    """Parse integers, including `123.0` and `1,234`, without a lossy conversion to float."""
    integers = column.cast(pl.Int64, strict=False)
    if integers.cast(pl.String).equals(column):
        return integers
    # A single `17.000` may be seventeen thousand, but a `.000` on all values is a decimal part.
    if (column.str.ends_with(".000") | is_blank(column)).all():
        column = column.str.strip_suffix(".000")
    digits = column.str.extract(_INTEGER_PATTERN).str.replace_all(r"[,.\s'’]", "")
    return digits.cast(pl.Int64, strict=False)


def is_rounded_id(column: pl.Series) -> pl.Series:
    """Return whether a spreadsheet rounded each id, to scientific notation or trailing zeros."""
    is_rounded = column.str.contains(r"^\s*\d+([.,]\d+[eE]\+?|[eE]\+)\d+\s*$")
    # In a column of hexadecimal hashes, 1e45 is a hash.
    if not column.str.contains("[a-df-zA-DF-Z]").any():
        is_rounded |= column.str.contains(r"^\s*\d[eE]\d\d\s*$")
    is_long = column.str.contains(rf"^\s*\d{{{SPREADSHEET_SIGNIFICANT_DIGITS + 2},19}}\b")
    is_zero_filled = column.str.contains(rf"^\s*\d{{{SPREADSHEET_SIGNIFICANT_DIGITS}}}0{{1,4}}\b")
    # One long id may end in zeros by chance, but not all of three or more.
    if is_zero_filled.filter(is_long).all() and column.filter(is_long).n_unique() > 2:
        is_rounded |= is_zero_filled
    return is_rounded.fill_null(False)


def reject_rounded_ids(column: pl.Series, source_label: str) -> None:
    """Raise if any id is rounded, since rounding merges different listings or guests."""
    if column.cast(pl.Int64, strict=False).count() == column.count():
        column = column.filter(column.str.len_bytes() > SPREADSHEET_SIGNIFICANT_DIGITS)
    distinct_ids = column.unique(maintain_order=True)
    rounded_ids = distinct_ids.filter(is_rounded_id(distinct_ids))
    if len(rounded_ids):
        raise SourceError(
            f"{source_label}: {column.name} has values such as {rounded_ids[0].strip()}, "
            "which a spreadsheet such as Excel has rounded, so the true ids are lost. "
            "Use the original file, or import the ids as text."
        )
