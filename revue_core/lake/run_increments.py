"""A run's tables in `reading.mode: incremental`, and whether they are still current."""

from collections.abc import Collection

from revue_core.common.files import write_text_atomically
from revue_core.common.logs import log
from revue_core.data.dump import read_market_names
from revue_core.data.market_names import get_market_key, select_market_names
from revue_core.data.merging.table_versions import MergedTables
from revue_core.data.readers.raw_table import TableSource
from revue_core.data.readers.source_tables import has_table
from revue_core.data.schema import TABLE_SCHEMAS
from revue_core.data.settings import INCREMENT_ADVICE
from revue_core.evaluation.gate.calendar_checks import CALENDAR_CHECK
from revue_core.evaluation.gate.event_checks import EVENTS_CHECK
from revue_core.evaluation.gate.stay_checks import (
    COMPLETENESS_CHECK,
    LISTING_OVERLAP_CHECK,
    RECENCY_CHECK,
)
from revue_core.evaluation.settings import GateSettings
from revue_core.lake.asset_store import AssetRecord, AssetStore
from revue_core.lake.increment_merger import IncrementMerger, RejectedIncrementError, hash_ledger
from revue_core.lake.increment_store import list_entries
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.run_options import read_options
from revue_core.lake.stored_history import HISTORY_NAME, open_increment_store
from revue_core.releases.market_directories import list_markets, read_root_market

LEDGER_HASH_KEY = "increments"
# The checks that an increment fails if it is read as a snapshot.
COMPLETENESS_CHECKS = {
    LISTING_OVERLAP_CHECK,
    COMPLETENESS_CHECK,
    RECENCY_CHECK,
    EVENTS_CHECK,
    CALENDAR_CHECK,
}


def merge_run_source(
    run: MarketRun, table: str, frame: TableSource | None
) -> tuple[MergedTables, dict[str, str]]:
    """Merge the source's files, and `frame` as `table`, into the lake's tables.

    Returns:
        The merged tables, and the metadata for the asset of `table`.
    """
    settings, force = run.config.settings, run.config.force
    merger = run.increment_merger or IncrementMerger(settings.reading, settings.gate, run.lake)
    run.increment_merger = merger
    try:
        if frame is not None:
            merger.merge_frame(table, frame, force)
        file_tables = list(filter(run.source.reads_file, TABLE_SCHEMAS))
        merger.merge_directories(run.source.list_increments(), file_tables, force)
    except RejectedIncrementError:
        if not (run.lake.trial or run.config.is_refresh):
            write_text_atomically(
                run.lake.rejected_options, run.config.options.model_dump_json(indent=1)
            )
        raise
    return merger.resolve_tables(table), {LEDGER_HASH_KEY: hash_ledger(merger.ledger, table)}


def has_current_increments(lake: Lake, table: str, record: AssetRecord) -> bool:
    """Return whether the asset of `table` has exactly the increments that the lake has."""
    return record.metadata.get(LEDGER_HASH_KEY) == hash_ledger(
        open_increment_store(lake).read_ledger(), table
    )


def list_increment_markets(lake_run: MarketRun) -> list[str]:
    """Return the markets that share the root source, which an increment need not mention."""
    root, reading = lake_run.lake.root, lake_run.config.settings.reading
    names = [
        name
        for name in list_markets(root)
        if name != read_root_market(root) and not read_options(Lake(root, name).options).data
    ]
    directories = lake_run.source.list_increments()
    is_first_run = not (names or lake_run.store.read_record("raw_listings"))
    keys = set(map(get_market_key, names))
    for directory in directories if is_first_run else directories[-1:]:
        if has_table(directory, "listings", reading):
            names += [
                n for n in read_market_names(directory, reading) if get_market_key(n) not in keys
            ]
    return select_market_names(names)


def is_synthetic_lake(run: MarketRun) -> bool:
    """Return whether increments continue generated data, which they then cannot replace."""
    record = AssetStore(run.lake.directory).read_record(HISTORY_NAME)
    return run.config.settings.reading.is_incremental and bool(
        record and record.metadata["synthetic"]
    )


def warn_of_refused_increments(lake: Lake) -> None:
    store = open_increment_store(lake)
    for name, record in list_entries(store.rejected).items():
        log.warning(
            "The gate rejected the increment %s, so it is left out. Once you have given it again "
            "corrected, or removed it from the source, delete its copy, %s. To accept it as it "
            "is, move that copy to %s and use --force.",
            record.metadata["label"],
            store.rejected.directory / name,
            store.pending.directory,
        )


def adapt_gate_settings(run: MarketRun, settings: GateSettings) -> GateSettings:
    """Disable the check of events for increments, which lose none but the expired ones."""
    if run.config.settings.reading.is_incremental:
        return settings.model_copy(update={"min_kept_events": 0})
    return settings


def format_increment_advice(run: MarketRun, failed_checks: Collection[str]) -> str:
    """Return a line about increments for the gate's message of a rejection, or ""."""
    if not run.config.settings.reading.is_incremental:
        return f"\n{INCREMENT_ADVICE}" if COMPLETENESS_CHECKS.intersection(failed_checks) else ""
    store = open_increment_store(run.lake).pending
    if not (count := len(list_entries(store))):
        return ""
    return (
        f"\nThe next run includes the unpublished increments in {store.directory} "
        f"({count:,}). If one is the cause, delete it there and from the source."
    )
