"""Measure the time and memory of `revue` commands, run as subprocesses."""

import os
import re
import subprocess
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

REVUE_EXECUTABLE = Path(sys.executable).with_name("revue")
SAMPLE_INTERVAL_SECONDS = 0.25
TOTAL = "total"


@dataclass(frozen=True)
class ResourceUsage:
    seconds: float
    peak_gib: float
    cpu_seconds: float


def run_pipeline(
    lake: Path, snapshot: Path, *options: str, checkout: Path | None = None
) -> dict[str, ResourceUsage]:
    """Run `revue run`, and return the usage of each asset and, under `TOTAL`, of the command.

    If `checkout` is given, its code runs instead of the installed version.
    """
    environment = os.environ | ({"PYTHONPATH": str(checkout)} if checkout else {})
    command = [REVUE_EXECUTABLE, "run", "--lake", lake, "--data", snapshot, *options]
    seconds: dict[str, float] = {}
    peak_gib: dict[str, float] = defaultdict(float)
    cpu_seconds: dict[str, float] = defaultdict(float)
    current_asset = TOTAL
    start_time = time.perf_counter()

    def sample_usage() -> None:
        while process.poll() is None:
            peak_gib[current_asset] = max(peak_gib[current_asset], measure_memory_gib(process))
            with suppress(psutil.NoSuchProcess):
                # User and system time, of the process and of its finished children.
                cumulative_seconds = sum(process.cpu_times()[:4])
                cpu_seconds[current_asset] += cumulative_seconds - sum(cpu_seconds.values())
            time.sleep(SAMPLE_INTERVAL_SECONDS)

    with (
        psutil.Popen(
            command, stdout=sys.stderr, stderr=subprocess.PIPE, text=True, env=environment
        ) as process,
        ThreadPoolExecutor() as executor,
    ):
        executor.submit(sample_usage)
        for line in process.stderr:
            print(line, end="", file=sys.stderr)
            if start_match := re.match(r"(\w+) \.\.\.$", line):
                current_asset = start_match[1]
            elif end_match := re.match(r"(\w+): done in ([\d.]+) s", line):
                seconds[end_match[1]] = float(end_match[2])
    if process.returncode:
        raise SystemExit(f"revue run failed on {snapshot}")
    usage = {
        asset: ResourceUsage(seconds[asset], peak_gib[asset], cpu_seconds[asset])
        for asset in seconds
    }
    usage[TOTAL] = ResourceUsage(
        time.perf_counter() - start_time, max(peak_gib.values()), sum(cpu_seconds.values())
    )
    return usage


def measure_memory_gib(process: psutil.Process) -> float:
    """Return the summed RSS of `process` and its descendants. Shared pages count in each."""
    total_bytes = 0
    with suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            total_bytes += member.memory_info().rss
    return total_bytes / 2**30


def time_maintenance_commands(lake: Path, guest_id: object) -> dict[str, float]:
    """Return the seconds of each maintenance command. They modify `lake`, and erase `guest_id`."""
    commands = {
        "run, with nothing new": ["run"],
        "run --trial, of the ranker": ["run", "--trial", "timed", "--set", "ranker.seed=1"],
        "compare": ["compare", "live", "timed"],
        "promote": ["promote", "timed"],
        "releases": ["releases"],
        "rollback": ["rollback"],
        "forget": ["forget", str(guest_id)],
    }
    seconds = {}
    # A warm-up run: a lake that another version built would be retrained in the first timed one.
    subprocess.run([REVUE_EXECUTABLE, "run", "--lake", lake], stdout=sys.stderr, check=True)
    for name, arguments in commands.items():
        start_time = time.perf_counter()
        subprocess.run(
            [REVUE_EXECUTABLE, *arguments, "--lake", lake], stdout=sys.stderr, check=True
        )
        seconds[name] = time.perf_counter() - start_time
    return seconds
