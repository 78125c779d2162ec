"""The NDCG gain from events and cross-market stays, on synthetic data with known preferences."""

from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl

from revue_core import Recommender, Settings
from revue_core.data.demo_markets import write_demo_markets
from revue_core.data.demo_operator import write_demo_operator
from revue_core.data.dump import read_events
from revue_core.data.splits import Split, select_guest_stays, split_at_cutoff
from revue_core.evaluation.backtest import build_recommender_lists, hold_out
from revue_core.evaluation.metrics import (
    PRIMARY_K,
    compute_ndcg,
    compute_target_ranks,
)
from revue_core.features.cross_market import build_cross_market_stays
from revue_core.features.listing_features import ListingFeatures
from revue_core.model.fit import fit_model
from revue_core.pipeline import prepare_training_data

# Views predict only the next stay, so the evaluation horizon is short.
EVENTS_HORIZON_DAYS = 90

type NdcgByVariant = dict[str, np.ndarray]
"""By the label of a model variant: each test case's NDCG@10."""


def evaluate_events(
    directory: Path, settings: Settings, cache_directory: Path | None, guest_count: int
) -> NdcgByVariant:
    """Write a synthetic source to `directory`, and fit one model per variant of its events."""
    write_demo_operator(directory, guests=guest_count)
    features, stays = prepare_training_data(directory, settings, cache_directory)
    events = read_events(directory, features.catalogue, settings.reading).rows
    evaluation = settings.evaluation.model_copy(update={"horizon_days": EVENTS_HORIZON_DAYS})
    split = hold_out(stays, evaluation, features.catalogue)
    # Views that only echo a booking, and so must not distort what the model learns.
    pre_booking_views = pl.concat(
        stays.select(
            "guest_id", "listing_id", kind=pl.lit("view"), date=pl.col("date") - timedelta(days)
        )
        for days in range(4)
    )
    events_by_variant = {
        "No events": events.clear(),
        "Planted events": events,
        "Shuffled events": events.with_columns(pl.col("guest_id").shuffle(0)),
        "Only views of the booked home, up to 3 days before": pre_booking_views,
    }
    return {
        label: _fit_and_score(
            features, split, settings, events=split.filter_to_training_period(variant_events)
        )
        for label, variant_events in events_by_variant.items()
    }


def evaluate_cross_market_stays(
    directory: Path, settings: Settings, cache_directory: Path | None, guest_count: int
) -> NdcgByVariant:
    """Write synthetic markets to `directory`, and fit one with and without cross-market stays.

    The test cases are the first local stays of guests who had stayed only in other markets.
    """
    markets = {
        path.name: prepare_training_data(path, settings, cache_directory)
        for path in write_demo_markets(directory, guests=guest_count)
    }
    features, stays = markets.pop(min(markets))
    split = split_at_cutoff(stays, settings.evaluation.horizon_days)
    cross_market_stays = split.filter_to_training_period(
        pl.concat(
            build_cross_market_stays(other_features, other_stays, name)
            for name, (other_features, other_stays) in markets.items()
        )
    )
    first_stays = stays.sort("date", "listing_id").filter(pl.col("guest_id").is_first_distinct())
    held_out_stays = first_stays.filter(pl.col("date") >= split.cutoff)
    cross_market_guests = cross_market_stays.select(pl.col("guest_id").cast(pl.Int64))
    test_cases = select_guest_stays(cross_market_guests, held_out_stays).sort("guest_id")
    split = Split(split.training, test_cases, repeat_guest_count=0, cutoff=split.cutoff)
    return {
        "Popularity only": _fit_and_score(features, split, settings),
        "With cross-market stays": _fit_and_score(
            features, split, settings, cross_market_stays=cross_market_stays
        ),
    }


def _fit_and_score(
    features: ListingFeatures,
    split: Split,
    settings: Settings,
    events: pl.DataFrame | None = None,
    cross_market_stays: pl.DataFrame | None = None,
) -> np.ndarray:
    """Fit a model on the training part of `split`, and compute each test case's NDCG."""
    model = fit_model(
        features,
        split.training,
        settings,
        settings.compute,
        events=events,
        cross_market_stays=cross_market_stays,
    )
    ranked_lists = build_recommender_lists(Recommender(model), split, k=PRIMARY_K)
    return compute_ndcg(compute_target_ranks(ranked_lists, split.trips), PRIMARY_K)
