import pickle

import gymnasium
import makers
import numpy as np
import pytest
import stable_baselines3
import torch
from conftest import HOPPER
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize


def actions(study, **load):
    """What the imported policy saw and did on some steps of its own."""
    stages = {"policy": {"load_policy": load}, "data": {"collect": {"policy": "policy", "transitions": 100}}}
    said, data = study.write(stages).run(), study.table("data")
    assert np.stack(data.action).std() > 0.01
    return np.stack(data.obs), np.stack(data.action), said


class ReLU(torch.nn.Softplus):
    """A class of the user's own, which only shares a name."""


def refusal(study, **load):
    return study.write({"policy": {"load_policy": {"env": "Hopper-v5", **load}}}).refusal()


@pytest.mark.parametrize(
    ("algorithm", "env", "normalized", "options"),
    [
        ("TD3", "Hopper-v5", False, {}),
        ("TD3", "Humanoid-v4", True, {"policy_kwargs": {"activation_fn": torch.nn.Tanh}}),
        ("DDPG", "InvertedPendulum-v5", False, {}),
        ("SAC", "Pusher-v5", False, {}),
        ("SAC", "Hopper-v5", False, {"use_sde": True}),
        ("SAC", "Pusher-v5", False, {"use_sde": True, "policy_kwargs": {"clip_mean": float("inf")}}),
        ("SAC", "Pusher-v5", False, {"use_sde": True, "policy_kwargs": {"clip_mean": np.float32(0.7)}}),
        ("TQC", "Hopper-v5", False, {"use_sde": True, "policy_kwargs": {"clip_mean": 0.0}}),
        ("TQC", "Hopper-v5", True, {}),
        ("PPO", "Walker2d-v4", True, {}),
        ("PPO", "Pusher-v5", False, {"use_sde": True, "policy_kwargs": {"squash_output": True}}),
        ("PPO", "Hopper-v5", False, {"policy_kwargs": {"net_arch": []}}),
        ("A2C", "Hopper-v5", False, {"policy_kwargs": {"activation_fn": torch.nn.ReLU}}),
        ("TRPO", "Ant-v5", True, {}),
    ],
)
def test_actions_are_those_of_stable_baselines(study, algorithm, env, normalized, options):
    predict = makers.baselines(study.folder, algorithm, env, normalized, **options)
    extra = {"vecnormalize": "vecnormalize.pkl"} if normalized else {}
    obs, action, said = actions(study, path="model.zip", env=env, **extra)
    np.testing.assert_allclose(action, predict(obs), atol=1e-5)
    assert ("taken at its mode" in said) == (algorithm not in ("TD3", "DDPG"))


@pytest.mark.parametrize(
    ("algorithm", "options", "message"),
    [
        ("PPO", {"normalized": True}, "add `vecnormalize: PATH`"),
        ("SAC", {"normalized": True}, "add `vecnormalize: PATH`"),
        ("TD3", {"normalized": True}, "add `vecnormalize: PATH`"),
        ("SAC", {"policy_kwargs": {"activation_fn": torch.nn.ELU}}, "`ELU`"),
        ("SAC", {"policy_kwargs": {"activation_fn": ReLU}}, "`test_policies.ReLU`"),
        ("RecurrentPPO", {"policy": "MlpLstmPolicy"}, "`RecurrentActorCriticPolicy`"),
        ("PPO", {"env": "CartPole-v1"}, "its actions are discrete"),
        ("TD3", {"env": "Walker2d-v5"}, "17 inputs to 6 outputs"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(study, algorithm, options, message):
    makers.baselines(study.folder, algorithm, **options)
    assert message in refusal(study, path="model.zip")


def trained(study, algorithm, env, steps=5, **options):
    model = algorithm("MlpPolicy", env, seed=0, device="cpu", policy_kwargs={"net_arch": [16]}, **options).learn(steps)
    model.save(study.folder / "model.zip")
    return model


def test_squash_output_without_gsde_rescales_the_mean(study):
    """Today's versions refuse to make such a model, but `predict` treats one as the older versions did."""
    model = stable_baselines3.PPO("MlpPolicy", "Pusher-v5", seed=0, device="cpu", policy_kwargs={"net_arch": [8]})
    model.policy._squash_output = model.policy_kwargs["squash_output"] = True
    with torch.no_grad():
        model.policy.action_net.weight *= 10
        model.policy.action_net.bias += torch.linspace(-0.7, 0.7, 7)
    model.save(study.folder / "model.zip")
    obs, action, said = actions(study, path="model.zip", env="Pusher-v5")
    np.testing.assert_allclose(action, model.predict(obs, deterministic=True)[0], atol=1e-5)
    assert "has no tanh" in said


def test_normalised_rewards_alone_raise_no_question_off_policy(study):
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Hopper-v5")]), norm_obs=False)
    model = trained(study, stable_baselines3.TD3, env, buffer_size=10)
    obs, action, said = actions(study, path="model.zip", env="Hopper-v5")
    np.testing.assert_allclose(action, model.predict(obs)[0], atol=1e-5)
    assert "VecNormalize" not in said


def test_vecnormalize_shows_on_a_float32_task_where_observations_leave_their_space(study):
    stages = {"policy": {"load_policy": {"path": "model.zip"}}}
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]), training=False)
    env.obs_rms.mean[:] = 5
    trained(study, stable_baselines3.SAC, env, buffer_size=10)
    assert "add `vecnormalize: PATH`" in study.write(stages).refusal()
    trained(study, stable_baselines3.SAC, "Pendulum-v1", buffer_size=10)
    assert "does not show whether it was trained with `VecNormalize`" in study.run()


