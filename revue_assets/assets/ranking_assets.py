"""The ranker and its training examples. Steps import torch only when they run."""

from dataclasses import replace
from typing import Any

import dagster as dg
import polars as pl

from revue_assets.assets.metadata import describe_training
from revue_assets.assets.versioning import GPU_ASSET_OPTIONS, LAKE_ASSET_OPTIONS, versioned
from revue_assets.launchpad import declare_settings
from revue_assets.resources import LakeResource
from revue_core.data.readers.rejection import ParsedTable
from revue_core.features.listing_features import ListingFeatures
from revue_core.lake.job_directories import record_job_parent
from revue_core.model.other_markets import OtherMarkets
from revue_core.ranking.prior_pooling import pool_priors
from revue_core.ranking.propensity_model import fit_propensity_model
from revue_core.ranking.ranking_artefacts import Ranker, RankerDataset, Triplets
from revue_core.releases.warm_start import load_warm_start_model
from revue_core.retrieval.retrieval_artefacts import ListingIndex, Towers


@dg.asset(
    group_name="ranking",
    kinds={"pytorch"},
    config_schema=declare_settings("triplets", "compute"),
    **LAKE_ASSET_OPTIONS,
    **GPU_ASSET_OPTIONS,
)
@versioned
def ranking_triplets(
    lake: LakeResource,
    listing_features: ListingFeatures,
    stays: pl.DataFrame,
    raw_events: ParsedTable,
    other_markets: OtherMarkets,
    two_tower: Towers,
    listing_index: ListingIndex,
) -> dg.MaterializeResult[Triplets]:
    """One training list per stay: the guest, the booked listing and hard negatives."""
    from revue_core.ranking.negative_mining import mine_triplets

    settings = lake.settings
    record_job_parent(lake.market_run.lake, settings.compute)
    dataset = lake.get_dataset(listing_features, stays, raw_events, other_markets)
    triplets = mine_triplets(dataset, two_tower, listing_index, settings.triplets, settings.compute)
    metadata: dict[str, Any] = {
        "lists": len(triplets),
        "distinct_stays": triplets.distinct_stay_count,
    }
    return dg.MaterializeResult(value=triplets, metadata=metadata)


@dg.asset(
    group_name="ranking",
    kinds={"numpy"},
    config_schema=declare_settings("pairs"),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def ranker_dataset(
    lake: LakeResource,
    listing_features: ListingFeatures,
    stays: pl.DataFrame,
    raw_events: ParsedTable,
    other_markets: OtherMarkets,
    ranking_triplets: Triplets,
) -> dg.MaterializeResult[RankerDataset]:
    """The triplets, with the point-in-time features of each guest-listing pair."""
    from revue_core.ranking.ranker_dataset import build_ranker_dataset

    dataset = lake.get_dataset(listing_features, stays, raw_events, other_markets)
    examples = build_ranker_dataset(dataset, ranking_triplets, lake.settings.pairs)
    metadata: dict[str, Any] = {
        "lists": len(examples),
        "pair_features": list(examples.feature_names),
    }
    return dg.MaterializeResult(value=examples, metadata=metadata)


@dg.asset(
    group_name="ranking",
    kinds={"pytorch"},
    config_schema=declare_settings("ranker", "compute"),
    **LAKE_ASSET_OPTIONS,
    **GPU_ASSET_OPTIONS,
)
@versioned
def ranker(
    lake: LakeResource,
    listing_features: ListingFeatures,
    stays: pl.DataFrame,
    raw_events: ParsedTable,
    other_markets: OtherMarkets,
    ranker_dataset: RankerDataset,
) -> dg.MaterializeResult[Ranker]:
    """The weights of the model that ranks the retrieved candidates."""
    from revue_core.ranking.ranker_training import train_ranker

    market_lake, settings = lake.market_run.lake, lake.settings
    record_job_parent(market_lake, settings.compute)
    warm_start = load_warm_start_model(settings.ranker.warm_start, market_lake.directory)
    dataset = lake.get_dataset(listing_features, stays, raw_events, other_markets)
    result = train_ranker(
        dataset,
        ranker_dataset,
        settings.ranker,
        settings.compute,
        warm_start.ranker if warm_start else None,
        prior=pool_priors(other_markets.priors),
    )
    result = replace(result, propensity_model=fit_propensity_model(dataset))
    return dg.MaterializeResult(value=result, metadata=describe_training(result.losses))
