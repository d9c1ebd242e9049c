"""Sweeps on a real Slurm of two nodes, with pretend GPUs."""

import json
import os
import shutil
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

import protosweep
from protosweep.platform.slurm import script
from protosweep.system.devices import LOGICAL_GPUS
from protosweep.system.environment import environment
from tests import fault_campaign, support
from tests.fault_campaign import Sweep
from tests.support import servers
from tests.support.slurm import Slurm

# The final states are listed, as a live job passes through brief ones of many names, such as SIGNALING.
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL")


@pytest.fixture(scope="module")
def slurm():
    if os.geteuid() or not all(map(shutil.which, Slurm.PROGRAMS)) or set(psutil.net_if_addrs()) != {"lo"}:
        pytest.skip("it takes root, Debian's slurm-wlm and munge, and a network with only loopback, as in .ci/run")
    with closing(Slurm()) as cluster:
        yield cluster


class Job:
    """The fault campaign's grid, or another `spec`, as a Slurm job."""

    def __init__(self, slurm, folder, mirror, *options, spec=None, **params):
        self.slurm, self.sweep = slurm, Sweep(folder, slurm.env | {LOGICAL_GPUS: "1"}, mirror, **params)
        if spec:
            support.write_spec({"name": "walk", **spec}, folder / "spec.yaml")
            self.sweep.env |= support.without(folder.parent, "mlflow")
        submitted = support.cli("slurm", "spec.yaml", "--", *options, cwd=folder, env=self.sweep.env)
        self.id, self.said = submitted.stdout.strip(), submitted.stderr
        self.log = folder / f"walk-{self.id}.log"

    def has_ended(self):
        return self.slurm.field(self.id, "JobState") in ENDED

    def until(self, condition):
        support.wait_until(lambda: condition() or self.has_ended())
        assert condition(), self.log.read_text()

    def go_on_at_once(self):
        """Slurm holds a requeued job for two minutes. A node refuses one that returns in the second when it left."""
        self.until(lambda: self.slurm.field(self.id, "JobState") == "PENDING")
        assert not self.processes()
        self.slurm.run("scontrol", "update", f"jobid={self.id}", "starttime=now+2", "timelimit=60")

    def processes(self):
        return servers.marked(fault_campaign.TAG, str(self.sweep.folder))

    def ports(self):
        found = set()
        for process in self.processes():
            with suppress(psutil.Error):
                found |= {link.laddr.port for link in process.net_connections("tcp") if link.status == "LISTEN"}
        return found

    def raylets(self):
        return [process for process in self.processes() if servers.title(process).partition(" ")[0].endswith("raylet")]


# It says where it is, and waits until as many are running as there should be room for.
MEET = """
import json, os, pathlib, sys, time
folder, at_once = pathlib.Path(os.environ["PROTOSWEEP_HOME"], "cache/met"), int(sys.argv[1])
if os.environ.get("RANK", "0") == "0":
    folder.mkdir(exist_ok=True)
    place = [os.environ.get(name) for name in ("SLURMD_NODENAME", "CUDA_VISIBLE_DEVICES", "MASTER_PORT", "WORLD_SIZE")]
    (folder / str(time.time_ns())).write_text(json.dumps(place))
    wanted = -(-len(os.listdir(folder)) // at_once) * at_once
    while len(os.listdir(folder)) < wanted:
        time.sleep(0.05)
print("score=1")
"""
SCRIPT = {"read": {"val/score": r"score=(\S+)"}, "timeout": 120}


def places_of_runs(job):
    support.wait_until(job.has_ended)
    assert job.slurm.field(job.id, "JobState") == "COMPLETED", job.log.read_text()
    return [json.loads(path.read_text()) for path in sorted(job.sweep.home.glob("cache/met/*"))]


