"""The error rates and the power of the experiment report, on simulated experiments.

    python -m benchmarks.experiment_errors SOURCE [--runs 1000]

SOURCE has bookings with booking times, and events. Guests, exposures and bookings are real. If it
has no amounts, revenue is simulated: nights times a log-normal rate per listing.
"""

import argparse
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.tables import print_table
from revue_core import read_dump
from revue_core.data.bookings import create_empty_non_stays, list_bookings
from revue_core.data.dump import read_events
from revue_core.experiments.analysis import analyse_experiment, compare_variants, get_moments
from revue_core.experiments.assignment import assign_variants
from revue_core.experiments.inference import (
    Difference,
    estimate_difference,
    find_mismatched_variants,
)
from revue_core.experiments.outcomes import (
    COVARIATES,
    compute_daily_moments,
    encode_bookings,
    select_first_exposures,
)
from revue_core.model.experiment_settings import ExperimentSettings

WEEKS = 13
START_COUNT = 5
METRICS = list(COVARIATES)
# The report's boundary is above 3.3 pooled standard errors, so a day under this value cannot show
# a difference. Skipping such days makes the benchmark a hundred times faster.
SCREENING_Z = 3.0


@dataclass(frozen=True)
class Scenario:
    """Who is exposed, and the variants' weights, the control's first."""

    label: str
    weights: tuple[int, ...]
    is_on_visit: bool = False
    guest_fraction: float = 1


SCENARIOS = [
    Scenario("Export, 50/50", (1, 1)),
    Scenario("Export, 10% holdout", (1, 9)),
    Scenario("Export, 5% treated", (19, 1)),
    Scenario("Export, four variants", (1, 1, 1, 1)),
    Scenario("Export, a tenth of the guests, 20/80", (1, 4), guest_fraction=0.1),
    Scenario("First visit, 50/50", (1, 1), is_on_visit=True),
]


class Simulation:
    """One scenario from one start day. Each run assigns the guests anew."""

    def __init__(
        self, scenario: Scenario, bookings: pl.DataFrame, events: pl.DataFrame, start: datetime
    ):
        self.scenario = scenario
        end = start + timedelta(weeks=WEEKS)
        bookings = bookings.filter(pl.col("timestamp") < end)
        if scenario.is_on_visit:
            visits = events.filter(pl.col("timestamp").is_between(start, end))
            exposures = visits.group_by("guest_id").agg(time=pl.col("timestamp").min())
        else:
            earlier = bookings.filter(pl.col("timestamp") < start)
            exposures = earlier.select(pl.col("guest_id").unique(), time=start)
        exposures = exposures.sort("guest_id").sample(fraction=scenario.guest_fraction, seed=0)
        self.exposures = exposures.with_columns(pl.col("time").dt.replace_time_zone("UTC"))
        self.bookings = encode_bookings(bookings)

        # The forecast sees nothing after the start, or after two weeks if guests arrive over time.
        known_until = start + timedelta(weeks=2 * scenario.is_on_visit)
        experiment, assigned = self.assign_guests(0)
        result = analyse_experiment(
            experiment,
            [assigned.filter(exposures["time"] <= known_until)],
            bookings.filter(pl.col("timestamp") < known_until),
        )
        (horizon,) = (horizon for horizon in result.horizons if horizon.weeks == WEEKS)
        self.detectable_lifts = horizon.detectable_lifts

    def assign_guests(self, run: int) -> tuple[ExperimentSettings, pl.DataFrame]:
        variants = {
            f"v{index}": {"model": "live", "weight": weight}
            for index, weight in enumerate(self.scenario.weights)
        }
        experiment = ExperimentSettings(name=f"run-{run}", variants=variants)
        names = assign_variants(experiment, self.exposures["guest_id"])
        return experiment, self.exposures.with_columns(variant=pl.Series(names))

    def run_null(self, run: int) -> dict[str, bool]:
        """Read an A/A experiment on every day."""
        experiment, assigned = self.assign_guests(run)
        moments = compute_daily_moments(
            select_first_exposures([assigned], experiment), self.bookings
        )
        is_different = any(
            difference and difference.is_significant
            for day in screen_days(moments, METRICS)
            for differences in compare_variants(
                experiment, get_moments(moments, day), METRICS
            ).values()
            for difference in differences.values()
        )
        counts = dict(assigned["variant"].value_counts().iter_rows())
        is_mismatched = bool(find_mismatched_variants(counts, experiment.fractions))
        return {"False differences": is_different, "False mismatches": is_mismatched}

    def run_planted(self, run: int, metric: str) -> dict[str, bool]:
        """Lift `v1` by what the forecast calls detectable in `metric`, and read it every day."""
        lift = self.detectable_lifts[metric]
        experiment, assigned = self.assign_guests(run)
        exposures = select_first_exposures([assigned], experiment)
        planted = plant_bookings(exposures, self.bookings, metric, lift, run)
        moments = compute_daily_moments(exposures, pl.concat([self.bookings, planted]))

        def get_difference(day: date) -> Difference | None:
            by_variant = get_moments(moments, day)
            interval_count = len(METRICS) * (len(experiment.variants) - 1)
            return estimate_difference(by_variant["v0"], by_variant["v1"], metric, interval_count)

        last = get_difference(date.max)
        assert last
        is_found = last.low > 0 or any(
            look and look.low > 0 for look in map(get_difference, screen_days(moments, [metric]))
        )
        is_covered = last.lift_low <= lift and (last.lift_high is None or lift <= last.lift_high)
        return {"Found": is_found, "Covered": is_covered}


