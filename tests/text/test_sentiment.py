import shutil

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    RobertaConfig,
    RobertaForSequenceClassification,
    pipeline,
)

from revue_core.common.errors import SettingsError
from revue_core.text import sentiment
from revue_core.text.cache import CacheStats
from revue_core.text.clean import clean_reviews
from revue_core.text.sentiment import score_reviews
from revue_core.text.settings import CleaningSettings, SentimentSettings
from tests.text.sample_frames import build_reviews, generate_texts, get_review_date


def compute_reference_stars(model, texts):
    """Return the expected stars from transformers' pipeline. Labels sort from worst to best."""
    predictions = pipeline("text-classification", model, device="cpu")(texts, top_k=None)
    probabilities = [
        [entry["score"] for entry in sorted(prediction, key=lambda entry: entry["label"])]
        for prediction in predictions
    ]
    return np.array(probabilities) @ np.arange(1, 6)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("sentiment")


@pytest.mark.slow
def test_default_model_matches_transformers():
    texts = [
        "wonderful flat and a very kind host",
        "dirty noisy and the host never answered",
        "appartement correct mais un peu bruyant",
        "alles war perfekt wir kommen wieder",
    ]
    settings = SentimentSettings(mode="exact")
    stars = score_reviews(build_reviews(texts), settings).rows["stars"].to_numpy()
    assert np.abs(stars - compute_reference_stars(settings.model, texts)).mean() < 0.05
    assert stars[1] < 2 < stars[2] < 4 < stars[0]


def test_fp32_batches_match_transformers(sentiment_settings):
    texts = generate_texts(40)
    settings = sentiment_settings.model_copy(update={"precision": "fp32"})
    stars = score_reviews(build_reviews(texts), settings).rows["stars"].to_numpy()
    assert stars == pytest.approx(compute_reference_stars(settings.model, texts), abs=1e-4)


@pytest.mark.parametrize("texts", [[], [None], ["a fine stay", None, "a fine stay"]])
def test_small_market_is_scored_without_a_student(sentiment_settings, cache, texts):
    result = score_reviews(build_reviews(texts), sentiment_settings, cache=cache)
    assert result.rows["scored_by"].to_list() == ["model" if text else None for text in texts]
    assert result.rows["stars"].is_null().to_list() == [text is None for text in texts]
    assert result.rows.schema["stars"] == pl.Float32
    assert result.student_correlation is None
    assert result.held_out_count == 0


def test_guest_stars_and_other_columns_are_preserved(sentiment_settings, cache):
    raw = build_reviews(["a fine stay", "a very dirty room", None], "comments").with_columns(
        stars=pl.Series([1.5, None, 4]), party_size=2, guest_id=pl.lit("a-1")
    )
    cleaned = clean_reviews(raw, CleaningSettings()).rows
    cache_stats = CacheStats()
    scored = score_reviews(cleaned, sentiment_settings, cache=cache, cache_stats=cache_stats).rows
    assert scored["scored_by"].to_list() == ["guest", "model", "guest"]
    assert scored["stars"].gather([0, 2]).to_list() == [1.5, 4]
    other_columns = ["guest_id", "party_size"]
    assert_frame_equal(scored.select(other_columns), raw.select(other_columns))
    assert cache_stats.miss_count + cache_stats.hit_count == 1


def test_no_model_is_loaded_if_all_reviews_have_stars(tmp_path):
    reviews = build_reviews(["a fine stay"]).with_columns(stars=4)
    settings = SentimentSettings(model=str(tmp_path / "missing"))
    assert score_reviews(reviews, settings).rows["stars"].to_list() == [4]


def test_student_stars_correlate_with_the_teacher(sentiment_settings, cache):
    reviews = build_reviews(generate_texts(1500))
    exact_settings = sentiment_settings.model_copy(update={"mode": "exact"})
    distilled = score_reviews(reviews, sentiment_settings, cache=cache)
    exact = score_reviews(reviews, exact_settings, cache=cache)

    is_sampled = distilled.rows["scored_by"] == "model"
    assert is_sampled.sum() == sentiment_settings.sample_size
    assert_frame_equal(distilled.rows.filter(is_sampled), exact.rows.filter(is_sampled))
    student_stars = distilled.rows.filter(~is_sampled)["stars"]
    teacher_stars = exact.rows.filter(~is_sampled)["stars"]
    assert np.corrcoef(student_stars, teacher_stars)[0, 1] > 0.7
    assert distilled.student_correlation > 0.7
    assert distilled.held_out_count == 80


