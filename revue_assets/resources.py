"""The `lake` resource: a run's lake directory, source and settings."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, Self

import dagster as dg
import polars as pl
from pydantic import Field, PrivateAttr

from revue_assets import get_default_lake
from revue_assets.asset_names import REFRESH_JOB
from revue_assets.automation.killed_runs import LOCK_OWNER_TAG, mark_killed_runs_failed
from revue_assets.launchpad import SINGLE_RUN_NOTICE, get_declared_groups, read_launchpad_changes
from revue_core.common import errors
from revue_core.common.errors import RevueError
from revue_core.common.logs import log
from revue_core.data.readers.rejection import ParsedTable
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import ListingFeatures
from revue_core.lake.layout import Lake
from revue_core.lake.market_run import MarketRun
from revue_core.lake.published_copies import publish_copy
from revue_core.lake.run_config import RunConfig
from revue_core.lake.run_options import RunOptions
from revue_core.model.other_markets import OtherMarkets
from revue_core.releases.loading import read_live_version
from revue_core.settings import Settings
from revue_core.settings_file import SettingOverrides, apply_overrides, parse_assignments

DEFAULTS_KEY = "revue/defaults"
"""Asset metadata key of the resource field defaults from `build_definitions`."""
ERROR_CLASS_KEY = "error_class"
"""Failure metadata key of the error's class name, so that `run` can raise the same class."""
LIVE_VERSION_TAG = "revue/live-at-start"
PARTITION_TAG = "dagster/partition"
SYNC_MIRROR_TAG = "revue/publish-copy"
"""Run tag that makes the run update the mirror at `releases.publish_to`, or fail."""


@contextmanager
def convert_errors_to_failure() -> Iterator[None]:
    """Convert `RevueError` and `OSError` to a `dg.Failure` with the message and no traceback."""
    try:
        yield
    except (RevueError, OSError) as error:
        public_classes = (cls for cls in type(error).__mro__ if cls.__module__ == errors.__name__)
        metadata = {ERROR_CLASS_KEY: next(public_classes, RevueError).__name__}
        raise dg.Failure(str(error), metadata, allow_retries=False) from None


class Preset(StrEnum):
    default = auto()
    reference = auto()


