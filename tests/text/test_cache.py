import datetime as dt
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from revue_core.common.errors import LakeError
from revue_core.common.files import compute_checksums
from revue_core.common.serialization import save_artefact
from revue_core.text.cache import (
    MAX_SMALL_SHARDS,
    CacheDirectory,
    CacheStats,
    forget_texts,
    hash_texts,
    open_cache_directory,
    prune_cache,
)
from revue_core.text.clean import clean_reviews
from revue_core.text.embed import embed_listings
from revue_core.text.sentiment import score_reviews
from revue_core.text.settings import CleaningSettings
from tests.text.sample_frames import build_cleaned_listings, build_reviews, generate_texts

CLEANING_SETTINGS = CleaningSettings()


def clean_and_count_misses(texts, cache, settings=CLEANING_SETTINGS):
    """Return the cache miss count. Texts below `min_words` skip the slow filters."""
    cache_stats = CacheStats()
    clean_reviews(build_reviews(texts, "comments"), settings, cache, cache_stats=cache_stats)
    return cache_stats.miss_count


def list_shards(cache):
    return sorted(cache.glob("*/*/shard-*.parquet"))


def set_last_used(cache, texts, days_ago):
    day = dt.date.today() - dt.timedelta(days=days_ago)
    for path in cache.glob("*/*/"):
        CacheDirectory(path).mark_used(hash_texts(pl.Series(texts)), day)


def count_stored_keys(cache, texts):
    """Count the rows in all cache files whose `key` is the hash of one of `texts`."""
    keys = hash_texts(texts).implode()
    return sum(pl.read_parquet(path)["key"].is_in(keys).sum() for path in cache.rglob("*.parquet"))


@pytest.mark.parametrize("stage", ["cleaning", "embedding", "sentiment"])
def test_cold_and_warm_cache_yield_identical_artefacts(
    stage, tmp_path, embedding_settings, sentiment_settings
):
    def run_stage(texts, cache):
        if stage == "cleaning":
            return clean_reviews(build_reviews(texts, "comments"), CLEANING_SETTINGS, cache)
        if stage == "embedding":
            return embed_listings(build_cleaned_listings(name=texts), embedding_settings, cache)
        return score_reviews(build_reviews(texts), sentiment_settings, cache=cache)

    texts = [*generate_texts(600), None]
    save_artefact(run_stage(texts, None), tmp_path / "cold")
    run_stage(texts[::3] + generate_texts(50, seed=1), tmp_path / "cache")
    save_artefact(run_stage(texts, tmp_path / "cache"), tmp_path / "warm")
    assert compute_checksums(tmp_path / "warm") == compute_checksums(tmp_path / "cold")


def test_only_new_texts_and_changed_settings_miss(tmp_path):
    assert clean_and_count_misses(["a", "b", "a", None], tmp_path) == 2
    assert clean_and_count_misses(["b", "c"], tmp_path) == 1
    assert clean_and_count_misses(["b", "c"], tmp_path, CleaningSettings(min_words=2)) == 2


def test_local_model_is_fingerprinted_by_content(tmp_path, embedding_settings):
    def embed_and_count_misses(model_path):
        cache_stats = CacheStats()
        settings = embedding_settings.model_copy(update={"model": str(model_path)})
        listings = build_cleaned_listings(name=["loft"])
        embed_listings(listings, settings, tmp_path / "cache", cache_stats=cache_stats)
        return cache_stats.miss_count

    copy_path = shutil.copytree(embedding_settings.model, tmp_path / "copy")
    assert embed_and_count_misses(embedding_settings.model) == 1
    assert embed_and_count_misses(copy_path) == 0
    config_path = copy_path / "config.json"
    config_path.write_text(config_path.read_text() + "\n")
    assert embed_and_count_misses(copy_path) == 1


def test_small_shards_are_compacted(tmp_path):
    texts = [f"text {index}" for index in range(2 * MAX_SMALL_SHARDS)]
    for text in texts:
        clean_and_count_misses([text], tmp_path)
    assert len(list_shards(tmp_path)) <= MAX_SMALL_SHARDS
    assert clean_and_count_misses(texts, tmp_path) == 0


def test_corrupt_shard_is_recomputed(tmp_path):
    clean_and_count_misses(["a", "b"], tmp_path)
    [shard_path] = list_shards(tmp_path)
    shard_path.write_bytes(shard_path.read_bytes()[:40])
    assert clean_and_count_misses(["a", "b"], tmp_path) == 2
    assert clean_and_count_misses(["a", "b"], tmp_path) == 0


def test_failed_write_leaves_no_file(tmp_path):
    with open_cache_directory(tmp_path, "stage", identity=1) as directory:
        with (
            pytest.raises(LakeError, match="No space left"),
            directory.write_atomically("graph") as path,
        ):
            path.write_text("partial")
            raise OSError("No space left on device")
        assert list(directory.path.iterdir()) == []


def test_pruning_evicts_unused_entries_and_directories(tmp_path):
    clean_and_count_misses(["old"], tmp_path, CleaningSettings(min_words=2))
    clean_and_count_misses(["old", "recent", "current"], tmp_path)
    set_last_used(tmp_path, ["old"], days_ago=31)
    prune_cache(tmp_path, unused_days=30)
    assert len(list(tmp_path.glob("review-cleaning/*/"))) == 1
    assert clean_and_count_misses(["recent", "current"], tmp_path) == 0
    assert clean_and_count_misses(["old"], tmp_path) == 1


