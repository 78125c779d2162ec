"""Load the definitions of all of ReVue's assets."""

from collections.abc import Mapping

import dagster as dg

from revue_assets.asset_names import ASSET_NAMES
from revue_assets.assets import (
    evaluation_assets,
    experiment_asset,
    history_asset,
    listing_assets,
    ranking_assets,
    release_assets,
    retrieval_assets,
    review_assets,
)
from revue_assets.assets.source_assets import build_source_assets


def load_assets(
    upstream_keys: Mapping[str, dg.AssetKey] = {}, prefix: str | None = None
) -> list[dg.AssetsDefinition]:
    """Return all assets in topological order. See `build_source_assets` for the arguments."""
    modules = [
        history_asset,
        listing_assets,
        review_assets,
        retrieval_assets,
        ranking_assets,
        evaluation_assets,
        release_assets,
        experiment_asset,
    ]
    assets = [*build_source_assets(upstream_keys, prefix), *dg.load_assets_from_modules(modules)]
    return sorted(
        (asset for asset in assets if isinstance(asset, dg.AssetsDefinition)),
        key=lambda asset: ASSET_NAMES.index(asset.key.path[-1]),
    )
