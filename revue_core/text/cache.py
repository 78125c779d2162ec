"""A disk cache of per-text results, keyed by the text's hash and by a model fingerprint.

    cache/STAGE/FINGERPRINT/shard-*.parquet   a `key` column and the results
    cache/STAGE/FINGERPRINT/last-used.parquet the day on which each key was last requested

Files are written atomically, so a killed run loses only the shard in progress. A stage's lock is
held for file access, never for computation, so processes that share a cache run concurrently.
"""

import datetime as dt
import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from revue_core.common.errors import LakeError
from revue_core.common.files import (
    create_staging_directory,
    move_atomically,
    remove_staging_directories,
)
from revue_core.common.temporary import create_temporary_directory
from revue_core.text.normalisation import split_words

REVIEW_CLEANING_STAGE = "review-cleaning"
LISTING_CLEANING_STAGE = "listing-cleaning"
SENTIMENT_STAGE = "sentiment"
EMBEDDING_STAGE = "embedding"
STAGES = (REVIEW_CLEANING_STAGE, LISTING_CLEANING_STAGE, SENTIMENT_STAGE, EMBEDDING_STAGE)

LAST_USED_FILE = "last-used.parquet"
MAX_SMALL_SHARDS = 16
LARGE_SHARD_BYTES = 8 * 2**20
FINGERPRINT_LENGTH = 16
HASH_BATCH_SIZE = 50_000


@dataclass
class CacheStats:
    """Cache hit and miss counts of distinct texts, accumulated across calls."""

    miss_count: int = 0
    hit_count: int = 0


def hash_texts(texts: pl.Series) -> pl.Series:
    """Return each text's 64-bit cache key. Polars' hash is not stable across versions."""
    empty_hasher = hashlib.blake2b(digest_size=8)

    def hash_text(text: bytes) -> bytes:
        hasher = empty_hasher.copy()  # Faster than constructing one.
        hasher.update(text)
        return hasher.digest()

    encoded_texts = texts.cast(pl.String).fill_null("").cast(pl.Binary)
    digests = b"".join(
        b"".join(map(hash_text, encoded_texts.slice(start, HASH_BATCH_SIZE).to_list()))
        for start in range(0, len(texts), HASH_BATCH_SIZE)
    )
    return pl.Series("key", np.frombuffer(digests, dtype="<u8"))


