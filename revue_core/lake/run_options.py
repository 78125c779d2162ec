"""A run's source and settings options, which the lake persists for later runs."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, ValidationError

from revue_core.common.errors import LakeError, RevueError
from revue_core.common.files import write_text_atomically
from revue_core.ingest.download import redact_url
from revue_core.lake.layout import Lake
from revue_core.releases.location import is_url
from revue_core.releases.migrations.stored_keys import migrate_setting_changes
from revue_core.settings import Settings
from revue_core.settings_file import (
    SettingOverrides,
    apply_overrides,
    get_preset_settings,
    read_settings_file,
)


class RunOptions(BaseModel, frozen=True):
    """A source (`data`), a preset, a settings file (`config`) and overrides (`changes`)."""

    data: str | None = None
    preset: str | None = None
    config: str | None = None
    changes: SettingOverrides = {}


class TrialOptions(RunOptions, frozen=True):
    """`RunOptions` with the state that distinguishes a trial's overrides from inherited ones."""

    baseline: SettingOverrides | None = None
    """The lake's explicit settings when the trial ran. None in format 3 and earlier."""
    named: list[str] = []
    """The keys that the trial set explicitly, even if to the value in `baseline`."""
    replaces_settings: bool = False
    """Whether the trial specifies a preset or a settings file instead of inheriting them."""


def resolve_settings(layers: Sequence[RunOptions]) -> tuple[Settings, Settings]:
    """Return the last specified preset, and that preset with every layer's overrides applied."""
    files = [read_settings_file(layer.config) for layer in layers]
    preset_names = [
        layer.preset or file_preset for layer, (file_preset, _) in zip(layers, files, strict=True)
    ]
    settings = preset = get_preset_settings(next(filter(None, reversed(preset_names)), None))
    for layer, (_, file_overrides) in zip(layers, files, strict=True):
        settings = apply_overrides(settings, file_overrides, str(layer.config))
        settings = apply_overrides(settings, layer.changes, "The changed settings")
    return preset, settings


def merge_stored_options(lake: Lake, requested: RunOptions, force: bool = False) -> RunOptions:
    """Return `requested`, with its unset fields taken from the lake's stored options.

    A preset or a settings file replaces all stored settings, so that a user can clear them.
    With `force`, the options of the last run are used if the gate rejected it.
    """
    is_resumed = force and lake.rejected_options.exists()
    stored = read_options(lake.rejected_options if is_resumed else lake.options)
    base = requested if requested.preset or requested.config else stored
    options = RunOptions(
        data=_normalise_path(requested.data or stored.data),
        preset=base.preset,
        config=_normalise_path(base.config),
        changes=base.changes | requested.changes,
    )
    if not lake.trial:
        return options
    current = read_options(lake.options)
    return TrialOptions(
        **dict(options),
        baseline=read_explicit_settings(current),
        named=list(requested.changes),
        replaces_settings=base is requested
        or (base.preset, base.config) != (current.preset, current.config),
    )


def persist_options(lake: Lake, options: RunOptions) -> None:
    """Store `options` as the defaults of later runs. A trial's are stored in its directory."""
    if lake.trial:
        uses_lake_source = options.data == read_options(lake.options).data
        trial_options = options.model_copy(update={"data": None} if uses_lake_source else {})
        write_text_atomically(lake.trial_options, trial_options.model_dump_json(indent=1))
        return
    if options != read_options(lake.options) or not lake.options.exists():
        write_text_atomically(lake.options, options.model_dump_json(indent=1))
    lake.rejected_options.unlink(missing_ok=True)


def persist_changed_options(lake: Lake, options: RunOptions) -> None:
    """Store `options` only if they differ, so that a refresh keeps a rejected run's options."""
    if options != read_options(lake.options):
        persist_options(lake, options)


def list_trials(lake: Lake) -> list[str]:
    """Return the names of the trials whose backtest has finished."""
    return sorted(file.parent.name for file in lake.trials.glob(f"*/{lake.options.name}"))


def get_finished_trial(lake: Lake, name: str) -> Lake:
    if name not in list_trials(lake):
        trial_names = ", ".join(list_trials(lake)) or "none"
        raise LakeError(f"There is no finished trial {name!r}. The lake's trials: {trial_names}.")
    return Lake(lake.root, lake.market, name)


def read_explicit_settings(options: RunOptions) -> SettingOverrides:
    """Return `options.changes` merged over the settings file's overrides, if it is readable."""
    try:
        return read_settings_file(options.config)[1] | options.changes
    except RevueError, OSError:
        return options.changes


def read_options(file: Path) -> RunOptions:
    return _parse_options(file, RunOptions)


def read_trial_options(trial: Lake) -> TrialOptions:
    return _parse_options(trial.trial_options, TrialOptions)


def _parse_options[Options: RunOptions](file: Path, options_class: type[Options]) -> Options:
    try:
        options = options_class.model_validate_json(file.read_bytes() if file.exists() else "{}")
    except ValidationError as error:
        raise LakeError(f"{file} is corrupt. Delete it, and specify the source.") from error
    return options.model_copy(update={"changes": migrate_setting_changes(options.changes)})


def _normalise_path(path: str | None) -> str | None:
    # Symlinks are not resolved, so that a scheduled run follows a link to the newest snapshot.
    return path and (redact_url(path) if is_url(path) else str(Path(path).expanduser().absolute()))
