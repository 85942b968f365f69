"""`estimate` and `behavior` on a small MDP with discrete actions, against SCOPE-RL and NumPy."""

import numpy as np
import pandas
import pytest
from reference import perceptron
from safetensors.numpy import load_file, save_file
from scipy.special import softmax

STATES, ACTIONS, EPISODES, LENGTH, GAMMA = 4, 3, 600, 5, 0.9
GAINS = np.array([[-0.3], [0], [0.3]], "f4")
TARGET = softmax(np.arange(STATES)[:, None] * GAINS.T.astype(float), axis=1)
VALUE = {"policy": "policy", "dataset": "logs", "gamma": GAMMA}


@pytest.fixture
def logs():
    random = np.random.default_rng(0)
    moves = random.dirichlet(np.ones(STATES), (STATES, ACTIONS))
    rewards = random.normal(size=(STATES, ACTIONS))
    behavior = random.dirichlet(np.full(ACTIONS, 20), STATES)
    rows = []
    for episode in range(EPISODES):
        state = random.integers(2)
        for step in range(LENGTH):
            action = random.choice(ACTIONS, p=behavior[state])
            later = random.choice(STATES, p=moves[state, action])
            row = {"episode": episode, "step": step, "obs": state, "action": action, "next_obs": later}
            row |= {"reward": rewards[state, action], "terminal": False, "truncated": step == LENGTH - 1}
            rows.append(row | {"behavior_logp": np.log(behavior[state, action])})
            state = later
    return pandas.DataFrame(rows)


def run(study, logs, **stages):
    logs.to_parquet(study.folder / "logs.parquet")
    tensors = {"layers.0.weight": GAINS, "layers.0.bias": np.zeros(ACTIONS, "f4")}
    save_file(tensors, study.folder / "target.safetensors", {"activation": "relu", "output": "logits"})
    policy = {"load_policy": {"path": "target.safetensors", "actions": "sample"}}
    return study.write({"policy": policy, "logs": {"load_dataset": {"path": "logs.parquet"}}, **stages}).run()


def for_scope_rl(logs):
    return {
        "step_per_trajectory": LENGTH,
        "action": logs.action.to_numpy(),
        "reward": logs.reward.to_numpy(),
        "pscore": np.exp(logs.behavior_logp.to_numpy()),
        "evaluation_policy_action_dist": TARGET[logs.obs],
        "gamma": GAMMA,
    }


def marginal_weights(logs):
    """The target's discounted visits to each row's pair in the counted MDP, over the logs' own."""
    counts, visits = np.zeros((STATES, ACTIONS, STATES)), np.zeros((STATES, ACTIONS))
    np.add.at(counts, (logs.obs, logs.action, logs.next_obs), 1)
    np.add.at(visits, (logs.obs, logs.action), GAMMA**logs.step / EPISODES)
    chain = np.einsum("sa,sat->st", TARGET, counts / counts.sum(2, keepdims=True))
    start = np.bincount(logs.obs[logs.step == 0], minlength=STATES) / EPISODES
    occupancy = sum(start @ np.linalg.matrix_power(GAMMA * chain, step) for step in range(LENGTH))
    return (occupancy[:, None] * TARGET / visits)[logs.obs, logs.action]


