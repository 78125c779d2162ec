"""Run a job once per distinct uncached text, in shards that are cached as they finish."""

import datetime as dt
from contextlib import closing

import polars as pl

from revue_core.common.logs import log, log_progress
from revue_core.text.cache import CacheDirectory, CacheStats, hash_texts
from revue_core.text.runtime.shard_execution import TextJob, run_shards
from revue_core.text.settings import ScoringSettings


def run_cached_job(
    job: TextJob,
    texts: pl.Series,
    directory: CacheDirectory,
    scoring: ScoringSettings,
    cache_stats: CacheStats | None,
    keys: pl.Series | None = None,
) -> pl.DataFrame:
    """Get the job's result for each text from the cache, computing the missing ones.

    Args:
        job: Computes the results of cache misses.
        texts: The input texts, which may include duplicates and nulls.
        directory: The cache directory of this job's results.
        scoring: The worker count, or the Dask scheduler's address.
        cache_stats: If given, accumulates the cache's hits and misses.
        keys: `hash_texts(texts)`, if the caller already has it.

    Returns:
        One row per text, in the order of `texts`. A null text yields a row of nulls.
    """
    requests = pl.DataFrame({"key": hash_texts(texts) if keys is None else keys, "text": texts})
    request_keys = requests.select(pl.when(pl.col("text").is_not_null()).then("key"))
    distinct_keys = request_keys["key"].drop_nulls().unique(maintain_order=True)
    if distinct_keys.is_empty():
        return pl.DataFrame(schema=job.schema).clear(len(texts))
    directory.mark_used(distinct_keys, dt.date.today())

    results = directory.read_entries(distinct_keys)
    cached_keys = pl.concat([distinct_keys.clear(), *(result["key"] for result in results)])
    misses = requests.filter(~request_keys["key"].is_in(cached_keys.implode())).unique("key")
    log.info("%s: %d of %d distinct texts are new", job.title, len(misses), len(distinct_keys))
    if cache_stats is not None:
        cache_stats.miss_count += len(misses)
        cache_stats.hit_count += len(distinct_keys) - len(misses)

    # Sorted, so that texts that are equal after truncation share a shard and are computed once.
    shards = list(misses.sort("text").iter_slices(job.shard_size))
    with closing(run_shards(job, shards, directory, scoring)) as shard_results:
        for result in log_progress(shard_results, job.title, len(shards)):
            directory.add_shard(result)
            results.append(result)
    directory.compact_shards()

    # Join only keys and row indices, so that the result columns are copied once.
    entries = pl.concat(results, rechunk=True)
    index_by_key = entries.select("key").with_row_index().unique("key")
    entry_indices = request_keys.join(index_by_key, "key", "left", maintain_order="left")["index"]
    return entries.drop("key")[entry_indices]
