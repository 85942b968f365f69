"""Logs whose flags, rows or units need a second look, as the libraries that users have write them."""

import os
import warnings
from unittest import mock

import gymnasium
import h5py
import makers
import numpy as np
import pandas
import pytest
from safetensors.numpy import save_file
from test_datasets import assert_loads_as, loading, without_the_cut_rows


def policy(study, obs, action, **metadata):
    """One that always acts 0. Without a task, its bounds are 2."""
    tensors = {"layers.0.weight": np.zeros((action, obs), "f4"), "layers.0.bias": np.zeros(action, "f4")}
    save_file(tensors, study.folder / "policy.safetensors", {"activation": "relu", "output": "clip", **metadata})
    return {"load_policy": {"path": "policy.safetensors", **({} if metadata else {"max_action": 2})}}


def training(study, target, path, **options):
    q = {"algorithm": "fqe", "policy": "policy", "dataset": "data", "steps": 1, "hidden": [4]}
    return study.write({"policy": target, "data": {"load_dataset": {"path": str(path), **options}}, "q": {"train": q}})


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_vector_environments(study, mode):
    def make():
        return gymnasium.make("Hopper-v5", max_episode_steps=20)

    envs = gymnasium.vector.SyncVectorEnv([make] * 3, autoreset_mode=mode)
    envs.action_space.seed(0)
    obs, _ = envs.reset(seed=0)
    rows, is_resetting = [], np.zeros(3, bool)
    for _ in range(300):
        action = envs.action_space.sample()
        next_obs, reward, terminal, truncated, _ = envs.step(action)
        is_real = ~is_resetting if mode == "NextStep" else terminal | ~truncated
        rows += zip(obs, action, reward, next_obs, terminal, truncated, is_real, strict=True)
        obs, is_resetting = next_obs, terminal | truncated
    log = pandas.DataFrame(rows, columns=["obs", "action", "reward", "next_obs", "terminal", "truncated", "is_real"])
    log.drop(columns="is_real").to_parquet(study.folder / "logs")
    loading(study, "logs", env="Hopper-v5").run()
    loaded = study.table("data")
    if mode == "SameStep":
        # Nothing shows that a cut in an environment's very last row had a reset behind it.
        log.loc[len(log) - 3 :, "is_real"] = True
    assert sorted(loaded.reward) == sorted(log.reward[log.is_real])
    # Hopper starts within 0.005 of its pose, at rest.
    at_rest = np.abs(np.stack(loaded.obs)[:, 1:]).max(axis=1) <= 0.005
    assert ((loaded.step == 0) == at_rest).all() and at_rest.sum() > 40


def test_a_task_that_cannot_end_has_no_terminals(study):
    steps = makers.random_steps(episodes=4, env="Reacher-v5", limit=50)
    steps.assign(terminal=steps.truncated).drop(columns="truncated").to_parquet(study.folder / "logs")
    assert "4 terminals are really the time limit" in assert_loads_as(steps, study, "logs", env="Reacher-v5")
    target = policy(study, 10, 2, env="Reacher-v5")
    assert "`env: Reacher-v5`" in training(study, target, "logs").refusal()
    training(study, target, "logs", terminals="as_logged").run()
    makers.d3rlpy_dataset(study.folder / "logs.h5", steps.assign(terminal=steps.truncated, truncated=False))
    assert_loads_as(without_the_cut_rows(steps), study, "logs.h5", env="Reacher-v5")


def test_an_unfilled_buffer(study):
    steps = makers.random_steps()
    names = {"obs": "obs", "action": "act", "reward": "rew", "next_obs": "obs_next"}
    names |= {"terminal": "terminated", "truncated": "truncated"}
    with h5py.File(study.folder / "buffer.hdf5", "w") as file:
        for own, name in names.items():
            values = np.stack(steps[own])
            file.create_dataset(f"_meta/{name}", (2000, *values.shape[1:]), values.dtype)[: len(steps)] = values
    columns = {own: f"_meta/{name}" for own, name in names.items()}
    assert f"{2000 - len(steps)} rows of zeros" in assert_loads_as(steps, study, "buffer.hdf5", columns=columns)


