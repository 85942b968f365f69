"""Which policy should I deploy?"""

from __future__ import annotations

import difflib
import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from trustbell import _display, _native
from trustbell._answer import Answer
from trustbell._columns import is_frame
from trustbell._functions import Relay, version_of
from trustbell._inputs import Inputs
from trustbell._native import InputError
from trustbell._study import Study
from trustbell._values import PathLike, as_json, is_a, is_path

HINT = "note: to add `some_key: VALUE` to an importer, give `evaluate` the keyword `some_key=VALUE`"


def evaluate(
    logs: Any,
    policies: Mapping[str, Any] | Sequence[Any],
    *,
    gamma: float = 0.99,
    horizon: int | Literal["infinite"] | None = None,
    actions: str | int | Sequence[Any] | Mapping[str, str] | None = None,
    effort: Literal["quick", "standard", "thorough"] = "standard",
    manifest: PathLike | None = None,
    cache: PathLike | None = None,
    jobs: int | None = None,
    progress: bool = True,
    **importers: Any,
) -> Answer:
    """Says what each policy is worth, from logs alone, and which are certainly better than which.

    It writes an ordinary manifest and runs it, so another policy costs only its own work.

    Args:
        logs: A path, a pandas or polars frame, a dict of arrays, a Minari dataset or a d3rlpy buffer.
        policies: By name, or a list of paths and functions, which have names of their own. Each is a path, a model of
            Stable-Baselines3 or d3rlpy, a frame with a row for each state, a torch module or a function. A function
            takes a batch of observations, and returns an action or a row of probabilities for each.
        gamma: The discount. 1 gives the plain return of an episode.
        horizon: The steps that a value sums over. By default, the logs' time limit if they show one.
        actions: `"mode"` or `"sample"`: whether stochastic policies take their likeliest action or draw one. By default
            a saved network takes its mode, and the probabilities of a table or a function are drawn from.
        effort: How much work goes into the answer.
        manifest: Where to write the manifest. One that has been edited is never written over.
        cache: The store. By default `TRUSTBELL_CACHE`, or else the nearest `cache/`.
        jobs: How many instances run at once. By default, one for each core.
        progress: Whether to show a bar and the notes.
        **importers: Any parameter of `load_dataset`, `load_policy` or `function`, such as `columns={"action": "dose"}`.
            A dict by policy gives one to only some: `activation={"a": "tanh"}`. `logs_` in front gives one to only
            the logs: `logs_actions=["wait", "treat"]`.

    Raises:
        InputError: A mistake was found before anything ran.
        RunError: A stage failed. What a function raises comes back as it is.
    """
    named = _named(policies)
    if effort not in ("quick", "standard", "thorough"):
        raise InputError(f"`effort` is quick, standard or thorough, and not {effort!r}")
    answers = _Answers({"actions": actions, **importers}, list(named))
    file = None if manifest is None else Path(manifest).expanduser()
    inputs = Inputs(Path() if file is None else file.parent)

    relays = {}
    stages = {}
    for name, policy in named.items():
        parameters = inputs.policy(policy, answers.for_policy(name, "load_policy"))
        if parameters is None:
            relays[name] = _relay(name, policy, logs, answers.for_logs)
            parameters = {"name": name, "dataset": "logs", **answers.for_policy(name, "function")}
            if version := parameters.get("version") or version_of(policy):
                parameters["version"] = version
        stages[name] = parameters
    question = {
        "manifest": file,
        "logs": as_json({"path": inputs.logs(logs), **answers.for_logs}),
        "gamma": gamma,
        "horizon": as_json("infinite" if horizon == float("inf") else horizon),
        "effort": effort,
    }
    display = _display.progress_display(progress)
    study, written, notes = _write(question, stages, cache)
    # Only a call shows that a function has nothing to draw, and the answer should not say that it samples.
    if unsettled := [name for name in relays if "actions" not in stages[name]]:
        study._run(relays, display, HINT, stages=_function_stages(study), force=True, jobs=jobs, fail_fast=True)
        if choosing := [name for name in unsettled if relays[name].chooses]:
            for name in choosing:
                stages[name]["actions"] = "mode"
            study, written, notes = _write(question, stages, cache)
    # Without any one stage there is no verdict.
    study._run(relays, display, HINT, jobs=jobs, fail_fast=True)
    answer = Answer(study, written, notes)
    display.tell(answer.notes)
    return answer


