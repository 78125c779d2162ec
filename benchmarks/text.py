"""Compare the text stages with the unmodified libraries ("stock"), on samples of a snapshot.

    python -m benchmarks.text SNAPSHOT [--parts stock student languages] [--cache DIRECTORY]

Both implementations get the same texts and token limit, and alternate on one thread. Rates are
texts per CPU-second, and exclude model loading.
"""

import argparse
import datetime as dt
import tempfile
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
import wordfreq
from datatrove.data import Document
from datatrove.pipeline.filters import GopherQualityFilter, UnigramLogProbFilter
from sentence_transformers import SentenceTransformer
from transformers import pipeline

from benchmarks.tables import print_table
from revue_core.data.dump import read_dump
from revue_core.text.cache import open_cache_directory
from revue_core.text.clean import clean_listings, clean_reviews
from revue_core.text.runtime.cached_model import InferenceJob
from revue_core.text.sentiment import score_reviews
from revue_core.text.settings import (
    CLEAN_PREFIX,
    ENGLISH_MODEL,
    CleaningSettings,
    EmbeddingSettings,
    SentimentSettings,
    TextModelSettings,
)
from revue_core.text.text_cleaner import TextCleaner

CLEANING_SETTINGS = CleaningSettings()
EMBEDDING_SETTINGS = EmbeddingSettings(model=ENGLISH_MODEL)
SENTIMENT_SETTINGS = SentimentSettings()
FILTER_SAMPLE_SIZE = 10_000
EMBEDDING_SAMPLE_SIZE = 1_500
SENTIMENT_SAMPLE_SIZE = 250
DISTILLATION_SAMPLE_SIZE = 30_000
MAX_HELD_OUT_REVIEWS = 2_000
WARM_UP_TEXT_COUNT = 16
ROUND_COUNT = 2
PARTS = ("stock", "student", "languages")
# Synthetic and model-labelled: a positive and a negative review in each of eight other languages.
MULTILINGUAL_REVIEW_PAIRS = [
    (
        "숙소가 아늑하고 위치도 최고였어요. 또 올게요",
        "방에서 냄새가 나고 너무 시끄러웠어요. 최악입니다",
    ),
    ("ที่พักน่ารักมาก เจ้าของดูแลดี ประทับใจ", "ห้องสกปรก แอร์เสีย ไม่แนะนำเลย"),
    ("駅から近くて快適でした。また泊まりたいです", "部屋が汚くて虫も出ました。二度と泊まりません"),
    ("房间温馨舒适，交通方便，强烈推荐", "房间又脏又臭，房东态度很差，太失望了"),
    ("Adoramos a estadia, tudo impecável", "Péssima experiência, o quarto estava imundo"),
    ("Чудесная квартира, всё очень понравилось", "Ужасная квартира, грязно и холодно"),
    ("إقامة رائعة والمكان نظيف وهادئ", "تجربة سيئة جدا والغرفة قذرة"),
    ("Harika bir ev, çok memnun kaldık", "Berbat bir yer, oda çok pisti"),
]

# Returns one result per text.
TextProcessor = Callable[[list[str]], Any]
MetricsByName = dict[str, float | None]


def measure_stock_rates(snapshot: Path) -> dict[str, float]:
    """Texts per second of the stock libraries, untruncated: filters on one core, models on all.

    `embedding` is per non-empty listing text, and the others are per review.
    """
    listing_texts, reviews = _load_samples(snapshot)
    raw_reviews = _sample_texts(reviews["comments"], 3_000)
    cleaned_reviews = _sample_texts(reviews["text"], 150)
    return {
        "filters": _measure_rate(_build_stock_filters(), raw_reviews),
        "embedding": _measure_rate(_load_stock_embedder(None), _sample_texts(listing_texts, 600)),
        "sentiment": _measure_rate(_load_stock_classifier(), cleaned_reviews),
    }


def measure_stages(snapshot: Path, parts: Collection[str], cache: Path) -> pl.DataFrame:
    """One row per stage and metric, for the requested `parts`."""
    listing_texts, reviews = _load_samples(snapshot)
    results = {}
    if "stock" in parts:
        torch.set_num_threads(1)
        results["filters"] = _compare_filters(reviews["comments"])
        results["embedding"] = _compare_embedding(listing_texts, cache)
        results["exact_sentiment"] = _compare_sentiment(reviews["text"], cache)
    if "student" in parts:
        results["distilled_sentiment"] = _evaluate_student(reviews.drop("comments"), cache)
    if "languages" in parts:
        results["other_languages"] = _evaluate_languages(reviews.drop("comments"), cache)
    rows = [
        (stage, name, value)
        for stage, metrics in results.items()
        for name, value in metrics.items()
    ]
    schema = {"Stage": pl.String, "Metric": pl.String, "Value": pl.Float64}
    return pl.DataFrame(rows, schema, orient="row")


