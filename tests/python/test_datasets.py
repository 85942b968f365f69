import json
import uuid

import h5py
import makers
import numpy as np
import pandas
import polars
import pytest
from conftest import HOPPER
from reference import load_policy

COLUMNS = ["episode", "step", "obs", "action", "reward", "next_obs", "terminal", "truncated"]
PLAIN = COLUMNS[2:]


@pytest.fixture(scope="module")
def steps():
    steps = makers.random_steps(env="Hopper-v4")
    assert steps.terminal.sum() > 2 and steps.truncated.sum() > 2
    return steps


def loading(study, path, **options):
    return study.write({"data": {"load_dataset": {"path": str(path), **options}}})


def assert_loads_as(expected, study, path, **options):
    said, loaded = loading(study, path, **options).run(), study.table("data")
    counts = (expected.episode.nunique(), len(expected), expected.terminal.sum())
    assert "{} episodes, {} transitions, {} terminals".format(*counts) in said
    for name in COLUMNS:
        # Some formats do not say where a terminal step led.
        rows = ~expected.terminal.to_numpy() if name == "next_obs" else slice(None)
        found, wanted = (np.stack(table[name]).astype(float)[rows] for table in (loaded, expected))
        np.testing.assert_allclose(found, wanted, rtol=1e-6, atol=1e-7, err_msg=name)
    return said


def without_the_cut_rows(steps):
    """What is left if no row holds the observation after a cut."""
    return steps.assign(truncated=steps.truncated.shift(-1, fill_value=False))[~steps.truncated]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow", "parquet"])
def test_minari(study, steps, data_format):
    assert_loads_as(steps, study, makers.minari_dataset(study.folder, steps, data_format))


def test_d4rl_new_and_old(study, steps):
    assert_loads_as(steps, study, makers.d4rl_dataset(study.folder / "new.hdf5", steps))
    path = makers.d4rl_dataset(study.folder / "old.hdf5", steps, without=("timeouts", "next_observations"))
    assert "give `time_limit: STEPS`" in loading(study, path).refusal()
    said = assert_loads_as(without_the_cut_rows(steps), study, path, time_limit=20)
    assert f"{steps.truncated.sum()} rows have no next observation" in said


def test_d4rl_may_end_within_an_episode(study, steps):
    start = steps[steps.index <= steps.index[steps.step == 5][3]].copy()
    path = makers.d4rl_dataset(study.folder / "cut.hdf5", start)
    start.loc[start.index[-1], "truncated"] = True
    assert_loads_as(start, study, path)


def test_d3rlpy(study, steps):
    dataset, expected = makers.d3rlpy_dataset(study.folder / "logs.h5", steps), without_the_cut_rows(steps)
    assert dataset.transition_count == len(expected)
    assert_loads_as(expected, study, "logs.h5")


def as_lists(steps):
    return steps.map(lambda value: value.tolist() if isinstance(value, np.ndarray) else value)


def as_arrays(steps):
    return {name: np.stack(steps[name]) for name in PLAIN}


def with_ids(steps, name):
    return steps.assign(episode=[name(number) for number in steps.episode])


def names(steps):
    return [f"run {number}" for number in steps.episode]


def write_hdf5(file, arrays, **options):
    with h5py.File(file, "w") as opened:
        for name, array in arrays.items():
            opened.create_dataset(name, data=array, **options)


def write_hdf5_with_room(steps, file):
    with h5py.File(file, "w", libver="latest") as opened:
        for name, array in as_arrays(steps).items():
            room = tuple(3 * length for length in array.shape)
            opened.create_dataset(name, data=array, chunks=(50, 2)[: array.ndim], maxshape=room)


def write_batches(steps, file):
    for _, rows in as_lists(steps).groupby("episode"):
        file.write(json.dumps(rows[PLAIN].to_dict("list")).encode() + b"\n")


def savetxt(steps, file, **options):
    wide = makers.widened(steps[PLAIN])
    np.savetxt(file, wide.astype(float), header=options.get("delimiter", " ").join(wide), **options)


