"""Every kind of stage, and reading and writing files: at a usual size and at ten times that, on two cores."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from harness import ROOT, Harness, Usage, print_table
from stage_peers import flat

SIZES = (1, 10)
USUAL_ROWS = 100_000
LOGGED = ["episode", "step", "obs", "action", "reward", "next_obs", "terminal", "truncated"]


def every_stage(harness: Harness, size: int) -> dict[str, Any]:
    on_logs = {"policy": "policy", "dataset": "logs"}
    on_test = {"policy": "policy", "dataset": "test"}
    on_starts = {"policy": "policy", "dataset": "starts"}
    fqe = {"algorithm": "fqe", "snapshots": 1}
    chain = {f"s{state}": {"go": {"reward": 1, "next": f"s{(state + 1) % (50 * size)}"}} for state in range(50 * size)}
    curve = {"from": "scores", "file": "rows", "draw": "points", "x": "row", "y": "q"}
    return {
        "policy": harness.policy("HalfCheetah-v4"),
        "mdp": {"task": {"mdp": chain, "start": "s0"}},
        "solved": {"tabular": {"mdp": chain}},
        "agent": {"td3": {"env": "HalfCheetah-v4", "steps": 300 * size, "random_steps": 100, "eval_episodes": 1}},
        "logs": {"collect": {"policy": "policy", "noise": 0.2, "transitions": USUAL_ROWS * size}},
        "test": {"subset": {"dataset": "logs", "keep": 10_000 * size}},
        "starts": {"subset": {"dataset": "test", "keep": 20 * size}},
        "half": {"subset": {"dataset": "logs", "episodes": [0, 0.5]}},
        "halves": {"subset": {"dataset": "logs", "episodes": [0, 0.5], "seed": "$draw"}},
        "merged": {"merge": {"datasets": "halves", "over": "draw"}},
        "truth": {"oracle": on_starts},
        "episodes": {"returns": {"policy": "policy", "episodes": 10 * size}},
        "loaded": {"train": on_logs | fqe | {"steps": 1}},
        "q": {"train": on_test | fqe | {"steps": 1000 * size}},
        "scores": {"score": on_test | {"estimator": "q"}},
        "parts": {"decompose": on_starts | {"estimator": "q", "training": "test"}},
        "held_out": {"subset": {"dataset": "test", "keep": 10_000}},
        "few": {"collect": {"policy": "policy", "transitions": 100}},
        "candidates": {
            "train": fqe | {"policy": "policy", "dataset": "few", "steps": 20, "hidden": [8], "seed": "$seed"}
        },
        "pool": {"score": {"policy": "policy", "dataset": "held_out", "estimator": "candidates"}},
        "choice": {"select": {"scores": "pool", "over": "seed"}},
        "r": {"correlate": {"scores": "pool", "over": "seed", "x": "bellman_mse", "y": "mean_q"}},
        "chances": {"behavior": {"dataset": "logs"}},
        "value": {"estimate": on_logs | {"estimator": "q", "methods": ["direct", "importance", "doubly_robust"]}},
        "all_methods": {"estimate": on_logs | {"estimator": "q"}},
        "models": {"dynamics": {"dataset": "logs", "effort": "quick"}},
        "case": {"evidence": on_logs | {"dynamics": "models", "effort": "quick"}},
        "answer": {"verdict": {"evidence": "case", "dataset": "logs"}},
        "page": {"report": {"figures": {"points": curve}}},
        "own": {"command": {"run": ["cp", "{a}", "{out}/copy"], "inputs": {"a": "test"}, "outputs": {"copy": "file"}}},
    }


def cases(size: int) -> list[tuple[str, str, tuple[Any, ...]]]:
    """Each stage to time, its usual size in words, and its peer with that one's arguments. `{}` is the view."""
    policy = str(ROOT / "pipelines/policies/HalfCheetah-v4.safetensors")
    logs, test = (f"{{}}/{stage}/transitions.parquet" for stage in ("logs", "test"))
    q = "{}/q/estimator.safetensors"

    def gymnasium(steps: int) -> tuple[Any, ...]:
        # The larger size would take minutes.
        return ("gymnasium_steps", policy, steps) if size == 1 else ()

    return [
        ("policy", "one network", ()),
        ("mdp", "50 states", ()),
        ("solved", "50 states", ()),
        ("agent", "300 steps", ()),
        ("logs", "100,000 rows", gymnasium(USUAL_ROWS)),
        ("half", "half of 100,000 rows", ("polars_subset", logs)),
        ("merged", "100,000 rows", ("polars_merge", "{}/halves/*/transitions.parquet")),
        ("truth", "20 rows", gymnasium(20_000)),
        ("episodes", "10 episodes", gymnasium(10_000)),
        ("loaded", "loading 100,000 rows", ("numpy_next_actions", logs, policy)),
        ("q", "1,000 updates", ()),
        ("scores", "10,000 rows", ("numpy_score", test, policy, q)),
        ("parts", "20 rows", ()),
        ("choice", "100 candidates", ()),
        ("r", "100 candidates", ("polars_correlate", "{}/pool/*/scores.parquet")),
        ("chances", "100,000 rows", ()),
        ("value", "100,000 rows, three methods", ("numpy_estimate", logs, policy, q)),
        ("all_methods", "100,000 rows, all five", ()),
        ("models", "100,000 rows", ()),
        ("case", "100,000 rows", ()),
        ("answer", "100,000 rows", ()),
        ("page", "10,000 points", ()),
        ("own", "a copy of 10,000 rows", ()),
    ]