class LakeResource(dg.ConfigurableResource):
    """A lake, locked from a run's first step. Unset fields default to its stored options."""

    folder: str | None = Field(default=None, description="By default REVUE_LAKE, else ./data_lake.")
    data: str | None = Field(
        default=None, description="A source's directory or URL. By default REVUE_DATA."
    )
    preset: Preset | None = None
    config: str | None = Field(default=None, description="A YAML file of settings.")
    set: list[str] = Field(
        default=[], description="Settings as GROUP.NAME=VALUE. Unlike `ops` config, they persist."
    )
    force: bool = Field(default=False, description="Override the gate's quality and source checks.")
    reuse_fresh: bool = Field(default=False, description="Compute only stale assets.")
    trial: str | None = Field(
        default=None, description="Train and backtest under this name, and publish nothing."
    )
    promote: str | None = Field(
        default=None, description="Publish this trial and adopt its settings."
    )

    _exit_stack: ExitStack = PrivateAttr()
    _open_runs: dict[tuple[str, str | None], MarketRun] = PrivateAttr(default_factory=dict)
    _datasets: dict[Path, InteractionDataset] = PrivateAttr(default_factory=dict)

    @contextmanager
    def yield_for_execution(self, context: dg.InitResourceContext) -> Iterator[Self]:
        if context.run:
            with convert_errors_to_failure():  # Validate here: the error is not specific to a step.
                apply_overrides(
                    Settings(), read_launchpad_changes(context.run.run_config), "The launchpad"
                )
        with ExitStack() as self._exit_stack:
            yield self

    @property
    def market_run(self) -> MarketRun:
        """The `MarketRun` of the asset being computed."""
        context = dg.AssetExecutionContext.get()
        market = context.partition_key if context.has_partition_key else None
        return self.open_run(context.assets_def.get_asset_spec().metadata, market)

    @property
    def settings(self) -> Settings:
        """The settings groups that the current asset declares. Others raise AttributeError."""
        declared_groups = get_declared_groups(dg.AssetExecutionContext.get().assets_def)
        settings = self.market_run.config.settings.model_copy()
        for group in Settings.model_fields.keys() - declared_groups:
            del vars(settings)[group]
        return settings

    def get_dataset(
        self,
        features: ListingFeatures,
        stays: pl.DataFrame,
        events: ParsedTable,
        markets: OtherMarkets,
    ) -> InteractionDataset:
        """Return the dataset, cached with its derived tables for later steps in this process."""
        key = self.market_run.lake.assets
        if key not in self._datasets:
            self._datasets[key] = InteractionDataset(features, stays, events.rows, markets.stays)
        return self._datasets[key]

    def drop_dataset(self) -> None:
        """Clear the cache of `get_dataset`."""
        self._datasets.clear()

    def build_run(
        self,
        defaults: Mapping[str, Any],
        market: str | None = None,
        overrides: SettingOverrides | None = None,
        is_refresh: bool = False,
    ) -> MarketRun:
        """Build a `MarketRun` from this resource's fields, using `defaults` for unset ones."""
        options = {
            name: getattr(self, name) or defaults.get(name) for name in ("data", "preset", "config")
        }
        config = RunConfig(
            Lake(self._get_root(defaults), market, self.trial or None),
            RunOptions(**options, changes=parse_assignments(self.set)),
            self.force,
            default_data=os.environ.get("REVUE_DATA"),
            promoted_trial=self.promote,
            overrides=overrides or {},
            is_refresh=is_refresh,
        )
        return MarketRun(config, defaults.get("upstream_tables", ()))

    def open_run(self, asset_metadata: Mapping[str, Any], market: str | None) -> MarketRun:
        """Return the `MarketRun` of `market`, acquiring its lock on first use in a run."""
        defaults, context = asset_metadata[DEFAULTS_KEY], self.get_resource_context()
        root = self._get_root(defaults)
        if (root, market) not in self._open_runs:
            overrides = read_launchpad_changes(context.run.run_config) if context.run else {}
            is_refresh = bool(context.run and context.run.job_name.endswith(REFRESH_JOB))
            market_run = self.build_run(
                defaults, market or Lake.open_market(root).market, overrides, is_refresh
            )
            if context.instance and context.run:  # No run exists when a notebook loads a value.
                self._lock_market(market_run, context.instance, context.run)
                if overrides and not self.trial:
                    log.warning("%s: %s", ", ".join(overrides), SINGLE_RUN_NOTICE)
            self._open_runs[root, market] = market_run
        return self._open_runs[root, market]

    def _get_root(self, defaults: Mapping[str, Any]) -> str:
        return self.folder or defaults.get("folder") or get_default_lake()

    def _lock_market(
        self, market_run: MarketRun, instance: dg.DagsterInstance, run: dg.DagsterRun
    ) -> None:
        lake, lock_owner = market_run.lake, run.tags.get(LOCK_OWNER_TAG, run.run_id)
        if lake.directory.exists() and lake.lock.list_owners() - {lock_owner}:
            # Avoid a deadlock: the lock owner may need this run's concurrency slot.
            instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)
        self._exit_stack.enter_context(market_run.lock(lock_owner))
        mark_killed_runs_failed(instance, lake)
        if SYNC_MIRROR_TAG in run.tags:
            publish_copy(lake, market_run.config.settings.releases.publish_to)
        if not build_live_version_tag(lake).keys() <= _fetch_run_tags(instance, run.run_id).keys():
            instance.add_run_tags(run.run_id, build_live_version_tag(lake))


def build_live_version_tag(lake: Lake) -> dict[str, str]:
    """Build the run tag of the live version, used to detect a rollback during the run."""
    return {f"{LIVE_VERSION_TAG}:{lake.directory.name}": read_live_version(lake.directory) or ""}


def get_live_version_at_start(context: dg.AssetExecutionContext, lake: Lake) -> str | None:
    (tag,) = build_live_version_tag(lake)
    return _fetch_run_tags(context.instance, context.run.run_id)[tag] or None


def _fetch_run_tags(instance: dg.DagsterInstance, run_id: str) -> Mapping[str, str]:
    """Read the tags from `instance`, since other steps may have added some."""
    return instance.get_runs(dg.RunsFilter(run_ids=[run_id]))[0].tags
