"""Damaged files get a message, whatever is wrong with them. FUZZ_ROUNDS=2000 searches longer."""

import io
import os
import random
import shutil
import struct
import zipfile

import d3rlpy
import h5py
import makers
import numpy as np
import pytest
import torch
from conftest import HOPPER

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "40"))
LIMITS = {"memory": 500 << 20, "timeout": 60}
POLICIES = ["model.zip", "actor", "old_actor", "protocol2.pkl", "protocol5.pkl", "policy.hdf5", "own.safetensors"]
POLICIES += ["model.onnx", "model.d3"]
DATASETS = ["d4rl.hdf5", "d3rlpy.h5", "logs.npz", "logs.csv", "logs.parquet", "logs.arrow"]
DATASETS += ["logs.feather", "logs.csv.gz", "logs.jsonl"]
FILES = [*POLICIES, "vecnormalize.pkl", *DATASETS]
EXTREMES = [b"\xff" * 8, b"\xff\xff\xff\x7f", b"\0" * 4, struct.pack("<Q", 1 << 40), b"99999999999", b"(" * 500]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder, steps = tmp_path_factory.mktemp("originals"), makers.random_steps(episodes=2, limit=6)
    makers.baselines(folder, "PPO", normalized=True, policy_kwargs={"net_arch": [2]})
    tensors = makers.actor("l1", "l2", "l3").state_dict()
    torch.save(tensors, folder / "actor")
    torch.save(tensors, folder / "old_actor", _use_new_zipfile_serialization=False)
    for name in ("protocol2.pkl", "protocol5.pkl", "policy.hdf5"):
        makers.d4rl_policy(folder / name, makers.actor("fc0", "fc1", "last_fc"))
    shutil.copy(HOPPER, folder / "own.safetensors")
    actor = torch.nn.Sequential(torch.nn.Linear(11, 3), torch.nn.Tanh())
    torch.onnx.export(actor, torch.ones(1, 11), folder / "model.onnx", dynamo=False)
    cloned = d3rlpy.algos.BCConfig(encoder_factory=d3rlpy.models.VectorEncoderFactory([2])).create()
    cloned.create_impl((11,), 3)
    cloned.save(str(folder / "model.d3"))
    makers.d4rl_dataset(folder / "d4rl.hdf5", steps)
    makers.d3rlpy_dataset(folder / "d3rlpy.h5", steps)
    np.savez(folder / "logs.npz", **{name: np.stack(steps[name]) for name in steps})
    makers.widened(steps).to_csv(folder / "logs.csv")
    steps.to_parquet(folder / "logs.parquet")
    steps.to_feather(folder / "logs.arrow", compression="uncompressed")
    steps.to_feather(folder / "logs.feather")
    makers.widened(steps).to_csv(folder / "logs.csv.gz")
    steps.to_json(folder / "logs.jsonl", orient="records", lines=True)
    return folder


def loading(study, originals, name, content):
    (study.folder / name).write_bytes(content)
    if name not in (*POLICIES, "vecnormalize.pkl"):
        return study.write({"data": {"load_dataset": {"path": name}}})
    load = {"path": name, "env": "Hopper-v4", **({"activation": "relu"} if "actor" in name else {})}
    if name in ("model.zip", "vecnormalize.pkl"):
        load |= {"path": str(originals / "model.zip"), "vecnormalize": str(originals / "vecnormalize.pkl")}
        load["path" if name == "model.zip" else "vecnormalize"] = name
    return study.write({"policy": {"load_policy": load}})


def rezipped(content, change):
    """With right checksums, so that the damage reaches the reader behind the archive."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(output := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return output.getvalue()


def mutated(content, chance):
    if content.startswith(b"PK") and chance.random() < 0.8:

        def change(members):
            telling = [name for name in members if name.endswith(("data", "data.pkl", "policy.pth", ".npy"))]
            name = chance.choice(telling)
            members[name] = mutated(members[name], chance)

        return rezipped(content, change)
    content = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        # Headers and footers hold most of the structure.
        near = int(chance.expovariate(1 / 300)) % len(content)
        at = chance.choice([near, len(content) - 1 - near, chance.randrange(len(content))])
        patch = chance.choice([chance.randbytes(1), chance.randbytes(1), chance.choice(EXTREMES)])
        content[at : at + chance.choice([len(patch)] * 4 + [0, 9])] = patch
    return bytes(content)


@pytest.mark.parametrize("name", FILES)
def test_a_mutated_file_is_read_or_refused(study, originals, name):
    original, codes = (originals / name).read_bytes(), set()
    loading(study, originals, name, original).run()
    for seed in range(ROUNDS):
        loading(study, originals, name, mutated(original, random.Random(seed)))
        finished = study.call("run", "study.yaml", "--jobs", "1", **LIMITS)
        assert finished.returncode in (0, 1, 2) and "panicked" not in finished.stdout, (seed, finished.stdout)
        codes.add(finished.returncode)
    assert codes - {0}


@pytest.mark.parametrize("name", FILES)
def test_a_truncated_file_is_refused(study, originals, name):
    original = (originals / name).read_bytes()
    for length in (0, 3, 40, len(original) // 2, len(original) - 100):
        assert "cannot use" in loading(study, originals, name, original[:length]).refusal(**LIMITS)


def test_huge_claims_are_refused(study, originals):
    def claim_rows(members):
        members["obs.npy"] = members["obs.npy"].replace(b"(12, 11), }          ", b"(12000000000, 11), } ")

    def pad_with_zeros(members):
        members["policy.pth"] += bytes(600 << 20)

    with h5py.File(empty := io.BytesIO(), "w") as file:
        for name in ("observations", "actions", "rewards", "terminals", "timeouts"):
            file.create_dataset(name, (10**10,), "f4", chunks=(1000,), compression="gzip")
    tensors = makers.actor("l1", "l2", "l3").state_dict()
    torch.save(tensors | {"l1.weight": torch.ones(1).expand(10**6, 10**6)}, repeated := io.BytesIO())
    files = {
        "logs.npz": rezipped((originals / "logs.npz").read_bytes(), claim_rows),
        "model.zip": rezipped((originals / "model.zip").read_bytes(), pad_with_zeros),
        "d4rl.hdf5": empty.getvalue(),
        "actor": repeated.getvalue(),
        "logs.arrow": (originals / "logs.arrow").read_bytes()[:-10] + b"\xff\xff\xff\x7fARROW1",
        "protocol5.pkl": b"\x80\x05\x8e" + struct.pack("<Q", 1 << 50),
        "model.onnx": b"\x08\x09\x12\xff\xff\xff\xff\xff\x7f",
        "own.safetensors": struct.pack("<Q", 1 << 50) + b"{}",
    }
    for name, content in files.items():
        assert "cannot use" in loading(study, originals, name, content).refusal(**LIMITS), name
