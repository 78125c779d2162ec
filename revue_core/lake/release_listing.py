"""Describe each release of a lake in one row of text."""

from pathlib import Path

from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.lake.lake_markets import list_market_lakes
from revue_core.lake.layout import Lake
from revue_core.releases.loading import get_release_directory, list_releases, read_live_name
from revue_core.releases.manifest import verify_release
from revue_core.releases.release_diff import describe_release_changes


def describe_releases(lake: str | Path, market: str | None = None) -> list[dict[str, str]]:
    """Return the name, metrics and notes of each release of `market`, or of every market."""
    root = Lake(lake).root
    markets = [Lake.open_market(root, market)] if market else list_market_lakes(root)
    return [
        _describe_release(market_lake, name)
        for market_lake in markets
        for name in list_releases(market_lake.directory)
    ]


def _describe_release(lake: Lake, name: str) -> dict[str, str]:
    row = {"market": lake.market, "release": name} if lake.market else {"release": name}
    labels = ["live"] if name == read_live_name(lake.directory) else []
    try:
        manifest = verify_release(get_release_directory(lake.directory, name))
    except RevueError as error:
        log.warning("%s", error)
        return row | {"notes": ", ".join([*labels, "unusable"])}

    row["newest_review"] = str(manifest.newest_review)
    metrics = {"listings": manifest.listing_count, "stays": manifest.stay_count, **manifest.metrics}
    for metric, value in metrics.items():
        if value is not None:
            row[metric] = f"{value:.3f}" if isinstance(value, float) else f"{value:,}"
    if manifest.refresh_of:
        labels.append(f"refresh of {manifest.refresh_of}")
    if manifest.synthetic:
        labels.append("synthetic")
    labels += [f"check overridden: {check}" for check in manifest.overridden_checks]
    notes = [", ".join(labels), *describe_release_changes(lake.directory, name)]
    return row | {"notes": "; ".join(filter(None, notes))}
