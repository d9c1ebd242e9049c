"""Early stopping, for every kind of method and every source of a script's figures."""

import re

import pytest

import protosweep
from protosweep.spec import load_spec
from protosweep.spec.default_spaces import Kept
from protosweep.sweeps.executor import InProcessExecutor, Stop
from tests import support

pytestmark = pytest.mark.usefixtures("in_a_project", "in_process")
GRID = {"sampler": "grid", "prune": True, "race": False, "seeds": 2}
# A run that should be stopped waits for that, so no test depends on how quickly its figures are read.
SCRIPT = """
import json, os, sys, time
x = float(sys.argv[1])
%s
for epoch in range(9):
    value = float("nan") if x == 7 and epoch == 4 else x + epoch
    %s
    if x < 0 or value != value:
        time.sleep(600)
"""
SOURCES = {
    "printed": ("", "print(f'val={value}')", r"val=(\S+)"),
    "lines": ("", "print(json.dumps({'val/acc': value}), file=open(os.environ['PROTOSWEEP_METRICS'], 'a'))", {}),
    "file": (
        "",
        "print(json.dumps({'step': 100 * epoch, 'acc': value}), file=open('log.jsonl', 'a'))",
        {"file": "log.jsonl", "key": "acc"},
    ),
    "tensorboard": (
        "from tensorboardX import SummaryWriter",
        "with SummaryWriter('events', filename_suffix=str(epoch)) as writer: writer.add_scalar('acc', value, epoch)",
        {"tensorboard": "acc"},
    ),
    "wandb": ("import wandb; wandb.init()", "wandb.log({'acc': value})", {"wandb": "acc"}),
}
FUNCTION = """
def train(params, seed):
    for epoch in range(params.get("epochs", 9)):
        yield {"val/score": float("nan") if params["x"] == 7 and epoch == 4 else params["x"] + epoch}
"""
CLASS = """
class train:
    epochs, select = 9, "val/score"

    def __init__(self, params, seed, workspace):
        self.x = params["x"]

    def train_epoch(self, epoch):
        return {"val/score": float("nan") if self.x == 7 and epoch == 4 else self.x + epoch}

    def evaluate(self, split):
        return {}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass
"""
EXPECTED = [("done", 9)] * 4 + [("pruned", 1), ("skipped", 0), ("pruned", 5), ("skipped", 0)]


def states(result):
    return [(run["state"], run["epochs"]) for run in result.runs]


@pytest.mark.parametrize("source", [*list(SOURCES)[:-1], pytest.param("wandb", marks=pytest.mark.slow)])
def test_a_script_that_trails_or_diverges_is_stopped_while_it_runs(source):
    start, log, entry = SOURCES[source]
    support.write("train.py", SCRIPT % (start, log))
    spec = {"name": "s", "command": "python train.py {x} {seed}", "read": {"val/acc": entry}, "timeout": 120}
    result = protosweep.sweep(spec | {"space": {"x": [5, 6, -9, 7]}, "search": GRID | {"runs": 7}})
    assert states(result) == EXPECTED and (result.finished, result.failed, result.winner) == (True, [], {"x": 6})


@pytest.mark.parametrize("source", [FUNCTION, CLASS], ids=["generator", "class"])
def test_a_function_or_a_class_is_stopped_and_that_is_no_failure(source, mirrored):
    support.write("m.py", source)
    spec = {"name": "s", "method": "m:train", "space": {"x": [5, 6, -9, 7]}, "search": GRID | {"runs": 7}}
    result = protosweep.sweep(spec | {"confirm": {"seeds": 1, "baseline": {"x": -9}}})
    assert states(result) == [*EXPECTED, ("done", 9), ("done", 9)] and result.finished
    saved = "Early stopping saved the training of 1.4 runs"
    assert saved in result.table.state and "training of 1.4 runs" in support.cli_here("status").stdout
    assert "along each configuration" in protosweep.report("s").report.read_text()
    protosweep.sync()
    assert "FAILED" not in {run.info.status for run in support.mlflow_runs(mirrored.home, "s")[1]}


