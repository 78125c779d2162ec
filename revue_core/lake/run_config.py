"""The options and settings of one run: the requested options merged over the stored ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from revue_core.common.errors import SourceError
from revue_core.lake.asset_store import AssetRecord
from revue_core.lake.layout import Lake
from revue_core.lake.run_options import RunOptions, merge_stored_options, resolve_settings
from revue_core.lake.trial_options import get_promotion_options
from revue_core.releases.location import is_url
from revue_core.settings import Settings, override_settings
from revue_core.settings_file import SettingOverrides, apply_overrides


@dataclass(frozen=True)
class RunConfig:
    """Options and settings are cached on first read, so edits during a run have no effect."""

    lake: Lake
    requested: RunOptions = field(default_factory=RunOptions)
    force: bool = False
    default_data: str | None = None
    """The source if `requested.data` is None. It takes precedence over the stored source."""
    promoted_trial: str | None = None
    """The name of the trial whose assets and options this run reuses."""
    overrides: SettingOverrides = field(default_factory=dict)
    """Setting overrides from the Dagster launchpad, for this run only."""
    is_refresh: bool = False
    """If True, `force` does not restore the options of a training run that was rejected."""

    @cached_property
    def options(self) -> RunOptions:
        """The market's options, which override the root lake's."""
        if self.promoted_trial:
            return get_promotion_options(self.lake, self.promoted_trial)
        data = self.requested.data
        if data and not (is_url(data) or Path(data).expanduser().is_dir()):
            raise SourceError(f"The source {data} is not a directory.")
        if not data and not self.lake.market:
            data = self.default_data
        requested = self.requested.model_copy(update={"data": data})
        return merge_stored_options(self.lake, requested, self.force and not self.is_refresh)

    @cached_property
    def layers(self) -> list[RunOptions]:
        """The root lake's options, then the market's, in increasing precedence."""
        if not self.lake.market:
            return [self.options]
        return [
            merge_stored_options(Lake(self.lake.root), RunOptions(data=self.default_data)),
            self.options,
        ]

    @property
    def preset(self) -> Settings:
        return self._preset_and_settings[0]

    @property
    def settings(self) -> Settings:
        return self._preset_and_settings[1]

    def restore_settings(self, lineage: Mapping[str, AssetRecord]) -> Settings:
        """Return the preset, overridden by the settings recorded in `lineage`."""
        groups = {}
        for record in reversed(list(lineage.values())):  # A descendant overrides its ancestors.
            groups.update(record.provenance.settings)
        return override_settings(self.preset, **groups)

    @cached_property
    def _preset_and_settings(self) -> tuple[Settings, Settings]:
        preset, settings = resolve_settings(self.layers)
        settings = apply_overrides(settings, self.overrides, "The launchpad")
        market = {"reading": {"market": self.lake.market}} if self.lake.market else {}
        return override_settings(preset, **market), override_settings(settings, **market)
