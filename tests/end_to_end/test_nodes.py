"""Sweeps and jobs on a head with no GPU, and two workers with a logical one each."""

import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import pytest
import torch

import protosweep
from protosweep.language.engines import VLLM_PYTHON
from protosweep.store import Store
from protosweep.system.devices import LOGICAL_GPUS
from protosweep.system.files import read_arrays
from tests import support
from tests.fault_campaign import Sweep
from tests.support import servers

WATCHED = """
import json, os, time
from protosweep.trainables.compositional.lgpro.method import LGPro


def note(event, **fields):
    import psutil

    path = os.environ["FAKE_VLLM_EVENTS"]
    engines = [json.loads(line) for line in open(path) if '"start"' in line]
    pids = {engine[key] for engine in engines for key in ("pid", "worker")}
    fields["vllm_alive"] = any(one.pid in pids and one.status() != "zombie" for one in psutil.process_iter())
    if event == "encode":
        fields["gpu"] = __import__("ray").get_runtime_context().get_assigned_resources().get("GPU")
    else:  # a run is a process of its own
        fields["gpu"] = float(os.environ["PYTORCH_CUDA_ALLOC_CONF"].rpartition(":")[2])
    with open(path, "a") as file:
        print(json.dumps({"event": event, **fields}), file=file)


class Watched(LGPro):
    class Inputs(LGPro.Inputs):
        def warm(self, seed, test):
            note("encode", holds_gpu=self.workspace.holds_gpu)
            super().warm(seed, test)

    def __init__(self, settings, seed, workspace):
        note("confirm" if seed >= 100 else "search", holds_gpu=workspace.holds_gpu)
        super().__init__(settings, seed, workspace)
"""


@pytest.fixture(scope="module")
def events(tmp_path_factory):
    return tmp_path_factory.mktemp("vllm") / "events"


@pytest.fixture(scope="module")
def cluster(events):
    environment = support.fake_vllm(events) | {VLLM_PYTHON: sys.executable, "CUDA_VISIBLE_DEVICES": "0"}
    environment["PYTHONPATH"] += f":{support.LIGHT_OPEN_CLIP}"
    with closing(servers.Nodes(dashboard=True, **environment)) as started:
        yield started


@pytest.fixture
def nodes(cluster):
    """A worker that an earlier test has killed is replaced."""
    while len(cluster.workers()) < 2:
        cluster.add_worker()
    return cluster


def without_mlflow(nodes, folder):
    return support.without(folder, "mlflow", path=nodes.env["PYTHONPATH"])


@pytest.fixture
def seen(events):
    events.write_text("")
    return lambda kind: support.vllm_events(events, kind)


def test_a_job_describes_encodes_searches_and_confirms_on_gpus(nodes, seen, events, samples, mirrored):
    spec = samples.compositional("watched:Watched", tuning="heads", text_source="llm", llm=samples.model("llm"))
    spec["params"]["style"] = "sample"
    spec |= {"space": {"gamma": [0.1, 1]}, "search": {"seeds": [0]}, "confirm": {"seeds": [100, 101]}}
    spec |= {"shared": [str(events.parent)]}
    support.write_spec(spec | {"resources": {"gpu": 0.5, "cpu": 2}, "describe": {"batch": 3}}, "job/spec.yaml")
    support.write("job/watched.py", WATCHED)
    done = nodes.submit("job", "sweep", "spec.yaml", "--home", str(mirrored.home))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "mean ± sd" in done.stdout

    assert len({start[servers.NODE_MARK] for start in seen("start")}) == len(seen("start")) == 2
    assert {start["CUDA_VISIBLE_DEVICES"] for start in seen("start")} == {"0"}
    for stage, count in [("encode", 1), ("search", 2), ("confirm", 2)]:
        assert seen(stage) == [{"event": stage, "holds_gpu": True, "gpu": 0.5, "vllm_alive": False}] * count
    runs = support.mlflow_runs(mirrored.home, "selftest")[1]
    assert [run.info.status for run in runs] == ["FINISHED"] * 7

    first = protosweep.status()["runs"][0]
    shutil.copytree(mirrored.home / "banks", "alone/banks")
    alone = protosweep.run(spec | {"shared": []}, "method=lgpro", f"gamma={first['params']['gamma']}", home="alone")
    assert first["metrics"] == alone.metrics


