"""Discrete actions and categorical observations, from files as their libraries write them."""

import json
import os
import warnings
from unittest import mock

import gymnasium
import h5py
import numpy as np
import pandas
import polars
import pyarrow.parquet
import pytest

OBS = ["age", "sex", "ward", "lactate"]
COLUMNS = {"obs": OBS, "action": "treatment", "episode": "patient_id"}
TREATMENTS = ["fluids", "none", "vasopressor"]
WARDS = ["ICU", "Süd", "general"]


def clinical(patients=120):
    """A row for each day of a stay. Only the last one has a reward."""
    random, rows = np.random.default_rng(0), []
    for patient in range(patients):
        days, lactate = random.geometric(0.3), random.uniform(1, 4)
        person = {"patient_id": f"P{patient:04}", "age": random.integers(20, 90), "sex": random.choice(["F", "M"])}
        for day in range(days):
            lactate, done = round(lactate + random.normal(0, 0.3), 1), day == days - 1
            state = {"day": day + 1, "ward": random.choice(WARDS), "lactate": lactate}
            outcome = {"reward": float(done and lactate < 3), "done": done}
            rows.append({**person, **state, "treatment": random.choice(TREATMENTS), **outcome})
    return pandas.DataFrame(rows).astype({name: str for name in ("sex", "ward", "treatment")})


def loading(study, path, **options):
    return study.write({"data": {"load_dataset": {"path": str(path), **options}}})


def loaded(study, path, **options):
    """The transitions with their labels in place of numbers, and the facts."""
    said = loading(study, path, **options).run()
    table = pyarrow.parquet.read_table(study.view / "data/transitions.parquet")
    facts = pyarrow.parquet.read_metadata(study.view / "data/transitions.parquet").metadata
    labels, columns = (json.loads(facts[name]) for name in (b"action_labels", b"obs_columns"))
    rows = table.to_pandas()
    actions = np.stack(rows.action)
    assert np.isin(actions, [0, 1]).all() and (actions.sum(1) == 1).all()
    rows["action"] = [labels[place] for place in actions.argmax(1)]
    for index, column in enumerate(columns):
        for prefix, name in [("", "obs"), ("next ", "next_obs")]:
            values = np.stack(rows[name])[:, index]
            categories = column.get("categories")
            rows[f"{prefix}{column['name']}."] = [categories[int(value)] for value in values] if categories else values
    rows.attrs = {"labels": labels, "columns": columns, "said": said, "given": b"are_categories_given" in facts}
    return rows


def assert_is_clinical(rows, table):
    assert rows.attrs["labels"] == TREATMENTS
    assert [column.get("categories") for column in rows.attrs["columns"]] == [None, ["F", "M"], WARDS, None]
    assert list(rows.action) == list(table.treatment) and list(rows["ward."]) == list(table.ward)
    assert list(rows.terminal) == list(table.done) and list(rows.step + 1) == list(table.day)
    assert list(rows.reward) == list(table.reward) and not rows.truncated.any()
    assert list(rows["next ward."][~rows.terminal]) == list(table.ward[table.day > 1])
    np.testing.assert_allclose(rows["lactate."], table.lactate, rtol=1e-6)


def write_hdf5(table, path):
    with h5py.File(path, "w") as file:
        for name in table:
            file[name] = table[name].to_numpy()


def as_categoricals(table):
    return table.astype({name: "category" for name in ("sex", "ward", "treatment")})


WRITERS = {
    "csv": lambda table, path: table.to_csv(path),
    "excel.csv": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False),
    "parquet": lambda table, path: as_categoricals(table).to_parquet(path),
    "arrow": lambda table, path: polars.from_pandas(as_categoricals(table)).write_ipc(path),
    "jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
    "npz": lambda table, path: np.savez(path, **{name: np.array(list(table[name])) for name in table}),
    "objects.npz": lambda table, path: np.savez(path, **{name: table[name].to_numpy() for name in table}),
    "h5": write_hdf5,
}


@pytest.mark.parametrize("ending", WRITERS)
def test_a_clinical_table(study, ending):
    table, path = clinical(), study.folder / f"logs.{ending}"
    WRITERS[ending](table, path)
    assert_is_clinical(loaded(study, path, columns=COLUMNS), table)


