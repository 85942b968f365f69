"""Trains the shipped policies for a classic control task with PPO, from poor to expert when sampled.

    python pipelines/policies/classic.py TASK [--every-round FOLDER]

They are snapshots of one run. `--every-round` writes them all, to choose others from.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

ENVS = 8


@dataclass
class Recipe:
    steps_per_round: int
    learning_rate: float
    gamma: float
    # The rounds of training after which the nine policies are taken.
    kept: list[int]


RECIPES = {
    "CartPole-v1": Recipe(1024, 5e-4, 0.98, [1, 3, 4, 6, 7, 8, 10, 15, 42]),
    "Acrobot-v1": Recipe(2048, 1e-3, 0.99, [2, 4, 7, 9, 13, 16, 22, 27, 41]),
    "Pendulum-v1": Recipe(4096, 2e-3, 0.9, [1, 7, 9, 10, 11, 12, 13, 15, 44]),
}


def save(model: PPO, task: str, path: Path) -> None:
    hidden = [layer for layer in model.policy.mlp_extractor.policy_net if isinstance(layer, torch.nn.Linear)]
    tensors = torch.nn.ModuleList([*hidden, model.policy.action_net]).state_dict(prefix="layers.")
    metadata = {"env": task, "activation": "tanh", "output": "logits", "actions": "sample"}
    if hasattr(model.policy, "log_std"):
        tensors["log_std"] = model.policy.log_std.detach()
        metadata["output"] = "clip"
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file(tensors, path, metadata)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("task", choices=RECIPES)
    parser.add_argument("--every-round", type=Path, metavar="FOLDER")
    arguments = parser.parse_args()
    task = arguments.task
    recipe = RECIPES[task]
    here = Path(__file__).parent
    paths = [here / task / f"{number}.safetensors" for number in range(8)] + [here / f"{task}.safetensors"]

    torch.set_num_threads(1)
    model = PPO(
        "MlpPolicy",
        make_vec_env(task, ENVS, seed=0),
        n_steps=recipe.steps_per_round // ENVS,
        batch_size=256,
        learning_rate=recipe.learning_rate,
        gamma=recipe.gamma,
        policy_kwargs={"net_arch": [32, 32]},
        seed=0,
        device="cpu",
    )
    for done in range(1, recipe.kept[-1] + 1):
        model.learn(recipe.steps_per_round, reset_num_timesteps=False)
        if arguments.every_round:
            save(model, task, arguments.every_round / task / f"{done}.safetensors")
        elif done in recipe.kept:
            save(model, task, paths[recipe.kept.index(done)])


if __name__ == "__main__":
    main()
