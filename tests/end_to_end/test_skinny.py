"""`protosweep-skinny`: the same code with fewer libraries. `tests/installs.py` really installs it."""

import json
import os
import subprocess
import tomllib

import pytest
from packaging.requirements import Requirement

import protosweep
from protosweep.errors import ONLY_IN_THE_FULL_INSTALL
from tests import support

# Every Python imports this, and then finds none of the libraries that the skinny package leaves out.
WITHOUT_THEM = f"""
import importlib.machinery, sys
class Finder(importlib.machinery.PathFinder):
    @classmethod
    def find_spec(cls, name, path=None, target=None):
        return None if name in {ONLY_IN_THE_FULL_INSTALL} else super().find_spec(name, path, target)
sys.meta_path[sys.meta_path.index(importlib.machinery.PathFinder)] = Finder
"""


@pytest.fixture
def skinny(in_a_project, tmp_path):
    """The environment of a command."""
    support.write(tmp_path / "site/sitecustomize.py", WITHOUT_THEM)
    return os.environ | {"PYTHONPATH": str(tmp_path / "site")}


def test_it_is_the_full_package_less_some_libraries():
    full, skinny = (
        tomllib.loads((support.REPOSITORY / folder / "pyproject.toml").read_text())["project"]
        for folder in (".", "skinny")
    )
    assert all(skinny[key] == full[key] for key in ("version", "license", "requires-python", "scripts"))
    assert set(skinny["dependencies"]) < set(full["dependencies"])
    left_out = {Requirement(text).name for text in set(full["dependencies"]) - set(skinny["dependencies"])}
    of_models = {
        "torch",
        "torchvision",
        "transformers",
        "open-clip-torch",
        "huggingface-hub",
        "sentencepiece",
        "protobuf",
    }
    assert left_out == of_models | {"pot", "openai"}
    assert (support.REPOSITORY / "skinny/protosweep").resolve() == support.REPOSITORY / "protosweep"


def test_a_search_of_20_trials_makes_the_same_proposals_and_reaches_its_report_and_mlflow(skinny, mirrored, in_process):
    source = """
    import random
    def train(params, seed):
        score = random.gauss(0, 0.05) - abs(params["x"] - 0.3) - (params["kind"] == "a")
        return {"val/score": score + 10, "test/score": score}
    """
    support.write("hill.py", source)
    spec = {"name": "hill", "method": "hill:train", "space": {"x": {"low": 0, "high": 1}, "kind": ["a", "b", "c"]}}
    spec |= {"confirm": {"seeds": 2}, "resources": {"cpu": support.usable_cores()}}
    printed = support.cli("sweep", support.write_spec(spec), env=skinny).stdout
    assert "Report: " in printed and "hill.zip" in support.cli("export", "hill", env=skinny).stdout

    def runs(home):
        return [(run["params"], run["seed"], run["metrics"]) for run in protosweep.status(home=home)["runs"]]

    protosweep.sweep(spec, home="../full")
    assert runs(mirrored.home) == runs("../full") and len({str(params) for params, *_ in runs("../full")}) == 20
    assert len(support.mlflow_runs(mirrored.home, "hill")[1]) > 40


@pytest.mark.parametrize("command", ["demo", "plan lgpro-search", "selftest"])
def test_what_needs_the_full_package_says_so_in_one_line(command, skinny):
    (line,) = support.cli(*command.split(), status=2, env=skinny).stderr.splitlines()
    assert line.endswith("install the full package, protosweep")


def test_doctor_works(skinny):
    found = json.loads(support.cli("doctor", "--format", "json", env=skinny).stdout)
    assert found["gpu_problem"] == ["torch is not installed"]


def test_a_script_is_planned_and_run_without_any_of_the_vision_code(skinny):
    support.write("train.sh", "echo score=1")
    spec = {
        "name": "s",
        "command": "sh train.sh {seed}",
        "read": {"val/score": r"score=(\S+)"},
        "resources": {"gpu": 1},
    }
    code = f"import protosweep, sys; protosweep.run({spec}); print(*sys.modules)"
    loaded = subprocess.check_output([support.COMMAND[0], "-c", code], env=skinny, text=True).split()
    assert "protosweep.runs.runner" in loaded
    assert not {"PIL", "protosweep.data", "protosweep.backbones", "protosweep.language"} & set(loaded)
