"""Time the reader on a snapshot, and on a synthetic one-year calendar for its listings.

python -m benchmarks.reading SNAPSHOT

With --parts, compare a Parquet snapshot with copies of its rows under new ids, in part files.

python -m benchmarks.reading SNAPSHOT --parts 1000 --copies 10
"""

import argparse
import resource
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from isal import igzip

from revue_core.data.dump import read_calendar, read_listings, read_reviews
from revue_core.data.readers.source_tables import find_table_file

FIRST_NIGHT = date(2026, 1, 1)
NIGHT_COUNT = 365
ID_COLUMNS = {
    "listings": ["id"],
    "reviews": ["listing_id", "reviewer_id"],
    "calendar": ["listing_id"],
}


def write_calendar(path: Path, listing_ids: pl.Series) -> None:
    """Write Inside Airbnb's columns, with 40% of weeks unavailable and some weekend minimums."""
    rng = np.random.default_rng(0)
    last_night = FIRST_NIGHT + timedelta(days=NIGHT_COUNT - 1)
    dates = pl.date_range(FIRST_NIGHT, last_night, eager=True).to_frame("date")
    min_nights = pl.col("min_nights")
    has_weekend_minimum = (pl.col("date").dt.weekday() > 4) & (min_nights == 2)
    with igzip.open(path, "wb") as file:
        for batch in listing_ids.to_frame().iter_slices(1000):
            rows = batch.with_columns(min_nights=rng.geometric(0.3, len(batch)))
            rows = rows.join(dates, how="cross")
            is_available = np.repeat(rng.random(len(rows) // 7 + 1) > 0.4, 7)[: len(rows)]
            rows = rows.select(
                "listing_id",
                "date",
                available=pl.Series(np.where(is_available, "t", "f")),
                price=pl.lit("$1,200.00"),
                adjusted_price=None,
                minimum_nights=pl.when(has_weekend_minimum).then(3).otherwise(min_nights),
                maximum_nights=min_nights * 30,
            )
            file.write(rows.write_csv(include_header=file.tell() == 0).encode())


def measure_reviews(directory: Path, listings: pl.DataFrame) -> None:
    start_time = time.process_time()
    read_reviews(directory, listings)
    print(f"reviews: {time.process_time() - start_time:.1f} CPU s, {format_peak_memory()}")


def measure_calendar(directory: Path, listings: pl.DataFrame) -> None:
    start_time = time.process_time()
    calendar = read_calendar(directory, listings)
    cpu_seconds = time.process_time() - start_time
    listing_ids = listings["listing_id"]
    check_in = FIRST_NIGHT + timedelta(days=99)
    check_out = check_in + timedelta(days=7)
    cold_seconds, *warm_seconds = timeit.repeat(
        lambda: calendar.is_available(listing_ids, check_in, check_out), number=1, repeat=50
    )
    print(
        f"calendar: {cpu_seconds:.1f} CPU s, {len(calendar.spans):,} spans, first query "
        f"{cold_seconds:.2f} s, then {1000 * min(warm_seconds):.2f} ms, {format_peak_memory()}"
    )


def format_peak_memory() -> str:
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB"


def main(snapshot: Path) -> None:
    start_time = time.process_time()
    listings = read_listings(snapshot).rows
    print(f"{len(listings):,} listings: {time.process_time() - start_time:.1f} CPU s")
    with (
        tempfile.TemporaryDirectory() as directory,
        # Each measurement gets a new process, so that it has its own peak memory.
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor,
    ):
        write_calendar(Path(directory) / "calendar.csv.gz", listings["listing_id"])
        executor.submit(measure_reviews, snapshot, listings).result()
        executor.submit(measure_calendar, Path(directory), listings).result()


def write_parts(snapshot: Path, directory: Path, part_count: int, copy_count: int) -> None:
    """Write each table as `part_count` files. Each copy adds its index to the ids' top digits."""
    for table, id_columns in ID_COLUMNS.items():
        (directory / table).mkdir()
        rows = pl.read_parquet(snapshot / f"{table}.parquet")
        bounds = np.linspace(0, len(rows), part_count // copy_count + 1, dtype=int)
        for copy_index in range(copy_count):
            copy = rows.with_columns(
                (pl.col(name).cast(pl.Int64) + copy_index * 10**15).cast(rows[name].dtype)
                for name in id_columns
            )
            for index, (start, end) in enumerate(pairwise(bounds)):
                copy[start:end].write_parquet(
                    directory / table / f"part-{copy_index}-{index}.parquet"
                )


def measure_tables(directory: Path) -> dict[str, float]:
    """Print the tables' sizes, and return the CPU seconds of each step."""
    times = [time.process_time()]
    listings = read_listings(directory).rows
    times.append(time.process_time())
    review_count = len(read_reviews(directory, listings).rows)
    times.append(time.process_time())
    span_count = len(read_calendar(directory, listings).spans)
    times.append(time.process_time())
    for _ in range(2):
        for table in ID_COLUMNS:
            find_table_file(directory, table).compute_version()
        times.append(time.process_time())
    print(
        f"{len(listings):,} listings, {review_count:,} reviews, {span_count:,} spans, "
        f"{format_peak_memory()}"
    )
    seconds = dict(zip([*ID_COLUMNS, "version", "version, cached"], np.diff(times), strict=True))
    return {"all three tables": times[len(ID_COLUMNS)] - times[0]} | seconds


def compare_with_parts(snapshot: Path, part_count: int, copy_count: int) -> None:
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor,
    ):
        executor.submit(write_parts, snapshot, Path(directory), part_count, copy_count).result()
        original, copies = executor.map(measure_tables, [snapshot, Path(directory)])
    for step, seconds in original.items():
        print(f"{step}: {seconds:.2f} and {copies[step]:.2f} CPU s, {copies[step] / seconds:.1f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("--parts", type=int, help="the number of part files per table")
    parser.add_argument("--copies", type=int, default=10)
    options = parser.parse_args()
    if options.parts:
        compare_with_parts(options.snapshot, options.parts, options.copies)
    else:
        main(options.snapshot)
