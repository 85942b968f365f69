"""What a researcher would write in place of a stage or a command, from files to files. They check nothing.

`Harness.peer` runs each in a process of its own. Gymnasium and the libraries below load before the clock starts.
"""

import glob
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl
from safetensors.numpy import load_file

GAMMA = 0.99
# Rows at a time, so that the hidden layers stay in the cache.
CHUNK = 2048
OUT = "peer.parquet"


def network(path: str) -> Callable[..., Any]:
    """A ReLU network, as a function of the parts of its input."""
    tensors = load_file(path)
    depth = sum(name.startswith("layers.") for name in tensors) // 2
    layers = [(tensors[f"layers.{index}.weight"].T.copy(), tensors[f"layers.{index}.bias"]) for index in range(depth)]

    def forward(units: Any) -> Any:
        for index, (weight, bias) in enumerate(layers):
            units = (np.maximum(units, 0, out=units) if index else units) @ weight
            units += bias
        return units

    def call(*parts: Any) -> Any:
        starts = range(0, len(parts[0]), CHUNK)
        return np.concatenate([forward(np.hstack([part[row : row + CHUNK] for part in parts])) for row in starts])

    return call


def columns(path: str, *names: str) -> list[Any]:
    table = pl.read_parquet(path, columns=list(names))
    return [table[name].to_numpy() for name in names]


def polars_load(path: str) -> None:
    if path.endswith(".npz"):
        table = pl.DataFrame(dict(np.load(path)))
    else:
        table = pl.read_csv(path) if path.endswith(".csv") else pl.read_parquet(path)
    table.write_parquet(OUT, compression="snappy")


def pandas_load(path: str) -> None:
    import pandas

    if path.endswith(".npz"):
        arrays = np.load(path).items()
        table = pandas.concat([pandas.DataFrame(array).add_prefix(f"{name}_") for name, array in arrays], axis=1)
    else:
        table = pandas.read_csv(path) if path.endswith(".csv") else pandas.read_parquet(path)
    table.to_parquet(OUT)


def flat(table: pl.DataFrame) -> pl.DataFrame:
    """With a column for each component of a vector."""
    parts = []
    for name, kind in table.schema.items():
        if isinstance(kind, pl.Array):
            parts += [pl.col(name).arr.get(index).alias(f"{name}_{index}") for index in range(kind.size)]
        else:
            parts.append(pl.col(name))
    return table.select(parts)


def polars_export(path: str, ending: str) -> None:
    table = pl.read_parquet(path)
    if ending == "csv":
        flat(table).write_csv("peer.csv")
    else:
        table.write_parquet(OUT, compression="snappy")


def polars_subset(logs: str) -> None:
    pl.scan_parquet(logs).filter(pl.col("episode") % 2 == 0).sink_parquet(OUT, compression="snappy")


def polars_merge(pattern: str) -> None:
    table = pl.scan_parquet(glob.glob(pattern), hive_partitioning=False)
    table.drop("qpos", "qvel", "warmstart", "carried").sink_parquet(OUT, compression="snappy")


def polars_sweep(pattern: str) -> None:
    pl.scan_parquet(pattern, hive_partitioning=True).sink_csv("peer.csv")


def polars_correlate(pattern: str) -> None:
    table = pl.scan_parquet(pattern).filter("final")
    table.select(pl.corr("bellman_mse", "mean_q")).sink_parquet(OUT)


def numpy_next_actions(logs: str, policy: str) -> None:
    *_, next_obs = columns(logs, "obs", "action", "reward", "terminal", "next_obs")
    np.tanh(network(policy)(next_obs))


def numpy_score(logs: str, policy: str, estimator: str) -> None:
    obs, action, reward, next_obs = columns(logs, "obs", "action", "reward", "next_obs")
    q = network(estimator)
    values, next_values = q(obs, action)[:, 0], q(next_obs, np.tanh(network(policy)(next_obs)))[:, 0]
    pl.DataFrame({"q": values, "error": values - reward - GAMMA * next_values}).write_parquet(OUT)


def numpy_estimate(logs: str, policy: str, estimator: str) -> None:
    """The direct, importance and doubly robust estimates of episodes of 1,000 steps, with 200 resamples."""
    obs, action, reward, logp = columns(logs, "obs", "action", "reward", "behavior_logp")
    q, chosen = network(estimator), np.tanh(network(policy)(obs))
    log_ratios = (-0.5 * ((action - chosen) / 0.1) ** 2).sum(1) - logp
    values, state_values, rewards, log_ratios = (
        part.reshape(-1, 1000) for part in (q(obs, action), q(obs, chosen), reward, log_ratios)
    )
    log_weights = log_ratios.cumsum(1)
    weights = np.exp(log_weights - log_weights.max(0))
    earlier = np.hstack([np.ones((len(weights), 1)), weights[:, :-1]])
    discounts = GAMMA ** np.arange(1000)
    counts = np.random.default_rng(0).multinomial(len(weights), np.full(len(weights), 1 / len(weights)), 200)

    def weighted(weights: Any, terms: Any) -> Any:
        return (counts @ (weights * terms)) / (counts @ weights + 1e-300) @ discounts

    direct = counts @ state_values[:, 0] / len(weights)
    robust = weighted(weights, rewards - values) + weighted(earlier, state_values)
    pl.DataFrame([direct, weighted(weights, rewards), robust]).write_parquet(OUT)


def gymnasium_steps(policy: str, steps: int) -> None:
    import gymnasium

    task, act = gymnasium.make("HalfCheetah-v4"), network(policy)
    obs = None
    for step in range(steps):
        if step % 1000 == 0:
            obs, _ = task.reset(seed=step)
        obs, *_ = task.step(np.tanh(act(np.asarray([obs], np.float32)))[0])
