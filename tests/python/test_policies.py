import pickle

import makers
import numpy as np
import pytest
import torch
from conftest import HOPPER


def actions(study, **load):
    """What the imported policy saw and did on some steps of its own."""
    stages = {"policy": {"load_policy": load}, "data": {"collect": {"policy": "policy", "transitions": 100}}}
    said, data = study.write(stages).run(), study.table("data")
    assert np.stack(data.action).std() > 0.01
    return np.stack(data.obs), np.stack(data.action), said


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
        ("SAC", {"policy_kwargs": {"activation_fn": torch.nn.ELU}}, "`ELU`"),
        ("RecurrentPPO", {"policy": "MlpLstmPolicy"}, "`RecurrentActorCriticPolicy`"),
        ("PPO", {"env": "CartPole-v1"}, "`Discrete`"),
        ("TD3", {"env": "Walker2d-v5"}, "17 inputs to 6 outputs"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(study, algorithm, options, message):
    makers.baselines(study.folder, algorithm, **options)
    assert message in refusal(study, path="model.zip")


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
