"""Match a requested amenity to its variants among the free-form names that hosts enter.

A name is a head noun with modifiers before it and qualifiers after it, as in "Shared outdoor
pool - heated". A variant has the same head noun and all the requested words, so "Pool table" is
not a variant of "Pool".
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

# Patterns and their canonical tokens. "{}" joins the matched words into one token, for compounds
# that must not match their last word: a baby bath is not a bath.
SYNONYMS = {
    r"a/?c|air ?con(?:ditioner|ditioning)?": "airconditioning",
    r"wi-? ?fi|wireless internet": "wifi",
    r"hdtv|television": "tv",
    r"fridge": "refrigerator",
    r"lift": "elevator",
    r"washing machine": "washer",
    r"cot": "crib",
    r"barbe[cq]ue": "bbq",
    r"swimming pool": "pool",
    r"hot tub|jacuzzi": "hottub",
    r"bath ?tub": "bathtub",
    r"(?:hair|blow)[ -]?dryer": "hairdryer",
    r"baby bath|waffle iron|outdoor (?:kitchen|shower)": "{}",
    r"(?:microwave|toaster|pizza) oven": "{}",
    r"(?:pool|ping pong|changing) table": "{}",
    r"(?:wine|beer) (?:fridge|refrigerator)": "{}",
}
# Longest first, so that "wine fridge" takes precedence over "fridge".
_SYNONYM_PATTERNS = sorted(SYNONYMS, key=len, reverse=True)
_SYNONYM_REGEX = re.compile("|".join(rf"\b({pattern})\b" for pattern in _SYNONYM_PATTERNS))
HYPERNYMS = {"garage": "parking", "carport": "parking", "grill": "bbq", "bathtub": "tub"}
# The word before a generic suffix is a head noun too, like "parking" in "parking space".
GENERIC_SUFFIXES = {
    "unit",
    "lot",
    "space",
    "access",
    "allowed",
    "available",
    "included",
    "provided",
}
_QUALIFIER_SEPARATOR = re.compile(r"\s[-–—]\s|[,(]|\s(?:on|off|in|at|for|upon)\s")
_COMPONENT_SEPARATOR = re.compile(r":|\swith\s")
_CONJUNCTION = re.compile(r"/|\s(?:or|and|&)\s")
_NEGATION = re.compile(r"\b(?:no|not|without)\s[\w ]+")


@dataclass(frozen=True)
class _ParsedName:
    head_nouns: frozenset[str]
    words: frozenset[str]


class AmenityMatcher:
    """Finds the variants of an amenity among `names`, a market's distinct amenity names."""

    def __init__(self, names: Iterable[str]):
        self._parsed_names = {name: _parse_name(name) for name in names}
        self._names_by_head_noun: dict[str, list[str]] = {}
        self._names_by_casefold: dict[str, list[str]] = {}
        for name, parsed_name in self._parsed_names.items():
            self._names_by_casefold.setdefault(name.casefold(), []).append(name)
            for head_noun in parsed_name.head_nouns:
                self._names_by_head_noun.setdefault(head_noun, []).append(name)

    def find_variants(self, requested_name: str) -> list[str]:
        """Return the names that are variants of `requested_name`, or equal it ignoring case."""
        query = _parse_name(requested_name, is_query=True)
        variants = [
            name
            for head_noun in query.head_nouns
            for name in self._names_by_head_noun.get(head_noun, ())
            if query.words <= self._parsed_names[name].words
        ]
        exact_matches = self._names_by_casefold.get(requested_name.strip().casefold(), [])
        return list(dict.fromkeys(variants + exact_matches))

    def iter_suggestions(self) -> Iterator[str]:
        """Yield the candidates for spelling correction: each name, and its head nouns."""
        for name, parsed_name in self._parsed_names.items():
            yield name
            for word in name.lower().split():
                if word in parsed_name.head_nouns:
                    yield word.capitalize()


def _parse_name(name: str, is_query: bool = False) -> _ParsedName:
    """Parse `name`. Unless `is_query`, add its components' head nouns, and their hypernyms."""
    text = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    # A negated phrase becomes one token, so that "no parking" does not match "parking".
    text = _NEGATION.sub(lambda negation: negation[0].replace(" ", "_"), text)
    text = _SYNONYM_REGEX.sub(_get_canonical_token, text)
    main_phrase, *components = _COMPONENT_SEPARATOR.split(text)
    head_nouns = _find_head_nouns(main_phrase)
    hypernyms: set[str] = set()
    if not is_query:
        for component in components:
            # "Coffee maker: drip coffee" must not match "coffee".
            head_nouns |= _find_head_nouns(component) - set(_split_singular_words(main_phrase))
        hypernyms = {HYPERNYMS[head_noun] for head_noun in head_nouns & HYPERNYMS.keys()}
    return _ParsedName(
        head_nouns=frozenset(head_nouns | hypernyms),
        words=frozenset({*_split_singular_words(text), *hypernyms}),
    )


def _find_head_nouns(text: str) -> set[str]:
    """Return the last word of each conjunct of `text`, ignoring qualifiers."""
    head_nouns = set()
    for conjunct in _CONJUNCTION.split(_QUALIFIER_SEPARATOR.split(text)[0]):
        for word in reversed(_split_singular_words(conjunct)):
            head_nouns.add(word)
            if word not in GENERIC_SUFFIXES:
                break
    return head_nouns


def _get_canonical_token(synonym: re.Match[str]) -> str:
    pattern = _SYNONYM_PATTERNS[(synonym.lastindex or 1) - 1]
    return SYNONYMS[pattern].format(synonym[0].replace(" ", ""))


def _split_singular_words(text: str) -> list[str]:
    """Return the words of `text` without a plural "s", so that "Bike" matches "Bikes"."""
    return [re.sub(r"(?<=\w[^s])s$", "", word) for word in re.findall(r"\w+", text)]
