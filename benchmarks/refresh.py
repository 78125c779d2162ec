"""Measure `revue refresh` on an Inside Airbnb snapshot, which is replayed day by day.

    python -m benchmarks.refresh SNAPSHOT DIRECTORY [--parts PART...] [--text-cache CACHE]

`timing` compares a refresh of one day's changes with the run of the day before, which is a nightly
run only if `--text-cache` has the snapshot's texts. `serving` verifies a server's responses during
twenty refreshes, and records its memory and the lake's size. `quality` compares weights that are
30 days old, refreshed daily or not at all, with a retrained model, and scores the added listings.

The reviews are real. A snapshot has no history of its listings, so the days on which they open,
and the changes of prices, stock and calendar, are simulated.
"""

import argparse
import json
import random
import resource
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import psutil

import revue_assets
from benchmarks.command_timing import REVUE_EXECUTABLE
from benchmarks.load import KeepAliveClient
from benchmarks.tables import print_table
from revue_core import Filter, Recommender, Settings
from revue_core.data.dump import read_dump
from revue_core.data.history import with_history
from revue_core.data.splits import split_at_cutoff
from revue_core.evaluation.metrics import bootstrap_estimate, compute_ndcg, compute_target_ranks
from revue_core.features.listing_features import build_listing_features
from revue_core.model.fit import fit_model
from revue_core.model.model import Model
from revue_core.model.refresh import refresh_model
from revue_core.pipeline import prepare_training_data
from revue_core.text.clean import clean_listings
from revue_core.text.embed import embed_listings
from tests.server.server_process import start_server, wait_until

PARTS = ("timing", "serving", "quality")
# The last days of a snapshot lack the reviews that were not yet written.
INCOMPLETE_DAYS = 6
DAYS_OPEN_BEFORE_FIRST_REVIEW = 14
DAILY_REPRICED_FRACTION = 0.02
DAILY_DELISTED_FRACTION = 0.001
DAILY_BOOKED_NIGHT_FRACTION = 0.005
REFRESH_COUNT = 20
CLIENT_COUNT = 2
REQUEST_INTERVAL_SECONDS = 0.1
VERIFIED_GUEST_COUNT = 50
WEIGHT_AGE_DAYS = 30
HORIZONS_DAYS = (30, 180)
OPENING_DAY = pl.col("opening_day")


def estimate_opening_days(listing_ids: pl.Series, reviews: pl.DataFrame) -> pl.Series:
    """Return a day per listing. One without a review opened at random within the last year."""
    first_days = reviews.group_by("listing_id").agg(pl.col("date").min())
    days = listing_ids.to_frame("listing_id").join(
        first_days, on="listing_id", how="left", maintain_order="left"
    )["date"] - timedelta(DAYS_OPEN_BEFORE_FIRST_REVIEW)
    ages = np.random.default_rng(0).integers(365, size=len(days)).astype("timedelta64[D]")
    last_day = np.datetime64(reviews.select("date").max().item())
    return days.fill_null(pl.Series(last_day - ages)).alias("opening_day")


