"""ONNX models as PyTorch exports them, against the modules that they came from."""

import shutil

import numpy as np
import onnx
import pytest
import stable_baselines3
import torch
from acting import CARTPOLE, PENDULUM, collected, next_actions, refusal, write_logs
from torch import nn

pytestmark = pytest.mark.filterwarnings("ignore")


class Calling(nn.Module):
    def __init__(self, inner, call):
        super().__init__()
        self.inner, self.call = inner, call

    def forward(self, *obs):
        return self.call(self.inner, *obs)


def network(inputs, outputs, *last):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(inputs, 80), nn.LayerNorm(80), nn.GELU(), nn.Linear(80, outputs), *last).eval()


def export(study, module, *examples, dynamo=False, **options):
    torch.onnx.export(module, examples, study.folder / "model.onnx", dynamo=dynamo, verbose=False, **options)


def some_logs(study):
    return torch.tensor(write_logs(study, 3 * np.random.default_rng(0).normal(size=(300, 4)), [0, 1, 2]))


@pytest.mark.parametrize(
    ("example", "call"),
    [
        (torch.ones(1, 3), lambda inner, obs: inner(obs)),
        (torch.ones(5, 3), lambda inner, obs: inner(obs)),
        (torch.ones(3), lambda inner, obs: inner(obs)),
        (torch.ones(1, 3), lambda inner, obs: inner(obs.reshape(1, 3))),
        (torch.ones(1, 3), lambda inner, obs: inner(obs - obs.mean())),
    ],
    ids=["batch of 1", "batch of 5", "no batch", "only a batch of 1", "rows that would mix"],
)
def test_continuous_actions_in_any_batch(study, example, call):
    module = Calling(network(3, 1), call)
    export(study, module, example)
    obs = torch.tensor(write_logs(study, np.random.default_rng(0).normal(size=(50, 3)), np.linspace(-0.4, 0.4, 50)))
    expected = torch.cat([module(row[None]) for row in obs]).clamp(-0.4, 0.4).detach()
    np.testing.assert_allclose(next_actions(study, path="model.onnx", max_action=0.4), expected, atol=1e-5)


def test_weights_in_a_file_of_their_own_are_a_part_of_the_key(study):
    obs = some_logs(study)
    module = network(4, 3, nn.Softmax(1))
    export(study, module, obs[:1], dynamo=True, external_data=True)
    load = {"path": "model.onnx", "actions": "sample"}
    np.testing.assert_allclose(next_actions(study, **load), module(obs).detach(), atol=1e-5)
    weights = study.folder / "model.onnx.data"
    weights.write_bytes(bytes(weights.stat().st_size))
    assert np.ptp(next_actions(study, **load), axis=0).max() == 0
    weights.unlink()
    assert "`model.onnx.data`, which is not beside it" in refusal(study, **load)


def test_an_output_that_could_mean_several_things_is_asked_about(study):
    obs = some_logs(study)
    module = network(4, 3)
    export(study, module, obs[:1], input_names=["obs"], dynamic_axes={"obs": {0: "rows"}})
    assert "`output: logits`" in refusal(study, path="model.onnx")
    outputs = module(obs).detach()
    np.testing.assert_array_equal(next_actions(study, path="model.onnx", output="values").argmax(1), outputs.argmax(1))
    sampled = {"path": "model.onnx", "actions": "sample"}
    np.testing.assert_allclose(next_actions(study, output="logits", **sampled), outputs.softmax(1), atol=1e-5)
    assert "not probabilities" in next_actions(study, is_refused=True, output="probabilities", **sampled)
    export(study, Calling(module, lambda inner, obs: (obs.sum(1), inner(obs))), obs[:1], output_names=["v", "pi"])
    assert "`output_name: NAME`" in refusal(study, path="model.onnx", output="logits")
    chances = next_actions(study, output="logits", output_name="pi", **sampled)
    np.testing.assert_allclose(chances, outputs.softmax(1), atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "env"), [("PPO", CARTPOLE), ("PPO", PENDULUM), ("DQN", CARTPOLE), ("SAC", PENDULUM)]
)
def test_exports_of_stable_baselines(study, algorithm, env):
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [16]})
    acting = model.policy.actor if algorithm == "SAC" else model.policy
    module = Calling(acting, lambda inner, obs: inner(obs, deterministic=True))
    export(study, module, torch.ones(1, *model.observation_space.shape))
    load = {"path": "model.onnx", "env": env}
    if algorithm == "SAC":
        assert "`output: scaled_actions`" in refusal(study, **load)
        load["output"] = "scaled_actions"
    obs, action, _ = collected(study, **load)
    expected = model.predict(obs, deterministic=True)[0]
    np.testing.assert_allclose(action.argmax(1) if env == CARTPOLE else action, expected, atol=1e-5)


def test_thousands_of_episodes_do_not_depend_on_the_cores(study):
    export(study, network(4, 2), torch.ones(1, 4))
    stages = {
        "policy": {"load_policy": {"path": "model.onnx", "env": CARTPOLE, "output": "values"}},
        "data": {"collect": {"policy": "policy", "transitions": 30_000, "noise": 0}},
        "truth": {"returns": {"policy": "policy", "episodes": 5000}},
    }
    tables = []
    for jobs in ["1", "4"]:
        shutil.rmtree(study.folder / "cache", ignore_errors=True)
        study.write(stages).run("--jobs", jobs)
        tables.append([study.table("data").episode.tolist(), study.table("truth").to_csv()])
    assert len(tables[0][0]) == 30_000
    assert tables[0] == tables[1]


def test_an_index_needs_no_answers_and_may_take_a_state_number(study):
    torch.manual_seed(0)
    module = Calling(nn.Embedding(9, 3), lambda inner, state: inner(state).argmax(1))
    export(study, module, torch.tensor([0]))
    states = write_logs(study, np.arange(27).reshape(-1, 1) // 3, [0, 1, 2])
    expected = module(torch.tensor(states[:, 0]).long())
    np.testing.assert_array_equal(next_actions(study, path="model.onnx"), np.eye(3)[expected])


def test_what_cannot_be_run_is_refused(study):
    def refused(call, *examples):
        export(study, Calling(network(3, 1), call), *examples)
        return refusal(study, path="model.onnx", max_action=1)

    obs = torch.ones(1, 3)
    assert "draws random numbers" in refused(lambda inner, obs: inner(obs) + torch.randn_like(obs[:, :1]), obs)
    assert "depends on 2 inputs" in refused(lambda inner, obs, memory: inner(obs + memory), obs, obs)
    export(study, network(3, 1), obs)
    model = onnx.load(study.folder / "model.onnx")
    model.graph.node[-1].op_type = "Unheard"
    onnx.save(model, study.folder / "model.onnx")
    assert "Unheard" in refusal(study, path="model.onnx", max_action=1)
    (study.folder / "model.onnx").write_bytes(model.SerializeToString()[:500])
    assert "not a whole ONNX model" in refusal(study, path="model.onnx")