def test_a_built_in_method_is_stopped_and_goes_on_from_its_checkpoint(tiny, store):
    spec = tiny | {"space": {"lr": [3e-3, 1e-9]}, "search": GRID | {"seeds": 1, "runs": 2, "metric": "val/closed/auc"}}
    spec["params"] = {key: value for key, value in tiny["params"].items() if key != "lr"} | {"epochs": 6}
    result = protosweep.sweep(spec)
    assert [run["state"] for run in result.runs] == ["done", "pruned"] and result.runs[1]["epochs"] < 6
    assert store.run_folder(result.runs[1]["id"]).latest.exists()
    whole = protosweep.sweep(spec, "search.prune=false").runs[1]
    assert whole["metrics"] == protosweep.run(spec, "lr=1e-9", home="elsewhere").metrics and whole["epochs"] == 6


@pytest.mark.parametrize(
    ("search", "stops"),
    [({}, True), ({"sampler": "tpe"}, False), ({"race": False}, False), ({"metric": ["val/a", "val/b"]}, False)],
)
def test_only_the_default_search_stops_runs_unasked_and_a_stored_one_never_does(search, stops):
    spec = {"name": "s", "method": "m:train", "search": search}
    assert bool(load_spec(spec).search.stopping) == stops
    assert not load_spec(spec, kept=Kept(whole_runs=True)).search.stopping


def test_a_stopped_run_stands_across_a_harmless_edit_and_is_judged_afresh_if_its_own_input_changes():
    source = FUNCTION.replace(
        "    for epoch", "    params['x'] += float(open(f\"x{params['x']}.txt\").read())\n    for epoch"
    )
    support.write("m.py", source)
    for x in (5, -9):
        support.write(f"x{x}.txt", "0")
    spec = {"name": "s", "method": "m:train", "space": {"x": [5, -9]}, "search": GRID | {"seeds": 1, "runs": 2}}
    first = protosweep.sweep(spec)
    support.write("m.py", source + "# a comment")
    assert protosweep.sweep(spec, keep_runs=True).runs == first.runs
    support.write("x-9.txt", "1")
    again = protosweep.sweep(spec)
    assert states(again) == states(first) == [("done", 9), ("pruned", 1)] and again.trained == 1


def test_stages_lie_along_the_longest_run():
    support.write("m.py", FUNCTION)
    space = {"x": [5, -99], "epochs": [2, 27]}
    result = protosweep.sweep({"name": "s", "method": "m:train", "space": space, "search": GRID | {"seeds": 1}})
    by_settings = {tuple(run["params"][key] for key in space): (run["state"], run["epochs"]) for run in result.runs}
    assert (by_settings[-99, 2], by_settings[-99, 27]) == (("done", 2), ("pruned", 4))


SLOW_LEARNER = """
import math

def train(params, seed):
    for epoch in range(1, 10):
        yield {"val/score": -math.exp(-params["lr"] * epoch) - 0.3 * math.sqrt(params["lr"]) + seed / 1e4}
"""


def test_a_search_that_is_interrupted_goes_the_same_way(monkeypatch):
    support.write("m.py", SLOW_LEARNER)
    spec = {"name": "s", "method": "m:train", "space": {"lr": {"low": 0.1, "high": 9, "log": True}}}
    spec |= {"search": {"runs": 9, "seeds": 2, "prune": True}}
    whole, run = protosweep.sweep(spec, home="unbroken"), InProcessExecutor.run
    monkeypatch.setattr(InProcessExecutor, "run", lambda own, plan, _: run(own, plan, Stop(lambda: plan.trained == 7)))
    for _ in range(20):
        if (result := protosweep.sweep(spec)).finished:
            break
    facts = [[(run["label"], run["state"], run["epochs"]) for run in one.runs] for one in (result, whole)]
    assert facts[0] == facts[1] and result.winner == whole.winner
    assert re.search("and [1-9] taken up again", " ".join(whole.table.searches))
    assert protosweep.sweep(spec).trained == 0
