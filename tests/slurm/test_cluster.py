"""Against a real Slurm: .ci/slurm pytest tests/slurm"""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import conftest
import pytest
import yaml
from conftest import HOPPER, Study

ON_SLURM = ["--executor", "slurm", "--checkpoint-every", "0.2"]
POLICY = {"policy": {"load_policy": {"path": HOPPER}}}
DATA = {**POLICY, "data": {"collect": {"policy": "policy", "noise": 0.3, "transitions": 500}}}


def training(steps):
    train = {"algorithm": "fqe", "policy": "policy", "dataset": "data", "seed": "$seed", "steps": steps}
    score = {"estimator": "q", "policy": "policy", "dataset": "data"}
    return {**DATA, "q": {"train": {**train, "hidden": [64, 64]}}, "scores": {"score": score}}


def script(text, **resources):
    """A stage whose shell text gets the output folder as $1 and the seed as $2."""
    run = ["sh", "-c", f'{text}; echo done > "$1/done"', "sh", "{out}", "$seed"]
    return {
        "mine": {
            "command": {"run": [part.replace("$", "$$") for part in run[:3]] + run[3:], "outputs": {"done": "file"}},
            "resources": resources,
        }
    }


def slurm(*arguments):
    return subprocess.run(arguments, check=True, capture_output=True, text=True).stdout


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def contents(view):
    files = {str(path.relative_to(view)): path.read_bytes() for path in view.rglob("*") if path.is_file()}
    assert files
    return files


