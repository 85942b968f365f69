"""The published ways to value policies, on the benchmark's logs and with about `evaluate`'s CPU time at `quick`.

    python benches/baselines.py --task Hopper-v4 --logs medium

One is an ensemble of Gaussian networks, rolled out, in JAX. As published, it is given each task's true rule for
falling. The other is the engine's own `stable_fqe`. Each prints Spearman's correlation, the error and the regret.
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import polars as pl
from harness import ROOT, build, cpu_seconds
from safetensors.numpy import load_file
from scipy.stats import spearmanr

GAMMA = 0.99
MEMBERS, WIDTH, DEPTH, MODEL_UPDATES = 3, 200, 4, 4000
FQE_UPDATES = 15_000
STARTS, LONGEST_ROLLOUT = 32, 500
CHECKPOINTS = {f"p{number}": f"/{number}" for number in range(8)} | {"expert": ""}
# The steps of an episode, the action bound, and whether the robot still stands.
TASKS: dict[str, tuple[int, float, Callable[[Any], Any]]] = {
    "HalfCheetah-v4": (1000, 1, lambda obs: True),
    "Hopper-v4": (1000, 1, lambda obs: (obs[:, 0] > 0.7) & (abs(obs[:, 1]) < 0.2)),
    "Walker2d-v4": (1000, 1, lambda obs: (obs[:, 0] > 0.8) & (obs[:, 0] < 2) & (abs(obs[:, 1]) < 1)),
    "Ant-v4": (1000, 1, lambda obs: (obs[:, 0] >= 0.2) & (obs[:, 0] <= 1)),
    "Humanoid-v4": (1000, 0.4, lambda obs: (obs[:, 0] > 1) & (obs[:, 0] < 2)),
    "Reacher-v5": (50, 1, lambda obs: True),
    "pendulum": (200, 1, lambda obs: True),
}


def act(policy: dict[str, Any], obs: Any, bound: float) -> Any:
    units = (obs - policy.get("obs_mean", 0)) / policy.get("obs_std", 1)
    for layer in range(sum(name.endswith(".bias") for name in policy)):
        units = jax.nn.relu(units) if layer else units
        units = units @ policy[f"layers.{layer}.weight"].T + policy[f"layers.{layer}.bias"]
    return bound * jnp.tanh(units)


def gaussian(network: list[Any], inputs: Any) -> tuple[Any, Any]:
    """The mean and the log variance of the standardised change of the observation, and of the reward."""
    for weight, bias in network[:-1]:
        inputs = jax.nn.silu(inputs @ weight + bias)
    mean, log_variance = jnp.split(inputs @ network[-1][0] + network[-1][1], 2, axis=-1)
    log_variance = 0.5 - jax.nn.softplus(0.5 - log_variance)
    return mean, jax.nn.softplus(log_variance + 10) - 10


@jax.jit
def train_model(key: Any, inputs: Any, outcomes: Any) -> list[Any]:
    sizes = [inputs.shape[1], *[WIDTH] * DEPTH, 2 * outcomes.shape[1]]
    network = []
    for index, shape in enumerate(zip(sizes, sizes[1:], strict=False)):
        weight = jax.random.normal(jax.random.fold_in(key, index), shape) / shape[0] ** 0.5
        network.append((weight, jnp.zeros(shape[1])))
    adam = optax.adamw(optax.warmup_cosine_decay_schedule(0, 3e-3, 100, MODEL_UPDATES), weight_decay=1e-4)

    def loss(network: list[Any], rows: Any) -> Any:
        mean, log_variance = gaussian(network, inputs[rows])
        return jnp.mean((mean - outcomes[rows]) ** 2 * jnp.exp(-log_variance) + log_variance)

    def update(state: tuple[Any, Any], rows: Any) -> tuple[tuple[Any, Any], None]:
        change, moments = adam.update(jax.grad(loss)(state[0], rows), state[1], state[0])
        return (optax.apply_updates(state[0], change), moments), None

    batches = jax.random.randint(key, (MODEL_UPDATES, 256), 0, len(inputs))
    return list(jax.lax.scan(update, (network, adam.init(network)), batches)[0][0])


def call(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def gaussian_values(task: str, logs: Path, policies: list[Path]) -> list[float]:
    steps, bound, stands = TASKS[task]
    table = pl.read_parquet(logs)
    obs, action, next_obs = (table[name].to_numpy() for name in ("obs", "action", "next_obs"))
    pairs = np.hstack([obs, action])
    outcomes = np.hstack([next_obs - obs, table["reward"].to_numpy()[:, None]]).astype(np.float32)
    pair_mean, pair_spread = pairs.mean(0), np.where(pairs.std(0) > 1e-6, pairs.std(0), 1)
    outcome_mean, outcome_spread = outcomes.mean(0), outcomes.std(0) + 1e-8
    standard = (pairs - pair_mean) / pair_spread, (outcomes - outcome_mean) / outcome_spread
    networks = [train_model(jax.random.key(member), *standard) for member in range(MEMBERS)]
    starts = obs[table["step"].to_numpy() == 0][: STARTS * 1000 // steps]
    lows, highs, rewards = next_obs.min(0), next_obs.max(0), (outcomes[:, -1].min(), outcomes[:, -1].max())

    @jax.jit
    def roll(network: list[Any], policy: dict[str, Any]) -> Any:
        def step(state: tuple[Any, Any], key: Any) -> tuple[tuple[Any, Any], Any]:
            obs, running = state
            mean, log_variance = gaussian(
                network, (jnp.hstack([obs, act(policy, obs, bound)]) - pair_mean) / pair_spread
            )
            drawn = mean + jnp.exp(log_variance / 2) * jax.random.normal(key, mean.shape)
            outcome = outcome_mean + outcome_spread * drawn
            obs = jnp.clip(obs + outcome[:, :-1], lows, highs)
            return (obs, running * stands(obs)), jnp.mean(running * jnp.clip(outcome[:, -1], *rewards))

        keys = jax.random.split(jax.random.key(0), min(steps, LONGEST_ROLLOUT))
        return GAMMA ** jnp.arange(len(keys)) @ jax.lax.scan(step, (starts, jnp.ones(len(starts))), keys)[1]

    values = []
    for path in policies:
        policy = {name: value for name, value in load_file(path).items() if name.startswith(("layers", "obs"))}
        values.append(float(np.mean([roll(network, policy) for network in networks])))
    return values


def fqe_values(program: str, task: str, logs: Path, policies: list[Path]) -> list[float]:
    steps = TASKS[task][0]
    settings: dict[str, object] = {
        "algorithm": "stable_fqe",
        "steps": FQE_UPDATES,
        "hidden": [128, 128],
        "snapshots": 1,
    }
    settings |= {"learning_rate": 1e-3, "tau": 0.04, "horizon": steps if steps < 1000 else "infinite"}
    own_task = {"task": "noisy_pendulum"} if task == "pendulum" else {}
    inputs = {"policy": "policy", "dataset": "logs"}
    stages = {
        "logs": {"load_dataset": {"path": str(logs), **own_task}},
        "policy": {"load_policy": {"path": "$file", **own_task}},
        "q": {"train": inputs | settings},
        "values": {"estimate": inputs | {"estimator": "q", "methods": ["direct"]}},
    }
    study = logs.with_name("fqe.yaml")
    include = str(ROOT / "pipelines/tasks/noisy-pendulum.yaml")
    study.write_text(json.dumps({"include": include, "axes": {"file": list(map(str, policies))}, "stages": stages}))
    values = logs.with_name("values.parquet")
    cache = ["--cache", logs.with_name("cache")]
    call(program, "run", study, *cache)
    call(program, "export", study, "values", "-o", values, *cache)
    direct = dict(pl.read_parquet(values).filter(method="direct").select("file", "value").iter_rows())
    return [direct[str(path)] for path in policies]


def compare(program: str, task: str, kind: str, folder: Path) -> None:
    benchmark = ROOT / "pipelines/benchmark.yaml"
    logs, returns = folder / "logs.parquet", folder / "returns.parquet"
    of_task = ["--where", f"task={task}"]
    call(program, "run", benchmark, "data", "truth", *of_task)
    call(program, "export", benchmark, "data", *of_task, "--where", f"logs={kind}", "-o", folder / "sweep.parquet")
    call(program, "export", benchmark, "truth", *of_task, "-o", returns)
    columns = ["episode", "step", "obs", "action", "reward", "next_obs", "terminal", "truncated"]
    pl.read_parquet(folder / "sweep.parquet", columns=columns).write_parquet(logs)
    means = dict(pl.read_parquet(returns).group_by("checkpoint").agg(pl.mean("discounted_return")).iter_rows())
    truths = np.array([means[name] for name in CHECKPOINTS])
    policies = [ROOT / f"pipelines/policies/{task}{file}.safetensors" for file in CHECKPOINTS.values()]

    for method in ("gaussian", "fqe"):
        before = cpu_seconds()
        found = (
            gaussian_values(task, logs, policies) if method == "gaussian" else fqe_values(program, task, logs, policies)
        )
        values = np.array(found)
        grades = {
            "spearman": spearmanr(values, truths).statistic,
            "error": np.abs(values - truths).mean() / np.ptp(truths),
            "regret": (truths.max() - truths[values.argmax()]) / np.ptp(truths),
            "seconds": cpu_seconds() - before,
        }
        print(task, kind, method, *(f"{name} {grade:.2f}" for name, grade in grades.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--task", nargs="+", choices=list(TASKS), default=list(TASKS))
    parser.add_argument("--logs", nargs="+", choices=["medium", "mixed", "expert"], default=["medium", "mixed"])
    parser.add_argument("--program", help="A built trustbell. By default, the checkout is built.")
    arguments = parser.parse_args()
    program = arguments.program or build("--bin", "trustbell")
    for task in arguments.task:
        for kind in arguments.logs:
            with tempfile.TemporaryDirectory() as folder:
                compare(program, task, kind, Path(folder))


if __name__ == "__main__":
    main()
