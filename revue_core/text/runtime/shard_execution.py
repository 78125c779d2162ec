"""Run the shards of a text job in this process, in a local process pool, or on a Dask cluster."""

import functools
import os
import threading
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from typing import Protocol

import polars as pl
import psutil
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from revue_core.common.errors import RevueError, SettingsError
from revue_core.common.logs import log
from revue_core.text.cache import CacheDirectory, open_cache_directory
from revue_core.text.settings import ScoringSettings

# Returns one row per text.
ShardProcessor = Callable[[list[str]], pl.DataFrame]

CONNECT_TIMEOUT_SECONDS = 10
PARENT_POLL_SECONDS = 0.5
# With fewer shards, process startup time exceeds the gain from parallelism.
MIN_SHARDS_FOR_PROCESS_POOL = 8
# Each submitted shard is a copy of its texts, so this bounds the memory in use.
MAX_PENDING_SHARDS_PER_WORKER = 2


class TextJob(Hashable, Protocol):
    """A picklable specification of a computation that returns one row per text."""

    @property
    def title(self) -> str:
        """The job's name in log messages."""

    @property
    def schema(self) -> pl.Schema:
        """The schema of the result when every text is null."""

    @property
    def shard_size(self) -> int:
        """The number of texts per shard, which should take a few seconds."""

    @property
    def uses_threads(self) -> bool:
        """False for code that holds the GIL, and so needs one process per core."""

    def create_processor(self, directory: CacheDirectory, thread_count: int) -> ShardProcessor:
        """Load the job's models. Files that are slow to build may be cached in `directory`."""


def run_shards(
    job: TextJob, shards: list[pl.DataFrame], directory: CacheDirectory, scoring: ScoringSettings
) -> Generator[pl.DataFrame]:
    """For each shard of `key` and `text`, yield `key` and the job's columns, in any order."""
    if not shards:
        return
    core_count = scoring.workers or cpu_count()
    if scoring.dask_address:
        yield from _run_on_dask(job, shards, scoring.dask_address)
    elif job.uses_threads or core_count == 1 or len(shards) < MIN_SHARDS_FOR_PROCESS_POOL:
        process_shard = job.create_processor(directory, core_count)
        for shard in shards:
            yield _attach_keys(shard, process_shard(shard["text"].to_list()))
    else:
        # Loky spawns interpreters without running the caller's main script again.
        with ProcessPoolExecutor(
            core_count, initializer=_exit_with_parent, initargs=(os.getpid(),)
        ) as pool:
            yield from _run_on_executor(pool, core_count, job, shards)


def _run_on_dask(job: TextJob, shards: list[pl.DataFrame], address: str) -> Iterator[pl.DataFrame]:
    try:
        from distributed import Client, KilledWorker
    except ImportError as error:
        raise SettingsError("scoring.dask_address needs Dask: install revue[dask].") from error
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SettingsError(
            f"Cannot reach the Dask scheduler at {address} (scoring.dask_address): {error}"
        ) from error
    with client:
        thread_count = sum(client.nthreads().values())
        log.info("%s: %d worker threads at %s", job.title, thread_count, address)
        executor = client.get_executor(pure=False)
        try:
            yield from _run_on_executor(executor, max(thread_count, 1), job, shards)
        except KilledWorker as error:
            raise RevueError(f"Dask workers at {address} died repeatedly: {error}") from error


def _run_on_executor(
    executor: Executor, worker_count: int, job: TextJob, shards: list[pl.DataFrame]
) -> Iterator[pl.DataFrame]:
    shard_queue = shards[::-1]
    pending_shards: dict[Future[pl.DataFrame], pl.DataFrame] = {}
    while shard_queue or pending_shards:
        while shard_queue and len(pending_shards) < MAX_PENDING_SHARDS_PER_WORKER * worker_count:
            shard = shard_queue.pop()
            pending_shards[executor.submit(_process_in_worker, job, shard["text"].to_list())] = (
                shard
            )
        for future in wait(pending_shards, return_when=FIRST_COMPLETED).done:
            yield _attach_keys(pending_shards.pop(future), future.result())


def _attach_keys(shard: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    return shard.select("key").hstack(results)


# The threads of one Dask worker must not each load the model.
_processor_lock = threading.Lock()


def _process_in_worker(job: TextJob, texts: list[str]) -> pl.DataFrame:
    with _processor_lock:
        process_shard = _get_worker_processor(job)
    return process_shard(texts)


@functools.lru_cache(maxsize=1)
def _get_worker_processor(job: TextJob) -> ShardProcessor:
    """Load `job` once per worker, in a temporary directory, so workers need no cache access."""
    with open_cache_directory(None, job.title, None) as temporary_directory:
        return job.create_processor(temporary_directory, thread_count=1)


def _exit_with_parent(parent_pid: int) -> None:
    """Start a watchdog thread that exits this worker if its parent dies, leaving no orphan."""

    def watch_parent() -> None:
        # On Windows, `os.getppid` keeps returning the id of a dead parent.
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(parent_pid)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(PARENT_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()
