"""Observations and actions as users know them. The engine numbers each category, and users name it."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from trustbell._native import InputError

if TYPE_CHECKING:
    import pandas
    import polars


class Observations(np.ndarray[Any, Any]):
    """A batch with a row for each observation, whose columns can also be had by name: `obs["age"]`.

    A category is its own label. Where one is text, the array holds objects. Slices and results are plain arrays.
    """

    _named: dict[str, NDArray[Any]] = {}

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self._named)

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, str):
            return np.asarray(self)[key]
        if key not in self._named:
            raise KeyError(f"the observations have no column {key!r}, only {', '.join(self._named)}")
        return self._named[key]

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def to_pandas(self) -> pandas.DataFrame:
        """The batch as a frame, as a fitted pipeline may want it."""
        import pandas

        return pandas.DataFrame(self._named)

    def to_polars(self) -> polars.DataFrame:
        """The batch as a frame."""
        import polars

        texts = {name: column.tolist() for name, column in self._named.items() if column.dtype == object}
        return polars.DataFrame({**self._named, **texts})


def typed(labels: Sequence[str]) -> NDArray[Any]:
    """Labels as what they spell: whole numbers, other numbers, truth values, or else text."""
    if set(labels) <= {"false", "true"}:
        return np.array(labels) == "true"
    for kind in (int, float):
        try:
            numbers = np.array([kind(label) for label in labels])
        except ValueError:
            continue
        # `007` and `nan` are names.
        if numbers.dtype != object and np.isfinite(numbers).all() and all(map(_is_plain_number, labels)):
            return numbers
    return np.array(labels, object)


def _is_plain_number(label: str) -> bool:
    digits = label.removeprefix("-")
    return not (digits[:1] == "0" and digits[1:2].isdigit()) and "_" not in digits


def places(values: Any, labels: NDArray[Any], what: str) -> NDArray[np.intp]:
    """Where each value stands among `labels`."""
    known = {label: place for place, label in enumerate(labels.tolist())}
    try:
        return np.array([known[value] for value in np.ravel(values).tolist()], np.intp)
    except KeyError as error:
        raise InputError(f"{error} is not among {what}, which are {labels.tolist()}") from None


class Columns:
    """What the columns of an observation are."""

    def __init__(self, described: str, names: Sequence[str] = ()) -> None:
        """`described` is the engine's JSON. It is an empty list for plain numbers, which may have `names`."""
        columns = json.loads(described) or [{"name": name} for name in names]
        self.names: list[str] = [column["name"] for column in columns]
        self.categories = {
            place: typed(column["categories"]) for place, column in enumerate(columns) if "categories" in column
        }
        self.has_text = any(labels.dtype == object for labels in self.categories.values())

    def decode(self, numbers: NDArray[np.float32], library: str | None = None) -> Any:
        """What a function is given. Observations with text come as a frame, if the logs were one of this `library`."""
        if len(self.names) != numbers.shape[1]:
            return numbers
        columns: list[NDArray[Any]] = list(numbers.T)
        for place, labels in self.categories.items():
            columns[place] = labels[columns[place].astype(np.intp)]
        obs = _side_by_side(columns).view(Observations)
        obs._named = dict(zip(self.names, columns))
        return getattr(obs, f"to_{library}")() if library and self.has_text else obs

    def encode(self, obs: Any, width: int) -> NDArray[np.float32]:
        """From rows, or from a frame or a dict with the columns' names."""
        is_named = hasattr(obs, "keys") or hasattr(obs, "columns")
        if is_named and self.names:
            given = list(obs.keys() if hasattr(obs, "keys") else obs.columns)
            if missing := [name for name in self.names if name not in given]:
                raise InputError(f"the observations lack the columns {missing}")
            obs = np.column_stack([np.asarray(obs[name], object if self.has_text else None) for name in self.names])
        rows = as_rows(obs, width, "observations", object if self.has_text else np.float64)
        if self.categories:
            rows = rows.copy()
        for place, labels in self.categories.items():
            # Categories that are numbers may have passed through float32.
            precision = object if labels.dtype == object else np.float32
            what = f"the categories of `{self.names[place]}`"
            rows[:, place] = places(rows[:, place].astype(precision), labels.astype(precision), what)
        return rows.astype(np.float32)


def _side_by_side(columns: list[NDArray[Any]]) -> NDArray[Any]:
    """Numbers stay float32. Widened, a logged 0.7 would no longer reach a threshold of 0.7."""
    kind = np.result_type(*columns)
    if kind.hasobject:
        return np.array(list(zip(*columns)), object)
    return np.column_stack(columns).astype(np.float32 if kind.kind == "f" else kind, copy=False)


def as_rows(values: Any, width: int, what: str, dtype: Any) -> NDArray[Any]:
    """A flat list is one row, unless a row is one value."""
    try:
        array = np.asarray(values, dtype)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot read the {what}: {error}") from None
    if array.ndim > 2 or array.shape[-1:] != (width,) and (array.ndim == 2 or width > 1):
        raise InputError(f"the {what} have the shape {array.shape}, and need (rows, {width})")
    return array.reshape(-1, width)
