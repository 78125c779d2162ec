"""Assets that clean, embed and featurise listings."""

from typing import Any

import dagster as dg

from revue_assets.assets.metadata import describe_cache_stats
from revue_assets.assets.versioning import GPU_ASSET_OPTIONS, LAKE_ASSET_OPTIONS, versioned
from revue_assets.launchpad import declare_settings
from revue_assets.resources import LakeResource
from revue_core.data.history import History
from revue_core.features.listing_features import ListingFeatures, build_listing_features
from revue_core.text import clean
from revue_core.text.cache import CacheStats
from revue_core.text.clean import CleaningResult
from revue_core.text.embed import embed_listings
from revue_core.text.text_encoder import ListingEmbeddings


@dg.asset(
    group_name="listings",
    kinds={"polars"},
    config_schema=declare_settings("cleaning", "scoring"),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def clean_listings(lake: LakeResource, history: History) -> dg.MaterializeResult[CleaningResult]:
    """One row per listing, with each text normalised, or null if it failed a quality filter."""
    settings, cache = lake.settings, lake.market_run.lake.cache
    cache_stats = CacheStats()
    result = clean.clean_listings(
        history.listings, settings.cleaning, cache, settings.scoring, cache_stats
    )
    metadata = describe_cache_stats(cache_stats) | {"dropped_texts_by_reason": result.drop_counts}
    return dg.MaterializeResult(value=result, metadata=metadata)


@dg.asset(
    group_name="listings",
    kinds={"huggingface"},
    config_schema=declare_settings("embedding", "scoring"),
    **LAKE_ASSET_OPTIONS,
    **GPU_ASSET_OPTIONS,
)
@versioned
def listing_text_embeddings(
    lake: LakeResource, clean_listings: CleaningResult
) -> dg.MaterializeResult[ListingEmbeddings]:
    """One unit vector per listing and text column, and the encoder for search queries."""
    settings, cache = lake.settings, lake.market_run.lake.cache
    cache_stats = CacheStats()
    embeddings = embed_listings(
        clean_listings.rows, settings.embedding, cache, settings.scoring, cache_stats
    )
    counts = {name: int(vectors.any(axis=1).sum()) for name, vectors in embeddings.vectors.items()}
    metadata = describe_cache_stats(cache_stats) | {
        "listings_with_text": counts,
        "model": embeddings.model_name,
    }
    return dg.MaterializeResult(value=embeddings, metadata=metadata)


@dg.asset(
    group_name="listings",
    kinds={"numpy"},
    config_schema=declare_settings("features"),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def listing_features(
    lake: LakeResource, clean_listings: CleaningResult, listing_text_embeddings: ListingEmbeddings
) -> dg.MaterializeResult[ListingFeatures]:
    """One row per listing: categorical codes, standardised numeric features and text embeddings."""
    features = build_listing_features(
        clean_listings.rows, listing_text_embeddings, lake.settings.features
    )
    vocabulary_sizes = features.vocabularies.group_by("table", maintain_order=True).len()
    metadata: dict[str, Any] = {
        "listings": len(features.catalogue),
        "vocabulary_sizes": dict(vocabulary_sizes.iter_rows()),
    }
    return dg.MaterializeResult(value=features, metadata=metadata)
