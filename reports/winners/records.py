"""Turns JSON into dataclasses, and back. pydantic would do it, but takes longer to import than a whole lookup may."""

import json
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin

Record = TypeVar("Record")


def record_of(record: Callable[..., Record], given: dict[str, Any]) -> Record:
    """Raises ValueError if a key is unknown or missing, or if a value at any depth is of the wrong type."""
    types = _types_of(record)
    for key, default in _defaults_of(record).items():
        if default is MISSING and key not in given:
            raise ValueError(f"{key!r} is missing")
    values = {}
    for key, value in given.items():
        if key not in types:
            raise ValueError(f"it has the unknown key {key!r:.40}")
        values[key] = _as_type(types[key], value, key)
    return record(**values)


def _as_type(kind: Any, value: Any, key: str) -> Any:
    if type(value) is kind or kind is Any:
        return value
    if isinstance(value, list):
        if get_origin(kind) in (list, tuple):
            item_kind = get_args(kind)[0]
            return [_as_type(item_kind, item, key) for item in value]
    elif isinstance(value, dict):
        if get_origin(kind) is dict:
            _, item_kind = get_args(kind)
            return {name: _as_type(item_kind, item, name) for name, item in value.items()}
        if isinstance(kind, type) and is_dataclass(kind):
            return record_of(kind, value)
    elif isinstance(kind, UnionType) and type(value) in get_args(kind):
        return value
    raise ValueError(f"{key!r:.40} cannot have the value {json.dumps(value):.40}")


def as_json(value: Any) -> Any:
    """A field that has its default is left out."""
    if isinstance(value, list):
        return list(map(as_json, value))
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if not is_dataclass(value):
        return value
    record: Any = type(value)
    defaults = _defaults_of(record)
    return {name: as_json(item) for name, item in vars(value).items() if item != defaults[name]}


@cache
def _types_of(record: Any) -> dict[str, Any]:
    return {each.name: each.type for each in fields(record)}


@cache
def _defaults_of(record: Any) -> dict[str, Any]:
    """A field that has none gets MISSING."""
    return {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(record)
    }
