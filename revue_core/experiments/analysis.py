"""Analyse an experiment by guest and as assigned, from its exposures and the bookings."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta

import polars as pl

from revue_core.data import columns as c
from revue_core.data.bookings import STAY
from revue_core.data.stays import find_placeholder_guests
from revue_core.experiments.forecast import Horizon, estimate_weeks_needed, forecast_horizons
from revue_core.experiments.impression_files import TIME, VARIANT
from revue_core.experiments.inference import estimate_difference, find_mismatched_variants
from revue_core.experiments.outcomes import (
    BOOKED_AT,
    BOOKINGS,
    CANCELLATIONS,
    CONVERSION,
    DAY,
    GUEST_KEY,
    GUESTS,
    REVENUE,
    Moments,
    compute_daily_moments,
    encode_bookings,
    select_first_exposures,
)
from revue_core.experiments.report_text import describe_conclusion, describe_sensitivity
from revue_core.experiments.results import (
    DifferencesByMetric,
    ExperimentResult,
    Look,
    VariantResult,
)
from revue_core.model.experiment_settings import ExperimentSettings

MAX_LOOKS = 30
# Bookings count for this long after an experiment has ended.
FOLLOW_UP = timedelta(28)
# From these amounts on, the forecast uses the experiment's own traffic.
MIN_OBSERVED_DAYS = 7
MIN_OBSERVED_BOOKINGS = 50


def analyse_experiment(
    experiment: ExperimentSettings,
    exposures: Iterable[pl.DataFrame],
    bookings: pl.DataFrame,
    *,
    market: str | None = None,
    ended: date | None = None,
    min_stays: int = 1,
) -> ExperimentResult:
    """Compare each variant with the control, on the bookings after each guest's first exposure.

    Args:
        experiment: The experiment's settings.
        exposures: Chunks with `time` in UTC, `guest_id` and `variant`.
        bookings: `History.bookings`: the latest version of each booking, cancelled or not.
        market: The market's name, for the report's title.
        ended: The day on which the experiment was stopped, if it was.
        min_stays: Without exposures, the forecast is for the guests with this many stays.
    """
    placeholder_ids = find_placeholder_guests(bookings.filter(pl.col(c.OUTCOME) == STAY))
    bookings = bookings.filter(~pl.col(c.GUEST_ID).is_in(placeholder_ids.implode()))
    metrics = [CONVERSION, BOOKINGS, *([REVENUE] if bookings[c.REVENUE].count() else [])]
    first_exposures = select_first_exposures(exposures, experiment)
    encoded_bookings = encode_bookings(bookings)
    if ended:
        encoded_bookings = encoded_bookings.filter(pl.col(BOOKED_AT).dt.date() <= ended + FOLLOW_UP)
    daily_moments = compute_daily_moments(first_exposures, encoded_bookings)

    started = daily_moments.select(pl.col(DAY).min()).item()
    last_booking_day = encoded_bookings.select(pl.col(BOOKED_AT).max().dt.date()).item()
    moments = get_moments(daily_moments, date.max)
    differences = compare_variants(experiment, moments, metrics)
    variants = [
        _summarise_variant(experiment, name, moments[name], metrics, differences.get(name, {}))
        for name in sorted(experiment.variants, key=lambda name: name != experiment.control_name)
    ]
    horizons = _forecast(
        experiment, metrics, first_exposures, encoded_bookings, variants, min_stays
    )
    result = ExperimentResult(
        name=str(experiment.name),
        market=market,
        started=started,
        ended=ended,
        last_booking_day=last_booking_day,
        control=experiment.control_name,
        metrics=metrics,
        variants=variants,
        mismatched_variants=find_mismatched_variants(
            {variant.name: variant.guests for variant in variants}, experiment.fractions
        ),
        target_lift=experiment.target_lift,
        weeks_needed={
            metric: estimate_weeks_needed(horizons, metric, experiment.target_lift)
            for metric in metrics
        },
        horizons=horizons,
        looks=_replay_looks(experiment, daily_moments, metrics),
        notes=_list_notes(bookings, ended),
    )
    return result.model_copy(
        update={
            "conclusion": describe_conclusion(result),
            "sensitivity": describe_sensitivity(result),
        }
    )


def get_moments(daily_moments: pl.DataFrame, day: date) -> defaultdict[str, Moments]:
    """Return each variant's moments at the end of `day`. They are zero if it has no guest."""
    rows = daily_moments.filter(pl.col(DAY) <= day).unique(VARIANT, keep="last").to_dicts()
    zeros: Moments = dict.fromkeys(daily_moments.columns, 0)
    return defaultdict(lambda: zeros, {row[VARIANT]: row for row in rows})


