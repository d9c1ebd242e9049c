"""A user's functions and classes behave in a sweep as they do alone."""

import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import protosweep
from protosweep import InputError, WorkError
from protosweep.platform.ray import executor
from tests import support


def method(source, **keys):
    support.write("m.py", source)
    return {"name": "m", "method": "m:train", "search": {"sampler": "grid", "seeds": [0]}} | keys


def in_one_worker(spec, *overrides):
    return protosweep.sweep(spec, support.ONE_WORKER, *overrides)


def test_a_worker_reads_the_commands_working_folder_and_keeps_what_it_writes_with_the_run(ray_home, unmirrored):
    support.write("target.txt", "0.5")
    source = """
    def train(params, seed):
        open(f"weights-{params['x']}.txt", "w").write("trained")
        return {"val/score": -abs(params["x"] - float(open("target.txt").read()))}
    """
    result = in_one_worker(method(source), "space.x=[0.1, 0.5]")
    assert result.winner == {"x": 0.5} and not list(Path().glob("weights-*"))
    assert [name for name in protosweep.show("m")["files"] if "weights" in name] == ["work/weights-0.5.txt"]


def test_leaving_a_pool_returns():
    source = """
    import multiprocessing, time

    def train(params, seed):
        with multiprocessing.Pool(2) as pool:
            first = next(pool.imap_unordered(time.sleep, [0.2, 600]))
        return {"val/score": 1}
    """
    assert "val/score" in support.cli("run", support.write_spec(method(source))).stdout


def test_a_runs_log_has_its_logging_its_children_and_its_c_code_for_the_whole_run(ray_home, unmirrored):
    source = """
    import csv, ctypes, logging, os, sys, time
    log = logging.getLogger("mine")
    log.addHandler(logging.StreamHandler())

    def train(params, seed):
        writer = csv.writer(sys.stdout)
        for epoch in range(2):
            log.warning("logged %s", params["x"])
            writer.writerow(["row", params["x"]])
            os.system(f"echo child {params['x']}")
            ctypes.CDLL(None).write(2, b"from C\\n", 7)
            time.sleep(5.1 if params["x"] == 1 and not epoch else 0)  # past the end of one of Tune's steps
            yield {"val/score": 1}
    """
    for run in in_one_worker(method(source), "space.x=[1, 2]").runs:
        x, log = run["params"]["x"], "".join(protosweep.logs(run["id"]))
        assert [log.count(line) for line in (f"logged {x}", f"row,{x}", f"child {x}", "from C")] == [2] * 4


STATEFUL = """
import os, random, numpy
random.seed(99)
alive = []

class Model:
    def __init__(self):
        self.itself = self
        alive.append(1)

    def __del__(self):
        alive.pop()

def train(params, seed):
    model = Model()
    import gc; gc.collect(1)  # so that it is old, as a model that trained for an hour is
    return {"val/score": random.random() + numpy.random.rand(), "train/models": len(alive), "train/pid": os.getpid()}
"""


def test_each_run_of_a_worker_has_a_new_process_that_starts_from_its_seed(ray_home, unmirrored):
    runs = in_one_worker(method(STATEFUL), "space.x=[1, 2, 3]", "search.seeds=[5]").runs
    assert len({run["metrics"]["train/pid"] for run in runs}) == 3
    expected = random.Random(5).random() + np.random.RandomState(5).rand()
    assert [(run["metrics"]["val/score"], run["metrics"]["train/models"]) for run in runs] == [(expected, 1)] * 3


def test_isolate_gives_the_same_result_without_a_fork(in_process):
    runs = protosweep.sweep(method(STATEFUL), "space.x=[1, 2]", "resources.isolate=true").runs
    assert len({run["metrics"]["train/pid"] for run in runs}) == 2
    forked = protosweep.run(method(STATEFUL), "x=3")
    assert {run["metrics"]["val/score"] for run in runs} == {forked.metrics["val/score"]}


