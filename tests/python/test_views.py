import glob
import json
import re

import duckdb
import jsonschema
import pandas
import polars
import pytest
import yaml
from conftest import ROOT

ONE_LINERS = re.search(r"```python\n(.*?)```", (ROOT / "docs/files.md").read_text(), re.S)[1].splitlines()


def read(line, cache):
    tools = {"duckdb": duckdb, "pandas": pandas, "polars": polars, "glob": glob}
    table = eval(line.replace("cache/", f"{cache}/"), tools)
    return table.to_pandas() if isinstance(table, polars.DataFrame) else table


@pytest.mark.parametrize("line", ONE_LINERS, ids=lambda line: line.split(".")[0])
def test_the_documented_line_reads_the_sweep_and_shows_the_finding(line, cache, quickstart):
    table = read(line, cache)
    assert len(table) == 2 * 2 * 3 * 20
    assert sorted(set(table.seed)) == [0, 1, 2]
    off_policy = table[table.final & (table.noise.astype(float) == 0.3)]
    brm, fqe = (off_policy[off_policy.algorithm == name] for name in ("brm", "fqe"))
    assert len(brm) == len(fqe) == 3
    assert 10 * brm.bellman_mse.max() < fqe.bellman_mse.min()
    assert brm.value_mae_norm.min() > 3 * fqe.value_mae_norm.max()


@pytest.mark.parametrize("line", ONE_LINERS, ids=lambda line: line.split(".")[0])
def test_unusual_labels_come_back_as_they_were_written(line, cache, run, tmp_path):
    labels = ["../x", "a=b/c", "=1+1", "Ab", "aB", "é 50%"]
    policy = str(ROOT / "pipelines/policies/Hopper-v4.safetensors")
    manifest = {
        "axes": {"noise": [0.5], "tag": [{"name": name, "seed": seed} for seed, name in enumerate(labels)]},
        "stages": {
            "policy": {"load_policy": {"path": policy}},
            "data": {"collect": {"policy": "policy", "noise": "$noise", "transitions": 1, "seed": "$tag.seed"}},
        },
    }
    path = tmp_path / f"labels-{line[:6]}.yaml"
    path.write_text(yaml.safe_dump(manifest))
    run(path)
    table = read(line.replace("quickstart/scores/**/scores", f"{path.stem}/data/**/transitions"), cache)
    assert sorted(table.tag) == sorted(labels)


def test_the_schema_accepts_the_shipped_manifests_and_refuses_a_mistake():
    schema = json.loads((ROOT / "schemas/manifest.json").read_text())
    for path in (ROOT / "pipelines").rglob("*.yaml"):
        jsonschema.validate(yaml.safe_load(path.read_text()), schema)
    for mistake in ({"nois": 0}, {"noise": 2}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate({"stages": {"data": {"collect": {"policy": "p", **mistake}}}}, schema)
