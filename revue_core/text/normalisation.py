"""Normalise a raw text to lower-case words separated by single spaces."""

import html
import unicodedata

import polars as pl
import regex

# In scripts without spaces, a word is approximated as one character, or as up to three letters.
UNSPACED_WORD_PATTERN = (
    r"[\p{Han}\p{Hangul}]"
    r"|(?:[\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]\p{M}*){1,3}"
)

# The semicolon is required: `html.unescape` alone finds an entity in "fridge&microwave".
_ENTITY_RE = regex.compile(r"&#?\w{1,10};")
_TAG_RE = regex.compile(r"</?[a-zA-Z][^<>]*>")
_LINK_RE = regex.compile(r"(?:https?://|\bwww\.)[!-~]+", regex.IGNORECASE)
# Some snapshots put the scrape day's rating in each name, which would leak future reviews.
_RATING_RE = regex.compile(r"★\s?(?:\d(?:[.,]\d+)?|New)\s*(?=·|$)")
# Combining marks are part of a word: Thai and Hindi write their vowels with them.
_WORD_RE = regex.compile(r"[\p{L}\p{N}][\p{L}\p{N}\p{M}]*")
# `_WORD_RE` as a translation table, which is several times faster on ASCII-only texts.
_ASCII_MAP = {code: chr(code).lower() if _WORD_RE.match(chr(code)) else " " for code in range(128)}
# Variation selectors and keycaps are combining marks too, and a soft hyphen would split a word.
_INVISIBLE_RE = regex.compile("[\u00ad\u20e3\ufe0e\ufe0f]")
# Full-width and mathematical letters. NFKC on the whole text would decompose Thai vowels.
_STYLED_LETTERS_RE = regex.compile("[\uff00-\uffef\U0001d400-\U0001d7ff]+")


def strip_markup(text: str) -> str:
    """Remove HTML, links and ratings from `text`, and keep its case and punctuation."""
    # A substring check is many times faster than the regex, and most texts fail all of them.
    if "&" in text:
        text = _ENTITY_RE.sub(lambda entity: html.unescape(entity[0]), text)
    if "<" in text:
        text = _TAG_RE.sub(" ", text)
    if "://" in text or "w." in text or "W." in text:
        text = _LINK_RE.sub(" ", text)
    return _RATING_RE.sub(" ", text) if "★" in text else text


def normalise_words(text: str) -> str:
    """Return the words of `text` in lower case, joined by single spaces."""
    if text.isascii():
        return " ".join(text.translate(_ASCII_MAP).split())
    text = _STYLED_LETTERS_RE.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = unicodedata.normalize("NFC", _INVISIBLE_RE.sub("", text))
    return " ".join(_WORD_RE.findall(text.lower()))


def normalise_text(text: str) -> str:
    """Strip the markup of a raw `text`, and normalise its words."""
    return normalise_words(strip_markup(text))


def split_words(texts: pl.Series) -> pl.Series:
    """Split each normalised text into a list of words, also in scripts without spaces."""
    spaced_texts = texts.str.replace_all(f" ?({UNSPACED_WORD_PATTERN}) ?", " $1 ")
    return spaced_texts.str.replace_all("  ", " ", literal=True).str.strip_chars().str.split(" ")
