"""FQE with a target network that is copied now and then: fit.py TRANSITIONS OUT SEED."""

import copy
import sys

import numpy as np
import pandas
import torch
from safetensors.torch import save_file
from torch import nn

GAMMA, STEPS, BATCH = 0.99, 3000, 256

path, out, seed = sys.argv[1:]
torch.manual_seed(int(seed))
data = pandas.read_parquet(path)


def columns(*names: str) -> torch.Tensor:
    return torch.tensor(np.hstack([np.vstack(data[name]) for name in names]), dtype=torch.float32)


# trustbell adds next_action, because the stage has a policy among its inputs.
pairs, next_pairs = columns("obs", "action"), columns("next_obs", "next_action")
reward, discount = columns("reward"), GAMMA * (1 - columns("terminal"))

layers = nn.ModuleList([nn.Linear(pairs.shape[1], 64), nn.Linear(64, 64), nn.Linear(64, 1)])
q = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
target, optimizer = copy.deepcopy(q), torch.optim.Adam(q.parameters(), 3e-3)

for step in range(STEPS):
    rows = torch.randint(len(data), (BATCH,))
    with torch.no_grad():
        wanted = reward[rows] + discount[rows] * target(next_pairs[rows])
    optimizer.zero_grad()
    nn.functional.mse_loss(q(pairs[rows]), wanted).backward()
    optimizer.step()
    if step % 10 == 0:
        target.load_state_dict(q.state_dict())

save_file(layers.state_dict(prefix="layers."), f"{out}/q.safetensors")
