"""Backtest both presets, their peers and an ablation study on any snapshots.

    python -m benchmarks.quality SNAPSHOT... [--periods 4] [--days 180] [--seeds 3]
                                             [--only VARIANT...]

Each of the most recent periods is predicted by models trained on the stays before it.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from joblib import Parallel, delayed

from benchmarks.boosted_trees import build_tree_recommender
from benchmarks.cold_start import evaluate_cold_start, summarise_cold_start
from benchmarks.implicit_baselines import build_implicit_lists
from benchmarks.periods import load_periods, split_period
from benchmarks.tables import print_table
from revue_core import Filter, Recommender, Settings
from revue_core.data.splits import Split
from revue_core.evaluation.backtest import build_recommender_lists
from revue_core.evaluation.baselines import build_baseline_lists
from revue_core.evaluation.metrics import (
    METRICS,
    bootstrap_estimate,
    compute_target_ranks,
)
from revue_core.features.listing_features import ListingFeatures
from revue_core.features.settings import PairSettings
from revue_core.features.signals import BUILT_IN_SIGNALS
from revue_core.model.fit import fit_model
from revue_core.model.model import Model
from revue_core.settings import (
    create_default_settings,
    create_reference_settings,
    override_settings,
)

UNREACHABLE_EXAMPLE_COUNT = 10**9
TEST_CASE_KEY = ["market", "cutoff", "guest_id"]
# The names of the variants, as `--only` takes them.
DEFAULT = "default"
REFERENCE = "reference"
COLD_START = "hidden listings"
LINEAR_TOWERS = "without the towers' learned parts"
# For each ablation: the signals to remove from the ranker, and further setting overrides.
ABLATIONS: dict[str, tuple[set[str], dict[str, dict[str, Any]]]] = {
    "demand": ({"demand", "arrivals", "trend"}, {"towers": {"demand": False}}),
    "position": ({"position", "nearness"}, {"towers": {"fourier_frequencies": 0}}),
    "host": ({"host"}, {"towers": {"host_dim": 0}}),
    "text": ({"text", "terms"}, {"features": {"text": ()}}),
    "sentiment": (set(), {"towers": {"sentiment": False}}),
}


def build_variants() -> dict[str, Settings]:
    defaults = create_default_settings()
    variants = {DEFAULT: defaults, REFERENCE: create_reference_settings()}
    variants[LINEAR_TOWERS] = override_settings(
        defaults, towers={"min_examples_for_layers": UNREACHABLE_EXAMPLE_COUNT}
    )
    default_signals = PairSettings().signals
    for name, (removed_signals, overrides) in ABLATIONS.items():
        signals = tuple(signal for signal in default_signals if signal not in removed_signals)
        variants[f"without {name}"] = override_settings(
            defaults, pairs={"signals": signals}, **overrides
        )
    for signal in sorted(set(BUILT_IN_SIGNALS) - set(default_signals)):
        variants[f"with {signal} in the ranker"] = override_settings(
            defaults, pairs={"signals": (*default_signals, signal)}
        )
    return variants


def evaluate_snapshot(
    snapshot: Path, options: argparse.Namespace
) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """Return the metrics of each test case by method and seed, and the cold-start results."""
    jobs = []
    cold_start_jobs = []
    for name, settings in build_variants().items():
        if name not in (DEFAULT, *options.only):
            continue
        features, stays, cutoffs = load_periods(
            snapshot, settings, options.cache, options.periods, options.days
        )
        # The reference preset takes twenty times as long, and is not part of the ablation study.
        for seed, cutoff in product(range(1 if name == REFERENCE else options.seeds), cutoffs):
            seeds = {group: {"seed": seed} for group in ("towers", "triplets", "ranker")}
            seeded_settings = override_settings(settings, **seeds)
            open_features, split = split_period(features, stays, cutoff, options.days)
            if split.trips.is_empty():
                continue
            split = split.sample_test_cases(options.max_test_cases, 0)
            jobs.append(delayed(_evaluate_variant)(name, open_features, split, seeded_settings))
            if name == DEFAULT and COLD_START in options.only:
                cold_start_jobs.append(
                    delayed(evaluate_cold_start)(features, split, seeded_settings)
                )
    frames = Parallel(n_jobs=options.jobs, max_nbytes=None, verbose=10)(jobs + cold_start_jobs)
    frames = [frame.with_columns(market=pl.lit(snapshot.resolve().name)) for frame in frames]
    return pl.concat(frames[: len(jobs)]), frames[len(jobs) :]


def _evaluate_variant(
    name: str, features: ListingFeatures, split: Split, settings: Settings
) -> pl.DataFrame:
    parts: dict[str, Any] = {}

    def record_part(part_name: str, compute: Callable[[], Any]) -> Any:
        return parts.setdefault(part_name, compute())

    model = fit_model(
        features, split.training, settings, settings.compute, for_serving=False, cache=record_part
    )
    recommender = Recommender(model)
    lists_by_method = {name: build_recommender_lists(recommender, split)}
    if name == DEFAULT:
        seed = settings.towers.seed
        other_rankers = {
            "without the ranker's layers": _zero_ranker_weights(model, "layers."),
            "with the ranker's initial weights": _zero_ranker_weights(model, "layers.", "linear"),
            "LightGBM": build_tree_recommender(model, parts["ranker_dataset"], seed),
        }
        for method, other_recommender in other_rankers.items():
            lists_by_method[method] = build_recommender_lists(other_recommender, split)
        no_variety = Filter(include_unbookable=True, variety=False)
        lists_by_method |= {
            "without variety": recommender.recommend(split.trips["guest_id"], 100, no_variety),
            "without the ranker": build_recommender_lists(recommender, split, rerank=False),
            **build_baseline_lists(features.catalogue, split),
            **build_implicit_lists(split, seed),
        }
    frames = []
    for method, lists in lists_by_method.items():
        ranks = compute_target_ranks(lists, split.trips)
        frames.append(
            split.trips.select(
                "guest_id",
                cutoff=pl.lit(split.cutoff),
                method=pl.lit(method),
                seed=pl.lit(settings.towers.seed),
                ndcg_10=METRICS["NDCG@10"](ranks),
                recall_100=METRICS["Recall@100"](ranks),
            )
        )
    return pl.concat(frames)


def _zero_ranker_weights(model: Model, *prefixes: str) -> Recommender:
    """Zero the ranker's weights whose stored names start with one of `prefixes`."""
    weights = {
        name: np.zeros_like(weight) if name.startswith(prefixes) else weight
        for name, weight in model.ranker.weights.items()
    }
    return Recommender(replace(model, ranker=replace(model.ranker, weights=weights)))


