import itertools

import gymnasium
import numpy as np
import pandas
import pytest
from conftest import ROOT
from reference import load_policy, perceptron
from safetensors.numpy import load_file, save_file
from scipy import stats

GAMMA = 0.99
RUNS = list(itertools.product(["brm", "fqe"], range(5)))
STUDY = """
axes: {noise: [0, 0.3], algorithm: [brm, fqe], seed: {range: 5}}
stages:
  policy: {load_policy: {path: policy.safetensors}}
  data: {collect: {policy: policy, noise: $noise, transitions: 2000}}
  test: {collect: {policy: policy, noise: $noise, transitions: 1000, keep: 150}}
  truth: {oracle: {policy: policy, dataset: test}}
  q:
    train: {algorithm: $algorithm, policy: policy, dataset: data, seed: $seed, steps: 300, hidden: [32], snapshots: 2}
  scores:
    score:
      estimator: q
      policy: policy
      dataset: test
      oracle: truth
      normalizer: {stage: truth, where: {noise: 0}}
      fixed_target: {stage: q, where: {noise: 0.3, algorithm: fqe, seed: 4}}
  table:
    correlate:
      scores: scores
      over: [algorithm, seed]
      x: [bellman_mse, fixed_target_mse]
      y: value_mae_norm
      trim: {highest: bellman_mae, fraction: 0.3}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A study of a random policy that uses every optional part of the format."""
    folder, random = tmp_path_factory.mktemp("scores"), np.random.default_rng(0)
    shapes = {"layers.0.weight": (20, 11), "layers.0.bias": 20, "layers.1.weight": (3, 20), "layers.1.bias": 3}
    tensors = {name: random.normal(0, 0.2, shape).astype(np.float32) for name, shape in shapes.items()}
    tensors |= {"obs_mean": random.normal(0, 0.3, 11), "obs_std": random.uniform(0.5, 2, 11)}
    metadata = {"env": "Hopper-v4", "activation": "tanh", "output": "clip", "obs_clip": "1.5"}
    save_file(tensors, folder / "policy.safetensors", metadata)
    (folder / "recomputed.yaml").write_text(STUDY)
    return folder


@pytest.fixture(scope="module")
def view(folder, run):
    return run(folder / "recomputed.yaml")


@pytest.mark.parametrize(("algorithm", "seed"), [("brm", 0), ("fqe", 1)])
def test_scores_agree_with_numpy(folder, view, algorithm, seed):
    test = pandas.read_parquet(view / "test/noise=0.3/transitions.parquet")
    assert test.terminal.any()
    q_true, on_policy = (pandas.read_parquet(view / f"truth/noise={n}/values.parquet").q_true for n in (0.3, 0))
    obs, action, next_obs = (np.stack(test[name]) for name in ("obs", "action", "next_obs"))
    next_pairs = np.hstack([next_obs, load_policy(folder / "policy.safetensors")(next_obs)])
    fixed = load_file(view / "q/noise=0.3/algorithm=fqe/seed=4/estimator.safetensors")
    at = f"noise=0.3/algorithm={algorithm}/seed={seed}"
    scores = pandas.read_parquet(view / f"scores/{at}/scores.parquet").set_index("step")

    def next_q(tensors, prefix):
        return np.where(test.terminal, 0, perceptron(tensors, next_pairs, prefix)[:, 0])

    for step, file, prefix in [(150, "snapshots", "150."), (300, "estimator", "")]:
        tensors = load_file(view / f"q/{at}/{file}.safetensors")
        q = perceptron(tensors, np.hstack([obs, action]), prefix)[:, 0]
        td_error, value_error = q - test.reward - GAMMA * next_q(tensors, prefix), q - q_true
        expected = {
            "bellman_mse": np.mean(td_error**2),
            "bellman_mae": np.mean(abs(td_error)),
            "fqe_loss": np.nan,
            "fixed_target_mse": np.mean((q - test.reward - GAMMA * next_q(fixed, "target.")) ** 2),
            "value_mae": np.mean(abs(value_error)),
            "value_mae_norm": np.mean(abs(value_error)) / abs(on_policy.mean()),
            "value_mse": np.mean(value_error**2),
            "value_bias": np.mean(value_error),
            "mean_q": q.mean(),
            "mean_q_true": q_true.mean(),
        }
        if algorithm == "fqe":
            expected["fqe_loss"] = np.mean((q - test.reward - GAMMA * next_q(tensors, f"{prefix}target.")) ** 2)
        assert dict(scores.loc[step, list(expected)]) == pytest.approx(expected, rel=1e-5, nan_ok=True)

    rows = pandas.read_parquet(view / f"scores/{at}/rows.parquet")
    expected_rows = np.column_stack([q, next_q(tensors, ""), td_error, value_error])
    np.testing.assert_allclose(rows[["q", "next_q", "td_error", "value_error"]], expected_rows, atol=1e-5)


def test_correlations_agree_with_scipy(view):
    paths = [view / f"scores/noise=0.3/algorithm={algorithm}/seed={seed}/scores.parquet" for algorithm, seed in RUNS]
    kept = pandas.DataFrame([pandas.read_parquet(path).iloc[-1] for path in paths]).nsmallest(7, "bellman_mae")
    table = pandas.read_parquet(view / "table/noise=0.3/correlations.parquet")
    assert list(table.x) == ["bellman_mse", "fixed_target_mse"]
    for row in table.itertuples():
        pearson = stats.pearsonr(kept[row.x], kept[row.y])
        expected = [pearson.statistic, stats.spearmanr(kept[row.x], kept[row.y])[0], *pearson.confidence_interval()]
        assert [row.pearson, row.spearman, row.ci_low, row.ci_high] == pytest.approx(expected, abs=1e-9)
        assert (row.n, row.dropped, row.diverged) == (7, 3, 0)


def rollout(env, policy, action, gamma):
    total = 0.0
    for step in range(1000):
        obs, reward, terminal, _, _ = env.step(np.float32(action))
        total += gamma**step * reward
        if terminal:
            break
        action = policy(obs)
    return total


def test_true_values_agree_with_rollouts_in_gymnasium(folder, view):
    env, policy = gymnasium.make("Hopper-v4").unwrapped, load_policy(folder / "policy.safetensors")
    values = []
    for row in pandas.read_parquet(view / "test/noise=0.3/transitions.parquet").itertuples():
        env.set_state(row.qpos, row.qvel)
        env.data.qacc_warmstart[:] = row.warmstart
        values.append(rollout(env, policy, row.action, GAMMA))
    np.testing.assert_allclose(pandas.read_parquet(view / "truth/noise=0.3/values.parquet").q_true, values, atol=1e-4)


# TD3's mean returns after a million steps, over eight seeds of the v3 tasks, from the repository bmcnns/TD3.
PUBLISHED = {"HalfCheetah": 10222, "Hopper": 3352, "Walker2d": 3765, "Ant": 4523, "Humanoid": 5041}


@pytest.mark.parametrize("robot", PUBLISHED)
def test_the_shipped_policy_is_an_expert_in_gymnasium(robot):
    env = gymnasium.make(f"{robot}-v4").unwrapped
    policy = load_policy(ROOT / f"pipelines/policies/{robot}-v4.safetensors", env.action_space.high)
    returns = [rollout(env, policy, policy(env.reset(seed=seed)[0]), 1.0) for seed in range(100)]
    print(f"{robot}: {np.mean(returns):.0f} ± {np.std(returns):.0f}")
    assert np.mean(returns) >= max(3000, 0.85 * PUBLISHED[robot])
