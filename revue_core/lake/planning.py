"""Determine which markets a run processes."""

from pathlib import Path

from revue_core.common.errors import LakeError
from revue_core.common.logs import log
from revue_core.data.columns import LISTING_ID
from revue_core.data.dump import read_listings, read_market_names
from revue_core.data.market_names import get_market_key
from revue_core.lake.lake_markets import add_market
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.run_increments import list_increment_markets
from revue_core.lake.run_options import read_options
from revue_core.lake.stored_history import load_history
from revue_core.releases.market_directories import list_markets, read_root_market


def plan_markets(lake_run: MarketRun, read_source: bool = True) -> tuple[list[str], bool]:
    """Return the markets that have a source, and whether the root source is split by market.

    Markets in the source that do not exist yet are added to the lake.
    """
    root = lake_run.lake.root
    source_markets: list[str] = []
    if (
        lake_run.source.location
        and read_source
        and (list_markets(root) or _has_new_listings(lake_run))
    ):
        reading = lake_run.config.settings.reading
        if reading.is_incremental:
            source_markets = list_increment_markets(lake_run)
        else:
            source_markets = read_market_names(lake_run.source.fetch_latest_snapshot(), reading)
    is_multi_market_source = len(source_markets) > 1 or bool(source_markets and list_markets(root))
    source_markets = [
        match for name in source_markets for match in _find_equivalent_markets(root, name) or [name]
    ]
    for name in source_markets if is_multi_market_source else []:
        add_market(root, name, is_multi_market_source=True)

    def has_source(name: str) -> bool:
        # A root market without a source holds the pre-split model, which is served but not trained.
        may_be_in_source = not (
            is_multi_market_source or (name == read_root_market(root) and lake_run.source.location)
        )
        return (
            name in source_markets
            or may_be_in_source
            or bool(read_options(Lake(root, name).options).data)
        )

    return list(filter(has_source, list_markets(root))), is_multi_market_source


def add_named_market(lake_run: MarketRun, name: str) -> bool:
    """Add the market `name` unless it exists. Return whether it was added."""
    root = lake_run.lake.root
    if is_new := name not in list_markets(root):
        if existing := _find_equivalent_markets(root, name):
            raise LakeError(f"This lake spells the market {name} as {existing[0]}. Use that name.")
        add_market(
            root, name, owns_root_model=not read_root_market(root) and _is_root_dataset(lake_run)
        )
    return is_new


def _find_equivalent_markets(root: Path, name: str) -> list[str]:
    """Return the markets with the same key as `name`. Older versions could create duplicates."""
    key = get_market_key(name)
    matches = [market for market in list_markets(root) if get_market_key(market) == key]
    if len(matches) > 1:
        log.warning(
            "The markets %s have the same normalised name, so they read the same rows. "
            "Delete the duplicates from markets/.",
            " and ".join(matches),
        )
    return matches


def _is_root_dataset(lake_run: MarketRun) -> bool:
    """Whether more than half of the source's listing ids are in the root lake's history."""
    history = load_history(lake_run.lake, synthetic=True, columns=[LISTING_ID])
    is_incremental = lake_run.config.settings.reading.is_incremental
    if history is None or lake_run.config.requested.data is None or is_incremental:
        return history is not None
    ids = (
        read_listings(lake_run.source.fetch_latest_snapshot(), lake_run.config.settings.reading)
        .rows[LISTING_ID]
        .cast(str)
    )
    return ids.is_in(history.listings[LISTING_ID].cast(str).implode()).sum() > len(ids) / 2


def _has_new_listings(lake_run: MarketRun) -> bool:
    record = lake_run.store.read_record("raw_listings")
    return (
        not record
        or lake_run.source.get_table_version("listings")
        not in record.provenance.external_inputs.values()
    )