def test_pruning_and_erasure_ignore_user_files(tmp_path):
    for name in ("user/2024/notes.txt", "sentiment/user/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text("notes")
    expected_paths = sorted(tmp_path.rglob("*"))
    prune_cache(tmp_path, unused_days=0)
    forget_texts(tmp_path, pl.Series(["notes"]))
    assert sorted(tmp_path.rglob("*")) == expected_paths


def test_pruning_keeps_the_latest_run_regardless_of_age(tmp_path):
    clean_and_count_misses(["a"], tmp_path)
    set_last_used(tmp_path, ["a"], days_ago=400)
    prune_cache(tmp_path, unused_days=0)
    assert clean_and_count_misses(["a"], tmp_path) == 0


def test_open_directory_does_not_block_other_runs(tmp_path):
    with ThreadPoolExecutor(1) as executor, open_cache_directory(tmp_path, "review-cleaning", 1):
        assert executor.submit(clean_and_count_misses, ["a"], tmp_path).result(timeout=60) == 1


def test_concurrent_runs_lose_no_entries(tmp_path):
    texts = [f"text {index}" for index in range(3 * MAX_SMALL_SHARDS)]
    with ThreadPoolExecutor(3) as executor:
        miss_counts = executor.map(lambda text: clean_and_count_misses([text], tmp_path), texts)
        assert set(miss_counts) == {1}
    assert clean_and_count_misses(texts, tmp_path) == 0


def test_cleaning_fingerprint_matches_existing_caches(tmp_path, monkeypatch):
    library_versions = {
        "datatrove": "0.10.1",
        "py3langid": "0.4.0",
        "regex": "2027.1.3",
        "spacy": "3.8.21",
        "wordfreq": "3.1.1",
    }
    monkeypatch.setattr("importlib.metadata.version", library_versions.get)
    clean_and_count_misses(["a fine stay"], tmp_path)
    assert (tmp_path / "review-cleaning" / "049bd0641157580e").is_dir()


def test_erasure_deletes_texts_scores_and_hashes(tmp_path, sentiment_settings):
    raw = build_reviews([f"{text.title()}!" for text in generate_texts(300)], "comments")
    cleaned = clean_reviews(raw, CLEANING_SETTINGS, tmp_path).rows
    score_reviews(cleaned, sentiment_settings, cache=tmp_path)
    erased_texts = pl.concat([raw["comments"][:50], cleaned["text"][:50]])
    erased_words = cleaned["text"][:50].str.split(" ").explode(empty_as_null=False).drop_nulls()
    other_texts = pl.concat([raw["comments"][50:], cleaned["text"][50:]])
    other_key_count = count_stored_keys(tmp_path, other_texts)
    assert count_stored_keys(tmp_path, erased_texts) > 100
    assert count_stored_keys(tmp_path, erased_words) > 0

    forget_texts(tmp_path, raw["comments"][:50])

    assert count_stored_keys(tmp_path, erased_texts) == 0
    assert count_stored_keys(tmp_path, erased_words) == 0
    assert count_stored_keys(tmp_path, other_texts) == other_key_count


def build_text_stages_command(cache, embedding_settings, sentiment_settings, review_count):
    """Build a command that runs all text stages, then prints the imported model libraries."""
    script = f"""
import pathlib, sys
from revue_core.text import clean, embed, sentiment
from revue_core.text.settings import *
from tests.text.sample_frames import *
cache = pathlib.Path({str(cache)!r})
raw = build_reviews(generate_texts({review_count}), "comments")
cleaned = clean.clean_reviews(raw, CleaningSettings(), cache).rows
sentiment.score_reviews(cleaned, {sentiment_settings!r}, cache=cache)
listings = build_cleaned_listings(name=["loft"])
embeddings = embed.embed_listings(listings, {embedding_settings!r}, cache)
embeddings.encoder.encode(["A loft, see example.com"])
print(sorted({{"torch", "transformers", "huggingface_hub"}} & set(sys.modules)))
"""
    return [sys.executable, "-c", script]


def test_cached_run_imports_no_model_library(tmp_path, embedding_settings, sentiment_settings):
    raw = build_reviews(generate_texts(300), "comments")
    cleaned = clean_reviews(raw, CLEANING_SETTINGS, tmp_path).rows
    score_reviews(cleaned, sentiment_settings, cache=tmp_path)
    embed_listings(build_cleaned_listings(name=["loft"]), embedding_settings, tmp_path)
    command = build_text_stages_command(tmp_path, embedding_settings, sentiment_settings, 300)
    assert subprocess.check_output(command, text=True).strip() == "[]"


@pytest.mark.slow
def test_killed_run_resumes_from_the_cache(tmp_path, embedding_settings, sentiment_settings):
    review_count = 5000
    exact_settings = sentiment_settings.model_copy(update={"mode": "exact"})
    command = build_text_stages_command(tmp_path, embedding_settings, exact_settings, review_count)
    with subprocess.Popen(command) as process:
        while process.poll() is None and not list(tmp_path.glob("sentiment/*/shard-*")):
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL

    raw = build_reviews(generate_texts(review_count), "comments")
    cleaned = clean_reviews(raw, CLEANING_SETTINGS, tmp_path).rows
    cache_stats = CacheStats()
    resumed = score_reviews(cleaned, exact_settings, cache=tmp_path, cache_stats=cache_stats)
    assert cache_stats.hit_count > 0
    assert cache_stats.miss_count > 0
    assert_frame_equal(resumed.rows, score_reviews(cleaned, exact_settings).rows, check_exact=True)
    assert not list(tmp_path.rglob(".draft-*"))