def test_what_ends_a_stay_is_asked(study):
    table, path = clinical(), study.folder / "logs.csv"
    table.drop(columns="done").sort_values("day", ascending=False, kind="stable").to_csv(path, index=False)
    assert (
        "`terminals: last_rows` if each episode's last row ends it" in loading(study, path, columns=COLUMNS).refusal()
    )
    rows = loaded(study, path, columns=COLUMNS, terminals="last_rows")
    assert sorted(zip(rows.step + 1, rows["ward."], rows.terminal, strict=True)) == sorted(
        zip(table.day, table.ward, table.done, strict=True)
    )
    short = table[table.day <= 3]
    short.assign(done=short.done | (short.day == 3)).to_csv(path, index=False)
    assert "`done` may mean that nothing follows" in loading(study, path, columns=COLUMNS).refusal()


def test_a_day_in_the_observation_orders_shuffled_rows(study):
    table = clinical()
    table.sample(frac=1, random_state=0).to_csv(study.folder / "logs.csv", index=False)
    rows = loaded(study, "logs.csv", columns={**COLUMNS, "obs": ["day", *OBS]})
    assert len(rows) == len(table) and list(rows["day."]) == list(rows.step + 1)


def test_lists_give_the_order(study):
    table, path = clinical(), study.folder / "logs.csv"
    table.to_csv(path, index=False)
    categories = {"sex": ["M", "F", "X"], "ward": WARDS[::-1]}
    rows = loaded(study, path, columns=COLUMNS, actions=["none", "surgery", *TREATMENTS[::2]], categories=categories)
    assert rows.attrs["labels"] == ["none", "surgery", "fluids", "vasopressor"] and rows.attrs["given"]
    assert list(rows.action) == list(table.treatment) and list(rows["sex."]) == list(table.sex)
    assert list(np.stack(rows.obs)[:, 1]) == list(table.sex == "F")
    rows = loaded(study, path, columns=COLUMNS, categories={"age": "all"})
    assert rows.attrs["columns"][0]["categories"] == [str(age) for age in sorted(set(table.age))]
    assert not rows.attrs["given"]


@pytest.mark.parametrize(
    ("column", "row", "value", "options", "expected"),
    [
        ("lactate", 7, "high", {}, "`lactate` in row 7 (line 9) is `high`, which is not a number"),
        ("lactate", 300, "<0.5", {}, "`lactate` in row 300 (line 302) is `<0.5`, which is not a number"),
        ("ward", 300, "", {}, "`ward` in row 300 (line 302) is NaN or empty"),
        ("ward", 300, "NA", {}, "`ward` in row 300 (line 302) is `NA`, a missing value"),
        ("ward", 300, "icu", {}, "and `icu` in row 300 (line 302). Spell them alike"),
        ("ward", 300, "OR", {"categories": {"ward": WARDS}}, "`ward` in row 300 (line 302) is `OR`, which is not"),
        ("treatment", 9, "fluid", {"actions": TREATMENTS}, "in row 9 (line 11) is `fluid`, which is not among the"),
        ("treatment", 9, "Fluids", {}, "`Fluids` in row 9 (line 11)"),
        ("pscore", 9, 0, {}, "`pscore` in row 9 (line 11) is 0, but the probability"),
        ("pscore", 9, 1.2, {}, "`pscore` in row 9 (line 11) is 1.2, but the probability"),
        ("ward", 0, "ICU", {"categories": {"wart": "all"}}, "did you mean `ward`?"),
    ],
)
def test_a_bad_cell_is_named(study, column, row, value, options, expected):
    table = clinical().assign(pscore=1 / 3).astype(object)
    table.loc[row, column] = value
    table.to_csv(study.folder / "logs.csv", index=False)
    assert expected in loading(study, "logs.csv", columns=COLUMNS, **options).refusal()


def test_whole_numbers_and_booleans(study):
    table, path = clinical(), study.folder / "logs.parquet"
    doses = table.treatment.map({"none": -1.0, "fluids": 2.0, "vasopressor": 10.0})
    for actions, labels in [(doses, ["-1", "2", "10"]), (doses > 0, ["false", "true"])]:
        for write in (pandas.DataFrame.to_parquet, pandas.DataFrame.to_csv):
            write(table.assign(treatment=actions), path)
            rows = loaded(study, path, columns=COLUMNS)
            assert rows.attrs["labels"] == labels
            assert list(rows.action) == [labels[place] for place in np.unique(actions, return_inverse=True)[1]]
    table.assign(treatment=doses / 4).to_parquet(path)
    assert loaded(study, path, columns=COLUMNS, actions="discrete").attrs["labels"] == ["-0.25", "0.5", "2.5"]
    late_fraction = doses.where(doses.index != 300, 0.5)
    for actions, options in [(doses, {"actions": "continuous"}), (late_fraction, {})]:
        table.assign(treatment=actions).to_parquet(path)
        loading(study, path, columns={**COLUMNS, "terminal": "done"}, **options).run()
        assert list(np.stack(study.table("data").action)[:, 0]) == list(actions)