def summarise_metrics(metrics: pl.DataFrame) -> pl.DataFrame:
    """Return each method's metrics, and their paired differences from the default preset."""
    per_test_case = (
        metrics.group_by("method", *TEST_CASE_KEY)
        .agg(pl.mean("ndcg_10", "recall_100"))
        .sort(TEST_CASE_KEY)
    )
    default = per_test_case.filter(method=DEFAULT)
    rows = []
    for (method,), results in per_test_case.group_by("method"):
        by_market = results.group_by("market", maintain_order=True).agg(pl.mean("ndcg_10"))
        by_seed = metrics.filter(method=method).group_by("seed").agg(pl.mean("ndcg_10"))
        rows.append(
            {
                "Method": method,
                **dict(by_market.iter_rows()),
                "NDCG@10": results["ndcg_10"].mean(),
                "Range over seeds": np.ptp(by_seed["ndcg_10"].to_numpy()),
                "NDCG@10 vs default": _format_difference(results, default, "ndcg_10"),
                "Recall@100": results["recall_100"].mean(),
                "Recall@100 vs default": _format_difference(results, default, "recall_100"),
            }
        )
    return pl.DataFrame(rows).sort("NDCG@10", descending=True)


def _format_difference(results: pl.DataFrame, baseline: pl.DataFrame, column: str) -> str:
    return f"{bootstrap_estimate((results[column] - baseline[column]).to_numpy()):+.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("snapshots", nargs="+", type=Path, metavar="SNAPSHOT")
    parser.add_argument("--periods", type=int, default=4)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max-test-cases", type=int, default=6000, help="per period")
    parser.add_argument("--cache", type=Path, default=Path("data_lake/cache"), help="text cache")
    parser.add_argument("--days", type=int, default=180, help="length of each period")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; all cores by default")
    names = [*build_variants(), COLD_START]
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="VARIANT")
    options = parser.parse_args()

    results = [evaluate_snapshot(snapshot, options) for snapshot in options.snapshots]
    metrics = pl.concat(frame for frame, _ in results)
    test_cases = metrics.filter(method=DEFAULT, seed=0)
    print_table("Test cases", test_cases.group_by("market", maintain_order=True).len("count"))
    print_table("NDCG@10 by market and pooled", summarise_metrics(metrics), decimals=4)
    if COLD_START in options.only:
        cold_start_results = pl.concat(frame for _, frames in results for frame in frames)
        print_table("Item cold start", summarise_cold_start(cold_start_results))


if __name__ == "__main__":
    main()
