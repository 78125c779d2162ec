"""Create, describe and restore the plug-in classes named in the settings: signals and sources.

A component is a frozen dataclass whose fields are its parameters, with a `version` that changes
whenever the same parameters would produce different values.
"""

import importlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from difflib import get_close_matches
from typing import Any, cast

from revue_core.common.errors import ReleaseError, SettingsError
from revue_core.common.stored_json import encode_json, get_fields_by_key, migrate_to_fields

type ComponentRegistry[T] = Mapping[str, Sequence[type[T]]]
"""By built-in name: every version of the class that a release may need, the current one last."""

USER_CLASS_PATTERN = re.compile(r"\w+(\.\w+)*:\w+")


@dataclass(frozen=True)
class ComponentSpec:
    """A component's name, version and parameters, as stored. Reading it imports no code."""

    name: str
    """A built-in name, or `module:Class`."""
    version: int
    parameters: dict[str, Any]


def create_component[T](name: str, registry: ComponentRegistry[T]) -> T:
    """Instantiate the current version of `name`, with its default parameters."""
    return _instantiate_class(name, _resolve_classes(name, registry)[-1], {})


def describe_component(name: str, instance: Any) -> ComponentSpec:
    """Build the spec from which `restore_component` recreates `instance`."""
    return ComponentSpec(name, instance.version, encode_json(instance))


def restore_component[T](spec: ComponentSpec, registry: ComponentRegistry[T]) -> T:
    """Instantiate the version and parameters in `spec`, regardless of the current defaults."""
    classes: Sequence[Any] = _resolve_classes(spec.name, registry)
    classes_by_version = {cls.version: cls for cls in classes}
    if spec.version not in classes_by_version:
        raise ReleaseError(
            f"The model was trained with version {spec.version} of {spec.name}, but version "
            f"{max(classes_by_version)} is installed. Install that code again, or train again."
        )
    cls = classes_by_version[spec.version]
    if spec.name in registry:
        parameters = migrate_to_fields(cls, spec.parameters)
    else:
        # A user's class may have gained parameters, and may inherit some from a built-in one.
        fields = get_fields_by_key(cls)
        parameters = {fields.get(key, key): value for key, value in spec.parameters.items()}
    return _instantiate_class(spec.name, cls, parameters)


def select_user_classes(names: Iterable[str]) -> set[str]:
    """Select the `module:Class` names, whose use imports the user's code."""
    return {name for name in names if ":" in name}


def validate_component_names(names: Sequence[str], built_in_names: Collection[str]) -> None:
    """Raise `ValueError`, for a pydantic validator, if a name is unknown or repeated.

    It imports no user class, since it also validates the settings of untrusted releases.
    """
    for name in names:
        if name not in built_in_names and not USER_CLASS_PATTERN.fullmatch(name):
            matches = get_close_matches(name, built_in_names, n=1)
            suggestion = f" Did you mean {matches[0]}?" if matches else ""
            raise ValueError(
                f"{name} is not module:Class or one of {', '.join(built_in_names)}.{suggestion}"
            )
        if names.count(name) > 1:
            raise ValueError(f"{name} is named twice")


def _resolve_classes[T](name: str, registry: ComponentRegistry[T]) -> Sequence[type[T]]:
    """Return all versions of `name`. A user class is imported, and has only one."""
    if name in registry:
        return registry[name]
    if not USER_CLASS_PATTERN.fullmatch(name):
        raise ReleaseError(f"This version of ReVue has no {name}; upgrade it.")
    module_name, _, class_name = name.partition(":")
    try:
        cls = getattr(importlib.import_module(module_name), class_name)
    except (ImportError, AttributeError) as error:
        raise SettingsError(
            f"Cannot import {name} ({error}). Install it, or add its directory to PYTHONPATH."
        ) from error
    if not is_dataclass(cls) or not isinstance(getattr(cls, "version", None), int):
        raise SettingsError(f"{name} must be a dataclass with an integer `version`.")
    return [cast(type[T], cls)]


def _instantiate_class[T](name: str, cls: type[T], parameters: dict[str, Any]) -> T:
    # JSON stores tuples as lists.
    arguments = {
        key: tuple(value) if isinstance(value, list) else value for key, value in parameters.items()
    }
    try:
        return cls(**arguments)
    except TypeError as error:
        raise SettingsError(
            f"Cannot instantiate {name} with the parameters {parameters}: {error}"
        ) from error
