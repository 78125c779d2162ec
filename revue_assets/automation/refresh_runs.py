"""`revue refresh`: publish the newest data under the live weights."""

from collections.abc import Iterable
from pathlib import Path

from revue_assets.asset_names import REFRESH_ASSET, REFRESH_JOB, SOURCE_ASSETS
from revue_assets.assets.asset_loader import load_assets
from revue_assets.assets.refresh_asset import SETTINGS_GROUPS, is_export_due
from revue_assets.automation.killed_runs import create_refresh_owner
from revue_assets.automation.runs import (
    build_resource,
    log_stale_assets,
    materialise_assets,
    update_markets,
)
from revue_assets.automation.staleness import UNVERSIONED_GROUPS
from revue_assets.resources import LakeResource
from revue_core.common.files import remove_staging_directories
from revue_core.common.logs import log
from revue_core.lake.layout import Lake
from revue_core.lake.market_refresh import explain_skipped_refresh, read_live_manifest
from revue_core.lake.planning import plan_markets
from revue_core.lake.published_copies import publish_copy
from revue_core.lake.run_options import persist_changed_options
from revue_core.releases.loading import read_live_name
from revue_core.releases.market_directories import list_markets
from revue_core.settings_file import parse_assignments


def refresh(
    lake: str | Path | None = None,
    *,
    market: str | None = None,
    data: str | Path | None = None,
    config: str | Path | None = None,
    set: Iterable[str] = (),
    force: bool = False,
) -> list[Lake]:
    """Publish the newest data under the live weights, with no training, as `revue refresh` does.

    Args:
        lake: The lake's directory. By default `REVUE_LAKE`, else `./data_lake`.
        market: The market to refresh. By default, each one that has a release.
        data: The source's directory or URL, which is stored for later runs too. By default
            `REVUE_DATA`, else the lake's last source.
        config: A YAML file of settings, which replaces all stored settings.
        set: Settings as `GROUP.NAME=VALUE`, which are stored for later runs too. Those of the
            model take effect when it is next trained.
        force: Override the gate's source checks, and publish data whose refresh was rolled back.

    Returns:
        The markets that were refreshed.

    Raises:
        ReleaseError: If there is no release to refresh.
        GateError: If the data fails a check. The live release then stays live.
    """
    resource = build_resource(lake, data=data, config=config, set=list(set), force=force)
    _warn_of_training_settings(resource.set)
    lake_run = resource.build_run({}, is_refresh=True)
    root = lake_run.lake.root
    if market or not list_markets(root):
        return [_refresh_market(resource, Lake.open_market(root, market).market)]
    markets, is_multi_market_source = plan_markets(lake_run)
    trained_markets = [name for name in markets if read_live_name(Lake(root, name).directory)]
    for name in sorted({*markets} - {*trained_markets}):
        log.warning("The market %s has no release yet. `revue run` trains one.", name)
    return update_markets(
        resource, lake_run, trained_markets, is_multi_market_source, _refresh_market
    )


def _refresh_market(resource: LakeResource, market: str | None) -> Lake:
    run = resource.build_run({}, market, is_refresh=True)
    read_live_manifest(run.lake)  # Locking would create the lake.
    with run.lock(create_refresh_owner()) as lock_owner:
        remove_staging_directories(run.lake.directory)
        stale_assets = log_stale_assets(load_assets()[: len(SOURCE_ASSETS)], run)
        reason = None if stale_assets else explain_skipped_refresh(run)
        if reason and not is_export_due(run):
            log.info("%s", reason)
            persist_changed_options(run.lake, run.config.options)
            publish_copy(run.lake, run.config.settings.releases.publish_to)
        else:
            assets = [*stale_assets, REFRESH_ASSET]
            materialise_assets(resource, run, REFRESH_JOB, assets, lock_owner)
    return run.lake


def _warn_of_training_settings(assignments: list[str]) -> None:
    applied_groups = {*SETTINGS_GROUPS, *UNVERSIONED_GROUPS} - {"pairs", "index"}
    for name in parse_assignments(assignments):
        if name.partition(".")[0] not in applied_groups:
            log.warning("%s is stored, and takes effect when `revue run` next trains.", name)
