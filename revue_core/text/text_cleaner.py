"""Clean one text: strip markup and addresses, normalise, detect the language, filter by quality."""

from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import regex
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from revue_core.text.normalisation import normalise_words, strip_markup
from revue_core.text.quality_filters import QualityFilters
from revue_core.text.settings import CleaningSettings

if TYPE_CHECKING:
    from spacy.tokenizer import Tokenizer

PLACEHOLDERS = {"", "n a", "na", "nan", "none", "null"}
LANGUAGE_SAMPLE_CHARACTERS = 100
NO_LANGUAGE_CODE = "zxx"
ENGLISH_MARKER_WORDS = {"and", "had", "our", "the", "this", "very", "was", "were", "with", "would"}

# A prefilter for spaCy, which alone would classify "clean.would" as a domain.
_ADDRESS_HINT_RE = regex.compile(r"@|\.(?:com?|net|org|info|io|[a-z]{2,4}/)\b")
_ASCII_CHUNK_RE = regex.compile(r"[!-~]+")


class CleanedText(NamedTuple):
    """A text and its language, or the reason why it was dropped."""

    text: str | None = None
    language: str | None = None
    drop_reason: str | None = None


class TextCleaner:
    """Cleans texts one at a time.

    Args:
        settings: The thresholds of the quality filters.
        is_name: Whether the texts are listing names. A name needs only one word, and skips
            language detection and the unigram filter.
    """

    def __init__(self, settings: CleaningSettings, is_name: bool = False) -> None:
        self._is_name = is_name
        if is_name:
            settings = settings.model_copy(update={"min_words": 1})
        self._filters = QualityFilters(settings)

    def clean_text(self, raw_text: str) -> CleanedText:
        text = strip_markup(raw_text)
        if _ADDRESS_HINT_RE.search(text):
            text = _ASCII_CHUNK_RE.sub(self._remove_addresses, text)
        text = normalise_words(text)
        if text in PLACEHOLDERS:
            return CleanedText(drop_reason="no_words")
        if violated_rule := self._filters.find_gopher_violation(text):
            return CleanedText(drop_reason=violated_rule)
        if self._is_name:
            return CleanedText(text)
        language = self._detect_language(text[:LANGUAGE_SAMPLE_CHARACTERS])
        if not self._filters.has_likely_words(text, language):
            return CleanedText(drop_reason="unlikely_words")
        return CleanedText(text, language)

    def _detect_language(self, text: str) -> str | None:
        # This fast path agrees with py3langid on most reviews, in a tenth of its time.
        if text.isascii() and len(ENGLISH_MARKER_WORDS.intersection(text.split())) >= 2:
            return "en"
        language, _ = _load_language_identifier().classify(text)
        return None if language == NO_LANGUAGE_CODE else language

    def _remove_addresses(self, chunk: regex.Match[str]) -> str:
        """Remove e-mail addresses and bare domains, and keep the words attached to them."""
        if not _ADDRESS_HINT_RE.search(chunk[0]):
            return chunk[0]
        tokens = _load_spacy_tokenizer()(chunk[0])
        return " ".join(token.text for token in tokens if not (token.like_url or token.like_email))


@cache
def _load_language_identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE)


@cache
def _load_spacy_tokenizer() -> Tokenizer:
    import spacy  # Imported lazily: it takes seconds, and few texts need it.

    return spacy.blank("xx").tokenizer
