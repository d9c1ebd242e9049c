"""What `protosweep slurm` works out without a Slurm: the script, what a job takes, and when it goes on."""

import subprocess
import sys
import time
from contextlib import suppress

import pytest

import protosweep
from protosweep.errors import Interrupted
from protosweep.platform.slurm import allocation, progress, script
from protosweep.platform.slurm.options import Options
from protosweep.platform.slurm.request import Grant, Need
from protosweep.store.sweep_record import SweepRecord
from tests import support

IDLE = "def train(params, seed):\n    return {'val/score': 1}"


@pytest.fixture
def spec():
    support.write("idle.py", IDLE)
    return support.write_spec({"name": "idle", "method": "idle:train"})


def test_the_printed_script_passes_each_word_on_unchanged(spec, home, tmp_path):
    odd = "note=a b; $(touch made) 'c'"
    printed = support.cli("slurm", spec, odd, "--print", "--", "-N", "2", "--time=2:00:00", "--comment=my job").stdout
    assert "#SBATCH -N 2\n#SBATCH --time=2:00:00\n#SBATCH '--comment=my job'\n" in printed
    echo = support.write("echo", '#!/bin/sh\nprintf "%s\\n" "$PWD" "$PROTOSWEEP_HOME" "$@"; exit 7')
    echo.chmod(0o755)
    ran = subprocess.run(
        ["bash", "-c", printed.replace(sys.executable, str(echo.absolute()))], cwd="/", capture_output=True, text=True
    )
    assert ran.stdout.splitlines() == [str(tmp_path), str(home), "-m", "protosweep", "sweep", "--", "spec.yaml", odd]
    assert ran.returncode == 7


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["search.trails=3"], [], "trials"),
        ([], ["-t", "2"], "at least 5"),
        ([], ["--time=4:59"], "at least 5"),
        ([], ["--array=0-3"], "several drivers"),
        ([], ["--comment=a\nrm -r ~"], "line break"),
        ([], ["gpu"], "not an option"),
    ],
)
def test_a_job_that_could_not_work_is_refused_before_it_is_queued(spec, arguments, options, message):
    with pytest.raises(protosweep.InputError, match=message):
        protosweep.slurm(spec, *arguments, sbatch=options, submit=False)


def test_a_changed_sweep_is_refused_before_it_is_queued(spec, in_process):
    protosweep.sweep(spec)
    with pytest.raises(protosweep.InputError, match="--restart"):
        protosweep.slurm(spec, "x=3", submit=False)


def test_slurms_time_formats():
    times = {
        "90": 5400,
        "2:30": 150,
        "1:02:03": 3723,
        "2-3": 183600,
        "1-0:05": 86700,
        "1-0:0:7": 86407,
        "UNLIMITED": None,
    }
    assert {text: script.seconds_in(text) for text in times} == times


@pytest.mark.parametrize(
    ("variables", "gpus", "megabytes"),
    [
        ({}, 0, None),
        ({"SLURM_GPUS_ON_NODE": "2", "SLURM_MEM_PER_GPU": "500"}, 2, 1000),
        ({"SLURM_JOB_GPUS": "1,3,4", "SLURM_MEM_PER_CPU": "100"}, 3, 600),
        ({"SLURM_MEM_PER_NODE": "0"}, 0, None),
    ],
)
def test_a_nodes_share_is_what_slurm_gave(monkeypatch, variables, gpus, megabytes):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "6")
    assert allocation.share() is None
    for name, value in (variables | {"SLURMD_NODENAME": "n7"}).items():
        monkeypatch.setenv(name, value)
    assert allocation.share() == allocation.Share("n7", 6, gpus, megabytes and megabytes * 2**20)


@pytest.mark.parametrize(
    ("options", "gpus"),
    [
        ("-N 2", 0),
        ("--gres=gpu", 2),
        ("--gres gpu:a100", 2),
        ("--gres=tmp:100,gpu:a100:3,gpu:v100:1", 8),
        ("--gres=gpumem:20", 0),
        ("--gpus-per-node=1g.5gb:3", 6),
        ("-G5", 5),
        ("--gpus-per-task=2", 4),
        ("--gpus-per-task=2 --ntasks-per-node=3", 12),
        ("-n 6 --ntasks-per-gpu=2", 3),
    ],
)
def test_the_gpus_that_options_ask_for_on_two_nodes(options, gpus):
    assert Options(options.split()).gpus(2) == gpus


def test_each_nodes_gpus_are_read_from_scontrol():
    details = """JobId=1 JobName=Nodes=x GRES=gpu:9
   JOB_GRES=gpu:7
     Nodes=n[1-2] CPU_IDs=0-3 Mem=8000 GRES=gpu:a100:2(IDX:0,3),tmp(CNT:100),gpu:v100:1(IDX:4)
     Nodes=n3 CPU_IDs=0 Mem=8000 GRES=
"""
    assert allocation.gpus_by_nodelist(details) == {"n[1-2]": "gpu:a100:2,gpu:v100:1", "n3": ""}


