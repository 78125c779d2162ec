"""Write the impression log, apply its retention period, and erase guests from it."""

import json
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from itertools import compress
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock

from revue_core.common.files import (
    create_private_directory,
    create_staging_directory,
    move_atomically,
    remove_staging_directories,
)
from revue_core.common.logs import log
from revue_core.data.columns import GUEST_ID, MARKET
from revue_core.experiments.impression_files import (
    CHUNK_BYTES,
    DAY_PATTERN,
    EXPERIMENT,
    EXPORT_FILE_PATTERN,
    EXPORT_ROUTE,
    EXPOSURE_COLUMNS,
    FIRST_EXPOSURES_FILE,
    IMPRESSION_SCHEMA,
    IMPRESSIONS_DIRECTORY,
    LISTING_IDS,
    SERVER_FILE_PATTERN,
    TIME,
    VARIANT,
    get_export_pattern,
    list_log_files,
    read_chunks,
    select_valid_lines,
)

type ErasurePredicate = Callable[[pl.Series], pl.Series]
"""Maps guest ids to a mask of those that are erased."""

LOCK_FILE = ".lock"
RETENTION_DAYS = 90
MAX_BUFFERED_IMPRESSIONS = 200_000


class ImpressionLog:
    """Buffers a server's impressions in memory, and appends them to the lake on `flush`.

    Args:
        lake: The lake's root directory.
        retention_days: A daily file is deleted when it is older than this.
        read_erasures: Reads the lake's current erasures, which are applied on each write.
        is_always_on: If False, the lake is not modified until there is an impression to write.
    """

    def __init__(
        self,
        lake: Path,
        retention_days: int,
        read_erasures: Callable[[], ErasurePredicate],
        is_always_on: bool = True,
    ) -> None:
        self._lake = lake
        self._retention = timedelta(retention_days)
        self._read_erasures = read_erasures
        self._is_always_on = is_always_on
        self._last_prune_date: date | None = None
        self._buffer: deque[dict[str, Any]] = deque(maxlen=MAX_BUFFERED_IMPRESSIONS)
        self.has_write_error = False
        """Whether the last `flush` failed. Its impressions are still in the buffer."""
        if is_always_on:
            create_private_directory(lake / IMPRESSIONS_DIRECTORY)

    def add_impression(self, **fields: Any) -> None:
        """Buffer one served list. `fields` must include `guest_id`, which may be None."""
        self._buffer.append({TIME: datetime.now(UTC).isoformat(), **fields})

    def flush(self) -> None:
        """Append the buffer to today's file. Other workers and erasures may run concurrently."""
        today = datetime.now(UTC).date()
        if not self._buffer and (today == self._last_prune_date or not self._is_always_on):
            return
        try:
            with _lock_log(self._lake) as directory:
                if today != self._last_prune_date:
                    _delete_expired_files(self._lake, SERVER_FILE_PATTERN, today - self._retention)
                    self._last_prune_date = today
                if self._buffer:
                    self._append_buffer(directory / f"{today}.jsonl")
        except Exception:
            self.has_write_error = True
            raise
        self.has_write_error = False

    def _append_buffer(self, path: Path) -> None:
        is_full = len(self._buffer) == MAX_BUFFERED_IMPRESSIONS
        impressions = [self._buffer.popleft() for _ in range(len(self._buffer))]
        try:
            # Read under the lock, so that a guest is either omitted here or erased afterwards.
            is_erased = self._read_erasures()
            guest_ids = pl.Series(
                [impression[GUEST_ID] for impression in impressions], dtype=pl.String
            )
            retained = compress(impressions, ~is_erased(guest_ids).fill_null(False))
            _append_lines(path, "".join(json.dumps(impression) + "\n" for impression in retained))
        except Exception:
            self._buffer.extendleft(reversed(impressions))
            raise
        if is_full:
            log.warning("The impression log's buffer overflowed, and some entries are lost.")


