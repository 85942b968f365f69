"""These tests call the release build, and check what it reads and writes with the tools that users have."""

import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import pandas
import pytest
import yaml

ROOT = Path(__file__).parents[1]
PROGRAM = Path(os.environ.get("TRUSTBELL_PROGRAM", ROOT / "target/release/trustbell"))
HOPPER = str(ROOT / "pipelines/policies/Hopper-v4.safetensors")


class Study:
    """A folder with a manifest and a store of its own."""

    def __init__(self, folder):
        self.folder = folder
        self.view = folder / "cache/views/study"

    def write(self, stages, **sections):
        (self.folder / "study.yaml").write_text(yaml.safe_dump({**sections, "stages": stages}, sort_keys=False))
        return self

    def call(self, *arguments, memory=None, timeout=600):
        return subprocess.run(
            [PROGRAM, *arguments, "--cache", "cache"],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=timeout,
            preexec_fn=memory and (lambda: resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))),
        )

    def run(self, *options):
        finished = self.call("run", "study.yaml", *options)
        assert finished.returncode == 0, finished.stdout
        return finished.stdout

    def refusal(self, **limits):
        """The message, with its lines joined."""
        finished = self.call("run", "study.yaml", "--jobs", "1", **limits)
        assert finished.returncode in (1, 2) and "panicked" not in finished.stdout, finished.stdout
        return " ".join(finished.stdout.split())

    def table(self, stage, *options):
        finished = self.call("export", "study.yaml", stage, "-o", "exported.parquet", *options)
        assert finished.returncode == 0, finished.stdout
        return pandas.read_parquet(self.folder / "exported.parquet")


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    """Works in an empty folder, whose store is its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("TRUSTBELL_CACHE", raising=False)


@pytest.fixture
def example(tmp_path):
    """A copy of an example, which finds the shipped policies where it expects them."""

    def example(name):
        shutil.copytree(ROOT / "pipelines/policies", tmp_path / "pipelines/policies")
        return Study(shutil.copytree(ROOT / "examples" / name, tmp_path / "examples" / name))

    return example


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return Path(os.environ.get("TRUSTBELL_CACHE") or tmp_path_factory.mktemp("project") / "cache")


@pytest.fixture(scope="session")
def run(cache):
    def run(manifest):
        subprocess.run([PROGRAM, "run", manifest, "--cache", cache], check=True)
        return cache / "views" / manifest.stem

    return run


@pytest.fixture(scope="session")
def front_door(tmp_path_factory):
    """The folder in which the README's first commands have run, on a machine with nothing but the program."""
    folder = tmp_path_factory.mktemp("front door")
    commands = re.findall("```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[0]
    subprocess.run(["sh", "-ec", commands], cwd=folder, env={"PATH": f"{PROGRAM.parent}:{os.defpath}"}, check=True)
    return folder / "example"


@pytest.fixture(scope="session")
def quickstart(run):
    return run(ROOT / "pipelines/quickstart.yaml")