# It starts a step on the other nodes as the driver does, and says on each what Ray would be given there.
SHARES = """
import json, os, subprocess, sys
from protosweep.platform.slurm import allocation
for step in allocation.steps_on(allocation.other_nodes(), [sys.executable, os.path.abspath(__file__)]):
    subprocess.run(step, env=allocation.environment_for_steps(), check=True)
share, cards = allocation.share(), os.environ["CUDA_VISIBLE_DEVICES"].split(",")
print(json.dumps([share.node, share.cores_for_ray, share.gpus, len(set(filter(str.isdecimal, cards)))]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "request_for_gpus",
    [
        "--gres=gpu:2",
        "--gpus-per-node=2",
        "--gpus=4",
        "-n4 --ntasks-per-gpu=1",
        "--ntasks-per-node=2 --gpus-per-task=1",
    ],
)
def test_every_card_reaches_ray_with_a_core_however_they_are_asked_for(request_for_gpus, slurm, monkeypatch, capsys):
    support.write("shares.py", SHARES)
    support.write("idle.sh", "echo score=1")
    spec = support.write_spec(SCRIPT | {"command": "sh idle.sh {seed}", "search": {"seeds": 4}})
    monkeypatch.setattr(script, "SCRIPT", script.SCRIPT.replace("-m protosweep sweep", "shares.py"))
    with environment(slurm.env):
        job = protosweep.slurm(spec, sbatch=["--nodes=2", "--output=shares.log", *request_for_gpus.split()])
    assert "4 cores and 4 GPUs on 2 nodes, for up to 4 trials at once" in capsys.readouterr().err
    support.wait_until(lambda: slurm.field(job, "JobState") in ENDED)
    lines = Path("shares.log").read_text().splitlines()
    nodes, cores, gpus, visible = zip(*sorted(json.loads(line) for line in lines if line.startswith("[")), strict=True)
    assert nodes == ("n1", "n2") and cores == gpus == visible and sum(gpus) == 4


@pytest.mark.slow
def test_a_request_that_leaves_a_card_without_a_core_is_refused(slurm):
    support.write("idle.sh", "echo score=1")
    spec = support.write_spec(SCRIPT | {"command": "sh idle.sh {seed}"})
    with (
        environment(slurm.env),
        pytest.raises(protosweep.InputError, match=r"1 core and 2 GPUs.* cards would stay idle"),
    ):
        protosweep.slurm(spec, sbatch=["--gpus-per-node=2", "--cpus-per-task=1"])
    assert not slurm.run("squeue", "--noheader")


@pytest.mark.slow
def test_distributed_runs_on_two_nodes_have_their_own_cards_and_port(slurm, tmp_path, empty_mirror):
    """Each of the job's tasks asked for only one card."""
    support.write(tmp_path / "sweep/meet.py", MEET)
    config = {"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU", "num_processes": 2}
    support.write_spec(config | {"gpu_ids": "0,1", "main_process_port": 29500}, tmp_path / "sweep/users.yaml")
    launchers = {"torchrun": "torchrun --nproc_per_node 2", "accelerate": "accelerate launch --config_file users.yaml"}
    arms = {name: {"command": f"{launcher} meet.py 4 {{seed}}"} for name, launcher in launchers.items()}
    spec = SCRIPT | {"compare": {"arms": arms, "seeds": 2}, "resources": {"gpu": 2}}
    options = "--nodes=2", "--ntasks-per-node=4", "--gpus-per-task=1"
    places = sorted(places_of_runs(Job(slurm, tmp_path / "sweep", empty_mirror, *options, spec=spec)))
    assert [node for node, *_ in places] == ["n1", "n1", "n2", "n2"]
    assert all(port != "29500" and size == "2" for _, _, port, size in places)
    for (_, cards, port, _), (_, other_cards, other_port, _) in (places[:2], places[2:]):
        assert port != other_port and sorted(f"{cards},{other_cards}".split(",")) == ["0", "1", "2", "3"]


@pytest.mark.slow
@pytest.mark.essential
def test_a_job_is_seen_without_its_locks_and_is_not_requeued_without_progress(slurm, tmp_path, empty_mirror):
    support.write(tmp_path / "sweep/meet.py", MEET)
    job = Job(slurm, tmp_path / "sweep", empty_mirror, spec=SCRIPT | {"command": "python -S meet.py 9 {seed}"})
    home = job.sweep.home
    job.until(lambda: any(home.glob("cache/met/*")))
    (run,) = (path.parent.name for path in home.glob("runs/*/record.json"))
    (home / "locks").rename(home / "locks of the node")  # as where each node has its own
    with environment(slurm.env):
        assert protosweep.status(home=home)["sweeps"][0]["driver"] == "is running"
        with pytest.raises(protosweep.InputError, match="another driver is running"):
            protosweep.rm("walk", home=home)
        assert "under way" in support.cli("clean", "--home", home, status=2).stderr
    shutil.rmtree(home / "locks")
    (home / "locks of the node").rename(home / "locks")

    slurm.run("scancel", "--batch", "--signal=USR1", job.id)  # Slurm's warning of the time limit
    support.wait_until(job.has_ended)
    assert (
        slurm.field(job.id, "Restarts") == "0"
        and f"no checkpoint to go on from: run {run} (#0, seed 0)." in job.log.read_text()
    )
    with environment(slurm.env):
        protosweep.rm("walk", home=home)


