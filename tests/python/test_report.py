"""The page in Chromium, and the tables in pdfLaTeX."""

import itertools
import shutil
import subprocess

import numpy
import pandas
import pytest
from conftest import HOPPER, PROGRAM, Study
from PIL import Image
from selenium import webdriver

LABELS = ["<script>document.title='ran'</script>", '</svg><img src=x> & "b"', r"\input{x} 50% #1_a^b~ $", "=1+1"]


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    for argument in ("--headless", "--no-sandbox", "--window-size=1400,1000", "--disable-background-networking"):
        options.add_argument(argument)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        yield browser


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """The folder of a report whose labels look like markup."""
    written = [label.replace("$", "$$") for label in LABELS]
    train = {"algorithm": "fqe", "policy": "policy", "dataset": "data", "steps": 4, "hidden": [4], "seed": "$tag.seed"}
    figure = {"from": "scores", "y": "mean_q", "title": written[0], "caption": written[1]}
    figures = {
        "lines": {**figure, "draw": "lines", "x": "step", "color": "tag"},
        "bars": {**figure, "draw": "bars", "x": "tag"},
        "points": {**figure, "draw": "points", "x": "bellman_mse", "columns": "tag"},
    }
    tables = {"table": {"from": "scores", "value": ["mean_q", "seen"], "rows": "tag", "shade": True}}
    stages = {
        "policy": {"load_policy": {"path": HOPPER}},
        "data": {"collect": {"policy": "policy", "transitions": 20}},
        "q": {"train": train},
        "scores": {"score": {"estimator": "q", "policy": "policy", "dataset": "data"}},
        "page": {"report": {"title": written[0], "labels": {"seen": written[2]}, "figures": figures, "tables": tables}},
    }
    study = Study(tmp_path_factory.mktemp("report"))
    study.write(stages, axes={"tag": [{"name": name, "seed": seed} for seed, name in enumerate(written)]}).run()
    return study.view / "page"


def boxes(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(it => it.getBoundingClientRect().toJSON())"
    return browser.execute_script(script, selector)


def texts(browser, selector):
    return [element.get_property("textContent") for element in browser.find_elements("css selector", selector)]


def overlap(a, b):
    sides = [("left", "right"), ("top", "bottom")]
    return all(min(a[high], b[high]) - max(a[low], b[low]) > 1 for low, high in sides)


def test_the_quickstarts_page_stands_alone_and_its_text_is_legible(browser, quickstart, tmp_path):
    browser.get(shutil.copy(quickstart / "report/report.html", tmp_path / "alone.html").as_uri())
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0
    assert boxes(browser, "svg .panel polyline") and boxes(browser, "table")
    assert not any(overlap(a, b) for a, b in itertools.combinations(boxes(browser, "svg text"), 2))
    frames = boxes(browser, "svg")
    for box in boxes(browser, "svg text"):
        assert any(it["left"] <= box["left"] and box["right"] <= it["right"] and overlap(it, box) for it in frames)


def test_labels_stay_text_in_the_page_and_its_figures(browser, awkward):
    browser.get((awkward / "report.html").as_uri())
    assert browser.title == LABELS[0] and browser.get_log("browser") == []
    assert texts(browser, "script, img") == [] and texts(browser, "tbody th") == LABELS
    for name in ("lines", "bars", "points"):
        browser.get((awkward / f"{name}.svg").resolve().as_uri())
        assert texts(browser, "parsererror, script, img") == []
        assert all(any(label[:15] in text for text in texts(browser, "text")) for label in LABELS)
    assert list(pandas.read_csv(awkward / "bars.csv").tag) == [*LABELS[:3], "'=1+1"]


def test_labels_stay_text_in_latex(awkward, quickstart, tmp_path):
    tables = [awkward / "table.tex", *(quickstart / "report").glob("*.tex")]
    lines = [r"\documentclass{article}", r"\usepackage{booktabs}", r"\usepackage[table]{xcolor}", r"\begin{document}"]
    lines += [table.read_text() for table in tables]
    (tmp_path / "paper.tex").write_text("\n".join([*lines, r"\end{document}"]))
    subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper.tex"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert all(part in printed for part in ("<script>", "<img src=x> &", r"\input{x} 50% #1"))


def test_a_page_fits_a_phone_and_opens_with_its_verdict(browser, front_door):
    metrics = {"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
    browser.get((front_door / "cache/views/evaluate-logs/report/report.html").as_uri())
    try:
        assert browser.execute_script("return document.documentElement.scrollWidth") == 375
        assert texts(browser, ".verdict")[0].startswith("candidate is the best policy")
        assert boxes(browser, ".verdict")[0]["bottom"] < boxes(browser, "svg")[0]["top"] < 700
        assert all(box["right"] <= 375 for box in boxes(browser, "svg"))
        assert not any(overlap(a, b) for a, b in itertools.combinations(boxes(browser, "#values svg text"), 2))
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_pdf_and_png_show_the_same_picture_with_its_text(front_door, tmp_path):
    for name in ("values.pdf", "values.png"):
        export = [PROGRAM, "export", "evaluate-logs.yaml", "report", "-o", tmp_path / name, "--cache", "cache"]
        subprocess.run(export, cwd=front_door, check=True)
    assert "1. candidate" in subprocess.check_output(["pdftotext", "values.pdf", "-"], cwd=tmp_path, text=True)
    subprocess.run(["pdftoppm", "-r", "288", "-png", "-singlefile", "values.pdf", "poppler"], cwd=tmp_path, check=True)
    ours, theirs = (
        Image.open(tmp_path / name).convert("L").resize((120, 60)) for name in ("values.png", "poppler.png")
    )
    assert numpy.corrcoef(numpy.ravel(ours), numpy.ravel(theirs))[0, 1] > 0.98
