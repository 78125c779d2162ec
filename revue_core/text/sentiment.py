"""Predict the stars of each review from its text."""

import datetime as dt
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from revue_core.common.logs import log
from revue_core.data.columns import DATE, STARS
from revue_core.text.cache import SENTIMENT_STAGE, CacheStats, hash_texts
from revue_core.text.distillation.active_learning import DistillationResult, Teacher, distil_scores
from revue_core.text.distillation.multilingual_teacher import fit_multilingual_teacher
from revue_core.text.language_detection import (
    MULTILINGUAL_MODEL_LANGUAGES,
    get_supported_languages,
    is_in_languages,
)
from revue_core.text.runtime.cached_model import open_cached_model
from revue_core.text.settings import (
    LOCAL_SCORING,
    EmbeddingSettings,
    ScoringSettings,
    SentimentSettings,
)

# The initial teacher sample size is the text count divided by this.
SAMPLING_INTERVAL = 50
MIN_SAMPLE_SIZE = 1_400
MAX_SAMPLE_SIZE = 4_000
TARGET_STUDENT_CORRELATION = 0.8
# Larger, because the multilingual teacher is faster and its sample covers many languages.
MULTILINGUAL_SAMPLE_SIZE = 20_000


@dataclass(frozen=True)
class SentimentResult:
    """Reviews with their stars, and the student's validation result."""

    rows: pl.DataFrame = field(repr=False)
    """The reviews, with `stars` and `scored_by` ("guest", "model", "multilingual" or "student").
    Both are null for a review without text, or in an unsupported language."""
    student_correlation: float | None
    """Pearson's r between student and teacher on held-out texts, or None without a student."""
    held_out_count: int


def score_reviews(
    reviews: pl.DataFrame,
    settings: SentimentSettings,
    fit_before: dt.date | None = None,
    cache: Path | None = None,
    scoring: ScoringSettings = LOCAL_SCORING,
    cache_stats: CacheStats | None = None,
) -> SentimentResult:
    """Replace each review's `text` with `stars`, from 1 to 5, and `scored_by`.

    Args:
        reviews: The rows that `clean_reviews` returns. A review that already has `stars` keeps
            them, and other columns pass through.
        settings: The sentiment model, and whether it is distilled.
        fit_before: The cutoff against data leakage: no review dated on or after it affects the
            stars of a review before it. None fits on all reviews.
        cache: The text cache's root directory, or None to cache nothing.
        scoring: The worker count, or the Dask scheduler's address.
        cache_stats: If given, accumulates the cache's hits and misses.

    Raises:
        SettingsError: A model cannot be loaded.
    """
    if STARS not in reviews.columns:
        reviews = reviews.with_columns(pl.lit(None).alias(STARS))
    guest_stars = pl.col(STARS).cast(pl.Float32)
    needs_score = guest_stars.is_null()
    review_texts = reviews.select(DATE, "language", text=pl.when(needs_score).then("text"))
    review_texts = review_texts.with_columns(hash_texts(review_texts["text"]))
    distinct_texts = _deduplicate_texts(review_texts, fit_before or dt.date.max)

    results = _score_texts(distinct_texts, settings, cache, scoring, cache_stats)
    scores = pl.concat(result.texts.select("key", "stars", "scored_by") for result in results)
    review_scores = review_texts.select("key").join(scores, "key", "left", maintain_order="left")
    rows = reviews.drop("text").with_columns(
        guest_stars.fill_null(review_scores["stars"]),
        scored_by=pl.when(needs_score).then(review_scores["scored_by"]).otherwise(pl.lit("guest")),
    )

    validated_results = [result for result in results if result.held_out_count]
    if not validated_results:
        return SentimentResult(rows, student_correlation=None, held_out_count=0)
    worst_result = min(validated_results, key=lambda result: result.student_correlation or 0)
    return SentimentResult(rows, worst_result.student_correlation, worst_result.held_out_count)


