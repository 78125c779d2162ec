"""Erase guests from all data in a lake. Every step is idempotent, and so safe to interrupt."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import filterfalse
from pathlib import Path

import polars as pl
from filelock import FileLock

from revue_core.common import files
from revue_core.common.errors import LakeError, RevueError
from revue_core.common.logs import log
from revue_core.data.columns import COMMENTS, GUEST_ID
from revue_core.data.demo import is_synthetic_source
from revue_core.data.ids import Id
from revue_core.data.settings import ReadingSettings
from revue_core.experiments.impressions import erase_impressions
from revue_core.lake.asset_store import RECORD_FILE, AssetStore
from revue_core.lake.content_hash import hash_content
from revue_core.lake.erasure.erased_guests import (
    ERASED_GUESTS_FILE,
    ErasedGuests,
    read_erased_guests,
)
from revue_core.lake.erasure.from_releases import erase_guests_from_releases
from revue_core.lake.erasure.from_sources import erase_from_source
from revue_core.lake.job_directories import remove_abandoned_jobs
from revue_core.lake.lake_markets import list_market_lakes, remove_shared_data
from revue_core.lake.layout import Lake
from revue_core.lake.market_export import read_export
from revue_core.lake.pruning import list_active_sources
from revue_core.lake.published_copies import (
    drop_target,
    erase_from_targets,
    register_recorded_target,
)
from revue_core.lake.stored_history import HISTORY_NAME, adopt_release_history, open_increment_store
from revue_core.releases.migrations.downloads import is_download_directory
from revue_core.serving.csv_output import unescape_formulas
from revue_core.text.cache import forget_texts

# Every other asset derives from guests' stays, even if it stores indices instead of ids.
GUEST_FREE_ASSETS = {
    "raw_listings",
    "raw_calendar",
    "clean_listings",
    "listing_text_embeddings",
    "listing_features",
    "track_record",
    "release",
    "recommendations",
    "experiment_report",
}
# In rejected rows, format 1 stored the guest column under its source column name.
GUEST_COLUMNS = (GUEST_ID, "reviewer_id")


class _MatchRecorder(ErasedGuests):
    """Deletes an id's unmatched marker before its rows are erased, so a match survives a crash."""

    unmatched_directory: Path

    def compute_mask(self, ids: pl.Series) -> pl.Series:
        mask = super().compute_mask(ids)
        for guest in ids.filter(mask).unique():
            (self.unmatched_directory / self.hash_id(guest)).unlink(missing_ok=True)
        return mask


def read_recording_erased_guests(root: Path) -> ErasedGuests:
    """Read the erased guests as a `_MatchRecorder`, for callers that delete the matched rows."""
    directory = Lake(root).unmatched_guests
    return _MatchRecorder(**dict(read_erased_guests(root)), unmatched_directory=directory)


def erase_guests(
    lake: str | Path, guests: Iterable[Id], *, drop_targets: Iterable[str] = ()
) -> list[str]:
    """Erase `guests` from every market and mirror. Return the names of the revised releases.

    `LakeError` is raised at the end if erasure failed in any location, or if an id has never
    matched any data. `drop_targets` are publish targets to unregister first.
    """
    root = Lake(lake).root
    if not Lake(root).exists():
        raise LakeError(f"There is no lake in {root}.")
    guest_ids: list[Id] = [guests] if isinstance(guests, Id) else list(guests)
    markets = list_market_lakes(root)
    for market in markets:
        register_recorded_target(market)
        market.pending_erasure.touch()
    for url in drop_targets:
        drop_target(root, url)
    unmatched_markers = _record_guests(Lake(root), guest_ids)
    releases, errors = list[str](), list[str]()
    for market in markets:
        with market.acquire_lock(), _collect_errors(errors):
            market.pending_erasure.touch()
            releases += finish_erasure(market)
    for directory in filterfalse(is_download_directory, Lake(root).downloads.glob("*/")):
        log.warning("%s is left as it is, since it is not a ReVue download.", directory)
    _raise_collected(errors + erase_from_targets(root, read_recording_erased_guests(root)))
    if unmatched := [guest for guest, marker in unmatched_markers.items() if marker.exists()]:
        raise LakeError(
            f"The lake holds no guest with the id {', '.join(map(repr, unmatched))}. Check that it "
            "is written as in the source. Any other id was erased, and later runs drop the rows "
            "of all given ids."
        )
    return releases