def test_logged_probabilities(study):
    table, path = clinical(600), study.folder / "logs.csv"
    chance = np.where(table.sex == "F", 0.1, 0.3)
    treated = np.random.default_rng(1).random(len(table)) < chance
    table = table.assign(treatment=treated, propensity=np.where(treated, chance, 1 - chance))
    table.to_csv(path, index=False)
    np.testing.assert_allclose(loaded(study, path, columns=COLUMNS).behavior_logp, np.log(table.propensity))
    table.assign(propensity=chance).to_csv(path, index=False)
    assert "the probability of one of the two actions" in loading(study, path, columns=COLUMNS).refusal()


def test_next_actions_as_labels_or_chances(study):
    table, path = clinical(), study.folder / "logs.parquet"
    table.assign(next_action=np.where(table.done, None, "surgery")).to_parquet(path)
    rows = loaded(study, path, columns=COLUMNS)
    assert rows.attrs["labels"] == ["fluids", "none", "surgery", "vasopressor"]
    assert (np.stack(rows.next_action[~rows.terminal]) == [0, 0, 1, 0]).all()
    table.assign(next_action=[[0.5, 0.25, 0.25]] * len(table)).to_parquet(path)
    assert "Say which action each is for" in loading(study, path, columns=COLUMNS).refusal()
    rows = loaded(study, path, columns=COLUMNS, actions=TREATMENTS[::-1])
    assert (np.stack(rows.next_action) == [0.5, 0.25, 0.25]).all()
    table.assign(next_action=[[0.5, 0.25, 0.5]] * len(table)).to_parquet(path)
    assert "sum to 1.2500, not to 1" in loading(study, path, columns=COLUMNS, actions=TREATMENTS).refusal()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_our_own_exports_keep_their_labels(study, ending):
    table = clinical().replace({"fluids": "+fluids"})
    table.assign(next_action=[[0.5, 0.125, 0.375]] * len(table)).to_parquet(study.folder / "logs.parquet")
    first = loaded(study, "logs.parquet", columns=COLUMNS, actions=["vasopressor", "none", "+fluids"])
    assert study.call("export", "study.yaml", "data", "-o", f"own.{ending}").returncode == 0
    for options in ({}, {"actions": ["none", "+fluids", "vasopressor"], "categories": {"ward": WARDS[::-1]}}):
        again = loaded(study, f"own.{ending}", **options)
        names = ["episode", "step", "action", "reward", "terminal", "next ward.", *(f"{name}." for name in OBS)]
        pandas.testing.assert_frame_equal(again[names], first[names])
        assert dict(zip(again.attrs["labels"], again.next_action[0], strict=True)) == {
            "vasopressor": 0.5,
            "none": 0.125,
            "+fluids": 0.375,
        }


def test_a_task_has_its_own_actions(study):
    steps = played(TASKS["CartPole"](), episodes=10)
    steps.assign(action=1).to_parquet(study.folder / "logs.parquet")
    assert loaded(study, "logs.parquet", env="CartPole-v1").attrs["labels"] == ["0", "1"]
    steps.assign(action=steps.action.where(steps.index != 5, 2)).to_parquet(study.folder / "logs.parquet")
    said = loading(study, "logs.parquet", env="CartPole-v1").refusal()
    assert "`action` in row 5 (counting from 0) is `2`, which is not among the actions [0, 1]" in said


def played(env, episodes=150):
    """A row for each step of a policy that acts at random."""
    env.action_space.seed(0)
    rows = []
    for episode in range(episodes):
        (obs, _), step, done = env.reset(seed=episode), 0, False
        while not done:
            action = env.action_space.sample()
            next_obs, reward, terminal, truncated, _ = env.step(action)
            row = {"episode": episode, "step": step, "obs": obs, "action": action, "reward": float(reward)}
            rows.append({**row, "next_obs": next_obs, "terminal": terminal, "truncated": truncated and not terminal})
            obs, step, done = next_obs, step + 1, terminal or truncated
    return pandas.DataFrame(rows)


