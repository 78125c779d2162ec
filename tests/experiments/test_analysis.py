"""The analysis of an experiment: what it counts, its intervals, its forecast and its wording."""

from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
import tea_tasting
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from revue_core.data.bookings import create_empty_non_stays, list_bookings
from revue_core.experiments import outcomes
from revue_core.experiments.analysis import analyse_experiment, compare_variants, get_moments
from revue_core.experiments.forecast import Horizon, estimate_weeks_needed
from revue_core.experiments.inference import compute_look_alpha, find_mismatched_variants
from revue_core.experiments.report_page import render_page
from revue_core.experiments.report_text import format_report
from revue_core.model.experiment_settings import ExperimentSettings

START = datetime(2026, 3, 1, 12)
METRICS = ["conversion", "bookings", "revenue"]
EXPERIMENT = ExperimentSettings(
    name="spring", variants={"control": {"model": "none"}, "treatment": {"model": "live"}}
)


def create_exposures(rows):
    """`rows` are (guest, variant, days after `START`)."""
    values = [
        (str(guest), variant, (START + timedelta(days)).replace(tzinfo=UTC))
        for guest, variant, days in rows
    ]
    schema = {"guest_id": pl.String, "variant": pl.String, "time": pl.Datetime("us", "UTC")}
    return pl.DataFrame(values, schema, orient="row")


def create_bookings(rows):
    """`rows` are (guest, days after `START`, revenue, outcome)."""
    schema = {"guest_id": int, "days": float, "revenue": float, "outcome": str}
    frame = pl.DataFrame(rows, schema, orient="row")
    time = START + pl.duration(seconds=(86_400 * pl.col("days")).cast(int))
    frame = frame.with_columns(
        listing_id=1, timestamp=time, booked_on=time.dt.date(), date=time.dt.date()
    )
    return list_bookings(create_empty_non_stays(), frame)


def simulate_market(guest_count=2000, lift=0.0, days=28, seed=0):
    """Guests with gamma-distributed booking rates, for 200 days before `START` and `days` after."""
    generator = np.random.default_rng(seed)
    rates = generator.gamma(0.5, 0.02, guest_count)
    is_treated = np.arange(guest_count) % 2 == 1
    rows = []
    for start, stop, factor in ((-200, -1, 1), (0, days, 1 + lift * is_treated)):
        guests = np.arange(guest_count).repeat(generator.poisson(rates * factor * (stop - start)))
        times = generator.uniform(start, stop, len(guests))
        revenues = generator.lognormal(5, 0.7, len(guests))
        rows += [(*row, "stay") for row in zip(guests.tolist(), times, revenues, strict=True)]
    variants = np.where(is_treated, "treatment", "control").tolist()
    exposures = create_exposures((guest, name, 0) for guest, name in enumerate(variants))
    return exposures, create_bookings(rows)


def compute_moments(exposures, bookings, experiment=EXPERIMENT):
    first_exposures = outcomes.select_first_exposures([exposures], experiment)
    return outcomes.compute_daily_moments(first_exposures, outcomes.encode_bookings(bookings))


def compare(exposures, bookings):
    moments = get_moments(compute_moments(exposures, bookings), date.max)
    return compare_variants(EXPERIMENT, moments, METRICS)["treatment"]


@pytest.fixture(scope="module")
def lifted_market():
    return simulate_market(lift=1.0, days=14)


@pytest.fixture(scope="module")
def lifted_result(lifted_market):
    exposures, bookings = lifted_market
    return analyse_experiment(EXPERIMENT, [exposures], bookings)


def test_outcomes_are_by_guest_after_the_first_exposure_and_net_of_cancellations():
    exposures = create_exposures(
        [(1, "control", 0), (2, "treatment", 5), (2, "treatment", 1), (3, "treatment", 0)]
    )
    bookings = create_bookings(
        [
            (1, -0.1, 900, "stay"),
            (2, 0.75, 900, "stay"),
            (2, 2, 100, "stay"),
            (2, 3, 50, "stay"),
            (3, 1, 900, "cancelled"),
            (3, 2, 900, "unconfirmed"),
            (4, 1, 900, "stay"),
        ]
    )
    result = analyse_experiment(EXPERIMENT, [exposures[:2], exposures[2:]], bookings)
    assert [
        (item.guests, item.conversion, item.bookings_per_guest, item.revenue_per_guest)
        for item in result.variants
    ] == [(1, 0, 0, 0), (2, 0.5, 1, 75)]
    assert result.variants[1].cancellations == 1
    assert result.conclusion.startswith("It is too early")


