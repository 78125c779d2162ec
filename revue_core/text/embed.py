"""Embed the cleaned texts of listings."""

from pathlib import Path

import numpy as np
import polars as pl

from revue_core.common.logs import log
from revue_core.data.columns import LISTING_ID
from revue_core.text.cache import EMBEDDING_STAGE, CacheStats
from revue_core.text.language_detection import is_english
from revue_core.text.runtime.cached_model import ensure_onnx_export, open_cached_model
from revue_core.text.settings import (
    CLEAN_PREFIX,
    ENGLISH_MODEL,
    LOCAL_SCORING,
    MULTILINGUAL_MODEL,
    EmbeddingSettings,
    ScoringSettings,
)
from revue_core.text.text_encoder import ListingEmbeddings, TextEncoder

LANGUAGE_SAMPLE_SIZE = 2_000


def embed_listings(
    listings: pl.DataFrame,
    settings: EmbeddingSettings,
    cache: Path | None = None,
    scoring: ScoringSettings = LOCAL_SCORING,
    cache_stats: CacheStats | None = None,
) -> ListingEmbeddings:
    """Embed each cleaned text column.

    Args:
        listings: The rows that `clean_listings` returns.
        settings: The embedding model, its token limit and its precision.
        cache: The text cache's root directory, or None to cache nothing.
        scoring: The worker count, or the Dask scheduler's address.
        cache_stats: If given, accumulates the cache's hits and misses.

    Returns:
        The vectors, keyed by the name of the raw column, and the encoder for search queries.

    Raises:
        SettingsError: The model cannot be loaded.
    """
    columns = [name for name in listings.columns if CLEAN_PREFIX + name in listings.columns]
    cleaned_columns = [listings[CLEAN_PREFIX + name] for name in columns]
    texts = pl.concat([pl.Series(dtype=pl.String), *cleaned_columns])
    listing_ids = listings.select(LISTING_ID)
    if not texts.count():
        zero_vectors = dict.fromkeys(columns, np.zeros((len(listings), 1), np.float16))
        return ListingEmbeddings(listing_ids, zero_vectors, TextEncoder.create_empty())

    if settings.model is None:
        settings = settings.model_copy(update={"model": _select_model(listings, columns)})
    with open_cached_model(
        "Embedding listings", settings, cache, EMBEDDING_STAGE, scoring, cache_stats
    ) as model:
        vectors = np.split(model.embed_texts(texts), len(columns))
        graph_path, tokenizer_path = ensure_onnx_export(settings, model.directory)
        encoder = TextEncoder(graph_path.read_bytes(), tokenizer_path.read_bytes())
    vectors_by_column = dict(zip(columns, vectors, strict=True))
    return ListingEmbeddings(listing_ids, vectors_by_column, encoder, settings.model)


def _select_model(listings: pl.DataFrame, columns: list[str]) -> str:
    """Select `ENGLISH_MODEL` if at least half the listings are English, else the multilingual.

    The language is detected on each listing's longest text, since names are too short.
    """
    texts = pl.concat_list(CLEAN_PREFIX + name for name in columns)
    lengths = texts.list.eval(pl.element().str.len_bytes())
    sample = listings.gather_every(len(listings) // LANGUAGE_SAMPLE_SIZE + 1)
    longest_texts = sample.select(texts.list.get(lengths.list.arg_max())).to_series().drop_nulls()
    if 2 * is_english(longest_texts).sum() >= len(longest_texts):
        return ENGLISH_MODEL
    log.info("Most listings are not in English, so %s embeds them", MULTILINGUAL_MODEL)
    return MULTILINGUAL_MODEL