class RandomMdp(gymnasium.Env):
    """States jump about or stay put, and only an end pays."""

    def __init__(self, states, starts, stay):
        self.observation_space, self.action_space = gymnasium.spaces.Discrete(states), gymnasium.spaces.Discrete(3)
        random = np.random.default_rng(states)
        self.chances = (1 - stay) * random.dirichlet([0.2] * states, (states, 3)) + stay * np.eye(states)[:, None]
        self.starts, self.ends = starts, random.uniform(0, 0.3, states)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(self.starts))
        return self.state, {}

    def step(self, action):
        self.state = int(self.np_random.choice(len(self.ends), p=self.chances[self.state, action]))
        terminal = bool(self.np_random.random() < self.ends[self.state])
        return self.state, terminal * self.state % 2, terminal, False, {}


TASKS = {
    "FrozenLake": lambda: gymnasium.make("FrozenLake-v1", max_episode_steps=12),
    "Taxi": lambda: gymnasium.make(max(name for name in gymnasium.registry if "Taxi" in name), max_episode_steps=15),
    "CartPole": lambda: gymnasium.make("CartPole-v1", max_episode_steps=25),
    "jumps": lambda: gymnasium.wrappers.TimeLimit(RandomMdp(20, starts=20, stay=0), 15),
    "loops": lambda: gymnasium.wrappers.TimeLimit(RandomMdp(4, starts=1, stay=0.8), 15),
}


def assert_same_steps(rows, steps):
    """Without `next_obs`, a cut episode's last row is no transition."""
    assert len(rows) == len(steps), rows.attrs["said"]
    for name in ("step", "reward", "terminal"):
        assert list(rows[name]) == list(steps[name]), rows.attrs["said"]
    assert list(rows.action) == [str(action) for action in steps.action]
    for name in ("obs", "next_obs"):
        expected = np.stack(steps[name]).reshape(len(steps), -1)
        np.testing.assert_allclose(np.stack(rows[name])[~rows.terminal], expected[~steps.terminal], rtol=1e-6)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "without", ["", "step", "episode step", "next_obs", "next_obs step", "next_obs episode", "next_obs episode step"]
)
def test_finite_and_repeated_states_keep_their_episodes(study, task, without):
    steps = played(TASKS[task]())
    steps.drop(columns=without.split()).to_parquet(study.folder / "logs.parquet")
    expected = steps[~steps.truncated] if "next_obs" in without else steps
    assert_same_steps(loaded(study, "logs.parquet"), expected)


def minari_dataset(folder, env, data_format):
    import minari

    with mock.patch.dict(os.environ, MINARI_DATASETS_PATH=str(folder)), warnings.catch_warnings(action="ignore"):
        collector = minari.DataCollector(env, data_format=data_format)
        steps = played(collector, episodes=6)
        collector.create_dataset("logs-v0")
    return steps


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize(
    ("task", "sizes"), [("FrozenLake-v1", [16]), ("Blackjack-v1", [32, 11, 2]), ("CartPole-v1", [0] * 4)]
)
def test_minari(study, task, sizes, data_format):
    env = gymnasium.make(task)
    steps = minari_dataset(study.folder, env, data_format)
    rows = loaded(study, "logs-v0")
    assert_same_steps(rows, steps)
    assert [len(column.get("categories", [])) for column in rows.attrs["columns"]] == sizes
    assert len(rows.attrs["labels"]) == env.action_space.n


def test_minari_with_several_discrete_parts(study):
    pairs = gymnasium.spaces.MultiDiscrete([2, 2], start=[1, 0])
    env = gymnasium.wrappers.TransformAction(TASKS["FrozenLake"](), lambda pair: 2 * pair[0] + pair[1] - 2, pairs)
    grid = gymnasium.spaces.MultiDiscrete([4, 4], start=[10, 0])
    env = gymnasium.wrappers.TransformObservation(env, lambda cell: np.array([10 + cell // 4, cell % 4]), grid)
    steps = minari_dataset(study.folder, env, "hdf5")
    rows = loaded(study, "logs-v0")
    assert rows.attrs["labels"] == ["1|0", "1|1", "2|0", "2|1"]
    assert list(rows.action) == [f"{first}|{second}" for first, second in steps.action]
    assert list(rows["obs_0."]) == [str(obs[0]) for obs in steps.obs]


def test_d3rlpy(study):
    import d3rlpy

    steps = played(TASKS["CartPole"](), episodes=20)
    columns = (np.stack(steps[name]) for name in ("obs", "action", "reward", "terminal", "truncated"))
    with open(study.folder / "logs.h5", "w+b") as file:
        d3rlpy.dataset.MDPDataset(*columns).dump(file)
    assert_same_steps(loaded(study, "logs.h5"), steps[~steps.truncated])
