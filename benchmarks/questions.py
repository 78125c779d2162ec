"""Backtest campaigns, audiences, repeat bookings and diversity, each against a baseline.

    python -m benchmarks.questions LAKE... [--periods 4]

Each of the most recent periods of 180 days is predicted by a model trained on the stays before it,
with the listings, stays and settings of the lake's live release.
"""

import argparse
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.tables import print_table
from revue_core import Filter, Recommender, Settings
from revue_core.data.splits import Split, get_cutoff_date, split_at_cutoff
from revue_core.evaluation.metrics import METRICS, bootstrap_estimate, compute_target_ranks
from revue_core.model.fit import fit_model
from revue_core.serving.export import write_export
from revue_core.serving.settings import ExportSettings

PERIOD_DAYS = 180
AUDIENCE_SIZE = 500
LISTINGS_PER_PERIOD = 60
PAIR_KEY = ["guest_id", "listing_id"]
# The `bookable` column was recorded after the test periods, so filtering by it would leak data.
ALL_LISTINGS = Filter(include_unbookable=True)
CAMPAIGN = ExportSettings(k=6, guests="all", max_share=0.1, new_share=0.1, where=ALL_LISTINGS)


class Comparison(NamedTuple):
    """One metric's value for each test case, under ReVue and under a baseline."""

    metric: str
    baseline: str
    revue_values: np.ndarray
    baseline_values: np.ndarray


def evaluate_campaign(recommender: Recommender, split: Split) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "lists.parquet")
        summary = write_export(recommender, path, CAMPAIGN)
        ndcg = _compute_ndcg(pl.read_parquet(path), split.trips)
    print(split.cutoff, summary.figures)
    baseline_lists = {
        "no rules": recommender.recommend(split.trips["guest_id"], CAMPAIGN.k, ALL_LISTINGS),
        "greedy, guest by guest": _allocate_greedily(
            recommender, recommender.guests().shuffle(seed=0)
        ),
        "greedy, most recent guests first": _allocate_greedily(
            recommender, _sort_guests_by_recency(split.training)
        ),
    }
    for baseline, lists in baseline_lists.items():
        yield Comparison("Campaign: NDCG of 6", baseline, ndcg, _compute_ndcg(lists, split.trips))


def _allocate_greedily(recommender: Recommender, guest_ids: pl.Series) -> pl.DataFrame:
    """Give each guest in turn the best listings that are below their exposure cap.

    Cold-start listings take priority whenever their fraction of slots is below `new_share`.
    """
    model = recommender.model
    cold_start_ids = set(model.features.catalogue["listing_id"]) - set(model.stays["listing_id"])
    cold_start_filter = ALL_LISTINGS.model_copy(update={"only": tuple(cold_start_ids)})
    overall_lists = recommender.recommend(guest_ids, 90, ALL_LISTINGS)
    cold_start_lists = recommender.recommend(guest_ids, 15, cold_start_filter)
    candidates_by_guest = (
        pl.concat([overall_lists, cold_start_lists])
        .unique(PAIR_KEY, keep="first", maintain_order=True)
        .group_by("guest_id", maintain_order=True)
        .agg("listing_id")
    )
    assert CAMPAIGN.max_share is not None
    exposure_cap = int(CAMPAIGN.max_share * len(guest_ids))
    exposures = Counter[int | str]()
    cold_start_slot_count = 0
    rows = []
    for guest_count, (guest_id, candidates) in enumerate(candidates_by_guest.iter_rows(), start=1):
        available = [listing for listing in candidates if exposures[listing] < exposure_cap]
        quota = int(np.ceil(CAMPAIGN.new_share * CAMPAIGN.k * guest_count))
        deficit = min(max(quota - cold_start_slot_count, 0), CAMPAIGN.k)
        reserved = [listing for listing in available if listing in cold_start_ids][:deficit]
        unreserved = [listing for listing in available if listing not in reserved]
        selected = set((reserved + unreserved)[: CAMPAIGN.k])
        exposures.update(selected)
        cold_start_slot_count += len(selected & cold_start_ids)
        ranking = [listing for listing in available if listing in selected]
        rows += [(guest_id, rank, listing) for rank, listing in enumerate(ranking, start=1)]
    return pl.DataFrame(rows, ["guest_id", "rank", "listing_id"], orient="row")


def evaluate_return_propensity(
    recommender: Recommender, split: Split, test_stays: pl.DataFrame
) -> Iterator[Comparison]:
    predictions = recommender.return_chances().sort("return_chance", descending=True)
    returned_guests = test_stays["guest_id"].unique().sort()
    guests_by_recency = _sort_guests_by_recency(split.training)
    expected_count = predictions["return_chance"].sum()
    print(f"Returning guests: {expected_count:.0f} expected, {len(returned_guests)} observed.")
    decile_size = len(guests_by_recency) // 10
    yield Comparison(
        "Return chance: returners in the top tenth",
        "most recent guests first",
        _compute_hits(returned_guests, predictions["guest_id"].head(decile_size)),
        _compute_hits(returned_guests, guests_by_recency.head(decile_size)),
    )


