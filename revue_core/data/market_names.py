"""Normalise the values of a `market` column, so that a market's variants map to one name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

import polars as pl

# Letters that Unicode does not decompose into a base letter and an accent.
BASE_LETTERS = str.maketrans({"ł": "l", "ø": "o", "đ": "d", "ı": "i", "æ": "ae", "œ": "oe"})


def format_market_name(value: str) -> str:
    """Replace the spaces and punctuation in `value` by hyphens."""
    return re.sub(r"[^\w-]+", "-", unicodedata.normalize("NFC", value)).strip("-_")[:60]


def get_market_key(value: str) -> str:
    """Return a key that ignores case, spacing, punctuation and accents."""
    letters = unicodedata.normalize("NFKD", format_market_name(value)).casefold()
    letters = re.sub(r"[\u0300-\u036f]", "", letters).translate(BASE_LETTERS)
    # Keep a separator between digits, to distinguish "1-12" from "11-2".
    return re.sub(r"(?<!\d)-|-(?!\d)", "", re.sub(r"[-_]+", "-", letters))


def is_in_market(column: pl.Series, market: str) -> pl.Series:
    """Return whether each value of `column` is a variant of `market`."""
    market_key = get_market_key(market)
    variants = [name for name in column.drop_nulls().unique() if get_market_key(name) == market_key]
    return column.is_in(pl.Series(variants, dtype=pl.String).implode()).fill_null(False)


def select_market_names(values: Iterable[str]) -> list[str]:
    """Return each market's most frequent variant, sorted. In a tie, mixed case is preferred."""
    counts = Counter[str]()
    for value, count in Counter(values).items():
        counts[format_market_name(value)] += count
    del counts[""]
    ranked_names = sorted(
        counts, key=lambda name: (-counts[name], name.isupper() or name.islower(), name)
    )
    names_by_key: dict[str, str] = {}
    for name in ranked_names:
        names_by_key.setdefault(get_market_key(name), name)
    return sorted(names_by_key.values())
