"""Compute a promotion's options: the trial's overrides merged over the lake's options."""

from revue_core.lake.layout import Lake
from revue_core.lake.run_options import (
    RunOptions,
    TrialOptions,
    get_finished_trial,
    read_explicit_settings,
    read_options,
    read_trial_options,
)
from revue_core.settings_file import SettingOverrides

# A trial publishes and exports nothing, so these groups do not describe its model.
OPERATIONAL_GROUPS = ("releases.", "experiment.", "export.", "gate.", "compute.", "scoring.")


def get_promotion_options(lake: Lake, name: str) -> RunOptions:
    """Return the lake's current options, merged with the overrides of the trial `name`."""
    trial = read_trial_options(get_finished_trial(lake, name))
    current = read_options(lake.options)
    trial_values, current_values = map(read_explicit_settings, (trial, current))
    if trial.baseline is None:
        trial = _infer_baseline(trial, trial_values, current, current_values)
    baseline = trial.baseline or {}
    overridden_keys = {
        key
        for key, value in trial_values.items()
        if key in trial.named or _is_changed(baseline, key, value)
    }
    inherited_changes = current.changes
    if trial.replaces_settings:
        inherited_changes = {
            key: value
            for key, value in current_values.items()
            if key.startswith(("releases.", "experiment."))
            or key in trial.changes
            or _is_changed(baseline, key, value)
        }
    changes = {key: value for key, value in inherited_changes.items() if key not in overridden_keys}
    changes |= {key: value for key, value in trial.changes.items() if key in overridden_keys}
    base = trial if trial.replaces_settings else current
    return RunOptions(
        data=trial.data or current.data, preset=base.preset, config=base.config, changes=changes
    )


def _is_changed(baseline: SettingOverrides, key: str, value: object) -> bool:
    return key not in baseline or baseline[key] != value


def _infer_baseline(
    trial: TrialOptions,
    trial_values: SettingOverrides,
    current: RunOptions,
    current_values: SettingOverrides,
) -> TrialOptions:
    """For formats 1 to 3: take model settings from the trial, and all others from the lake."""
    replaces_settings = bool(trial.preset or trial.config) and (
        (trial.preset, trial.config) != (current.preset, current.config)
    )
    baseline = {
        key: value
        for key, value in current_values.items()
        if not key.startswith(OPERATIONAL_GROUPS)
    }
    baseline |= {
        key: value
        for key, value in trial_values.items()
        if key.startswith("releases.")
        or (key.startswith(OPERATIONAL_GROUPS) and key in current_values)
    }
    named = [key for key in trial.changes if not key.startswith(OPERATIONAL_GROUPS)]
    return trial.model_copy(
        update={"baseline": baseline, "named": named, "replaces_settings": replaces_settings}
    )