def _record_guests(lake: Lake, guests: list[Id]) -> dict[Id, Path]:
    """Add `guests` to `ERASED_GUESTS_FILE`. Return the unmatched marker's path by guest id."""
    with FileLock(lake.erased_guests_lock):
        erased_guests = read_erased_guests(lake.root)
        markers = {guest: lake.unmatched_guests / erased_guests.hash_id(guest) for guest in guests}
        files.create_private_directory(lake.unmatched_guests)
        for marker in markers.values():
            if marker.name not in erased_guests.hashes:
                marker.touch()
        lake.pending_target_erasure.touch()
        files.write_text_atomically(
            lake.root / ERASED_GUESTS_FILE, erased_guests.add_guests(guests).model_dump_json()
        )
    return markers


def finish_erasure(lake: Lake) -> list[str]:
    """Complete any pending erasure in one market. Requires the market lock."""
    if not lake.pending_erasure.exists():
        return []
    erased_guests = read_recording_erased_guests(lake.root)
    releases, errors = list[str](), list[str]()
    adopt_release_history(lake)
    with _collect_errors(errors):
        releases = erase_guests_from_releases(lake.directory, erased_guests.compute_mask)
    remove_shared_data(lake)
    files.remove_staging_directories(lake.directory)
    with _collect_errors(errors):
        remove_abandoned_jobs(lake)
    with _collect_errors(errors):
        _erase_from_exports(lake, erased_guests)
    with _collect_errors(errors):
        erase_impressions(lake.root, erased_guests.compute_mask)
    for directory in [lake.assets, *lake.trials.glob("*/assets")]:
        with _collect_errors(errors):
            _erase_from_assets(AssetStore(directory), lake.cache, erased_guests)
    with _collect_errors(errors):
        _erase_from_history(lake, erased_guests)
    with _collect_errors(errors):
        _erase_from_downloads(lake, erased_guests)
    _raise_collected(errors)
    lake.pending_erasure.unlink()
    return releases


@contextmanager
def _collect_errors(errors: list[str]) -> Iterator[None]:
    """Append an error to `errors`, so that one failed location does not block the others."""
    try:
        yield
    except (RevueError, OSError, pl.exceptions.PolarsError) as error:
        errors.append(str(error))


def _raise_collected(errors: list[str]) -> None:
    if errors:
        raise LakeError("\n".join(dict.fromkeys(["The erasure is incomplete.", *errors])))


def _erase_from_downloads(lake: Lake, erased_guests: ErasedGuests) -> None:
    """Delete a download that this market cannot parse, unless it is an active source."""
    listings_record = AssetStore(lake.assets).read_record("raw_listings")
    reading = ReadingSettings.model_validate(
        listings_record.provenance.settings["reading"] if listings_record else {}
    )
    if is_synthetic_source(lake.demo_source):
        erase_from_download(lake.demo_source, erased_guests, ReadingSettings())
    for directory in filter(is_download_directory, lake.downloads.glob("*/")):
        try:
            erase_from_download(directory, erased_guests, reading)
        except RevueError:
            if directory.resolve() not in list_active_sources(lake, reading):
                files.remove_directory(directory)


