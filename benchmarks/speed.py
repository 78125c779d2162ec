"""Measure the time and peak memory of every stage and interface on a snapshot, against baselines.

    python -m benchmarks.speed SNAPSHOT [--next SNAPSHOT] [--smaller SNAPSHOT] [--against CHECKOUT]
                                        [--parts PART...] [--lake DIR]

The text models should be downloaded already, and the machine should be otherwise idle.
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.command_timing import (
    TOTAL,
    ResourceUsage,
    run_pipeline,
    time_maintenance_commands,
)
from benchmarks.interfaces import measure_interfaces
from benchmarks.stock_baseline import estimate_stock_seconds
from benchmarks.tables import print_table
from revue_core import Recommender

# `plain` is the baseline built from stock library calls, and `upkeep` the maintenance commands.
PARTS = ("runs", "plain", "interfaces", "upkeep")


def benchmark_runs(options: argparse.Namespace, lake: Path, scratch_directory: Path) -> float:
    """Print the resource usage of each stage, and return the seconds of the cold run."""
    snapshots = {"Cold": options.snapshot}
    if options.next:
        snapshots["Next snapshot"] = options.next
    runs = {}
    baseline_totals = {}
    for name, snapshot in snapshots.items():
        runs[name] = run_pipeline(lake, snapshot)
        if options.against:
            usage = run_pipeline(scratch_directory / "against", snapshot, checkout=options.against)
            baseline_totals[name] = usage[TOTAL]
    if options.smaller:
        runs["Smaller"] = run_pipeline(scratch_directory / "smaller", options.smaller)
    tables = [_build_usage_table(name, usage) for name, usage in runs.items()]
    table = pl.concat(tables, how="align_left")
    if options.smaller:
        # Times are logged to a tenth of a second.
        table = table.with_columns(Growth=pl.col("Cold, s") / pl.col("Smaller, s").clip(0.1))
    table = table.sort(pl.col("Stage").cast(pl.Enum(list(runs["Cold"]))))
    print_table("`revue run`: time and peak memory of all processes", table, decimals=1)
    if baseline_totals:
        seconds = pl.Series([runs[name][TOTAL].seconds for name in baseline_totals])
        table = _build_usage_table("Baseline", baseline_totals)
        table = table.with_columns(Speedup=pl.col("Baseline, s") / seconds)
        print_table(f"Against {options.against.name}", table, decimals=2)
    return runs["Cold"][TOTAL].seconds


def benchmark_stock_baseline(snapshot: Path, lake: Path, cold_run_seconds: float | None) -> None:
    seconds = estimate_stock_seconds(snapshot, lake)
    seconds[TOTAL] = sum(seconds.values())
    hours = [stage_seconds / 3600 for stage_seconds in seconds.values()]
    table = pl.DataFrame({"Stage": list(seconds), "Hours": hours})
    if cold_run_seconds:
        table = table.with_columns((pl.col("Hours") * 3600 / cold_run_seconds).alias("Cold runs"))
    print_table("Stock library calls, extrapolated from samples", table, decimals=2)


def benchmark_maintenance(lake: Path) -> None:
    guest_id = Recommender.open(lake).guests(min_stays=2)[0]
    seconds = time_maintenance_commands(lake, guest_id)
    table = pl.DataFrame({"Command": list(seconds), "Seconds": list(seconds.values())})
    print_table("Maintenance commands", table, decimals=1)


def _build_usage_table(run_name: str, usage_by_stage: dict[str, ResourceUsage]) -> pl.DataFrame:
    rows = [(stage, usage.seconds, usage.peak_gib) for stage, usage in usage_by_stage.items()]
    return pl.DataFrame(rows, ["Stage", f"{run_name}, s", f"{run_name}, GiB"], orient="row")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("snapshot", type=Path)
    parser.add_argument("--next", type=Path, metavar="SNAPSHOT", help="later, of the same market")
    parser.add_argument("--smaller", type=Path, metavar="SNAPSHOT", help="to measure scaling")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="of another version")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--lake", type=Path, help="the lake to create, or that of earlier runs")
    options = parser.parse_args()
    needs_new_lake = "runs" in options.parts
    has_lake = bool(options.lake and options.lake.exists())
    if needs_new_lake == has_lake:
        parser.error("the part `runs` needs a new lake, and the others a lake that it has created")

    with tempfile.TemporaryDirectory() as scratch_directory:
        lake = options.lake or Path(scratch_directory, "lake")
        cold_run_seconds = None
        if "runs" in options.parts:
            cold_run_seconds = benchmark_runs(options, lake, Path(scratch_directory))
        if "interfaces" in options.parts:
            print_table("Training and a top 10", measure_interfaces(lake), decimals=2)
        if "plain" in options.parts:
            benchmark_stock_baseline(options.snapshot, lake, cold_run_seconds)
        if "upkeep" in options.parts:  # Last, since it erases a guest.
            benchmark_maintenance(lake)


if __name__ == "__main__":
    main()