@dataclass
class SimulatedSource:
    """The tables of a snapshot as of `day`, with methods that each make one kind of change."""

    listings: pl.DataFrame
    reviews: pl.DataFrame
    calendar: pl.DataFrame
    day: date
    opening_day: date
    rng: np.random.Generator

    @classmethod
    def read(cls, snapshot: Path) -> SimulatedSource:
        def read_table(name: str) -> pl.DataFrame:
            (file,) = snapshot.glob(f"{name}.*")
            is_parquet = file.suffix == ".parquet"
            return pl.read_parquet(file) if is_parquet else pl.read_csv(file, infer_schema=False)

        listings, calendar = read_table("listings"), read_table("calendar")
        reviews = read_table("reviews").cast({"listing_id": pl.Int64, "date": pl.Date})
        listings = listings.with_columns(
            estimate_opening_days(listings["id"].cast(pl.Int64), reviews)
        )
        day = reviews.select("date").max().item() - timedelta(INCOMPLETE_DAYS + 1)
        return cls(listings, reviews, calendar, day, day, np.random.default_rng(0))

    def add_reviews(self) -> None:
        self.day += timedelta(1)

    def add_listings(self) -> None:
        self.opening_day += timedelta(1)

    def change_prices(self) -> None:
        price = pl.col("price").str.replace_all("[$,]", "").cast(pl.Float64)
        is_changed = pl.Series(self.rng.random(len(self.listings)) < DAILY_REPRICED_FRACTION)
        new_price = pl.format("${}", (price * 1.1).round(2))
        self.listings = self.listings.with_columns(
            price=pl.when(is_changed).then(new_price).otherwise("price")
        )

    def delist_listings(self) -> None:
        count = max(int(DAILY_DELISTED_FRACTION * len(self.listings)), 1)
        self.listings = self.listings.filter(self.rng.permutation(len(self.listings)) >= count)

    def book_nights(self) -> None:
        is_booked = pl.Series(self.rng.random(len(self.calendar)) < DAILY_BOOKED_NIGHT_FRACTION)
        self.calendar = self.calendar.with_columns(
            available=pl.when(is_booked).then(pl.lit("f")).otherwise("available")
        )

    def write(self, directory: Path, tables: tuple[str, ...]) -> None:
        """Write `tables`, each with the rows of the listings that are open."""
        listings = self.listings.filter(self.opening_day >= OPENING_DAY)
        is_open = pl.col("listing_id").cast(pl.Int64).is_in(listings["id"].cast(pl.Int64).implode())
        frames = {
            "listings": listings.lazy().drop("opening_day", "number_of_reviews"),
            "reviews": self.reviews.lazy().filter(is_open, pl.col("date") <= self.day),
            "calendar": self.calendar.lazy().filter(is_open),
        }
        directory.mkdir(exist_ok=True)
        for name in tables:
            frames[name].sink_parquet(directory / f"{name}.parquet")


ALL_TABLES = ("listings", "reviews", "calendar")
# Each kind of change, with the tables that it rewrites.
CHANGES = {
    "calendar": (SimulatedSource.book_nights, ("calendar",)),
    "prices": (SimulatedSource.change_prices, ("listings",)),
    "delistings": (SimulatedSource.delist_listings, ("listings",)),
    "reviews": (SimulatedSource.add_reviews, ("reviews",)),
    "new listings": (SimulatedSource.add_listings, ALL_TABLES),
}


def time_command(lake: Path, *arguments: str | Path) -> dict[str, float]:
    """Run `revue` in a new process, and return its wall-clock and CPU seconds."""

    def get_cpu_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start_time, start_cpu = time.perf_counter(), get_cpu_seconds()
    subprocess.run([REVUE_EXECUTABLE, *arguments, "--lake", lake], stdout=sys.stderr, check=True)
    return {"seconds": time.perf_counter() - start_time, "CPU s": get_cpu_seconds() - start_cpu}


def prepare_lake(snapshot: Path, directory: Path, text_cache: Path | None) -> SimulatedSource:
    """Train `directory / "lake"` on the first day, unless it exists, and return that source."""
    source = SimulatedSource.read(snapshot)
    source.write(directory / "source", ALL_TABLES)
    if not (directory / "lake").exists():
        if text_cache:
            shutil.copytree(text_cache, directory / "lake" / "cache")
        usage = time_command(directory / "lake", "run", "--data", directory / "source")
        (directory / "run.json").write_text(json.dumps(usage))
    return source


def copy_lake(directory: Path) -> Path:
    shutil.rmtree(directory / "copy", ignore_errors=True)
    return shutil.copytree(directory / "lake", directory / "copy")


def measure_timing(source: SimulatedSource, directory: Path) -> None:
    for change, _ in CHANGES.values():
        change(source)
    source.write(directory / "source", ALL_TABLES)
    lake = copy_lake(directory)
    rows = [
        {"command": "refresh", **time_command(lake, "refresh")},
        {"command": "refresh, with no change", **time_command(lake, "refresh")},
        {"command": "run", **json.loads((directory / "run.json").read_text())},
    ]
    ratios = (pl.col("seconds", "CPU s") / pl.col("seconds", "CPU s").last()).name.suffix(" / run")
    print_table("One day's changes", pl.DataFrame(rows).with_columns(ratios))


