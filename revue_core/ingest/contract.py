"""The input and the output columns that all table readers share."""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

SEPARATORS = ",;\t|"
# Readers add two columns to each batch: the row's first line number, and its rejection reason.
LINE = "line"
REASON = "reason"
BROKEN_QUOTES = "broken quoting"
WRONG_FIELD_COUNT = "wrong number of fields"
INVALID_JSON = "not a JSON object"
NOT_DATA = "total, repeated header, payout or page view"
# The label of a report's totals row, or the row count that a database client prints.
TOTAL_PATTERN = (
    r"(?i:(?:grand |sub-?)?total(?:s|e|es|t)?(?: g[eé]n[eé]ral| geral)?|sum(?:me|a)?|totaal"
    r"|gesamt(?:summe|ergebnis)?|\(\d+ rows?(?: affected)?\))"
)
HEADER_SEARCH_LINES = 30
# Prefix of a column that is read only for pattern matching. It is skipped unless it holds strings.
PROBE_PREFIX = "probe:"


class ColumnSelector(NamedTuple):
    """Selects the columns to read. Readers return no other column of the source."""

    known_name_keys: Collection[str]
    """The `get_name_key` of column names that distinguish the header from a title above it."""
    locate_columns: Callable[[list[str], bool], dict[str, int]]
    """Maps a header to the index of each selected column, by output name. The second argument is
    whether the format may omit a column whose values are all null, as JSON does."""

    def score_header(self, names: list[str]) -> tuple[int, int]:
        """Return the number of known names in a candidate header, and of all its names."""
        keys = {get_name_key(name[:100]) for name in names if not re.match(r"\W*\d", name)}
        return len(keys.intersection(self.known_name_keys)), len(keys)


def get_name_key(name: str) -> str:
    """Normalise a column name, so that `Listing ID`, `listingId` and `listing_id` are equal."""
    return "".join(filter(str.isalnum, name.casefold()))