@pytest.mark.parametrize(
    ("need", "options", "granted", "added"),
    [
        (Need(1, 1), "--gpus=4", 1, "--cpus-per-gpu=1"),
        (Need(1, 1), "--gpus=4", 32, "--cpus-per-gpu=8"),  # the site's default stays
        (Need(2, 0.25), "--gpus=4", 1, "--cpus-per-gpu=8"),
        (Need(6, 2), "--gpus=4", 1, "--cpus-per-gpu=3"),
        (Need(1, 1), "--gpus=4 -c 2", 2, ""),
        (Need(1, 1), "--gpus=4 --exclusive", 64, ""),
        (Need(1, 0), "--gpus=4", 1, ""),
    ],
)
def test_every_card_gets_the_cores_that_its_trials_take(need, options, granted, added):
    assert need.cores_option(options.split(), Grant(1, granted, 4, 4)) == added.split()


def test_how_many_trials_run_at_once():
    grant = Grant(nodes=2, cores=12, gpus=4, most_on_a_node=2)
    for need, trials in ((Need(1, 1), 4), (Need(1, 0.25), 12), (Need(1, 0.4), 8), (Need(6, 2), 2), (Need(5, 0), 2)):
        assert f"up to {trials} trials at once" in need.in_words(grant)
    assert "They take no GPU" in Need(1, 0).in_words(grant)
    for need, cause in ((Need(4, 1), "cards would stay idle"), (Need(1, 4), "4 GPUs on one node")):
        with pytest.raises(protosweep.InputError, match=cause):
            need.in_words(grant)


def test_a_budget_counts_across_requeues_and_starts_again_in_a_new_job(in_process, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + clock[0])
    support.before_each_run(monkeypatch, lambda: clock.__setitem__(0, clock[0] + 3600))
    source = """
    import os
    def train(params, seed):
        if params["x"] % 2:
            open(os.environ["PROTOSWEEP_HOME"] + "/sweeps/long/stop-request", "w").close()
        return {"val/score": params["x"]}
    """
    support.write("hour.py", source)
    spec = {"name": "long", "method": "hour:train", "space": {"x": list(range(9))}, "budget": "4.5h"}
    spec = support.write_spec(spec | {"search": {"sampler": "grid", "seeds": 1}} | support.may_ask_to_stop())

    def job(number, requeues):
        monkeypatch.setenv("SLURM_JOB_ID", str(number))
        monkeypatch.setenv("SLURM_RESTART_COUNT", str(requeues))
        with suppress(Interrupted):
            protosweep.sweep(spec)
        (sweep,) = protosweep.status()["sweeps"]
        return clock[0] / 3600, sweep["driver"]

    assert [job(7, 0), job(7, 1)] == [(2, "was stopped on request"), (4, "was stopped on request")]
    assert job(7, 2) == job(7, 3) == (5, "spent its time budget")
    assert job(8, 0) == (6, "was stopped on request")


STOP = 'touch "$PROTOSWEEP_HOME/sweeps/long/stop-request"; sleep 60'


@pytest.mark.parametrize(
    ("body", "goes_on"),
    [
        ("true", [False, False]),
        ("date >> log.txt; mkdir -p saved; date > saved/last.pt", [True, False]),
        ("mkdir -p saved; cat saved/last.pt; date > saved/last.pt", [True, True]),
        ("cat $PROTOSWEEP_OUT/last.pt; date > $PROTOSWEEP_OUT/last.pt", [True, True]),
        ("cat last.pt || date > last.pt", [True, False]),
    ],
)
def test_a_script_gets_further_only_if_it_takes_up_its_files_and_saves_new_ones(body, goes_on, in_process, store):
    support.write("long.sh", f"{body}\n{STOP}")
    spec = {"name": "long", "command": "sh long.sh {seed}", "read": {"val/score": r"score=(\S+)"}}
    found = []
    for _ in goes_on:
        time.sleep(0.02)  # a file's time is a little coarser than the clock
        started = time.time()
        with pytest.raises(Interrupted):
            protosweep.sweep(spec | support.may_ask_to_stop())
        found.append(progress.why_none(SweepRecord(store, "long"), started))
    assert [reason is None for reason in found] == goes_on
    (run,) = store.run_ids()
    assert all(f"run {run} (#0, seed 0)" in reason for reason in found if reason)


def test_a_finished_run_or_a_checkpoint_is_progress(tiny, in_process, store, monkeypatch):
    protosweep.sweep(tiny, "search.seeds=[0]")
    sweep, started = SweepRecord(store, "tiny"), time.time()
    assert progress.why_none(sweep, 0) is None and "before a run had started" in progress.why_none(sweep, started)
    monkeypatch.setattr("protosweep.sweeps.executor.Stop.wanted", lambda _stop: len(store.run_ids()) > 1)
    assert not protosweep.sweep(tiny, "search.seeds=[0,1]").finished
    assert progress.why_none(SweepRecord(store, "tiny"), started) is None


@pytest.mark.parametrize(("option", "variable"), [("time", "SBATCH_TIMELIMIT"), ("array", "SBATCH_ARRAY_INX")])
def test_an_option_may_come_from_the_variable_that_sbatch_reads(option, variable, monkeypatch):
    monkeypatch.setenv(variable, "1")
    assert Options([]).value(option) == "1"
