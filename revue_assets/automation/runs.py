"""Materialise stale assets in this process, as runs of the lake's Dagster instance."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.storage.tags import EXTERNALLY_MANAGED_ASSETS_TAG

from revue_assets import get_default_lake
from revue_assets.asset_names import RETRAIN_JOB, build_asset_keys
from revue_assets.assets.asset_loader import load_assets
from revue_assets.automation.asset_events import sync_asset_events
from revue_assets.automation.instance import keep_databases_open, open_instance
from revue_assets.automation.killed_runs import LOCK_OWNER_TAG, mark_killed_runs_failed
from revue_assets.automation.staleness import find_stale_assets
from revue_assets.resources import (
    ERROR_CLASS_KEY,
    PARTITION_TAG,
    LakeResource,
    build_live_version_tag,
)
from revue_core.common import errors
from revue_core.common.errors import RevueError, SettingsError
from revue_core.common.files import remove_staging_directories
from revue_core.common.logs import log
from revue_core.lake.experiment_records import check_experiment_weights
from revue_core.lake.lake_markets import drop_unused_market
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.planning import add_named_market, plan_markets
from revue_core.lake.published_copies import publish_copy, take_over_targets
from revue_core.lake.run_options import persist_changed_options, persist_options, resolve_settings
from revue_core.releases.location import is_url
from revue_core.settings_file import get_preset_settings

# Disables planned materialisation events, which a failed trial would leave marked as failed.
TRIAL_TAGS = {EXTERNALLY_MANAGED_ASSETS_TAG: "true"}
QUIET_LOGGER_CONFIG = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run(
    lake: str | Path | None = None,
    *,
    market: str | None = None,
    data: str | Path | None = None,
    preset: str | None = None,
    config: str | Path | None = None,
    set: Iterable[str] = (),
    force: bool = False,
    trial: str | None = None,
    take_over: bool = False,
) -> list[Lake]:
    """Materialise stale assets, including the release and its export, as `revue run` does.

    Args:
        lake: The lake's directory. By default `REVUE_LAKE`, else `./data_lake`.
        market: The market to run, which is added if it is new. By default, all of them.
        data: The source's directory or URL. By default `REVUE_DATA`, else the lake's last source.
        preset: `default` or `reference`. Like `config`, it replaces all stored settings.
        config: A YAML file of settings.
        set: Settings as `GROUP.NAME=VALUE`, which are stored for later runs too.
        force: Override the gate's quality and source checks.
        trial: Train and backtest under this name, and publish nothing.
        take_over: Become the owner of `releases.publish_to`, after a move or a restore.

    Returns:
        The markets that were run.
    """
    get_preset_settings(preset)
    resource = build_resource(
        lake, data=data, preset=preset, config=config, set=list(set), force=force, trial=trial
    )
    lake_run = resource.build_run({})
    if take_over and lake_run.lake.exists():
        take_over_targets(
            lake_run.lake.root, resource.build_run({}, market).config.settings.releases.publish_to
        )
    if market:
        is_new = add_named_market(lake_run, market)
        try:
            return [_update_market(resource, market)]
        except RevueError:
            if is_new:
                drop_unused_market(Lake(lake_run.lake.root, market))
            raise
    markets, is_multi_market_source = plan_markets(lake_run)
    # The second pass adds the guests of later markets to each release.
    return update_markets(
        resource, lake_run, markets, is_multi_market_source, _update_market, pass_count=2
    )


def promote(
    lake: str | Path, trial: str, *, market: str | None = None, force: bool = False
) -> Lake:
    """Publish a trial if it passes the gate, and add its changes to the lake's settings.

    Args:
        lake: The lake's directory.
        trial: The trial's name.
        market: The market name. Required in a multi-market lake.
        force: Override the gate's quality and source checks.
    """
    market_lake = Lake.open_market(lake, market)
    resource = LakeResource(folder=str(market_lake.root), force=force, promote=trial)
    return _update_market(resource, market_lake.market)


def build_resource(lake: str | Path | None, **options: Any) -> LakeResource:
    """Build the resource of a command. `options` are its fields, and may be paths or None."""
    options["folder"] = lake or get_default_lake()
    fields: dict[str, Any] = {
        name: value if isinstance(value, bool | list) else str(value)
        for name, value in options.items()
        if value
    }
    return LakeResource(**fields)


@cache
def build_job(name: str, market: str | None) -> dg.JobDefinition:
    """Cached, because Dagster reconstructs the job several times in one run."""
    from revue_assets.definitions import build_definitions

    markets = [market] if market else []
    return build_definitions(markets=markets, executor=dg.in_process_executor).resolve_job_def(name)


def update_markets(
    resource: LakeResource,
    lake_run: MarketRun,
    markets: list[str],
    is_multi_market_source: bool,
    update_market: Callable[[LakeResource, str | None], Lake],
    pass_count: int = 1,
) -> list[Lake]:
    """Call `update_market` for each of `markets`, and raise the failures at the end.

    Args:
        resource: The command's options. With several markets, they are stored first.
        lake_run: The run of `resource` on the whole lake.
        markets: The markets to update, as `plan_markets` returns them.
        is_multi_market_source: Whether the lake's source is split by market.
        update_market: Updates one market with the options of a resource.
        pass_count: How often to go through several markets.
    """
    if len(markets) <= 1 and not is_multi_market_source:
        return [update_market(resource, next(iter(markets), None))]
    if resource.trial or (resource.data and not is_multi_market_source):
        raise SettingsError(f"This lake has several markets. Name one of: {', '.join(markets)}.")
    _, settings = resolve_settings([lake_run.config.options])  # Invalid ones must not be stored.
    check_experiment_weights(lake_run.lake.root, settings.experiment)
    persist_changed_options(lake_run.lake, lake_run.config.options)
    market_resource = LakeResource(folder=resource.folder, force=resource.force)
    lakes, failures = {}, {}
    with _set_source_url_variable(lake_run):
        for market in markets * pass_count:
            if market not in failures:
                log.info("Market %s:", market)
                try:
                    lakes[market] = update_market(market_resource, market)
                except (RevueError, OSError) as error:
                    failures[market] = f"\n{market}: {error}"
    if failures:
        raise RevueError(
            f"{len(failures)} of {len(markets)} markets failed.{''.join(failures.values())}"
        )
    return list(lakes.values())


def log_stale_assets(assets: Iterable[dg.AssetsDefinition], market_run: MarketRun) -> list[str]:
    """Log why each of `assets` is stale. Return their names, and those of downstream ones."""
    stale_reasons = find_stale_assets(assets, market_run)
    for name, reason in stale_reasons.items():
        if reason:
            log.info("%s is out of date: %s.", name, reason)
    return list(stale_reasons)


def _update_market(resource: LakeResource, market: str | None) -> Lake:
    market_run = resource.build_run({}, market)
    with market_run.lock() as lock_owner:
        remove_staging_directories(market_run.lake.directory)
        if stale_assets := log_stale_assets(load_assets(), market_run):
            materialise_assets(resource, market_run, RETRAIN_JOB, stale_assets, lock_owner)
        else:
            log.info("Everything is up to date.")
        persist_options(market_run.lake, market_run.config.options)
        if not market_run.lake.trial:
            publish_copy(market_run.lake, market_run.config.settings.releases.publish_to)
    return market_run.lake


def materialise_assets(
    resource: LakeResource,
    market_run: MarketRun,
    job_name: str,
    assets: list[str],
    lock_owner: str,
) -> None:
    """Run the `assets` of a job in this process, which holds the market's lock as `lock_owner`."""
    lake = market_run.lake
    tags = {LOCK_OWNER_TAG: lock_owner, **build_live_version_tag(lake)}
    tags |= {PARTITION_TAG: lake.market} if lake.market else {}
    fields = resource.model_dump(mode="json", exclude_defaults=True) | {"reuse_fresh": True}
    fields |= {"folder": str(lake.root), "data": market_run.config.options.data}
    job = dg.build_reconstructable_job(
        __name__,
        build_job.__name__,
        reconstructable_kwargs={"name": job_name, "market": lake.market},
    )
    with (
        open_instance(lake) as instance,
        keep_databases_open(),
        _set_source_url_variable(market_run),
    ):
        mark_killed_runs_failed(instance, lake)
        # Unlike `execute_in_process`, this does not keep every asset's value in memory.
        result = dg.execute_job(
            job,
            instance,
            run_config={"resources": {"lake": {"config": fields}}} | QUIET_LOGGER_CONFIG,
            asset_selection=[dg.AssetKey(name) for name in assets],
            tags=tags | (TRIAL_TAGS if lake.trial else {}),
        )
        if not lake.trial:
            sync_asset_events(instance, lake, build_asset_keys())
    if not result.success:
        raise _get_first_failure(result)