@pytest.mark.slow
def test_torch_is_seeded_even_when_the_method_imports_it_late():
    spec = method("def train(params, seed):\n    import torch\n    return {'val/score': torch.initial_seed()}")
    assert protosweep.run(spec, "resources.isolate=true", seed=11).metrics == {"val/score": 11}


def test_a_run_leaves_the_callers_generators_alone():
    random.seed(1)
    protosweep.run(method("import random\ndef train(params, seed):\n    return {'val/score': random.random()}"))
    assert random.random() == random.Random(1).random()


@pytest.mark.slow
def test_a_methods_own_mlflow_calls_are_kept_and_found_from_its_seeds_run(in_process, mirrored):
    source = """
    import mlflow, os, shutil

    def train(params, seed):
        shutil.copy(params["tables"], os.path.dirname(os.environ["PROTOSWEEP_OUT"]))  # making them takes seconds
        mlflow.log_param("x", params["x"])
        mlflow.log_metrics({"train_loss": 1 / params["x"], "test_acc": 7, "acc": 7})
        return {"val/score": params["x"]}
    """
    assert protosweep.sweep(method(source), "space.x=[1, 2]", f"tables={mirrored.home}/mlflow.db").finished
    protosweep.sync()
    seeds = [run.data for run in support.mlflow_runs(mirrored.home, "m")[1] if "seed" in run.data.params]
    assert {one.tags["own/x"]: one.metrics["own/train_loss"] for one in seeds} == {"1": 1, "2": 0.5}
    assert not [one for one in seeds if one.metrics.keys() & {"own/test_acc", "own/acc"}]
    (own,) = support.mlflow_runs(seeds[0].tags["own_mlflow"], "Default")[1]
    assert (own.data.metrics["test_acc"], own.data.tags["protosweep.run_id"]) == (7, seeds[0].tags["run_id"])


def test_a_hung_run_holds_a_spent_budget_only_for_the_grace_period(ray_home, unmirrored, monkeypatch):
    monkeypatch.setattr(executor, "GRACE_SECONDS", 1)
    monkeypatch.setattr(
        "protosweep.sweeps.executor.Stop.out_of_time", lambda _stop: Path("home/cache/hanging").exists()
    )
    source = """
    import os, time

    def train(params, seed):
        if params["x"] == 2:
            open(os.environ["PROTOSWEEP_HOME"] + "/cache/hanging", "w").close()
            time.sleep(3600)
        return {"val/score": params["x"]}
    """
    result = in_one_worker(method(source), "space.x=[1, 2]", "budget=1h")
    assert (result.finished, result.winner, result.report.exists()) == (False, {"x": 1}, True)


def test_a_timeout_ends_a_function_and_shows_where_it_was():
    with pytest.raises(WorkError, match=r"(?s)m.py\", line 3 in train.*stopped at its timeout of 2 s"):
        protosweep.run(method("import time\ndef train(params, seed):\n    time.sleep(600)", timeout="2s"))


def test_a_parser_sees_no_arguments_at_import_or_in_the_run():
    source = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--width", type=int, default=8)
    at_import = parser.parse_args()

    def train(params, seed):
        return {"val/score": at_import.width + parser.parse_args().width}
    """
    assert protosweep.run(method(source)).metrics == {"val/score": 16}


def test_a_module_that_exits_at_import_gets_one_message():
    with pytest.raises(InputError, match="'m' exits when it is imported"):
        protosweep.run(method("raise SystemExit(2)"))


def test_a_run_that_kills_its_process_fails_with_the_status_or_the_signal(ray_home, unmirrored):
    source = """
    import ctypes, os
    def train(params, seed):
        if seed == 0:
            os._exit(9)
        return {"val/score": 1} if seed == 2 else ctypes.string_at(0)
    """
    exited, crashed, done = in_one_worker(method(source), "search.seeds=[0, 1, 2]").runs
    assert (exited["state"], crashed["state"], done["state"]) == ("failed", "failed", "done")
    assert "exited with status 9" in exited["error"]
    assert "killed by SIGSEGV" in crashed["error"] and "line 5 in train" in crashed["error"]


def test_a_sweep_stops_after_a_few_runs_when_all_fail_alike(in_process, capsys):
    spec = method("def train(params, seed):\n    import no_such_module", space={"x": list(range(200))})
    result = protosweep.sweep(spec, "search.seeds=[0, 1, 2]")
    assert len(result.failed) == 6 and "no run has succeeded" in capsys.readouterr().err


def test_the_same_command_gets_past_configurations_that_all_fail(in_process):
    spec = method("def train(params, seed):\n    return {'val/score': 1 / (params['x'] > 7)}")
    results = [protosweep.sweep(spec, f"space.x={list(range(10))}") for _ in range(2)]
    assert [result.winner for result in results] == [None, {"x": 8}]


def test_none_in_a_side_metric_is_undefined():
    record = protosweep.run(method("def train(params, seed):\n    return {'val/score': 1, 'val/auc': None}"))
    assert (record.metrics, record.not_finite) == ({"val/score": 1}, ["val/auc"])


MAIN = """
import protosweep

