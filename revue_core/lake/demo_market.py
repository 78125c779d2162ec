"""Prepare a market for the demo, whose source is synthetic."""

from pathlib import Path

from revue_core.common import files
from revue_core.common.errors import LakeError
from revue_core.common.logs import log
from revue_core.data.demo import is_synthetic_source, write_demo_city
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.layout import Lake
from revue_core.releases.loading import get_release_directory, list_releases
from revue_core.releases.manifest import read_manifest
from revue_core.releases.market_directories import list_markets


def prepare_demo(root: Path, market: str | None) -> Lake:
    """Write the synthetic source and return the demo market. Raise if it holds real data."""
    lake = Lake(root, market or ("demo" if list_markets(Lake(root).root) else None))
    if _has_real_data(lake):
        raise LakeError(
            f"{lake.directory} holds real data. Specify another --lake, or --market demo."
        )
    with Lake(root).acquire_lock():
        if not is_synthetic_source(lake.demo_source):
            log.info("Writing a synthetic city to %s", lake.demo_source)
            with files.create_staging_directory(lake.root) as staging:
                write_demo_city(staging)
                staging.chmod(0o700)
                files.move_atomically(staging, lake.demo_source)
    return lake


def _has_real_data(lake: Lake) -> bool:
    listings_record = AssetStore(lake.assets).read_record("raw_listings")
    manifests = (
        read_manifest(get_release_directory(lake.directory, name))
        for name in list_releases(lake.directory)
    )
    has_read_real_source = (
        listings_record is not None and listings_record.metadata.get("synthetic") is False
    )
    return has_read_real_source or not all(manifest.synthetic for manifest in manifests)