def texts_in(value: Any) -> set[str]:
    if isinstance(value, dict):
        return set().union(*map(texts_in, value.values()))
    return {value} if isinstance(value, str) else set()


def study_of(harness: Harness, name: str, size: int) -> tuple[Path, list[str]]:
    """A manifest with only this stage and what it needs, and the stages that it takes as inputs."""
    stages = every_stage(harness, size)

    def inputs(stage: str) -> set[str]:
        return (texts_in(stages[stage]) & stages.keys()) - {stage}

    needed, unvisited = {}, [name]
    while unvisited:
        stage = unvisited.pop()
        needed[stage] = stages[stage]
        unvisited += inputs(stage)
    axes = {"seed": {"range": 100 * size}, "draw": {"range": 2}}
    used = {axis: values for axis, values in axes.items() if f"${axis}" in json.dumps(needed)}
    return harness.study(f"{name}-{size}", needed, used), sorted(inputs(name))


def both_ways(harness: Harness, study: Path, stage: str) -> list[Usage]:
    """Runs a stage afresh through the program, and through Python."""
    in_python = f"trustbell.run({str(study)!r}, [{stage!r}], force=True, progress=False)"
    return [
        harness.median(partial(harness.program, "run", study, stage, "--force", "--json")),
        harness.median(partial(harness.python, in_python)),
    ]


def stage_row(harness: Harness, size: int, name: str, words: str, peer: tuple[Any, ...]) -> list[object]:
    study, inputs = study_of(harness, name, size)
    if inputs:
        harness.call("run", study, *inputs)
    # An empty store, so that no past run has calibrated it.
    forecast = json.loads(harness.program("status", study, "--json", cache="empty").output)["stages"][name]["seconds"]
    program, python = both_ways(harness, study, name)
    theirs = ""
    if peer:
        arguments = [part.format(harness.view(study)) if isinstance(part, str) else part for part in peer]
        theirs = f"{peer[0].split('_')[0]} {harness.median(partial(harness.peer, *arguments))}"
    (kind,) = every_stage(harness, size)[name]
    return [f"`{kind}`, {words}", size, program, python, theirs, f"{program.cpu:.2f}", f"{forecast:.2f}"]


def stages(harness: Harness) -> None:
    harness.pin(2)
    header = ["stage", "times that size", "program", "Python", "peer", "CPU seconds", "`status` says"]
    print_table(header, (stage_row(harness, size, *case) for size in SIZES for case in cases(size)))


def file_rows(harness: Harness, size: int) -> list[list[object]]:
    study, _ = study_of(harness, "logs", size)
    harness.call("run", study)
    table = pl.read_parquet(harness.view(study) / "logs/transitions.parquet", columns=LOGGED)
    flat(table).write_csv(harness.folder / "logs.csv")
    flat(table).write_parquet(harness.folder / "logs.parquet")
    arrays: dict[str, Any] = {name: table[name].to_numpy() for name in LOGGED}
    np.savez(harness.folder / "logs.npz", **arrays)

    rows: list[list[object]] = []
    for ending in ("csv", "parquet", "npz"):
        study = harness.study("import", {"logs": {"load_dataset": {"path": f"logs.{ending}"}}})
        peers = [partial(harness.peer, f"{library}_load", f"logs.{ending}") for library in ("polars", "pandas")]
        rows.append(
            [f"`load_dataset`, {ending}", len(table), *both_ways(harness, study, "logs"), *map(harness.median, peers)]
        )
    stored = str(harness.view(study) / "logs/transitions.parquet")
    for ending in ("csv", "parquet"):
        ours = harness.median(partial(harness.program, "export", study, "logs", "-o", f"out.{ending}"))
        theirs = harness.median(partial(harness.peer, "polars_export", stored, ending))
        rows.append([f"`export`, {ending}", len(table), ours, "", theirs, ""])
    into_python = harness.median(partial(harness.python, f"trustbell.load({str(study)!r})['logs'].to_dict()"))
    theirs = harness.median(partial(harness.peer, "columns", stored, *LOGGED))
    return [*rows, ["a table as NumPy arrays", len(table), "", into_python, theirs, ""]]


def files(harness: Harness) -> None:
    harness.pin(2)
    rows = (row for size in SIZES for row in file_rows(harness, size))
    print_table(["work", "rows", "program", "Python", "polars", "pandas"], rows)
