"""Builds trustbell, and runs it on scratch studies."""

import json
import os
import resource
import statistics
import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
# The widths of an observation and an action.
TASKS = {
    "HalfCheetah-v4": (17, 6),
    "Hopper-v4": (11, 3),
    "Walker2d-v4": (17, 6),
    "Ant-v4": (27, 8),
    "Humanoid-v4": (376, 17),
}


def build(*target: str) -> str:
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *target]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    artifacts = [message for message in map(json.loads, lines) if message.get("executable")]
    return str(next(item["executable"] for item in artifacts if item["target"]["name"] == target[-1]))


def cpu_seconds() -> float:
    """Of this process, and of those that it has waited for."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


@dataclass
class Harness:
    folder: Path
    rounds: int
    trustbell: str
    limits: str
    # The cores that this process was started with.
    cores: list[int]

    def pin(self, count: int) -> None:
        """Holds this process, and all that it starts, to the last `count` cores."""
        os.sched_setaffinity(0, self.cores[-count:])

    def policy(self, task: str) -> dict[str, Any]:
        return {"load_policy": {"path": str(ROOT / f"pipelines/policies/{task}.safetensors")}}

    def study(self, name: str, stages: dict[str, Any], axes: dict[str, Any] | None = None) -> Path:
        path = self.folder / f"{name}.yaml"
        path.write_text(json.dumps({"axes": axes or {}, "stages": stages}))
        return path

    def view(self, study: Path) -> Path:
        return self.folder / "cache/views" / study.stem

    def call(self, *arguments: object) -> dict[str, Any]:
        """The JSON that a command prints, with its peak memory in bytes as `memory`."""
        command = [self.trustbell, *map(str, arguments), "--json", "--cache", str(self.folder / "cache")]
        # GNU time, since a child of this process would inherit the peak of the libraries loaded here.
        finished = subprocess.run(["time", "--format=%M", *command], capture_output=True, text=True)
        if finished.returncode != 0:
            raise RuntimeError(finished.stderr)
        return {**json.loads(finished.stdout), "memory": int(finished.stderr.split()[-1]) * 1024}

    def stage_seconds(self, study: Path, stage: str, *options: object) -> float:
        """Runs a stage, stored or not, and gives the whole time of its instances."""
        return float(self.call("run", study, stage, "--force", *options)["stages"][stage]["seconds"])

    def limit(self, *arguments: object) -> float:
        return float(subprocess.run([self.limits, *map(str, arguments)], capture_output=True, check=True).stdout)

    def medians(self, measures: dict[str, Callable[[], float]]) -> dict[str, float]:
        """Takes the measures in turn, round after round, so that all of them meet the same drift."""
        rounds = [{name: measure() for name, measure in measures.items()} for _ in range(self.rounds)]
        return {name: statistics.median(figures[name] for figures in rounds) for name in measures}
