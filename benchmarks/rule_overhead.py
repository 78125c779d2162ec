"""Measure the CPU time that business rules and an experiment add to one query and to the export.

    python -m benchmarks.rule_overhead LAKE [--guests 5000] [--rounds 3] [--earlier-exports 1]
        [--parts http python export]

The rules boost the listings above the median price, and rank by price. Synthetic data gives every
tenth guest a declined request, every fiftieth an opt-out, and everyone earlier exports. Both
variants of the experiment use the live model, since a popular variant or a holdout saves time.
"""

import argparse
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from datetime import date
from functools import partial
from pathlib import Path

import polars as pl
import psutil

from benchmarks.load import KeepAliveClient
from benchmarks.tables import print_table
from revue_core import Recommender, Settings
from revue_core.experiments.logged_export import write_logged_export
from revue_core.model.experiment_settings import ExperimentSettings
from revue_core.model.model import Model
from revue_core.releases.publishing import publish_release
from revue_core.serving.rules import apply_rules
from revue_core.serving.settings import ExportSettings, RuleSettings
from tests.server.server_process import start_server

PLAIN, RULES, BOTH = "No rules", "Rules", "Rules and experiment"
QUERIES_PER_ROUND = 100
QUERY_ROUND_COUNT = 10
PARTS = ("http", "python", "export")
PAIR_COLUMNS = ["guest_id", "listing_id"]
EXPERIMENT = ExperimentSettings.model_validate(
    {"name": "overhead", "variants": {"a": {"model": "live"}, "b": {"model": "live"}}}
)

type CpuTimer = Callable[[int], float]
"""Runs the round of the given index, and returns its CPU seconds."""


def build_models(plain: Recommender, guest_ids: pl.Series) -> dict[str, Model]:
    declined = plain.recommend(guest_ids[::10], 1).select(
        *PAIR_COLUMNS, date=date(2020, 1, 1), outcome=pl.lit("declined")
    )
    boost = {
        "where": {"min_price": plain.model.features.catalogue["price"].median()},
        "factor": 1.5,
    }
    rules = RuleSettings.model_validate({"boosts": [boost], "value_column": "price"})
    model = apply_rules(replace(plain.model, non_stays=declined), rules)
    return {PLAIN: plain.model, RULES: model, BOTH: replace(model, experiment=EXPERIMENT)}


def compare_cpu_times(
    work: str, timers: dict[str, CpuTimer], round_count: int
) -> dict[str, object]:
    """Run the timers round-robin after a warm-up, and return each one's median ratio to `PLAIN`."""
    seconds = defaultdict(list)
    for round_index in range(round_count + 1):
        for name, timer in timers.items():
            seconds[name].append(timer(round_index))
    row: dict[str, object] = {
        "work": work,
        "CPU s per round": statistics.median(seconds[PLAIN][1:]),
    }
    for name in list(timers)[1:]:
        ratios = [value / plain for value, plain in zip(seconds[name], seconds[PLAIN], strict=True)]
        row[name] = statistics.median(ratios[1:])
    return row


def time_queries(
    run_query: Callable[[str], object],
    get_cpu_seconds: Callable[[], float],
    guests: list[str],
    round_index: int,
) -> float:
    start_seconds = get_cpu_seconds()
    for position in range(round_index * QUERIES_PER_ROUND, (round_index + 1) * QUERIES_PER_ROUND):
        run_query(guests[position % len(guests)])
    return get_cpu_seconds() - start_seconds


def measure_http(models: dict[str, Model], guests: list[str], directory: Path) -> dict[str, object]:
    timers: dict[str, CpuTimer] = {}
    with ExitStack() as stack:
        for name, model in models.items():
            publish_release(directory / name, model, Settings())
            server = stack.enter_context(start_server(directory / name))
            process = psutil.Process(server.process.pid)
            timers[name] = partial(_time_requests, server.base_url.port, process, guests)
        return compare_cpu_times("One guest over HTTP", timers, QUERY_ROUND_COUNT)


def _time_requests(
    port: int, process: psutil.Process, guests: list[str], round_index: int
) -> float:
    client = KeepAliveClient(port)
    return time_queries(
        lambda guest: client.fetch_json("/recommend", {"guests": [guest]}),
        lambda: sum(process.cpu_times()[:2]),
        guests,
        round_index,
    )


def measure_export(
    recommenders: dict[str, Recommender],
    guest_ids: pl.Series,
    directory: Path,
    round_count: int,
    earlier_export_count: int,
) -> dict[str, object]:
    """Export `guest_ids`. All sides omit the other guests through `exclude_guests`."""
    plain = recommenders[PLAIN]
    all_ids = plain.guests(2)
    other_ids = all_ids.filter(~all_ids.is_in(guest_ids.implode()))
    other_ids.to_frame().write_csv(directory / "others.csv")
    pl.concat([other_ids, guest_ids[::50]]).to_frame().write_csv(directory / "opted_out.csv")
    plain_settings = ExportSettings(
        exclude_guests=str(directory / "others.csv") if len(other_ids) else None
    )
    settings = ExportSettings(exclude_guests=str(directory / "opted_out.csv"), repeat_after_days=14)
    sent = recommenders[RULES].recommend(guest_ids, settings.k * earlier_export_count)
    sent = sent.select(PAIR_COLUMNS).cast(pl.String).cast(pl.Categorical)

    def time_export(name: str, round_index: int) -> float:
        lake = directory / f"{name} {round_index}"
        lake.mkdir()
        start_seconds = time.process_time()
        write_logged_export(
            recommenders[name],
            lake / "export.parquet",
            plain_settings if name == PLAIN else settings,
            lake,
            None,
            sent=None if name == PLAIN else sent,
        )
        return time.process_time() - start_seconds

    timers: dict[str, CpuTimer] = {name: partial(time_export, name) for name in recommenders}
    return compare_cpu_times(f"Export of {len(guest_ids):,} guests", timers, round_count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lake", type=Path)
    parser.add_argument("--guests", type=int, help="export a sample of this many guests")
    parser.add_argument("--rounds", type=int, default=3, help="the number of timed exports")
    parser.add_argument("--earlier-exports", type=int, default=1, help="lists not to repeat")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    plain = Recommender(apply_rules(Recommender.open(options.lake).model, RuleSettings()))
    guest_ids = plain.guests(2).shuffle(seed=0)[: options.guests]
    guests = guest_ids.cast(pl.String).to_list()
    models = build_models(plain, guest_ids)
    recommenders = {name: Recommender(model, "0001") for name, model in models.items()}
    timers: dict[str, CpuTimer] = {
        name: partial(time_queries, recommenders[name].recommend, time.process_time, guests)
        for name in (PLAIN, RULES)
    }
    with tempfile.TemporaryDirectory() as directory:
        measurements = {
            "http": partial(measure_http, models, guests, Path(directory)),
            "python": partial(compare_cpu_times, "One guest in Python", timers, QUERY_ROUND_COUNT),
            "export": partial(
                measure_export,
                recommenders,
                guest_ids,
                Path(directory),
                options.rounds,
                options.earlier_exports,
            ),
        }
        rows = [measurements[part]() for part in options.parts]
    print_table("CPU time, relative to no rules", pl.DataFrame(rows), decimals=2)


if __name__ == "__main__":
    main()