def erase_from_download(
    directory: Path, erased_guests: ErasedGuests, settings: ReadingSettings
) -> None:
    """Erase guests from a downloaded or generated source, unless its marker is up to date."""

    def hash_state() -> str:
        modification_times = [
            [file.name, file.stat().st_mtime_ns] for file in sorted(directory.glob("[!.]*"))
        ]
        return hash_content([erased_guests.hashes, modification_times])

    marker = directory / ".erased"
    with FileLock(directory / ".lock"):
        if erased_guests.hashes and not (marker.exists() and marker.read_text() == hash_state()):
            files.remove_staging_directories(directory)
            erase_from_source(directory, erased_guests, settings)
            marker.write_text(hash_state())


def _erase_from_assets(store: AssetStore, cache: Path, erased_guests: ErasedGuests) -> None:
    """Delete all stay-derived assets if any has an erased guest. The next run rebuilds them."""
    for asset_directory in store.directory.glob("*/"):
        files.remove_staging_directories(asset_directory)
    derived_assets = [
        asset_directory
        for asset_directory in store.list_asset_directories()
        if asset_directory.name not in GUEST_FREE_ASSETS
    ]
    assets_with_guests = [
        asset_directory
        for asset_directory in derived_assets
        if _erase_cached_texts(asset_directory, cache, erased_guests)
    ]
    if not assets_with_guests:
        return
    # Delete the assets that contain erased ids last, so that an interrupted call can be resumed.
    for asset_directory in sorted(derived_assets, key=assets_with_guests.__contains__):
        shutil.rmtree(asset_directory)
    log.info("Deleted the assets in %s that derive from erased guests' stays.", store.directory)


def _erase_from_history(lake: Lake, erased_guests: ErasedGuests) -> None:
    store = AssetStore(lake.directory, disposable=False)
    files.remove_staging_directories(lake.directory / HISTORY_NAME)
    increments = open_increment_store(lake)
    increments.remove_incomplete_entries()
    if not _erase_cached_texts(lake.directory / HISTORY_NAME, lake.cache, erased_guests):
        return
    increments.erase_guests(erased_guests.compute_mask)
    if (lake.directory / HISTORY_NAME / RECORD_FILE).exists():
        history, record = store.load(HISTORY_NAME), store.require_record(HISTORY_NAME)
        reviews, non_stays = (
            rows.filter(~erased_guests.compute_mask(rows[GUEST_ID]))
            for rows in (history.reviews, history.non_stays)
        )
        retained = replace(history, reviews=reviews, non_stays=non_stays)
        store.save(
            HISTORY_NAME, retained, record.model_copy(update={"version": hash_content(retained)})
        )


def _erase_cached_texts(directory: Path, cache: Path, erased_guests: ErasedGuests) -> bool:
    """Evict erased guests' reviews from `cache`. Return whether `directory` has their rows."""
    has_erased_guests = False
    for file in directory.rglob("*.parquet"):
        columns = pl.scan_parquet(file, glob=False).collect_schema()
        for column in columns.keys() & GUEST_COLUMNS:
            is_erased = erased_guests.compute_mask(
                pl.read_parquet(file, columns=[column], glob=False)[column]
            )
            has_erased_guests |= is_erased.any()
            if is_erased.any() and COMMENTS in columns:
                comments = pl.read_parquet(file, columns=[COMMENTS], glob=False)[COMMENTS]
                forget_texts(cache, comments.filter(is_erased))
    return has_erased_guests


def _erase_from_exports(lake: Lake, erased_guests: ErasedGuests) -> None:
    for file in filter(Path.exists, lake.exports):
        rows, is_csv = read_export(file), file.suffix == ".csv"
        # In CSV, an id that looks like a formula is escaped with an apostrophe.
        ids = rows[GUEST_ID].cast(pl.String)
        retained = rows.filter(
            ~(erased_guests.compute_mask(ids) | erased_guests.compute_mask(unescape_formulas(ids)))
        )
        if len(retained) < len(rows):
            with files.create_staging_directory(file.parent) as staging:
                (retained.write_csv if is_csv else retained.write_parquet)(staging / file.name)
                shutil.copymode(file, staging / file.name)
                files.move_atomically(staging / file.name, file)
