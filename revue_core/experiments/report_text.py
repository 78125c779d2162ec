"""The sentences and tables of an experiment's report, and the report as plain text."""

import math
import textwrap
from datetime import timedelta

from revue_core.common.text_table import format_table
from revue_core.experiments.inference import MIN_GUESTS_PER_VARIANT, Difference
from revue_core.experiments.outcomes import BOOKINGS, CONVERSION, REVENUE
from revue_core.experiments.results import ExperimentResult, VariantResult

type Table = list[list[str]]
"""Rows of cells, after a header."""

METRIC_LABELS = {
    CONVERSION: "conversion",
    BOOKINGS: "bookings per guest",
    REVENUE: "revenue per guest",
}
TYPICAL_WEEKS = 8
LINE_WIDTH = 100
METHOD_NOTE = (
    "Guests count from their first exposure, in the variant assigned to them. Cancelled bookings "
    "do not count. Differences are adjusted for each guest's earlier bookings. The intervals all "
    "hold together with 95% confidence, however often the report is read."
)


def describe_conclusion(result: ExperimentResult) -> str:
    """Return what can be concluded, with a line per variant and the proven ones first."""
    if not result.started:
        return "Nothing can be concluded yet: no guest has been exposed."
    if result.mismatched_variants:
        total_count = sum(variant.guests for variant in result.variants)
        counts = "; ".join(
            f"{variant.name} has {variant.guests:,} guests where about "
            f"{variant.expected_fraction * total_count:,.0f} were expected"
            for variant in result.variants
            if variant.name in result.mismatched_variants
        )
        return (
            f"Nothing can be concluded, because of a sample ratio mismatch: {counts}. Exposures "
            "were lost, or whether a guest is queried depends on their variant."
        )
    if not any(variant.bookings for variant in result.variants):
        return "Nothing can be concluded yet: no exposed guest has booked in the lake's data."
    treatments = sorted(result.variants[1:], key=lambda variant: not _select_significant(variant))
    return "\n".join(_describe_variant(result, variant) for variant in treatments)


def describe_sensitivity(result: ExperimentResult) -> str:
    """Return which lift the traffic can detect, and how long `result.target_lift` takes."""
    if not result.horizons:
        return (
            "There are too few guests or earlier repeat bookings to forecast which lift this "
            "traffic can detect."
        )
    weeks_by_metric = {metric: weeks for metric, weeks in result.weeks_needed.items() if weeks}
    horizon = min(result.horizons, key=lambda horizon: abs(horizon.weeks - TYPICAL_WEEKS))
    lifts = _join_phrases(
        [
            f"{_format_lift(lift, sign='')} in {metric}"
            for metric, lift in horizon.detectable_lifts.items()
        ]
    )
    text = f"In {_format_weeks(horizon.weeks)}, this traffic can detect a lift of {lifts}. "
    text += f"A lift of {100 * result.target_lift:g}% needs "
    max_weeks = _format_weeks(result.horizons[-1].weeks)
    if not weeks_by_metric:
        return f"{text}more than {max_weeks}."
    durations = [
        f"{_format_weeks(weeks) if weeks else f'more than {max_weeks}'} in {metric}"
        for metric, weeks in result.weeks_needed.items()
    ]
    return f"{text}{_join_phrases(durations)}."


def describe_period(result: ExperimentResult) -> str:
    """Return the days that the report covers."""
    exposures = f"Exposures since {result.started}" if result.started else "No exposures"
    if not result.last_booking_day:
        return f"{exposures}; no bookings."
    text = f"{exposures}; bookings up to {result.last_booking_day}"
    if result.started and result.last_booking_day >= result.started:
        return f"{text}, day {(result.last_booking_day - result.started) // timedelta(1) + 1}."
    return f"{text}."


def build_horizon_table(result: ExperimentResult) -> Table:
    """Return the detectable lifts, with a column per horizon."""
    rows = [["Detectable lift after", *(_format_weeks(item.weeks) for item in result.horizons)]]
    for metric in result.metrics:
        lifts = (horizon.detectable_lifts.get(metric) for horizon in result.horizons)
        rows.append(
            [
                METRIC_LABELS[metric],
                *(_format_lift(lift, sign="") if lift else "-" for lift in lifts),
            ]
        )
    return rows


def build_variant_table(result: ExperimentResult) -> Table:
    """Return each variant's counts and means."""
    labels = (METRIC_LABELS[metric].capitalize() for metric in result.metrics)
    rows = [["Variant", "Model", "Guests", "Bookings", "Cancelled", *labels]]
    for variant in result.variants:
        counts = (variant.guests, variant.bookings, variant.cancellations)
        means = (_format_value(variant.get_mean(metric), metric) for metric in result.metrics)
        rows.append([variant.name, variant.model, *(f"{count:,}" for count in counts), *means])
    return rows


