"""The files of the impression log, and how they are read. They all have the same columns.

Servers append to `DAY.jsonl`. A market's export is `DAY.export-MARKET.parquet`, since it repeats
every guest each night. `first-exposures.parquet` keeps what experiments need of deleted files.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import polars as pl

from revue_core.data.columns import GUEST_ID, LISTING_ID, MARKET
from revue_core.releases.market_directories import read_root_market

IMPRESSIONS_DIRECTORY = "shown"
DAY_PATTERN = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
SERVER_FILE_PATTERN = f"{DAY_PATTERN}.jsonl"
EXPORT_FILE_PATTERN = f"{DAY_PATTERN}.export*.parquet"
FIRST_EXPOSURES_FILE = "first-exposures.parquet"
EXPORT_ROUTE = "export"
TIME = "time"
EXPERIMENT = "experiment"
VARIANT = "variant"
LISTING_IDS = "listing_ids"
IMPRESSION_SCHEMA = pl.Schema(
    {
        TIME: pl.Datetime("us", "UTC"),
        "request_id": pl.String(),
        MARKET: pl.String(),
        "release": pl.String(),
        "route": pl.String(),
        GUEST_ID: pl.String(),
        EXPERIMENT: pl.String(),
        VARIANT: pl.String(),
        "source": pl.String(),
        "first_rank": pl.Int64(),
        LISTING_IDS: pl.List(pl.String),
    }
)
EXPOSURE_COLUMNS = (TIME, MARKET, GUEST_ID, EXPERIMENT, VARIANT)
CHUNK_BYTES = 2**25


def read_impressions(lake: str | Path) -> pl.DataFrame:
    """Read a lake's impression log: one row for each list that was served or exported.

    Args:
        lake: The lake's root directory.

    Returns:
        The columns `time`, `request_id`, `market`, `release`, `route`, `guest_id`, `experiment`,
        `variant`, `source`, `first_rank` and `listing_ids`, sorted by time.
    """
    paths = list_log_files(Path(lake).expanduser(), SERVER_FILE_PATTERN, EXPORT_FILE_PATTERN)
    chunks = (chunk for path in paths for chunk in read_chunks(path, IMPRESSION_SCHEMA.names()))
    return pl.concat([IMPRESSION_SCHEMA.to_frame(), *chunks]).sort(TIME, maintain_order=True)


def read_exposures(lake: Path, experiment: str, market: str | None) -> Iterator[pl.DataFrame]:
    """Yield `time`, `guest_id` and `variant` in chunks. If `market` is None, for all markets."""
    is_selected = pl.col(EXPERIMENT) == experiment
    if market:
        is_selected &= _is_in_market(lake, market)
    paths = list_log_files(lake, SERVER_FILE_PATTERN, EXPORT_FILE_PATTERN)
    # This file is read last, because a concurrent writer moves expired exposures to it.
    for path in [*paths, lake / IMPRESSIONS_DIRECTORY / FIRST_EXPOSURES_FILE]:
        for chunk in read_chunks(path, EXPOSURE_COLUMNS):
            yield chunk.filter(is_selected).select(TIME, GUEST_ID, VARIANT)


def scan_exported(lake: Path, market: str | None, since: date) -> pl.LazyFrame:
    """Return `guest_id`, `listing_id`, `time` and `release` of exports on or after `since`."""
    paths = [path for path in list_log_files(lake, EXPORT_FILE_PATTERN) if path.name >= str(since)]
    rows = pl.scan_parquet(paths, glob=False) if paths else pl.LazyFrame(schema=IMPRESSION_SCHEMA)
    return (
        rows.filter(_is_in_market(lake, market), pl.col(LISTING_IDS).list.len() > 0)
        .select(GUEST_ID, pl.col(LISTING_IDS).alias(LISTING_ID), TIME, "release")
        .explode(LISTING_ID)
    )


def get_export_pattern(market: str | None) -> str:
    """Return the pattern of one market's export files."""
    return f"{DAY_PATTERN}.export{f'-{market}' if market else ''}.parquet"


def list_log_files(lake: Path, *patterns: str) -> list[Path]:
    """Return the log's files that match any of `patterns`, oldest first."""
    directory = lake / IMPRESSIONS_DIRECTORY
    return sorted(path for pattern in patterns for path in directory.glob(pattern))


def read_chunks(path: Path, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    """Yield `columns` of one file in chunks. A file that was deleted since listing yields none."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        if path.suffix == ".parquet":
            yield pl.read_parquet(file, columns=list(columns))
            return
        while content := file.read(CHUNK_BYTES) + file.readline():
            yield _parse_lines(content, columns)


def select_valid_lines(content: bytes) -> list[bytes]:
    """Return the lines that are valid JSON. A killed server can leave a truncated one."""
    valid_lines = []
    for line in content.splitlines(keepends=True):
        with suppress(ValueError):
            json.loads(line)
            valid_lines.append(line)
    return valid_lines


def _parse_lines(content: bytes, columns: Sequence[str]) -> pl.DataFrame:
    schema = {name: pl.String if name == TIME else IMPRESSION_SCHEMA[name] for name in columns}
    try:
        rows = pl.read_ndjson(content, schema=schema)
    except pl.exceptions.ComputeError:
        rows = pl.read_ndjson(b"".join(select_valid_lines(content)), schema=schema)
    return rows.with_columns(pl.col(TIME).str.to_datetime("%+", time_unit="us", time_zone="UTC"))


def _is_in_market(lake: Path, market: str | None) -> pl.Expr:
    """A row with a null market predates the lake's named markets, and so is the root market's."""
    return pl.col(MARKET).fill_null(pl.lit(read_root_market(lake), pl.String)).eq_missing(market)
