"""A head and workers on this machine, jobs, and what local mode listens on."""

import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

import protosweep
from protosweep.platform.ray.cluster import Cluster
from protosweep.spec import Resources
from protosweep.system.environment import usable_cores
from tests import fault_campaign, support
from tests.fault_campaign import Sweep
from tests.support import servers

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nodes():
    with closing(servers.Nodes(dashboard=True)) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        yield cluster


def test_a_job_runs_over_both_workers_on_gpu_fractions_and_survives_a_node(nodes, tmp_path, empty_mirror):
    assert httpx.get(f"{nodes.dashboard}/api/jobs/").status_code == 401
    sweep = Sweep(tmp_path / "sweep", nodes.driver_env(), empty_mirror, pause=0.15)
    checkout = tmp_path / "checkout"
    shutil.copytree(
        support.REPOSITORY / "protosweep", checkout / "protosweep", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("walker.py", "spec.yaml"):
        shutil.copy(sweep.folder / name, support.write(checkout / "specs" / "notes.txt", "").parent)
    done = nodes.submit(
        checkout, "sweep", "specs/spec.yaml", "resources.gpu=0.5", "search.trials=2", "--home", str(sweep.home)
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "mean ± sd" in done.stdout and "Report: " in done.stdout and "\x1b[2K" not in done.stdout
    assert len({step[4] for step in sweep.steps()}) == 2
    assert {step[5] for step in sweep.steps()} == {"per_process_memory_fraction:0.5"}

    refused = nodes.submit(checkout, "sweep", "specs/spec.yaml", "--home", "relative")
    assert refused.returncode != 0 and "would be lost" in refused.stdout

    finished, steps = sweep.done(), len(sweep.steps())
    sweep.start("resources.gpu=0.5")
    servers.kill(servers.marked(servers.NODE_MARK, sweep.until_step(steps + 5)[4]))
    assert sweep.wait() == 0, sweep.output.read_text()
    sweep.check_finished(finished, steps)


def test_a_jobs_exit_status_tells_of_a_failed_run(nodes, mirrored):
    support.write("job/broken.py", "def train(params, seed):\n    raise MemoryError")
    support.write("job/spec.yaml", "method: broken:train\nsearch: {seeds: [0]}")
    (guide,) = [words for words in support.commands("cluster.md") if words[0] == "ray"]
    variables = nodes.env | {"RAY_API_SERVER_ADDRESS": nodes.dashboard}
    failed = subprocess.run(guide, cwd="job", env=variables, capture_output=True, text=True, timeout=400)
    assert failed.returncode == 1 and "1 run(s) failed" in failed.stdout


def test_a_job_that_is_stopped_leaves_a_report_of_what_finished(nodes, tmp_path, empty_mirror):
    sweep = Sweep(tmp_path / "sweep", nodes.driver_env(), empty_mirror)
    command = [*support.COMMAND, "sweep", str(sweep.folder / "spec.yaml"), "--home", str(sweep.home)]
    nodes.job("submit", "--no-wait", "--submission-id=stopped", "--", *command)
    support.wait_until(sweep.done)
    (sweep.folder / "slow").touch()
    done = sweep.done()
    nodes.job("stop", "stopped")
    listed = (sweep.home / "sweeps/walk/report/runs.csv").read_text()
    assert all(run_id in listed for run_id, _ in done.values()) and len(sweep.done()) < 12


THREE_KINDS = """
import os, random, sys, numpy

def train(params, seed):
    open("made.txt", "w").close()
    return {"val/score": random.random() + numpy.random.rand() + len(open("words.txt").read())}

class Model:
    epochs = 2
    def __init__(self, params, seed, workspace):
        self.total = numpy.zeros(())
    def train_epoch(self, epoch):
        self.total = self.total + train({}, 0)["val/score"]
        return {}
    def evaluate(self, split):
        return {f"{split}/score": self.total}
    def state_dict(self):
        return {"total": self.total}
    def load_state_dict(self, state):
        self.total = state["total"]

if __name__ == "__main__":
    random.seed(int(sys.argv[1]))
    numpy.random.seed(int(sys.argv[1]))
    print("score", train({}, 0)["val/score"])
"""


def test_a_script_a_function_and_a_class_give_the_same_alone_in_a_sweep_and_as_a_job(nodes, home, monkeypatch):
    arms = {"script": {}, "function": {"method": "kinds:train"}, "class": {"method": "kinds:Model"}}
    spec = {
        "command": "python kinds.py {seed}",
        "read": {"val/score": r"score (\S+)"},
        "compare": arms | {"seeds": [4]},
    }
    support.write_spec(spec | {"resources": {"gpu": 0.5}}, "job/spec.yaml")
    support.write("job/kinds.py", THREE_KINDS)
    support.write("job/words.txt", "abc")
    monkeypatch.chdir("job")
    unmirrored = support.without_mlflow(home.parent)
    done = nodes.submit(".", "sweep", "spec.yaml", "--home", str(home), **unmirrored)
    assert done.returncode == 0, done.stdout + done.stderr
    as_a_job = {run["id"]: run["metrics"] for run in protosweep.status()["runs"]}
    assert all("work/made.txt" in protosweep.show(run_id)["files"] for run_id in as_a_job)

    support.cli("sweep", "spec.yaml", "--home", "../other", env=nodes.driver_env() | unmirrored)
    in_a_sweep = {run["id"]: run["metrics"] for run in protosweep.status(home="../other")["runs"]}
    alone = [
        protosweep.run("spec.yaml", "resources.gpu=0", arm=arm, seed=4, test=True, home="../alone") for arm in arms
    ]
    assert as_a_job == in_a_sweep == {record.id: record.metrics for record in alone}


@pytest.mark.skipif(not servers.can_mount(), reason="hiding a folder from one node needs a mount namespace")
def test_a_node_that_cannot_see_the_store_is_named_before_any_work(nodes, tmp_path):
    sweep = Sweep(tmp_path / "sweep", nodes.driver_env() | support.without_mlflow(tmp_path))
    blind = nodes.add_worker(hiding=sweep.home)
    status = sweep.start().wait()
    servers.kill(servers.marked(servers.NODE_MARK, blind))
    assert (status, sweep.steps()) == (2, [])
    assert f"cannot see the home {sweep.home}" in sweep.output.read_text()


def test_a_sweep_waits_for_the_cluster_files_gpus(private_ray, store, tmp_path, monkeypatch, capsys):
    shutil.copy(support.REPOSITORY / "ray_cluster.yaml", "ray_bootstrap_config.yaml")  # where `ray up` leaves it
    monkeypatch.setenv("HOME", str(tmp_path))
    with closing(Cluster(store)) as cluster:
        assert cluster.fit(16, 0.25, "a trial") == {"CPU": 16, "GPU": 0.25}
        with pytest.raises(protosweep.InputError, match="no node has that or can come"):
            cluster.fit(1, 64, "a trial")
    assert "waiting for the autoscaler" in capsys.readouterr().err


def test_memory_is_set_aside_for_each_trial(private_ray, store):
    with closing(Cluster(store)) as cluster:
        (node,) = cluster.nodes()
        assert cluster.slots(cluster.fit(0.1, 0, "a trial", int(node["memory"] / 3.5))) == 3
        with pytest.raises(protosweep.InputError, match=r"1.02e\+06G of memory, and no node has that"):
            cluster.fit(1, 0, "a trial", Resources(memory="1000T").memory)


def test_local_mode_stays_on_loopback_ships_nothing_and_shares_its_home(tmp_path):
    """Two sweeps start together on a new home, one through `uv run` and beside a large file. A third is refused."""
    # What grows lies outside the project. Sweeps share a run that is still under way only if their snapshots are equal.
    sweep = Sweep(tmp_path / "sweep", log=tmp_path / "steps", pause=0.1)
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
    spec = {"method": "barrier:train", "params": {"arrivals": str(tmp_path / "arrivals")}, "space": {"x": [0, 1, 2, 3]}}
    spec |= {"search": {"sampler": "grid", "seeds": [0, 1, 2, 3, 4], "race": False}}
    support.write_spec(spec | {"resources": {"cpu": usable_cores() / 8}}, "wide.yaml")
    driver = subprocess.Popen([*support.COMMAND, "sweep", "wide.yaml"], stdout=subprocess.DEVNULL)
    port = support.free_port()
    with closing(servers.Server([*support.COMMAND, "ui", "--port", str(port)], port)) as ui:
        assert driver.wait(400) == 0
        assert [run.info.status for run in support.mlflow_runs(ui.url, "wide")[1]] == ["FINISHED"] * 24
    assert [run["state"] for run in protosweep.status()["runs"]] == ["done"] * 20
