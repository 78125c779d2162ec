"""The report's plots. They show no source text, since matplotlib parses `$...$` as mathtext."""

import base64
import io
from collections.abc import Callable
from typing import Concatenate

import joblib
import matplotlib.style
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import TightLayoutEngine
from matplotlib.ticker import MaxNLocator, PercentFormatter

from revue_core.evaluation import result
from revue_core.evaluation.result import Evaluation

TEAL = "#0b6e75"
LIGHT_TEAL = "#5fb8bd"
ORANGE = "#d9822b"
GREY = "#8a939c"
METHOD_COLOURS = {
    result.REVUE_METHOD: TEAL,
    result.RETRIEVAL_ONLY: LIGHT_TEAL,
    result.NEAR_AND_SAME_HOST: ORANGE,
    result.CO_VISITS: "#8e6bb8",
    result.IN_DEMAND: "#c4576b",
}
STYLE = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#c5cbd1",
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "grid.color": "#e8ebee",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "revue",  # Without a salt, element ids are random.
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
MAX_CACHED_PLOTS = 32

# One run shows each plot up to three times: in an asset's metadata, and in two reports.
_data_url_cache: dict[tuple[Callable[..., None], str], str] = {}


def render_data_url[**P](
    plot: Callable[Concatenate[Axes, P], None], *args: P.args, **kwargs: P.kwargs
) -> str:
    """Render `plot(axes, *args, **kwargs)` as a deterministic SVG data URL."""
    key = plot, joblib.hash((args, kwargs))
    if data_url := _data_url_cache.get(key):
        return data_url
    svg = io.BytesIO()
    with matplotlib.style.context(["default", STYLE]):
        figure = Figure(figsize=(4.8, 2.9))
        plot(figure.add_subplot(), *args, **kwargs)
        # A figure that keeps a layout engine is drawn twice.
        TightLayoutEngine(pad=0.4).execute(figure)
        figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    data_url = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
    if len(_data_url_cache) >= MAX_CACHED_PLOTS:
        _data_url_cache.clear()
    _data_url_cache[key] = data_url
    return data_url


def plot_metric_bars(axes: Axes, evaluation: Evaluation, metric: str) -> None:
    """Plot one bar per method, with its confidence interval."""
    for row, (name, scores) in enumerate(evaluation.methods.items()):
        estimate = scores.metrics[metric]
        axes.barh(name, estimate.value, height=0.62, color=METHOD_COLOURS.get(name, GREY))
        axes.plot([estimate.low, estimate.high], [row, row], color="#1c2429", linewidth=1)
        label = f"{estimate.value:.3f}"
        axes.annotate(
            label, (estimate.high, row), xytext=(5, 0), textcoords="offset points", va="center"
        )
    axes.margins(x=0.18)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.invert_yaxis()
    axes.grid(axis="y", visible=False)
    axes.set(xlabel=metric, xlim=(0, None))


def plot_recall_curves(axes: Axes, evaluation: Evaluation) -> None:
    for name, scores in evaluation.methods.items():
        _plot_method_curve(axes, name, dict(enumerate(scores.recall_curve, start=1)))
    axes.set(xlabel="K", ylabel="Recall@K", xscale="log", ylim=(0, None))
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.legend(loc="upper left")


def plot_exposure_curves(axes: Axes, evaluation: Evaluation) -> None:
    """Plot each method's Lorenz curve of top-10 impressions, most exposed listings first."""
    for name, scores in evaluation.methods.items():
        _plot_method_curve(axes, name, scores.exposure.lorenz_curve)
    axes.plot([0, 100], [0, 1], color=GREY, linestyle="--", linewidth=1, label="Uniform")
    axes.set(xlabel="Listings, most exposed first", ylabel="Top-10 impressions")
    axes.xaxis.set_major_formatter(PercentFormatter(100))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower right", frameon=True, edgecolor="none")


def plot_loss_curves(axes: Axes, losses: pl.DataFrame) -> None:
    """Plot the losses by epoch. The linear stage of staged training has no validation loss."""
    linear_stage = losses.filter(pl.col("validation_loss").is_null())
    layer_stage = losses.filter(pl.col("validation_loss").is_not_null())
    # The two stages share one legend entry.
    for stage, label in (
        (linear_stage, "Training loss"),
        (layer_stage, "" if len(linear_stage) else "Training loss"),
    ):
        axes.plot(stage["epoch"], stage["train_loss"], ".-", color=TEAL, label=label)
    if len(layer_stage):
        epochs, loss = layer_stage["epoch"], layer_stage["validation_loss"]
        axes.plot(epochs, loss, ".-", color=ORANGE, label="Validation loss")
    if len(linear_stage) and len(layer_stage):
        axes.axvline(layer_stage["epoch"][0] - 0.5, color=GREY, linestyle="--", linewidth=1)
    axes.legend()
    axes.set(xlabel="Epoch", ylabel="Loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def plot_index_recall(
    axes: Axes, recall_by_ef_search: dict[int, float], configured_ef_search: int
) -> None:
    """Plot the index's recall against efSearch, and mark the configured value."""
    ef_search_values = sorted(recall_by_ef_search)
    recalls = [recall_by_ef_search[ef_search] for ef_search in ef_search_values]
    axes.plot(ef_search_values, recalls, ".-", color=TEAL)
    axes.axvline(configured_ef_search, color=GREY, linestyle="--", linewidth=1, label="In use")
    axes.set(xlabel="efSearch", ylabel="Recall of the exact top 100", xscale="log")
    axes.set_xticks(ef_search_values, map(str, ef_search_values))
    axes.minorticks_off()
    axes.set_ylim(min(0.9, min(recalls) - 0.02), 1.005)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=1))
    axes.legend(loc="lower right")


def _plot_method_curve(axes: Axes, name: str, points: dict[int, float]) -> None:
    is_highlighted = name == result.REVUE_METHOD
    axes.plot(
        list(points),
        list(points.values()),
        label=name,
        color=METHOD_COLOURS.get(name, GREY),
        linewidth=2.4 if is_highlighted else 1.3,
        zorder=3 if is_highlighted else 2,
    )