def _compare_filters(raw_texts: pl.Series) -> MetricsByName:
    """ReVue's time also includes normalisation and language detection."""
    cleaner = TextCleaner(CLEANING_SETTINGS)
    # A French text with an address, which loads both py3langid and spaCy.
    cleaner.clean_text("Ceci charge spaCy et py3langid, pour host@example.com")
    rates, is_kept, is_kept_by_stock = _time_alternately(
        lambda texts: [cleaner.clean_text(text).text is not None for text in texts],
        _build_stock_filters(),
        _sample_texts(raw_texts, FILTER_SAMPLE_SIZE),
    )
    return rates | {"kept_fraction": is_kept.mean(), "stock_kept_fraction": is_kept_by_stock.mean()}


def _compare_embedding(texts: pl.Series, cache: Path) -> MetricsByName:
    rates, uint16_vectors, stock_vectors = _time_alternately(
        _load_revue_model(EMBEDDING_SETTINGS, cache, "embedding"),
        _load_stock_embedder(EMBEDDING_SETTINGS.max_tokens),
        _sample_texts(texts, EMBEDDING_SAMPLE_SIZE),
    )
    cosines = (uint16_vectors.view(np.float16) * stock_vectors).sum(1)
    return rates | {"mean_cosine": float(cosines.mean())}


def _compare_sentiment(texts: pl.Series, cache: Path) -> MetricsByName:
    rates, stars, stock_stars = _time_alternately(
        _load_revue_model(SENTIMENT_SETTINGS, cache, "sentiment"),
        _load_stock_classifier(),
        _sample_texts(texts, SENTIMENT_SAMPLE_SIZE),
    )
    return rates | {"mean_star_error": np.abs(stars - stock_stars).mean()}