def measure_disk_mb(directory: Path) -> dict[int, float]:
    """Return each file's size by inode, so that hard links count once."""
    statuses = (path.stat() for path in directory.rglob("*") if path.is_file())
    return {status.st_ino: status.st_size / 1e6 for status in statuses}


def measure_serving(source: SimulatedSource, directory: Path) -> None:
    """Compare each response with that of its release in Python, and with the source's stock."""
    lake, stopped = copy_lake(directory), threading.Event()
    guests = Recommender.open(lake).guests(2).sample(VERIFIED_GUEST_COUNT, seed=0).to_list()
    expected_lists: dict[tuple[str, str], list[str]] = {}
    responses: list[tuple[tuple[str, str], list[str]]] = []

    def record_expected_lists() -> str:
        recommender = Recommender.open(lake)
        for guest in guests:
            ids = recommender.recommend(guest)["listing_id"].cast(pl.String).to_list()
            assert set(ids) <= set(source.listings["id"]), "A delisted listing is recommended."
            expected_lists[str(recommender.release), str(guest)] = ids
        return str(recommender.release)

    def generate_load(client: KeepAliveClient) -> None:
        while not stopped.wait(REQUEST_INTERVAL_SECONDS):
            guest = str(random.choice(guests))
            response = client.fetch_json("/recommend", {"guests": [guest]})
            ids = [str(row["listing_id"]) for row in response["results"]]
            responses.append(((response["release"], guest), ids))

    rows = []
    record_expected_lists()
    with start_server(lake) as server, ThreadPoolExecutor(CLIENT_COUNT) as executor:
        clients = [KeepAliveClient(server.base_url.port) for _ in range(CLIENT_COUNT)]
        futures = [executor.submit(generate_load, client) for client in clients]
        try:
            for kind in (list(CHANGES) * REFRESH_COUNT)[:REFRESH_COUNT]:
                change, tables = CHANGES[kind]
                change(source)
                source.write(directory / "source", tables)
                old_files = measure_disk_mb(lake / "releases")
                revue_assets.refresh(lake)
                release = record_expected_lists()
                wait_until(lambda release=release: responses[-1][0][0] == release)
                time.sleep(2)  # The server frees the old release at its next poll.
                files = measure_disk_mb(lake / "releases" / release)
                rows.append(
                    {
                        "change": kind,
                        "release MB": sum(files.values()),
                        "new MB": sum(files[inode] for inode in files.keys() - old_files.keys()),
                        "all releases MB": sum(measure_disk_mb(lake / "releases").values()),
                        "lake MB": sum(measure_disk_mb(lake).values()),
                        "server MB": psutil.Process(server.process.pid).memory_info().rss / 1e6,
                    }
                )
                print(rows[-1], file=sys.stderr)
        finally:
            stopped.set()
        for future in futures:
            future.result()  # Raises if any request failed.
    print_table(f"{REFRESH_COUNT} refreshes", pl.DataFrame(rows), decimals=1)
    wrong_count = sum(expected_lists[key] != ids for key, ids in responses)
    release_count = len({release for (release, _), _ in responses})
    print(f"{wrong_count} of {len(responses):,} responses from {release_count} releases are wrong.")


