"""Turns JSON back into frozen dataclasses, checking every type on the way."""

import dataclasses
import json
import types
import typing
from typing import Any, TypeVar

T = TypeVar("T")


def loads(text: str) -> Any:
    """json.loads, with every failure a ValueError."""
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def load(kind: type[T], value: object, where: str = "") -> T:
    """Unknown keys are ignored and missing ones take their defaults, so formats can grow. Raises ValueError."""
    return typing.cast(T, _load(kind, value, where))


def _load(kind: Any, value: object, where: str) -> object:
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _load(arguments[0], value, where)
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_load(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _load(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        known = {field.name: field.type for field in dataclasses.fields(kind)}
        given = {key: _load(known[key], item, f"{where}.{key}") for key, item in value.items() if key in known}
        try:
            return kind(**given)
        except TypeError:
            raise ValueError(f"{where.lstrip('.') or 'it'} lacks a required field") from None
    if type(value) is kind:
        return value
    raise ValueError(f"{where.lstrip('.') or 'it'} has the wrong type")