def log_export(lake: Path, market: str | None, lists: pl.DataFrame, retention_days: int) -> None:
    """Log an export. A list that was already logged today is not logged again.

    Args:
        lake: The lake's root directory.
        market: The market's name, if it has one.
        lists: One row per guest, with any of the log's columns.
        retention_days: The market's older export files are deleted.
    """
    now = datetime.now(UTC)
    lists = lists.with_columns(
        time=now, market=pl.lit(market), route=pl.lit(EXPORT_ROUTE), first_rank=1
    )
    lists = pl.concat([IMPRESSION_SCHEMA.to_frame(), lists], how="diagonal_relaxed")
    pattern = get_export_pattern(market)
    with _lock_log(lake) as directory:
        path = directory / pattern.replace(DAY_PATTERN, str(now.date()))
        if path.exists():
            lists = pl.concat([pl.read_parquet(path, glob=False), lists]).unique(
                [GUEST_ID, EXPERIMENT, VARIANT, LISTING_IDS], keep="first", maintain_order=True
            )
        with _replace_file(path) as staged_path:
            lists.write_parquet(staged_path)
        _delete_expired_files(lake, pattern, now.date() - timedelta(retention_days))


def erase_impressions(lake: Path, is_erased: ErasurePredicate) -> None:
    """Erase guests from the lake's impression log, if any. Servers may write concurrently."""
    # This file is listed last, because a concurrent writer moves expired exposures to it.
    for pattern in ("*.jsonl", EXPORT_FILE_PATTERN, FIRST_EXPOSURES_FILE):
        for path in list_log_files(lake, pattern):
            with _lock_log(lake) as directory:
                remove_staging_directories(directory)
                if path.exists():
                    erase = _erase_from_lines if path.suffix == ".jsonl" else _erase_from_parquet
                    erase(path, is_erased)


def _erase_from_lines(path: Path, is_erased: ErasurePredicate) -> None:
    """Truncated lines are dropped too, since they may contain an id."""
    with (
        _replace_file(path) as staged_path,
        path.open("rb") as source,
        staged_path.open("wb") as target,
    ):
        while content := source.read(CHUNK_BYTES) + source.readline():
            lines = select_valid_lines(content)
            guest_ids = pl.read_ndjson(b"".join(lines), schema={GUEST_ID: pl.String})[GUEST_ID]
            target.writelines(compress(lines, ~is_erased(guest_ids).fill_null(False)))


def _erase_from_parquet(path: Path, is_erased: ErasurePredicate) -> None:
    erased_mask = is_erased(pl.read_parquet(path, columns=[GUEST_ID], glob=False)[GUEST_ID])
    if erased_mask.any():
        with _replace_file(path) as staged_path:
            pl.read_parquet(path, glob=False).filter(~erased_mask).write_parquet(staged_path)


def _delete_expired_files(lake: Path, pattern: str, first_retained_day: date) -> None:
    """Requires `_lock_log`. An error is only logged: today's impressions must still be written."""
    for path in list_log_files(lake, pattern):
        if path.name < str(first_retained_day):
            try:
                _retain_first_exposures(path)
                path.unlink()
                log.info("Deleted %s.", path)
            except (OSError, pl.exceptions.PolarsError) as error:
                log.warning("Cannot delete %s. Retrying tomorrow. %s", path, error)


def _retain_first_exposures(expired_path: Path) -> None:
    """Without these rows, an experiment that outlasts the retention period would lose guests."""
    chunks = (chunk.drop_nulls(EXPERIMENT) for chunk in read_chunks(expired_path, EXPOSURE_COLUMNS))
    if exposures := [chunk for chunk in chunks if len(chunk)]:
        path = expired_path.with_name(FIRST_EXPOSURES_FILE)
        rows = pl.concat([*read_chunks(path, EXPOSURE_COLUMNS), *exposures]).sort(TIME)
        with _replace_file(path) as staged_path:
            rows.unique([EXPERIMENT, MARKET, GUEST_ID], keep="first").write_parquet(staged_path)


def _append_lines(path: Path, text: str) -> None:
    """Terminate any truncated last line first, so that it does not corrupt the next one."""
    with path.open("a+b") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 1, 0))
        separator = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(separator + text.encode())


@contextmanager
def _lock_log(lake: Path) -> Iterator[Path]:
    directory = lake / IMPRESSIONS_DIRECTORY
    create_private_directory(directory)
    with FileLock(directory / LOCK_FILE):
        yield directory


@contextmanager
def _replace_file(path: Path) -> Iterator[Path]:
    """Yield a staging path, which atomically replaces `path` on success."""
    with create_staging_directory(path.parent) as staging_directory:
        yield staging_directory / path.name
        move_atomically(staging_directory / path.name, path)