def test_statistics_are_refused_for_a_model_that_had_none(study):
    makers.baselines(study.folder, "PPO", normalized=True)
    makers.baselines(study.folder, "SAC")
    assert "remove `vecnormalize`" in refusal(study, path="model.zip", vecnormalize="vecnormalize.pkl")


def test_gymnasiums_own_normalising_wrapper_is_asked_about(study):
    env = gymnasium.wrappers.NormalizeObservation(gymnasium.make("Hopper-v5"))
    trained(study, stable_baselines3.SAC, env, buffer_size=10)
    assert "`NormalizeObservation`" in refusal(study, path="model.zip")
    actions(study, path="model.zip", env="Hopper-v5", raw_observations=True)


def test_inputs_that_never_vary_act_as_they_do_in_float64(study):
    """After long training their deviation is 1e-4, and the humanoid's observation holds its bodies' masses."""
    task = gymnasium.make("Humanoid-v5")
    env = VecNormalize(DummyVecEnv([lambda: task]))
    model = trained(study, stable_baselines3.SAC, env, buffer_size=10)
    seen = np.stack([task.step(task.action_space.sample())[0] for _ in range(50)])
    env.obs_rms.update_from_moments(seen.mean(0), seen.var(0), 1e7)
    env.save(study.folder / "vecnormalize.pkl")
    obs, action, _ = actions(study, path="model.zip", env="Humanoid-v5", vecnormalize="vecnormalize.pkl")
    exact = np.where(np.ptp(seen, axis=0) == 0, seen[0], obs)[:5]
    np.testing.assert_allclose(action[:5], model.predict(env.normalize_obs(exact), deterministic=True)[0], atol=1e-5)


@pytest.mark.parametrize("has_forces", [False, True])
def test_training_shows_in_the_weights_whether_an_ant_felt_its_contacts(study, has_forces):
    layers = makers.actor("l1", "l2", "l3", obs=111, action=8)
    optimizer = torch.optim.Adam(layers.parameters(), 0.01)
    inputs = torch.randn(256, 111)
    inputs[:, 27 : 33 if has_forces else 111] = 0
    for _ in range(100):
        optimizer.zero_grad()
        outputs = layers["l3"](layers["l2"](layers["l1"](inputs).relu()).relu())
        (outputs - inputs.unfold(1, 13, 13).sum(2)).square().mean().backward()
        optimizer.step()
    torch.save(layers.state_dict(), study.folder / "actor")
    load = {"path": "actor", "env": "Ant-v4", "activation": "relu"}
    if has_forces:
        assert "use `env: Ant-v5`" in refusal(study, **load)
    else:
        obs, action, _ = actions(study, **load)
        np.testing.assert_allclose(action, makers.act(layers, np.pad(obs, [(0, 0), (0, 84)])), atol=1e-5)


