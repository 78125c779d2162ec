"""Split a Parquet snapshot's last days into increments, and compare them with reading it whole.

python -m benchmarks.increments SNAPSHOT

Each increment has a day's reviews, with 1% of the listings and their calendar rows.
"""

import argparse
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import polars as pl

from revue_core.data.dump import read_calendar, read_dump
from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.data.settings import ReadingSettings
from revue_core.evaluation.settings import GateSettings
from revue_core.lake.increment_merger import IncrementMerger
from revue_core.lake.layout import Lake
from revue_core.lake.stored_history import load_table_versions, open_increment_store

DAY_COUNT = 3
READING = ReadingSettings(mode="incremental")


def write_increments(snapshot: Path, directory: Path) -> list[Path]:
    """Write the snapshot without its last days, and then one increment for each of those."""
    listings = pl.read_parquet(snapshot / "listings.parquet")
    reviews = pl.read_parquet(snapshot / "reviews.parquet")
    calendar = pl.scan_parquet(snapshot / "calendar.parquet")
    review_date = pl.col("date").cast(pl.Date)
    first_day = reviews.select(review_date.max()).item() - timedelta(days=DAY_COUNT)
    directories = [directory / str(first_day + timedelta(days=day)) for day in range(DAY_COUNT + 1)]
    for day, path in enumerate(directories):
        path.mkdir()
        age_days = (review_date - first_day).dt.total_days().clip(0)
        reviews.filter(age_days == day).write_parquet(path / "reviews.parquet")
        changed = listings.gather_every(100, day) if day else listings
        changed.write_parquet(path / "listings.parquet")
        nights = calendar.filter(
            pl.col("listing_id").cast(str).is_in(changed["id"].cast(str).implode())
        )
        nights.sink_parquet(path / "calendar.parquet")
    return directories


def merge_increment(lake: Lake, directory: Path) -> None:
    """Do the work of the four `raw_*` assets, and the commit of a release."""
    merger = IncrementMerger(READING, GateSettings(), lake)
    for table in TABLE_SCHEMAS:
        merger.merge_directories([directory])
        getattr(merger.resolve_tables(table), "stays" if table == "reviews" else table)
    versions = load_table_versions(lake).drop_expired_rows(READING.keep_events_days)
    open_increment_store(lake).commit(versions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    snapshot = parser.parse_args().snapshot

    start = time.process_time()
    listings, reviews = read_dump(snapshot)
    read_calendar(snapshot, listings.rows)
    whole_seconds = time.process_time() - start
    print(f"whole snapshot: {whole_seconds:.1f} CPU s")
    with tempfile.TemporaryDirectory() as name:
        lake = Lake(Path(name) / "lake")
        for directory in write_increments(snapshot, Path(name)):
            start = time.process_time()
            merge_increment(lake, directory)
            seconds = time.process_time() - start
            print(f"{directory.name}: {seconds:.1f} CPU s, {seconds / whole_seconds:.2f}x")
        tables = IncrementMerger(READING, GateSettings(), lake).resolve_tables()
        print(f"equal listings: {tables.listings.equals(listings.rows)}")
        print(f"equal stays: {tables.stays.equals(reviews.rows)} ({len(reviews.rows):,})")


if __name__ == "__main__":
    main()
