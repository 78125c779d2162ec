import shutil

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from revue_core.text.clean import clean_reviews
from revue_core.text.language_detection import SENTIMENT_MODEL_LANGUAGES, is_in_languages
from revue_core.text.sentiment import score_reviews
from revue_core.text.settings import CleaningSettings, SentimentSettings
from tests.text.sample_frames import build_reviews, generate_texts, get_review_date

KOREAN_TEXT = "숙소가 정말 깨끗하고 좋았어요"
THAI_TEXT = "ห้องพักสะอาดมากและเจ้าของบ้านใจดี"
SWAHILI_TEXT = "nyumba ilikuwa safi sana na mwenyeji mkarimu"


def clean_comments(comments):
    raw = build_reviews(comments, "comments").drop("language")
    return clean_reviews(raw, CleaningSettings()).rows


@pytest.fixture(scope="module")
def english_settings(sentiment_settings, embedding_settings):
    """A sentiment model that supports only English, with a multilingual fallback."""
    update = {"languages": ("en",), "multilingual_model": embedding_settings.model}
    return sentiment_settings.model_copy(update=update)


def test_default_model_skips_unsupported_languages():
    reviews = clean_comments([KOREAN_TEXT, THAI_TEXT, SWAHILI_TEXT])
    scored_rows = score_reviews(reviews, SentimentSettings(multilingual_model=None)).rows
    assert scored_rows["stars"].to_list() == scored_rows["scored_by"].to_list() == [None] * 3


def test_texts_are_routed_to_models_by_language(english_settings, text_cache):
    english_comments = ["The flat was clean and quiet", "Nice quiet place"]
    reviews = clean_comments([*english_comments, KOREAN_TEXT, THAI_TEXT, SWAHILI_TEXT])
    assert reviews["language"][1] != "en"  # py3langid misclassifies this one.
    scored_rows = score_reviews(reviews, english_settings, cache=text_cache).rows
    assert scored_rows["scored_by"].to_list() == ["model"] * 2 + ["multilingual"] * 2 + [None]
    assert scored_rows["stars"].is_between(1, 5).to_list() == [True] * 4 + [None]


def test_word_frequencies_override_only_misdetected_languages():
    detected_by_text = {
        "a lovely stay": "so",
        "it s all fine": "ro",
        "un lugar muy cómodo": "gl",
        "tudo muito limpo e perfeito": "pt",
        "det var et dejligt sted": "da",
        SWAHILI_TEXT: "sw",
        "qwfp zxcv": None,
    }
    texts = pl.Series(list(detected_by_text))
    detected_languages = pl.Series(list(detected_by_text.values()))
    is_supported = is_in_languages(texts, detected_languages, SENTIMENT_MODEL_LANGUAGES)
    assert is_supported.to_list() == [True] * 3 + [False] * 4


def test_model_card_restricts_supported_languages(sentiment_settings, text_cache, tmp_path):
    model_path = shutil.copytree(sentiment_settings.model, tmp_path / "model")
    (model_path / "README.md").write_text("---\nlanguage: en\n---\n")
    reviews = clean_comments([KOREAN_TEXT])
    settings = SentimentSettings(model=str(model_path), multilingual_model=None)
    with_card = score_reviews(reviews, settings).rows
    without_card = score_reviews(reviews, sentiment_settings, cache=text_cache).rows
    assert with_card["stars"].to_list() == [None]
    assert without_card["stars"][0] >= 1


def test_multilingual_stars_correlate_with_the_sentiment_model(english_settings, text_cache):
    """The tiny models are character-level, so changing `language` simulates another language."""
    reviews = build_reviews(generate_texts(500))
    settings = english_settings.model_copy(update={"mode": "exact"})
    expected = score_reviews(reviews, settings, cache=text_cache).rows.tail(100)
    reviews = reviews.with_columns(language=pl.Series(["sw"] * 400 + ["ko"] * 100))
    settings = settings.model_copy(update={"languages": ("sw",)})
    actual = score_reviews(reviews, settings, cache=text_cache).rows.tail(100)
    assert set(actual["scored_by"]) == {"multilingual"}
    assert pl.select(pl.corr(actual["stars"], expected["stars"])).item() > 0.5


def test_multilingual_stars_are_unbiased_in_small_and_large_markets(english_settings, text_cache):
    settings = english_settings.model_copy(update={"mode": "exact"})
    texts = generate_texts(4200)
    expected = score_reviews(build_reviews(texts[:200]), settings, cache=text_cache).rows["stars"]
    settings = settings.model_copy(update={"languages": ("sw",)})
    for supported_count in (600, 4000):
        languages = pl.Series(["ko"] * 200 + ["sw"] * supported_count)
        reviews = build_reviews(texts[: len(languages)]).with_columns(language=languages)
        actual = score_reviews(reviews, settings, cache=text_cache).rows["stars"].head(200)
        assert actual.mean() == pytest.approx(expected.mean(), abs=0.15 * expected.std())


def test_future_reviews_do_not_leak_into_multilingual_stars(english_settings, text_cache):
    past_texts = ["очень чистая квартира", *generate_texts(30)]
    fit_before = get_review_date(len(past_texts))
    is_generated = pl.col("text").str.starts_with("the")
    language = pl.when(is_generated).then(pl.lit("en")).otherwise(pl.lit("ru"))

    def score_texts(texts):
        reviews = build_reviews(texts).with_columns(language=language)
        return score_reviews(reviews, english_settings, fit_before, text_cache).rows

    expected = score_texts(past_texts)
    with_future = score_texts(past_texts + generate_texts(300, seed=1))
    assert expected["scored_by"][0] == "multilingual"
    assert_frame_equal(with_future.head(len(past_texts)), expected, check_exact=True)
