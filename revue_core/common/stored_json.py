"""Convert values to and from JSON under their stored keys, with no silent defaults."""

import dataclasses
from collections.abc import Callable, Collection
from functools import cache
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from pydantic import BaseModel, TypeAdapter

from revue_core.common.errors import RevueError
from revue_core.common.stored_names import get_kind, map_keys_to_fields

type JsonObject = dict[str, Any]
type Migration = Callable[[str | None, JsonObject], JsonObject]
"""Takes an object's kind and its values by stored key, and returns them in the current format."""
USE_DEFAULT = object()
"""A migration sets a key to this sentinel to select the field's default."""


class StoredKeyError(RevueError):
    """Stored data lacks a key, or has one that maps to no field."""


def skip_migration(kind: str | None, stored: JsonObject) -> JsonObject:
    """The migration of data in the current format."""
    return stored


@cache
def get_field_types(cls: Any) -> dict[str, Any]:
    """By field name, the types of a dataclass or a pydantic model."""
    if issubclass(cls, BaseModel):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


@cache
def get_fields_by_key(cls: Any) -> dict[str, str]:
    """By stored key, the field names of a dataclass or a pydantic model."""
    return map_keys_to_fields(cls, get_field_types(cls))


def encode_json(value: Any, value_type: Any = None) -> Any:
    """Encode `value` as JSON. `value_type` defaults to `type(value)`."""
    value_type = value_type or type(value)

    def encode_object(cls: type, values: JsonObject) -> JsonObject:
        types = get_field_types(cls)
        return {
            key: _map_objects(types[name], values[name], encode_object)
            for key, name in get_fields_by_key(cls).items()
        }

    dumped = _get_adapter(value_type).dump_python(value, mode="json")
    return _map_objects(value_type, dumped, encode_object)


def decode_json(value_type: Any, stored: Any, migrate: Migration = skip_migration) -> Any:
    """Decode `stored`, the output of `encode_json`, as a value of `value_type`.

    Raises:
        StoredKeyError: If an object's keys, after `migrate`, are not exactly those of its class.
    """

    def decode_object(cls: type, values: JsonObject) -> JsonObject:
        types = get_field_types(cls)
        return {
            name: _map_objects(types[name], value, decode_object)
            for name, value in migrate_to_fields(cls, values, migrate).items()
        }

    return _get_adapter(value_type).validate_python(_map_objects(value_type, stored, decode_object))


def migrate_to_fields(
    cls: type, stored: JsonObject, migrate: Migration = skip_migration
) -> JsonObject:
    """The values in `stored` by field name of `cls`, without those that take their default."""
    kind, fields = get_kind(cls), get_fields_by_key(cls)
    values = migrate(kind, stored)
    _check_keys(kind or cls.__name__, values.keys(), fields.keys())
    return {fields[key]: value for key, value in values.items() if value is not USE_DEFAULT}


def _check_keys(kind: str, actual: Collection[str], expected: Collection[str]) -> None:
    problems = [f"lacks the key {key}" for key in expected if key not in actual]
    problems += [f"has the unknown key {key}" for key in actual if key not in expected]
    if problems:
        raise StoredKeyError(f"The stored {kind} {' and '.join(problems)}.")


def _map_objects(value_type: Any, value: Any, convert: Callable[[type, JsonObject], Any]) -> Any:
    """Apply `convert` to the outermost objects in the JSON `value` that represent a class."""
    origin, arguments = get_origin(value_type), get_args(value_type)
    if origin is UnionType:
        members = [member for member in arguments if member is not NoneType]
        return _map_objects(members[0], value, convert) if len(members) == 1 else value
    if origin in (list, tuple) and isinstance(value, list):
        return [_map_objects(arguments[0], item, convert) for item in value]
    if not isinstance(value, dict):
        return value
    if origin is dict:
        return {key: _map_objects(arguments[1], item, convert) for key, item in value.items()}
    has_fields = isinstance(value_type, type) and (
        dataclasses.is_dataclass(value_type) or issubclass(value_type, BaseModel)
    )
    return convert(value_type, value) if has_fields else value


@cache
def _get_adapter(value_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(value_type)
