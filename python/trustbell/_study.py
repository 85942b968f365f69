"""Manifests: checking them, running them, and reading their results."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Union

from trustbell import _display, _native
from trustbell._callables import Estimator, Policy
from trustbell._functions import Function, Relay
from trustbell._inputs import Inputs
from trustbell._native import InputError, RunError
from trustbell._table import Table
from trustbell._values import PathLike, as_filters, as_json, is_path

Manifest = Union[PathLike, Mapping[str, Any]]
_SETTINGS = {"stages": (), "filters": (), "jobs": None, "engine": None, "force": False, "fail_fast": False}


class Study:
    """A manifest as it was when it was loaded, and its stored results. `run` and `load` give one.

    `study["scores"]` is a stage's whole sweep. Keywords choose values of its axes: `study.table("scores", seed=0)`.
    """

    def __init__(self, study: _native.Study) -> None:
        self._study = study
        self.summary: dict[str, Any] = {}
        """What `trustbell run --json` prints, such as `ran` and `cached`. It is empty if the study was only loaded."""

    @property
    def stages(self) -> list[str]:
        """Their names."""
        return [stage for stage, _ in self._study.files()]

    @property
    def notes(self) -> list[str]:
        """What qualifies the results of the run."""
        remarks = self.summary.get("notices", []) + self.summary.get("remarks", [])
        return list(dict.fromkeys(f"{remark['about']}: {remark['text']}" for remark in remarks))

    def __contains__(self, stage: object) -> bool:
        return stage in self.stages

    def __iter__(self) -> Iterator[str]:
        return iter(self.stages)

    def __getitem__(self, stage: str) -> Table:
        """The stage's first table, for all its instances, with a column for each axis."""
        return self.table(stage)

    def table(self, stage: str, file: str | None = None, **axes: Any) -> Table:
        """One of the stage's tables, by default the first. A list chooses several values of an axis."""
        return Table(self._study.table(stage, file, as_filters(axes)))

    def files(self, stage: str) -> list[str]:
        """The names of the files that each instance of the stage writes."""
        files = dict(self._study.files())
        if stage not in files:
            raise InputError(f"there is no stage `{stage}`, only {', '.join(files)}")
        return files[stage]

    def path(self, stage: str, file: str, **axes: Any) -> Path:
        """Where one instance's file lies in the store. It is read-only."""
        return self._study.path(stage, file, as_filters(axes))

    def estimator(self, stage: str, /, **axes: Any) -> Estimator:
        """One instance's value function, to be called as `q(obs, action)`."""
        return Estimator(self._study.value_function(stage, as_filters(axes)))

    def policy(self, stage: str, /, **axes: Any) -> Policy:
        """One instance's policy, to be called as `policy(obs)`."""
        return Policy(self._study.policy(stage, as_filters(axes)))

    def _run(self, relays: dict[str, Relay], display: _display.Progress, hint: str, **chosen: Any) -> None:
        """`hint` follows an importer's error."""
        if chosen.get("jobs") is not None and chosen["jobs"] < 1:
            raise InputError("`jobs` must be at least 1")
        try:
            summary = json.loads(self._study.run({**_SETTINGS, **chosen}, relays, display))
        finally:
            display.close()
        has_failed_import = summary.pop("has_failed_import")
        if error := summary.pop("error"):
            lines = [error, *(f"log: {failure['log']}" for failure in summary["failures"][:1] if failure["log"])]
            if len(summary["failures"]) > 1:
                lines.append(f"{len(summary['failures'])} instances failed in all")
            raise RunError("\n".join(lines + [hint] * bool(hint and has_failed_import)))
        self.summary = summary

    def _rows(self) -> tuple[list[str], list[list[str]]]:
        counts = ["ran", "cached"] if self.summary else []
        rows = []
        for stage, files in self._study.files():
            rows.append([stage, *(str(self.summary["stages"][stage][count]) for count in counts), ", ".join(files)])
        return ["stage", *counts, "files"], rows

    def __repr__(self) -> str:
        return f"<trustbell.Study of {', '.join(self.stages)}>"

    def _repr_html_(self) -> str:
        return _display.html_table(*self._rows()) + _display.html_notes(self.notes)