def _evaluate_student(reviews: pl.DataFrame, cache: Path) -> MetricsByName:
    """Pearson's r with exact mode: on held-out reviews, and on others, sampled or not."""
    reviews = reviews.drop_nulls("text").unique("text", maintain_order=True)
    held_out_count = min(MAX_HELD_OUT_REVIEWS, len(reviews) // 4)
    # Reviews dated at the cutoff are excluded from the student's training data.
    cutoff = dt.date(9999, 1, 1)
    is_held_out = pl.int_range(pl.len()) < held_out_count
    reviews = reviews.with_columns(date=pl.when(is_held_out).then(cutoff).otherwise("date"))

    settings = SENTIMENT_SETTINGS.model_copy(update={"multilingual_model": None})
    distilled = score_reviews(reviews, settings, cutoff, cache)
    exact_settings = settings.model_copy(update={"mode": "exact"})
    exact = score_reviews(reviews.head(2 * held_out_count), exact_settings, cache=cache).rows
    stars = distilled.rows.head(len(exact)).select("stars", exact=exact["stars"])
    return {
        "held_out_pearson": stars[:held_out_count].select(pl.corr("stars", "exact")).item(),
        "delivered_pearson": stars[held_out_count:].select(pl.corr("stars", "exact")).item(),
        "cross_validated_pearson": distilled.student_correlation,
        "review_count": len(reviews),
        "held_out_count": held_out_count,
        "sample_size": (distilled.rows["scored_by"] == "model").sum(),
    }


def _evaluate_languages(reviews: pl.DataFrame, cache: Path) -> MetricsByName:
    """The stars of `MULTILINGUAL_REVIEW_PAIRS`, scored together with the market's `reviews`."""
    synthetic = pl.DataFrame(
        {"comments": np.ravel(MULTILINGUAL_REVIEW_PAIRS), "date": reviews["date"].max()}
    )
    cleaned = clean_reviews(synthetic, CLEANING_SETTINGS).rows
    combined = pl.concat([cleaned, reviews], how="diagonal")
    scored = score_reviews(combined, SENTIMENT_SETTINGS, cache=cache).rows.head(len(synthetic))
    positive_stars, negative_stars = scored["stars"].to_numpy().reshape(-1, 2).T
    return {"min_positive_stars": positive_stars.min(), "max_negative_stars": negative_stars.max()}


def _build_stock_filters() -> TextProcessor:
    class OfflineUnigramFilter(UnigramLogProbFilter):
        """The stock filter, with a frequency table that needs no download."""

        def get_frequencies(self) -> dict[str, float]:
            return wordfreq.get_frequency_dict("en")

    gopher_filter = GopherQualityFilter(
        min_doc_words=CLEANING_SETTINGS.min_words,
        max_doc_words=CLEANING_SETTINGS.max_words,
        max_avg_word_length=CLEANING_SETTINGS.max_mean_word_length,
        max_non_alpha_words_ratio=CLEANING_SETTINGS.min_alphabetic_share,
    )
    unigram_filter = OfflineUnigramFilter(CLEANING_SETTINGS.min_word_log_probability)

    def is_kept(document: Document) -> bool:
        return gopher_filter.filter(document) is True and bool(unigram_filter.filter(document))

    return lambda texts: [is_kept(Document(text, id="")) for text in texts]


def _load_stock_embedder(max_tokens: int | None) -> TextProcessor:
    model = SentenceTransformer(EMBEDDING_SETTINGS.model)
    model.max_seq_length = max_tokens or model.max_seq_length
    return lambda texts: model.encode(texts, normalize_embeddings=True, show_progress_bar=False)


def _load_stock_classifier() -> TextProcessor:
    classify = pipeline(
        "text-classification", SENTIMENT_SETTINGS.model, top_k=None, truncation=True
    )

    def predict_stars(texts: list[str]) -> np.ndarray:
        # Batch by length, so that padding does not handicap the baseline.
        order = np.argsort([len(text) for text in texts])
        predictions = classify([texts[index] for index in order], batch_size=8)
        stars = [
            sum(int(entry["label"][0]) * entry["score"] for entry in prediction)
            for prediction in predictions
        ]
        return np.array(stars)[order.argsort()]

    return predict_stars


def _load_revue_model(settings: TextModelSettings, cache: Path, stage: str) -> TextProcessor:
    job = InferenceJob.from_settings(stage, settings)
    with open_cache_directory(cache, stage, job.identity) as directory:
        process_shard = job.create_processor(directory, thread_count=1)
    return lambda texts: process_shard(texts)["output"].to_numpy()


def _load_samples(snapshot: Path) -> tuple[pl.Series, pl.DataFrame]:
    """Cleaned listing texts, and shuffled reviews with both raw `comments` and cleaned `text`."""
    sample_sizes = (EMBEDDING_SAMPLE_SIZE, DISTILLATION_SAMPLE_SIZE)
    listings, reviews = (
        table.rows.sample(min(sample_size, len(table.rows)), shuffle=True, seed=0)
        for table, sample_size in zip(read_dump(snapshot), sample_sizes, strict=True)
    )
    cleaned_listings = clean_listings(listings, CLEANING_SETTINGS).rows
    listing_texts = pl.concat(
        cleaned_listings[CLEAN_PREFIX + column] for column in CLEANING_SETTINGS.listing_columns
    )
    cleaned_reviews = clean_reviews(reviews, CLEANING_SETTINGS).rows
    return listing_texts, cleaned_reviews.with_columns(reviews["comments"])


def _sample_texts(texts: pl.Series, sample_size: int) -> list[str]:
    return texts.drop_nulls().shuffle(seed=0).head(sample_size).to_list()


def _measure_rate(process_texts: TextProcessor, texts: list[str]) -> float:
    process_texts(texts[:WARM_UP_TEXT_COUNT])
    start_time = time.perf_counter()
    process_texts(texts)
    return len(texts) / (time.perf_counter() - start_time)


def _time_alternately(
    revue_processor: TextProcessor, stock_processor: TextProcessor, texts: list[str]
) -> tuple[MetricsByName, np.ndarray, np.ndarray]:
    """The rates of both processors, ReVue's outputs, and the stock library's outputs."""
    processors = {"revue": revue_processor, "stock": stock_processor}
    cpu_seconds = dict.fromkeys(processors, 0.0)
    outputs: dict[str, list[Any]] = {name: [] for name in processors}
    for process_texts in processors.values():
        process_texts(texts[:WARM_UP_TEXT_COUNT])
    for batch in np.array_split(np.array(texts, object), ROUND_COUNT):
        for name, process_texts in processors.items():
            start_time = time.process_time()
            outputs[name].extend(process_texts(batch.tolist()))
            cpu_seconds[name] += time.process_time() - start_time
    rate = len(texts) / cpu_seconds["revue"]
    stock_rate = len(texts) / cpu_seconds["stock"]
    rates: MetricsByName = {"rate": rate, "stock_rate": stock_rate, "speed_up": rate / stock_rate}
    return rates, np.array(outputs["revue"]), np.array(outputs["stock"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--cache", type=Path, help="A text cache to reuse across runs.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache = options.cache or Path(temporary_directory)
        print_table("Text stages", measure_stages(options.snapshot, options.parts, cache))


if __name__ == "__main__":
    main()
