"""Policies as tables, and as columns of the logs."""

import io
import json

import numpy as np
import pandas
import pytest
from acting import next_actions, refusal, write_logs
from safetensors import safe_open

TABLE = """obs_1,obs_0,action,probability
icu,1,wait,0.25
icu,1,treat,0.75
home,1,wait,1
icu,2.0,treat,1
home,2,wait,0.5
home,2,treat,0.5
"""
STATES = pandas.DataFrame({"obs_0": [1, 1, 2, 2] * 3, "obs_1": ["icu", "home", "icu", "home"] * 3})
#: Of `treat` and `wait`.
CHANCES = np.array([[0.75, 0.25], [0, 1], [1, 0], [0.5, 0.5]] * 3)


def table(study, text=TABLE):
    write_logs(study, STATES, ["wait", "treat", "treat"])
    (study.folder / "table.csv").write_text(text)


def test_a_table_is_matched_by_names_and_sampled(study):
    table(study)
    np.testing.assert_array_equal(next_actions(study, path="table.csv"), CHANCES)
    np.testing.assert_array_equal(next_actions(study, path="table.csv", actions="mode")[:3], [[1, 0], [0, 1], [1, 0]])
    frame = pandas.read_csv(io.StringIO(TABLE + "theatre,1,wait,1\n")).astype({"obs_1": "category"})
    frame.sample(frac=1, random_state=0).to_parquet(study.folder / "table.parquet")
    logs = {"categories": {"obs_0": [2, 1], "obs_1": ["icu", "home"]}, "actions": ["wait", "treat"]}
    np.testing.assert_array_equal(next_actions(study, logs, path="table.parquet"), CHANCES[:, ::-1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.75", "0.7", "at (obs_1 = icu, obs_0 = 1), which begin in row 0 (line 2), sum to 0.95"),
        ("wait,0.5", "wait,-0.5", "row 4 (line 6) is negative"),
        ("wait,0.5", "wait,", "no value in row 4 (line 6)"),
        ("1,treat", "1,wait", "row 0 (line 2) and row 1 (line 3) both list `wait`"),
        ("home,1,", ",1,", "`obs_1` has no value in row 2 (line 4)"),
        ("home", "Home", "unknown category `Home` in `obs_1`"),
        ("obs_1", "ward", "has no column `obs_1`"),
        ("probability", "chance", "has a column `chance`, which is not among the logs' observations"),
        ("action", "treatment", "without a column `action`"),
    ],
)
def test_a_wrong_table_is_refused_by_its_row(study, old, new, message):
    text = TABLE.replace(old, new)
    table(study, text.replace("home,2,treat,0.5\n", "") if new == "chance" else text)
    assert message in next_actions(study, is_refused=True, path="table.csv")


def test_columns_of_probabilities_are_named_by_their_actions(study):
    write_logs(study, STATES, ["wait", "treat", "treat"], p_wait=CHANCES[:, 1], p_treat=CHANCES[:, 0])
    load = {"path": "logs.csv", "columns": {"probabilities": ["p_wait", "p_treat"]}}
    np.testing.assert_array_equal(next_actions(study, **load), CHANCES)
    write_logs(study, STATES, ["wait", "treat", "treat"], first=CHANCES[:, 1], second=CHANCES[:, 0], third=0.1)
    load["columns"] = {"probabilities": ["first", "second"]}
    assert "`labels: [treat, wait]`" in refusal(study, **load)
    np.testing.assert_array_equal(next_actions(study, labels=["wait", "treat"], **load), CHANCES)
    assert "in row 0 (line 2) sum to 1.1" in refusal(
        study, path="logs.csv", columns={"probabilities": ["first", "second", "third"]}
    )


def test_a_column_of_discrete_actions_is_averaged_over_equal_observations(study):
    write_logs(study, STATES, [0, 1, 2], target=[2, 0, 1, 1, 2, 0, 1, 1, 0, 0, 1, 1])
    chances = next_actions(study, path="logs.csv", columns={"action": "target"})
    np.testing.assert_allclose(chances[:3], [[1 / 3, 0, 2 / 3], [1, 0, 0], [0, 1, 0]], atol=1e-6)


