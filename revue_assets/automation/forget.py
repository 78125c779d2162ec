"""Guest erasure, including publish targets recorded only in Dagster's run history."""

from collections.abc import Iterable
from pathlib import Path

from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.data.ids import Id
from revue_core.lake.erasure import from_lake
from revue_core.lake.lake_markets import list_market_lakes
from revue_core.lake.layout import Lake
from revue_core.releases.mirroring import read_lake_id
from revue_core.releases.targets import edit_targets, normalise_url, read_targets

EVENTS_PER_PAGE = 500


def forget(
    lake: str | Path, guests: Iterable[Id], *, drop_targets: Iterable[str] = ()
) -> list[str]:
    """Permanently erase guests from every market and mirror, as `revue forget` does.

    Args:
        lake: The lake's directory.
        guests: The guest ids to erase, in the source's format.
        drop_targets: Publish targets to deregister: deleted, or owned by another lake.

    Returns:
        The releases that contained any of `guests`.

    Raises:
        LakeError: If erasure from a mirror failed, or an id has never matched any data. All
            other erasure is completed first.
    """
    try:
        _register_past_targets(Lake(lake))
    except (RevueError, OSError) as error:
        log.warning("The run history was not searched for earlier publish targets. %s", error)
    return from_lake.erase_guests(lake, guests, drop_targets=drop_targets)


def _register_past_targets(lake: Lake) -> None:
    """Register targets from the run history, once. Formats up to 3 had no target registry."""
    lake_ids = set(
        filter(None, (read_lake_id(market.directory) for market in list_market_lakes(lake.root)))
    )
    if not (lake.exists() and lake_ids) or read_targets(lake.root).includes_run_history:
        return
    urls = _read_published_urls(lake)
    with edit_targets(lake.root) as targets:
        for url in urls:
            targets.lake_ids.setdefault(normalise_url(url), set()).update(lake_ids)
        targets.includes_run_history = True


def _read_published_urls(lake: Lake) -> set[str]:
    import dagster as dg

    from revue_assets.automation.instance import open_instance

    urls, cursor, has_more = set[str](), None, True
    with open_instance(lake) as instance:
        while has_more:
            records, cursor, has_more = instance.fetch_materializations(
                dg.AssetKey("release"), EVENTS_PER_PAGE, cursor
            )
            events = filter(None, (record.asset_materialization for record in records))
            values = filter(None, (event.metadata.get("published_to") for event in events))
            urls |= {str(value.value) for value in values if value.value}
    return urls
