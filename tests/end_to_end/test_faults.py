"""The short form of the fault campaign, and stopping on request."""

import contextlib
import os
import random
import signal
import subprocess
import time

import pytest

import protosweep
from protosweep.system.environment import environment, usable_cores
from tests import fault_campaign, support
from tests.fault_campaign import Sweep
from tests.support import servers

pytestmark = pytest.mark.slow


def go_on_here(sweep):
    """A second Ray would double each test's time. The test with one worker, below, goes on with one."""
    with contextlib.chdir(sweep.folder), environment(sweep.env):
        assert protosweep.sweep("spec.yaml").finished
        protosweep.sync()


@pytest.mark.parametrize("kind", ["llm actor + sigterm + mlflow", "full disk", "script: driver"])
def test_the_same_command_finishes_after_a_fault(kind, empty_mirror, in_process):
    if kind == "full disk" and not servers.can_mount():
        pytest.skip("a full disk needs the right to mount a tmpfs")
    with fault_campaign.Campaign(empty_mirror, go_on_here) as campaign:
        campaign.inject(kind, seed=0)


def test_ctrl_c_and_then_damaged_files_and_a_relative_home_from_another_folder(tmp_path, empty_mirror, in_process):
    sweep = Sweep(tmp_path / "first", mirror=empty_mirror).start("--home", "home")
    support.wait_until(lambda: sweep.done() and 4 <= int(sweep.steps()[-1][2]) <= 8)  # so that there is a checkpoint
    slow = support.write(sweep.slow, "")
    os.killpg(sweep.driver.pid, signal.SIGINT)  # as a terminal sends it
    assert sweep.wait() == 130
    output = sweep.output.read_text()
    assert "To go on: protosweep sweep spec.yaml --home home" in output and "Traceback" not in output
    assert "RUNNING" not in {run.info.status for run in support.mlflow_runs(sweep.home, "walk")[1]}

    done, steps = sweep.done(), len(sweep.steps())
    slow.unlink()
    sweep.damage_files(random.Random(0))
    protosweep.sweep("first/spec.yaml", home="first/home")
    protosweep.sync(home="first/home")
    sweep.check_finished(done, steps)
    assert not list(tmp_path.rglob("mlruns"))


@pytest.mark.essential
def test_a_search_with_one_worker_is_killed_and_goes_on_to_the_same_runs(tmp_path, empty_mirror, monkeypatch):
    sweep = Sweep(tmp_path / "sweep", mirror=empty_mirror, pause=0.01)
    searched = {"space": {"x": {"low": 0, "high": 3}}, "search": {"runs": 14}, "resources": {"cpu": usable_cores()}}
    spec = support.write_spec(sweep.spec | searched, sweep.folder / "spec.yaml")
    sweep.start().until_step(8 * fault_campaign.STEPS + 5)
    sweep.driver.kill()
    support.wait_until(lambda: not servers.marked(fault_campaign.TAG, str(sweep.folder)))
    # A dying process loses its environment, by which it is found, a moment before it lets go of its locks.
    support.wait_until(lambda: not protosweep.status(home=sweep.home)["sweeps"][0]["running"], 10)
    done, steps = sweep.done(), len(sweep.steps())
    sweep.go_on()
    assert not {(float(x), int(seed)) for x, seed, *_ in sweep.steps()[steps:]} & done.keys()
    assert "RUNNING" not in {run.info.status for run in support.mlflow_runs(sweep.home, "walk")[1]}

    support.sweep_in_process(monkeypatch)
    unbroken = protosweep.sweep(spec, "pause=0", home="unbroken")
    expected = {(run["params"]["x"], run["seed"]): run["metrics"] for run in unbroken.runs if run["state"] == "done"}
    assert {key: metrics for key, (_, metrics) in sweep.done().items()} == expected


def test_lgpro_killed_and_resumed_is_bit_identical(tiny, store, tmp_path, light_open_clip):
    tiny["params"] |= {"tuning": "full", "epochs": 8}
    unbroken = protosweep.run(tiny, test=True, home=tmp_path / "unbroken")
    process = subprocess.Popen([*support.COMMAND, "run", support.write_spec(tiny)], stdout=subprocess.DEVNULL)
    support.wait_until((store.run_folder(unbroken.id).latest).exists)
    process.kill()
    process.wait()
    assert store.record(unbroken.id).state == "interrupted"
    resumed = protosweep.run(tiny, test=True)
    assert (resumed.history, resumed.metrics) == (unbroken.history, unbroken.metrics)


def test_sigterm_to_the_whole_group_is_one_request_to_stop(tmp_path, empty_mirror):
    sweep = fault_campaign.ScriptSweep(tmp_path / "sweep", mirror=empty_mirror)
    sweep.env["WALKER_PAUSE"] = "0.2"
    sweep.start().until_step(fault_campaign.STEPS * usable_cores() + 2)
    # `timeout` signals the command and then its group. The pause keeps the two from arriving as one.
    sweep.driver.terminate()
    time.sleep(0.1)
    os.killpg(sweep.driver.pid, signal.SIGTERM)
    assert sweep.driver.wait(60) == 130
    output = sweep.output.read_text()
    assert "To go on: protosweep sweep spec.yaml" in output and "Traceback" not in output
    assert (sweep.home / "sweeps/walk/report/report.html").exists()
    support.wait_until(lambda: not servers.marked(fault_campaign.TAG, str(sweep.folder)), 30)
