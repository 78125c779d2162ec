"""Override a preset's settings from a YAML file, or from `group.name=value` assignments."""

import difflib
import reprlib
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from revue_core.common.errors import SettingsError, SourceError
from revue_core.ingest.decoding import read_small_text
from revue_core.settings import PRESETS, Settings, override_settings

SettingOverrides = dict[str, Any]
"""Values of settings, by `group.name`."""


def load_settings(preset: str | None = None, file: Path | str | None = None) -> Settings:
    """A preset's settings, with the overrides from a YAML file applied.

    Args:
        preset: `default` or `reference`. It takes priority over the file's `preset:` key.
        file: The YAML file. Relative paths in it are resolved against its directory.

    Raises:
        SettingsError: If the file is unreadable, or has an unknown setting or an invalid value.
    """
    file_preset, overrides = read_settings_file(file)
    return apply_overrides(get_preset_settings(preset or file_preset), overrides, str(file))


def read_settings_file(file: Path | str | None) -> tuple[str | None, SettingOverrides]:
    """The file's preset and overrides, with relative paths resolved against its directory."""
    if not file:
        return None, {}
    try:
        text = read_small_text(Path(file))
    except SourceError as error:
        raise SettingsError(str(error)) from None
    groups = _parse_yaml(text.expandtabs(2), str(file)) or {}
    if not isinstance(groups, dict):
        raise SettingsError(
            f"{file} must hold groups of settings, such as `ranker: {{epochs: 5}}`."
        )
    preset = groups.pop("preset", None)
    overrides = SettingOverrides()
    for group, values in groups.items():
        if group not in Settings.model_fields:
            raise _create_unknown_setting_error(str(group), str(file))
        if not isinstance(values, dict | None):
            example = next(iter(Settings().model_dump()[group]))
            raise SettingsError(
                f"{file}: {group} is a group, with settings such as {example} in it."
            )
        overrides |= {f"{group}.{name}": value for name, value in (values or {}).items()}
    return preset, _resolve_paths(overrides, Path(file).absolute().parent)


def parse_assignments(assignments: Iterable[str]) -> SettingOverrides:
    """Parse assignments such as `ranker.layers=[64, 32]`. Each value is YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals_sign, value = assignment.partition("=")
        if not equals_sign:
            raise SettingsError(f"Write a setting as GROUP.NAME=VALUE, not as {assignment!r}.")
        overrides[key.strip()] = _parse_yaml(value, f"The value of {key}")
    return _resolve_paths(overrides, Path.cwd())


def apply_overrides(settings: Settings, overrides: SettingOverrides, origin: str) -> Settings:
    """A copy of `settings` with `overrides` applied. Error messages start with `origin`."""
    setting_names = _list_setting_names()
    groups = defaultdict[str, dict[str, Any]](dict)
    for key, value in overrides.items():
        if ".".join(key.split(".")[:2]) not in setting_names:
            raise _create_unknown_setting_error(key, origin)
        group, name, *nested_keys = key.split(".")
        if nested_keys:
            current_value = groups[group].get(name, settings.model_dump()[group][name])
            value = _replace_nested_value(current_value, nested_keys, value)
        groups[group][name] = value
    try:
        return override_settings(settings, **groups)
    except ValidationError as error:
        raise SettingsError(f"{origin}: {_format_validation_error(error)}") from None


def get_preset_settings(name: object) -> Settings:
    """The settings of the preset `name`, or of `default` for None."""
    if name is not None and not (isinstance(name, str) and name in PRESETS):
        raise SettingsError(f"Unknown preset {reprlib.repr(name)}. Choose {' or '.join(PRESETS)}.")
    return PRESETS[name or "default"]()


def _replace_nested_value(container: Any, keys: list[str], value: Any) -> Any:
    """A copy of `container` with `value` at `keys`, for a key such as `export.where.guests`."""
    if not keys:
        return value
    mapping = container if isinstance(container, dict) else {}
    return mapping | {keys[0]: _replace_nested_value(mapping.get(keys[0]), keys[1:], value)}


def _resolve_paths(overrides: SettingOverrides, base_directory: Path) -> SettingOverrides:
    """Make paths absolute, since a scheduled run has another working directory."""
    resolved = dict(overrides)
    for key, value in overrides.items():
        if (
            key.endswith((".warm_start", ".exclude_guests", "model"))
            and value
            and isinstance(value, str)
            and not key.startswith("experiment.")  # A variant's `model` is a name.
        ):
            path = base_directory / (Path(value).expanduser() if value.startswith("~/") else value)
            is_hub_name = key.endswith("model") and not path.is_dir()
            resolved[key] = value if is_hub_name else str(path)
    return resolved


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    problem = f"{key.value} is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise SettingsError(f"{origin}{line}: not valid YAML: {error.problem}.") from None
    except Exception as error:  # PyYAML does not wrap the exceptions of its value constructors.
        cause = str(error).partition("\n")[0]
        raise SettingsError(f"{origin} is not valid YAML: {cause}.") from None


def _list_setting_names() -> list[str]:
    return [f"{group}.{name}" for group, values in Settings() for name, _ in values]


def _create_unknown_setting_error(key: str, origin: str) -> SettingsError:
    if key in _list_setting_names():
        group, name = key.split(".")
        return SettingsError(f"{origin}: write {key} as `{name}:`, indented below `{group}:`.")

    def compute_similarity(candidate: str) -> float:
        """Weight the last segment twice, to match a setting that is in the wrong group."""
        pairs = (key, candidate), (key.rpartition(".")[2], candidate.rpartition(".")[2])
        return sum(
            difflib.SequenceMatcher(None, actual.lower(), expected).ratio()
            for actual, expected in pairs
        )

    candidates = ["preset", *Settings.model_fields, *_list_setting_names()]
    nearest = max(candidates, key=compute_similarity)
    return SettingsError(f"{origin}: unknown setting {key}. The nearest is {nearest}.")


def _format_validation_error(error: ValidationError) -> str:
    messages = []
    for details in error.errors():
        setting = ".".join(map(str, details["loc"][:2])) or "the settings"
        if setting in ("rules.boosts", "experiment.variants"):  # Name the item and its field.
            setting = ".".join(map(str, details["loc"]))
        value = "" if isinstance(details["input"], dict) else f" {reprlib.repr(details['input'])}"
        cause = details["msg"].removeprefix("Value error, ").rstrip(".")
        cause = cause.replace("valid tuple", "list, as [a, b]")
        messages.append(f"invalid value{value} for {setting}: {cause}.")
    return " ".join(messages)