def train(params, seed):
    return {{"val/score": 42}}

{guard}
    print(protosweep.run({{"name": "m", "method": {method}}}).metrics)
"""


def as_main(**parts):
    support.write("elsewhere/main.py", MAIN.format(**parts))
    return subprocess.run([sys.executable, "elsewhere/main.py"], capture_output=True, text=True)


@pytest.mark.parametrize("name", ["train", "'__main__:train'"])
def test_a_script_can_name_its_own_function(name):
    assert as_main(guard="if __name__ == '__main__':", method=name).stdout == "{'val/score': 42.0}\n"


def test_a_script_without_a_main_guard_is_told_to_add_one():
    assert "put that under if __name__" in as_main(guard="if True:", method="train").stderr


def test_a_function_that_no_worker_could_import_gets_one_message():
    with pytest.raises(InputError, match="%%writefile"):
        protosweep.run({"name": "m", "method": lambda params, seed: {}})


def test_depends_makes_a_functions_run_new(tmp_path_factory):
    words = str(tmp_path_factory.mktemp("outside") / "words")
    spec = method(f"def train(params, seed):\n    return {{'val/score': len(open({words!r}).read())}}", depends=words)
    scores = []
    for text in ("a", "abc"):
        support.write(words, text)
        scores.append(protosweep.run(spec).metrics["val/score"])
    assert scores == [1, 3]


def test_a_setting_with_the_name_of_a_new_key_is_still_a_setting():
    spec = method("def train(params, seed):\n    return {'val/score': params['timeout'] + len(params['config'])}")
    assert protosweep.run(spec | {"params": {"timeout": 1}}, "timeout=5", "params.config=big").metrics == {
        "val/score": 8
    }


def test_a_method_has_a_kept_folder():
    source = """
    import protosweep

    def train(params, seed):
        (protosweep.out_folder() / "model.txt").write_text("trained")
        return {"val/score": 1}
    """
    assert protosweep.show(protosweep.run(method(source)).id)["files"]["out/model.txt"] == 7


def test_a_method_gets_the_features_that_built_in_methods_cached(photos, backbones, monkeypatch):
    params = {"data": str(photos), "backbone": backbones["open_clip"], "holdout": False}
    expected = protosweep.run({"name": "clip", "method": "clip", "params": params}, test=True).metrics["test/accuracy"]
    monkeypatch.delattr("protosweep.backbones.encoder.Encoder.backbone")
    source = """
    import pathlib, numpy, protosweep

    def train(params, seed):
        images = protosweep.image_features(sorted(pathlib.Path(params["data"]).glob("*/*")), params["backbone"])
        texts = protosweep.text_features([f"a photo of a {w}." for w in ("frog", "jay", "red fox")], params["backbone"])
        return {"val/score": 100 * numpy.mean((images @ texts.T).argmax(1) == numpy.arange(18) // 6)}
    """
    assert protosweep.run(method(source, params=params)).metrics["val/score"] == pytest.approx(expected)
