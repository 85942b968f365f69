"""These tests read what the release build writes, with the tools that users have."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    return Path(os.environ.get("TRUSTBELL_CACHE") or tmp_path_factory.mktemp("project") / "cache")


@pytest.fixture(scope="session")
def run(cache):
    def run(manifest):
        subprocess.run([ROOT / "target/release/trustbell", "run", manifest, "--cache", cache], check=True)
        return cache / "views" / manifest.stem

    return run


@pytest.fixture(scope="session")
def quickstart(run):
    return run(ROOT / "pipelines/quickstart.yaml")
