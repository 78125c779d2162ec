"""The names of ReVue's assets. Each asset's parameters declare its dependencies."""

import dagster as dg

# In topological order.
ASSET_NAMES = (
    "raw_listings",
    "raw_reviews",
    "raw_events",
    "raw_calendar",
    "history",
    "clean_listings",
    "listing_text_embeddings",
    "listing_features",
    "clean_reviews",
    "review_sentiment",
    "stays",
    "other_markets",
    "two_tower",
    "listing_index",
    "ranking_triplets",
    "ranker_dataset",
    "ranker",
    "evaluation",
    "track_record",
    "release",
    "recommendations",
    "experiment_report",
)
SOURCE_ASSETS = ASSET_NAMES[: ASSET_NAMES.index("history") + 1]
REFRESH_ASSET = "refreshed_release"
"""It follows `SOURCE_ASSETS` in `REFRESH_JOB`. `RETRAIN_JOB` has all of `ASSET_NAMES` instead."""
RETRAIN_JOB = "retrain"
REFRESH_JOB = "refresh"
UPSTREAM_INPUT = "frame"
"""The input name of a user-defined upstream asset that replaces a source file."""


def build_asset_keys(prefix: str | None = None) -> dict[str, dg.AssetKey]:
    """Map each asset name to its key, with `prefix` as the first path component."""
    return {name: dg.AssetKey([prefix, name] if prefix else name) for name in ASSET_NAMES}