def compare_variants(
    experiment: ExperimentSettings, moments: defaultdict[str, Moments], metrics: Sequence[str]
) -> dict[str, DifferencesByMetric]:
    """Return the differences of each variant but the control, given `get_moments` of one day."""
    control = experiment.control_name
    names = [name for name in experiment.variants if name != control]
    interval_count = len(names) * len(metrics)
    return {
        name: {
            metric: estimate_difference(moments[control], moments[name], metric, interval_count)
            for metric in metrics
        }
        for name in names
    }


def _summarise_variant(
    experiment: ExperimentSettings,
    name: str,
    moments: Moments,
    metrics: Sequence[str],
    differences: DifferencesByMetric,
) -> VariantResult:
    means = {metric: moments[metric] / moments[GUESTS] for metric in metrics if moments[GUESTS]}
    return VariantResult(
        name=name,
        model=experiment.variants[name].model,
        expected_fraction=experiment.fractions[name],
        guests=int(moments[GUESTS]),
        bookings=int(moments[BOOKINGS]),
        cancellations=int(moments[CANCELLATIONS]),
        conversion=means.get(CONVERSION),
        bookings_per_guest=means.get(BOOKINGS),
        revenue_per_guest=means.get(REVENUE),
        differences=differences,
    )


def _replay_looks(
    experiment: ExperimentSettings, daily_moments: pl.DataFrame, metrics: Sequence[str]
) -> list[Look]:
    days = daily_moments[DAY].unique().sort(descending=True)
    days = days.gather_every(math.ceil(len(days) / MAX_LOOKS) or 1).reverse()
    return [
        Look(
            day=day,
            differences=compare_variants(experiment, get_moments(daily_moments, day), metrics),
        )
        for day in days
    ]


def _forecast(
    experiment: ExperimentSettings,
    metrics: Sequence[str],
    exposures: pl.DataFrame,
    bookings: pl.DataFrame,
    variants: Sequence[VariantResult],
    min_stays: int,
) -> list[Horizon]:
    if bookings.is_empty():
        return []
    last_time = bookings.select(pl.col(BOOKED_AT).max()).item()
    if exposures.is_empty():
        stay_counts = bookings.group_by(GUEST_KEY).agg(pl.col(BOOKINGS).sum())
        guest_keys = stay_counts.filter(pl.col(BOOKINGS) >= min_stays)[GUEST_KEY]
        return forecast_horizons(experiment, metrics, bookings, guest_keys, last_time, None)
    start_time = exposures.select(pl.col(TIME).min()).item()
    observed_days = (last_time - start_time) / timedelta(1)
    booking_count = sum(variant.bookings for variant in variants)
    weekly_bookings = None
    if observed_days >= MIN_OBSERVED_DAYS and booking_count >= MIN_OBSERVED_BOOKINGS:
        weekly_bookings = 7 * booking_count / observed_days
    end = min(start_time, last_time)
    guest_keys = exposures[GUEST_KEY]
    return forecast_horizons(experiment, metrics, bookings, guest_keys, end, weekly_bookings)


def _list_notes(bookings: pl.DataFrame, ended: date | None) -> list[str]:
    notes = []
    stays = bookings.filter(pl.col(c.OUTCOME) == STAY)
    if undated_count := stays[c.BOOKED_ON].null_count():
        notes.append(
            f"{undated_count:,} of {len(stays):,} stays have no booking date, so the date of the "
            "stay or review is used. This delays and dilutes any effect."
        )
    if not bookings[c.REVENUE].count():
        notes.append("The source has no amounts paid, so there is no revenue.")
    elif unpriced_count := stays[c.REVENUE].null_count():
        notes.append(
            f"{unpriced_count:,} of {len(stays):,} stays have no amount, and count with the mean."
        )
    if ended:
        notes.append(f"The experiment ended on {ended}. Bookings count until {ended + FOLLOW_UP}.")
    return notes
