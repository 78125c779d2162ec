"""What ranking by dates and party gains on a company with seasons, and costs on other data.

python -m benchmarks.seasons [SOURCE...] [--folds 4] [--cache DIRECTORY]

Without a source it measures the synthetic companies. Each model is compared with one that has the
same towers, but neither the signals `season` and `party` nor `index.trip_quota`.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from benchmarks.tables import print_table
from revue_core import Filter, Recommender, Settings
from revue_core.data.calendar import Calendar
from revue_core.data.demo_operator import write_demo_operator
from revue_core.data.demo_seasons import CHALET, VILLA, write_demo_seasons
from revue_core.data.splits import Split, split_at_cutoff
from revue_core.evaluation.backtest import build_recommender_lists
from revue_core.evaluation.metrics import (
    PRIMARY_K,
    bootstrap_estimate,
    compute_ndcg,
    compute_target_ranks,
)
from revue_core.features.listing_features import ListingFeatures
from revue_core.model.fit import fit_model
from revue_core.pipeline import prepare_training_data

HORIZON_DAYS = 180
# Per seed: the first day that the model has not seen.
CUTOFFS = (date(2025, 2, 15), date(2024, 10, 15), date(2025, 6, 15))
LISTING_COUNT = 600
KIND_BY_CHECK_IN = {date(2025, 8, 9): VILLA, date(2026, 2, 7): CHALET}
MAX_GUESTS_PER_GROUP = 300
WEEK = timedelta(7)
VARIANTS = ("Without", "With")


def fit_variants(features: ListingFeatures, split: Split, settings: Settings) -> list[Recommender]:
    """Fit the `VARIANTS` on the training part of `split`."""
    towers: dict[str, Any] = {}

    def share_towers(name: str, compute: Callable[[], Any]) -> Any:
        if name != "two_tower":
            return compute()
        return towers[name] if towers else towers.setdefault(name, compute())

    signals = tuple(name for name in settings.pairs.signals if name not in ("season", "party"))
    baseline_groups = {
        "pairs": settings.pairs.model_copy(update={"signals": signals}),
        "index": settings.index.model_copy(update={"trip_quota": False}),
    }
    calendar = _build_free_calendar(features, split)
    models = (
        fit_model(
            features,
            split.training,
            variant,
            settings.compute,
            for_serving=False,
            cache=share_towers,
        )
        for variant in (settings.model_copy(update=baseline_groups), settings)
    )
    return [Recommender(replace(model, calendar=calendar)) for model in models]


def measure_suitability(recommender: Recommender) -> dict[str, float]:
    """Return by group of guests the fraction of top-10 results whose kind suits the dates."""
    kinds = recommender.model.features.catalogue.select("listing_id", "property_type")
    past_kinds = (
        recommender.model.stays.join(kinds, on="listing_id")
        .group_by("guest_id")
        .agg(pl.col("property_type").first(), has_both=pl.col("property_type").n_unique() > 1)
        .sort("guest_id")
    )
    fractions: dict[str, list[float]] = {}
    for check_in, kind in KIND_BY_CHECK_IN.items():
        one_kind, is_same_kind = past_kinds.filter(has_both=False), pl.col("property_type") == kind
        groups = {
            "Booked only this kind": one_kind.filter(is_same_kind)["guest_id"],
            "Booked only the other": one_kind.filter(~is_same_kind)["guest_id"],
            "Booked both": past_kinds.filter(has_both=True)["guest_id"],
            "Unknown": pl.Series(["visitor"]),
        }
        where = Filter(check_in=check_in, check_out=check_in + WEEK)
        for label, guest_ids in groups.items():
            results = recommender.recommend(guest_ids[:MAX_GUESTS_PER_GROUP], PRIMARY_K, where)
            fraction = results.join(kinds, on="listing_id").select(is_same_kind.mean()).item()
            fractions.setdefault(label, []).append(fraction)
    return {label: min(values) for label, values in fractions.items()}


def score_undated_queries(recommender: Recommender, split: Split) -> np.ndarray:
    """Return each test case's NDCG@10 for a query that gives neither dates nor a party."""
    lists = build_recommender_lists(recommender, split, k=PRIMARY_K)
    return compute_ndcg(compute_target_ranks(lists, split.trips), PRIMARY_K)


