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


def load(kind: type[T], value: object) -> T:
    """Raises ValueError.

    So that formats can grow, unknown keys are ignored, missing ones take their defaults, and a Literal takes any
    string.
    """
    return typing.cast(T, _load(kind, value, ""))


def _invalid(where: str, problem: str) -> ValueError:
    return ValueError(f"{where.lstrip('.') or 'it'} {problem}")


def _load_dataclass(kind: Any, values: dict[str, object], where: str) -> object:
    known = {field.name: field.type for field in dataclasses.fields(kind)}
    given = {key: _load(known[key], item, f"{where}.{key}") for key, item in values.items() if key in known}
    try:
        return kind(**given)
    except TypeError:
        raise _invalid(where, "lacks a required field") from None


def _load(kind: Any, value: object, where: str) -> object:
    if type(value) is kind:
        return value
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if value is None else _load(arguments[0], value, where)
    if origin is typing.Literal:
        return _load(str, value, where)
    if origin is tuple and isinstance(value, list | tuple):
        return tuple(_load(arguments[0], item, f"{where}[{index}]") for index, item in enumerate(value))
    if origin is dict and isinstance(value, dict):
        return {key: _load(arguments[1], item, f"{where}.{key}") for key, item in value.items()}
    if dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _load_dataclass(kind, value, where)
    raise _invalid(where, "has the wrong type")