def test_cgbcs_filter_rounds_start_vllm_once(nodes, seen, samples, home):
    spec = samples.classification("cgbc", concepts=None, llm=samples.model("llm"), style="sample", atoms=12)
    support.write_spec(spec | {"describe": {"gpu": 0.5}})
    support.cli("describe", "spec.yaml", "similarity=0.9", env=nodes.driver_env())
    assert [start["arguments"]["gpu_memory_utilization"] for start in seen("start")] == [0.45]
    (bank,) = protosweep.describe(spec, "similarity=0.9")
    assert bank["calls"] > 3 * 12 + 3, "the filter dropped lines, so there was another round"
    assert not any(support.is_alive(start["worker"]) for start in seen("start"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_node_whose_gpu_torch_cannot_use_ends_the_sweep_with_the_cause(nodes, tiny, home):
    support.write_spec(tiny, "job/spec.yaml")
    failed = nodes.submit(
        "job", "sweep", "spec.yaml", "--home", str(home), **{LOGICAL_GPUS: "0"}, **without_mlflow(nodes, home.parent)
    )
    assert failed.returncode == 1 and "holds a GPU that torch cannot use" in failed.stdout
    assert "Traceback" not in failed.stdout and not Store(home).run_ids(), failed.stdout


THREE_KINDS = """
import os, random, sys, numpy

def train(params, seed):
    open("made.txt", "w").write(os.environ.get("CUDA_VISIBLE_DEVICES", "all"))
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
    unmirrored = without_mlflow(nodes, home.parent)
    (guide,) = [words for words in support.commands("cluster.md") if words[0] == "ray"]
    variables = nodes.env | {"RAY_API_SERVER_ADDRESS": nodes.dashboard}
    guide[3:3] = ["--runtime-env-json", json.dumps({"env_vars": unmirrored})]
    done = subprocess.run(guide, env=variables, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    as_a_job = {run["id"]: run["metrics"] for run in protosweep.status()["runs"]}
    assert all("work/made.txt" in protosweep.show(run_id)["files"] for run_id in as_a_job)

    support.cli("sweep", "spec.yaml", "resources.gpu=0", "--home", "../other", env=nodes.driver_env() | unmirrored)
    assert [path.read_text() for path in Path("../other").glob("runs/*/work/made.txt")] == [""] * 3, "it saw a card"
    in_a_sweep = {run["id"]: run["metrics"] for run in protosweep.status(home="../other")["runs"]}
    alone = [
        protosweep.run("spec.yaml", "resources.gpu=0", arm=arm, seed=4, test=True, home="../alone") for arm in arms
    ]
    assert as_a_job == in_a_sweep == {record.id: record.metrics for record in alone}


@pytest.mark.skipif(not servers.can_mount(), reason="hiding a folder from one node needs a mount namespace")
def test_a_node_that_cannot_see_the_store_is_named_before_any_work(nodes, tmp_path):
    sweep = Sweep(tmp_path / "sweep", nodes.driver_env() | without_mlflow(nodes, tmp_path))
    blind = nodes.add_worker(hiding=sweep.home)
    status = sweep.start().wait()
    servers.kill(servers.marked(servers.NODE_MARK, blind))
    assert (status, sweep.steps()) == (2, [])
    assert f"cannot see the home {sweep.home}" in sweep.output.read_text()


SLOW_VIEWS = """
import os, time
from pathlib import Path
from protosweep.trainables.classification.zero import Zero

class NotedInputs(Zero.Inputs):
    def image_work(self, seed, test):
        found = super().image_work(seed, test)
        for work in found:
            work.compute = noted(work.compute, work.cache.stage)
        return found

def noted(compute, stage):
    def slowly(paths):
        folder = Path("FOLDER")
        with open(folder / "steps", "a") as log:
            print(stage, paths[0], os.environ.get("PROTOSWEEP_TEST_NODE"), file=log)
        while stage == "views" and (folder / "hold").exists() and len((folder / "steps").read_text().splitlines()) > 4:
            time.sleep(0.05)
        return compute(paths)
    return slowly

class Noted(Zero):
    Inputs = NotedInputs
"""


def shards_in(home):
    cache = Path(home, "cache")
    paths = [*cache.glob("views/*/*.safetensors"), *cache.glob("features/*/*.safetensors")]
    return {path.relative_to(cache): read_arrays(path)[0]["rows"].tobytes() for path in paths}


def test_a_node_that_is_killed_while_it_encodes_costs_only_its_own_shard(nodes, backbones, tmp_path):
    names = nodes.workers()
    sweep = Sweep(tmp_path / "sweep", nodes.driver_env() | without_mlflow(nodes, tmp_path))
    data = support.class_folders(tmp_path / "photos", 20)
    params = {"data": str(data), "backbone": backbones["open_clip"], "views": 4, "confident": 0.5}
    spec = {"name": "views", "method": "noted:Noted", "params": params, "resources": {"gpu": 0}}
    support.write_spec(spec | {"compare": {"arms": {"noted": {}}, "seeds": [0]}}, sweep.folder / "spec.yaml")
    support.write(sweep.folder / "noted.py", SLOW_VIEWS.replace("FOLDER", str(sweep.log.parent)))
    hold = support.write(sweep.log.with_name("hold"), "")
    sweep.start().until_step(6)
    support.wait_until(lambda: {step[2] for step in sweep.steps()} == set(names))
    lost = [step for step in sweep.steps() if step[2] == names[0]][-1]
    servers.kill(servers.marked(servers.NODE_MARK, names[0]))
    hold.unlink()
    assert sweep.wait() == 0, sweep.output.read_text()
    begun = [tuple(step[:2]) for step in sweep.steps()]
    assert [shard for shard in set(begun) if begun.count(shard) > 1] == [tuple(lost[:2])]

    protosweep.run(spec | {"method": "zero"}, test=True, home="alone")
    assert shards_in(sweep.home) == shards_in("alone") and len(shards_in("alone")) == len(set(begun)) > 6


def test_a_job_runs_over_both_workers_on_gpu_fractions_and_survives_a_stop_and_a_node(nodes, tmp_path, empty_mirror):
    assert httpx.get(f"{nodes.dashboard}/api/jobs/").status_code == 401
    sweep = Sweep(tmp_path / "sweep", nodes.driver_env(), empty_mirror, pause=0.15)
    checkout = tmp_path / "checkout"
    shutil.copytree(
        support.REPOSITORY / "protosweep", checkout / "protosweep", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("walker.py", "spec.yaml"):
        shutil.copy(sweep.folder / name, support.write(checkout / "specs" / "notes.txt", "").parent)
    refused = nodes.submit(checkout, "sweep", "specs/spec.yaml", "--home", "relative")
    assert refused.returncode != 0 and "would be lost" in refused.stdout

    arguments = ["sweep", "specs/spec.yaml", "resources.gpu=0.5", "--home", str(sweep.home)]
    nodes.submit(checkout, *arguments, options=["--no-wait", "--submission-id=stopped"])
    support.wait_until(lambda: sweep.done() and len({step[4] for step in sweep.steps()}) == 2)
    slow, before_the_stop = support.write(sweep.slow, ""), sweep.done()
    nodes.job("stop", "stopped")
    listed = (sweep.home / "sweeps/walk/report/runs.csv").read_text()
    assert all(run_id in listed for run_id, _ in before_the_stop.values()) and len(sweep.done()) < 12
    slow.unlink()

    finished, steps = sweep.done(), len(sweep.steps())
    with ThreadPoolExecutor() as beside:
        job = beside.submit(nodes.submit, checkout, *arguments)
        support.wait_until(lambda: len(sweep.steps()) >= steps + 5 or job.done())
        servers.kill(servers.marked(servers.NODE_MARK, sweep.steps()[-1][4]))
    done = job.result()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "mean ± sd" in done.stdout and "Report: " in done.stdout and "\x1b[2K" not in done.stdout
    assert {step[5] for step in sweep.steps()} == {"per_process_memory_fraction:0.5"}
    sweep.check_finished(finished, steps)
