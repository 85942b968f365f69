"""Manifests from Python, and their results."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import conftest
import nbclient
import nbformat
import numpy as np
import pandas
import pytest
import trustbell
import ward
import yaml
from reference import load_policy, perceptron
from safetensors.numpy import load_file

pytestmark = pytest.mark.usefixtures("own_folder")


def hopper(steps=3):
    training = {"algorithm": "fqe", "policy": "policy", "dataset": "logs", "steps": steps, "hidden": [8]}
    return {
        "axes": {"seed": range(2)},
        "stages": {
            "policy": {"load_policy": {"path": Path(conftest.HOPPER)}},
            "logs": {"collect": {"policy": "policy", "transitions": np.int64(50), "noise": 0.1}},
            "q": {"train": {**training, "seed": "$seed"}},
            "scores": {"score": {"estimator": "q", "policy": "policy", "dataset": "logs"}},
        },
    }


def test_a_dict_is_a_manifest():
    assert trustbell.check(hopper())["instances"] == 6
    assert trustbell.run(hopper(), "q", where={"seed": 1}).summary["ran"] == 3
    assert trustbell.status(hopper())["cached"] == 3
    assert trustbell.run(hopper()).summary["cached"] == 3
    assert set(trustbell.run(hopper(), set={"seed": [1, 5]})["scores"]["seed"]) == {1, 5}

    Path("study.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(hopper(), default=plain))))
    for call in (trustbell.check, trustbell.status):
        printed = subprocess.check_output([conftest.PROGRAM, call.__name__, "study.yaml", "--json"])
        assert call("study.yaml") == json.loads(printed)
    study = trustbell.load("study.yaml")
    os.chdir("cache")
    assert set(study["scores"]["seed"]) == {0, 1}


def plain(value):
    return {range: list, np.int64: int}.get(type(value), str)(value)


def test_tables_are_those_that_the_command_exports():
    Path("study.yaml").write_text(json.dumps(hopper(), default=plain))
    study = trustbell.run("study.yaml")
    for stage, file in [("logs", "transitions"), ("scores", "scores"), ("scores", "rows")]:
        command = [conftest.PROGRAM, "export", "study.yaml", stage, "--file", file, "-o", "exported.parquet"]
        subprocess.run(command, check=True)
        exported = pandas.read_parquet("exported.parquet")
        table = study.table(stage, file)
        for frame in (table.to_pandas(), table.to_arrow().to_pandas(), table.to_polars().to_pandas()):
            pandas.testing.assert_frame_equal(frame, exported)
        assert len(repr(table).splitlines()) > 2
    assert study["logs"]["obs"].shape == (50, 11)
    assert set(study.table("scores", "rows", seed=1)["seed"]) == {1}


def test_estimators_and_policies_are_callables():
    study = trustbell.run(hopper())
    logs = study["logs"]
    weights = load_file(study.path("q", "estimator.safetensors", seed=1))
    q = study.estimator("q", seed=1)
    expected = perceptron(weights, np.hstack([logs["obs"], logs["action"]]))[:, 0]
    np.testing.assert_allclose(q(logs["obs"], logs["action"]), expected, atol=1e-5)
    assert q(logs["obs"][3], logs["action"][3]) == pytest.approx(expected[3], abs=1e-5)
    assert q(logs["obs"][:0], logs["action"][:0]).shape == (0,)
    actions = load_policy(conftest.HOPPER)(logs["obs"])
    np.testing.assert_allclose(study.policy("policy")(logs["obs"]), actions, atol=1e-5)

    for call, message in [
        (lambda: q(logs["obs"][:, :5], logs["action"]), r"need \(rows, 11\)"),
        (lambda: q(logs["obs"], logs["action"][:7]), "50 observations, but 7 actions"),
        (lambda: study.estimator("q"), "(?s)2 instances.*seed"),
        (lambda: study.estimator("logs"), "(?s)makes no estimator.*these do: q"),
        (lambda: study["score"], "scores"),
    ]:
        with pytest.raises(trustbell.InputError, match=message):
            call()


def test_a_function_runs_in_the_task_of_its_logs():
    stages = hopper()["stages"]
    stages["rule"] = {"function": {"name": "rule", "dataset": "logs"}}
    stages["both"] = {"concat": {"form": {"file": "policy", "function": "rule"}}}
    stages["earned"] = {"returns": {"policy": "both", "episodes": 2, "horizon": 20}}
    study = trustbell.run(
        {"axes": {"seed": [0]}, "stages": stages}, "earned", functions={"rule": load_policy(conftest.HOPPER)}
    )
    of_file, of_function = (study.table("earned", form=form)["return"] for form in ("file", "function"))
    np.testing.assert_allclose(of_function, of_file, rtol=1e-4)


def test_callables_deal_in_labels():
    table = {"state": ["mild", "mild", "severe", "critical"], "action": ["wait", "treat", "treat", "treat"]}
    table = pandas.DataFrame(table | {"probability": [0.75, 0.25, 1, 1]})
    training = {"algorithm": "fqe", "policy": "policy", "dataset": "logs", "gamma": 0, "steps": 400, "hidden": [16]}
    stages = {
        "logs": {"load_dataset": {"path": ward.in_words()}},
        "policy": {"load_policy": {"path": table}},
        "q": {"train": {**training, "learning_rate": 0.02, "batch_size": 32}},
    }
    study = trustbell.run({"stages": stages})
    states = pandas.DataFrame({"state": ward.STATES})
    for place, action in enumerate(ward.ACTIONS):
        assert study.estimator("q")(states, action) == pytest.approx(ward.REWARD[:, place], abs=0.1)

    policy = study.policy("policy")
    assert dict(zip(policy.actions, policy.probabilities("mild"), strict=True)) == {"wait": 0.75, "treat": 0.25}
    assert (policy(["mild"] * 2000, seed=0) == "wait").mean() == pytest.approx(0.75, abs=0.04)
    with pytest.raises(trustbell.InputError, match="'well' is not among the categories of `state`"):
        policy(["well"])


def test_errors_are_the_programs():
    Path("study.yaml").write_text("stages:\n  policy: {td3: {env: Hopper-v4, stepz: 1}}\n")
    with pytest.raises(trustbell.InputError) as caught:
        trustbell.run("study.yaml")
    printed = subprocess.run([conftest.PROGRAM, "run", Path("study.yaml").absolute()], capture_output=True, text=True)
    assert printed.stderr.strip() == f"error: {caught.value}"

    failing = {"command": {"run": ["sh", "-c", "echo no luck; exit 3"], "outputs": {"a": "file"}}}
    with pytest.raises(trustbell.RunError, match="broken failed.*no luck"):
        trustbell.run({"stages": {"broken": failing}})


def test_an_interrupt_keeps_the_checkpoint():
    """The signal comes from another thread, which can run only because the GIL is free."""

    def interrupt():
        while not list(Path().glob("cache/v1/claims/*")):
            time.sleep(0.05)
        time.sleep(1)
        os.kill(os.getpid(), signal.SIGINT)

    # A shell starts its background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    manifest = hopper(steps=10**9)
    trustbell.run(manifest, "logs")
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        trustbell.run(manifest, "q", where={"seed": 0})
    assert any(path.is_file() for path in Path().glob("cache/v1/checkpoints/**/*"))
    assert not trustbell.status(manifest)["is_being_run"]


def test_the_command_starts_without_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "trustbell", "--version"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    assert finished.stdout == f"trustbell {trustbell.__version__}\n"
    assert "numpy" not in finished.stderr


def outputs_of(notebook):
    nbclient.NotebookClient(notebook, kernel_name="python3").execute()
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_the_example_notebook():
    outputs = outputs_of(nbformat.read(conftest.ROOT / "examples/which-policy.ipynb", 4))
    pages = [output["data"].get("text/html", "") for output in outputs if "data" in output]
    assert any("<table" in page and "<img" in page for page in pages)


def test_jupyter_shows_a_bar():
    waiting = {
        "stages": {"wait": {"command": {"run": ["sh", "-c", "sleep 1; touch {out}/a"], "outputs": {"a": "file"}}}}
    }
    code = f"""
import IPython, trustbell
shown = []
IPython.get_ipython().display_pub.register_hook(lambda message: shown.append(message["content"]["data"]) or message)
trustbell.run({waiting})
print(shown)
"""
    printed = outputs_of(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)]))[-1]["text"]
    assert "<progress" in printed and "0 of 1 done" in printed