@contextmanager
def _set_source_url_variable(market_run: MarketRun) -> Iterator[None]:
    """Pass a source URL in `REVUE_DATA`, since Dagster would store its password as config."""
    previous_value = os.environ.get("REVUE_DATA")
    if is_url(market_run.source.location):
        os.environ["REVUE_DATA"] = market_run.source.get_address()
    try:
        yield
    finally:
        os.environ.pop("REVUE_DATA", None)
        if previous_value is not None:
            os.environ["REVUE_DATA"] = previous_value


def _get_first_failure(result: dg.JobExecutionResult) -> BaseException:
    """Rebuild the run's first error, without its traceback."""
    event = next(event for event in result.all_events if event.is_failure)
    if event.is_step_failure and (failure_data := event.step_failure_data.user_failure_data):
        class_name = failure_data.metadata.get(ERROR_CLASS_KEY)
        error_class = getattr(errors, str(class_name.value)) if class_name else RevueError
        return error_class(f"{event.step_key} failed. {failure_data.description}")
    error = getattr(event.event_specific_data, "error", None)
    if error and error.cls_name == dg.DagsterExecutionInterruptedError.__name__:
        return KeyboardInterrupt()
    message = (error.cause or error).message.strip() if error else event.message
    return RevueError(f"{event.step_key or 'The run'} failed. {message} (Logs: `revue ui`.)")
