"""The schedule, the average of the weights, and which epoch is kept."""

import shutil

import pytest
import torch

import protosweep
from protosweep.search_spaces import QUIET_RECIPE
from protosweep.spec import load_spec
from protosweep.trainables.core import registry
from protosweep.trainables.vision.recipe import Recipe, rate_factor
from tests import support
from tests.support.pretend_cuda import pretend_cuda

pytestmark = pytest.mark.slow

QUIET = ["schedule=cosine", "warmup=0.5", "average=0.7", "keep=last"]


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({}, [1] * 6),
        ({"warmup": 2}, [0.25, 0.5, 0.75, 1, 1, 1]),
        ({"schedule": "cosine", "warmup": 1}, [0.5, 1, 1, 0.85355, 0.5, 0.14645]),
        ({"schedule": "step", "step_epochs": 1, "step_factor": 0.1}, [1, 1, 0.1, 0.1, 0.01, 0.01]),
    ],
)
def test_the_rates_of_three_epochs_of_two_steps(recipe, expected):
    assert [rate_factor(Recipe(**recipe), step, 2, 3) for step in range(6)] == pytest.approx(expected, abs=1e-5)


def test_the_average_is_a_plain_mean_at_first_and_then_decays(tiny, store):
    trainable, seen = support.build(tiny, store, "average=0.7"), []
    trainable.learner.optimiser.register_step_post_hook(
        lambda *_: seen.append(trainable.model.heads.up.detach().clone())
    )
    trainable.train_epoch(0), trainable.train_epoch(1)
    expected = torch.stack(seen[:3]).mean(0)
    for later in seen[3:]:
        expected = 0.7 * expected + 0.3 * later
    torch.testing.assert_close(trainable.weights()["model.heads.up"], expected)
    assert torch.equal(trainable.model.heads.up, seen[-1]), "training goes on from the plain weights"


def test_an_average_changes_what_is_evaluated_and_not_the_training(tiny):
    plain, averaged = (protosweep.run(tiny, "epochs=4", f"average={on}").history for on in ("false", "true"))
    assert [row["train/loss"] for row in plain] == [row["train/loss"] for row in averaged] and plain != averaged


@pytest.mark.parametrize("method", ["lgpro", "cluspro", "coop", "csp"])
def test_the_recipe_reaches_every_trained_method_and_the_last_epoch_is_the_result(tiny, method):
    plain, quiet = (protosweep.run(tiny, f"method={method}", *recipe) for recipe in ([], QUIET))
    assert quiet.history[-1]["train/loss"] != plain.history[-1]["train/loss"]
    assert (quiet.best_epoch, quiet.metrics["val/closed/auc"]) == (1, quiet.history[-1]["val/closed/auc"])


@pytest.fixture
def linear(backbones, monkeypatch):
    monkeypatch.setattr(
        registry, "METHODS", [*registry.METHODS, ("linear", "classes", "tests.support.own_methods:Linear")]
    )
    params = {"data": support.split_class_folders("photos"), "backbone": backbones["open_clip"]}
    return {"name": "linear", "method": "linear", "params": params | {"epochs": 6, "batch_size": 4, "lr": 0.1}}


@pytest.mark.parametrize("kind", ["tiny", "linear"])
def test_a_quiet_run_resumes_exactly(kind, store, request):
    spec = request.getfixturevalue(kind)
    unbroken = protosweep.run(spec, *QUIET, test=True, home="unbroken")
    support.stop_after_pauses(spec, store, 4, *QUIET)
    resumed = protosweep.run(spec, *QUIET, test=True)
    assert (resumed.history, resumed.metrics) == (unbroken.history, unbroken.metrics)
    assert resumed.history != protosweep.run(spec).history


def test_a_quiet_run_on_a_gpu_keeps_its_average_there(tiny, home):
    expected = protosweep.run(tiny, *QUIET, "precision=fp32", home="cpu").history
    # A GPU encodes images in batches and a CPU one at a time, which rounds differently. So both get the same features.
    shutil.copytree("cpu/cache", home / "cache")
    with pretend_cuda():
        assert protosweep.run(tiny, *QUIET, "precision=fp32").history == [pytest.approx(row) for row in expected]


def test_a_quiet_study_is_the_papers_with_the_recipe_under_another_name():
    paper, quiet = (load_spec(name).as_written() for name in ("lgpro-gamma", "lgpro-gamma-quiet"))
    assert quiet == paper | {"name": "lgpro-gamma-quiet", "params": paper["params"] | QUIET_RECIPE}


@pytest.mark.parametrize(("keep", "blamed"), [("best", True), ("last", False)])
def test_the_report_says_when_the_kept_epoch_makes_the_spread(tiny, in_process, keep, blamed):
    table = protosweep.sweep(tiny, "epochs=8", "lr=0.05", f"keep={keep}", "compare={a: {}, seeds: 4}").table
    notes = " ".join(table.notes)
    assert ("Set 'schedule: cosine' and 'keep: last'" in notes) == ("which epoch was kept" in notes) == blamed
