import json
import re
from pathlib import Path

import pytest
import torch

import protosweep
from protosweep.selftests import checks, report
from protosweep.selftests.benchmarks import open_world
from protosweep.trainables.core.registry import METHODS
from tests import support


@pytest.mark.skipif(torch.cuda.is_available(), reason="this is what a machine with no GPU sees")
@pytest.mark.slow
def test_with_no_gpu_it_says_so_runs_what_it_can_and_writes_one_file(tmp_path, home, light_open_clip):
    done = support.cli("selftest", "--only", "resume", "--only", "memory_cap", "--only", "concept_scoring")
    assert "There is no GPU to test" in done.stderr and "Device: the CPU" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["protosweep-selftest.json"]
    content = json.loads(Path("protosweep-selftest.json").read_text())
    assert (content["gpu"], content["machine"]["versions"]["torch"]) == (None, torch.__version__.partition("+")[0])
    assert [(step["name"], step["outcome"]) for step in content["steps"]] == [
        ("resume", "passed"),
        ("memory_cap", "skipped"),
        ("concept_scoring", "passed"),
    ]
    assert content["steps"][2]["summary"].startswith("streamed: ")


@pytest.mark.slow
def test_a_failure_and_a_hang_are_reported_without_secrets_or_the_users_folders(tmp_path, monkeypatch):
    support.write(
        "broken/torch.py",
        """
        import os, sys, time
        if "resume" in sys.orig_argv:
            time.sleep(600)
        raise RuntimeError(f"no kernel for {os.environ['HF_TOKEN']} in {os.environ['HOME']}/models")
        """,
    )
    for name, value in {"PYTHONPATH": tmp_path / "broken", "HF_TOKEN": "hf_made_up_here", "HOME": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    result = protosweep.selftest(minutes=0.25, only=["methods", "resume", "sweep"])
    assert [step.outcome for step in result.failed] == ["failed", "out of time", "out of time"]
    assert result.failed[0].summary == "RuntimeError: no kernel for *** in ~/models"
    assert "hf_made_up_here" not in result.path.read_text() and str(tmp_path) not in result.path.read_text()


def test_bad_input_is_refused_and_no_other_file_is_replaced():
    notes = support.write("notes.json", "[1]")
    with pytest.raises(protosweep.InputError, match="not an earlier selftest's file"):
        protosweep.selftest(notes)
    with pytest.raises(protosweep.InputError, match="did you mean 'methods'"):
        protosweep.selftest(only=["method"])
    assert notes.read_text() == "[1]"


def test_every_check_and_benchmark_is_a_step():
    assert tuple(checks.CHECKS) == report.CHECKS
    scripts = {path.stem for path in Path(report.__file__).with_name("benchmarks").glob("[a-z]*.py")}
    assert scripts - {"common"} == set(report.BENCHMARKS)


@pytest.mark.slow
def test_the_sweep_check(samples, in_process):
    """test_nodes.py takes the same steps on Ray."""
    assert checks.sweep(samples).startswith("4 runs on ")


@pytest.mark.parametrize("method", [name for name, kind, _ in METHODS if kind == "compositional"])
def test_the_open_world_benchmark_can_score_with_every_method(method, backbones, monkeypatch, capsys):
    for name, size in {"ATTRS": 5, "OBJS": 6, "SEEN_PAIRS": 12}.items():
        monkeypatch.setattr(open_world, name, size)
    options = f"--method {method} --images 8 --parts model --backbone".split()
    monkeypatch.setattr("sys.argv", ["open_world", *options, backbones["open_clip"]])
    open_world.main()
    assert re.search(rf"{method}, 8 x 30: .* GB of private host memory", capsys.readouterr().out)
