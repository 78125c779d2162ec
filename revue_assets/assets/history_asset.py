"""The asset that merges the source tables with earlier snapshots."""

from typing import Any

import dagster as dg

from revue_assets.assets.versioning import LAKE_ASSET_OPTIONS, versioned
from revue_assets.launchpad import declare_settings
from revue_assets.resources import LakeResource
from revue_core.data.history import History
from revue_core.data.merging.rekeying import RekeyedIdsError
from revue_core.data.readers.rejection import ParsedTable
from revue_core.lake.erasure.erased_guests import read_erased_guests
from revue_core.lake.history_builder import (
    build_incremental_history,
    extend_history,
    merge_snapshots,
    warn_of_small_source,
)
from revue_core.lake.run_increments import warn_of_refused_increments
from revue_core.lake.stored_history import (
    HISTORY_NAME,
    check_no_stays_lost,
    drop_rejected_snapshots,
    load_history,
)


@dg.asset(
    group_name="dump",
    kinds={"polars"},
    config_schema=declare_settings("reading", "gate"),
    **LAKE_ASSET_OPTIONS,
)
@versioned
def history(
    lake: LakeResource, raw_listings: ParsedTable, raw_reviews: ParsedTable
) -> dg.MaterializeResult[History]:
    """The source's listings and reviews, plus the stays that occur only in earlier snapshots."""
    run, settings = lake.market_run, lake.settings
    is_synthetic = run.store.require_record("raw_listings").metadata["synthetic"]
    stored_history = load_history(run.lake, is_synthetic)
    if settings.reading.is_incremental:
        run.increment_merger = None  # Frees its tables before training.
        warn_of_refused_increments(run.lake)
        merged_history = build_incremental_history(stored_history, raw_listings, raw_reviews)
    else:
        merged_history = _merge_source(lake, stored_history, raw_listings, raw_reviews)
    metadata: dict[str, Any] = {
        "stays_at_unlisted_listings": merged_history.unlisted_stay_count,
        "synthetic": is_synthetic,
    }
    return dg.MaterializeResult(value=merged_history, metadata=metadata)


def _merge_source(
    lake: LakeResource, stored_history: History | None, listings: ParsedTable, reviews: ParsedTable
) -> History:
    """Merge the newest snapshot into the source's older ones, or else into `stored_history`."""
    run, settings = lake.market_run, lake.settings
    if stored_history:
        warn_of_small_source(stored_history, reviews)
    snapshots = drop_rejected_snapshots(
        run.lake, run.source.list_older_snapshots(), settings.reading
    )
    base_history = stored_history
    if snapshots:
        erased_guests = read_erased_guests(run.lake.root)
        base_history = merge_snapshots(snapshots, settings.reading, settings.gate, erased_guests)
    try:
        merged_history = extend_history(base_history, listings, reviews)
        if snapshots and stored_history:
            extended_history = extend_history(stored_history, listings, reviews)
            check_no_stays_lost(run.lake, extended_history, merged_history)
    except RekeyedIdsError as error:
        raise RekeyedIdsError(error.evidence, run.lake.directory / HISTORY_NAME) from None
    return merged_history
