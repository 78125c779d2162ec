"""Time every query, command and route on a lake's live release, against `implicit`'s ALS.

    python -m benchmarks.interfaces LAKE [--parts PART...]

Each task is compared with a baseline task from the same run. Short tasks are interleaved, so that
background load affects both equally. ALS gets one BLAS thread, as `implicit` advises. A release
without a calendar gets a synthetic one.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.command_timing import REVUE_EXECUTABLE, measure_memory_gib
from benchmarks.implicit_baselines import InteractionMatrix, fit_als
from benchmarks.load import KeepAliveClient
from benchmarks.tables import print_table
from revue_core import Filter, Recommender, Settings
from revue_core.data.calendar import Calendar
from revue_core.model.fit import fit_model
from revue_core.model.model import Model
from revue_core.serving.export import write_export
from revue_core.serving.settings import ExportSettings
from tests.server.server_process import start_server

PARTS = ("training", "python", "batches", "exports", "commands", "http")
ROUND_COUNT = 15
CALLS_PER_ROUND = 20
MAX_BATCH_GUESTS = 20_000
SEARCH_TEXTS = ("quiet flat with a garden", "hot tub", "family home with a crib near the park")
SINGLE_TASK = "Python: one guest"
BATCH_TASK = "Python: 1,000 guests"
ALS_SINGLE_TASK = "ALS: one guest"
ALS_BATCH_TASK = "ALS: 1,000 guests"

type TaskFunction = Callable[[int], object]
"""Takes the index of the call, so that each call can use different inputs."""


class Task(NamedTuple):
    function: TaskFunction
    baseline: str | None = None


class Timing(NamedTuple):
    task: str
    milliseconds: float
    baseline: str | None = None


class InterfaceBenchmark:
    """Each name in `PARTS` has a method `measure_NAME`."""

    def __init__(self, lake: Path):
        self.lake = lake
        self.recommender = Recommender.open(lake)
        self.recommender.warm_up()
        self.model = self.recommender.model
        self.interactions = InteractionMatrix.from_stays(self.model.stays)
        guests = self.recommender.guests(min_stays=2).shuffle(seed=0)
        self.guests = guests.head(MAX_BATCH_GUESTS).to_list()
        self.guest_indices = np.searchsorted(self.interactions.guest_ids, self.guests)
        self.listings = self.recommender.listing_vectors()["listing_id"].shuffle(seed=0).to_list()
        start_time = time.perf_counter()
        self.als = fit_als(self.interactions, factors=128, random_state=0)
        self.als_training_ms = 1000 * (time.perf_counter() - start_time)

    def measure_training(self) -> Iterator[Timing]:
        model = self.model
        fit = partial(fit_model, model.features, model.stays, model.settings, Settings().compute)
        yield Timing("ALS: training", self.als_training_ms)
        yield Timing("Train towers, index and ranker", _time_call(fit), "ALS: training")

    def measure_python(self) -> Iterator[Timing]:
        recommender = self.recommender
        get_guest = self._get_guest
        get_listing = self._get_listing
        calendar_recommender = Recommender(_add_synthetic_calendar(self.model))
        first_night = calendar_recommender.model.calendar.first_night
        assert first_night is not None
        cheapest_decile = Filter(max_price=self.model.features.catalogue["price"].quantile(0.1))
        als_inputs = [(row, self.interactions.matrix[row]) for row in self.guest_indices[:500]]

        def recommend_with_als(i: int) -> object:
            return self.als.recommend(*als_inputs[i % len(als_inputs)], 10)

        def recommend_with_dates(i: int) -> object:
            check_in = first_night + timedelta(i % 150)
            where = Filter(check_in=check_in, check_out=check_in + timedelta(3))
            return calendar_recommender.recommend(get_guest(i), where=where, notify=_ignore_notice)

        def recommend_with_filter(i: int, where: Filter) -> object:
            return recommender.recommend(get_guest(i), where=where, notify=_ignore_notice)

        queries: dict[str, TaskFunction] = {
            "with reasons": lambda i: recommender.recommend(get_guest(i), explain=True),
            "cheapest tenth of listings": lambda i: recommend_with_filter(i, cheapest_decile),
            "a new filter each time": lambda i: recommend_with_filter(
                i, Filter(max_price=100 + i, amenities=("TV",))
            ),
            "new dates each time": recommend_with_dates,
            "book again": lambda i: recommend_with_filter(i, Filter(include_stayed=True)),
            "second page": lambda i: recommender.recommend(get_guest(i), offset=10),
            "with activity": lambda i: recommender.recommend(
                get_guest(i), activity=self._build_activity(i)
            ),
            "for stays": lambda i: recommender.recommend_for_stays(
                [get_listing(i), get_listing(i + 1)]
            ),
            "similar": lambda i: recommender.similar(get_listing(i)),
            "search": lambda i: recommender.search(_get_search_text(i), notify=_ignore_notice),
            "rerank 50": lambda i: recommender.rerank(get_guest(i), self.listings[:50]),
            "return chance": lambda i: recommender.return_chances(get_guest(i)),
        }
        tasks = {
            ALS_SINGLE_TASK: Task(recommend_with_als),
            f"{ALS_SINGLE_TASK}, BLAS on all cores": Task(recommend_with_als, ALS_SINGLE_TASK),
            SINGLE_TASK: Task(lambda i: recommender.recommend(get_guest(i)), ALS_SINGLE_TASK),
        }
        tasks |= {f"Python: {name}": Task(query, SINGLE_TASK) for name, query in queries.items()}
        yield from _time_interleaved(tasks)
        yield Timing("Python: audience", _time_call(lambda: recommender.audience(get_listing(0))))
        yield Timing("Python: open a release", _time_call(lambda: Recommender.open(self.lake)))

    def measure_batches(self) -> Iterator[Timing]:
        histories = self.interactions.matrix[self.guest_indices]
        tasks = {
            ALS_BATCH_TASK: Task(lambda _: self.als.recommend(self.guest_indices, histories, 10)),
            BATCH_TASK: Task(lambda _: self.recommender.recommend(self.guests), ALS_BATCH_TASK),
            f"{BATCH_TASK}, with reasons": Task(
                lambda _: self.recommender.recommend(self.guests, explain=True), BATCH_TASK
            ),
        }
        for timing in _time_interleaved(tasks, round_count=3, calls_per_round=1):
            yield timing._replace(milliseconds=1000 * timing.milliseconds / len(self.guests))

    def measure_exports(self) -> Iterator[Timing]:
        baseline = "Export: returning guests, six each"
        rules = {"max_share": 0.1, "new_share": 0.1}
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "top.parquet")

            def time_export(**options: Any) -> float:
                settings = ExportSettings(k=6, **options)
                return _time_call(lambda: write_export(self.recommender, path, settings))

            yield Timing(baseline, time_export())
            milliseconds = time_export(**rules)
            yield Timing("Export: no listing above 10%, a tenth new", milliseconds, baseline)
            if self.model.features.catalogue["price"].count():
                milliseconds = time_export(**rules, budget=0.3)
                yield Timing("Export: the same within a budget", milliseconds, baseline)

    def measure_commands(self) -> Iterator[Timing]:
        guest = self._get_guest(0)
        listing = self._get_listing(0)
        baseline = "Command: import torch"

        def create_task(subcommand: str, *arguments: object) -> Task:
            command = [REVUE_EXECUTABLE, subcommand, "--lake", self.lake, *arguments]
            return Task(lambda _: _run_command(command), baseline)

        with tempfile.TemporaryDirectory() as directory:
            guests_file = Path(directory, "guests.txt")
            guests_file.write_text("\n".join(map(str, self.guests)))
            tasks = {
                baseline: Task(lambda _: _run_command([sys.executable, "-c", "import torch"])),
                "Command: help": create_task("recommend", "--help"),
                "Command: one guest": create_task("recommend", guest),
                "Command: similar": create_task("similar", listing),
                "Command: search": create_task("search", SEARCH_TEXTS[0]),
                "Command: rerank 50": create_task("rerank", guest, *self.listings[:50]),
                "Command: audience": create_task("audience", listing),
                f"Command: {len(self.guests):,} guests as CSV": create_task(
                    "recommend", "--guests-file", guests_file, "--format", "csv"
                ),
            }
            yield from _time_interleaved(tasks, round_count=3, calls_per_round=1)

    def measure_http(self) -> Iterator[Timing]:
        get_guest = self._get_guest
        get_listing = self._get_listing
        single_task = "HTTP: one guest"
        lower_bound_task = "HTTP: an empty route, then the Python call"
        requests: dict[str, tuple[str, Callable[[int], object]]] = {
            "with reasons": ("/recommend", lambda i: {"guests": [get_guest(i)], "explain": True}),
            "with activity": (
                "/recommend",
                lambda i: {"guests": [get_guest(i)], "activity": self._build_activity(i)},
            ),
            "for stays": ("/recommend-for-stays", lambda i: {"listings": [get_listing(i)]}),
            "similar": ("/similar", lambda i: {"listing": get_listing(i)}),
            "search": ("/search", lambda i: {"text": _get_search_text(i)}),
            "rerank 50": (
                "/rerank",
                lambda i: {"guest": get_guest(i), "listings": self.listings[:50]},
            ),
            "return chance": ("/return-chances", lambda i: {"guests": [get_guest(i)]}),
            "history": ("/history", lambda i: {"guest": get_guest(i)}),
            "listings": ("/listings", lambda i: {"listings": [get_listing(i)]}),
            "city": ("/city", lambda _: None),
            "metrics": ("/metrics", lambda _: None),
        }
        with start_server(self.lake) as server:
            client = KeepAliveClient(server.base_url.port)

            def create_task(
                path: str, build_body: Callable[[int], object], baseline: str | None
            ) -> Task:
                def send_request(i: int) -> None:
                    client.send_request(path, build_body(i))
                    response = client.getresponse()
                    content = response.read()
                    if response.status != 200:
                        raise SystemExit(f"{path} returned status {response.status}: {content!r}")

                return Task(send_request, baseline)

            def call_empty_route_and_python(i: int) -> None:
                client.fetch_json("/markets")
                self.recommender.recommend(get_guest(i))

            tasks = {
                lower_bound_task: Task(call_empty_route_and_python),
                single_task: create_task(
                    "/recommend", lambda i: {"guests": [get_guest(i)]}, lower_bound_task
                ),
            }
            for name, (path, build_body) in requests.items():
                tasks[f"HTTP: {name}"] = create_task(path, build_body, single_task)
            yield from _time_interleaved(tasks)
            slow_tasks = {
                "HTTP: 1,000 guests": create_task(
                    "/recommend", lambda _: {"guests": self.guests[:1000]}, ALS_BATCH_TASK
                ),
                "HTTP: audience": create_task(
                    "/audience", lambda i: {"listing": get_listing(i)}, baseline=None
                ),
            }
            yield from _time_interleaved(slow_tasks, round_count=3, calls_per_round=1)
            memory_gib = measure_memory_gib(psutil.Process(server.process.pid))
            print(f"The server uses {memory_gib:.2f} GiB.")

    def _get_guest(self, call_index: int) -> int | str:
        return self.guests[call_index % len(self.guests)]

    def _get_listing(self, call_index: int) -> int | str:
        return self.listings[call_index % len(self.listings)]

    def _build_activity(self, call_index: int) -> list[dict[str, object]]:
        as_of_date = date(1970, 1, 1) + timedelta(self.model.city.as_of_day)
        return [
            {
                "guest_id": self._get_guest(call_index),
                "listing_id": self._get_listing(call_index),
                "kind": "stay",
                "date": as_of_date.isoformat(),
            }
        ]


def measure_interfaces(lake: Path, parts: Sequence[str] = PARTS) -> pl.DataFrame:
    """Return the milliseconds of each task, and their ratio to those of its baseline task."""
    benchmark = InterfaceBenchmark(lake)
    timings = [timing for part in parts for timing in getattr(benchmark, f"measure_{part}")()]
    schema = {"Task": pl.String, "ms": pl.Float64, "Baseline": pl.String}
    table = pl.DataFrame([tuple(timing) for timing in timings], schema, orient="row")
    baseline_ms = pl.col("Baseline").replace_strict(table["Task"], table["ms"], default=None)
    return table.with_columns(Ratio=pl.col("ms") / baseline_ms)


def _add_synthetic_calendar(model: Model) -> Model:
    """If `model` has no calendar, add one in which each listing is free in 70% of the weeks."""
    if not model.calendar.is_empty:
        return model
    first_night = date(2030, 1, 1)
    last_night = first_night + timedelta(weeks=52, days=-1)
    weeks = pl.date_range(first_night, last_night, "1w", eager=True).to_frame("date")
    spans = model.features.catalogue.select("listing_id").join(weeks, how="cross")
    spans = spans.filter(np.random.default_rng(0).random(len(spans)) < 0.7)
    spans = spans.with_columns(nights=7, minimum_nights=1, maximum_nights=30)
    return replace(model, calendar=Calendar(spans, first_night, last_night))


def _time_interleaved(
    tasks: dict[str, Task], round_count: int = ROUND_COUNT, calls_per_round: int = CALLS_PER_ROUND
) -> list[Timing]:
    """Run the tasks round-robin, and return the median time of each."""
    samples_ms = defaultdict(list)
    for round_index in range(round_count):
        call_indices = range(round_index * calls_per_round, (round_index + 1) * calls_per_round)
        for name, task in tasks.items():
            thread_limit = 1 if name in (ALS_SINGLE_TASK, ALS_BATCH_TASK) else None
            with threadpool_limits(thread_limit, "blas"):
                for call_index in call_indices:
                    samples_ms[name].append(_time_call(partial(task.function, call_index)))
    return [
        Timing(name, statistics.median(samples_ms[name]), task.baseline)
        for name, task in tasks.items()
    ]


def _time_call(function: Callable[[], object]) -> float:
    """Return the duration of `function()` in milliseconds."""
    start_time = time.perf_counter()
    function()
    return 1000 * (time.perf_counter() - start_time)


def _get_search_text(call_index: int) -> str:
    return SEARCH_TEXTS[call_index % len(SEARCH_TEXTS)]


def _ignore_notice(notice: object) -> None:
    pass


def _run_command(command: Sequence[object]) -> None:
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lake", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    table = measure_interfaces(options.lake, options.parts)
    print_table("Queries, commands and routes", table, decimals=2)


if __name__ == "__main__":
    main()
