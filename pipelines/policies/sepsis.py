"""Writes ICU-Sepsis, from its installed package, and nine policies for it.

    pip install --no-deps icu-sepsis
    python pipelines/policies/sepsis.py [FOLDER]

The folder, pipelines/icu-sepsis by default, gets the package's dynamics.npz, a task.yaml to include,
and the tables 0.csv to 8.csv, from the worst policy to the best. 4.csv is the clinicians'.
"""

import argparse
import shutil
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

TASK = """\
stages:
  sepsis:
    task:
      path: dynamics.npz
      arrays: {transitions: tx_mat, rewards: r_mat, start: d_0}
      time_limit: 500
"""


def optimal_policy(transitions: Array, rewards: Array) -> Array:
    """By policy iteration. The discount only keeps the equations of the absorbing state solvable."""
    gamma = 1 - 1e-9
    states = np.arange(len(rewards))
    actions = np.zeros(len(rewards), int)
    while True:
        values = np.linalg.solve(np.eye(len(states)) - gamma * transitions[states, actions], rewards[states, actions])
        q = rewards + gamma * transitions @ values
        is_better = q.max(axis=1) > q[states, actions] + 1e-9
        if not is_better.any():
            return np.eye(rewards.shape[1])[actions]
        actions = np.where(is_better, q.argmax(axis=1), actions)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=Path(__file__).parents[1] / "icu-sepsis")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    source = distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz")
    arrays = np.load(shutil.copyfile(str(source), folder / "dynamics.npz"))
    (folder / "task.yaml").write_text(TASK)

    transitions = arrays["tx_mat"]
    rewards = (transitions * arrays["r_mat"]).sum(axis=2)
    clinicians = arrays["expert_policy"]
    best = optimal_policy(transitions, rewards)
    worst = optimal_policy(transitions, -rewards)
    uniform = np.full_like(clinicians, 1 / clinicians.shape[1])
    # Each policy follows another one with this chance at each step, and otherwise the clinicians.
    mixtures = [(worst, 1), (worst, 0.5), (worst, 0.25), (uniform, 1), (clinicians, 1)]
    mixtures += [(best, 0.25), (best, 0.5), (best, 0.75), (best, 1)]
    has_patient = clinicians.any(axis=1, keepdims=True)
    for number, (other, share) in enumerate(mixtures):
        chances = has_patient * (share * other + (1 - share) * clinicians)
        rows = [f"{state},{action},{chances[state, action]}\n" for state, action in np.argwhere(chances > 0)]
        (folder / f"{number}.csv").write_text("state,action,probability\n" + "".join(rows))


if __name__ == "__main__":
    main()
