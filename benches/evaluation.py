"""`trustbell evaluate` beside d3rlpy's FQE and SCOPE-RL's estimators, on the same logs.

    pip install -r tests/python/requirements.txt && pip install --no-deps -r tests/python/requirements-no-deps.txt
    python benches/evaluation.py --task CartPole-v1
    python benches/evaluation.py --given transitions.parquet a.safetensors=86.2 b.safetensors=71.0

It prints each one's mean absolute error as a share of the range of the true values, and its CPU seconds. Actions are
discrete, policies sample, and nobody is told the behaviour's probabilities. The peers have their default settings.
SCOPE-RL's `DM` is the direct method on d3rlpy's FQE, and each of its seconds include what it needs of that FQE and
of a cross-fitted model of the behaviour.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import d3rlpy
import numpy as np
import polars as pl
import structlog
import torch
from harness import ROOT, build, cpu_seconds, print_table
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file
from scipy.special import softmax
from scope_rl.ope import discrete
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

Array = NDArray[Any]
# From a batch of observations to each one's chances of the actions.
Policy = Callable[[Array], Array]

TASKS = ["CartPole-v1", "Acrobot-v1", "ICU-Sepsis"]
# The numbers of the policies that act in each kind of logs.
BEHAVIORS = {"medium": [4], "mixed": [1, 3, 5, 7]}
TRUE_EPISODES = 2000
FOLDS = 4
# Each estimator, with what it needs.
ESTIMATORS = {
    "DM": (discrete.DirectMethod, ["FQE", "Q"]),
    "PDIS": (discrete.PerDecisionImportanceSampling, ["behaviour"]),
    "SNPDIS": (discrete.SelfNormalizedPDIS, ["behaviour"]),
    "DR": (discrete.DoublyRobust, ["FQE", "Q", "behaviour"]),
    "SNDR": (discrete.SelfNormalizedDR, ["FQE", "Q", "behaviour"]),
}


@dataclass
class Case:
    name: str
    # A transitions.parquet.
    logs: Path
    # By the policy's file.
    truths: dict[Path, float]


class Logs:
    def __init__(self, path: Path, is_tabular: bool) -> None:
        self.table = pl.read_parquet(path)
        self.obs = self.table["obs"].to_numpy()
        self.actions = self.table["action"].to_numpy().shape[1]
        self.action = self.table["action"].to_numpy().argmax(1)
        self.reward = self.table["reward"].to_numpy()
        self.step = self.table["step"].to_numpy()
        self.episode = np.cumsum(self.step == 0) - 1
        self.states = int(self.obs.max()) + 1 if is_tabular else 0

    def write_plainly(self, path: Path) -> None:
        """As a user would have them: numbered actions, and no probabilities."""
        table = self.table.select("episode", "step", "obs", "reward", "next_obs", "terminal", "truncated")
        if self.states:
            table = table.with_columns(pl.col("obs", "next_obs").arr.first().cast(int))
        table.with_columns(action=self.action).write_parquet(path)

    def features(self, rows: Array | slice) -> Array:
        """What a network sees."""
        return np.eye(self.states, dtype=np.uint8)[self.obs[rows, 0].astype(int)] if self.states else self.obs[rows]

    def padded(self, column: Array, filler: Any) -> Array:
        """SCOPE-RL takes episodes of one length."""
        length = self.step.max() + 1
        padded = np.full(((self.episode[-1] + 1) * length, *column.shape[1:]), filler)
        padded[self.episode * length + self.step] = column
        return padded


def read_policy(path: Path, logs: Logs) -> Policy:
    if path.suffix == ".csv":
        state, action, chance = pl.read_csv(path).get_columns()
        chances = np.zeros((max(logs.states, state.to_numpy().max() + 1), logs.actions))
        chances[state, action] = chance
        return lambda obs: chances[obs[:, 0].astype(int)]
    tensors = load_file(path)
    with safe_open(path, "numpy") as file:
        is_tanh = file.metadata()["activation"] == "tanh"

    def network(obs: Array) -> Array:
        units = (obs - tensors.get("obs_mean", 0)) / tensors.get("obs_std", 1)
        for layer in range(sum(name.endswith(".bias") for name in tensors)):
            if layer:
                units = np.tanh(units) if is_tanh else np.maximum(units, 0)
            units = units @ tensors[f"layers.{layer}.weight"].T + tensors[f"layers.{layer}.bias"]
        return softmax(units.astype(float), axis=1)

    return network


def behavior_chances(logs: Logs) -> Array:
    """Of each logged action, by a model of the other folds of episodes."""
    folds = list(GroupKFold(FOLDS).split(logs.obs, groups=logs.episode))
    if not logs.states:
        model = make_pipeline(StandardScaler(), MLPClassifier([64], batch_size=256, n_iter_no_change=3, random_state=0))
        chances = cross_val_predict(model, logs.obs, logs.action, cv=folds, method="predict_proba")
        return chances[np.arange(len(chances)), logs.action]
    state = logs.obs[:, 0].astype(int)
    logged = np.zeros(len(state))
    for training, held_out in folds:
        counts = np.full((logs.states, logs.actions), 1 / logs.actions)
        np.add.at(counts, (state[training], logs.action[training]), 1)
        logged[held_out] = counts[state[held_out], logs.action[held_out]] / counts.sum(1)[state[held_out]]
    return logged


def fit_fqe(logs: Logs, policy: Policy, gamma: float, steps: int) -> Callable[[Array], Array]:
    """Gives Q of every action, at some rows."""
    terminal, truncated = (logs.table[name].to_numpy() for name in ("terminal", "truncated"))
    dataset = d3rlpy.dataset.MDPDataset(
        logs.features(slice(None)),
        logs.action,
        logs.reward,
        terminal,
        truncated & ~terminal,
        action_space=d3rlpy.ActionSpace.DISCRETE,
        action_size=logs.actions,
    )

    def draw(features: torch.Tensor) -> torch.Tensor:
        obs = features.argmax(1, keepdim=True) if logs.states else features
        # After a terminal the observation is blank, and may be a state that a table lacks.
        return torch.multinomial(torch.from_numpy(policy(obs.numpy())) + 1e-12, 1)[:, 0]

    # d3rlpy's FQE asks for the best next action. A draw in its place makes it value the policy that samples.
    target: Any = SimpleNamespace(impl=SimpleNamespace(predict_best_action=draw))
    d3rlpy.seed(0)
    fqe = d3rlpy.ope.DiscreteFQE(target, d3rlpy.ope.FQEConfig(gamma=gamma))
    quiet = d3rlpy.logging.NoopAdapterFactory()
    fqe.fit(dataset, n_steps=steps, n_steps_per_epoch=steps, logger_adapter=quiet, show_progress=False)
    implementation: Any = fqe.impl

    @torch.no_grad()
    def q(rows: Array) -> Array:
        parts = (torch.tensor(logs.features(part)).float() for part in np.array_split(rows, 1 + len(rows) // 4096))
        return np.vstack([implementation.modules.q_funcs[0](part).q_value for part in parts]).astype(float)

    return q


@contextmanager
def timed(seconds: dict[str, float], name: str) -> Iterator[None]:
    before = cpu_seconds()
    yield
    seconds[name] += cpu_seconds() - before


def peers(logs: Logs, files: list[Path], gamma: float, fqe_steps: int) -> Iterator[tuple[str, list[float], float]]:
    """Each one's name, values and seconds."""
    seconds: dict[str, float] = defaultdict(float)
    values = defaultdict(list)
    with timed(seconds, "behaviour"):
        pscore = logs.padded(behavior_chances(logs), 1.0)
    for file in files:
        policy = read_policy(file, logs)
        chances = policy(logs.obs)
        starts = np.flatnonzero(logs.step == 0)
        with timed(seconds, "FQE"):
            q = fit_fqe(logs, policy, gamma, fqe_steps)
            values["FQE"].append((q(starts) * chances[starts]).sum(1).mean())
        with timed(seconds, "Q"):
            predictions = logs.padded(q(np.arange(len(chances))), 0.0)
        inputs = {
            "step_per_trajectory": int(logs.step.max()) + 1,
            "action": logs.padded(logs.action, 0),
            "reward": logs.padded(logs.reward, 0.0),
            "pscore": pscore,
            "evaluation_policy_action_dist": logs.padded(chances, np.eye(logs.actions)[0]),
            "state_action_value_prediction": predictions,
            "gamma": gamma,
        }
        for name, (estimator, _) in ESTIMATORS.items():
            with timed(seconds, name):
                values[name].append(estimator().estimate_policy_value(**inputs))
    yield "d3rlpy FQE", values["FQE"], seconds["FQE"]
    for name, (_, needs) in ESTIMATORS.items():
        yield f"SCOPE-RL {name}", values[name], sum(seconds[part] for part in [name, *needs])


