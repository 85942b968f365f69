"""Updates, simulator steps and rollouts, beside their peers and the hardware's limits."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import peers
from harness import ROOT, TASKS, Harness, print_table
from safetensors import safe_open


def stage(kind: str, **parameters: Any) -> dict[str, Any]:
    return {kind: {"policy": "policy", **parameters}}


def operations(algorithm: str, width: int) -> float:
    """The floating-point operations of one update by plain matrix products, whatever an engine really does."""
    first, rest = width * peers.HIDDEN, peers.HIDDEN * peers.HIDDEN + peers.HIDDEN
    forward, backward = first + rest, first + 2 * rest
    return 2.0 * peers.BATCH * (2 * forward + (backward if algorithm == "fqe" else 2 * backward))


def training_case(harness: Harness, task: str, algorithm: str) -> list[str]:
    rows, steps, width = 50_000, 5000, sum(TASKS[task])
    train = partial(stage, "train", algorithm=algorithm, dataset="data", steps=steps, snapshots=1)
    stages = {"policy": harness.policy(task), "data": stage("collect", transitions=rows)}
    study = harness.study("training", stages | {name: train(precision=name) for name in ("f32", "mixed")})
    got = harness.medians(
        {
            "peak": lambda: harness.bench("limits", "fma"),
            "f32": lambda: harness.stage_seconds(study, "f32") / steps,
            "jax": peers.jax_update(algorithm, rows, width),
            "mixed": lambda: harness.stage_seconds(study, "mixed") / steps,
            "torch": peers.torch_update(algorithm, rows, width),
            "avx2 peak": lambda: harness.bench("limits", "fma", "avx2"),
            "avx2": lambda: harness.stage_seconds(study, "f32", "--engine", "fused-avx2") / steps,
        }
    )
    giga = operations(algorithm, width) / 1e9
    return [
        *(f"{got[name] * 1e6:.0f}" for name in ("torch", "jax", "f32", "mixed", "avx2")),
        *(f"{got[peer] / got[ours]:.2f}" for ours, peer in [("f32", "torch"), ("f32", "jax"), ("mixed", "jax")]),
        f"{giga / got['f32'] / got['peak']:.0%} of {got['peak']:.0f}",
        f"{giga / got['avx2'] / got['avx2 peak']:.0%} of {got['avx2 peak']:.0f}",
    ]


def training(harness: Harness) -> None:
    harness.pin(1)
    cases = [(task, algorithm) for task in ("HalfCheetah-v4", "Humanoid-v4") for algorithm in ("fqe", "brm")]
    labels = [f"{name}, µs" for name in ("PyTorch", "JAX", "f32", "mixed", "f32 on AVX2")]
    labels += ["f32 over PyTorch", "f32 over JAX", "mixed over JAX", "f32, share of peak GFLOP/s", "the same on AVX2"]
    columns = [training_case(harness, *case) for case in cases]
    header = [f"{algorithm.upper()}, {task[:-3]}" for task, algorithm in cases]
    print_table(["one update", *header], zip(labels, *columns, strict=True))


def td3(harness: Harness) -> None:
    harness.pin(1)
    steps = 4000
    settings = {"env": "Hopper-v4", "steps": steps + peers.BATCH, "random_steps": peers.BATCH, "eval_episodes": 1}
    study = harness.study("td3", {name: {"td3": {**settings, "precision": name}} for name in ("f32", "mixed")})
    got = harness.medians(
        {
            "f32": lambda: harness.stage_seconds(study, "f32") / steps,
            "Stable-Baselines3": peers.stable_baselines_step("Hopper-v4"),
            "mixed": lambda: harness.stage_seconds(study, "mixed") / steps,
        }
    )
    rows = [(name, f"{time * 1e3:.2f}", f"{got['Stable-Baselines3'] / time:.1f}") for name, time in got.items()]
    print_table(["TD3 on Hopper", "ms per step", "speed-up"], rows)


def collect(harness: Harness) -> None:
    harness.pin(1)
    rows = []
    for task in TASKS:
        count = 50_000 if task == "HalfCheetah-v4" else 10_000
        study = harness.study("collect", {"policy": harness.policy(task), "data": stage("collect", transitions=count)})
        got = harness.medians(
            {
                "ours": partial(harness.stage_seconds, study, "data"),
                "bare": partial(
                    harness.bench, "limits", "step", task, harness.view(study) / "data/transitions.parquet"
                ),
            }
        )
        times = [f"{got[name] / count * 1e6:.1f}" for name in ("bare", "ours")]
        rows.append([task, *times, f"{got['bare'] / got['ours']:.0%}"])
    print_table(["task", "bare `mj_step`, µs", "`collect`, µs", "share of the bare rate"], rows)


def oracle(harness: Harness) -> None:
    harness.pin(2)
    stages = {"test": stage("collect", transitions=50_000, keep=1000), "truth": stage("oracle", dataset="test")}
    study = harness.study("oracle", {"policy": harness.policy("HalfCheetah-v4"), **stages})
    harness.call("run", study)
    record = harness.call("trace", harness.view(study) / "truth/values.parquet")["records"][0]
    steps = int(record["made"]["notes"]["simulator_steps"])
    print_table(["a rollout per row", "`oracle`", "saving"], [["1,000,000", f"{steps:,}", f"{1e6 / steps:.1f}"]])


def cores(harness: Harness) -> None:
    harness.pin(2)
    stages = {
        "policy": harness.policy("HalfCheetah-v4"),
        "data": stage("collect", transitions=150_000),
        "test": stage("collect", noise=0.1, transitions=1000, keep=150),
        "truth": stage("oracle", dataset="test"),
        "q": stage("train", algorithm="fqe", dataset="data", steps=5000, seed="$seed", snapshots=1),
    }
    study = harness.study("cores", stages, {"seed": {"range": 4}})
    harness.call("run", study, "data", "test")

    def speed_up(name: str) -> float:
        one, two = (harness.call("run", study, name, "--force", "--jobs", jobs)["seconds"] for jobs in (1, 2))
        return float(one / two)

    def fma_speed_up() -> float:
        alone = harness.bench("limits", "fma")
        return sum(ThreadPoolExecutor(2).map(harness.bench, ["limits"] * 2, ["fma"] * 2)) / alone

    cases = {"a sweep of four trainings": "q", "a lone `collect`": "data", "a lone `oracle`": "truth"}
    measures = {label: partial(speed_up, name) for label, name in cases.items()}
    got = harness.medians({"two copies of the FMA loop": fma_speed_up, **measures})
    print_table(["work", "two cores over one"], [(label, f"{ratio:.2f}") for label, ratio in got.items()])


def models(harness: Harness) -> None:
    harness.pin(1)
    rows, members, episodes, steps, policies = 50_000, 4, 50, 600, 11
    stages = {
        "policy": harness.policy("HalfCheetah-v4"),
        "logs": stage("collect", noise=0.2, transitions=rows),
        "models": {"dynamics": {"dataset": "logs", "effort": "quick"}},
    }
    study = harness.study("models", stages)
    harness.call("run", study)
    with safe_open(harness.view(study) / "models/dynamics.safetensors", "numpy") as file:
        updates = members * int(file.metadata()["step"])
    jax_model = peers.JaxModel(*TASKS["HalfCheetah-v4"])
    jax_rollouts = jax_model.rollouts(ROOT / "pipelines/policies/HalfCheetah-v4.safetensors", episodes, steps)
    got = harness.medians(
        {
            "update": lambda: harness.stage_seconds(study, "models") / updates,
            "JAX's update": jax_model.update(rows),
            "rollouts": lambda: sum(harness.bench("rollouts", study, episodes, steps) for _ in range(policies)),
            "JAX's rollouts": lambda: sum(jax_rollouts() for _ in range(policies)),
        }
    )
    table = []
    for name, label in [("update", "an update"), ("rollouts", "eleven policies' rollouts")]:
        ours, theirs = got[name], got[f"JAX's {name}"]
        table.append([label, f"{ours * 1e3:.3g}", f"{theirs * 1e3:.3g}", f"{theirs / ours:.2f}"])
    print_table(["a learned model", "trustbell, ms", "JAX, ms", "speed-up"], table)
