"""Fits a small policy to the actions of another: imitate.py TRANSITIONS OUT UPDATES ACTION_BOUND."""

import sys

import numpy as np
import pandas
import torch
from safetensors.torch import save_file
from torch import nn

path, out, updates, bound = sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4])
torch.manual_seed(0)
data = pandas.read_parquet(path, columns=["next_obs", "next_action"])
obs = torch.tensor(np.vstack(data.next_obs))
actions = torch.tensor(np.vstack(data.next_action)) / bound
mean, std = obs.mean(0), obs.std(0) + 1e-3
inputs = (obs - mean) / std

layers = nn.ModuleList([nn.Linear(obs.shape[1], 64), nn.Linear(64, 64), nn.Linear(64, actions.shape[1])])
policy = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2], nn.Tanh())
optimizer = torch.optim.Adam(policy.parameters(), 3e-3)
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, updates)
for _ in range(updates):
    rows = torch.randint(len(inputs), (256,))
    optimizer.zero_grad()
    nn.functional.l1_loss(policy(inputs[rows]), actions[rows]).backward()
    optimizer.step()
    schedule.step()

tensors = layers.state_dict(prefix="layers.") | {"obs_mean": mean, "obs_std": std}
save_file(tensors, f"{out}/policy.safetensors", {"activation": "relu", "output": "tanh"})
