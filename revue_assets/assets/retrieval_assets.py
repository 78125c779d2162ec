"""The two-tower model and its index. Steps import torch only when they run."""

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
from revue_core.releases.warm_start import load_warm_start_model
from revue_core.retrieval.retrieval_artefacts import ListingIndex, Towers


@dg.asset(
    group_name="retrieval",
    kinds={"pytorch"},
    config_schema=declare_settings("towers", "compute"),
    **LAKE_ASSET_OPTIONS,
    **GPU_ASSET_OPTIONS,
)
@versioned
def two_tower(
    lake: LakeResource,
    listing_features: ListingFeatures,
    stays: pl.DataFrame,
    raw_events: ParsedTable,
    other_markets: OtherMarkets,
) -> dg.MaterializeResult[Towers]:
    """The weights of the guest tower and the listing tower, trained on all stays."""
    from revue_core.retrieval.tower_training import train_towers

    market_lake, settings = lake.market_run.lake, lake.settings
    record_job_parent(market_lake, settings.compute)
    warm_start = load_warm_start_model(settings.towers.warm_start, market_lake.directory)
    dataset = lake.get_dataset(listing_features, stays, raw_events, other_markets)
    towers = train_towers(
        dataset,
        settings.towers,
        settings.compute,
        warm_start.towers if warm_start else None,
        prior=pool_priors(other_markets.priors),
    )
    metadata = describe_training(towers.losses) | {"backend": towers.backend}
    return dg.MaterializeResult(value=towers, metadata=metadata)


@dg.asset(
    group_name="retrieval",
    kinds={"faiss"},
    config_schema=declare_settings("index"),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def listing_index(
    lake: LakeResource,
    listing_features: ListingFeatures,
    stays: pl.DataFrame,
    raw_events: ParsedTable,
    other_markets: OtherMarkets,
    two_tower: Towers,
) -> dg.MaterializeResult[ListingIndex]:
    """One vector per listing, as of the snapshot's date, and an HNSW index over them."""
    from revue_core.retrieval.index_building import build_index

    dataset = lake.get_dataset(listing_features, stays, raw_events, other_markets)
    index = build_index(dataset, two_tower, lake.settings.index, with_graph=True)
    metadata: dict[str, Any] = {
        "vectors": len(index.vectors),
        "ef_search": index.ef_search,
        "recall": index.recall_by_ef_search[index.ef_search],
        "recall_by_ef_search": {
            str(ef): recall for ef, recall in index.recall_by_ef_search.items()
        },
    }
    return dg.MaterializeResult(value=index, metadata=metadata)
