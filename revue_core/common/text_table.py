"""Format rows of text as aligned columns, for a terminal."""

import unicodedata
from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Format `rows`, including any header, as left-aligned columns separated by two spaces."""
    widths = [max(map(_measure_width, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = zip(row, widths, strict=True)
        padded = (cell + " " * (width - _measure_width(cell)) for cell, width in cells)
        lines.append("  ".join(padded).rstrip())
    return "\n".join(lines)


def _measure_width(text: str) -> int:
    """Return the terminal width: 0 for a combining mark, 2 for a wide character such as CJK."""
    spacing = (char for char in text if unicodedata.category(char) not in ("Mn", "Cf"))
    return sum(2 if unicodedata.east_asian_width(char) in ("W", "F") else 1 for char in spacing)
