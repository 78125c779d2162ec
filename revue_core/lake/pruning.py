"""Limit a lake's size on disk."""

import time
from pathlib import Path

from revue_core.common import files
from revue_core.data.settings import ReadingSettings
from revue_core.ingest.download import get_download_directory
from revue_core.ingest.source_files import is_http_url
from revue_core.lake.lake_markets import list_market_lakes, list_other_live_markets
from revue_core.lake.layout import OPTIONS_FILE, Lake
from revue_core.lake.run_options import read_options
from revue_core.releases.loading import locate_trained_release
from revue_core.releases.migrations.downloads import is_download_directory
from revue_core.releases.publishing import prune_releases
from revue_core.settings import Settings
from revue_core.text.cache import prune_cache

SECONDS_PER_DAY = 86_400


def prune_lake(lake: Lake, settings: Settings) -> list[str]:
    """Delete old releases, cache entries and unused downloads. Return the pruned releases."""
    # The cache is shared, so extend retention by the age of other markets' oldest live weights.
    ages_seconds = [
        time.time() - locate_trained_release(other.directory).stat().st_mtime
        for other in list_other_live_markets(lake)
    ]
    max_age_days = int(max([0, *ages_seconds]) / SECONDS_PER_DAY)
    prune_cache(lake.cache, settings.releases.cache_days + max_age_days)
    return prune_releases_and_downloads(lake, settings)


def prune_releases_and_downloads(lake: Lake, settings: Settings) -> list[str]:
    """Delete old releases and unused downloads. Return the pruned releases."""
    active_sources = list_active_sources(lake, settings.reading)
    downloads = sorted(
        filter(is_download_directory, lake.downloads.glob("*/")), key=_get_modification_time
    )
    for directory in downloads[: -settings.releases.keep]:
        if directory.resolve() not in active_sources:
            files.remove_directory(directory)
    files.remove_staging_directories(lake.directory)
    retention, pinned = settings.releases, settings.experiment.pinned_models
    return prune_releases(lake.directory, retention.keep, retention.keep_refreshes, pinned)


def list_active_sources(lake: Lake, settings: ReadingSettings) -> set[Path]:
    """Return the source directories of the lake and its markets, including downloads."""
    options_files = [
        lake.root / OPTIONS_FILE,
        *(market.options for market in list_market_lakes(lake.root)),
    ]
    sources = filter(None, (read_options(file).data for file in options_files))
    return {
        (
            get_download_directory(source, lake.downloads, settings)
            if is_http_url(source)
            else Path(source)
        ).resolve()
        for source in sources
    }


def _get_modification_time(directory: Path) -> float:
    return directory.stat().st_mtime