def test_a_column_of_continuous_actions_is_exact_where_logged_and_guessed_elsewhere(study):
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (600, 2)) * [1, 1000]
    target = np.tanh(obs[:, 0] + obs[:, 1] / 1000)
    write_logs(study, obs, rng.uniform(-1, 1, 600), target=target)
    logs = pandas.read_csv(study.folder / "logs.csv")
    logs[:500].to_csv(study.folder / "first.csv", index=False)
    actions = next_actions(study, path="first.csv", columns={"action": "target"})[:, 0]
    np.testing.assert_allclose(actions[:500], target[:500], atol=1e-7)
    standard = obs / obs[:500].std(0)
    nearest = np.linalg.norm(standard[500:, None] - standard[:500], axis=2).argmin(1)
    np.testing.assert_allclose(actions[500:], target[nearest], atol=1e-7)
    with safe_open(study.view / "policy/policy.safetensors", "np") as file:
        stated = float(file.metadata()["guess_error"])
    assert stated == pytest.approx(abs(actions - target)[500:].mean(), rel=0.4)

    assert "cannot be run in a simulator" in refusal(
        study, path="logs.csv", columns={"action": "target"}, env="Pendulum-v1"
    )
    pandas.concat([logs[:3], logs[:1].assign(target=5)]).to_csv(study.folder / "twice.csv", index=False)
    assert "row 0 (line 2) and row 3 (line 5) have the same observation" in refusal(
        study, path="twice.csv", columns={"action": "target"}
    )


def test_continuous_actions_in_a_column_may_depend_on_text(study):
    doses = [0.5, 1.5, 2.5, 0.25] * 3
    write_logs(study, STATES, [0.2, 2.7], target=doses)
    np.testing.assert_array_equal(next_actions(study, path="logs.csv", columns={"action": "target"})[:, 0], doses)


def test_evaluate_takes_tables_and_columns_together(study):
    """Episodes have one step, which pays 1 for treating in the ICU or waiting at home."""
    rng = np.random.default_rng(0)
    ward, action = rng.choice(["icu", "home"], 2000), rng.choice(["wait", "treat"], 2000)
    best = np.where(ward == "icu", "treat", "wait")
    logs = {"ward": ward, "action": action, "reward": 1.0 * (action == best), "terminal": 1, "episode": range(2000)}
    treats = np.where(ward == "icu", 0.8, 0.4)
    pandas.DataFrame(logs | {"action_b": best, "p_wait": 1 - treats, "p_treat": treats}).to_csv(
        study.folder / "logs.csv", index=False
    )
    (study.folder / "treat.csv").write_text("ward,action\nicu,treat\nhome,treat\n")
    flags = ["--column", "action_b", "--probabilities", "p_wait,p_treat", "--columns", "{obs: ward}"]

    def values(*more):
        finished = study.call("evaluate", "logs.csv", "treat.csv", *flags, *more, "--effort", "quick", "--json")
        assert finished.returncode == 0, finished.stdout
        answer, _ = json.JSONDecoder().raw_decode(finished.stdout[finished.stdout.index("{\n") :])
        return {policy["name"]: policy["value"] for policy in answer["policies"]}

    icu = (ward == "icu").mean()
    expected = {"action_b": 1, "treat": icu, "p_wait,p_treat": 0.8 * icu + 0.6 * (1 - icu)}
    assert values() == pytest.approx(expected, abs=0.02)
    assert values("--actions", "mode") == pytest.approx(expected | {"p_wait,p_treat": 1}, abs=0.02)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("home,go\naway,rest", None),
        ("home,go", "can reach the states [away], and its table has no row"),
        ("home,go\naway,sleep", "row 1 (line 3) has the action `sleep`, which its task does not"),
        ("home,go\naway,rest\nlost,go", "row 2 (line 4) has (state = lost), which is no state of its task"),
    ],
)
def test_a_table_is_checked_against_its_task(study, rows, message):
    (study.folder / "table.csv").write_text(f"state,action\n{rows}\n")
    mdp = {"home": {"wait": {"reward": 1, "next": "home"}, "go": {"next": "away"}}, "away": {"rest": {"reward": 8}}}
    stages = {
        "task": {"task": {"start": "home", "time_limit": 3, "mdp": mdp}},
        "policy": {"load_policy": {"path": "table.csv", "task": "task", "expect_return": [8, 8]}},
    }
    study.write(stages)
    assert "episodes is 8.0" in study.run() if message is None else message in study.refusal()
