"""Dagster's typed config, generated from the settings groups, and the overrides read from it."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import dagster as dg

from revue_assets.asset_names import ASSET_NAMES, REFRESH_ASSET
from revue_core.settings import Settings
from revue_core.settings_file import SettingOverrides

SINGLE_RUN_NOTICE = "A value applies to this run only. The next run uses the lake's settings."


def declare_settings(*groups: str) -> dict[str, dg.Field]:
    """Build the config schema of an asset that reads only the settings in `groups`.

    No field has a default, so the lake's values apply.
    """
    return {group: _build_group_field(group) for group in groups}


def get_declared_groups(asset: dg.AssetsDefinition) -> set[str]:
    """Return the settings groups in the config schema of `asset`."""
    return set(getattr(asset.op.config_schema.config_type, "fields", ()))


def read_launchpad_changes(run_config: Mapping[str, Any]) -> SettingOverrides:
    """Merge the overrides of all ReVue ops in `run_config`, since assets share settings."""
    return {
        f"{group}.{name}": value
        for op, op_config in (run_config.get("ops") or {}).items()
        # With several instances of the asset graph, an op name has a prefix or numeric suffix.
        if op.rpartition("__")[2].rstrip("_0123456789") in (*ASSET_NAMES, REFRESH_ASSET)
        for group, values in ((op_config or {}).get("config") or {}).items()
        for name, value in (values or {}).items()
    }


def _build_group_field(group: str) -> dg.Field:
    defaults = getattr(Settings(), group)
    default_values = defaults.model_dump(mode="json")
    fields = {
        name: dg.Field(
            _to_config_type(field.annotation, f"{group}_{name}"),
            is_required=False,
            description=f"{field.description} In the default preset: {default_values[name]}.",
        )
        for name, field in type(defaults).model_fields.items()
    }
    return dg.Field(fields, default_value={}, description=f"{defaults.__doc__} {SINGLE_RUN_NOTICE}")


def _to_config_type(annotation: Any, name: str) -> Any:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _to_config_type(arguments[0], name)
    if origin is Literal:
        return dg.Enum(name, [dg.EnumValue(choice) for choice in arguments])
    if origin is tuple:
        return dg.Array(_to_config_type(arguments[0], name))
    if origin in (Union, UnionType) and len(member_types := set(arguments) - {NoneType}) == 1:
        return dg.Noneable(_to_config_type(member_types.pop(), name))
    # Pydantic validates other types, such as dates and mappings.
    return annotation if annotation in (bool, int, float, str) else dg.Any
