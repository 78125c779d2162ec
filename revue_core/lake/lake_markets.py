"""Add markets to a lake, and share stays and priors between them."""

import shutil
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from filelock import FileLock

from revue_core.common import files, serialization
from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.data.columns import DATE, GUEST_ID, MARKET
from revue_core.features.cross_market import build_cross_market_stays
from revue_core.lake.asset_store import AssetStore
from revue_core.lake.erasure.erased_guests import read_erased_guests
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import RunOptions, persist_options, read_options
from revue_core.model.other_markets import OtherMarkets
from revue_core.ranking.prior_pooling import extract_prior
from revue_core.releases.loading import (
    locate_release,
    read_live_name,
    read_live_version,
    read_release,
)
from revue_core.releases.manifest import read_manifest
from revue_core.releases.market_directories import ROOT_MARKET_FILE, list_markets, read_root_market
from revue_core.training.prior import Prior

# Limits the imported stays of guests with no local stay, to avoid quadratic growth of a lake.
MAX_COLD_START_STAYS = 1_000_000


@dataclass(frozen=True)
class _MarketPriors:
    released: Prior
    backtested: Prior


def list_market_lakes(root: Path) -> list[Lake]:
    """Return a `Lake` per market under `root`, or the root lake if it has no named market."""
    return [Lake(root, name) for name in list_markets(root)] or [Lake(root)]


def add_market(
    root: Path, name: str, owns_root_model: bool = False, is_multi_market_source: bool = False
) -> None:
    """Create the market `name`. An existing root model is assigned to the first market.

    Args:
        owns_root_model: Whether the existing root model belongs to `name`.
        is_multi_market_source: Whether the root source has several markets. If False, the root's
            `data` option moves to the market that owns the root model.
    """
    if name in list_markets(root):
        return
    new_market = Lake(root, name)
    root_lake = Lake(root)
    root_lake.create()
    if read_live_name(root) and not read_root_market(root):
        is_synthetic = read_manifest(locate_release(root)).synthetic
        default_name = "demo" if is_synthetic else "default"
        root_market = name if owns_root_model else default_name
        options = read_options(root_lake.options)
        persist_options(
            Lake(root, root_market),
            RunOptions(data=None if is_multi_market_source else options.data),
        )
        files.write_text_atomically(root / ROOT_MARKET_FILE, root_market)
        persist_options(
            root_lake,
            options if is_multi_market_source else options.model_copy(update={"data": None}),
        )
        log.info("The lake's existing model is now its market %s.", root_market)
    new_market.options.parent.mkdir(parents=True, exist_ok=True)


def drop_unused_market(lake: Lake) -> None:
    """Delete a market whose first run failed before the gate, such as a misspelled one."""
    if lake.directory != lake.root and not (
        read_live_name(lake.directory) or lake.rejected_options.exists()
    ):
        files.remove_directory(lake.directory)


def list_other_live_markets(lake: Lake) -> list[Lake]:
    others = (market for market in list_market_lakes(lake.root) if market.market != lake.market)
    return [market for market in others if lake.market and read_live_name(market.directory)]


def read_other_markets(lake: Lake, stays: pl.DataFrame) -> OtherMarkets:
    """Read other markets' priors and stays.

    The result has all stays of the guests in `stays`, and the latest `MAX_COLD_START_STAYS`
    stays of all other guests.
    """
    markets = list_other_live_markets(lake)
    with ExitStack() as locks:
        # A concurrent run must not replace the files during the read. `markets` is sorted by
        # name, which prevents a deadlock.
        for market in markets:
            locks.enter_context(FileLock(market.directory / ".shared.lock"))
        directories = list(filter(None, map(_build_shared_data, markets)))
        return _read_shared_data(lake, stays, directories) if directories else OtherMarkets()


def _read_shared_data(lake: Lake, stays: pl.DataFrame, directories: list[Path]) -> OtherMarkets:
    is_local_guest = pl.col(GUEST_ID).is_in(stays[GUEST_ID].unique().cast(pl.String).implode())
    other_stays = pl.scan_parquet(
        [directory / "stays.parquet" for directory in directories], glob=False
    )
    cold_start_stays = other_stays.filter(~is_local_guest).top_k(
        MAX_COLD_START_STAYS, by=[DATE, GUEST_ID]
    )
    rows = pl.concat([other_stays.filter(is_local_guest), cold_start_stays]).collect(
        engine="streaming"
    )
    rows = rows.filter(~read_erased_guests(lake.root).compute_mask(rows[GUEST_ID]))
    priors = [
        serialization.load_artefact(_MarketPriors, directory / "priors")
        for directory in directories
    ]
    return OtherMarkets(
        rows.sort(GUEST_ID, DATE, MARKET, maintain_order=True),
        [market_priors.released for market_priors in priors],
        [market_priors.backtested for market_priors in priors],
    )


def _build_shared_data(market: Lake) -> Path | None:
    """Return the directory of the market's shared stays and priors, written once per release."""
    directory = market.shared / str(read_live_version(market.directory))
    if directory.is_dir():
        return directory
    try:
        model, _ = read_release(market.directory)
    except RevueError as error:
        log.warning("Skipping the stays and priors of %s. %s", market.market, error)
        return None
    remove_shared_data(market)
    with files.create_staging_directory(market.shared) as staging:
        rows = build_cross_market_stays(model.features, model.stays, str(market.market))
        rows.write_parquet(staging / "stays.parquet")
        serialization.save_artefact(
            _MarketPriors(extract_prior(model.towers, model.ranker), _load_backtest_prior(market)),
            staging / "priors",
        )
        files.move_atomically(staging, directory)
    return directory


def remove_shared_data(market: Lake) -> None:
    for directory in market.shared.glob("*"):
        shutil.rmtree(directory)


def _load_backtest_prior(market: Lake) -> Prior:
    try:
        return AssetStore(market.assets).load("evaluation").prior
    except RevueError:
        return Prior()