@pytest.mark.parametrize("past_count", [0, 50, 200, 201, 700])
def test_future_reviews_do_not_leak_into_past_stars(sentiment_settings, cache, past_count):
    past_texts = generate_texts(past_count)
    fit_before = get_review_date(past_count)
    expected = score_reviews(build_reviews(past_texts), sentiment_settings, fit_before, cache).rows
    for future_texts in (generate_texts(400, seed=1), generate_texts(900, seed=2) + past_texts[:5]):
        reviews = build_reviews(past_texts + future_texts)
        actual = score_reviews(reviews, sentiment_settings, fit_before, cache).rows
        assert_frame_equal(actual.head(past_count), expected, check_exact=True)
        assert actual["stars"].is_between(1, 5).all()


@pytest.mark.parametrize(("target_correlation", "expected_sample_size"), [(-1, 100), (1, 200)])
def test_sample_grows_only_below_the_target_correlation(
    sentiment_settings, cache, monkeypatch, target_correlation, expected_sample_size
):
    monkeypatch.setattr(sentiment, "MIN_SAMPLE_SIZE", 100)
    monkeypatch.setattr(sentiment, "MAX_SAMPLE_SIZE", 200)
    monkeypatch.setattr(sentiment, "TARGET_STUDENT_CORRELATION", target_correlation)
    settings = sentiment_settings.model_copy(update={"sample_size": None})
    scored = score_reviews(build_reviews(generate_texts(400)), settings, cache=cache).rows
    assert (scored["scored_by"] == "model").sum() == expected_sample_size


def test_few_new_reviews_cause_few_teacher_cache_misses(sentiment_settings, tmp_path):
    reviews = build_reviews(generate_texts(1515))
    score_reviews(reviews.head(1500), sentiment_settings, cache=tmp_path)
    cache_stats = CacheStats()
    score_reviews(reviews, sentiment_settings, cache=tmp_path, cache_stats=cache_stats)
    assert cache_stats.miss_count < sentiment_settings.sample_size / 8


def test_large_market_reuses_its_student_across_runs(sentiment_settings, tmp_path):
    reviews = build_reviews(generate_texts(780))
    settings = sentiment_settings.model_copy(update={"sample_size": 40})
    first_run = score_reviews(reviews.head(760), settings, get_review_date(740), tmp_path).rows
    second_run = score_reviews(reviews, settings, get_review_date(760), tmp_path).rows
    assert_frame_equal(second_run.head(760), first_run, check_exact=True)
    # The second run computes only its 20 new texts.
    shard_sizes = [len(pl.read_parquet(path)) for path in tmp_path.glob("sentiment/*/shard-*")]
    assert 20 in shard_sizes


def test_model_without_a_classification_head_is_rejected(embedding_settings):
    settings = SentimentSettings(model=embedding_settings.model)
    with pytest.raises(SettingsError, match="not a trained classifier"):
        score_reviews(build_reviews(["a fine stay"]), settings)


def test_stars_are_invariant_to_label_order(sentiment_settings, tmp_path):
    reversed_path = shutil.copytree(sentiment_settings.model, tmp_path / "model")
    model = AutoModelForSequenceClassification.from_pretrained(reversed_path)
    for tensor in model.classifier.parameters():
        tensor.data = tensor.data.flip(0)
    model.config.id2label = {label_id: f"{5 - label_id} stars" for label_id in range(5)}
    model.save_pretrained(reversed_path)

    reviews = build_reviews(generate_texts(5))
    expected, actual = (
        score_reviews(reviews, SentimentSettings(model=str(path), precision="fp32")).rows
        for path in (sentiment_settings.model, reversed_path)
    )
    assert_frame_equal(actual, expected)


def test_truncation_accounts_for_roberta_position_offset(sentiment_settings, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(sentiment_settings.model, model_max_length=10**9)
    config = RobertaConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=34,
        hidden_size=12,
        intermediate_size=12,
        num_hidden_layers=1,
    )
    RobertaForSequenceClassification(config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    reviews = build_reviews(["long stay " * 99])
    scored = score_reviews(reviews, SentimentSettings(model=str(tmp_path))).rows
    assert scored["stars"].is_between(1, 5).all()
