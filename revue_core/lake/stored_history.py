"""The history that a lake stores. Unlike an asset, it cannot be rebuilt from the last snapshot."""

import json
from pathlib import Path

import polars as pl

from revue_core.common import files
from revue_core.common.errors import LakeError
from revue_core.data.calendar import Calendar
from revue_core.data.columns import DATE, GUEST_ID, LISTING_ID
from revue_core.data.events import create_empty_events
from revue_core.data.history import History, has_common_listings
from revue_core.data.ids import unify_id_dtype
from revue_core.data.merging.export_coverage import infer_coverage, select_stay_keys, subtract_stays
from revue_core.data.merging.table_versions import TableVersions
from revue_core.data.readers.source_tables import compute_snapshot_versions
from revue_core.data.settings import ReadingSettings
from revue_core.evaluation.gate.live_release import read_newest_release
from revue_core.lake.asset_store import RECORD_FILE, AssetRecord, AssetStore, Provenance
from revue_core.lake.content_hash import hash_content
from revue_core.lake.increment_store import IncrementStore
from revue_core.lake.layout import Lake
from revue_core.releases.loading import locate_release, read_live_name, read_release
from revue_core.releases.manifest import read_manifest

HISTORY_NAME = "history"
REJECTED_SNAPSHOTS_FILE = "refused-dumps.json"


def load_history(
    lake: Lake, synthetic: bool = False, columns: list[str] | None = None
) -> History | None:
    """Load the merged snapshots that passed the gate. A synthetic history requires `synthetic`."""
    store = AssetStore(lake.directory, disposable=False)
    if (lake.directory / HISTORY_NAME / RECORD_FILE).exists():
        history, record = store.load(HISTORY_NAME, columns), store.require_record(HISTORY_NAME)
        return history if synthetic or not record.metadata["synthetic"] else None
    manifest = (
        read_manifest(locate_release(lake.directory)) if read_live_name(lake.directory) else None
    )
    # Format 1 kept no history, but its live release holds its last snapshot.
    if manifest and manifest.format_version == 1 and (synthetic or not manifest.synthetic):
        model, _ = read_release(lake.directory)
        return History(model.features.catalogue, model.stays)
    return None


def open_increment_store(lake: Lake) -> IncrementStore:
    return IncrementStore(lake.directory / HISTORY_NAME)


def load_table_versions(lake: Lake) -> TableVersions:
    """Load the tables that the next increment is merged into."""

    def load_snapshot(sequence: int) -> TableVersions:
        if not (history := load_history(lake, synthetic=True)):
            return TableVersions()
        # Only releases hold a snapshot's events and calendar.
        events, calendar = create_empty_events(), Calendar.create_empty()
        if release := read_newest_release(lake.directory):
            events, calendar = release.model.events, release.model.calendar
        return TableVersions.from_snapshot(history, events, calendar, sequence)

    return open_increment_store(lake).load_versions(load_snapshot)


def adopt_release_history(lake: Lake) -> None:
    """Persist the history of a format 1 lake, before a revision changes its release's format."""
    if not (lake.directory / HISTORY_NAME / RECORD_FILE).exists() and (
        stored := load_history(lake, True)
    ):
        metadata = {"synthetic": read_manifest(locate_release(lake.directory)).synthetic}
        record = AssetRecord(
            version=hash_content(stored), provenance=Provenance(), metadata=metadata
        )
        AssetStore(lake.directory).save(HISTORY_NAME, stored, record)


