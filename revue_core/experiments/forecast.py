"""Forecast the lift that an experiment can detect, by replaying the weeks before it began."""

import math
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import pairwise

import polars as pl
from pydantic import BaseModel

from revue_core.experiments.impression_files import TIME, VARIANT
from revue_core.experiments.inference import MIN_GUESTS_PER_VARIANT, compute_detectable_lift
from revue_core.experiments.outcomes import (
    BOOKED_AT,
    BOOKINGS,
    CONVERSION,
    COVARIATE_WINDOW,
    GUEST_KEY,
    GUESTS,
    compute_daily_moments,
)
from revue_core.model.experiment_settings import ExperimentSettings

HORIZONS_WEEKS = (1, 2, 4, 8, 13, 26, 52)
MAX_REPLAYED_BOOKINGS = 500_000
MIN_REPLAYED_CONVERSIONS = 10
MIN_LOOKBACK = timedelta(28)


class Horizon(BaseModel, frozen=True):
    """What an experiment can detect if it runs for `weeks`."""

    weeks: int
    detectable_lifts: dict[str, float]
    """By metric, the smallest lift that is likely to be found: 0.1 is 10%."""


def forecast_horizons(
    experiment: ExperimentSettings,
    metrics: Sequence[str],
    bookings: pl.DataFrame,
    guest_keys: pl.Series,
    end: datetime,
    weekly_bookings: float | None,
) -> list[Horizon]:
    """Return the horizons for which there is enough history to replay.

    A replay exposes all earlier guests at some weeks before `end`, and gives the distribution of
    their outcomes. It is then scaled to the experiment's traffic.

    Args:
        experiment: The experiment's settings.
        metrics: The report's metrics.
        bookings: The result of `encode_bookings`.
        guest_keys: The experiment's guests.
        end: The last time to replay.
        weekly_bookings: The experiment's observed traffic. If it is None, traffic is predicted from
            the earlier bookings of `guest_keys`.
    """
    booked_at = pl.col(BOOKED_AT)
    bookings = bookings.filter(booked_at <= end)
    if bookings.is_empty():
        return []
    first_time = bookings.select(booked_at.min()).item()
    own_times = bookings.join(guest_keys.to_frame(), on=GUEST_KEY, how="semi")[BOOKED_AT]
    sample_step = math.ceil(len(bookings) / MAX_REPLAYED_BOOKINGS)
    sample = bookings.filter(pl.col(GUEST_KEY) % sample_step == 0)
    fractions = experiment.fractions
    control_fraction = fractions.pop(experiment.control_name)
    pair_fractions = control_fraction, min(fractions.values())

    horizons = []
    for weeks in HORIZONS_WEEKS:
        start = end - timedelta(weeks=weeks)
        lookback = min(start - first_time, COVARIATE_WINDOW)
        earlier_bookings = sample.filter(booked_at < start)
        recent_count = (earlier_bookings[BOOKED_AT] >= start - lookback).sum()
        if lookback < MIN_LOOKBACK or not recent_count:
            continue
        exposures = earlier_bookings.select(
            pl.col(GUEST_KEY).unique(), pl.lit(start).alias(TIME), pl.lit("").alias(VARIANT)
        )
        reference = compute_daily_moments(exposures, sample).row(-1, named=True)
        if (
            reference[CONVERSION] < MIN_REPLAYED_CONVERSIONS
            or reference[GUESTS] < MIN_GUESTS_PER_VARIANT
        ):
            continue
        if weekly_bookings is None:
            scale = int((own_times >= end - lookback).sum()) / int(recent_count)
        else:
            scale = weeks * weekly_bookings / reference[BOOKINGS]
        lifts = {
            metric: compute_detectable_lift(
                reference, metric, scale, pair_fractions, len(metrics) * len(fractions)
            )
            for metric in metrics
        }
        if detectable_lifts := {metric: lift for metric, lift in lifts.items() if lift}:
            horizons.append(Horizon(weeks=weeks, detectable_lifts=detectable_lifts))
    return horizons


def estimate_weeks_needed(horizons: Sequence[Horizon], metric: str, lift: float) -> int | None:
    """Return the weeks after which `lift` is detectable, or None if no horizon is long enough."""
    points = [
        (horizon.weeks, horizon.detectable_lifts[metric])
        for horizon in horizons
        if metric in horizon.detectable_lifts
    ]
    if points and points[0][1] <= lift:
        return points[0][0]
    for (weeks, larger_lift), (later_weeks, smaller_lift) in pairwise(points):
        if smaller_lift <= lift:  # The lift falls with a power of the weeks.
            position = math.log(larger_lift / lift) / math.log(larger_lift / smaller_lift)
            return math.ceil(weeks * (later_weeks / weeks) ** position)
    return None