def plant_bookings(
    exposures: pl.DataFrame, bookings: pl.DataFrame, metric: str, lift: float, seed: int
) -> pl.DataFrame:
    """Copy random guests' later bookings to guests of `v1`, to raise `metric` by `lift`."""
    generator = np.random.default_rng(seed)
    later = bookings.join(exposures, on="guest_key").filter(pl.col("booked_at") >= pl.col("time"))
    donors = later["guest_key"].unique().sort()
    recipients = exposures.filter(variant="v1")
    if metric == "conversion":
        recipients = recipients.filter(~pl.col("guest_key").is_in(donors.implode()))
        probability = lift * len(donors) / (len(exposures) - len(donors))
        copy_counts = (generator.random(len(recipients)) < probability).astype(int)
    else:
        copy_counts = generator.poisson(lift * len(donors) / len(exposures), len(recipients))
    recipients = recipients[np.arange(len(recipients)).repeat(copy_counts)]
    donor_keys = donors.gather(generator.integers(len(donors), size=len(recipients)))
    return (
        recipients.with_columns(donor=donor_keys)
        .join(later.select(bookings.columns), left_on="donor", right_on="guest_key")
        .with_columns(booked_at=pl.max_horizontal("booked_at", "time"))
        .select(bookings.columns)
    )


def screen_days(moments: pl.DataFrame, metrics: list[str]) -> list[date]:
    """Return the days on which a CUPED difference exceeds `SCREENING_Z` pooled standard errors."""
    days = moments.select(pl.col("day").unique().sort())
    control, *others = (
        days.join_asof(moments.filter(variant=name).drop("variant"), on="day").drop("day")
        for name in moments["variant"].dtype.categories
    )
    is_selected = np.zeros(len(days), bool)
    for other in others:
        a, b = (
            dict(zip(frame.columns, frame.to_numpy().T, strict=True)) for frame in (control, other)
        )
        means = {name: (a[name] + b[name]) / (a["guests"] + b["guests"]) for name in a}
        for y in metrics:
            x = COVARIATES[y]
            covariance = means[f"{y}*{x}"] - means[y] * means[x]
            theta = np.nan_to_num(covariance / (means[f"{x}^2"] - means[x] ** 2))
            variance = means[f"{y}^2"] - means[y] ** 2 - theta * covariance
            difference = (b[y] - theta * b[x]) / b["guests"] - (a[y] - theta * a[x]) / a["guests"]
            error = np.sqrt(variance * (1 / a["guests"] + 1 / b["guests"]))
            is_selected |= np.abs(difference) > SCREENING_Z * error
    return days["day"].filter(is_selected).to_list()


def simulate_missing_revenue(bookings: pl.DataFrame) -> pl.DataFrame:
    if bookings["revenue"].count():
        return bookings
    listings = bookings["listing_id"].rank("dense").to_numpy()
    rates = np.random.default_rng(0).lognormal(np.log(100), 1, listings.max() + 1)[listings]
    nights = (pl.col("check_out") - pl.col("check_in")).dt.total_days().fill_null(1)
    return bookings.with_columns(revenue=nights * pl.Series(rates))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--runs", type=int, default=1000, help="A/A and planted runs per scenario")
    options = parser.parse_args()
    np.seterr(divide="ignore", invalid="ignore")
    listings, stays = read_dump(options.source)
    bookings = simulate_missing_revenue(list_bookings(stays.rows, create_empty_non_stays()))
    events = read_events(options.source, listings.rows).rows
    last_start = bookings.select(pl.col("timestamp").max().dt.truncate("1d")).item()
    starts = [last_start - timedelta(weeks=WEEKS + 6 * index) for index in range(START_COUNT)]
    for scenario in SCENARIOS:
        simulations = [Simulation(scenario, bookings, events, start) for start in starts]
        runs = [(run, simulations[run % START_COUNT]) for run in range(options.runs)]
        guest_count = np.mean([len(simulation.exposures) for simulation in simulations])
        title = f"{scenario.label}: {guest_count:,.0f} guests, {WEEKS} weeks"
        print_table(title, pl.DataFrame([item.run_null(run) for run, item in runs]).mean())
        rows = [
            {"Metric": metric, "Detectable": item.detectable_lifts[metric]}
            | item.run_planted(run, metric)
            for run, item in runs
            if (metric := METRICS[run % len(METRICS)]) in item.detectable_lifts
        ]
        table = (
            pl.DataFrame(rows)
            .group_by("Metric", maintain_order=True)
            .agg(pl.all().mean(), Runs=pl.len())
        )
        print_table("With a planted lift", table)


if __name__ == "__main__":
    main()