def persist_history(lake: Lake) -> None:
    """Link the `history` asset as the lake's stored history, after it has passed the gate.

    The increments that it includes are committed first.
    """
    assets, increments = AssetStore(lake.assets), open_increment_store(lake)
    stored_settings = assets.require_record(HISTORY_NAME).provenance.settings
    reading = ReadingSettings.model_validate(stored_settings.get("reading", {}))
    if reading.is_incremental:
        increments.commit(load_table_versions(lake).drop_expired_rows(reading.keep_events_days))
    elif (lake.directory / HISTORY_NAME / RECORD_FILE).exists():
        stored = load_history(
            lake, assets.require_record(HISTORY_NAME).metadata["synthetic"], [LISTING_ID]
        )
        if stored and not has_common_listings(
            stored, assets.load("raw_listings", [LISTING_ID]).rows
        ):
            raise LakeError(
                f"The source has none of the history's listing ids, and would delete the "
                f"{len(stored.reviews):,} stored stays. If it is a different city, use "
                "a separate market. If the ids were changed, export it with the earlier ids, "
                f"or delete {lake.directory / HISTORY_NAME}."
            )
    if not reading.is_incremental:
        increments.reset_tables()
    AssetStore(lake.directory).link(HISTORY_NAME, assets)


def check_no_stays_lost(lake: Lake, continued: History, rebuilt: History) -> None:
    """Raise if `rebuilt` lacks a snapshot that `continued`, the lake's history, includes.

    A missing stay counts as lost if it is later than its listing's last stay in `rebuilt`, or is
    in a period that `rebuilt` does not cover. Any other may have been removed by a correction.
    """
    stays, rebuilt_stays = unify_id_dtype(LISTING_ID, continued.reviews, rebuilt.reviews)
    stays, rebuilt_stays = map(select_stay_keys, unify_id_dtype(GUEST_ID, stays, rebuilt_stays))
    missing = subtract_stays(stays, rebuilt_stays)
    last_dates = rebuilt_stays.group_by(LISTING_ID).agg(last=pl.col(DATE).max())
    is_after_last = pl.col("last").is_null() | (pl.col(DATE) > pl.col("last"))
    is_lost = is_after_last | ~infer_coverage(rebuilt_stays, missing)
    if lost_count := len(missing.join(last_dates, on=LISTING_ID, how="left").filter(is_lost)):
        raise LakeError(
            f"The history built from these snapshots would delete {lost_count:,} stored "
            "stays. Add the missing snapshots, or specify only the newest. To drop "
            f"those stays, delete {lake.directory / HISTORY_NAME}."
        )


def record_gate_result(
    lake: Lake, snapshot: Path, settings: ReadingSettings, is_rejected: bool
) -> None:
    """Record whether `snapshot` was rejected, so that later runs exclude it from the history."""
    rejected_hashes = _read_rejected_hashes(lake)
    if settings.is_incremental or not (rejected_hashes or is_rejected):
        return
    snapshot_hash = _hash_snapshot(snapshot, settings)
    stored_record, candidate_record = (
        AssetStore(directory).read_record(HISTORY_NAME)
        for directory in (lake.directory, lake.assets)
    )
    if stored_record and candidate_record and stored_record.version == candidate_record.version:
        is_rejected = False  # The same data passed in an earlier run.
    if is_rejected != (snapshot_hash in rejected_hashes):
        files.write_text_atomically(
            lake.directory / REJECTED_SNAPSHOTS_FILE,
            json.dumps(sorted(rejected_hashes ^ {snapshot_hash})),
        )


def drop_rejected_snapshots(
    lake: Lake, snapshots: list[Path], settings: ReadingSettings
) -> list[Path]:
    rejected_hashes = _read_rejected_hashes(lake)
    return [
        snapshot
        for snapshot in snapshots
        if not (rejected_hashes and _hash_snapshot(snapshot, settings) in rejected_hashes)
    ]


def _read_rejected_hashes(lake: Lake) -> set[str]:
    file = lake.directory / REJECTED_SNAPSHOTS_FILE
    return set(json.loads(file.read_bytes())) if file.exists() else set()


def _hash_snapshot(snapshot: Path, settings: ReadingSettings) -> str:
    """Hash the listings and reviews files, so that a corrected snapshot is no longer rejected."""
    return hash_content(compute_snapshot_versions(snapshot, settings))
