"""The languages that the text models support, and whether a text is in one of them."""

import math
from collections.abc import Collection
from pathlib import Path

import polars as pl

from revue_core.text.settings import SENTIMENT_MODEL, SentimentSettings

SENTIMENT_MODEL_LANGUAGES = ("de", "en", "es", "fr", "it", "nl")
# The model card's 49 languages, then py3langid's codes for their varieties, such as `arz`.
MULTILINGUAL_MODEL_LANGUAGES = frozenset(
    "ar bg ca cs da de el en es et fa fi fr gl gu he hi hr hu hy id it ja ka ko ku lt lv mk mn mr "  # noqa: SIM905
    "ms my no pl pt ro ru sk sl sq sr sv th tr uk ur vi zh nl ary arz bs nn wuu yue".split()
)
MAX_SCORED_WORDS = 20
UNKNOWN_WORD_LOG_FREQUENCY = math.log(1e-8)
# The mean log frequency of a text's words is about -7 in its own language, and -15 in another.
MIN_LOG_FREQUENCY = -12.0
# Lower, because a listing's text may be only a name, whose words are rare in any language.
MIN_LISTING_LOG_FREQUENCY = -13.5
MIN_ASCII_FRACTION = 0.8
LANGUAGES_CONFUSABLE_WITH_ENGLISH = ("de", "es", "fr", "it", "nl", "pt")


def get_supported_languages(settings: SentimentSettings) -> Collection[str] | None:
    """Return the sentiment model's languages from `settings` or its model card, or else None."""
    if settings.languages is not None:
        return settings.languages
    if settings.model == SENTIMENT_MODEL:
        return SENTIMENT_MODEL_LANGUAGES
    model_path = Path(settings.model)
    card_path = model_path / "README.md"
    if model_path.is_dir() and not card_path.is_file():
        return None

    from huggingface_hub import ModelCard

    try:
        card = ModelCard.load(card_path if model_path.is_dir() else settings.model)
    except Exception:  # No model card. A missing model is reported when it is loaded.
        return None
    language_tags = card.data.get("language") or []
    if isinstance(language_tags, str):
        language_tags = [language_tags]
    codes = (str(tag).partition("-")[0] for tag in language_tags)
    return {code for code in codes if len(code) == 2} or None


def is_in_languages(
    texts: pl.Series, detected_languages: pl.Series, languages: Collection[str]
) -> pl.Series:
    """Return whether each cleaned text is in one of `languages`.

    py3langid misclassifies many short English texts as Latin or Zulu. So a detected language
    outside `languages` is overruled if the text's words are more frequent in one of `languages`.
    """
    mask = detected_languages.is_in(list(languages)).fill_null(False)
    candidates = pl.DataFrame({"text": texts, "detected": detected_languages}).with_row_index()
    candidates = candidates.filter(~mask)
    if candidates.is_empty() or not languages:
        return mask
    best_score = pl.max_horizontal(
        _compute_mean_log_frequency(candidates["text"], language) for language in languages
    )
    candidates = candidates.with_columns(best_score=best_score).filter(
        pl.col("best_score") > MIN_LOG_FREQUENCY
    )
    for (detected_language,), group in candidates.group_by("detected"):
        detected_score = _compute_mean_log_frequency(group["text"], detected_language)
        is_misclassified = group["best_score"] > detected_score
        mask.scatter(group["index"].filter(is_misclassified), True)
    return mask


def is_english(texts: pl.Series) -> pl.Series:
    """Return whether each cleaned text is English, by ASCII fraction and word frequencies."""
    english_score = _compute_mean_log_frequency(texts, "en")
    best_other_score = pl.max_horizontal(
        _compute_mean_log_frequency(texts, language)
        for language in LANGUAGES_CONFUSABLE_WITH_ENGLISH
    )
    ascii_fraction = texts.str.count_matches("[ -~]") / texts.str.len_chars()
    return pl.select(
        (ascii_fraction > MIN_ASCII_FRACTION)
        & (english_score > best_other_score)
        & (english_score > MIN_LISTING_LOG_FREQUENCY)
    ).to_series()


def _compute_mean_log_frequency(texts: pl.Series, language: str | None) -> pl.Series:
    """Return the mean log frequency in `language` of each text's first `MAX_SCORED_WORDS` words."""
    import wordfreq

    has_table = language in wordfreq.available_languages("small")
    frequencies = wordfreq.get_frequency_dict(language, "small") if has_table else {"": 1.0}
    log_frequency = pl.element().replace_strict(
        pl.Series(list(frequencies)),
        pl.Series(list(frequencies.values())).log(),
        default=UNKNOWN_WORD_LOG_FREQUENCY,
    )
    return texts.str.split(" ").list.head(MAX_SCORED_WORDS).list.eval(log_frequency).list.mean()
