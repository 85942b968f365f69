import subprocess

import pandas
import pytest
from conftest import ROOT


@pytest.mark.parametrize(("name", "method"), [("pytorch", "mine"), ("d3rlpy", "d3rlpy")])
def test_a_script_learns_about_as_well_as_our_fqe(example, name, method):
    study = example(name)
    study.run()
    scores = study.table("scores").query("final")
    errors = scores.groupby("method").value_mae.mean()
    assert sorted(errors.index) == sorted(["ours", method]) and (scores.seen == 0).all()
    assert errors[method] < 2 * errors["ours"] < scores.mean_q_true.mean()
    assert "\n0 ran" in study.run()


def test_a_kind_from_another_crate(example):
    study = example("own-kind")
    arguments = ["run", study.folder / "study.yaml", "--cache", study.folder / "cache"]
    subprocess.run(["cargo", "run", "--locked", "--quiet", "-p", "own-kind", "--", *arguments], cwd=ROOT, check=True)
    rewards = pandas.read_parquet(study.view / "data/noise=0.5/transitions.parquet").reward
    summary = pandas.read_parquet(study.view / "rewards/noise=0.5/rewards.parquet")
    assert summary.to_numpy().tolist() == [[2000, (rewards < 2).mean()]]
