"""Checks stacked training on a GPU against the CPU, and times it beside PyTorch and JAX on the same card.

With `--device cpu` it makes a short rehearsal of both, for a machine without a GPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import peers
import polars
from harness import TASKS, Harness, build, print_table
from safetensors.numpy import load_file

TASK, ROWS, SEEDS = "HalfCheetah-v4", 50_000, 10


def sweep(bench: Harness, algorithms: list[str], seeds: int, **train: Any) -> Path:
    stages = {
        "policy": bench.policy(TASK),
        "data": {"collect": {"policy": "policy", "transitions": ROWS}},
        "test": {"collect": {"policy": "policy", "transitions": 5000, "keep": 1000}},
        "truth": {"oracle": {"policy": "policy", "dataset": "test"}},
        "q": {"train": {"algorithm": "$algorithm", "policy": "policy", "dataset": "data", "seed": "$seed", **train}},
        "scores": {"score": {"estimator": "q", "policy": "policy", "dataset": "test", "oracle": "truth"}},
    }
    return bench.study("sweep", stages, {"algorithm": algorithms, "seed": {"range": seeds}})


def agreement(fused: Harness, stacked: Harness, options: list[str], steps: int) -> bool:
    """Each engine has a store of its own, since a key does not say which one made a result."""
    algorithms, views, rows = ["fqe", "brm", "mc"], [], []
    for bench, own in [(fused, []), (stacked, options)]:
        study = sweep(bench, algorithms, SEEDS, steps=steps, snapshots=[1])
        bench.call("run", study, *own)
        views.append(bench.view(study))
    for algorithm in algorithms:
        runs = [f"algorithm={algorithm}/seed={seed}" for seed in range(SEEDS)]
        gaps = []
        for run in runs:
            a, b = (load_file(view / "q" / run / "snapshots.safetensors") for view in views)
            gaps += [abs(a[name] - b[name]).ravel() for name in a]
        # Adam's first step is as long for the tiniest gradient as for any, so rounding can turn a few around.
        apart, shifts = float(np.mean(np.concatenate(gaps) > 1e-6)), []
        for column in ("bellman_mse", "value_mae"):
            x, y = (
                np.array([polars.read_parquet(view / "scores" / run / "scores.parquet")[column][-1] for run in runs])
                for view in views
            )
            shifts.append((y.mean() - x.mean()) / x.std(ddof=1))
        agrees = apart < 1e-4 and all(abs(shift) < 1.5 for shift in shifts)
        rows.append([algorithm, f"{apart:.1e}", *(f"{shift:+.2f}" for shift in shifts), "yes" if agrees else "NO"])
    header = ["algorithm", "share of weights 1e-6 apart after one update", "shift of Bellman error, in deviations"]
    print_table([*header, "of value error", "agrees"], rows)
    return all(row[-1] == "yes" for row in rows)


def speed(bench: Harness, options: list[str], device: str, networks: int, steps: int) -> None:
    study, width = sweep(bench, ["fqe"], networks, steps=steps, snapshots=1), sum(TASKS[TASK])
    times = bench.medians(
        {
            "trustbell": lambda: bench.stage_seconds(study, "q", *options) / (networks * steps),
            "a PyTorch loop": peers.torch_update("fqe", ROWS, width, min(steps, 2000), device),
            "JAX with vmap and scan": peers.jax_update("fqe", ROWS, width, min(steps, 2000), networks),
        }
    )
    rows = [[name, f"{time * 1e6:.1f}", f"{time / times['trustbell']:.2f}"] for name, time in times.items()]
    print_table([f"FQE, {networks} networks", "µs per network update", "over trustbell's"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    device = parser.parse_args().device
    is_gpu = device == "cuda"
    # JAX must neither fall back to the CPU nor take the whole card.
    os.environ |= {"JAX_PLATFORMS": device, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    program = build(*(["--features", "cuda"] if is_gpu else []), "--bin", "trustbell")
    options, cores = ["--engine", "candle", "--device", device], sorted(os.sched_getaffinity(0))
    if is_gpu:
        subprocess.run(["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"], check=True)
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        fused, stacked = (Harness(Path(folder), 3, program, cores) for folder in (first, second))
        agrees = agreement(fused, stacked, options, 5000 if is_gpu else 50)
        speed(stacked, options, device, *((60, 20_000) if is_gpu else (4, 50)))
    sys.exit(0 if agrees else "the two engines do not agree")


if __name__ == "__main__":
    main()
