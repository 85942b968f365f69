"""Sampled and discrete policies of each library, against the library itself."""

import d3rlpy
import gymnasium
import makers
import numpy as np
import pandas
import pytest
import sb3_contrib
import stable_baselines3
import torch
from acting import CARTPOLE, PENDULUM, collected, next_actions, refusal, write_logs
from d3rlpy import algos, preprocessing
from d3rlpy.models import QRQFunctionFactory, VectorEncoderFactory
from safetensors.numpy import save_file


def own_policy(path, tensors=(), weight=((0, 0, 0),), **metadata):
    layer = {"layers.0.weight": weight, "layers.0.bias": np.zeros(len(weight))}
    arrays = {name: np.array(values, "f4") for name, values in (layer | dict(tensors)).items()}
    save_file(arrays, path, {"activation": "relu", "output": "clip", **metadata})


def draws(study, **load):
    """A policy's steps on Pendulum, and the normal numbers behind them, which a policy of pure noise shows."""
    own_policy(study.folder / "noise", {"log_std": [np.log(0.25)]}, actions="sample")
    z = collected(study, path="noise", env=PENDULUM)[1] / 0.25
    assert abs(z.mean()) < 0.25 and 0.8 < z.std() < 1.2
    obs, action, _ = collected(study, env=PENDULUM, actions="sample", **load)
    return torch.tensor(obs), torch.tensor(z), action


def shaken(module, size=0.3):
    torch.manual_seed(0)
    with torch.no_grad():
        for weights in module.parameters():
            weights += size * torch.randn_like(weights)
    return module


def baselines(study, algorithm, env, **options):
    kind = getattr(stable_baselines3, algorithm, None) or getattr(sb3_contrib, algorithm)
    options |= {} if algorithm in ("PPO", "A2C", "TRPO") else {"buffer_size": 10}
    model = kind("MlpPolicy", env, seed=0, device="cpu", policy_kwargs={"net_arch": [12, 8]}, **options)
    shaken(model.policy)
    model.save(study.folder / "model.zip")
    return model


@pytest.mark.parametrize("algorithm", ["PPO", "A2C", "TRPO", "SAC", "TQC"])
def test_draws_are_those_of_stable_baselines(study, algorithm):
    policy = baselines(study, algorithm, PENDULUM).policy
    obs, z, action = draws(study, path="model.zip")
    with torch.no_grad():
        if algorithm in ("SAC", "TQC"):
            mean, log_std, _ = policy.actor.get_action_dist_params(obs)
            expected = policy.unscale_action(torch.tanh(mean + log_std.exp() * z).numpy())
        else:
            normal = policy.get_distribution(obs).distribution
            expected = (normal.mean + normal.stddev * z).clamp(-2, 2)
    np.testing.assert_allclose(action, expected, atol=1e-5)


def test_cleanrl_squashes_its_log_deviations(study):
    layers = makers.actor("fc1", "fc2", "fc_mean", obs=3, action=1)
    layers["fc_logstd"] = torch.nn.Linear(16, 1)
    layers.register_buffer("action_scale", torch.tensor([2.0]))
    layers.register_buffer("action_bias", torch.zeros(1))
    torch.save(layers.state_dict(), study.folder / "sac")
    obs, z, action = draws(study, path="sac")
    with torch.no_grad():
        hidden = layers["fc2"](layers["fc1"](obs).relu()).relu()
        log_std = -5 + 3.5 * (layers["fc_logstd"](hidden).tanh() + 1)
        np.testing.assert_allclose(action, 2 * (layers["fc_mean"](hidden) + log_std.exp() * z).tanh(), atol=1e-5)


def test_what_cannot_be_sampled_is_never_called_sampled(study):
    baselines(study, "PPO", PENDULUM, use_sde=True)
    assert "gSDE" in refusal(study, path="model.zip", actions="sample")
    makers.d4rl_policy(study.folder / "copy4.pkl", makers.actor("fc0", "fc1", "last_fc"))
    assert "does not hold its deviations" in refusal(study, path="copy4.pkl", actions="sample")
    baselines(study, "TD3", PENDULUM)
    stages = {
        "policy": {"load_policy": {"path": "model.zip", "env": PENDULUM, "actions": "sample"}},
        "returns": {"returns": {"policy": "policy", "episodes": 2}},
    }
    assert "nothing to sample" in study.write(stages).run()
    assert set(study.table("returns").valued_as) == {"mode"}