def _write(question: dict[str, Any], policies: dict[str, Any], cache: PathLike | None) -> tuple[Study, Path, list[str]]:
    question = {**question, "policies": [(name, as_json(parameters)) for name, parameters in policies.items()]}
    try:
        study, written, notes = _native.Study.of_question(question, cache)
    except InputError as error:
        raise InputError(f"{error}\n{HINT}") from None
    return Study(study), written, notes


def _function_stages(study: Study) -> list[str]:
    return [name for name, stage in json.loads(study._study.check())["stages"].items() if stage["kind"] == "function"]


def _named(policies: Any) -> dict[str, Any]:
    if is_path(policies) or callable(policies):
        policies = [policies]
    if isinstance(policies, Mapping):
        pairs = [(str(name), policy) for name, policy in policies.items()]
    elif isinstance(policies, Iterable) and not is_frame(policies):
        policies = list(policies)
        of_files = iter(_native.policy_names([policy for policy in policies if is_path(policy)]))
        pairs = [(next(of_files) if is_path(policy) else _own_name(policy), policy) for policy in policies]
    else:
        pairs = [(_own_name(policies), policies)]
    if not pairs:
        raise InputError("there is no policy to evaluate")
    if len(dict(pairs)) < len(pairs):
        raise InputError(f"the policies would be called {[name for name, _ in pairs]}: name them in a dict")
    return dict(pairs)


def _own_name(policy: Any) -> str:
    return str(policy.__name__ if inspect.isroutine(policy) else type(policy).__name__)


def _relay(name: str, policy: Any, logs: Any, for_logs: Mapping[str, Any]) -> Relay:
    if not callable(policy):
        raise InputError(
            f"the policy `{name}` is a {type(policy).__name__}: pass a path, a model of Stable-Baselines3 or d3rlpy, "
            "a frame, a torch module, or a function such as `model.predict`"
        )
    columns = for_logs.get("columns")
    names = columns.get("obs", ()) if isinstance(columns, Mapping) else ()
    frames = [("pandas", "DataFrame"), ("polars", "DataFrame"), ("polars", "LazyFrame")]
    library = next((library for library, kind in frames if is_a(logs, library, kind)), None)
    return Relay(name, policy, [names] if isinstance(names, str) else [str(it) for it in names], library)


class _Answers:
    """Sorts the importers' keywords by the stage that each is for."""

    def __init__(self, keywords: Mapping[str, Any], policies: list[str]) -> None:
        self.for_logs: dict[str, Any] = {}
        self._by_policy: dict[str, dict[str, Any]] = {}
        self._for_all: dict[str, Any] = {}
        of_logs = set(_native.parameters_of("load_dataset")) - {"path"}
        of_policies = set(_native.parameters_of("load_policy") + _native.parameters_of("function")) - {"path", "name"}
        for key, value in keywords.items():
            if key not in of_policies and key.removeprefix("logs_") not in of_logs:
                close = difflib.get_close_matches(key, [*of_logs, *of_policies, "gamma", "horizon", "effort"], 1)
                raise InputError(f"`evaluate` has no keyword `{key}`" + "".join(f": is it `{it}`?" for it in close))
            if value is None:
                continue
            is_by_policy = isinstance(value, Mapping) and key in of_policies
            if is_by_policy and key == "columns":
                is_by_policy = all(isinstance(inner, Mapping) for inner in value.values())
            if is_by_policy:
                if unknown := [name for name in value if str(name) not in policies]:
                    raise InputError(f"`{key}` names {unknown}, but the policies are {policies}")
                self._by_policy[key] = {str(name): own for name, own in value.items()}
            elif key == "actions" and not _describes_logs(value):
                self._for_all[key] = value
            elif key.removeprefix("logs_") in of_logs:
                self.for_logs[key.removeprefix("logs_")] = value
                if key == "env":
                    self._for_all[key] = value
            else:
                self._for_all[key] = value

    def for_policy(self, name: str, kind: str) -> dict[str, Any]:
        """What is for all policies goes to those whose kind takes it. What is for this one must fit."""
        taken = _native.parameters_of(kind)
        shared = {key: value for key, value in self._for_all.items() if key in taken}
        return {**shared, **{key: values[name] for key, values in self._by_policy.items() if name in values}}


def _describes_logs(actions: Any) -> bool:
    """Both importers have `actions`, with other meanings."""
    return not isinstance(actions, str) or actions in ("continuous", "discrete")