class Cluster(Study):
    """A study in an awkward folder, whose calls of sbatch and squeue are counted and can be made to go wrong."""

    def __init__(self, folder):
        super().__init__(folder / "it's a $(study) of 100%j; `ls`")
        self.folder.mkdir()
        self.outside = folder
        self.profile()
        self.wrap("sbatch")
        self.wrap("squeue")

    def profile(self, **settings):
        usual = {"poll_seconds": 0.3, "file_system_lag": 2}
        (self.folder / "trustbell-slurm.yaml").write_text(yaml.safe_dump(usual | settings))

    def wrap(self, program, first=":"):
        """`first` is shell text. In it, `real` is the program and $n counts its calls."""
        calls, real = self.outside / f"{program}.calls", shutil.which(program, path=os.defpath)
        lines = [f'real() {{ {real} "$@"; }}', '[ "$1" = --version ] && exit', f'echo "$*" >> {calls}']
        lines += [f"n=$(wc -l < {calls})", first, 'real "$@"']
        calls.touch()
        (self.outside / program).write_text("\n".join(["#!/bin/sh", *lines, ""]))
        (self.outside / program).chmod(0o755)

    def calls(self, program):
        return (self.outside / f"{program}.calls").read_text().splitlines()

    def start(self):
        command = [conftest.PROGRAM, "run", "study.yaml", "--cache", "cache", *ON_SLURM]
        return subprocess.Popen(command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def training_job(self):
        """The id of a job that has saved a checkpoint."""
        wait_for(lambda: any(path.is_file() for path in self.folder.glob("cache/v1/checkpoints/**/*")))
        return wait_for(lambda: slurm("/usr/bin/squeue", "--noheader", "--states=running", "--format=%i").split())[0]

    def record(self, file):
        return self.call("trace", self.view / file).stdout

    def assert_as_local(self):
        local = Study(self.outside / "local")
        local.folder.mkdir()
        shutil.copy(self.folder / "study.yaml", local.folder)
        said = local.run()
        assert contents(self.view) == contents(local.view)
        assert self.call("verify").returncode == 0
        assert json.loads(self.run("--json"))["ran"] == 0
        return said


def finish(driver):
    said = driver.communicate(timeout=300)[0]
    assert driver.returncode == 0, said
    return said


def queue():
    return slurm("/usr/bin/squeue", "--noheader")


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    # Never on a cluster that other people use.
    assert "ClusterName=test" in open(os.environ["SLURM_CONF"]).read()  # noqa: SIM115
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    yield Cluster(tmp_path)
    slurm("scancel", "--me")
    wait_for(lambda: not queue())


def test_the_bytes_are_those_of_a_local_run_and_resources_reach_sbatch(cluster):
    stages = training(100)
    stages["q"]["resources"] = {"time": "2h", "memory": "700M", "sbatch": {"comment": "it's $$(mine)"}}
    stages["table"] = {"correlate": {"scores": "scores", "over": "seed", "x": "bellman_mse", "y": "mean_q"}}
    seeds = [{"name": name, "value": value} for value, name in enumerate(["a b", "$(touch x)", "%j;'"])]
    stages["q"]["train"]["seed"] = "$seed.value"
    cluster.profile(partition="main", setup=["export SITE=1"])
    cluster.write(stages, axes={"seed": [seed | {"name": seed["name"].replace("$", "$$")} for seed in seeds]})
    assert "6 ran" not in cluster.run(*ON_SLURM, "q")
    cluster.run(*ON_SLURM)
    cluster.assert_as_local()
    [call] = [call for call in cluster.calls("sbatch") if "--comment=it's $(mine)" in call]
    assert {"--mem=700M", "--time=120", "--partition=main"} <= set(call.split())
    assert len(cluster.calls("sbatch")) == 5 and not list(cluster.outside.rglob("x"))


@pytest.mark.parametrize("accident", ["requeue", "scancel"])
def test_a_job_that_is_cut_off_goes_on_from_its_checkpoint(cluster, accident):
    driver = cluster.write(training(60_000), axes={"seed": [0]}).start()
    job = cluster.training_job()
    if accident == "requeue":
        slurm("scontrol", "requeue", job)
        # Slurm would wait two minutes to start it again. Within the same second, the node would refuse it.
        wait_for(lambda: " PD " in queue())
        time.sleep(2)
        slurm("scontrol", "update", f"jobid={job}", "starttime=now")
    else:
        slurm("scancel", job)
    said = finish(driver)
    assert said.count("of `q`") == (1 if accident == "requeue" else 2), said
    assert "resumed_at_step" in cluster.record("q/seed=0/estimator.safetensors")
    cluster.assert_as_local()


def test_a_killed_driver_finds_its_jobs_and_they_outlive_edits(cluster, monkeypatch):
    program = shutil.copy(conftest.PROGRAM, cluster.outside / "trustbell")
    cluster.profile(batch_seconds=0)
    cluster.write(training(30_000), axes={"seed": [0, 1, 2]})
    manifest = (cluster.folder / "study.yaml").read_text()
    with monkeypatch.context() as patch:
        patch.setattr(conftest, "PROGRAM", program)
        driver = cluster.start()
    cluster.training_job()
    driver.kill()
    driver.wait()
    program.write_text("rebuilt")
    (cluster.folder / "study.yaml").write_text("edited")
    wait_for(lambda: " PD " not in queue())
    (cluster.folder / "study.yaml").write_text(manifest)
    assert "of `q`" not in finish(cluster.start())
    cluster.assert_as_local()


def test_detach_look_and_cancel(cluster):
    cluster.profile(batch_seconds=0)
    cluster.write(script("sleep 600"), axes={"seed": [0, 1, 2]})
    assert "The driver goes on" in cluster.run(*ON_SLURM, "--detach")
    wait_for(lambda: "2 are in running tasks" in cluster.call("status", "study.yaml").stdout)
    assert "1 are pending" in cluster.call("status", "study.yaml").stdout
    assert "cancelled 3 instances" in cluster.call("cancel", "study.yaml").stdout
    wait_for(lambda: not queue() and "under way" not in cluster.call("status", "study.yaml").stdout)
    assert len(cluster.calls("sbatch")) == 1


def test_a_real_failure_shows_its_instance_and_log_and_is_not_retried(cluster):
    cluster.write(script('[ "$2" = 0 ] || { echo the cause; exit 3; }'), axes={"seed": [0, 1]})
    finished = cluster.call("run", "study.yaml", *ON_SLURM)
    assert finished.returncode == 1 and "mine [seed=1] failed" in finished.stdout
    assert "the cause" in (cluster.folder / finished.stdout.split("log: ")[1].splitlines()[0]).read_text()
    assert list(contents(cluster.view)) and len(cluster.calls("sbatch")) == 1


@pytest.mark.parametrize(("needed", "code", "requests"), [(400, 0, [100, 200, 400]), (9000, 1, [100, 200, 400, 800])])
def test_memory_is_doubled_a_bounded_number_of_times(cluster, needed, code, requests):
    # Without cgroups Slurm enforces no memory, so the task ends as its log would then show.
    killed = "echo 'slurmstepd: error: Detected 1 oom-kill event(s)'; kill -9 $$"
    cluster.profile(setup=[f'[ "$SLURM_MEM_PER_NODE" -ge {needed} ] || {{ {killed}; }}'])
    finished = cluster.write(script("true", memory="100M"), axes={"seed": [0]}).call("run", "study.yaml", *ON_SLURM)
    assert finished.returncode == code and "ran out of memory at 200 MB" in finished.stdout
    assert [int(call.split("--mem=")[1].split("M")[0]) for call in cluster.calls("sbatch")] == requests


def test_a_job_that_runs_out_of_time_goes_on_from_its_checkpoint(cluster):
    driver = cluster.write(training(60_000), axes={"seed": [0]}).start()
    job = cluster.training_job()
    # Slurm looks at time limits only twice a minute, so the job is held still until then.
    slurm("scancel", "--batch", "--signal=STOP", job)
    slurm("scontrol", "update", f"jobid={job}", "endtime=now+1")
    assert "ran out of time, and is sent again" in finish(driver)
    assert "resumed_at_step" in cluster.record("q/seed=0/estimator.safetensors")
    cluster.assert_as_local()


TIMED_OUT = "echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1"
FULL = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"


@pytest.mark.parametrize(
    ("program", "first"),
    [
        ("sbatch", f'[ $n = 1 ] && {{ real "$@"; {TIMED_OUT}; }}'),
        ("sbatch", f"[ $n = 1 ] && {{ {TIMED_OUT}; }}"),
        ("sbatch", f'case "$*" in *--array=0-[2-9]*) {FULL};; esac'),
        ("squeue", "[ $n -le 3 ] && exit 1"),
    ],
    ids=["accepted without an answer", "lost", "full queue", "squeue down"],
)
def test_a_faltering_scheduler_gets_each_job_once(cluster, program, first):
    cluster.wrap(program, first)
    cluster.profile(batch_seconds=0, setup=[f"echo started >> {cluster.outside}/started"])
    cluster.write(script("sleep 1"), axes={"seed": [0, 1, 2, 3]}).run(*ON_SLURM)
    assert len((cluster.outside / "started").read_text().split()) == 4


def test_a_refusal_by_slurm_is_shown(cluster):
    finished = cluster.write(script("true", partition="nowhere"), axes={"seed": [0]}).call(
        "run", "study.yaml", *ON_SLURM
    )
    assert finished.returncode == 1 and "invalid partition" in finished.stdout


def tasks_per_call(cluster):
    return [int(call.split("--array=0-")[1].split()[0]) + 1 for call in cluster.calls("sbatch")]


def test_arrays_and_the_queue_stay_within_their_limits(cluster):
    cluster.wrap("sbatch", f"/usr/bin/squeue --noheader --array --states=pending | wc -l >> {cluster.outside}/queued")
    cluster.profile(batch_seconds=0, max_queued=104)
    stages = {**DATA, "few": {"subset": {"dataset": "data", "keep": 5, "seed": "$seed"}}}
    cluster.write(stages, axes={"seed": {"range": 110}}).run(*ON_SLURM)
    queued = map(int, (cluster.outside / "queued").read_text().split())
    # `.ci/slurm` sets max_array_tasks=80, below its MaxArraySize.
    assert max(tasks_per_call(cluster)) == 80 and sum(tasks_per_call(cluster)) == 112
    assert max(before + sent for before, sent in zip(queued, tasks_per_call(cluster), strict=True)) <= 104


def test_three_thousand_instances_are_a_few_jobs(cluster):
    stages = training(10)
    stages["test"] = {"subset": {"dataset": "data", "keep": 20, "seed": "$test_seed"}}
    stages["q"]["train"]["snapshots"] = 1
    stages["scores"]["score"]["dataset"] = "test"
    (cluster.folder / "trustbell-slurm.yaml").unlink()
    cluster.write(stages, axes={"seed": {"range": 50}, "test_seed": {"range": 60}})
    started = time.monotonic()
    assert "3112 ran" in cluster.run("--executor", "slurm")
    seconds, sent = time.monotonic() - started, tasks_per_call(cluster)
    print(f"\n{seconds:.1f} s on Slurm, with arrays of {sent} tasks and {len(cluster.calls('squeue'))} calls of squeue")
    print(cluster.assert_as_local().splitlines()[-2], "locally")
    assert sum(sent) <= 30 and len(sent) <= 10


def test_a_cancelled_program_is_run_again_even_if_it_exits_well(cluster):
    marker = cluster.outside / "started"
    text = f"""trap 'echo half > "$1/done"; exit 0' TERM; [ -e {marker} ] || {{ touch {marker}; sleep 600; }}"""
    driver = cluster.write(script(text), axes={"seed": [0]}).start()
    wait_for(marker.exists)
    slurm("scancel", "--me")
    finish(driver)
    assert (cluster.view / "mine/seed=0/done").read_text() == "done\n"


def test_fail_fast_takes_the_other_jobs_along(cluster):
    cluster.profile(batch_seconds=0)
    cluster.write(
        script("mkdir " + str(cluster.outside / "first") + " && exit 3; sleep 600"), axes={"seed": [0, 1, 2, 3]}
    )
    assert cluster.call("run", "study.yaml", *ON_SLURM, "--fail-fast").returncode == 1
    wait_for(lambda: not queue())
    cluster.call("gc")
    assert not list(cluster.folder.glob("cache/v1/cluster/trustbell-*"))


@pytest.mark.parametrize(
    ("limit", "calls"), [("AssocGrpCPUMinutesLimit", 1), ("MaxCpuPerAccount", 1), ("AssocMaxSubmitJobLimit", 10)]
)
def test_a_limit_that_waiting_cannot_lift_ends_the_run(cluster, limit, calls):
    general = "Batch job submission failed: Job violates accounting/QOS policy (job submit limit, ...)"
    cluster.wrap("sbatch", f"printf 'sbatch: error: %s\\n' {limit} '{general}' >&2; exit 1")
    cluster.profile(poll_seconds=0.1)
    finished = cluster.write(script("true"), axes={"seed": [0]}).call("run", "study.yaml", *ON_SLURM)
    assert finished.returncode == 1 and limit in finished.stdout
    assert len(cluster.calls("sbatch")) == calls


@pytest.mark.parametrize(("partition", "granted"), [("long", "long 12:00:00"), (None, "main 3:00:00")])
def test_time_is_bounded_by_the_partition_that_the_environment_names(cluster, monkeypatch, partition, granted):
    if partition:
        monkeypatch.setenv("SBATCH_PARTITION", partition)
    cluster.profile(setup=[f'/usr/bin/squeue -h -j "$SLURM_JOB_ID" -o "%P %l" > {cluster.outside}/granted'])
    said = cluster.write(script("true", time="12h"), axes={"seed": [0]}).run(*ON_SLURM)
    assert (cluster.outside / "granted").read_text().strip() == granted
    assert ("gets only 180 minutes" in said) == (partition is None)


def test_memory_per_cpu_stands_alone_and_is_doubled(cluster):
    killed = "echo 'slurmstepd: error: Detected 1 oom-kill event(s)'; kill -9 $$"
    cluster.profile(sbatch={"mem-per-cpu": "100M"}, setup=[f'[ "$SLURM_MEM_PER_CPU" -ge 200 ] || {{ {killed}; }}'])
    cluster.write(script("true"), axes={"seed": [0]}).run(*ON_SLURM)
    asked = [word for call in cluster.calls("sbatch") for word in call.split() if word.startswith("--mem")]
    assert asked == ["--mem-per-cpu=100M", "--mem-per-cpu=200M"]


@pytest.fixture
def node_without_memory():
    path = Path(os.environ["SLURM_CONF"])
    usual = path.read_text()

    def configure(text, megabytes):
        path.write_text(text)
        slurm("scontrol", "reconfigure")
        wait_for(lambda: slurm("sinfo", "--noheader", "--partition=main", "--format=%m").strip() == megabytes, 30)

    configure(usual.replace(" RealMemory=4000", ""), "1")
    yield
    configure(usual, "4000")


def test_no_memory_is_asked_of_nodes_that_have_none_configured(cluster, node_without_memory):
    cluster.write(script("true"), axes={"seed": [0]}).run(*ON_SLURM)
    [call] = cluster.calls("sbatch")
    assert "--mem" not in call