def _deduplicate_texts(review_texts: pl.DataFrame, cutoff: dt.date) -> pl.DataFrame:
    """Return the distinct texts in sampling order: by time bucket, then by hash.

    The buckets are the years before that of `cutoff`, the rest before `cutoff`, and the future.
    A large market's sample then comes from the first bucket, so its student and the student's
    cached stars stay the same between daily runs.
    """
    # Group and sort only keys and row indices, which is several times faster than with texts.
    distinct_keys = (
        review_texts.select("key", DATE, row=pl.int_range(pl.len(), dtype=pl.UInt32))
        .filter(review_texts["text"].is_not_null())
        .group_by("key")
        .agg(pl.col(DATE, "row").min())
        .sort("key")
        .with_columns(
            is_future=pl.col(DATE) >= cutoff,
            is_recent=pl.col(DATE) >= pl.lit(cutoff).dt.truncate("1y"),
        )
        .sort(pl.sum_horizontal("is_future", "is_recent"), maintain_order=True)
    )
    texts = review_texts.select("text", "language")[distinct_keys["row"]]
    return distinct_keys.drop(DATE, "row").hstack(texts)


def _split_by_language(
    texts: pl.DataFrame, settings: SentimentSettings
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the texts for the sentiment model, and those for the multilingual model."""
    languages = get_supported_languages(settings) if len(texts) else None
    if languages is None:
        return texts, texts.clear()
    is_supported = is_in_languages(texts["text"], texts["language"], languages)
    fallback_languages = list(MULTILINGUAL_MODEL_LANGUAGES) if settings.multilingual_model else []
    supported_texts = texts.filter(is_supported)
    fallback_texts = texts.filter(~is_supported & pl.col("language").is_in(fallback_languages))
    if unscored_count := len(texts) - len(supported_texts) - len(fallback_texts):
        log.info("%d texts are unscored, since no model supports their language", unscored_count)
    return supported_texts, fallback_texts


def _distil_with_adaptive_sample(
    texts: pl.DataFrame, settings: SentimentSettings, teacher: Teacher, cache: Path | None
) -> DistillationResult:
    """Grow the sample until `TARGET_STUDENT_CORRELATION`, unless `settings` fix its size."""
    fixed_sample_size = len(texts) if settings.mode == "exact" else settings.sample_size
    if fixed_sample_size:
        return distil_scores(texts, fixed_sample_size, teacher, cache)
    old_text_count = len(texts.filter(~pl.col("is_recent")))
    sample_size = max(old_text_count // SAMPLING_INTERVAL, MIN_SAMPLE_SIZE)
    while True:
        result = distil_scores(texts, min(sample_size, MAX_SAMPLE_SIZE), teacher, cache)
        correlation = result.student_correlation or 1
        if sample_size >= MAX_SAMPLE_SIZE or correlation >= TARGET_STUDENT_CORRELATION:
            return result
        sample_size += sample_size // 2


def _score_texts(
    texts: pl.DataFrame,
    settings: SentimentSettings,
    cache: Path | None,
    scoring: ScoringSettings,
    cache_stats: CacheStats | None,
) -> list[DistillationResult]:
    """Return one result for the sentiment model's languages, and one for any other languages."""
    supported_texts, fallback_texts = _split_by_language(texts, settings)
    with open_cached_model(
        "Scoring sentiment", settings, cache, SENTIMENT_STAGE, scoring, cache_stats
    ) as sentiment_model:

        def label_with_teacher(sample: pl.DataFrame) -> pl.DataFrame:
            stars = sentiment_model.predict(sample["text"])
            return sample.with_columns(stars=stars, scored_by=pl.lit("model"))

        result = _distil_with_adaptive_sample(supported_texts, settings, label_with_teacher, cache)
        if fallback_texts.is_empty():
            return [result]

        log.info(
            "%d texts in other languages are scored by sentiment.multilingual_model; "
            "set it to null to leave them unscored",
            len(fallback_texts),
        )
        embedding_settings = EmbeddingSettings(
            model=settings.multilingual_model,
            max_tokens=settings.max_tokens,
            precision=settings.precision,
        )
        with open_cached_model(
            "Embedding reviews", embedding_settings, cache, SENTIMENT_STAGE, scoring, cache_stats
        ) as embedding_model:
            training_texts = supported_texts.filter(~pl.col("is_future"))["text"]
            multilingual_teacher = fit_multilingual_teacher(
                training_texts, label_with_teacher, embedding_model.embed_texts
            )
            is_exact = settings.mode == "exact"
            sample_size = len(fallback_texts) if is_exact else MULTILINGUAL_SAMPLE_SIZE
            return [result, distil_scores(fallback_texts, sample_size, multilingual_teacher, cache)]
