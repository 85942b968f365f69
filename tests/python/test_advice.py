import numpy as np
import pandas
import pytest
from reference import perceptron
from safetensors.numpy import load_file, save_file
from scipy import stats

EPISODES, LENGTH, GAMMA = 200, 5, 0.9


@pytest.fixture
def logs(study):
    """A point in the plane under a Gaussian behaviour policy, and a target that pulls it towards the origin."""
    random, rows = np.random.default_rng(0), []
    for episode in range(EPISODES):
        obs = random.normal(size=2)
        for step in range(LENGTH):
            action = random.normal(-0.3 * obs, 0.6)
            row = {"episode": episode, "obs": obs, "action": action, "reward": 1 - obs @ obs}
            row |= {"next_obs": obs + action / 2, "terminal": step == LENGTH - 1}
            rows.append(row | {"behavior_logp": stats.norm.logpdf(action, -0.3 * obs, 0.6).sum()})
            obs = row["next_obs"]
    pandas.DataFrame(rows).to_parquet(study.folder / "logs.parquet")
    tensors = {"layers.0.weight": -0.5 * np.eye(2, dtype="f4"), "layers.0.bias": np.zeros(2, "f4")}
    save_file(tensors, study.folder / "target.safetensors", {"activation": "relu", "output": "clip"})
    return {
        "policy": {"load_policy": {"path": "target.safetensors", "max_action": 1}},
        "logs": {"load_dataset": {"path": "logs.parquet"}},
    }


def training(**parameters):
    usual = {"algorithm": "fqe", "steps": 300, "hidden": [16], "gamma": GAMMA, "learning_rate": 0.01, "tau": 0.1}
    return {"train": {"policy": "policy", "dataset": "logs", **usual, **parameters}}


def test_policy_values_agree_with_scope_rl(study, logs):
    from scope_rl.ope import continuous

    estimate = {"estimator": "q", "policy": "policy", "dataset": "logs", "bandwidth": 0.5}
    study.write({**logs, "q": training(), "value": {"estimate": estimate}}).run()
    data, network = study.table("logs"), load_file(study.view / "q/estimator.safetensors")
    obs, action = np.stack(data.obs), np.stack(data.action)
    target = np.clip(-0.5 * obs, -1, 1)
    inputs = {
        "step_per_trajectory": LENGTH,
        "action": action,
        "reward": data.reward.to_numpy(),
        "pscore": stats.norm.pdf(action, -0.3 * obs, 0.6),
        "evaluation_policy_action": target,
        "state_action_value_prediction": np.hstack(
            [perceptron(network, np.hstack([obs, a])) for a in (action, target)]
        ),
        "gamma": GAMMA,
        "bandwidth": 0.5,
    }
    theirs = (continuous.DirectMethod(), continuous.SelfNormalizedPDIS(), continuous.SelfNormalizedDR())
    expected = [estimator.estimate_policy_value(**inputs) for estimator in theirs]
    ours = study.table("value")
    assert list(ours.method) == ["direct", "importance", "doubly_robust"]
    assert list(ours.value) == pytest.approx(expected, rel=1e-5)


def bvft(q, targets):
    def error(own, other, width):
        groups = pandas.Series(targets[own]).groupby([q[own] // width, q[other] // width])
        return np.sqrt(np.mean((q[own] - groups.transform("mean")) ** 2))

    widths, pool = np.median(np.ptp(q, axis=1)) / 2 ** np.arange(10), range(len(q))
    return min(([max(error(own, other, width) for other in pool) for own in pool] for width in widths), key=min)


def test_selectors_agree_with_their_formulas_in_numpy(study, logs):
    stages = {
        **logs,
        "training": {"subset": {"dataset": "logs", "episodes": [0, 0.5]}},
        "held_out": {"subset": {"dataset": "logs", "episodes": [0.5, 1]}},
        "q": training(dataset="training", steps="$steps"),
        "scores": {"score": {"estimator": "q", "policy": "policy", "dataset": "held_out"}},
    }
    reference = {"stage": "scores", "where": {"steps": 1000}}
    stages["ranking"] = {"select": {"scores": "scores", "reference": reference, "over": "steps"}}
    study.write(stages, axes={"steps": [10, 30, 100, 300, 1000]}).run()
    rows, reward = study.table("scores", "--file", "rows"), study.table("held_out").reward.to_numpy()
    q, next_q = (rows.pivot(index="steps", columns="row", values=name).to_numpy() for name in ("q", "next_q"))
    v = GAMMA * next_q
    d, h, next_h = q - reward - v, q[:, None] - q, v[:, None] - v
    f = h + np.eye(len(q))[..., None] * q[:, None]
    expected = {
        "bellman_error": (d**2).mean(1),
        "mean_residual": abs(d.mean(1)),
        "highest_mean_q": -q.mean(1),
        "lstd_tournament": (abs((f * d[:, None]).mean(2)) / f.std(2)).max(1),
        "pairwise_bellman": ((h * d[:, None]).mean(2) - (h * (h - next_h)).mean(2).clip(0) / 4).max(1),
        "bvft": bvft(q, reward + v),
        "fixed_target": ((q - reward - v[-1]) ** 2).mean(1),
        "reference_distance": abs(q - q[-1]).mean(1),
    }
    ranking = study.table("ranking").sort_values("steps")
    for selector, scores in expected.items():
        own = ranking[ranking.selector == selector]
        np.testing.assert_allclose(own.score, scores, rtol=1e-9, err_msg=selector)
        assert list(own["rank"]) == list(stats.rankdata(scores, "ordinal"))


def test_the_interval_over_datasets_is_a_jackknife_of_fishers_z(study, logs):
    stages = {
        **logs,
        "data": {"collect": {"policy": "hopper", "noise": "$noise", "transitions": 300}},
        "hopper": {"td3": {"env": "Hopper-v4", "steps": 2, "random_steps": 1, "hidden": [4], "eval_episodes": 1}},
        "q": training(policy="hopper", dataset="data", seed="$seed", steps=50),
        "scores": {
            "score": {"estimator": "q", "policy": "hopper", "dataset": {"stage": "data", "where": {"noise": 0}}}
        },
        "table": {"correlate": {"scores": "scores", "over": ["noise", "seed"], "x": "bellman_mse", "y": "mean_q"}},
    }
    noises = [0, 0.1, 0.2, 0.3, 0.4]
    study.write(stages, axes={"noise": noises, "seed": [0, 1, 2]}).run()
    scores, [row] = study.table("scores").query("final"), study.table("table").itertuples()

    def z(scores):
        return np.arctanh(stats.pearsonr(scores.bellman_mse, scores.mean_q).statistic)

    margin = stats.t.ppf(0.975, 4) * np.sqrt(4 * np.var([z(scores[scores.noise != noise]) for noise in noises]))
    assert row.datasets == 5
    assert [row.dataset_ci_low, row.dataset_ci_high] == pytest.approx(np.tanh(z(scores) + np.array([-margin, margin])))