def test_a_mode_is_stored_without_its_deviations(study):
    own_policy(study.folder / "plain", weight=[[1, 2, 3]])
    own_policy(study.folder / "noisy", {"log_std": [0.5]}, weight=[[1, 2, 3]])
    said = study.write({name: {"load_policy": {"path": name, "env": PENDULUM}} for name in ("plain", "noisy")}).run()
    plain, noisy = ((study.view / name / "policy.safetensors").read_bytes() for name in ("plain", "noisy"))
    assert plain == noisy and "`actions: sample`" in said


@pytest.mark.parametrize("algorithm", ["DQN", "QRDQN", "PPO", "A2C"])
def test_discrete_actions_are_those_of_stable_baselines(study, algorithm):
    model = baselines(study, algorithm, "Acrobot-v1")
    obs = write_logs(study, 3 * np.random.default_rng(0).normal(size=(300, 6)), [0, 1, 2])
    chosen = model.predict(obs, deterministic=True)[0]
    assert len(set(chosen)) > 1
    np.testing.assert_array_equal(next_actions(study, path="model.zip"), np.eye(3)[chosen])
    expected = np.eye(3)[chosen]
    if algorithm in ("PPO", "A2C"):
        expected = model.policy.get_distribution(torch.tensor(obs)).distribution.probs.detach()
    np.testing.assert_allclose(next_actions(study, path="model.zip", actions="sample"), expected, atol=1e-5)


def test_a_discrete_policy_runs_in_its_task(study):
    model = baselines(study, "DQN", CARTPOLE)
    obs, action, _ = collected(study, path="model.zip", env=CARTPOLE)
    np.testing.assert_array_equal(action.argmax(1), model.predict(obs, deterministic=True)[0])
    assert "4 inputs to 2 outputs" in refusal(study, path="model.zip", env="Acrobot-v1")


@pytest.mark.parametrize("logs", [{}, {"categories": {"obs_0": "all"}}])
def test_a_state_number_is_fed_one_hot_though_the_logs_skip_some(study, logs):
    model = baselines(study, "PPO", gymnasium.make("FrozenLake-v1"))
    states = write_logs(study, np.random.default_rng(0).choice([1, 2, 6, 14], (100, 1)), [0, 1, 2, 3])
    expected = model.policy.get_distribution(torch.tensor(states[:, 0]).long()).distribution.probs.detach()
    np.testing.assert_allclose(next_actions(study, logs, path="model.zip", actions="sample"), expected, atol=1e-5)


def test_the_order_of_text_is_never_guessed(study):
    wards = np.array(["icu", "general", "icu", "home"] * 5)
    obs = pandas.DataFrame({"obs_0": np.linspace(-1, 1, 20), "obs_1": wards})
    write_logs(study, obs, ["wait", "treat"])
    own_policy(study.folder / "one_hot", weight=[[1, 0, 1, 2], [0, 0, 0, 0]], output="logits")
    own_policy(study.folder / "codes", weight=[[1, 1], [0, 0]], output="logits")
    logs = {"categories": {"obs_1": ["home", "general", "icu"]}}
    load = {"path": "one_hot", "actions": "sample", "labels": ["wait", "treat"]}
    assert "`categories: {obs_1: [general, home, icu]}`" in next_actions(study, is_refused=True, **load)
    assert "`labels: [treat, wait]`" in next_actions(study, logs, is_refused=True, path="one_hot")
    waits = torch.tensor(obs.obs_0 + obs.obs_1.map({"home": 0, "general": 1, "icu": 2})).sigmoid()
    for path in ("one_hot", "codes"):
        chances = next_actions(study, logs, **load | {"path": path})
        np.testing.assert_allclose(chances, np.stack([1 - waits, waits], 1), atol=1e-5)


def test_logs_that_count_actions_from_1_are_asked_about(study):
    write_logs(study, np.ones((9, 3)), [1, 2, 3])
    own_policy(study.folder / "net", weight=[[0, 0, 1], [0, 0, 0], [0, 0, 0]], output="values")
    assert "`labels: [1, 2, 3]`" in next_actions(study, is_refused=True, path="net")
    assert (next_actions(study, path="net", labels=[1, 2, 3]) == [1, 0, 0]).all()


def test_cleanrl_dqn_and_ppo(study):
    def network(activation, outputs):
        return shaken(torch.nn.Sequential(torch.nn.Linear(4, 9), activation, torch.nn.Linear(9, outputs)))

    dqn = torch.nn.ModuleDict({"network": network(torch.nn.ReLU(), 2)})
    ppo = torch.nn.ModuleDict({"critic": network(torch.nn.Tanh(), 1), "actor": network(torch.nn.Tanh(), 2)})
    torch.save(dqn.state_dict(), study.folder / "dqn")
    torch.save(ppo.state_dict(), study.folder / "ppo")
    obs = torch.tensor(write_logs(study, np.random.default_rng(0).normal(size=(50, 4)), [0, 1]))
    np.testing.assert_array_equal(next_actions(study, path="dqn").argmax(1), dqn["network"](obs).argmax(1))
    expected = ppo["actor"](obs).softmax(1).detach()
    np.testing.assert_allclose(next_actions(study, path="ppo", actions="sample"), expected, atol=1e-5)