def test_a_dump_of_old_d3rlpy_holds_each_reward_one_row_late(study):
    steps = makers.random_steps()
    episodes = [rows for _, rows in steps.groupby("episode")]

    def dump(first_reward):
        with h5py.File(study.folder / "old.h5", "w") as file:
            file["observations"] = [obs for rows in episodes for obs in [*rows.obs, rows.next_obs.iloc[-1]]]
            file["actions"] = [action for rows in episodes for action in [*rows.action, np.ones(3)]]
            file["rewards"] = [reward for rows in episodes for reward in [first_reward, *rows.reward]]
            file["terminals"] = [flag for rows in episodes for flag in [False, *rows.terminal]]
            file["episode_terminals"] = [flag for rows in episodes for flag in [False] * len(rows) + [True]]
            file["discrete_action"] = False

    dump(first_reward=0.0)
    assert_loads_as(steps, study, "old.h5")
    dump(first_reward=1.0)
    assert "`late: rewards`" in loading(study, "old.h5").refusal()
    assert_loads_as(steps, study, "old.h5", late="rewards")


def save_actions(study, actions, obs_width=1):
    rows = len(actions)
    obs = np.random.default_rng(0).normal(size=(rows, obs_width))
    columns = {"reward": np.ones(rows), "terminal": np.ones(rows), "behavior_logp": np.zeros(rows)}
    np.savez(study.folder / "logs.npz", obs=obs, next_obs=obs, action=actions, **columns)


def test_actions_in_other_units_than_the_policys(study):
    target, random = policy(study, 1, 1), np.random.default_rng(0)
    actions = random.normal(1, 1, 1000).clip(-2, 2)
    save_actions(study, actions / 2)
    assert "`rescale_actions: {scale: 2}`" in training(study, target, "logs.npz").refusal()
    training(study, target, "logs.npz", rescale_actions={"scale": 1}).run()
    training(study, target, "logs.npz", rescale_actions={"scale": 2}).run()
    loaded = study.table("data")
    np.testing.assert_allclose(np.concatenate(loaded.action), actions, rtol=1e-6)
    np.testing.assert_allclose(loaded.behavior_logp, -np.log(2))
    for wrong in (actions * 2, actions * 100):
        save_actions(study, wrong)
        assert "are they in other units?" in training(study, target, "logs.npz").refusal()
    small, bang_bang, unclipped = random.normal(0, 0.2, 1000), random.choice([-1, 1], 1000), random.normal(0, 3, 1000)
    for right in (actions, small, bang_bang, np.ones(1000), unclipped):
        save_actions(study, right)
        training(study, target, "logs.npz", actions="continuous").run()


def test_actions_in_other_units_than_the_tasks(study):
    save_actions(study, np.random.default_rng(0).uniform(-1, 1, 1000), obs_width=4)
    assert "`rescale_actions: {scale: 3}`" in loading(study, "logs.npz", env="InvertedPendulum-v5").refusal()


@pytest.mark.parametrize("change", ["healthy_reward", "ClipReward", "RecordEpisodeStatistics"])
def test_a_task_with_options_or_wrappers_is_another_task(study, change):
    import minari

    env = gymnasium.make("Hopper-v5", **({"healthy_reward": 5.0} if change == "healthy_reward" else {}))
    if change != "healthy_reward":
        env = getattr(gymnasium.wrappers, change)(env, *([0, 1] if change == "ClipReward" else []))
    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(study.folder)), warnings.catch_warnings(action="ignore"):
        collector = minari.DataCollector(env)
        collector.reset(seed=0)
        for _ in range(5):
            collector.step(np.zeros(3, "f4"))
        collector.create_dataset("changed-v0")
    target = policy(study, 11, 3, env="Hopper-v5")
    if change == "RecordEpisodeStatistics":
        training(study, target, "changed-v0").run()
        return
    assert f"Hopper-v5 with {change}" in training(study, target, "changed-v0").refusal()
    assert f"Hopper-v5 with {change}" in loading(study, "changed-v0", env="Hopper-v5").refusal()
    training(study, target, "changed-v0", same_as_plain_task=True).run()
    training(study, policy(study, 11, 3), "changed-v0").run()
