"""Sweeps on a private Ray: what it listens on, and many processes in one home."""

import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import psutil
import pytest

import protosweep
from protosweep.system.environment import usable_cores
from tests import fault_campaign, support
from tests.fault_campaign import Sweep
from tests.support import servers

pytestmark = pytest.mark.slow


def test_local_mode_stays_on_loopback_ships_nothing_and_shares_its_home(tmp_path):
    """Two sweeps start together on a new home, one through `uv run` and beside a large file. A third is refused."""
    # What grows lies outside the project. Sweeps share a run that is still under way only if their snapshots are equal.
    sweep = Sweep(tmp_path / "sweep", notes=tmp_path / "notes", pause=0.1)
    with open(sweep.folder / "large.bin", "wb") as large:
        large.truncate(2**30)
    through_uv = ["uv", "run", "--no-project", "--offline"] * bool(shutil.which("uv"))
    other = subprocess.Popen(
        [*through_uv, *support.COMMAND, "sweep", "spec.yaml", "name=other"],
        cwd=sweep.folder,
        env=sweep.env,
        stdout=subprocess.DEVNULL,
    )
    sweep.start()
    support.wait_until(lambda: "Running up to" in sweep.output.read_text() or sweep.driver.poll() is not None)
    sweep.driver.send_signal(signal.SIGSTOP)  # so that it cannot finish while it is looked at
    support.wait_until(sweep.steps)
    processes = servers.marked(fault_campaign.TAG, str(sweep.folder))
    addresses = set()
    for process in processes:
        try:
            addresses |= {end.ip for link in process.net_connections("inet") for end in (link.laddr, link.raddr) if end}
        except psutil.Error:
            continue
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    scratches = {
        process.environ().get("PROTOSWEEP_PRIVATE_RAY") for process in processes if "raylet" in servers.title(process)
    }
    assert not [path for scratch in scratches for path in Path(scratch).rglob("large.bin")]
    assert "another driver" in support.cli("sweep", "spec.yaml", status=2, cwd=sweep.folder, env=sweep.env).stderr
    assert "under way" in support.cli("clean", status=2, env=sweep.env).stderr
    sweep.driver.send_signal(signal.SIGCONT)
    assert (sweep.wait(), other.wait(400)) == (0, 0)
    assert len(sweep.steps()) == 12 * fault_campaign.STEPS, "runs that both sweeps need are trained once"
    sweep.check_finished({}, 0)
    assert not [
        line for line in sweep.output.read_text().splitlines() if "WARNING" in line or "INFO" in line or "pid=" in line
    ]


BARRIER = """
import os, time

def train(params, seed):
    open(os.path.join(params["arrivals"], str(os.getpid())), "w").close()
    deadline = time.monotonic() + 300
    while len(os.listdir(params["arrivals"])) < 8:
        assert time.monotonic() < deadline, "the eighth run never started"
        time.sleep(0.2)
    return {"val/score": params["x"]}
"""


def test_eight_runs_are_alive_at_once_on_a_new_store_with_the_ui_open(tmp_path):
    """No run can end before eight have started."""
    support.write("barrier.py", BARRIER)
    (tmp_path / "arrivals").mkdir()
    spec = {
        "method": "barrier:train",
        "params": {"arrivals": str(tmp_path / "arrivals")},
        "shared": ["arrivals"],
        "space": {"x": [0, 1, 2, 3]},
    }
    spec |= {"search": {"sampler": "grid", "seeds": [0, 1, 2, 3, 4], "race": False}}
    support.write_spec(spec | {"resources": {"cpu": usable_cores() / 8}}, "wide.yaml")
    driver = subprocess.Popen([*support.COMMAND, "sweep", "wide.yaml"], stdout=subprocess.DEVNULL)
    port = support.free_port()
    with closing(servers.Server([*support.COMMAND, "ui", "--port", str(port)], port)) as ui:
        assert driver.wait(400) == 0
        assert [run.info.status for run in support.mlflow_runs(ui.url, "wide")[1]] == ["FINISHED"] * 24
    assert [run["state"] for run in protosweep.status()["runs"]] == ["done"] * 20
