"""Networks and policies in NumPy, from the description in docs/files.md."""

import numpy as np
from safetensors import safe_open
from safetensors.numpy import load_file


def perceptron(tensors, x, prefix="", activation="relu"):
    index = 0
    while f"{prefix}layers.{index}.weight" in tensors:
        if index > 0:
            x = np.maximum(x, 0) if activation == "relu" else np.tanh(x)
        x = x @ tensors[f"{prefix}layers.{index}.weight"].T.astype(float) + tensors[f"{prefix}layers.{index}.bias"]
        index += 1
    return x


def load_policy(path, bound=1.0):
    tensors = load_file(path)
    with safe_open(path, "np") as file:
        metadata = file.metadata()

    def policy(obs):
        if "obs_mean" in tensors:
            clip = float(metadata.get("obs_clip", "inf"))
            obs = np.clip((obs - tensors["obs_mean"]) / tensors["obs_std"], -clip, clip)
        output = perceptron(tensors, obs, activation=metadata["activation"])
        return bound * np.tanh(output) if metadata["output"] == "tanh" else np.clip(output, -bound, bound)

    return policy
