"""Every stage of a sweep on a head with no GPU and two workers with a logical one each."""

import shutil
import sys
from contextlib import closing

import pytest
import torch

import protosweep
from protosweep.language.engines import VLLM_PYTHON
from protosweep.store import Store
from protosweep.system.devices import LOGICAL_GPUS
from tests import support
from tests.support import servers

WATCHED = """
import json, os, time
from protosweep.trainables.compositional.lgpro.method import LGPro


def note(event, **fields):
    import psutil, ray

    path = os.environ["FAKE_VLLM_EVENTS"]
    engines = [json.loads(line) for line in open(path) if '"start"' in line]
    pids = {engine[key] for engine in engines for key in ("pid", "worker")}
    fields["vllm_alive"] = any(one.pid in pids and one.status() != "zombie" for one in psutil.process_iter())
    fields["gpu"] = ray.get_runtime_context().get_assigned_resources().get("GPU")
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
def nodes(events):
    environment = support.fake_vllm(events) | {VLLM_PYTHON: sys.executable, "CUDA_VISIBLE_DEVICES": "0"}
    with closing(servers.Nodes(dashboard=True, **environment)) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        yield cluster


@pytest.fixture
def seen(events):
    events.write_text("")
    return lambda kind: support.vllm_events(events, kind)


def test_a_job_describes_encodes_searches_and_confirms_on_gpus(nodes, seen, samples, mirrored):
    spec = samples.compositional("watched:Watched", tuning="heads", text_source="llm", llm=samples.model("llm"))
    spec["params"]["style"] = "sample"
    spec |= {"space": {"gamma": [0.1, 1]}, "search": {"seeds": [0]}, "confirm": {"seeds": [100, 101]}}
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
    alone = protosweep.run(spec, "method=lgpro", f"gamma={first['params']['gamma']}", home="alone")
    assert first["metrics"] == alone.metrics


def test_cgbcs_filter_rounds_start_vllm_once_and_its_failure_reaches_the_user(nodes, seen, samples, home):
    spec = samples.classification("cgbc", concepts=None, llm=samples.model("llm"), style="sample", atoms=12)
    support.write_spec(spec | {"describe": {"gpu": 0.5}})
    arguments = ["describe", "spec.yaml", "similarity=0.9"]
    failed = support.cli(*arguments, "describe.options.max_model_len=1000000", status=1, env=nodes.driver_env())
    assert "the KV cache needs 99 GiB" in failed.stderr and "Traceback" not in failed.stderr
    support.cli(*arguments, env=nodes.driver_env())
    assert [start["arguments"]["gpu_memory_utilization"] for start in seen("start")] == [0.45] * 2  # one a command
    (bank,) = protosweep.describe(spec, "similarity=0.9")
    assert bank["calls"] > 3 * 12 + 3, "the filter dropped lines, so there was another round"
    assert not any(support.is_alive(start["worker"]) for start in seen("start"))


def test_a_trial_that_asks_for_no_gpu_sees_none(nodes, tmp_path):
    support.write(
        "look.py",
        "import os\ndef train(params, seed):\n    return {'val/score': len(os.environ['CUDA_VISIBLE_DEVICES'])}",
    )
    support.write("spec.yaml", "method: look:train\nsearch: {seeds: [0]}")
    support.cli("sweep", "spec.yaml", env=nodes.driver_env() | support.without_mlflow(tmp_path))
    assert protosweep.status()["runs"][0]["metrics"] == {"val/score": 0}


@pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use this machine's GPU")
def test_a_node_whose_gpu_torch_cannot_use_ends_the_sweep_with_the_cause(nodes, tiny, home):
    support.write_spec(tiny, "job/spec.yaml")
    failed = nodes.submit(
        "job", "sweep", "spec.yaml", "--home", str(home), **{LOGICAL_GPUS: "0"}, **support.without_mlflow(home.parent)
    )
    assert failed.returncode == 1 and "holds a GPU that torch cannot use" in failed.stdout
    assert "Traceback" not in failed.stdout and not Store(home).run_ids(), failed.stdout