def test_booking_times_are_compared_in_the_sources_time_zone_or_by_day():
    exposures = create_exposures([(1, "control", 0)])
    bookings = create_bookings([(1, -0.125, 1, "stay")])

    def count_bookings(bookings, timezone="UTC"):
        experiment = EXPERIMENT.model_copy(update={"timezone": timezone})
        return compute_moments(exposures, bookings, experiment)["bookings"].max()

    assert count_bookings(bookings) == 0
    assert count_bookings(bookings, "America/New_York") == 1
    assert count_bookings(bookings.with_columns(timestamp=pl.lit(None, pl.Datetime))) == 1


def test_bookings_stop_counting_four_weeks_after_the_end():
    bookings = create_bookings([(1, 30, 1, "stay"), (1, 40, 1, "stay")])
    exposures = [create_exposures([(1, "control", 0)])]
    result = analyse_experiment(EXPERIMENT, exposures, bookings, ended=date(2026, 3, 5))
    assert result.variants[0].bookings == 1


def test_compaction_keeps_each_guests_first_exposure(monkeypatch):
    monkeypatch.setattr(outcomes, "MIN_COMPACTION_ROWS", 1)
    chunks = [create_exposures([(1, "control", day), (day, "control", 9)]) for day in (4, 2, 3, 5)]
    times = outcomes.select_first_exposures(chunks, EXPERIMENT)["time"].sort()
    assert times.to_list() == [START + timedelta(days) for days in (2, 9, 9, 9, 9)]


def test_differences_equal_the_librarys_on_a_table_of_guests(lifted_market):
    exposures, bookings = lifted_market
    is_later = pl.col("timestamp") >= START
    totals = bookings.group_by(pl.col("guest_id").cast(str)).agg(
        conversion=is_later.any().cast(float),
        bookings=is_later.sum().cast(float),
        revenue=pl.col("revenue").filter(is_later).sum(),
        earlier_bookings=(~is_later).sum().cast(float),
        earlier_revenue=pl.col("revenue").filter(~is_later).sum(),
    )
    guests = exposures.drop("time").join(totals, on="guest_id", how="left").fill_null(0)
    level = 1 - compute_look_alpha(0.05 / 3, guests["bookings"].sum())
    for metric, difference in compare(exposures, bookings).items():
        expected, unadjusted = (
            tea_tasting.Mean(metric, covariate, confidence_level=level).analyze(
                guests, "control", "treatment", "variant"
            )
            for covariate in (outcomes.COVARIATES[metric], None)
        )
        assert difference.estimate == pytest.approx(expected.effect_size)
        assert difference.low == pytest.approx(expected.effect_size_ci_lower, rel=0.01)
        assert difference.lift == pytest.approx(expected.rel_effect_size)
        unadjusted_width = unadjusted.effect_size_ci_upper - unadjusted.effect_size_ci_lower
        assert difference.high - difference.low < 0.97 * unadjusted_width


def test_an_earlier_look_equals_the_report_of_that_day(lifted_market, lifted_result):
    exposures, bookings = lifted_market
    look = lifted_result.looks[7]
    expected = compare(exposures, bookings.filter(pl.col("booked_on") <= look.day))
    for metric, difference in look.differences["treatment"].items():
        assert dict(difference) == pytest.approx(dict(expected[metric]))


def test_the_boundary_holds_its_error_rate_over_many_looks():
    counts = 10 * np.arange(1, 501)
    sums = np.random.default_rng(0).normal(0, 10**0.5, (4000, len(counts))).cumsum(axis=1)
    p_values = 2 * norm.sf(np.abs(sums) / counts**0.5)
    alphas = [compute_look_alpha(0.05, count) for count in counts]
    assert 0.02 < (p_values < alphas).any(axis=1).mean() < 0.05
    assert (p_values < 0.05).any(axis=1).mean() > 0.3


