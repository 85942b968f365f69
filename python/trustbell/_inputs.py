"""Logs and policies that are in memory. Each is saved as its own library saves it, for the program's importers to read.

A file is named after its content. So the same object gives the same manifest, and a changed one another.
"""

from __future__ import annotations

import io
import os
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from trustbell import _native
from trustbell._columns import is_frame, table_of_frame
from trustbell._native import InputError
from trustbell._values import is_a, is_path

FOLDER = "trustbell-inputs"
Save = Callable[[Any, Path], None]


class Inputs:
    """The folder for them, beside a manifest."""

    def __init__(self, beside: Path) -> None:
        self._folder = beside / FOLDER

    def logs(self, logs: Any) -> Path:
        if is_path(logs):
            return Path(logs).expanduser()
        if is_a(logs, "polars", "LazyFrame"):
            logs = logs.collect()
        if is_frame(logs):
            return self._keep(logs, _save_frame, "logs", ".arrow")
        if isinstance(logs, Mapping):
            return self._keep(logs, _save_arrays, "logs", ".npz")
        if is_a(logs, "d3rlpy.dataset", "ReplayBufferBase"):
            return self._keep(logs, _save_buffer, "logs", ".h5")
        if is_a(logs, "minari", "MinariDataset"):
            if np.array_equal(logs.episode_indices, np.arange(logs.storage.total_episodes)):
                return Path(logs.storage.data_path).parent
            return self._keep(logs, _save_episodes, "logs", "")
        raise InputError(
            f"the logs are a {type(logs).__name__}: pass a path, a pandas or polars frame, a dict of arrays, "
            "a Minari dataset or a d3rlpy buffer"
        )

    def policy(self, policy: Any, parameters: Mapping[str, Any]) -> dict[str, Any] | None:
        """Those of `load_policy`, or `None` for what has no file."""
        found: dict[str, Any] = {}
        if is_path(policy):
            found["path"] = Path(policy).expanduser()
        elif is_frame(policy):
            found["path"] = self._keep(policy, _save_frame, "policy", ".arrow")
        elif isinstance(policy, Mapping):
            found["path"] = self._keep(policy, _save_arrays, "policy", ".npz")
        elif is_a(policy, "d3rlpy.base", "LearnableBase"):
            if policy.impl is None:
                raise InputError(f"this {type(policy).__name__} has no networks yet: fit it, or load it")
            found["path"] = self._keep(policy, _save_itself, "policy", ".d3")
        elif is_a(policy, "stable_baselines3.common.base_class", "BaseAlgorithm"):
            found["path"] = self._keep(policy, _save_model, "policy", ".zip")
            if policy.get_vec_normalize_env() is not None:
                found["vecnormalize"] = policy.get_vec_normalize_env()
        else:
            return None
        found.update(parameters)
        if is_a(found.get("vecnormalize"), "stable_baselines3.common.vec_env", "VecNormalize"):
            found["vecnormalize"] = self._keep(found["vecnormalize"], _save_itself, "vecnormalize", ".pkl")
        return found

    def _keep(self, content: Any, save: Save, stem: str, suffix: str) -> Path:
        self._folder.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            draft = Path(scratch, stem + suffix)
            save(content, draft)
            files = sorted(path for path in Path(scratch).rglob("*") if path.is_file())
            path = self._folder / f"{stem}-{_native.digest(files)}{suffix}"
            # Only a file can be replaced under a run that is reading it.
            if not path.is_dir():
                os.replace(draft, path)
        return path


def _save_frame(frame: Any, path: Path) -> None:
    table_of_frame(frame).save(path)


def _flattened(arrays: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """D4RL's `infos` are a dict within the dict."""
    for name, value in arrays.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}/")
        elif value is not None:
            yield f"{prefix}{name}", value


def _save_arrays(arrays: Mapping[Any, Any], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, values in _flattened(arrays):
            try:
                array = np.asarray(values.detach().cpu() if is_a(values, "torch", "Tensor") else values)
                if array.dtype == object:
                    array = np.array(array.tolist())
            except ValueError:
                raise InputError(f"the rows of `{name}` differ in length: give it one row for each step") from None
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _save_buffer(buffer: Any, path: Path) -> None:
    with path.open("w+b") as file:
        buffer.dump(file)


def _save_episodes(dataset: Any, path: Path) -> None:
    """Only those that `filter_episodes` or `split_dataset` has left in it."""
    from minari.data_collector import EpisodeBuffer

    path.mkdir()
    whole = dataset.storage
    spaces = (dataset.observation_space, dataset.action_space)
    storage = whole.new(path.absolute() / "data", *spaces, dataset.env_spec, whole.FORMAT)
    parts = ("observations", "actions", "rewards", "terminations", "truncations", "infos")
    storage.update_episodes(EpisodeBuffer(**{part: getattr(episode, part) for part in parts}) for episode in dataset)


def _save_itself(content: Any, path: Path) -> None:
    content.save(str(path))


def _save_model(model: Any, path: Path) -> None:
    """Without the time of saving, which would make each copy a new file."""
    saved = io.BytesIO()
    model.save(saved)
    with zipfile.ZipFile(saved) as dated, zipfile.ZipFile(path, "w") as undated:
        for name in dated.namelist():
            undated.writestr(zipfile.ZipInfo(name), dated.read(name))
