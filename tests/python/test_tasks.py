"""Classic control and tabular tasks, against Gymnasium and NumPy's solutions."""

import subprocess
import sys

import gymnasium
import numpy as np
import pandas
import pytest
from conftest import ROOT
from safetensors.numpy import load_file


def solved(transitions, rewards, policy, gamma):
    """V of each state, for rewards by state and action."""
    chain = np.einsum("sa,san->sn", policy, transitions)
    return np.linalg.solve(np.eye(len(chain)) - gamma * chain, (policy * rewards).sum(axis=1))


def write_policy(study, policy):
    rows = [(state, action, policy[state, action]) for state, action in np.argwhere(policy > 0)]
    pandas.DataFrame(rows, columns=["state", "action", "probability"]).to_csv(study.folder / "policy.csv", index=False)


def tabular_stages(task, gamma):
    return {
        "task": {"task": task},
        "policy": {"load_policy": {"path": "policy.csv", "task": "task", "actions": "sample"}},
        "data": {"collect": {"policy": "policy", "noise": 0.5, "transitions": 200}},
        "truth": {"oracle": {"policy": "policy", "dataset": "data", "gamma": gamma}},
        "value": {"returns": {"policy": "policy", "gamma": gamma, "horizon": 2000}},
    }


def assert_solved(study, transitions, rewards, policy, start, gamma):
    values = solved(transitions, rewards, policy, gamma)
    q = rewards + gamma * transitions @ values
    data = study.table("data")
    expected = q[np.concatenate(data.obs).astype(int), np.vstack(data.action).argmax(axis=1)]
    np.testing.assert_allclose(study.table("truth").q_true, expected, atol=1e-6)
    summary = pandas.read_parquet(study.view / "value/summary.parquet")
    assert summary.discounted_mean[0] == pytest.approx(start @ values, abs=1e-6)


@pytest.mark.parametrize("layout", ["state first", "action first", "terminal states"])
def test_arrays_give_exact_values(study, layout):
    random = np.random.default_rng(0)
    transitions = random.dirichlet(np.ones(12), (12, 3))
    rewards = random.normal(size=(12, 3, 12))
    policy = random.dirichlet(np.ones(3), 12)
    start = np.append(random.dirichlet(np.ones(11)), 0)
    expected_rewards = (transitions * rewards).sum(axis=2)
    arrays = {"transitions": transitions, "rewards": rewards, "start": start}
    if layout == "action first":
        arrays = {"P": transitions.swapaxes(0, 1), "R": expected_rewards, "start": start}
    if layout == "terminal states":
        arrays["terminal"] = np.arange(12) == 11
        policy[11] = 0
    np.savez(study.folder / "mdp.npz", **arrays)
    write_policy(study, policy)
    gamma = 1 if layout == "terminal states" else 0.9
    study.write(tabular_stages({"path": "mdp.npz"}, gamma)).run()
    assert_solved(study, transitions, expected_rewards, policy, start, gamma)


@pytest.mark.parametrize("marks_terminals", [True, False])
def test_frozen_lake_as_a_table_gives_exact_values(study, marks_terminals):
    lake = gymnasium.make("FrozenLake-v1").unwrapped
    rows = [(state, action, *step) for state in lake.P for action in lake.P[state] for step in lake.P[state][action]]
    table = pandas.DataFrame(rows, columns=["state", "action", "prob", "next_state", "reward", "done"])
    table.drop(columns=[] if marks_terminals else "done").to_parquet(study.folder / "lake.parquet")
    policy = np.random.default_rng(0).dirichlet(np.ones(4), 16)
    write_policy(study, policy)
    study.write(tabular_stages({"path": "lake.parquet", "start": 0}, 0.95)).run()

    transitions = np.zeros((16, 4, 16))
    rewards = np.zeros((16, 4))
    for state, action, chance, following, reward, done in rows:
        transitions[state, action, following] += chance * (not done)
        rewards[state, action] += chance * reward
    assert_solved(study, transitions, rewards, policy, lake.initial_state_distrib, 0.95)
    data = study.table("data")
    assert list(data.terminal) == list(np.isin(np.concatenate(data.next_obs), [5, 7, 11, 12, 15]))


def test_unusual_arrays_are_listed(study):
    np.savez(study.folder / "mdp.npz", moves=np.ones((1, 1, 1)), pay=np.ones(1))
    task = {"path": "mdp.npz", "start": 0}
    assert (
        "its arrays are `moves`, `pay`: add `arrays: {transitions: NAME}`"
        in study.write({"t": {"task": task}}).refusal()
    )
    task["arrays"] = {"transitions": "moves", "rewards": "pay"}
    assert "`pay` has the shape [1]" in study.write({"t": {"task": task}}).refusal()


def test_icu_sepsis_has_its_published_values(study):
    subprocess.run([sys.executable, ROOT / "pipelines/policies/sepsis.py", study.folder], check=True)
    stages = {
        "policy": {"load_policy": {"path": "${number}.csv", "task": "sepsis", "actions": "sample"}},
        "value": {"returns": {"policy": "policy", "gamma": 1}},
    }
    printed = study.write(stages, include="task.yaml", axes={"number": [3, 4, 8]}).run()
    assert "`713`, `714`, `715`" in " ".join(printed.split())
    uniform, clinicians, best = study.table("value", "--file", "summary").sort_values("number").return_mean
    assert clinicians == pytest.approx(0.7818, abs=5e-5)
    assert (round(uniform, 2), round(best, 2)) == (0.78, 0.88)


def outputs(weights, obs):
    for layer in range(3):
        obs = weights[f"layers.{layer}.weight"] @ (np.tanh(obs) if layer else obs) + weights[f"layers.{layer}.bias"]
    return obs


@pytest.mark.parametrize("task", ["CartPole-v1", "Acrobot-v1", "Pendulum-v1"])
def test_true_values_of_imported_logs_are_gymnasiums(study, task):
    path = ROOT / f"pipelines/policies/{task}/3.safetensors"
    weights = load_file(path)
    env = gymnasium.make(task)
    is_discrete = isinstance(env.action_space, gymnasium.spaces.Discrete)
    rows = []
    for episode in range(2):
        obs, _ = env.reset(seed=episode)
        is_over = False
        while not is_over:
            action = outputs(weights, obs).argmax() if is_discrete else outputs(weights, obs).clip(-2, 2)
            next_obs, reward, terminal, truncated, _ = env.step(action)
            rows.append((episode, obs, action, reward, next_obs, terminal, truncated))
            obs = next_obs
            is_over = terminal or truncated
    logs = pandas.DataFrame(rows, columns=["episode", "obs", "action", "reward", "next_obs", "terminal", "truncated"])
    logs.to_parquet(study.folder / "logs.parquet")
    stages = {
        "policy": {"load_policy": {"path": str(path), "actions": "mode"}},
        "data": {"load_dataset": {"path": "logs.parquet", "env": task}},
        "truth": {"oracle": {"policy": "policy", "dataset": "data", "gamma": 1, "horizon": 5}},
    }
    study.write(stages).run()
    rewards = logs.groupby("episode").reward
    ends_in_terminal = logs.groupby("episode").terminal.transform("any")
    later = [rewards.shift(-steps) for steps in range(5)]
    expected = sum(reward.mask(reward.isna() & ends_in_terminal, 0) for reward in later).dropna()
    np.testing.assert_allclose(study.table("truth").q_true[expected.index], expected, atol=1e-3)

    logs.assign(reward=logs.reward - 1).to_parquet(study.folder / "logs.parquet")
    assert f"logged steps are not steps of {task}" in study.refusal()