@pytest.mark.parametrize("has_large_booking", [True, False])
def test_one_booking_more_or_less_in_a_small_variant_proves_nothing(has_large_booking):
    exposures = create_exposures((n, "control" if n < 30 else "treatment", 0) for n in range(3000))
    rows = [(guest, 1, 100, "stay") for guest in range(30, 3000, 20)]
    rows += [(0, 1, 1e6, "stay")] * has_large_booking
    differences = compare(exposures, create_bookings(rows))
    assert not any(difference.is_significant for difference in differences.values())


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.lists(
        st.tuples(st.integers(0, 39), st.sampled_from([-9, 1]), st.sampled_from([0, 0.1, 1e9])),
        max_size=60,
    ),
    st.sampled_from([0, 1, 2]),
)
def test_intervals_are_finite_and_agree_with_their_lifts(rows, converted_step):
    exposures = create_exposures((n, ["treatment", "control"][n % 2], 0) for n in range(40))
    rows += [(guest, 1, 5) for guest in range(0, 40, converted_step)] if converted_step else []
    bookings = create_bookings([(*row, "stay") for row in rows])
    for item in filter(None, compare(exposures, bookings).values()):
        assert np.isfinite([item.low, item.high, item.lift_low]).all()
        assert item.low <= item.estimate <= item.high
        assert (item.lift_low > 0) <= (item.low > 0) <= item.is_significant


def test_a_control_without_bookings_gives_a_result_without_a_lift():
    exposures = create_exposures((n, ["treatment", "control"][n % 2], 0) for n in range(200))
    bookings = create_bookings([(guest, 1, None, "stay") for guest in range(0, 200, 2)])
    result = analyse_experiment(EXPERIMENT, [exposures], bookings)
    assert result.metrics == ["conversion", "bookings"]
    assert result.conclusion.startswith("The variant treatment is better than control")
    difference = result.variants[1].differences["conversion"]
    assert (difference.estimate, difference.lift) == (pytest.approx(1), None)
    assert "<img" in render_page(result)


def test_a_sample_ratio_mismatch_withholds_the_conclusion(lifted_market):
    exposures, bookings = lifted_market
    is_lost = (pl.col("variant") == "control") & (pl.int_range(pl.len()) < 600)
    result = analyse_experiment(EXPERIMENT, [exposures.filter(~is_lost)], bookings.tail(500))
    assert result.conclusion.startswith("Nothing can be concluded, because of a sample ratio")
    assert "better" not in format_report(result)
    fractions = {"a": 0.1, "b": 0.1, "c": 0.8}
    assert find_mismatched_variants({"a": 1030, "b": 980, "c": 7990}, fractions) == []
    assert find_mismatched_variants({"a": 0, "b": 30, "c": 270}, fractions) == ["a", "c"]


def test_the_report_gives_its_conclusion_then_the_forecast_then_the_results(lifted_result):
    assert lifted_result.conclusion.startswith("The variant treatment is better than control")
    lift = lifted_result.variants[1].differences["bookings"]
    assert lift.lift_low < 1 < lift.lift_high
    for report in (format_report(lifted_result), render_page(lifted_result)):
        positions = [report.index(text) for text in ("is better", "can detect a lift", "Cancelled")]
        assert positions == sorted(positions)
    assert lifted_result.to_frame().shape == (6, 11)


def test_the_forecast_needs_no_exposure_and_matches_the_later_interval():
    exposures, bookings = simulate_market(guest_count=6000)
    earlier_bookings = bookings.filter(pl.col("timestamp") < START)
    result = analyse_experiment(EXPERIMENT, [], earlier_bookings)
    assert result.conclusion == "Nothing can be concluded yet: no guest has been exposed."
    (lifts,) = (horizon.detectable_lifts for horizon in result.horizons if horizon.weeks == 4)
    for metric, difference in compare(exposures, bookings).items():
        half_width = (difference.lift_high - difference.lift_low) / 2
        assert 1.2 < lifts[metric] / half_width < 1.9


def test_weeks_needed_are_interpolated():
    horizons = [
        Horizon(weeks=weeks, detectable_lifts={"bookings": 0.4 / weeks**0.5}) for weeks in (4, 26)
    ]
    weeks = [estimate_weeks_needed(horizons, "bookings", lift) for lift in (0.5, 0.101, 0.01)]
    assert weeks == [4, 16, None]
