"""What a new user does first. In CI, the program is the one that pip installed."""

import os
import re
import runpy
import subprocess

import numpy
import pandas
import pytest
from conftest import PROGRAM, ROOT


def shell(commands, folder):
    environment = {"PATH": f"{PROGRAM.parent}:{os.defpath}"}
    return subprocess.check_output(["sh", "-ec", commands], cwd=folder, env=environment, text=True)


def blocks(language, section):
    sections = (ROOT / "docs/guide.md").read_text().split("\n## ")
    text = next(text for text in sections if text.startswith(section))
    return "".join(re.findall(f"```{language}\n(.*?)```", text, re.S))


@pytest.fixture
def follow(tmp_path, monkeypatch):
    """Does what a section of the guide says, and returns the variables of its script."""
    monkeypatch.chdir(tmp_path)

    def follow(section):
        (tmp_path / "script.py").write_text(blocks("python", section))
        variables = runpy.run_path("script.py")
        (tmp_path / "study.yaml").write_text(blocks("yaml", section))
        shell(blocks("sh", section), tmp_path)
        return variables

    return follow


def answer(folder, logs):
    return pandas.read_parquet(folder / f"cache/views/evaluate-{logs}/verdict/policies.parquet").set_index("name")


def test_the_readmes_example_gives_the_verdict_that_it_quotes(front_door):
    verdict = pandas.read_parquet(front_door / "cache/views/evaluate-logs/verdict/answer.parquet").verdict.item()
    assert f"> {verdict}\n" in (ROOT / "README.md").read_text()
    assert (front_door / "values.png").read_bytes().startswith(b"\x89PNG")
    assert "1 ran, 9 cached" in shell("trustbell run study.yaml", front_door)
    licenses = shell("trustbell licenses", front_door)
    assert "Apache License" in licenses and "DejaVu" in licenses


def test_the_guide_leads_from_a_robots_log_to_a_verdict_and_a_value_function(follow, tmp_path):
    follow("A robot's log")
    assert set(answer(tmp_path, "robot").index) == {"early", "late"}
    follow("Going further")
    assert "<svg" in (tmp_path / "report.html").read_text() and (tmp_path / "estimator.safetensors").exists()
    ranking = pandas.read_parquet(tmp_path / "cache/views/study/ranking/ranking.parquet").query("recommended")
    assert sorted(ranking["rank"]) == list(range(1, 7)) and ranking.score.notna().all()


def test_the_guides_clinical_intervals_hold_the_true_chances_of_survival(follow, tmp_path):
    improving = follow("A clinical table")["CHANCE_TO_IMPROVE"]
    policies = answer(tmp_path, "stays")
    for name in ("treat_early", "treat_late"):
        rule = pandas.read_csv(tmp_path / f"{name}.csv")
        better = numpy.array([improving[row.action][row.severity] for row in rule.itertuples()])
        moves = numpy.diag(better[1:], -1) + numpy.diag(1 - better[:-1], 1)
        survival = numpy.linalg.solve(numpy.eye(3) - moves, [better[0], 0, 0]).mean()
        assert policies.ci_low[name] < survival < policies.ci_high[name]
    assert policies.support["operate"] == "none"
    page = (tmp_path / "cache/views/evaluate-stays/report/report.html").read_text()
    assert "Unlogged share" in page and "only a guess" in page and "Strain" not in page


def test_every_link_in_the_manual_leads_somewhere():
    def anchors(page):
        headings = re.findall("^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").glob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
