"""d3rlpy's FQE: `fqe.py fit TRANSITIONS OUT`, and then `fqe.py predict TRANSITIONS OUT WEIGHTS`."""

import sys

import d3rlpy
import numpy as np
import pandas
import torch

command, path, out, *weights = sys.argv[1:]
data = pandas.read_parquet(path)
obs, action, next_obs, next_action = (np.stack(data[name]) for name in ("obs", "action", "next_obs", "next_action"))


class Target:
    """d3rlpy asks a policy for its next actions. The dataset has them already."""

    def __init__(self) -> None:
        self.impl = self
        self.actions = {state.tobytes(): answer for state, answer in zip(next_obs, next_action, strict=True)}

    def predict_best_action(self, states: torch.Tensor) -> torch.Tensor:
        # After a terminal, d3rlpy asks about a state of zeros and ignores the answer.
        return torch.tensor(np.stack([self.actions.get(state.tobytes(), next_action[0]) for state in states.numpy()]))


def episode(row: int) -> d3rlpy.dataset.Episode:
    """One transition. d3rlpy finds the next observation in a second step, which a terminal does not have."""
    is_terminal = bool(data.terminal[row])
    steps = 1 if is_terminal else 2
    observations, actions = np.stack([obs[row], next_obs[row]]), np.stack([action[row], next_action[row]])
    rewards = np.array([[data.reward[row]], [0]], np.float32)
    return d3rlpy.dataset.Episode(observations[:steps], actions[:steps], rewards[:steps], is_terminal)


d3rlpy.seed(0)
encoder = d3rlpy.models.VectorEncoderFactory([64, 64])
config = d3rlpy.ope.FQEConfig(learning_rate=3e-3, batch_size=256, target_update_interval=10, encoder_factory=encoder)
fqe = d3rlpy.ope.FQE(Target(), config)

if command == "fit":
    buffer = d3rlpy.dataset.create_infinite_replay_buffer([episode(row) for row in range(len(data))])
    fqe.fit(buffer, 3000, 3000, logger_adapter=d3rlpy.logging.NoopAdapterFactory(), show_progress=False)
    fqe.save_model(f"{out}/weights.pt")
else:
    fqe.create_impl(obs.shape[1:], action.shape[1])
    fqe.load_model(*weights)
    q, next_q = fqe.predict_value(obs, action), fqe.predict_value(next_obs, next_action)
    pandas.DataFrame({"row": data.index, "q": q, "next_q": next_q}).to_parquet(f"{out}/q.parquet")
