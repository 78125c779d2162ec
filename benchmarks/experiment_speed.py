"""What an experiment adds to a query and to the export, and the report's time and memory.

    python -m benchmarks.experiment_speed LAKE [--parts overhead report] [--exposures 10000000]

`overhead` uses a copy of the lake's live release. `report` writes a synthetic log and history.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from benchmarks.load import KeepAliveClient
from benchmarks.tables import print_table
from revue_core import Recommender, Settings
from revue_core.data.history import History
from revue_core.experiments.impression_files import IMPRESSIONS_DIRECTORY
from revue_core.lake.asset_store import AssetRecord, AssetStore, Provenance
from revue_core.lake.experiment_records import record_experiment
from revue_core.lake.layout import Lake
from revue_core.lake.market_export import export_live_release
from revue_core.lake.stored_history import HISTORY_NAME
from revue_core.model.experiment_settings import ExperimentSettings
from revue_core.releases.publishing import publish_release
from revue_core.serving.settings import ExportSettings
from tests.server.server_process import CLI_SCRIPT, start_server

PARTS = ("overhead", "report")
ROUND_COUNT = 5
QUERIES_PER_ROUND = 300
LOG_DAYS = 40
BOOKING_COUNT = 2_000_000
START = datetime(2026, 1, 1, tzinfo=UTC)


def create_experiment(control_model: str) -> ExperimentSettings:
    variants = {"control": {"model": control_model}, "treatment": {"model": "live"}}
    return ExperimentSettings(name="spring", variants=variants)


def measure_overhead(source_lake: Path, directory: Path) -> None:
    """Both variants run a full model, since a holdout or a popular list would save time."""
    recommender = Recommender.open(source_lake)
    plain = replace(recommender.model, experiment=ExperimentSettings(), variant_models={})
    models = {
        "No experiment": plain,
        "Two variants of the live model": replace(plain, experiment=create_experiment("live")),
        "The live model and another": replace(
            plain, experiment=create_experiment("other"), variant_models={"other": plain}
        ),
    }
    lakes = {label: directory / str(index) for index, label in enumerate(models)}
    guests = list(islice(cycle(map(str, recommender.guests(min_stays=2))), QUERIES_PER_ROUND))
    query_seconds, export_seconds = defaultdict(list), defaultdict(list)
    with ExitStack() as stack:
        servers = {}
        for label, model in models.items():
            publish_release(lakes[label], model, Settings())
            servers[label] = stack.enter_context(start_server(lakes[label]))
        for label in [*models] * ROUND_COUNT:
            process = psutil.Process(servers[label].process.pid)
            client = KeepAliveClient(servers[label].base_url.port)
            start = sum(process.cpu_times()[:2])
            for guest in guests:
                client.fetch_json("/recommend", {"guests": [guest]})
            time.sleep(1)  # Includes the next write of the log.
            query_seconds[label].append((sum(process.cpu_times()[:2]) - start) / len(guests))
    for label in [*models] * 2:
        for path in lakes[label].glob(f"{IMPRESSIONS_DIRECTORY}/*.parquet"):
            path.unlink()
        start = time.process_time()
        export_live_release(Lake(lakes[label]), ExportSettings(), trust=())
        export_seconds[label].append(time.process_time() - start)
    table = pl.DataFrame(
        {
            "Release": list(models),
            "Query, CPU ms": [1000 * np.median(query_seconds[label]) for label in models],
            "Export, CPU s": [min(export_seconds[label]) for label in models],
        }
    )
    times = pl.exclude("Release")
    title = f"{recommender.guests(min_stays=2).len():,} exported guests"
    print_table(title, table.with_columns((times / times.first()).name.suffix(", ratio")), 2)


def write_synthetic_lake(
    root: Path, exposure_count: int, guest_count: int, is_export: bool
) -> None:
    """Write a history, and a log in which each guest recurs every `guest_count` rows."""
    lake, generator = Lake(root), np.random.default_rng(0)
    lake.create()
    record_experiment(lake, create_experiment("none"))
    guest_id = pl.format("customer-{}", pl.col("guest").cast(pl.String).str.zfill(9))
    day = START.date() + pl.duration(days="day")
    stays = pl.DataFrame(
        {
            "guest": generator.integers(guest_count, size=BOOKING_COUNT),
            "day": generator.integers(-730, LOG_DAYS, BOOKING_COUNT),
            "revenue": generator.lognormal(6, 1, BOOKING_COUNT),
        }
    ).select("revenue", guest_id=guest_id, listing_id=pl.lit(1, pl.Int64), date=day, booked_on=day)
    record = AssetRecord(version="0" * 16, provenance=Provenance(), metadata={"synthetic": True})
    AssetStore(root).save(HISTORY_NAME, History(pl.DataFrame({"listing_id": [1]}), stays), record)
    (root / IMPRESSIONS_DIRECTORY).mkdir()
    for index, rows in enumerate(np.array_split(np.arange(exposure_count), LOG_DAYS)):
        day_start = START + timedelta(index)
        impressions = pl.DataFrame({"guest": rows % guest_count}).select(
            time=pl.lit(day_start) if is_export else pl.lit(day_start.isoformat()),
            request_id=pl.lit("2ef423789a1eb336"),
            market=pl.lit(None, pl.String),
            release=pl.lit("0001-20260101-030000"),
            route=pl.lit("export" if is_export else "/recommend"),
            guest_id=guest_id,
            experiment=pl.lit("spring"),
            variant=pl.Series(["control", "treatment"]).gather(rows % guest_count % 2),
            source=pl.lit("personal"),
            first_rank=1,
            listing_ids=[f"home-{number:05d}" for number in range(10)],
        )
        stem = root / IMPRESSIONS_DIRECTORY / str(day_start.date())
        if is_export:
            impressions.write_parquet(f"{stem}.export.parquet")
        else:
            impressions.write_ndjson(f"{stem}.jsonl")


def measure_report(exposure_count: int) -> None:
    rows = []
    for label, guest_count, is_export in (
        ("Exports", exposure_count // LOG_DAYS, True),
        ("A server, every guest new", exposure_count, False),
    ):
        with tempfile.TemporaryDirectory() as directory:
            write_synthetic_lake(Path(directory), exposure_count, guest_count, is_export)
            command = [
                sys.executable,
                "-c",
                CLI_SCRIPT,
                "experiment",
                "spring",
                "--lake",
                directory,
            ]
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=sys.stderr) as process:
                peak_bytes = measure_peak_bytes(process)
                _, status, usage = os.wait4(process.pid, 0)
            assert status == 0
        rows.append(
            {
                "Exposures from": label,
                "Guests": guest_count,
                "Seconds": time.perf_counter() - start,
                "CPU seconds": usage.ru_utime + usage.ru_stime,
                "Peak GiB": peak_bytes / 2**30,
            }
        )
    title = f"{exposure_count:,} synthetic exposures and {BOOKING_COUNT:,} bookings"
    print_table(title, pl.DataFrame(rows), 2)


def measure_peak_bytes(process: subprocess.Popen) -> int:
    """Poll Linux's high-water mark, since `ru_maxrss` includes the parent's memory at the fork."""
    peak_kib = 0
    while "VmHWM" in (status := Path(f"/proc/{process.pid}/status").read_text()):
        peak_kib = int(status.partition("VmHWM:")[2].split()[0])
        time.sleep(0.02)
    return 1024 * peak_kib


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lake", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--exposures", type=int, default=10_000_000)
    options = parser.parse_args()
    if "overhead" in options.parts:
        with tempfile.TemporaryDirectory() as directory:
            measure_overhead(options.lake, Path(directory))
    if "report" in options.parts:
        measure_report(options.exposures)


if __name__ == "__main__":
    main()