def measure_quality(snapshot: Path, text_cache: Path | None) -> None:
    """Score three models as of one cutoff, on returning guests' first new listing after it."""
    settings = Settings()
    listing_table, review_table = read_dump(snapshot)
    history = with_history(None, listing_table.rows, review_table.rows)
    _, stays = prepare_training_data(snapshot, settings, text_cache)
    opening_days = estimate_opening_days(history.listings["listing_id"], stays)
    cleaned = clean_listings(history.listings, settings.cleaning, text_cache).rows
    embeddings = embed_listings(cleaned, settings.embedding, text_cache)

    def train_before(day: date) -> Model:
        is_open = (opening_days < day).to_numpy()
        open_embeddings = replace(
            embeddings,
            listings=embeddings.listings.filter(is_open),
            vectors={name: vectors[is_open] for name, vectors in embeddings.vectors.items()},
        )
        features = build_listing_features(
            cleaned.filter(is_open), open_embeddings, settings.features
        )
        return fit_model(features, stays.filter(pl.col("date") < day), settings, settings.compute)

    cutoff = stays.select("date").max().item() - timedelta(max(HORIZONS_DAYS) - 1)
    refreshed = stale = train_before(cutoff - timedelta(WEIGHT_AGE_DAYS))
    for age in reversed(range(WEIGHT_AGE_DAYS)):
        day = cutoff - timedelta(age)
        refreshed = refresh_model(
            refreshed,
            history.listings.filter(opening_days < day),
            history.reviews.filter(pl.col("date") < day),
            stale.events,
            stale.cross_market_stays,
            stale.calendar,
        )
    models = {"retrained": train_before(cutoff), "refreshed": refreshed, "not refreshed": stale}
    recommenders = {name: Recommender(model) for name, model in models.items()}
    open_ids = refreshed.features.catalogue["listing_id"]
    added_ids = open_ids.filter(~open_ids.is_in(stale.features.catalogue["listing_id"].implode()))
    cases = {
        f"next {days} days": split_at_cutoff(stays, days, cutoff, open_ids).trips
        for days in HORIZONS_DAYS
    }
    *_, all_cases = cases.values()
    cases["at an added listing"] = all_cases.filter(pl.col("listing_id").is_in(added_ids.implode()))
    lists = {
        name: recommender.recommend(all_cases["guest_id"], where=Filter(include_unbookable=True))
        for name, recommender in recommenders.items()
    }
    rows = []
    for label, test_cases in cases.items():
        ndcg = {
            name: compute_ndcg(compute_target_ranks(model_lists, test_cases), 10)
            for name, model_lists in lists.items()
        }
        for name, values in ndcg.items():
            ratio = bootstrap_estimate(1 + (values - ndcg["retrained"]) / ndcg["retrained"].mean())
            rows.append(
                {
                    "test cases": f"{len(test_cases):,}, {label}",
                    "model": name,
                    "NDCG@10": values.mean(),
                    "of retrained": f"{ratio.value:.1%} ({ratio.low:.1%} to {ratio.high:.1%})",
                }
            )
    print_table(f"Weights that are {WEIGHT_AGE_DAYS} days old", pl.DataFrame(rows), decimals=4)
    compare_added_listings(recommenders["refreshed"], recommenders["retrained"], added_ids)


def compare_added_listings(refreshed: Recommender, retrained: Recommender, ids: pl.Series) -> None:
    """Print how well each model finds the listings that refreshes added, and their neighbours."""
    catalogue = refreshed.model.features.catalogue
    listings = catalogue.filter(pl.col("listing_id").is_in(ids.implode()), "bookable")
    listings = listings.sample(min(len(listings), 100), seed=0)
    rows = []
    for listing_id, name, area in listings.select("listing_id", "name", "neighbourhood").rows():
        for label, recommender in {"retrained": retrained, "refreshed": refreshed}.items():
            similar_ids = recommender.similar(listing_id)["listing_id"].implode()
            areas = catalogue.filter(pl.col("listing_id").is_in(similar_ids))["neighbourhood"]
            rows.append(
                {
                    "model": label,
                    "similar homes": len(areas),
                    "in its neighbourhood": (areas == area).mean(),
                    "in top 10 for its name": listing_id in recommender.search(name)["listing_id"],
                }
            )
    table = pl.DataFrame(rows).group_by("model", maintain_order=True).mean()
    print_table(f"{len(listings)} of the {len(ids)} added listings", table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("directory", type=Path, help="for the lakes; a trained one is reused")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--text-cache", type=Path, help="a lake's cache directory")
    options = parser.parse_args()
    directory = options.directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    for part, measure in {"timing": measure_timing, "serving": measure_serving}.items():
        if part in options.parts:
            measure(prepare_lake(options.snapshot, directory, options.text_cache), directory)
    if "quality" in options.parts:
        measure_quality(options.snapshot, options.text_cache)


if __name__ == "__main__":
    main()
