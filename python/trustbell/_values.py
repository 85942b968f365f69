"""Python's values, as a manifest writes them."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from typing import Any, Union

from trustbell._native import InputError

PathLike = Union[str, "os.PathLike[str]"]


def is_path(value: object) -> bool:
    return isinstance(value, (str, os.PathLike))


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` that imports nothing: an object's library has been imported already."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_json(value: object) -> str:
    try:
        # With a line for each key, an error can point at the one that is wrong.
        return json.dumps(value, default=_plain, ensure_ascii=False, allow_nan=False, indent=2)
    except (TypeError, ValueError) as error:
        raise InputError(f"a manifest cannot hold this: {error}") from None


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, range):
        return list(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} is no number, text, list or dict")


def as_filters(axes: Mapping[str, Any]) -> list[tuple[str, str]]:
    """As `--where` takes them. A list is several values of an axis, and a tuple one value that is itself a list."""
    filters = []
    for axis, wanted in axes.items():
        for value in wanted if isinstance(wanted, (list, range)) else [wanted]:
            filters.append((axis, value if isinstance(value, str) else json.dumps(value, default=_plain)))
    return filters
