"""`trustbell.evaluate`, on what users have in memory."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import conftest
import gymnasium
import numpy as np
import pandas
import polars
import pyarrow
import pytest
import torch
import trustbell
import ward

TREAT_WHEN_ILL = [0, 1, 1]
CHANCES = np.array([[0.9, 0.1], [0.3, 0.7], [0.5, 0.5]])

pytestmark = pytest.mark.usefixtures("own_folder")


def evaluate(logs, policies, **keywords):
    return trustbell.evaluate(logs, policies, **{"gamma": ward.GAMMA, "effort": "quick"} | keywords)


def values(answer):
    return dict(zip(answer.policies["name"], answer.policies["value"], strict=True))


def exactly(value):
    return pytest.approx(value, abs=0.02)


def states(obs):
    return obs[:, 0].astype(int)


def treat_when_ill(obs):
    return np.array(TREAT_WHEN_ILL)[states(obs)]


def stages_that_ran(answer):
    return {stage for stage, counts in answer.study.summary["stages"].items() if counts["ran"]}


def test_the_answer_is_that_of_the_command():
    pandas.DataFrame(ward.arrays()).to_csv("logs.csv", index=False)
    pandas.DataFrame({"state": [0, 1, 2], "action": TREAT_WHEN_ILL}).to_csv("careful.csv", index=False)
    pandas.DataFrame({"state": [0, 1, 2], "action": 0}).to_csv("idle.csv", index=False)
    answer = evaluate("logs.csv", ["careful.csv", Path("idle.csv")])
    assert values(answer) == exactly(
        {"careful": ward.value_of_actions(TREAT_WHEN_ILL), "idle": ward.value_of_actions([0, 0, 0])}
    )
    assert answer.better == [["careful", "idle"]] and answer.horizon == ward.LENGTH
    assert answer.logged.ci_low < ward.value(np.full((3, 2), 0.5)) < answer.logged.ci_high
    assert answer.report.is_file()

    arguments = ["evaluate", "logs.csv", "careful.csv", "idle.csv", "--gamma=0.9", "--effort=quick"]
    manifest = answer.manifest.read_text()
    printed = subprocess.check_output([conftest.PROGRAM, *arguments, "--json"], text=True)
    paths = {"report": None, "manifest": None}
    assert json.loads(printed) | paths == answer.to_dict() | paths
    assert answer.manifest.read_text() == manifest
    assert repr(answer) in subprocess.check_output([conftest.PROGRAM, *arguments], text=True)

    answer.manifest.write_text(manifest + "# mine\n")
    assert evaluate("logs.csv", "idle.csv").manifest.name == "evaluate-logs-2.yaml"
    assert answer.manifest.read_text().endswith("# mine\n")


def episodes():
    for _, rows in pandas.DataFrame(ward.arrays()).groupby("episode"):
        yield rows, np.append(rows.state, rows.next_state.iloc[-1])


def as_minari():
    import minari
    from minari.data_collector import EpisodeBuffer

    def buffer(rows, obs, bonus=0):
        flags = {"terminations": list(rows.terminal), "truncations": list(rows.truncated)}
        return EpisodeBuffer(observations=obs, actions=rows.action.values, rewards=list(rows.reward + bonus), **flags)

    # The filter must hold: the episodes that it leaves out would change every value.
    buffers = [buffer(*episode, bonus) for bonus in (100, 0) for episode in episodes()]
    spaces = {"observation_space": gymnasium.spaces.Discrete(3), "action_space": gymnasium.spaces.Discrete(2)}
    dataset = minari.create_dataset_from_buffers("ward-v0", buffers, **spaces)
    return dataset.filter_episodes(lambda episode: episode.rewards.max() < 50)


def as_d3rlpy():
    from d3rlpy.dataset import Episode, create_infinite_replay_buffer

    def episode(rows, obs):
        # Its last row only shows where the episode ended.
        column = lambda values: np.append(values, 0)[:, None]  # noqa: E731
        return Episode(obs[:, None].astype("f4"), column(rows.action), column(rows.reward).astype("f4"), False)

    return create_infinite_replay_buffer([episode(*it) for it in episodes()])


LOGS = {
    "dict": ward.arrays,
    "lists": lambda: {name: column.tolist() for name, column in ward.arrays().items()},
    "pandas": lambda: pandas.DataFrame(ward.arrays()),
    "shuffled with an index": lambda: LOGS["pandas"]().set_index(["episode", "step"]).sample(frac=1, random_state=0),
    "nullable": lambda: LOGS["pandas"]().convert_dtypes().assign(info=lambda it: [{"a": 1}] * len(it), note=None),
    "vectors": lambda: LOGS["pandas"]().assign(
        state=lambda it: list(it[["state"]].values), next_state=lambda it: it[["next_state"]].values.tolist()
    ),
    "polars": lambda: polars.DataFrame(ward.arrays()),
    "lazy": lambda: polars.LazyFrame(ward.arrays()),
    "pyarrow": lambda: pyarrow.concat_tables([pyarrow.table(ward.arrays())[:7], pyarrow.table(ward.arrays())[7:]]),
    "minari": as_minari,
    "d3rlpy": as_d3rlpy,
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("sort", LOGS)
def test_logs_in_memory(sort, monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    answer = evaluate(LOGS[sort](), [treat_when_ill])
    assert values(answer) == exactly({"treat_when_ill": ward.value_of_actions(TREAT_WHEN_ILL)})


@pytest.mark.parametrize(
    ("convert", "given"),
    [
        (lambda frame: frame, pandas.DataFrame),
        (lambda frame: frame.astype({"state": "category", "action": "category"}), pandas.DataFrame),
        (polars.from_pandas, polars.DataFrame),
        (lambda frame: polars.from_pandas(frame).cast({"state": polars.Categorical}), polars.DataFrame),
        (lambda frame: {name: column.to_numpy() for name, column in frame.items()}, trustbell.Observations),
    ],
)
def test_functions_deal_in_the_logs_own_words(convert, given):
    def places(obs):
        assert isinstance(obs, given)
        return [ward.STATES.index(state) for state in obs["state"]]

    policies = {
        "labels": lambda obs: [ward.ACTIONS[TREAT_WHEN_ILL[state]] for state in places(obs)],
        "by name": lambda obs: pandas.DataFrame(CHANCES[places(obs)], columns=ward.ACTIONS),
        "in order": lambda obs: CHANCES[places(obs)],
        "table": convert(
            pandas.DataFrame({"state": ward.STATES, "action": ["wait", "treat", "treat"]}).iloc[[2, 0, 1]]
        ),
    }
    answer = evaluate(convert(ward.in_words()), policies, labels={"in order": ward.ACTIONS})
    certain, drawn = ward.value_of_actions(TREAT_WHEN_ILL), ward.value(CHANCES)
    actions = dict(zip(answer.policies["name"], answer.policies["valued_as"], strict=True))
    assert actions == {"labels": "mode", "by name": "sample", "in order": "sample", "table": "mode"}
    assert values(answer) == exactly({"labels": certain, "by name": drawn, "in order": drawn, "table": certain})


def test_probabilities_are_drawn_from_unless_the_mode_is_asked_for():
    policies = dict.fromkeys(["drawn", "mode"], lambda obs: CHANCES[states(obs)])
    answer = evaluate(ward.arrays(), policies, actions={"mode": "mode"})
    assert values(answer) == exactly({"drawn": ward.value(CHANCES), "mode": ward.value_of_actions([0, 1, 0])})


def test_an_action_that_the_logs_lack_has_no_support():
    answer = evaluate(ward.in_words(), {"surgeon": lambda obs: ["operate"] * len(obs)})
    assert list(answer.policies["support"]) == ["none"]
    assert "operate" in " ".join([answer.verdict, *answer.notes])


def test_content_is_cached_and_a_function_is_never_stale():
    logs = pandas.DataFrame(ward.arrays())
    table = pandas.DataFrame({"state": [0, 1, 2], "action": 1})
    actions = np.array(TREAT_WHEN_ILL)
    evaluate(logs, {"table": table})
    assert stages_that_ran(evaluate(logs.copy(), {"table": table.copy()})) == set()

    policies = {"table": table, "rule": lambda obs: actions[states(obs)]}
    assert values(evaluate(logs, policies))["rule"] == exactly(ward.value_of_actions(TREAT_WHEN_ILL))
    actions[:] = 0
    answer = evaluate(logs, policies)
    assert values(answer)["rule"] == exactly(ward.value_of_actions([0, 0, 0]))
    assert not stages_that_ran(answer) & {"logs", "models", "policy_1"}
    assert answer.study.summary["stages"]["evidence"]["cached"] == 1

    logs["reward"] *= 2
    assert values(evaluate(logs, policies))["table"] == exactly(2 * ward.value_of_actions([1, 1, 1]))
    # The first answer's study still reads.
    assert len(answer.study["evidence"]) > 0


def test_a_torch_module_is_run_as_deployed_and_follows_its_weights():
    layer = torch.nn.Linear(1, 2)
    module = torch.nn.Sequential(layer, torch.nn.Dropout(0.5), torch.nn.Softmax(dim=1))

    def truth():
        return ward.value(torch.softmax(layer(torch.arange(3.0)[:, None]), 1).detach().numpy())

    assert values(evaluate(ward.arrays(), {"net": module})) == exactly({"net": truth()})
    assert module.training and module[1].training
    assert stages_that_ran(evaluate(ward.arrays(), {"net": module})) == set()
    layer.bias.data += torch.tensor([2.0, -2.0])
    assert values(evaluate(ward.arrays(), {"net": module})) == exactly({"net": truth()})

    class Threshold(torch.nn.Module):
        level = 0

        def forward(self, obs):
            return obs[:, 0] > self.level

    for Threshold.level, actions in [(0, [0, 1, 1]), (5, [0, 0, 0])]:  # noqa: B020
        assert values(evaluate(ward.arrays(), [Threshold()])) == exactly({"Threshold": ward.value_of_actions(actions)})


def test_models_of_stable_baselines_and_d3rlpy():
    import d3rlpy
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    class Spaces(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(0, 2, (1,))
        action_space = gymnasium.spaces.Discrete(2)

    env = VecNormalize(DummyVecEnv([Spaces]))
    env.obs_rms.mean[:] = 0.5
    ppo = PPO("MlpPolicy", env, policy_kwargs={"net_arch": []})
    ppo.policy.action_net.weight.data = torch.tensor([[-1.0], [1.0]])
    dqn = d3rlpy.algos.DQNConfig().create()
    dqn.create_impl((1,), 2)

    obs = np.arange(3, dtype="f4")[:, None]
    chances = ppo.policy.get_distribution(torch.as_tensor(env.normalize_obs(obs))).distribution.probs.detach().numpy()
    policies = {"mode": ppo, "drawn": ppo, "dqn": dqn}
    answer = evaluate(ward.arrays(), policies, actions={"drawn": "sample"})
    truths = [ward.value_of_actions(chances.argmax(1)), ward.value(chances), ward.value_of_actions(dqn.predict(obs))]
    assert values(answer) == exactly(dict(zip(policies, truths, strict=True)))
    assert stages_that_ran(evaluate(ward.arrays(), policies, actions={"drawn": "sample"})) == set()
    with pytest.raises(trustbell.InputError, match="pass the model itself"):
        evaluate(ward.arrays(), [ppo.policy])


def test_a_function_with_continuous_actions():
    """A point that each action moves, and a reward for being near 0."""
    random, rows = np.random.default_rng(0), []
    starts = random.uniform(-1, 1, 100)
    for episode, position in enumerate(starts):
        for step in range(3):
            push = random.uniform(-1, 1)
            rows.append((episode, position, push, -abs(position), position + push, step == 2))
            position += push
    logs = pandas.DataFrame(rows, columns=["episode", "position", "action", "reward", "next_obs", "truncated"])
    policies = {"home": lambda obs: -obs["position"], "still": lambda obs: 0 * obs}
    answer = evaluate(logs, policies, gamma=1, columns={"obs": "position", "terminal": "none"})
    distance = np.abs(starts).mean()
    assert values(answer) == pytest.approx({"home": -distance, "still": -3 * distance}, abs=0.2)


def test_a_function_runs_on_the_calling_thread_and_its_exception_comes_back():
    error = ZeroDivisionError("mine")

    def failing(obs):
        assert threading.current_thread() is threading.main_thread()
        raise error

    with pytest.raises(ZeroDivisionError) as caught:
        evaluate(ward.arrays(), [failing])
    assert caught.value is error


@pytest.mark.parametrize(
    ("logs", "function", "message"),
    [
        (ward.arrays, lambda obs: 1, r"the function `f` returned the shape \[\] for a batch of 360"),
        (ward.arrays, lambda obs: [0], r"returned the shape \[1\]"),
        (ward.arrays, lambda obs: None, "does it lack a `return`"),
        (ward.arrays, lambda obs: (treat_when_ill(obs), None), "return only the part"),
        (ward.arrays, lambda obs: np.full(len(obs), np.nan), "returned NaN"),
        (ward.arrays, lambda obs: np.full(len(obs), 0.3), "returned 0.3, but the logs' actions are"),
        (ward.arrays, lambda obs: np.full((len(obs), 2), 0.6), r"\[0.6, 0.6\] for the observation .* add up to 1"),
        (ward.arrays, lambda obs: np.full((len(obs), 2), np.nan), "not probabilities"),
        (ward.arrays, lambda obs: np.random.randint(2, size=len(obs)), "return their probabilities instead"),
        (ward.in_words, lambda obs: np.zeros(len(obs)), "returned 0, but the logs' actions are"),
        (ward.in_words, lambda obs: np.full((len(obs), 2), 0.5), "give their order, as in `labels: "),
        (lambda: ward.arrays() | {"action": np.linspace(0, 1, 360)}, lambda obs: obs[:, [0, 0]], r"\[360, 1\]"),
        (lambda: ward.arrays() | {"action": np.linspace(0, 1, 360)}, lambda obs: obs * np.nan, "returned NaN for"),
    ],
)
def test_a_wrong_reply_is_explained(logs, function, message):
    stages = {"logs": {"load_dataset": {"path": logs()}}, "f": {"function": {"name": "f", "dataset": "logs"}}}
    with pytest.raises(trustbell.RunError, match=message):
        trustbell.run({"stages": stages}, functions={"f": function})


def test_keywords_answer_the_importers():
    logs = pandas.DataFrame(ward.arrays()).rename(columns={"action": "dose"})
    with pytest.raises(trustbell.InputError, match="(?s)columns.*the keyword"):
        evaluate(logs, [treat_when_ill])
    assert not list(Path().glob("*.yaml"))
    with pytest.raises(trustbell.InputError, match="is it `columns`"):
        evaluate(logs, [treat_when_ill], colums={"action": "dose"})
    with pytest.raises(trustbell.InputError, match="the logs are a list"):
        evaluate([1, 2], [treat_when_ill])
    answer = evaluate(logs, [treat_when_ill], columns={"action": "dose"}, horizon=1, manifest="question.yaml")
    assert values(answer) == exactly({"treat_when_ill": ward.REWARD[0, 0]})

    with pytest.raises(trustbell.RunError, match="was given no function `treat_when_ill`"):
        trustbell.run("question.yaml")
    study = trustbell.run("question.yaml", functions={"treat_when_ill": lambda obs: np.ones(len(obs))})
    assert study["verdict"]["value"] == exactly([ward.REWARD[0, 1]])


def test_users_text_stays_text():
    name = "<script>$x & y</script>"
    answer = evaluate(ward.arrays(), {name: treat_when_ill})
    assert list(answer.policies["name"]) == [name]
    for page in (answer._repr_html_(), answer.policies._repr_html_()):
        assert "<script>" not in page and "&lt;script&gt;$x &amp; y" in page
    assert "data:image/svg+xml" in answer._repr_html_()


@pytest.mark.parametrize("library", ["numpy", "pandas", "polars"])
def test_nothing_else_need_be_installed(library):
    script = f"""
import sys
sys.modules.update(dict.fromkeys({{"pandas", "polars", "pyarrow", "torch"}} - {{"{library}"}}))
import numpy, {library}, trustbell
logs = dict(numpy.load("logs.npz"))
logs = getattr({library}, "DataFrame", dict)(logs)
answer = trustbell.evaluate(logs, [lambda obs: 0 * obs], gamma=0.9, effort="quick")
print(getattr(answer.policies, "to_{library}", answer.policies.to_dict)()["value"][0])
"""
    np.savez("logs.npz", **ward.arrays())
    assert float(subprocess.check_output([sys.executable, "-c", script])) == exactly(ward.value_of_actions([0, 0, 0]))
