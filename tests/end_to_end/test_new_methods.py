"""A new method is one file and one registry line, and the generic modules know of no method."""

import ast
import re

import pytest

import protosweep
from protosweep.trainables.core import registry
from tests import support

GENERIC = ("platform", "sweeps", "spec", "store", "reports", "search", "analysis")


@pytest.fixture
def registered(monkeypatch):
    lines = [
        ("patches", "compositional", "tests.support.own_methods:Patches"),
        ("linear", "classes", "tests.support.own_methods:Linear"),
    ]
    monkeypatch.setattr(registry, "METHODS", [*registry.METHODS, *lines])


@pytest.fixture
def patches(registered, backbones):
    params = {"data": support.coloured_set(4), "backbone": backbones["open_clip"], "lr": 0.02, "epochs": 12}
    return {"name": "patches", "method": "patches", "params": params}


@pytest.fixture
def linear(registered, backbones):
    data = support.split_class_folders("photos")
    params = {"data": data, "backbone": backbones["open_clip"], "lr": 0.1, "epochs": 25}
    return {"name": "linear", "method": "linear", "params": params}


def test_a_method_that_scores_from_patch_tokens_learns_and_predicts(patches):
    record = protosweep.run(patches, test=True)
    assert record.metrics["test/closed/seen"] == record.metrics["test/closed/unseen"] == 100
    (found,) = protosweep.predict(record.id, ["data/0.png"], attrs=["furry"], top=9)
    assert found["predictions"][0]["label"] == "red dim" and len(found["predictions"]) == 8


def test_it_is_searched_and_compared_with_a_built_in_method_and_adds_to_the_report(patches, in_process):
    overrides = ["space.sharpness=[0.5, 2]", "search.seeds=[0]", "confirm={seeds: [1], baseline: {method: clip}}"]
    result = protosweep.sweep(patches, "epochs=1", *overrides)
    assert result.finished and result.table.baseline == "clip"
    assert "## Patches" in result.report.with_suffix(".md").read_text()


def test_it_takes_only_its_own_settings(patches):
    with pytest.raises(protosweep.InputError, match="did you mean 'sharpness'"):
        protosweep.run(patches, "sharpnes=2")
    assert "gamma" not in protosweep.run(patches, "gamma=2", "epochs=1").params


def test_a_trained_classifier_learns_and_predicts(linear):
    record = protosweep.run(linear, test=True)
    assert record.history[-1]["train/loss"] < record.history[0]["train/loss"] / 2
    assert record.metrics["test/accuracy"] == 100
    assert protosweep.predict(record.id, ["photos/test/jay/0.png"])[0]["predictions"][0]["label"] == "jay"


def test_a_trained_classifier_that_is_stopped_resumes_exactly(linear, store):
    unbroken = protosweep.run(linear, home="unbroken")
    support.stop_after_pauses(linear, store, 5)
    assert protosweep.run(linear).history == unbroken.history


def test_those_methods_use_no_private_name_and_nothing_of_lgpro():
    source = (support.REPOSITORY / "tests/support/own_methods.py").read_text()
    assert not re.search(r"\b_[a-z]|lgpro", source, re.IGNORECASE)


def test_zero_shot_and_the_prompt_methods_are_no_kind_of_lgpro():
    for name in ("clip", "coop", "csp"):
        assert not [kind for kind in registry.built_in_class(name).__mro__ if "lgpro" in kind.__module__]


def words_of_methods():
    found = set()
    for name, _, reference in registry.METHODS:
        code = registry.imported(reference)
        found |= {name, *code.Settings.model_fields, *code.metrics}
    also_common_words = {"data", "n", "m", "epochs", "alpha", "beta", "gamma", "kappa", "mu"}  # a unit, Greek letters
    of_any_script = {"keep", "accuracy"}  # a key of `read`, and a measure of examples
    return (found | {"anchors", "sal", "ece"}) - also_common_words - of_any_script


@pytest.mark.parametrize("folder", GENERIC)
def test_no_generic_module_names_a_method_its_settings_or_its_metrics(folder):
    words, named = words_of_methods(), []
    for path in (support.REPOSITORY / "protosweep" / folder).rglob("*.py"):
        if "upgrade" in (path.stem, path.parent.name):  # it names what earlier releases stored
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                named += [(path.name, word) for word in {node.value, node.value.partition("/")[2]} & words]
            elif isinstance(node, ast.ImportFrom) and re.search("compositional|classification|vision", node.module):
                named.append((path.name, node.module))
        named += [(path.name, word) for word in re.findall(r"(?i)lgpro|cluspro|cgbc", path.read_text())]
    assert named == []