def load(
    manifest: Manifest,
    *,
    set: Mapping[str, Any] | None = None,
    cache: PathLike | None = None,
    name: str = "study",
) -> Study:
    """Opens a study and runs nothing. Results that are stored can be read at once.

    Args:
        manifest: A YAML file, or the same as a dict. A dict's paths start from the working folder. In it, the `path` of
            `load_dataset` or `load_policy` may also be an object that `evaluate` takes.
        set: Other values for some axes or vars, as with `--set`.
        cache: The store. By default `TRUSTBELL_CACHE`, or else the nearest `cache/`.
        name: Names the view of a dict. To `gc`, another dict of this name is an edit of this one.
    """
    sets = [(key, as_json(value)) for key, value in (set or {}).items()]
    if isinstance(manifest, Mapping):
        text = as_json(_with_files(manifest, Inputs(Path())))
        return Study(_native.Study.from_text(text, Path.cwd(), name, sets, cache))
    if not is_path(manifest):
        raise InputError(f"the manifest is a {type(manifest).__name__}: pass a path or a dict")
    return Study(_native.Study.open(Path(manifest).expanduser().absolute(), sets, cache))


def _with_files(value: Any, inputs: Inputs) -> Any:
    """A copy in which the importers' objects have been saved."""
    if not isinstance(value, Mapping):
        return value
    copy: dict[Any, Any] = {}
    for key, inner in value.items():
        source = inner.get("path") if isinstance(inner, Mapping) else None
        is_object = source is not None and not is_path(source)
        if is_object and key == "load_dataset":
            copy[key] = {**inner, "path": inputs.logs(source)}
        elif is_object and key == "load_policy":
            copy[key] = inputs.policy(source, {name: inner[name] for name in inner if name != "path"})
            if copy[key] is None:
                raise InputError(
                    f"`load_policy` cannot take a {type(source).__name__}. For a function or a module, write the "
                    'stage as `{"function": {"name": NAME, "dataset": LOGS}}`, and give `run` `functions={NAME: ...}`'
                )
        else:
            copy[key] = _with_files(inner, inputs)
    return copy


def _listed(stages: Sequence[str]) -> list[str]:
    return [stages] if isinstance(stages, str) else list(stages)


def run(
    manifest: Manifest,
    stages: Sequence[str] = (),
    *,
    where: Mapping[str, Any] | None = None,
    set: Mapping[str, Any] | None = None,
    functions: Mapping[str, Function] | None = None,
    cache: PathLike | None = None,
    name: str = "study",
    jobs: int | None = None,
    engine: str | None = None,
    force: bool = False,
    fail_fast: bool = False,
    progress: bool = True,
) -> Study:
    """Runs what is missing, and returns the study. An interrupt keeps all finished results and checkpoints.

    Args:
        manifest: A path or a dict. It, `set`, `cache` and `name` are as for `load`.
        stages: Only these, and what they need.
        where: Only these values of some axes.
        functions: What the manifest's `function` stages call, by name.
        jobs: How many instances run at once. By default, one for each core.
        engine: What trains the networks, as with `--engine`, or `cuda`.
        force: Runs stored results again, and compares.
        fail_fast: Stops at the first failure.
        progress: Whether to show a bar and the notes.

    Raises:
        InputError: The manifest has a mistake.
        RunError: A stage failed. `load` still gives the results of the others.
    """
    relays = {key: Relay(key, function) for key, function in (functions or {}).items()}
    study = load(manifest, set=set, cache=cache, name=name)
    targets = {"stages": _listed(stages), "filters": as_filters(where or {})}
    display = _display.progress_display(progress)
    study._run(relays, display, "", jobs=jobs, engine=engine, force=force, fail_fast=fail_fast, **targets)
    display.tell(study.notes)
    return study


def check(
    manifest: Manifest,
    *,
    set: Mapping[str, Any] | None = None,
    cache: PathLike | None = None,
    name: str = "study",
) -> dict[str, Any]:
    """Returns the `stages`, `instances` and `notices` of `check --json`. A mistake raises `InputError`."""
    return dict(json.loads(load(manifest, set=set, cache=cache, name=name)._study.check()))


def status(
    manifest: Manifest,
    stages: Sequence[str] = (),
    *,
    where: Mapping[str, Any] | None = None,
    set: Mapping[str, Any] | None = None,
    cache: PathLike | None = None,
    name: str = "study",
) -> dict[str, Any]:
    """How many instances are `cached`, how many `will_run` or `may_run`, and why, as `status --json` says."""
    study = load(manifest, set=set, cache=cache, name=name)
    return dict(json.loads(study._study.status(_listed(stages), as_filters(where or {}))))
