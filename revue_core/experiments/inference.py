"""Intervals and tests that stay valid when they are read every day.

tea-tasting computes CUPED, the intervals, the power and the sample ratio test, all for one look.
A confidence sequence gives the stricter significance level that each look must use.
"""

import math
from collections.abc import Mapping

from pydantic import BaseModel
from scipy.special import ndtr
from tea_tasting import Mean, SampleRatio
from tea_tasting.aggr import Aggregates

from revue_core.experiments.outcomes import (
    BOOKINGS,
    CONVERSION,
    COVARIATES,
    GUESTS,
    Moments,
    build_aggregates,
)

# The probability that any interval of a report is wrong on any day.
ERROR_RATE = 0.05
MISMATCH_ERROR_RATE = 0.01
POWER = 0.9
MIN_GUESTS_PER_VARIANT = 10
# The boundary is tightest at ten times this count, and under 15% wider at 150 times more.
BOUNDARY_SCALE = 20
# Keeps 1 - alpha below 1 in floating point.
MIN_ALPHA = 1e-15


class Difference(BaseModel, frozen=True):
    """A variant's difference from the control in one metric, adjusted for earlier bookings."""

    estimate: float
    """The difference per guest."""
    low: float
    high: float
    lift: float | None
    """The difference relative to the control: 0.1 is 10%. None if the control has no bookings."""
    lift_low: float
    lift_high: float | None
    """None if the control has too few bookings for an upper bound."""
    is_significant: bool
    """Whether the interval excludes zero."""


def compute_look_alpha(error_rate: float, count: float) -> float:
    """Return the two-sided significance level of a look after `count` events.

    This is Robbins' normal mixture boundary, which is crossed at any look with a probability of
    at most `error_rate`. Variance grows in proportion to `count`.
    """
    information = max(count, 1) / BOUNDARY_SCALE
    squared_z = (1 + 1 / information) * math.log((1 + information) / error_rate**2)
    return max(2 * float(ndtr(-math.sqrt(squared_z))), MIN_ALPHA)


def estimate_difference(
    control: Moments, treatment: Moments, metric: str, interval_count: int
) -> Difference | None:
    """Compare two variants, or return None if there is too little data for an interval.

    Args:
        control: The control's moments.
        treatment: The other variant's moments.
        metric: A key of `COVARIATES`.
        interval_count: The number of intervals in the report, which share `ERROR_RATE`.
    """
    if min(control[GUESTS], treatment[GUESTS]) < MIN_GUESTS_PER_VARIANT:
        return None
    groups = [build_aggregates(moments, metric) for moments in (control, treatment)]
    deviation = math.sqrt((groups[0] + groups[1]).var(metric))
    if not deviation:
        return None
    # The library's relative interval overflows for a mean near zero. A shift prevents that.
    shift = 10 * deviation
    for group in groups:
        group.mean_[metric] += shift
    alpha = compute_look_alpha(ERROR_RATE / interval_count, control[BOOKINGS] + treatment[BOOKINGS])
    # With skewed outcomes and unequal weights, Welch's interval is too narrow if the small variant
    # lacks a large booking, and the pooled one if it has one. The wider of the two is safe.
    welch, pooled = (
        Mean(
            metric, COVARIATES[metric], confidence_level=1 - alpha, equal_var=is_pooled
        ).analyze_aggregates(*groups)
        for is_pooled in (False, True)
    )
    estimate = float(pooled.effect_size)
    # Welch's bound is NaN if neither variant has any variance, and `max` then returns the first.
    margin = float(max(pooled.effect_size_ci_upper, welch.effect_size_ci_upper)) - estimate
    if not math.isfinite(margin):
        margin = 0.0

    control_fraction = control[GUESTS] / (control[GUESTS] + treatment[GUESTS])
    control_mean = max(float(pooled.control) - shift, 0), margin * math.sqrt(1 - control_fraction)
    treatment_mean = max(float(pooled.treatment) - shift, 0), margin * math.sqrt(control_fraction)
    min_inverse_ratio = _compute_min_ratio(*control_mean, *treatment_mean)
    has_lift = control[metric] > 0 and control_mean[0] > 0
    return Difference(
        estimate=estimate,
        low=estimate - margin,
        high=estimate + margin,
        lift=treatment_mean[0] / control_mean[0] - 1 if has_lift else None,
        lift_low=_compute_min_ratio(*treatment_mean, *control_mean) - 1,
        lift_high=1 / min_inverse_ratio - 1 if min_inverse_ratio else None,
        is_significant=abs(estimate) > margin,
    )


def compute_detectable_lift(
    reference: Moments,
    metric: str,
    scale: float,
    fractions: tuple[float, float],
    interval_count: int,
) -> float | None:
    """Return the lift that `estimate_difference` finds with probability `POWER`, if there is one.

    Args:
        reference: The moments of a population without an experiment.
        metric: A key of `COVARIATES`.
        scale: The size of the experiment's population, relative to `reference`.
        fractions: The fraction of the guests in the control, and in the other variant.
        interval_count: The number of intervals in the report.
    """
    pair_scale = scale * sum(fractions)
    aggregates = build_aggregates(reference, metric)
    has_enough_guests = scale * min(fractions) * reference[GUESTS] >= MIN_GUESTS_PER_VARIANT
    if not (has_enough_guests and aggregates.var(metric)):
        return None
    (solution,) = Mean(
        metric,
        COVARIATES[metric],
        alpha=compute_look_alpha(ERROR_RATE / interval_count, pair_scale * reference[BOOKINGS]),
        power=POWER,
        ratio=fractions[1] / fractions[0],
        n_obs=round(pair_scale * reference[GUESTS]),
        use_t=False,
    ).solve_power_from_aggregates(aggregates, "rel_effect_size")
    # The library assumes a constant variance, but that of the lifted variant grows with its mean.
    # This solves lift = base_lift * sqrt(1 + variance_fraction * lift).
    base_lift, variance_fraction = float(solution.rel_effect_size), max(fractions) / sum(fractions)
    offset = variance_fraction * base_lift**2 / 2
    lift = offset + math.hypot(offset, base_lift)
    return None if metric == CONVERSION and (1 + lift) * aggregates.mean(metric) > 1 else lift


def find_mismatched_variants(
    guest_counts: Mapping[str, int], fractions: Mapping[str, float]
) -> list[str]:
    """Return the variants whose number of guests is implausible, given their `fractions`."""
    total_count = sum(guest_counts.values())
    alpha = compute_look_alpha(MISMATCH_ERROR_RATE / len(fractions), total_count)

    def compute_p_value(name: str) -> float:
        counts = {
            False: Aggregates(total_count - guest_counts[name]),
            True: Aggregates(guest_counts[name]),
        }
        other_fraction = sum(fraction for other, fraction in fractions.items() if other != name)
        test = SampleRatio(fractions[name] / other_fraction, method="binom")
        return test.analyze(counts, False, True).pvalue

    return [name for name in fractions if total_count and compute_p_value(name) < alpha]


def _compute_min_ratio(
    numerator: float, numerator_margin: float, denominator: float, denominator_margin: float
) -> float:
    """Fieller's lower bound. It exceeds 1 exactly if the difference's interval is above zero."""
    excess = numerator**2 - numerator_margin**2
    root = math.sqrt(denominator_margin**2 * max(excess, 0) + (numerator_margin * denominator) ** 2)
    divisor = numerator * denominator + root
    return excess / divisor if excess > 0 and divisor else 0