def evaluate_audiences(
    recommender: Recommender, split: Split, test_stays: pl.DataFrame
) -> Iterator[Comparison]:
    guests_by_recency = _sort_guests_by_recency(split.training)
    first_visits = test_stays.join(split.training, PAIR_KEY, "anti")
    listing_ids = first_visits["listing_id"].unique().sort().shuffle(seed=0)
    for listing_id in listing_ids.head(LISTINGS_PER_PERIOD):
        bookers = first_visits.filter(listing_id=listing_id)["guest_id"].unique().sort()
        past_guests = split.training.filter(listing_id=listing_id)["guest_id"]
        eligible_guests = guests_by_recency.filter(~guests_by_recency.is_in(past_guests.implode()))
        yield Comparison(
            f"Audience: bookers in the top {AUDIENCE_SIZE}",
            "most recent guests first",
            _compute_hits(bookers, recommender.audience(listing_id, AUDIENCE_SIZE)["guest_id"]),
            _compute_hits(bookers, eligible_guests.head(AUDIENCE_SIZE)),
        )


def evaluate_repeat_bookings(
    recommender: Recommender, split: Split, test_stays: pl.DataFrame
) -> Iterator[Comparison]:
    next_stays = (
        test_stays.sort("guest_id", "date", "listing_id")
        .unique("guest_id", keep="first")
        .sort("guest_id")
    )
    guest_ids = next_stays["guest_id"]
    include_stayed = ALL_LISTINGS.model_copy(update={"include_stayed": True})
    lists = recommender.recommend(guest_ids, where=include_stayed)
    past_stays = split.training.join(next_stays, "guest_id", "semi")
    past_stays = past_stays.sort("date", "listing_id", descending=True)
    unvisited_lists = recommender.recommend(guest_ids, where=ALL_LISTINGS)
    baseline_lists = (
        pl.concat([past_stays.select(PAIR_KEY), unvisited_lists.select(PAIR_KEY)])
        .unique(keep="first", maintain_order=True)
        .with_columns(rank=pl.int_range(1, pl.len() + 1).over("guest_id"))
    )
    yield Comparison(
        "Book again: NDCG@10 of the next stay",
        "stayed listings first, latest first",
        _compute_ndcg(lists, next_stays),
        _compute_ndcg(baseline_lists, next_stays),
    )


def evaluate_diversity(recommender: Recommender, split: Split) -> Iterator[Comparison]:
    guest_ids = split.trips["guest_id"]
    lists = recommender.recommend(guest_ids, where=ALL_LISTINGS)
    without_diversity = ALL_LISTINGS.model_copy(update={"variety": False})
    baseline_lists = recommender.recommend(guest_ids, where=without_diversity)
    yield Comparison(
        "Variety: NDCG@10",
        "without variety",
        _compute_ndcg(lists, split.trips),
        _compute_ndcg(baseline_lists, split.trips),
    )
    hosts = recommender.model.features.catalogue.select("listing_id", "host_id")
    yield Comparison(
        "Variety: lists with five of one host",
        "without variety",
        _count_max_listings_per_host(lists, hosts) >= 5,
        _count_max_listings_per_host(baseline_lists, hosts) >= 5,
    )


def _count_max_listings_per_host(lists: pl.DataFrame, hosts: pl.DataFrame) -> np.ndarray:
    counts = lists.join(hosts, "listing_id").group_by("guest_id", "host_id").len()
    return counts.group_by("guest_id").max().sort("guest_id")["len"].to_numpy()


def _compute_ndcg(lists: pl.DataFrame, test_cases: pl.DataFrame) -> np.ndarray:
    return METRICS["NDCG@10"](compute_target_ranks(lists, test_cases))


def _compute_hits(target_ids: pl.Series, predicted_ids: pl.Series) -> np.ndarray:
    return target_ids.is_in(predicted_ids.implode()).to_numpy()


def _sort_guests_by_recency(stays: pl.DataFrame) -> pl.Series:
    return stays.sort("date", "guest_id", descending=True)["guest_id"].unique(maintain_order=True)


def evaluate_lake(lake: Path, period_count: int) -> pl.DataFrame:
    """Return one row per metric and baseline, pooled over the last `period_count` periods."""
    live_model = Recommender.open(lake).model
    stays = live_model.stays
    paired_values = defaultdict(list)
    for period in range(period_count, 0, -1):
        cutoff = get_cutoff_date(stays["date"], period * PERIOD_DAYS)
        split = split_at_cutoff(stays, PERIOD_DAYS, cutoff)
        period_end = cutoff + timedelta(days=PERIOD_DAYS)
        test_stays = stays.filter(pl.col("date").is_between(cutoff, period_end, closed="left"))
        test_stays = test_stays.join(split.training, "guest_id", "semi")
        recommender = Recommender(
            fit_model(live_model.features, split.training, live_model.settings, Settings().compute)
        )
        for metric, baseline, revue_values, baseline_values in (
            *evaluate_campaign(recommender, split),
            *evaluate_return_propensity(recommender, split, test_stays),
            *evaluate_audiences(recommender, split, test_stays),
            *evaluate_repeat_bookings(recommender, split, test_stays),
            *evaluate_diversity(recommender, split),
        ):
            paired_values[metric, baseline].append(np.array([revue_values, baseline_values], float))
    rows = []
    for (metric, baseline), arrays in paired_values.items():
        revue_values, baseline_values = np.hstack(arrays)
        difference = f"{bootstrap_estimate(revue_values - baseline_values):+.3f}"
        means = (revue_values.mean(), baseline_values.mean())
        rows.append((metric, baseline, len(revue_values), *means, difference))
    columns = ["Metric", "Against", "Cases", "ReVue", "Baseline", "Difference"]
    return pl.DataFrame(rows, columns, orient="row")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("lakes", nargs="+", type=Path, metavar="LAKE")
    parser.add_argument("--periods", type=int, default=4)
    options = parser.parse_args()
    for lake in options.lakes:
        print_table(str(lake), evaluate_lake(lake, options.periods))


if __name__ == "__main__":
    main()
