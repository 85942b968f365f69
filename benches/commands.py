"""The commands, on large sweeps and on large logs, on two cores."""

import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import peers
from harness import ROOT, Harness, Usage, print_table
from safetensors.numpy import load_file, save_file

# With so many, each dataset of a sweep has 300 instances.
SEEDS = 149


def sweep(harness: Harness, datasets: int) -> Path:
    tiny = {"algorithm": "brm", "steps": 1, "hidden": [1], "batch_size": 1}
    stages = {
        "policy": harness.policy("Hopper-v4"),
        "data": {"collect": {"policy": "policy", "transitions": 2, "seed": "$data"}},
        "q": {"train": {"policy": "policy", "dataset": "data", "seed": "$seed", **tiny}},
        "scores": {"score": {"policy": "policy", "dataset": "data", "estimator": "q"}},
        "table": {"correlate": {"scores": "scores", "over": "seed", "x": "bellman_mse", "y": "mean_q"}},
    }
    return harness.study(f"sweep-{datasets}", stages, {"data": {"range": datasets}, "seed": {"range": SEEDS}})


def command_rows(harness: Harness, datasets: int) -> Iterator[list[object]]:
    harness = harness.within(f"sweep-{datasets}")
    study = sweep(harness, datasets)
    harness.call("run", study)
    peers.finished_snakemake_project(harness.folder, datasets, SEEDS)
    scores = harness.view(study) / "scores"
    polars = partial(harness.peer, "polars_sweep", f"{scores}/*/*/scores.parquet")

    def snakemake() -> Usage:
        usage = harness.timed("sh", "-c", '"$0" -m snakemake --cores 2 2>&1', sys.executable)
        assert "Nothing to be done" in usage.output
        return usage

    def copying(copy: Callable[[], Usage]) -> Usage:
        shutil.rmtree(harness.folder / "copy", ignore_errors=True)
        harness.timed("sync")
        return copy()

    def program(*arguments: object) -> Callable[[], Usage]:
        return partial(harness.program, *arguments)

    def python(code: str) -> Callable[[], Usage]:
        return partial(harness.python, code.format(repr(str(study))))

    cp = partial(harness.timed, "sh", "-c", "cp -a cache copy && sync -f copy")
    checksums = partial(harness.timed, "sh", "-c", "find cache/v1/objects -type f | xargs -P2 -n1000 sha256sum")
    cases: list[tuple[str, Callable[[], Usage], Callable[[], Usage] | None, str, Callable[[], Usage] | None]] = [
        ("`run`, with nothing to do", program("run", study), python("trustbell.run({})"), "Snakemake", snakemake),
        ("`status`", program("status", study), python("trustbell.status({})"), "", None),
        ("`check`", program("check", study), python("trustbell.check({})"), "", None),
        ("`graph`", program("graph", study), None, "", None),
        ("`show`", program("show", study, "scores"), python("trustbell.load({})['scores']"), "", None),
        ("`export`", program("export", study, "scores", "-o", "scores.csv"), None, "polars", polars),
        ("`trace`", program("trace", scores / "data=0/seed=0/scores.parquet"), None, "", None),
        ("`copy`", partial(copying, program("copy", study, "--to", "copy")), None, "cp", partial(copying, cp)),
        ("`verify`", program("verify"), None, "sha256sum", checksums),
        ("`gc`", program("gc"), None, "", None),
    ]
    for label, by_program, by_python, name, by_peer in cases:
        usages = [harness.median(way) if way else "" for way in (by_program, by_python, by_peer)]
        yield [label, f"{300 * datasets + 1:,}", usages[0], usages[1], f"{name} {usages[2]}".strip()]


def commands(harness: Harness) -> None:
    harness.pin(2)
    rows = (row for datasets in (10, 100) for row in command_rows(harness, datasets))
    print_table(["command", "instances", "program", "Python", "peer"], rows)

    def init() -> Usage:
        shutil.rmtree(harness.folder / "example", ignore_errors=True)
        return harness.program("init", "example")

    others: dict[str, Callable[[], Usage]] = {
        "`check` of 990,001 instances": partial(harness.program, "check", sweep(harness, 3300)),
        "`init`": init,
        "`schema`": partial(harness.program, "schema"),
    }
    print_table(["command", "program"], ((label, harness.median(way)) for label, way in others.items()))


def policies(harness: Harness, count: int) -> list[str]:
    """Versions of the shipped HalfCheetah policy, with ever more noise in its weights."""
    expert = load_file(ROOT / "pipelines/policies/HalfCheetah-v4.safetensors")
    random = np.random.default_rng(0)
    names = [f"policy-{number}.safetensors" for number in range(count)]
    for number, name in enumerate(names):
        noisy = {key: it * random.normal(1, 0.01 * number, it.shape).astype(np.float32) for key, it in expert.items()}
        save_file(noisy, harness.folder / name, {"env": "HalfCheetah-v4", "activation": "relu", "output": "tanh"})
    return names


def evaluate_rows(harness: Harness, rows: int, effort: str) -> Iterator[list[object]]:
    collect = {"policy": "policy", "noise": 0.2, "transitions": rows, "probabilities": False}
    study = harness.study(f"logs-{rows}", {"policy": harness.policy("HalfCheetah-v4"), "logs": {"collect": collect}})
    harness.call("run", study)
    logs = str(harness.view(study) / "logs/transitions.parquet")
    files = policies(harness, 12)

    def program(count: int) -> Usage:
        return harness.program("evaluate", logs, *files[:count], "--effort", effort, cache="evaluated")

    shutil.rmtree(harness.folder / "evaluated", ignore_errors=True)
    usages = {"eleven policies": program(11), "a twelfth": program(12)}
    if effort == "quick":
        shutil.rmtree(harness.folder / "evaluated")
        code = f"trustbell.evaluate({logs!r}, {files[:11]!r}, effort='quick', cache='evaluated')"
        usages["eleven, from Python"] = harness.python(code)
    for label, usage in usages.items():
        yield [label, f"{rows:,}", effort, usage, f"{usage.cpu / usage.seconds:.2f}"]


def evaluate(harness: Harness) -> None:
    harness.pin(2)
    sizes = [(200_000, "quick"), (200_000, "standard"), (2_000_000, "standard")]
    rows = (row for size in sizes for row in evaluate_rows(harness, *size))
    print_table(["`evaluate`", "rows", "effort", "time and memory", "busy cores"], rows)
