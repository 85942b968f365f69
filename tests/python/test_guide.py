"""What a new user does first. In CI, the program is the one that pip installed."""

import os
import re
import subprocess
import sys

import pandas
import pytest
from conftest import PROGRAM, ROOT


@pytest.fixture
def shell(tmp_path):
    def shell(commands):
        environment = {"PATH": f"{PROGRAM.parent}:{os.defpath}"}
        return subprocess.check_output(["sh", "-ec", commands], cwd=tmp_path, env=environment, text=True)

    return shell


def blocks(language):
    return "".join(re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/guide.md").read_text(), re.S))


def test_the_starter_runs_as_it_is(shell, tmp_path):
    assert "report.html" in shell("trustbell init; trustbell run study.yaml")
    ranking = pandas.read_parquet(tmp_path / "cache/views/study/ranking/ranking.parquet")
    assert ranking.query("recommended and rank == 1").algorithm.item() != "brm"
    assert "Apache License" in shell("trustbell licenses")


def test_the_guide_leads_to_a_report(shell, tmp_path):
    subprocess.run([sys.executable, "-c", blocks("python")], cwd=tmp_path, check=True)
    (tmp_path / "study.yaml").write_text(blocks("yaml"))
    shell(blocks("sh"))
    assert "<svg" in (tmp_path / "report.html").read_text() and (tmp_path / "estimator.safetensors").exists()
    ranking = pandas.read_parquet(tmp_path / "cache/views/study/ranking/ranking.parquet").query("recommended")
    assert sorted(ranking["rank"]) == list(range(1, 9)) and ranking.score.notna().all()
