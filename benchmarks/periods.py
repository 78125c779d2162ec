"""Split a snapshot into its last periods, as the quality benchmarks do."""

from dataclasses import replace
from datetime import date, timedelta
from pathlib import Path

import polars as pl

from revue_core import Settings, read_dump
from revue_core.data.columns import LISTED
from revue_core.data.splits import Split, get_cutoff_date, split_at_cutoff
from revue_core.features.listing_features import ListingFeatures
from revue_core.pipeline import prepare_training_data
from revue_core.settings import override_settings


def load_periods(
    snapshot: Path, settings: Settings, cache: Path, period_count: int, period_days: int
) -> tuple[ListingFeatures, pl.DataFrame, list[date]]:
    """Return the snapshot's listing features and stays, and the first day of each period."""
    _, reviews = read_dump(snapshot)
    first_cutoff = get_cutoff_date(reviews.rows["date"], period_count * period_days)
    # The distilled sentiment model must not be trained on any test period.
    settings = override_settings(settings, evaluation={"cutoff": first_cutoff})
    features, stays = prepare_training_data(snapshot, settings, cache)
    # A copy of the encoder has no open ONNX session, which could not be pickled for a worker.
    features = replace(features, encoder=replace(features.encoder))
    cutoffs = [first_cutoff + timedelta(period * period_days) for period in range(period_count)]
    return features, stays, cutoffs


def split_period(
    features: ListingFeatures, stays: pl.DataFrame, cutoff: date, period_days: int
) -> tuple[ListingFeatures, Split]:
    """Split at `cutoff`, and delist the listings without a stay before it.

    A snapshot does not say when those opened, and no collaborative filter could rank them.
    """
    open_ids = stays.filter(pl.col("date") < cutoff)["listing_id"].unique()
    is_listed = pl.col("listing_id").is_in(open_ids.implode()) & pl.Series(features.is_listed)
    catalogue = features.catalogue.with_columns(is_listed.alias(LISTED))
    split = split_at_cutoff(stays, period_days, cutoff, catalogue.filter(LISTED)["listing_id"])
    return replace(features, catalogue=catalogue), split