def build_difference_table(result: ExperimentResult) -> Table:
    """Return the differences that have an interval."""
    header = [f"Against {result.control}", "Metric", "Difference", "Interval", "Lift", "Interval"]
    rows = [[*header, "Result"]]
    for variant in result.variants:
        for metric, difference in variant.differences.items():
            if difference:
                estimate, low, high = (
                    _format_value(value, metric, difference.high - difference.estimate)
                    for value in (difference.estimate, difference.low, difference.high)
                )
                lift = "-" if difference.lift is None else _format_lift(difference.lift)
                verdict = _get_direction(difference) if difference.is_significant else "not proven"
                cells = [estimate, f"{low} to {high}", lift, _format_lift_interval(difference)]
                verdict = "invalid" if result.mismatched_variants else verdict
                rows.append([variant.name, METRIC_LABELS[metric], *cells, verdict])
    return rows


def format_report(result: ExperimentResult) -> str:
    """Return the report that `revue experiment` prints.

    Args:
        result: The experiment's result.
    """
    paragraphs = [*result.conclusion.splitlines(), result.sensitivity]
    sections = [textwrap.fill(text, LINE_WIDTH) for text in paragraphs]
    if result.horizons:
        sections.append(format_table(build_horizon_table(result)))
    sections.append(f"{format_title(result)}. {describe_period(result)}")
    tables = (build_variant_table(result), build_difference_table(result))
    sections += [format_table(table) for table in tables if len(table) > 1]
    sections.append(textwrap.fill(" ".join([METHOD_NOTE, *result.notes]), LINE_WIDTH))
    return "\n\n".join(sections)


def format_title(result: ExperimentResult) -> str:
    return f"Experiment {result.name}" + (f" in {result.market}" if result.market else "")


def _select_significant(variant: VariantResult) -> dict[str, Difference]:
    return {
        metric: difference
        for metric, difference in variant.differences.items()
        if difference and difference.is_significant
    }


def _describe_variant(result: ExperimentResult, variant: VariantResult) -> str:
    pair = f"{variant.name} and {result.control}"
    differences = {metric: value for metric, value in variant.differences.items() if value}
    if not differences:
        return (
            f"It is too early to compare {pair}: that needs bookings, and "
            f"{MIN_GUESTS_PER_VARIANT} guests in each."
        )
    significant = _select_significant(variant)
    if not significant:
        metric = list(differences)[-1]
        return (
            f"No difference between {pair} is proven{'' if result.ended else ' yet'}. The lift in "
            f"{METRIC_LABELS[metric]} may be {_format_lift_interval(differences[metric])}."
        )
    directions = {_get_direction(difference) for difference in significant.values()}
    verdict = "differs from" if len(directions) > 1 else f"is {directions.pop()} than"
    lifts = [
        f"{METRIC_LABELS[metric]} by {_format_lift_interval(difference)}"
        if difference.lift is None
        else f"{METRIC_LABELS[metric]} by {_format_lift(difference.lift)} "
        f"({_format_lift_interval(difference)})"
        for metric, difference in significant.items()
    ]
    text = f"The variant {variant.name} {verdict} {result.control}. "
    text += f"It changes {_join_phrases(lifts)}."
    if revenue := significant.get(REVENUE):
        low, high = sorted(abs(variant.guests * value) for value in (revenue.low, revenue.high))
        text += (
            f" Its {variant.guests:,} guests brought {low:,.0f} to {high:,.0f} "
            f"{'more' if revenue.estimate > 0 else 'less'} revenue."
        )
    if unproven := [METRIC_LABELS[metric] for metric in differences if metric not in significant]:
        text += f" No difference in {' or '.join(unproven)} is proven."
    return text


def _get_direction(difference: Difference) -> str:
    return "better" if difference.estimate > 0 else "worse"


def _format_value(value: float | None, metric: str, margin: float | None = None) -> str:
    """Format a mean to three digits, or a difference to two digits of its `margin`."""
    if value is None:
        return "-"
    scale, unit = (100, "%" if margin is None else " pp") if metric == CONVERSION else (1, "")
    magnitude = scale * (abs(value) / 10 if margin is None else margin)
    decimals = max(1 - math.floor(math.log10(magnitude)), 0) if magnitude else 0
    return f"{scale * value:{'' if margin is None else '+'}z,.{min(decimals, 8)}f}{unit}"


def _format_lift(lift: float, sign: str = "+") -> str:
    return f"{lift:{sign},.{1 if abs(lift) < 0.1 else 0}%}"


def _format_lift_interval(difference: Difference) -> str:
    if difference.lift_high is None:
        return f"{_format_lift(difference.lift_low)} or more"
    return f"{_format_lift(difference.lift_low)} to {_format_lift(difference.lift_high)}"


def _format_weeks(weeks: int) -> str:
    return f"{weeks} week{'' if weeks == 1 else 's'}"


def _join_phrases(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))
