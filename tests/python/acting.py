"""Ways to see what an imported policy does."""

import numpy as np
import pandas

PENDULUM, CARTPOLE = "Pendulum-v1", "CartPole-v1"


def refusal(study, **load):
    return study.write({"policy": {"load_policy": load}}).refusal()


def collected(study, **load):
    """What the policy saw and did on some steps in its task."""
    stages = {
        "policy": {"load_policy": load},
        "data": {"collect": {"policy": "policy", "transitions": 200, "noise": 0}},
    }
    said, data = study.write(stages).run(), study.table("data")
    return np.stack(data.obs), np.stack(data.action), said


def write_logs(study, obs, actions, **columns):
    """Episodes of one step, each of which ends where it began. Returns the observations as they are stored."""
    is_array = isinstance(obs, np.ndarray)
    frame = pandas.DataFrame(obs.astype("f4")).add_prefix("obs_") if is_array else obs
    steps = {"action": np.resize(actions, len(frame)), "reward": 1.0, "terminal": 0, "truncated": 1, "step": 0}
    logs = pandas.concat([frame, frame.add_prefix("next_")], axis=1).assign(**steps, episode=frame.index, **columns)
    logs.to_csv(study.folder / "logs.csv", index=False)
    return frame.to_numpy()


def next_actions(study, logs=(), is_refused=False, **load):
    """The policy's action, or its chances, at each next observation of `logs.csv`, as a program is handed them."""
    copy = {"run": ["cp", "{data}", "{out}/rows.parquet"], "outputs": {"rows.parquet": "file"}}
    stages = {
        "data": {"load_dataset": {"path": "logs.csv", **dict(logs)}},
        "policy": {"load_policy": load},
        "copy": {"command": {**copy, "inputs": {"data": "data", "policy": "policy"}}},
    }
    if is_refused:
        return study.write(stages).refusal()
    study.write(stages).run()
    return np.stack(pandas.read_parquet(study.view / "copy/rows.parquet").next_action)
