"""Make an earlier release live, and update the mirror, the export and Dagster's UI."""

from collections.abc import Collection
from pathlib import Path

from revue_core.common.errors import ReleaseError
from revue_core.common.logs import log
from revue_core.data.columns import GUEST_ID
from revue_core.lake.erasure.from_lake import finish_erasure, read_recording_erased_guests
from revue_core.lake.erasure.from_releases import erase_from_release
from revue_core.lake.experiment_records import warn_if_experiment_changes
from revue_core.lake.layout import Lake
from revue_core.lake.market_export import rewrite_export
from revue_core.lake.published_copies import repair_copy
from revue_core.lake.stored_history import adopt_release_history
from revue_core.releases import publishing
from revue_core.releases.loading import open_release, read_live_name
from revue_core.serving.recommender import Recommender


def rollback(
    lake: str | Path,
    release: str | None = None,
    *,
    market: str | None = None,
    trust: Collection[str] = (),
) -> str:
    """Serve another release, as `revue rollback` does. The switch needs no lake lock.

    Args:
        lake: The lake's directory.
        release: The release to serve. By default, the one that the live release replaced.
        market: The market name. Required in a multi-market lake.
        trust: User-defined `module:Class` names that the release may load.

    Returns:
        The name of the release that is now live.
    """
    market_lake = Lake.open_market(lake, market)

    def prepare_release(directory: Path) -> None:
        if market_lake.pending_erasure.exists():  # The release may still contain erased guests.
            adopt_release_history(market_lake)
            erased_guests = read_recording_erased_guests(market_lake.root)
            erase_from_release(directory, erased_guests.compute_mask)
        model, _ = open_release(directory, trust)
        warn_if_experiment_changes(market_lake, model.experiment)
        Recommender(model).recommend(model.stays[GUEST_ID].head(1))

    name = publishing.roll_back_release(
        market_lake.directory, release, validate_release=prepare_release
    ).name
    log.info("Now serving %s.", name)
    try:
        repair_copy(market_lake)
    finally:  # The export is updated even if the mirror update fails.
        with market_lake.acquire_lock():
            if (live_name := read_live_name(market_lake.directory)) != name:
                raise ReleaseError(f"{name} was live, but {live_name} has been made live since.")
            # Rewrite now: the cause of the rollback may also make the next run fail.
            rewrite_export(market_lake, trust)
            _report_live_release(market_lake)
            finish_erasure(market_lake)
    repair_copy(market_lake)  # Erasure may have revised other releases.
    return name


def _report_live_release(lake: Lake) -> None:
    # Imported after the switch, which should not wait for Dagster to load.
    from revue_assets.asset_names import build_asset_keys
    from revue_assets.automation.asset_events import sync_asset_events
    from revue_assets.automation.instance import open_instance

    with open_instance(lake) as instance:
        sync_asset_events(instance, lake, build_asset_keys())