def test_values_agree_with_scope_rl(study, logs):
    from scope_rl.ope import discrete

    training = {**VALUE, "algorithm": "fqe", "horizon": LENGTH, "steps": 100, "hidden": [16], "learning_rate": 0.01}
    run(study, logs, q={"train": training}, value={"estimate": {**VALUE, "estimator": "q"}})
    network = load_file(study.view / "q/estimator.safetensors")
    left = (1 - GAMMA ** (LENGTH - logs.step)) / (1 - GAMMA**LENGTH)
    pairs = [np.column_stack([logs.obs, np.tile(action, (len(logs), 1)), left]) for action in np.eye(ACTIONS)]
    inputs = for_scope_rl(logs) | {
        "state_action_value_prediction": np.hstack([perceptron(network, it) for it in pairs]),
        "state_action_marginal_importance_weight": marginal_weights(logs),
        "n_step_pdis": 0,
    }
    theirs = [discrete.DirectMethod, discrete.SelfNormalizedPDIS, discrete.SelfNormalizedDR]
    # Under the counted MDP's exact weights, the doubly robust form corrects nothing.
    theirs += [discrete.StateActionMarginalIS] * 2
    ours = study.table("value")
    assert list(ours.value) == pytest.approx([it().estimate_policy_value(**inputs) for it in theirs], abs=1e-5)
    assert set(ours.valued_as) == {"sample"}
    assert list(ours.probabilities) == ["", "logged", "logged", "", ""]


def test_the_distribution_agrees_with_scope_rl_and_numpy(study, logs):
    from scope_rl.ope import discrete

    thresholds = [-1.0, 0.0, 1.0]
    run(study, logs, value={"estimate": {**VALUE, "quantiles": 0.2, "below": thresholds}})
    inputs = for_scope_rl(logs)
    # Here SCOPE-RL discounts the first reward too.
    scale = GAMMA * np.array([-100, *thresholds, 100])
    below = discrete.CumulativeDistributionSNTIS().estimate_cumulative_distribution_function(
        **inputs, reward_scale=scale
    )[1:-1]
    returns = inputs["reward"].reshape(-1, LENGTH) @ GAMMA ** np.arange(LENGTH)
    weights = (TARGET[logs.obs, logs.action] / inputs["pscore"]).reshape(-1, LENGTH).prod(1)
    quantile = float(np.quantile(returns, 0.2, weights=weights, method="inverted_cdf"))
    cvar = quantile - np.average(np.maximum(quantile - returns, 0), weights=weights) / 0.2
    table = study.table("value", "--file", "distribution")
    ours, empirical = (table[table.method == it].reset_index() for it in ("importance", "empirical"))
    assert list(ours.value) == pytest.approx([quantile, cvar, *below], abs=1e-5)
    assert ((ours.sampling_low < empirical.value) & (empirical.value < ours.sampling_high)).all()


def test_estimated_probabilities_give_nearly_the_value_of_logged_ones(study, logs):
    from scope_rl.ope import discrete

    stages = {"filled": {"behavior": {"dataset": "logs"}}, "value": {"estimate": VALUE}}
    run(study, logs.drop(columns="behavior_logp"), **stages)
    assert np.abs(study.table("filled").behavior_logp - logs.behavior_logp).mean() < 0.06
    ours = study.table("value").iloc[0]
    assert ours.value == pytest.approx(
        discrete.SelfNormalizedPDIS().estimate_policy_value(**for_scope_rl(logs)), abs=0.2
    )
    assert ours.probabilities == "estimated" and np.isnan(ours.ci_low)


def test_next_action_stands_for_the_policy(study, logs):
    stages = {"value": {"estimate": VALUE}, "column": {"estimate": {"dataset": "logs", "gamma": GAMMA}}}
    logs["next_action"] = list(TARGET[logs.next_obs])
    run(study, logs, **stages)
    assert list(study.table("column").value) == pytest.approx(list(study.table("value").value), abs=1e-5)

    logs.assign(obs=logs.obs.where(logs.step > 0, 9)).to_parquet(study.folder / "logs.parquet")
    assert "load_policy" in study.refusal()


def test_an_action_that_a_state_never_shows_leaves_no_interval(study, logs):
    logs.loc[(logs.obs == 3) & (logs.action == 2), "action"] = 1
    printed = run(study, logs, value={"estimate": {**VALUE, "below": 0}})
    assert "where the logs never show it" in printed
    for table in (study.table("value"), study.table("value", "--file", "distribution")):
        assert table.warning.str.contains("the action `2` at").all() and table.sampling_low.isna().all()
    assert study.table("value").ci_low.isna().all()
