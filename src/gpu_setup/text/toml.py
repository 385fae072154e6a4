"""Writes TOML values. The standard library only reads them, and this is too little for another package in the venv."""

import datetime
import json
from collections.abc import Mapping


def value(item: object) -> str:
    if isinstance(item, Mapping):
        return "{ " + ", ".join(_pair(key, inner) for key, inner in item.items()) + " }"
    if isinstance(item, list | tuple):
        return f"[{', '.join(map(value, item))}]"
    if isinstance(item, datetime.date):
        return item.isoformat()
    return json.dumps(item, ensure_ascii=False).replace("\x7f", "\\u007f")  # JSON's scalars are TOML's


def _pair(key: str, item: object) -> str:
    is_bare = key.isascii() and key.replace("-", "").replace("_", "").isalnum()
    return f"{key if is_bare else value(key)} = {value(item)}"


def lines(table: Mapping[str, object]) -> str:
    """One for each key. Those whose value is None are left out."""
    return "".join(f"{_pair(key, item)}\n" for key, item in table.items() if item is not None)