def score_dated_queries(recommender: Recommender, split: Split, stays: pl.DataFrame) -> np.ndarray:
    """Return each test case's NDCG@10 for a query with the booking's check-in and party size."""
    bookings = stays.join(split.trips, on=["guest_id", "listing_id", "date"], how="semi")
    lists = []
    for guest_id, check_in, party_size in bookings["guest_id", "check_in", "party_size"].rows():
        where = Filter(check_in=check_in, check_out=check_in + WEEK, guests=int(party_size))
        lists.append(recommender.recommend(guest_id, PRIMARY_K, where))
    return compute_ndcg(compute_target_ranks(pl.concat(lists), split.trips), PRIMARY_K)


def measure_seasonal_company(directory: Path, settings: Settings, cache: Path | None) -> None:
    suitability_rows = []
    undated_scores, dated_scores = [], []
    for seed, cutoff in enumerate(CUTOFFS):
        last_day = cutoff + timedelta(HORIZON_DAYS - 1)
        write_demo_seasons(directory, listings=LISTING_COUNT, seed=seed, last_day=last_day)
        features, stays = prepare_training_data(directory, settings, cache)
        split = split_at_cutoff(stays, HORIZON_DAYS, cutoff)
        recommenders = fit_variants(features, split, settings)
        for variant, recommender in zip(VARIANTS, recommenders, strict=True):
            suitability_rows.append({"Seed": seed, "": variant} | measure_suitability(recommender))
        undated_scores.append([score_undated_queries(model, split) for model in recommenders])
        dated_scores.append([score_dated_queries(model, split, stays) for model in recommenders])
    title = "Results that suit the dates, in the worse of a summer and a winter week"
    print_table(title, pl.DataFrame(suitability_rows))
    rows = [
        _compare_variants("Two seasons, with dates and party", dated_scores),
        _compare_variants("Two seasons, with neither", undated_scores),
    ]
    print_table("NDCG@10", pl.DataFrame(rows), decimals=4)


def measure_source(source: Path, settings: Settings, cache: Path | None, fold_count: int) -> None:
    """Backtest queries without dates or a party, on the last `fold_count` horizons."""
    features, stays = prepare_training_data(source, settings, cache)
    end_date = stays.select(pl.col("date").max()).item() + timedelta(1)
    scores = []
    for fold in range(fold_count, 0, -1):
        split = split_at_cutoff(stays, HORIZON_DAYS, end_date - timedelta(fold * HORIZON_DAYS))
        recommenders = fit_variants(features, split, settings)
        scores.append([score_undated_queries(model, split) for model in recommenders])
    print_table("NDCG@10", pl.DataFrame([_compare_variants(source.name, scores)]), decimals=4)


def _build_free_calendar(features: ListingFeatures, split: Split) -> Calendar:
    """Return two free years. The source's own calendar would reveal the test cases' bookings."""
    assert split.cutoff
    night_count = 730
    spans = features.catalogue.select(
        "listing_id", date=split.cutoff, nights=night_count, minimum_nights=1, maximum_nights=28
    )
    return Calendar(spans, split.cutoff, split.cutoff + timedelta(night_count - 1))


def _compare_variants(label: str, scores_by_fold: list[list[np.ndarray]]) -> dict[str, object]:
    baseline, scores = map(np.concatenate, zip(*scores_by_fold, strict=True))
    return {
        "Data": label,
        "Test cases": len(scores),
        **dict(zip(VARIANTS, (baseline.mean(), scores.mean()), strict=True)),
        "Difference": f"{bootstrap_estimate(scores - baseline):+.4f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path)
    parser.add_argument("--folds", type=int, default=4)
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    settings = Settings()
    for source in options.sources:
        measure_source(source, settings, options.cache, options.folds)
    if not options.sources:
        with tempfile.TemporaryDirectory() as directory:
            measure_seasonal_company(Path(directory, "seasons"), settings, options.cache)
            operator_directory = Path(directory, "demo operator")
            write_demo_operator(operator_directory, guests=6000)
            measure_source(operator_directory, settings, options.cache, fold_count=1)


if __name__ == "__main__":
    main()