SMALL = VectorEncoderFactory([12, 8])
NORMALISED = VectorEncoderFactory([12, 8], activation="tanh", use_batch_norm=True, dropout_rate=0.2)
STANDARD = preprocessing.StandardObservationScaler(np.array([0.1, -0.2, 1]), np.array([0.7, 0.01, 3]))
MIN_MAX = preprocessing.MinMaxObservationScaler(np.array([-1, -0.9, -6]), np.array([1, 1, 8]))
ACTIONS = preprocessing.MinMaxActionScaler(np.array([-1.5]), np.array([1.9]))


def d3(study, config, actions=1):
    torch.manual_seed(0)
    algorithm = config.create()
    algorithm.create_impl((3,), actions)
    for module in algorithm.impl.modules.get_torch_modules().values():
        shaken(module)
        for name, buffer in module.named_buffers():
            if "running" in name:
                buffer += torch.rand_like(buffer)
    algorithm.save(str(study.folder / "model.d3"))
    return algorithm


@pytest.mark.parametrize(
    "config",
    [
        algos.TD3PlusBCConfig(actor_encoder_factory=SMALL, observation_scaler=MIN_MAX, action_scaler=ACTIONS),
        algos.DDPGConfig(actor_encoder_factory=NORMALISED),
        algos.BCConfig(encoder_factory=SMALL, observation_scaler=MIN_MAX),
        algos.SACConfig(actor_encoder_factory=NORMALISED, observation_scaler=STANDARD, action_scaler=ACTIONS),
        algos.CQLConfig(actor_encoder_factory=SMALL),
        algos.IQLConfig(actor_encoder_factory=SMALL, observation_scaler=MIN_MAX, action_scaler=ACTIONS),
        algos.AWACConfig(actor_encoder_factory=SMALL),
    ],
    ids=lambda config: config.get_type(),
)
def test_continuous_actions_are_those_of_d3rlpy(study, monkeypatch, config):
    algorithm = d3(study, config)
    obs, action, _ = collected(study, path="model.d3", env=PENDULUM)
    np.testing.assert_allclose(action, algorithm.predict(obs), atol=1e-5)
    obs, z, action = draws(study, path="model.d3")
    monkeypatch.setattr(torch.distributions.Normal, "rsample", lambda normal: normal.loc + normal.scale * z)
    np.testing.assert_allclose(action, algorithm.sample_action(obs.numpy()), atol=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        algos.DQNConfig(encoder_factory=VectorEncoderFactory([12, 8], use_batch_norm=True), observation_scaler=MIN_MAX),
        algos.DoubleDQNConfig(encoder_factory=SMALL, n_critics=3),
        algos.DiscreteCQLConfig(encoder_factory=SMALL, n_critics=2, q_func_factory=QRQFunctionFactory(n_quantiles=5)),
        algos.DiscreteSACConfig(actor_encoder_factory=SMALL, observation_scaler=MIN_MAX),
        algos.DiscreteBCConfig(encoder_factory=SMALL),
    ],
    ids=lambda config: config.get_type(),
)
def test_discrete_actions_are_those_of_d3rlpy(study, config):
    algorithm = d3(study, config, actions=4)
    obs = write_logs(study, 9 * np.random.default_rng(0).normal(size=(300, 3)), [0, 1, 2, 3])
    chosen = algorithm.predict(obs)
    assert len(set(chosen)) > 1
    np.testing.assert_array_equal(next_actions(study, path="model.d3").argmax(1), chosen)
    if config.get_type() == "discrete_sac":
        expected = algorithm.impl.modules.policy(MIN_MAX.transform(torch.tensor(obs))).probs.detach()
        np.testing.assert_allclose(next_actions(study, path="model.d3", actions="sample"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (algos.BCQConfig(), "`bcq`, which picks among random actions"),
        (algos.PLASConfig(), "save_policy"),
        (algos.DQNConfig(q_func_factory=d3rlpy.models.IQNQFunctionFactory()), "`iqn`"),
        (algos.BCConfig(encoder_factory=VectorEncoderFactory(use_layer_norm=True)), "layer normalisation"),
        (algos.BCConfig(encoder_factory=VectorEncoderFactory(activation="gelu")), "`gelu`"),
    ],
)
def test_other_models_of_d3rlpy_are_refused_by_name(study, config, message):
    d3(study, config, actions=2)
    assert message in refusal(study, path="model.d3")
