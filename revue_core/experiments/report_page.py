"""Render an experiment's report as a self-contained HTML page, with a plot per metric."""

import math
from datetime import datetime, time, timedelta

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter, date2num
from matplotlib.ticker import PercentFormatter

from revue_core.evaluation.reporting import plots
from revue_core.experiments import report_text
from revue_core.experiments.results import ExperimentResult

VARIANT_COLOURS = (plots.TEAL, plots.ORANGE, "#8e6bb8", "#c4576b", plots.LIGHT_TEAL, plots.GREY)
# Stands for a missing upper bound, far above the axis limit.
UNBOUNDED_LIFT = 1e3
MIN_PLOTTED_PERIOD = timedelta(7)


def render_page(result: ExperimentResult) -> str:
    """Return the report as HTML, with no scripts or external resources.

    Args:
        result: The experiment's result.
    """
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(__package__), PackageLoader(plots.__package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("experiment.html").render(
        result=result, text=report_text, plots=render_plots(result)
    )


def render_plots(result: ExperimentResult) -> dict[str, str]:
    """Return the plot of each metric that has an interval, as a data URL."""
    return {
        metric: plots.render_data_url(plot_lift, result, metric)
        for metric in result.metrics
        if any(variant.differences.get(metric) for variant in result.variants)
    }


def plot_lift(axes: Axes, result: ExperimentResult, metric: str) -> None:
    """Plot each variant's lift by day, with its interval. The last intervals set the limits."""
    limits = [0.0]
    first_day = result.looks[0].day
    period = max(result.looks[-1].day - first_day, MIN_PLOTTED_PERIOD)
    for index, variant in enumerate(result.variants[1:]):
        offset = index * period / 60  # Keeps the variants' last intervals apart.
        by_day = {
            datetime.combine(look.day, time()) + offset: difference
            for look in result.looks
            if (difference := look.differences[variant.name][metric])
        }
        if not by_day:
            continue
        days, differences = date2num(list(by_day)), list(by_day.values())
        lifts = [math.nan if item.lift is None else item.lift for item in differences]
        lows = [item.lift_low for item in differences]
        highs = [
            UNBOUNDED_LIFT if item.lift_high is None else item.lift_high for item in differences
        ]
        colour = VARIANT_COLOURS[index % len(VARIANT_COLOURS)]
        axes.fill_between(days, lows, highs, color=colour, alpha=0.16, linewidth=0)
        axes.plot(days, lifts, color=colour, marker="o", markevery=[-1], label=variant.name)
        axes.vlines(days[-1], lows[-1], highs[-1], color=colour)
        limits += [lows[-1], min(highs[-1], 2 * max(differences[-1].lift or 0, lows[-1], 1))]
    padding = 0.6 * (max(limits) - min(limits)) or 1
    axes.set_ylim(max(min(limits) - padding, -1.05), max(limits) + padding)
    start = datetime.combine(first_day, time())
    end = start + period * (1 + (1 + len(result.variants)) / 60)
    axes.set_xlim(*date2num([start - period / 30, end]))
    axes.axhline(0, color="#1c2429", linewidth=0.8)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    locator = AutoDateLocator(minticks=3, maxticks=9)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.legend(loc="upper right")
