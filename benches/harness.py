"""Builds trustbell, and runs it on scratch studies."""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
# What takes longer is measured only once.
LONG_SECONDS = 5
# The widths of an observation and an action.
TASKS = {
    "HalfCheetah-v4": (17, 6),
    "Hopper-v4": (11, 3),
    "Walker2d-v4": (17, 6),
    "Ant-v4": (27, 8),
    "Humanoid-v4": (376, 17),
}


@cache
def build(*target: str) -> str:
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", *target]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    artifacts = [message for message in map(json.loads, lines) if message.get("executable")]
    return str(next(item["executable"] for item in artifacts if item["target"]["name"] == target[-1]))


def cpu_seconds() -> float:
    """Of this process, and of those that it has waited for."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


@dataclass
class Usage:
    """What a process took."""

    seconds: float
    cpu: float
    # Its peak, in bytes.
    memory: int
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.memory / 1e6:.0f} MB"


@dataclass
class Harness:
    folder: Path
    rounds: int
    trustbell: str
    # The cores that this process was started with.
    cores: list[int]

    def pin(self, count: int) -> None:
        """Holds this process, and all that it starts, to the last `count` cores."""
        os.sched_setaffinity(0, self.cores[-count:])

    def within(self, name: str) -> "Harness":
        """The same with a folder and a store of its own."""
        (self.folder / name).mkdir(exist_ok=True)
        return replace(self, folder=self.folder / name)

    def policy(self, task: str) -> dict[str, Any]:
        return {"load_policy": {"path": str(ROOT / f"pipelines/policies/{task}.safetensors")}}

    def study(self, name: str, stages: dict[str, Any], axes: dict[str, Any] | None = None) -> Path:
        path = self.folder / f"{name}.yaml"
        path.write_text(json.dumps({"axes": axes or {}, "stages": stages}))
        return path

    def view(self, study: Path) -> Path:
        return self.folder / "cache/views" / study.stem

    def timed(self, *command: object) -> Usage:
        # GNU time, since a child of this process would inherit the peak of the libraries loaded here.
        measured = ["time", "--format=%U %S %M", *map(str, command)]
        start = time.perf_counter()
        environment = os.environ | {"TRUSTBELL_CACHE": str(self.folder / "cache")}
        finished = subprocess.run(measured, cwd=self.folder, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if finished.returncode != 0:
            raise RuntimeError(f"{command}: {finished.stderr}")
        user, system, kibibytes = finished.stderr.split()[-3:]
        return Usage(seconds, float(user) + float(system), int(kibibytes) * 1024, finished.stdout)

    def program(self, *arguments: object, cache: str = "cache") -> Usage:
        return self.timed(self.trustbell, *arguments, "--cache", cache)

    def python(self, code: str, imports: str = "import trustbell; trustbell.run") -> Usage:
        """Times `code` in a new interpreter. The imports count in its memory, and not in its seconds."""
        script = f"{imports}; from time import perf_counter as now; start = now(); {code}; print(now() - start)"
        usage = self.timed(sys.executable, "-c", script)
        return replace(usage, seconds=float(usage.output.split()[-1]))

    def peer(self, function: str, *arguments: object) -> Usage:
        """Times a function of `stage_peers`."""
        library = function.split("_")[0]
        late = f"; import {library}" if library in ("pandas", "gymnasium") else ""
        imports = f"import sys; sys.path.append({str(ROOT / 'benches')!r}); import stage_peers{late}"
        return self.python(f"stage_peers.{function}(*{arguments!r})", imports)

    def call(self, *arguments: object) -> dict[str, Any]:
        """The JSON that a command prints."""
        return dict(json.loads(self.program(*arguments, "--json").output))

    def stage_seconds(self, study: Path, stage: str, *options: object) -> float:
        """Runs a stage, stored or not, and gives the whole time of its instances."""
        return float(self.call("run", study, stage, "--force", *options)["stages"][stage]["seconds"])

    def bench(self, name: str, *arguments: object) -> float:
        """The figure that one of Cargo's benchmarks prints."""
        return float(self.timed(build("--bench", name), *arguments).output)

    def median(self, measure: Callable[[], Usage]) -> Usage:
        usages = [measure()]
        while len(usages) < self.rounds and usages[0].seconds < LONG_SECONDS:
            usages.append(measure())
        return sorted(usages, key=lambda usage: usage.seconds)[len(usages) // 2]

    def medians(self, measures: dict[str, Callable[[], float]]) -> dict[str, float]:
        """Takes the measures in turn, round after round, so that all of them meet the same drift."""
        rounds = [{name: measure() for name, measure in measures.items()} for _ in range(self.rounds)]
        return {name: statistics.median(figures[name] for figures in rounds) for name in measures}
