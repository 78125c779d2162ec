"""datatrove's Gopher and unigram filters, adapted to languages other than English."""

import regex
import wordfreq
from datatrove.data import Document
from datatrove.pipeline.filters import GopherQualityFilter, UnigramLogProbFilter
from datatrove.utils.word_tokenizers import WordTokenizer

from revue_core.text.normalisation import UNSPACED_WORD_PATTERN
from revue_core.text.settings import CleaningSettings

_UNSPACED_WORD_RE = regex.compile(UNSPACED_WORD_PATTERN)


class QualityFilters:
    """Checks normalised texts against the thresholds of `settings`."""

    def __init__(self, settings: CleaningSettings) -> None:
        self._min_log_probability = settings.min_word_log_probability
        self._wordfreq_languages = wordfreq.available_languages("small")
        self._unigram_filters: dict[str, _WordfreqUnigramFilter] = {}
        self._gopher_filter = _build_gopher_filter(settings, settings.min_alphabetic_share)
        # The alphabetic-fraction rule is slow, and a text of only letters always passes it.
        self._letters_only_gopher_filter = _build_gopher_filter(settings, None)

    def find_gopher_violation(self, text: str) -> str | None:
        """Return the name of the Gopher rule that `text` violates, if any."""
        is_letters_only = text.replace(" ", "").isalpha()
        gopher_filter = self._letters_only_gopher_filter if is_letters_only else self._gopher_filter
        result = gopher_filter.filter(Document(text, id=""))
        return None if result is True else result[1]

    def has_likely_words(self, text: str, language: str | None) -> bool:
        """Return whether `text` passes the unigram filter, or is in an unsupported language."""
        # English first, because short English texts are often detected as another language.
        if _has_unspaced_script(text) or self._is_likely_in_language(text, "en"):
            return True
        if language is None:
            return False
        if language not in self._wordfreq_languages:
            return True
        return self._is_likely_in_language(text, language)

    def _is_likely_in_language(self, text: str, language: str) -> bool:
        if language not in self._unigram_filters:
            unigram_filter = _WordfreqUnigramFilter(self._min_log_probability, language)
            self._unigram_filters[language] = unigram_filter
        return self._unigram_filters[language].filter(Document(text, id=""))


def _build_gopher_filter(
    settings: CleaningSettings, min_alphabetic_fraction: float | None
) -> GopherQualityFilter:
    return GopherQualityFilter(
        min_doc_words=settings.min_words,
        max_doc_words=settings.max_words,
        max_avg_word_length=settings.max_mean_word_length,
        # Despite its name, this is the minimum fraction of words that contain a letter.
        max_non_alpha_words_ratio=min_alphabetic_fraction,
        # The remaining rules are tuned for English web pages, and would drop other languages.
        min_avg_word_length=None,
        max_symbol_word_ratio=None,
        max_bullet_lines_ratio=None,
        max_ellipsis_lines_ratio=None,
        min_stop_words=None,
        language=_TOKENIZER,
    )


def _has_unspaced_script(text: str) -> bool:
    return not text.isascii() and _UNSPACED_WORD_RE.search(text) is not None


class _WhitespaceTokenizer(WordTokenizer):
    """Replaces datatrove's spaCy tokenizer, which runs once per filter and dominates its time."""

    def word_tokenize(self, text: str) -> list[str]:
        if _has_unspaced_script(text):
            text = _UNSPACED_WORD_RE.sub(r" \g<0> ", text)
        return text.split()

    def sent_tokenize(self, text: str) -> list[str]:
        return [text]

    def span_tokenize(self, text: str) -> list[tuple[int, int]]:
        return [(0, len(text))]


_TOKENIZER = _WhitespaceTokenizer()


class _WordfreqUnigramFilter(UnigramLogProbFilter):
    """Reads any language's frequencies from wordfreq. The base class downloads English ones."""

    def __init__(self, min_log_probability: float, language: str) -> None:
        self._wordfreq_language = language
        super().__init__(min_log_probability, language=_TOKENIZER)

    def get_frequencies(self) -> dict[str, float]:
        return wordfreq.get_frequency_dict(self._wordfreq_language, "small")
