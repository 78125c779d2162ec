"""The release that the gate compares a candidate with."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.data.columns import LISTING_ID
from revue_core.data.ids import unify_id_dtype
from revue_core.data.splits import select_active_listings
from revue_core.releases.loading import (
    get_release_directory,
    list_releases,
    read_live_name,
    read_release,
)
from revue_core.releases.manifest import Manifest

if TYPE_CHECKING:
    from revue_core.model.model import Model

LIVE_SUFFIX = ":live"


@dataclass(frozen=True)
class LiveRelease:
    """A verified release, and the directory that it was read from."""

    model: Model
    manifest: Manifest
    directory: Path


def read_live_release(market_directory: Path) -> LiveRelease | None:
    """Read the live release, and fall back to the newest readable one."""
    return read_newest_release(market_directory, read_live_name(market_directory))


def read_newest_release(
    market_directory: Path, preferred_name: str | None = None
) -> LiveRelease | None:
    """Read the release `preferred_name` if it is readable, and otherwise the newest that is."""
    newest_first = reversed(list_releases(market_directory))
    for name in sorted(newest_first, key=lambda name: name != preferred_name):
        directory = get_release_directory(market_directory, name)
        try:
            return LiveRelease(*read_release(directory), directory)
        except RevueError as error:
            log.warning("%s The gate skips release %s and tries the next newest.", error, name)
    return None


def join_shared_listings(catalogue: pl.DataFrame, live_catalogue: pl.DataFrame) -> pl.DataFrame:
    """Inner-join both catalogues' active listings. Live columns get `LIVE_SUFFIX`."""
    listed, live_listed = unify_id_dtype(
        LISTING_ID, select_active_listings(catalogue), select_active_listings(live_catalogue)
    )
    live_listed = live_listed.select(name for name in live_listed.columns if name in listed.columns)
    return listed.join(live_listed, on=LISTING_ID, suffix=LIVE_SUFFIX)


def select_listing_rows(rows: pl.DataFrame, listings: pl.DataFrame) -> pl.DataFrame:
    """Semi-join `rows` with `listings`. Ids are cast to strings, since dtypes can differ."""
    string_id = pl.col(LISTING_ID).cast(pl.String)
    return rows.with_columns(string_id).join(listings.select(string_id), on=LISTING_ID, how="semi")