def test_what_other_libraries_save_is_called_what_it_is(study):
    layers, steps = makers.actor("fc0", "fc1", "last_fc"), makers.random_steps(episodes=1)
    arrays = {name.replace(".", "/"): tensor.numpy() for name, tensor in layers.state_dict().items()}
    pickles = {
        "nested dicts, such as its `actor`": {"actor": {"layer_0": {"W": np.ones((11, 4))}}},
        "a pickled list": [{"observations": np.ones((2, 11))}],
        "a pickled dataset": {"observations": np.ones((2, 11)), "rewards": np.ones(2)},
        "a pickled `DataFrame`": steps,
        "seem to be normalised": arrays | {"obsnorm": {"mean": np.ones(11)}},
    }
    for name, content in pickles.items():
        (study.folder / "file").write_bytes(pickle.dumps(content))
        assert name in refusal(study, path="file")
    makers.d4rl_dataset(study.folder / "file", steps)
    assert "logs go to `load_dataset`" in refusal(study, path="file")
    torch.save({"policy": layers.state_dict(), "step": 5}, study.folder / "file")
    assert "it is a checkpoint, whose `policy`" in refusal(study, path="file")
    torch.export.save(torch.export.export(layers["fc0"], (torch.ones(11),)), study.folder / "file.pt2")
    assert "`torch.export`" in refusal(study, path="file.pt2")


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_a_state_dict_needs_its_activation_and_may_hold_views(study, is_zip, activation):
    layers = makers.actor("l1", "l2", "l3", obs=376, action=17)
    tensors = layers.state_dict()
    tensors["l2.weight"] = tensors["l2.weight"].T.contiguous().T
    tensors["l1.bias"] = torch.stack([torch.ones(24), tensors["l1.bias"]], 1).double()[:, 1]
    torch.save(tensors, study.folder / "actor", _use_new_zipfile_serialization=is_zip)
    assert "does not store its activation" in refusal(study, path="actor", env="Humanoid-v4")
    obs, action, _ = actions(study, path="actor", env="Humanoid-v4", activation=activation)
    np.testing.assert_allclose(action, 0.4 * makers.act(layers, obs, getattr(torch, activation)), atol=1e-5)


def test_cleanrl_saves_a_tuple_with_its_action_scale(study):
    layers = makers.actor("fc1", "fc2", "fc_mu", obs=23, action=7)
    layers.register_buffer("action_scale", torch.full((7,), 2.0))
    layers.register_buffer("action_bias", torch.zeros(7))
    critic = makers.actor("fc1", "fc2", "fc3", obs=30, action=1).state_dict()
    torch.save((layers.state_dict(), critic, critic), study.folder / "td3.cleanrl_model")
    obs, action, _ = actions(study, path="td3.cleanrl_model", env="Pusher-v5")
    np.testing.assert_allclose(action, 2 * makers.act(layers, obs), atol=1e-5)
    torch.save(makers.actor("a", "b", "c").state_dict() | {"actor_mean.0.weight": torch.ones(1)}, study.folder / "ppo")
    assert "CleanRL's PPO" in refusal(study, path="ppo")


@pytest.mark.parametrize("name", ["protocol2.pkl", "protocol4.pkl", "protocol5.pkl", "dataset.hdf5"])
def test_d4rl_policies(study, name):
    layers = makers.actor("fc0", "fc1", "last_fc")
    makers.d4rl_policy(study.folder / name, layers)
    obs, action, said = actions(study, path=name, env="Hopper-v4")
    np.testing.assert_allclose(action, makers.act(layers, obs), atol=1e-5)
    assert "taken at its mode" in said


def test_an_unused_layer_or_a_whole_module_is_refused(study):
    layers = makers.actor("l1", "l2", "l3")
    torch.save(layers, study.folder / "module")
    assert "state_dict" in refusal(study, path="module", activation="relu")
    torch.save((layers.state_dict(), {"mean": torch.zeros(11), "std": torch.ones(11)}), study.folder / "pair")
    assert "seem to be normalised" in refusal(study, path="pair", activation="relu")
    layers["norm"] = torch.nn.LayerNorm(24)
    torch.save(layers.state_dict(), study.folder / "actor")
    assert "`norm.weight`" in refusal(study, path="actor", activation="relu")


def test_nothing_in_a_pickle_is_called(study):
    marker = study.folder / "called"

    class Caller:
        def __reduce__(self):
            return open, (str(marker), "w")

    (study.folder / "plain.pkl").write_bytes(pickle.dumps({"fc0/weight": Caller()}))
    torch.save({"l1.weight": Caller()}, study.folder / "saved")
    for path in ("plain.pkl", "saved"):
        assert "cannot use" in refusal(study, path=path, activation="relu")
    assert not marker.exists()


def test_expect_return_catches_a_wrong_activation(study):
    from safetensors.torch import load_file

    tensors = {f"l{int(name[7]) + 1}{name[8:]}": tensor for name, tensor in load_file(HOPPER).items()}
    torch.save(tensors, study.folder / "actor")
    load = {"path": "actor", "env": "Hopper-v4", "expect_return": 3300}
    assert "`expect_return` asks for" in refusal(study, activation="tanh", **load)
    assert "mean return over 10 episodes is 3" in actions(study, activation="relu", **load)[2]