WRITERS = {
    "pandas lists": lambda steps, file: steps.to_parquet(file),
    "pandas wide, zstd": lambda steps, file: makers.widened(steps).to_parquet(file, compression="zstd", index=True),
    "pandas gzip, in parts": lambda steps, file: steps.to_parquet(file, compression="gzip", row_group_size=7),
    "flags as numbers": lambda steps, file: steps.astype({"terminal": float, "truncated": "i1"}).to_parquet(file),
    "episodes by name": lambda steps, file: steps.assign(episode="run " + steps.episode.astype(str)).to_parquet(file),
    "interleaved": lambda steps, file: steps.sort_values(["step", "episode"]).to_parquet(file),
    "polars lists": lambda steps, file: polars.from_pandas(steps).write_parquet(file),
    "polars arrays": lambda steps, file: polars.DataFrame(as_arrays(steps)).write_parquet(file),
    "polars arrow": lambda steps, file: polars.from_pandas(steps).write_ipc(file),
    "polars csv": lambda steps, file: polars.from_pandas(makers.widened(steps)).write_csv(file),
    "npz": lambda steps, file: np.savez(file, **as_arrays(steps)),
    "npz, compressed and by column": lambda steps, file: np.savez_compressed(
        file, **{name: np.asfortranarray(array) for name, array in as_arrays(steps).items()}
    ),
    "pandas csv": lambda steps, file: makers.widened(steps).to_csv(file),
    "pandas csv of lists": lambda steps, file: as_lists(steps).to_csv(file),
    "pandas csv of NumPy's numbers": lambda steps, file: (
        steps.assign(obs=steps.obs.map(list))[PLAIN]
        .assign(next_obs=as_lists(steps).next_obs, action=as_lists(steps).action)
        .to_csv(file)
    ),
    "a German spreadsheet": lambda steps, file: makers.widened(steps).to_csv(
        file, sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n", index=False
    ),
    "savetxt": savetxt,
    "savetxt with commas": lambda steps, file: savetxt(steps, file, delimiter=","),
    "csv.gz": lambda steps, file: makers.widened(steps).to_csv(file, compression="gzip"),
    "feather": lambda steps, file: steps.to_feather(file),
    "zstd arrow": lambda steps, file: polars.from_pandas(steps).write_ipc(file, compression="zstd"),
    "brotli parquet": lambda steps, file: steps.to_parquet(file, compression="brotli"),
    "lzf hdf5": lambda steps, file: write_hdf5(file, as_arrays(steps), compression="lzf", shuffle=True),
    "hdf5 with room to grow": write_hdf5_with_room,
    "json lines": lambda steps, file: steps.to_json(file, orient="records", lines=True, double_precision=15),
    "json lines of episodes": write_batches,
    "flags as words": lambda steps, file: steps.assign(
        terminal=steps.terminal.astype(str), truncated=np.where(steps.truncated, "yes", "no")
    ).to_parquet(file),
    "flags as words, npz": lambda steps, file: np.savez(
        file, **as_arrays(steps) | {"terminal": np.where(steps.terminal, "True", "False")}
    ),
    "ids as uuids": lambda steps, file: with_ids(steps, lambda number: uuid.UUID(int=number)).to_parquet(file),
    "ids as times": lambda steps, file: with_ids(steps, lambda n: pandas.Timestamp(n, tz="CET")).to_parquet(file),
    "ids as categories": lambda steps, file: steps.assign(episode=pandas.Categorical(names(steps))).to_feather(file),
    "ids as text, npz": lambda steps, file: np.savez(file, **as_arrays(steps), episode=names(steps)),
    "ids as objects, npz": lambda steps, file: np.savez(file, **as_arrays(steps), episode=np.array(names(steps), "O")),
    "ids past 2^53, npz": lambda steps, file: np.savez(file, **as_arrays(steps), episode=steps.episode + 2**62),
    "ids as text, hdf5": lambda steps, file: write_hdf5(file, as_arrays(steps) | {"episode": names(steps)}),
    "ids as bytes, hdf5": lambda steps, file: write_hdf5(
        file, as_arrays(steps) | {"episode": np.array(names(steps), "S")}
    ),
    "tabs and capitals": lambda steps, file: makers.widened(steps).rename(columns=str.upper).to_csv(file, sep="\t"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_tables(study, steps, writer):
    with open(study.folder / "logs", "w+b") as file:
        WRITERS[writer](steps, file)
    assert_loads_as(steps, study, "logs")


def test_a_folder_of_parquet_parts(study, steps):
    (study.folder / "parts").mkdir()
    (study.folder / "parts/_SUCCESS").touch()
    for number, start in enumerate(range(0, len(steps), 30)):
        steps[PLAIN][start : start + 30].to_parquet(study.folder / f"parts/part-{number}.parquet")
    assert_loads_as(steps, study, "parts")
    steps.drop(columns=["next_obs", "truncated"]).to_parquet(study.folder / "keyed", partition_cols=["episode"])
    assert_loads_as(without_the_cut_rows(steps), study, "keyed")


def test_one_hot_observations_pack_far_better_than_others(study):
    states = np.arange(10_001) // 10
    obs = np.eye(1001, dtype="u1")[states]
    flags = {"terminal": np.zeros(10_000), "truncated": np.zeros(10_000)}
    np.savez_compressed(study.folder / "logs.npz", obs=obs[1:], action=states[1:] % 2, reward=np.ones(10_000), **flags)
    assert 8 * obs.size > (64 << 20) + 100 * (study.folder / "logs.npz").stat().st_size
    assert "9999 transitions" in loading(study, "logs.npz").run()


def test_a_file_that_holds_no_table_is_called_what_it_is(study, steps):
    steps.to_pickle(study.folder / "logs.pkl")
    steps.to_pickle(study.folder / "logs.pkl.gz")
    steps.to_json(study.folder / "logs.json", indent=1)
    np.save(study.folder / "logs.npy", np.zeros(3))
    called = {"pkl": "it is a pickle", "pkl.gz": "unpacked it is a pickle", "json": "it is JSON", "npy": "NumPy array"}
    for ending, words in called.items():
        assert words in loading(study, f"logs.{ending}").refusal()


def test_a_lone_done_is_asked_about(study, steps):
    steps[PLAIN[:4]].assign(done=steps.terminal | steps.truncated).to_parquet(study.folder / "logs")
    assert "`done` may mean" in loading(study, "logs").refusal()
    ends, at_limit = steps.terminal | steps.truncated, steps.step == 19
    assert_loads_as(steps.assign(terminal=ends & ~at_limit, truncated=at_limit), study, "logs", time_limit=20)
    assert_loads_as(steps.assign(terminal=ends, truncated=False), study, "logs", columns={"terminal": "done"})


def test_one_step_episodes_are_ordinary(study, steps):
    firsts = steps[steps.step == 0].assign(terminal=True)
    firsts[["obs", "action", "reward", "terminal"]].to_parquet(study.folder / "logs")
    assert_loads_as(firsts, study, "logs", columns={"truncated": "none"})


def test_a_bad_value_is_refused_with_its_row(study, steps):
    wide = makers.widened(steps)
    wide.loc[17, "obs_4"] = np.nan
    wide.to_csv(study.folder / "logs.csv")
    assert "`obs_4` in row 17 (line 19) is NaN" in loading(study, "logs.csv").refusal()
    short = steps.copy()
    short.at[30, "action"] = short.action[30][:2]
    short.to_parquet(study.folder / "logs.parquet")
    assert "row 30 (counting from 0) has 2 values" in loading(study, "logs.parquet").refusal()


def test_data_without_a_simulator_is_scored_alike_by_policy_and_by_column(study, steps):
    policy, tables = load_policy(HOPPER), []
    steps[COLUMNS].assign(next_action=list(policy(np.stack(steps.next_obs)))).to_parquet(study.folder / "logs")
    for target in ({}, {"policy": "policy"}):
        stages = {
            "policy": {"load_policy": {"path": HOPPER}},
            "logs": {"load_dataset": {"path": "logs"}},
            "training": {"subset": {"dataset": "logs", "episodes": [0, 0.75]}},
            "held_out": {"subset": {"dataset": "logs", "episodes": [0.75, 1]}},
            "q": {"train": {"algorithm": "fqe", "dataset": "training", "steps": 50, "hidden": [8], **target}},
            "scores": {"score": {"estimator": "q", "dataset": "held_out", **target}},
        }
        study.write(stages).run()
        tables.append(study.table("scores"))
    assert (tables[0].seen == 0).all() and tables[0].value_mae.isna().all()
    np.testing.assert_allclose(tables[0].bellman_mse, tables[1].bellman_mse, rtol=1e-4)
    assert len(study.table("training")) + len(study.table("held_out")) == len(steps)
    stages["truth"] = {"oracle": {"policy": "policy", "dataset": "held_out"}}
    assert "`qpos`" in study.write(stages).refusal()


def test_true_values_need_states_that_repeat_the_logged_steps(study):
    stages = {
        "policy": {"load_policy": {"path": HOPPER}},
        "own": {"collect": {"policy": "policy", "noise": 0.3, "transitions": 60}},
        "exact": {"oracle": {"policy": "policy", "dataset": "own", "horizon": 30}},
    }
    study.write(stages).run()
    logged = study.table("own")[[*COLUMNS, "qpos", "qvel"]]
    stages["logs"] = {"load_dataset": {"path": "logs.hdf5", "env": "Hopper-v4"}}
    stages["truth"] = {"oracle": {"policy": "policy", "dataset": "logs", "horizon": 30}}
    makers.d4rl_dataset(study.folder / "logs.hdf5", logged)
    study.write(stages).run()
    pandas.testing.assert_series_equal(study.table("truth").q_true, study.table("exact").q_true, rtol=1e-4)
    makers.d4rl_dataset(study.folder / "logs.hdf5", logged.assign(qvel=np.roll(logged.qvel, 1)))
    assert "row 0" in study.refusal()


def test_what_a_table_leaves_open_is_asked(study, steps):
    steps[PLAIN].rename(columns={"terminal": "fell", "truncated": "cut"}).to_parquet(study.folder / "logs")
    assert "no column looks like `terminal`" in loading(study, "logs", columns={"truncated": "cut"}).refusal()
    steps[PLAIN].rename(columns={"obs": "obs1", "next_obs": "obs2"}).to_parquet(study.folder / "logs")
    assert "are whole vectors" in loading(study, "logs").refusal()
    assert_loads_as(steps, study, "logs", columns={"obs": "obs1", "next_obs": "obs2"})
    (study.folder / "logs").write_text("obs,action,reward,terminal,truncated\n1,2,(0.5),1,0\n")
    assert "`(0.5)`, which is not a number" in loading(study, "logs").refusal()


def test_step_numbers_show_gaps_and_disorder(study, steps):
    steps[COLUMNS[1:]].sample(frac=1, random_state=0).to_parquet(study.folder / "logs")
    loading(study, "logs").run()
    loaded = study.table("data")
    assert sorted(zip(loaded.reward, loaded.step, strict=True)) == sorted(zip(steps.reward, steps.step, strict=True))
    assert loaded.episode.nunique() == steps.episode.nunique()
    rows = steps[COLUMNS[:6]].assign(done=steps.terminal | steps.truncated)
    rows[rows.step != 3].to_parquet(study.folder / "logs")
    assert f" {(steps.terminal & (steps.step < 19)).sum()} terminals" in loading(study, "logs", time_limit=20).run()
    assert "`time_limit` is too low" in loading(study, "logs", time_limit=5).refusal()
