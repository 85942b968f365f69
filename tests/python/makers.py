"""Policies and datasets, written by the libraries that users write them with."""

import os
import pickle
import warnings
from unittest import mock

import gymnasium
import h5py
import numpy as np
import pandas
import sb3_contrib
import stable_baselines3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

OBS, ACTION = 11, 3


def baselines(folder, algorithm, env="Hopper-v5", normalized=False, **options):
    """Saves a model with lively weights, and returns how it acts."""
    vector = DummyVecEnv([lambda: gymnasium.make(env)])
    vector = VecNormalize(vector, clip_obs=2.0) if normalized else vector
    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    is_on_policy = algorithm in ("PPO", "A2C", "TRPO", "RecurrentPPO")
    options = {"policy": "MlpPolicy", **({"n_steps": 128} if is_on_policy else {"buffer_size": 200}), **options}
    options["policy_kwargs"] = {"net_arch": [24, 16], **options.get("policy_kwargs", {})}
    model = kind(env=vector, seed=0, device="cpu", **options).learn(50)
    with torch.no_grad():
        for name, weights in model.policy.named_parameters():
            if "log_std" not in name:
                weights += 0.3 * torch.randn_like(weights)
    model.save(folder / "model.zip")
    if normalized:
        vector.save(folder / "vecnormalize.pkl")
    return lambda obs: model.predict(vector.normalize_obs(obs) if normalized else obs, deterministic=True)[0]


def actor(*names, obs=OBS, action=ACTION):
    """Three linear layers under these names."""
    torch.manual_seed(0)
    widths = [(obs, 24), (24, 16), (16, action)]
    return torch.nn.ModuleDict({name: torch.nn.Linear(*pair) for name, pair in zip(names, widths, strict=True)})


def act(layers, obs, activation=torch.relu):
    first, second, last = layers.values()
    return torch.tanh(last(activation(second(activation(first(torch.tensor(obs))))))).detach().numpy()


def d4rl_policy(path, layers):
    arrays = {name.replace(".", "/"): tensor.numpy() for name, tensor in layers.state_dict().items()}
    arrays |= {"last_fc_log_std/weight": arrays["last_fc/weight"], "last_fc_log_std/bias": arrays["last_fc/bias"]}
    arrays |= {"nonlinearity": "relu", "output_distribution": "tanh_gaussian"}
    if path.suffix == ".pkl":
        path.write_bytes(pickle.dumps(arrays, protocol=int(path.stem[-1])))
        return
    with h5py.File(path, "w") as file:
        for name, value in arrays.items():
            file[f"metadata/policy/{name}"] = value


def random_steps(episodes=24, env="Hopper-v5", limit=20):
    """A row per step. Some episodes fall, and some are cut."""
    env, rows = gymnasium.make(env, max_episode_steps=limit), []
    env.action_space.seed(0)
    for episode in range(episodes):
        obs, _ = env.reset(seed=episode)
        for step in range(limit):
            state = {"qpos": env.unwrapped.data.qpos.copy(), "qvel": env.unwrapped.data.qvel.copy()}
            action = env.action_space.sample()
            next_obs, reward, terminal, truncated, _ = env.step(action)
            flags = {"terminal": terminal, "truncated": truncated and not terminal}
            row = {"episode": episode, "step": step, "obs": obs, "action": action, "reward": reward}
            rows.append({**row, "next_obs": next_obs, **flags, **state})
            obs = next_obs
            if terminal:
                break
    return pandas.DataFrame(rows)


def widened(steps):
    """With `obs_0`, `obs_1`, … in place of lists."""
    parts = [
        pandas.DataFrame(np.stack(steps[name])).add_prefix(f"{name}_") if steps[name].dtype == object else steps[name]
        for name in steps
    ]
    return pandas.concat(parts, axis=1)


def minari_dataset(folder, steps, data_format):
    import minari
    from minari.data_collector import EpisodeBuffer

    episodes = [
        EpisodeBuffer(
            observations=np.stack([*rows.obs, rows.next_obs.iloc[-1]]),
            actions=np.stack(rows.action),
            rewards=list(rows.reward),
            terminations=list(rows.terminal),
            truncations=list(rows.truncated),
        )
        for _, rows in steps.groupby("episode")
    ]
    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(folder)), warnings.catch_warnings(action="ignore"):
        minari.create_dataset_from_buffers(f"{data_format}-v0", episodes, env="Hopper-v5", data_format=data_format)
    return folder / f"{data_format}-v0"


def d4rl_dataset(path, steps, without=()):
    names = {"obs": "observations", "action": "actions", "reward": "rewards", "terminal": "terminals"}
    names |= {"truncated": "timeouts", "next_obs": "next_observations", "qpos": "infos/qpos", "qvel": "infos/qvel"}
    with h5py.File(path, "w") as file:
        for own, name in names.items():
            if name not in without:
                file.create_dataset(name, data=np.stack(steps[own]), compression="gzip")
        file["metadata/algorithm"] = np.bytes_("SAC")
    return path


def d3rlpy_dataset(path, steps):
    import d3rlpy

    columns = (np.stack(steps[name]).astype("f4") for name in ("obs", "action", "reward", "terminal", "truncated"))
    dataset = d3rlpy.dataset.MDPDataset(*columns)
    with open(path, "w+b") as file:
        dataset.dump(file)
    return dataset
