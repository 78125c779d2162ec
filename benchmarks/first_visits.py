"""Predict the first stay in a market of guests who had stayed only in other markets.

    python -m benchmarks.first_visits SNAPSHOT SNAPSHOT... [--days 180]

The snapshots must share their guest ids. Each one's last period is predicted by a model that was
trained on all markets' stays before it.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.periods import load_periods, split_period
from benchmarks.tables import print_table
from revue_core import Recommender, Settings
from revue_core.data.splits import Split, get_listed_ids, select_guest_stays
from revue_core.evaluation.backtest import build_recommender_lists
from revue_core.evaluation.metrics import METRICS, bootstrap_estimate, compute_target_ranks
from revue_core.features.cross_market import build_cross_market_stays
from revue_core.features.listing_features import ListingFeatures
from revue_core.model.fit import fit_model

MIN_TEST_CASE_COUNT = 100
UNKNOWN_GUEST_ID = -1


def rank_first_visits(
    features: ListingFeatures,
    stays: pl.DataFrame,
    split: Split,
    cross_market_stays: pl.DataFrame,
    settings: Settings,
) -> pl.DataFrame:
    """Return each test case's rank in ReVue's list, and in the list of an unknown guest."""
    cross_market_stays = split.filter_to_training_period(cross_market_stays)
    first_stays = stays.sort("date", "listing_id").filter(pl.col("guest_id").is_first_distinct())
    is_listed = pl.col("listing_id").is_in(get_listed_ids(features.catalogue).implode())
    held_out_stays = first_stays.filter(is_listed, pl.col("date") >= split.cutoff)
    known_guests = cross_market_stays.select(pl.col("guest_id").cast(stays["guest_id"].dtype))
    test_cases = select_guest_stays(known_guests, held_out_stays).sort("guest_id")
    if len(test_cases) < MIN_TEST_CASE_COUNT:
        return pl.DataFrame(schema={"revue": pl.Float64, "popular": pl.Float64})
    model = fit_model(
        features,
        split.training,
        settings,
        settings.compute,
        cross_market_stays=cross_market_stays,
        for_serving=False,
    )
    recommender = Recommender(model)
    unknown_guest = pl.DataFrame({"guest_id": [UNKNOWN_GUEST_ID]})
    lists, popular_list = (
        build_recommender_lists(recommender, Split(split.training, guests, 0))
        for guests in (test_cases, unknown_guest)
    )
    popular_lists = test_cases.select("guest_id").join(popular_list.drop("guest_id"), how="cross")
    return pl.DataFrame(
        {
            "revue": compute_target_ranks(lists, test_cases),
            "popular": compute_target_ranks(popular_lists, test_cases),
        }
    )


def summarise_ranks(market: str, ranks: pl.DataFrame) -> dict[str, str | int | float]:
    row: dict[str, str | int | float] = {"Market": market, "Test cases": len(ranks)}
    for name in ("NDCG@10", "Recall@100"):
        revue, popular = (METRICS[name](np.array(ranks[key])) for key in ("revue", "popular"))
        row[name], row[f"{name}, popular"] = revue.mean(), popular.mean()
        row[f"{name}, difference"] = f"{bootstrap_estimate(revue - popular):+.4f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("snapshots", nargs="+", type=Path, metavar="SNAPSHOT")
    parser.add_argument("--days", type=int, default=180, help="length of the period")
    parser.add_argument("--cache", type=Path, default=Path("data_lake/cache"), help="text cache")
    options = parser.parse_args()

    settings = Settings()
    markets = {
        snapshot.resolve().name: load_periods(snapshot, settings, options.cache, 1, options.days)
        for snapshot in options.snapshots
    }
    portable_stays = pl.concat(
        build_cross_market_stays(features, stays, name)
        for name, (features, stays, _) in markets.items()
    )
    ranks_by_market = {}
    for name, (features, stays, (cutoff,)) in markets.items():
        features, split = split_period(features, stays, cutoff, options.days)
        other_stays = portable_stays.filter(pl.col("market") != name)
        ranks_by_market[name] = rank_first_visits(features, stays, split, other_stays, settings)
    ranks_by_market["Pooled"] = pl.concat(ranks_by_market.values())
    rows = [summarise_ranks(name, ranks) for name, ranks in ranks_by_market.items() if len(ranks)]
    print_table("First visits from other markets", pl.DataFrame(rows), decimals=4)


if __name__ == "__main__":
    main()
