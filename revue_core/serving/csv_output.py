"""Text and CSV output that is safe from formula injection and terminal escape sequences."""

import polars as pl
import polars.selectors as cs

# Control characters form terminal escape sequences. The others are line separators and
# bidirectional overrides, which break or reverse the rest of a line.
UNPRINTABLE_PATTERN = r"[\p{Cc}\u2028-\u202e\u2066-\u2069]"
# A spreadsheet evaluates a cell that starts with optional whitespace and an operator. If its
# list separator is not a comma, a semicolon, tab or line break can also start a cell.
FORMULA_PATTERN = r"(^|[;\t\r\n])([\s\p{Cc}\x22]*[=+\-@＝＋－＠])"
ESCAPED_FORMULA_PATTERN = FORMULA_PATTERN.replace(")(", ")'(")
SIGNED_INTEGER_PATTERN = r"^[+-][0-9]+$"
# Tokens, phone numbers and base64. Without brackets, quotes, `|` or `!`, none can call a function
# or refer to another file, and an apostrophe would break joins on the id.
SAFE_ID_PATTERN = r"^(?:[+\-@][\w.@\-]*|\+[0-9 \-]+|\+[A-Za-z0-9+/]{15,})={0,2}$"
ID_COLUMN_SUFFIX = "_id"


def to_plain_text(frame: pl.DataFrame, *, keep_ids: bool = False) -> pl.DataFrame:
    """Join lists of strings, and replace unprintable characters with spaces.

    With `keep_ids`, the id columns are left unchanged.
    """
    frame = frame.with_columns(pl.col(pl.List(pl.String)).list.join("; "))
    text_columns = cs.string() - cs.ends_with(ID_COLUMN_SUFFIX) if keep_ids else cs.string()
    return frame.with_columns(text_columns.str.replace_all(UNPRINTABLE_PATTERN, " "))


def to_csv(frame: pl.DataFrame, header: bool) -> bytes:
    """Return UTF-8 CSV, with an apostrophe before text that a spreadsheet would evaluate.

    Ids keep their unprintable characters, since joins and erasure need the exact id.
    """
    frame = to_plain_text(frame, keep_ids=True)
    columns = [_escape_formulas(name) for name, dtype in frame.schema.items() if dtype == pl.String]
    return frame.with_columns(columns).write_csv(include_header=header).encode()


def unescape_formulas(cells: pl.Series) -> pl.Series:
    """Remove the apostrophe before each formula, even in ids that match `SAFE_ID_PATTERN`."""
    return cells.str.replace_all(ESCAPED_FORMULA_PATTERN, "${1}${2}")


def _escape_formulas(column_name: str) -> pl.Expr:
    text = pl.col(column_name)
    is_id = column_name.endswith(ID_COLUMN_SUFFIX)
    is_safe = text.str.contains(SAFE_ID_PATTERN if is_id else SIGNED_INTEGER_PATTERN)
    return pl.when(is_safe).then(text).otherwise(text.str.replace_all(FORMULA_PATTERN, "${1}'${2}"))