def call(program: str, folder: Path, *arguments: object) -> str:
    return subprocess.run(
        [program, *map(str, arguments)], cwd=folder, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def compare(case: Case, options: argparse.Namespace, folder: Path) -> None:
    files = list(case.truths)
    logs = Logs(case.logs, is_tabular=files[0].suffix == ".csv")
    logs.write_plainly(folder / "plain.parquet")
    flags = ["--gamma", options.gamma, "--horizon", options.horizon, "--effort", options.effort]
    flags += ["--actions", "sample", "--json", "--cache", "evaluation"]
    seconds: dict[str, float] = defaultdict(float)
    with timed(seconds, "ours"):
        answer = json.loads(call(options.program, folder, "evaluate", "plain.parquet", *files, *flags))
    ours = {policy["name"]: policy["value"] for policy in answer["policies"]}
    results = [("trustbell evaluate", [ours[file.stem] for file in files], seconds["ours"])]
    results += peers(logs, files, options.gamma, options.fqe_steps)

    truths = np.array(list(case.truths.values()))
    rows = []
    for name, values, spent in results:
        error = np.abs(np.array(values, float) - truths).mean() / np.ptp(truths)
        rows.append([name, f"{error:.3g}", f"{spent:.1f}"])
    print_table([case.name, "error", "CPU seconds"], rows)


def shipped(task: str, kind: str, options: argparse.Namespace, folder: Path) -> Case:
    """Collects logs by the task's nine policies, and finds the true values of as many as are asked for."""
    manifest: dict[str, Any] = {}
    loading = {"path": "$target.file", "actions": "sample"}
    if task == "ICU-Sepsis":
        subprocess.run([sys.executable, ROOT / "pipelines/policies/sepsis.py", folder], check=True)
        files = [folder / f"{number}.csv" for number in range(9)]
        manifest["include"] = "task.yaml"
        loading["task"] = "sepsis"
    else:
        files = [ROOT / f"pipelines/policies/{task}/{number}.safetensors" for number in range(8)]
        files.append(ROOT / f"pipelines/policies/{task}.safetensors")

    def policies(numbers: list[int]) -> dict[str, Any]:
        return {"stage": "policy", "where": {"target": [f"p{number}" for number in numbers]}}

    chosen = np.linspace(0, 8, options.policies).round().astype(int).tolist()
    transitions = options.rows // len(BEHAVIORS[kind])
    manifest["axes"] = {"target": [{"name": f"p{number}", "file": str(file)} for number, file in enumerate(files)]}
    manifest["stages"] = {
        "policy": {"load_policy": loading},
        "parts": {"collect": {"policy": policies(BEHAVIORS[kind]), "transitions": transitions}},
        "logs": {"merge": {"datasets": "parts", "over": "target"}},
        "truth": {"returns": {"policy": policies(chosen), "episodes": TRUE_EPISODES, "gamma": options.gamma}},
    }
    if len(BEHAVIORS[kind]) == 1:
        manifest["stages"]["logs"] = manifest["stages"].pop("parts")
    (folder / "case.yaml").write_text(json.dumps(manifest))
    call(options.program, folder, "run", "case.yaml", "--cache", "cache")
    call(options.program, folder, "export", "case.yaml", "logs", "-o", "logs.parquet", "--cache", "cache")

    truths = {}
    for number in chosen:
        view = folder / f"cache/views/case/truth/target=p{number}"
        if task == "ICU-Sepsis":
            truths[files[number]] = pl.read_parquet(view / "exact.parquet")["value"][-1]
        else:
            truths[files[number]] = pl.read_parquet(view / "returns.parquet")["discounted_return"].to_numpy().mean()
    return Case(f"{task}, {kind}", folder / "logs.parquet", truths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--task", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--logs", nargs="+", choices=list(BEHAVIORS), default=["mixed"])
    parser.add_argument("--given", nargs="+", metavar="LOGS POLICY=VALUE", help="Your own case, in place of the tasks.")
    parser.add_argument("--policies", type=int, choices=range(2, 10), default=9, help="From the worst to the best.")
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--fqe-steps", type=int, default=10_000, help="For each policy. SCOPE-RL's default is 10,000.")
    parser.add_argument("--gamma", type=float, default=0.99)
    parser.add_argument("--horizon", default="500", help="For `evaluate`. All three tasks have this time limit.")
    parser.add_argument("--effort", choices=["quick", "standard", "thorough"], default="standard")
    parser.add_argument("--program", help="A built trustbell. By default, the checkout is built.")
    options = parser.parse_args()
    options.program = str(Path(options.program or build("--bin", "trustbell")).resolve())
    torch.set_num_threads(1)
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())

    if options.given:
        pairs = (given.rsplit("=", 1) for given in options.given[1:])
        case = Case(options.given[0], Path(options.given[0]), {Path(file).resolve(): float(it) for file, it in pairs})
        with tempfile.TemporaryDirectory() as folder:
            compare(case, options, Path(folder))
        return
    for task in options.task:
        for kind in options.logs:
            with tempfile.TemporaryDirectory() as folder:
                compare(shipped(task, kind, options, Path(folder)), options, Path(folder))


if __name__ == "__main__":
    main()