@pytest.mark.slow
def test_a_sweep_survives_its_time_limit_a_requeue_and_a_lost_node(slurm, tmp_path, empty_mirror):
    (guide,) = [words for words in support.commands("cluster.md") if words[1] == "slurm"]
    assert guide[:5] == ["protosweep", "slurm", "spec.yaml", "--", "--nodes=2"]
    job = Job(slurm, tmp_path / "sweep", empty_mirror, *guide[4:], "--cpus-per-task=1", "--mem=3G", pause=0.1)
    sweep, finished = job.sweep, []

    def after_more_runs():
        before = len(sweep.done())
        job.until(lambda: len(sweep.done()) > before)
        sweep.slow.touch()  # so that no run ends before the fault has come
        finished.append((sweep.done(), len(sweep.steps())))

    after_more_runs()
    slurm.run("scontrol", "update", f"jobid={job.id}", "timelimit=2")
    job.go_on_at_once()
    assert protosweep.status(home=sweep.home)["sweeps"][0]["driver"] == "was stopped on request"
    steps = [tuple(step[:3]) for step in sweep.steps()]

    sweep.slow.unlink()
    after_more_runs()
    later = [tuple(step[:3]) for step in sweep.steps()]
    assert len(set(later)) == len(later) > len(steps), "the time limit cost not even a step"
    slurm.run("scontrol", "requeue", job.id)
    job.go_on_at_once()

    sweep.slow.unlink()
    after_more_runs()
    job.until(lambda: "n2" in {step[6] for step in sweep.steps()[-4:]})
    servers.kill([process for process in job.processes() if servers.variable(process, "SLURMD_NODENAME") == "n2"])
    slurm.run("scontrol", "update", "nodename=n2", "state=down", "reason=lost")
    sweep.slow.unlink()
    support.wait_until(job.has_ended)
    assert (slurm.field(job.id, "JobState"), slurm.field(job.id, "Restarts")) == ("COMPLETED", "2"), job.log.read_text()
    for done, steps_before in finished:
        sweep.check_finished(done, steps_before)


@pytest.mark.slow
def test_two_jobs_on_a_node_share_nothing_and_a_cancelled_one_leaves_a_report(slurm, tmp_path, empty_mirror):
    options = "--nodelist=n1", "--cpus-per-task=1", "--mem=3G"
    jobs = [Job(slurm, tmp_path / name, empty_mirror, *options, pause=0.02) for name in ("kept", "cancelled")]
    kept, cancelled = jobs
    kept.sweep.slow.touch()
    cancelled.until(lambda: len(cancelled.sweep.done()) >= 3)
    cancelled.sweep.slow.touch()
    kept.until(kept.sweep.steps)

    assert kept.ports() and cancelled.ports() and not kept.ports() & cancelled.ports()
    (one,), (other,) = kept.raylets(), cancelled.raylets()
    assert one.environ()["RAY_AUTH_TOKEN"] != other.environ()["RAY_AUTH_TOKEN"]
    (resources,) = [word for word in one.cmdline() if word.startswith("--static_resource_list")]
    assert ",CPU,1," in resources and f",memory,{3 * 2**30 - 2**28}," in resources and "GPU" not in resources
    assert "SLURM_NTASKS" not in one.environ()

    done = cancelled.sweep.done()
    slurm.run("scancel", cancelled.id)
    kept.sweep.slow.unlink()
    for job in jobs:
        support.wait_until(job.has_ended)
        support.wait_until(lambda job=job: not job.processes(), 10)
    report = cancelled.sweep.home / "sweeps/walk/report"
    assert all(run_id in (report / "runs.csv").read_text() for run_id, _ in done.values())
    assert "#0 x=0" in (report / "sigma.csv").read_text()
    assert slurm.field(kept.id, "JobState") == "COMPLETED"
    kept.sweep.check_finished({}, 0)
