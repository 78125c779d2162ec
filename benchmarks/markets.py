"""Train many small synthetic markets on two Celery workers, with PostgreSQL and Redis on loopback.

    python -m benchmarks.markets 5 50 --config settings.yaml

Requires the packages `dagster-celery`, `dagster-postgres` and `redis`, and both servers installed.
One worker is killed during the first tick. This script replaces Dagster's daemon: it evaluates the
schedule and the sensor, and executes four runs at a time.
"""

import argparse
import multiprocessing
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import dagster as dg
import polars as pl
import psutil
import yaml

from benchmarks.command_timing import measure_memory_gib
from benchmarks.tables import print_table
from revue_assets.definitions import definitions_on
from revue_core.data.demo_markets import write_demo_markets
from revue_core.lake.lake_markets import add_market, list_market_lakes
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import RunOptions, persist_options
from revue_core.releases.loading import read_live_name
from tests.postgres import start_postgres

MAX_CONCURRENT_RUNS = 4
WORKER_COUNT = 2
SENSOR_INTERVAL_SECONDS = 10


def build_celery_job() -> dg.JobDefinition:
    from dagster_celery import celery_executor

    return definitions_on(celery_executor).resolve_job_def("retrain")


def measure_markets(market_count: int, config: Path) -> dict[str, Any]:
    """Run schedule ticks until one requests no run, and return a row of the results table."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lake = _create_lake(directory, market_count, config, stack.enter_context(start_postgres()))
        port = _find_free_port()
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        stack.enter_context(_start_process(redis))
        broker_url = f"redis://127.0.0.1:{port}"
        workers = [
            stack.enter_context(_start_celery_worker(broker_url, f"w{index}"))
            for index in range(WORKER_COUNT)
        ]
        instance = stack.enter_context(dg.DagsterInstance.get())
        daemon = _SimulatedDaemon(instance, broker_url)

        def try_kill_worker() -> bool:
            """Kill a worker if it is executing a step and some market has trained its towers."""
            is_in_step = any(".locks" in file.path for file in workers[0].open_files())
            if not (is_in_step and any(lake.root.glob("markets/*/assets/two_tower"))):
                return False
            workers[0].kill()
            stack.enter_context(_start_celery_worker(broker_url, "replacement"))
            return True

        row: dict[str, Any] = {"Markets": market_count}
        row["First night, s"] = daemon.run_tick(inject_fault=try_kill_worker).seconds
        row["Released"] = _count_released_markets(lake)
        row["Peak, GiB"] = daemon.peak_gib
        row["Failed"] = daemon.count_runs(dg.DagsterRunStatus.FAILURE)
        row["Second night, s"] = daemon.run_tick().seconds
        row["Released then"] = _count_released_markets(lake)
        tick = daemon.run_tick()
        while tick.run_count:
            tick = daemon.run_tick()
        row["Idle tick, s"] = tick.seconds
        return row


class _TickResult(NamedTuple):
    run_count: int
    seconds: float


class _SimulatedDaemon:
    def __init__(self, instance: dg.DagsterInstance, broker_url: str):
        self.peak_gib = 0.0
        self._instance = instance
        self._run_config = {"execution": {"config": {"broker": broker_url, "backend": broker_url}}}
        self._definitions = definitions_on(dg.in_process_executor)

    def run_tick(self, inject_fault: Callable[[], bool] | None = None) -> _TickResult:
        """Evaluate the nightly schedule, and wait for its runs.

        `inject_fault` is called every second until it returns True.
        """
        start_time = time.monotonic()
        repository = self._definitions.get_repository_def()
        with dg.build_schedule_context(self._instance, repository_def=repository) as context:
            tick = repository.get_schedule_def("nightly").evaluate_tick(context)
        requests = tick.run_requests or []
        expected_count = self._count_finished_runs() + len(requests)
        if requests:
            pool = ProcessPoolExecutor(MAX_CONCURRENT_RUNS, multiprocessing.get_context("spawn"))
            for request in requests:
                run_config = {**request.run_config, **self._run_config}
                pool.submit(_execute_run, run_config, request.asset_selection, request.tags)
            while self._count_finished_runs() < expected_count:
                time.sleep(1)
                if inject_fault and inject_fault():
                    inject_fault = None
                if int(time.monotonic()) % SENSOR_INTERVAL_SECONDS == 0:
                    self._evaluate_sensor()
                    self.peak_gib = max(self.peak_gib, measure_memory_gib(psutil.Process()))
            for process in multiprocessing.active_children():
                process.kill()  # The run whose worker was killed would otherwise never exit.
        return _TickResult(len(requests), time.monotonic() - start_time)

    def count_runs(self, *statuses: dg.DagsterRunStatus) -> int:
        return self._instance.get_runs_count(dg.RunsFilter(statuses=list(statuses)))

    def _count_finished_runs(self) -> int:
        return self.count_runs(dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE)

    def _evaluate_sensor(self) -> None:
        sensor = self._definitions.resolve_sensor_def("lake_state")
        sensor(dg.build_sensor_context(self._instance))


def _execute_run(
    run_config: dict[str, Any], selection: Sequence[dg.AssetKey] | None, tags: Mapping[str, str]
) -> None:
    run_config |= {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    with dg.DagsterInstance.get() as instance:
        job = dg.build_reconstructable_job("benchmarks.markets", "build_celery_job")
        dg.execute_job(job, instance, run_config, tags, asset_selection=selection)


def _create_lake(directory: Path, market_count: int, config: Path, database_url: str) -> Lake:
    lake = Lake(directory / "lake")
    lake.create()
    persist_options(lake, RunOptions(config=str(config.absolute())))
    for snapshot in write_demo_markets(directory, markets=market_count, listings=40, guests=150):
        add_market(lake.root, snapshot.name)
        persist_options(Lake(lake.root, snapshot.name), RunOptions(data=str(snapshot)))
    settings = yaml.safe_load(files("revue_assets").joinpath("dagster.yaml").read_text())
    postgres_url = database_url.replace("://", "+psycopg2://")
    settings["storage"] = {"postgres": {"postgres_url": postgres_url}}
    # The default limit serialises access to a GPU, and this benchmark uses none.
    settings["concurrency"]["pools"]["default_limit"] = MAX_CONCURRENT_RUNS
    (lake.dagster_home / "dagster.yaml").write_text(yaml.safe_dump(settings))
    os.environ.update(REVUE_LAKE=str(lake.root), DAGSTER_HOME=str(lake.dagster_home))
    return lake


def _count_released_markets(lake: Lake) -> int:
    markets = list_market_lakes(lake.root)
    return sum(1 for market in markets if read_live_name(market.directory))


def _start_celery_worker(broker_url: str, name: str) -> AbstractContextManager[psutil.Popen]:
    command = [sys.executable, "-m", "celery", "-A", "dagster_celery.app", "-b", broker_url]
    command += ["--result-backend", broker_url, "worker", "--pool", "solo", "-Q", "dagster,gpu"]
    command += ["--prefetch-multiplier", "1", "--without-mingle", "--without-gossip"]
    command += ["-l", "ERROR", "-n", name]
    return _start_process(command)


@contextmanager
def _start_process(command: list[str]) -> Iterator[psutil.Popen]:
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
        process.wait()


def _find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="+", type=int, help="numbers of markets")
    parser.add_argument("--config", type=Path, required=True, help="the lake's settings file")
    options = parser.parse_args()
    for market_count in options.counts:
        row = measure_markets(market_count, options.config)
        print_table("Markets on Celery", pl.DataFrame([row]), decimals=1)


if __name__ == "__main__":
    main()