class CacheDirectory:
    """The cache entries of one stage and one fingerprint."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = FileLock(path.parent / "lock")

    def read_entries(self, keys: pl.Series) -> list[pl.DataFrame]:
        """Return the entries with `keys`, by shard. Concurrent runs may write duplicates."""
        with self._lock:
            return [shard.filter(is_match) for _, shard, is_match in self._find_shards(keys)]

    def add_shard(self, entries: pl.DataFrame) -> None:
        with self.write_atomically(f"shard-{uuid.uuid4().hex}.parquet") as path:
            entries.write_parquet(path, compression_level=1)

    def compact_shards(self) -> None:
        """Merge the shards under `LARGE_SHARD_BYTES`, if there are over `MAX_SMALL_SHARDS`."""
        with self._lock:
            small_paths = [
                path for path in self._list_shards() if path.stat().st_size < LARGE_SHARD_BYTES
            ]
            if len(small_paths) <= MAX_SMALL_SHARDS:
                return
            shards = [shard for shard in map(_try_read_parquet, small_paths) if shard is not None]
            if shards:
                self.add_shard(pl.concat(shards).unique("key"))
            for path in small_paths:
                path.unlink(missing_ok=True)

    def mark_used(self, keys: pl.Series, day: dt.date) -> None:
        """Record that `keys` were requested on `day`."""
        updated_rows = keys.to_frame().with_columns(day=day)
        with self._lock:
            unchanged_rows = self.read_last_used().join(updated_rows, "key", "anti")
            self._write_last_used(pl.concat([unchanged_rows, updated_rows]))

    def read_last_used(self) -> pl.DataFrame:
        """Return each `key`, and the `day` on which it was last requested."""
        with self._lock:
            last_used = _try_read_parquet(self.path / LAST_USED_FILE)
        if last_used is None:
            return pl.DataFrame(schema={"key": pl.UInt64, "day": pl.Date})
        return last_used

    def evict_unused_since(self, day: dt.date) -> None:
        """Delete the entries last used before `day`, and the directory if none remains."""
        with self._lock:
            last_used = self.read_last_used()
            expired_keys = last_used.filter(pl.col("day") < day)["key"]
            if len(expired_keys) == len(last_used):
                shutil.rmtree(self.path, ignore_errors=True)
            elif len(expired_keys):
                self.delete_entries(expired_keys)

    def delete_entries(self, keys: pl.Series) -> None:
        """Delete the entries with `keys`, and any staging files that a killed writer left."""
        with self._lock:
            for path, shard, is_match in self._find_shards(keys):
                if not is_match.all():
                    self.add_shard(shard.filter(~is_match))
                path.unlink()
            self._write_last_used(self.read_last_used().join(keys.to_frame("key"), "key", "anti"))

    @contextmanager
    def write_atomically(self, file_name: str) -> Iterator[Path]:
        """Yield a staging path, which is renamed to `file_name` if the block succeeds."""
        try:
            with self._lock:
                remove_staging_directories(self.path)
                with create_staging_directory(self.path) as staging_directory:
                    yield staging_directory / file_name
                    move_atomically(staging_directory / file_name, self.path / file_name)
        except (OSError, pl.exceptions.ComputeError) as error:
            raise LakeError(f"Cannot write to the text cache in {self.path}: {error}") from error

    def _list_shards(self) -> list[Path]:
        return sorted(self.path.glob("shard-*.parquet"))

    def _find_shards(self, keys: pl.Series) -> Iterator[tuple[Path, pl.DataFrame, pl.Series]]:
        """Yield the path, entries and match mask of each shard that contains any of `keys`.

        Of the other shards, such as those of other markets, only the `key` column is read.
        """
        keys_by_path = {}
        for path in self._list_shards():
            key_column = _try_read_parquet(path, ["key"])
            if key_column is not None:
                keys_by_path[path] = key_column["key"]
        # One `is_in` for all shards, because each call builds a hash set of `keys`.
        match_mask = pl.concat([keys.clear(), *keys_by_path.values()]).is_in(keys.implode())
        offset = 0
        for path, shard_keys in keys_by_path.items():
            is_match = match_mask.slice(offset, len(shard_keys))
            offset += len(shard_keys)
            if is_match.any() and (shard := _try_read_parquet(path)) is not None:
                yield path, shard, is_match

    def _write_last_used(self, last_used: pl.DataFrame) -> None:
        with self.write_atomically(LAST_USED_FILE) as path:
            last_used.write_parquet(path, compression="lz4")


@contextmanager
def open_cache_directory(
    cache: Path | None, stage: str, identity: object
) -> Iterator[CacheDirectory]:
    """Open the cache directory of one stage and one model.

    Args:
        cache: The cache's root directory. If None, a temporary directory is used.
        stage: The name of the stage's subdirectory.
        identity: A JSON value of all inputs to a result except the text. Its hash is
            the directory's fingerprint.
    """
    if cache is None:
        with create_temporary_directory() as temporary_directory:
            yield CacheDirectory(temporary_directory / stage)
        return
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    yield CacheDirectory(cache / stage / digest[:FINGERPRINT_LENGTH])


def prune_cache(cache: Path, unused_days: int) -> None:
    """Evict the entries that recent runs did not use.

    Args:
        cache: The cache's root directory.
        unused_days: An entry's maximum age, counted back from the latest run of its stage.
            Counting from today would empty the cache between two quarterly snapshots.
    """
    for stage in STAGES:
        directories = _list_cache_directories(cache / stage)
        run_days = [
            day for directory in directories for day in directory.read_last_used()["day"].unique()
        ]
        if not run_days:
            continue
        cutoff_day = max(run_days) - dt.timedelta(days=unused_days)
        for directory in directories:
            directory.evict_unused_since(cutoff_day)


def forget_texts(cache: Path, comments: pl.Series) -> None:
    """Erase reviews from the cache: their cleaned texts, vectors, stars and hashes.

    Args:
        cache: The cache's root directory.
        comments: The raw texts of the reviews.
    """
    raw_keys = hash_texts(comments.drop_nulls())
    if raw_keys.is_empty():
        return
    cleaning_directories = _list_cache_directories(cache / REVIEW_CLEANING_STAGE)
    text_batches = [
        entries["text"]
        for directory in cleaning_directories
        for entries in directory.read_entries(raw_keys)
    ]
    cleaned_texts = pl.concat([pl.Series(dtype=pl.String), *text_batches]).drop_nulls()

    # Delete the scores first. Their keys derive from the cleaned texts, which a rerun after a
    # kill must still find.
    if len(cleaned_texts):
        # The student's lexicon caches scores of single words, and a rare word may be a name.
        words = split_words(cleaned_texts).explode(empty_as_null=False)
        score_keys = hash_texts(pl.concat([cleaned_texts, words]))
        for directory in _list_cache_directories(cache / SENTIMENT_STAGE):
            directory.delete_entries(score_keys)
    for directory in cleaning_directories:
        directory.delete_entries(raw_keys)


def _list_cache_directories(stage_directory: Path) -> list[CacheDirectory]:
    """List only fingerprint-named directories, since `cache` may also hold the user's files."""
    pattern = "[0-9a-f]" * FINGERPRINT_LENGTH + "/"
    return [CacheDirectory(path) for path in stage_directory.glob(pattern)]


def _try_read_parquet(path: Path, columns: list[str] | None = None) -> pl.DataFrame | None:
    """Read a Parquet file, or return None if it is missing or corrupt. Delete a corrupt file."""
    try:
        return pl.read_parquet(path, columns=columns, glob=False)
    except FileNotFoundError, pl.exceptions.ComputeError:
        path.unlink(missing_ok=True)
        return None
