"""Images and their views are encoded before the trials, in shards, and the same however the work is shared."""

import itertools

import numpy as np
import pytest
import torch
from PIL import Image

import protosweep
from protosweep.runs import runner, surroundings
from protosweep.selftests import plain
from protosweep.spec import load_spec
from protosweep.store import Store
from protosweep.sweeps.executor import InProcessExecutor
from protosweep.sweeps.plan import Plan
from protosweep.trainables.classification import images
from protosweep.trainables.vision import views as drawing


@pytest.fixture
def views(samples):
    return samples.classification("zero", val_images=2)


@pytest.mark.parametrize("augmix", [False, True])
@pytest.mark.parametrize("size", [(32, 24), (200, 9), (7, 90)])
def test_views_are_torchvisions_to_the_pixel(size, augmix):
    noise = np.random.default_rng(0).normal((200, 128, 3), (60, 20, 0), (*size, 3))
    image = Image.fromarray(noise.clip(0, 255).astype(np.uint8))
    assert np.array_equal(drawing.draw_views(image, 5, 40, 32, augmix), plain.views(image, 5, 40, 32, augmix))


def test_features_are_the_same_on_one_core_and_on_several(views, monkeypatch):
    found = []
    for cores in (1, 3):
        with surroundings.thread_count_restored():
            torch.set_num_threads(cores)
            inputs = Plan(load_spec(views), Store(f"home-{cores}")).main.inputs
            drawn = images.view_features(inputs.settings, 0, inputs.encoder, inputs.images("test")[0])
            found.append(torch.stack(list(drawn)))
    assert torch.equal(*found)


def test_each_seeds_views_are_encoded_before_the_trials(views, store, monkeypatch):
    spec = views | {
        "space": {"lr": [0.1, 0.2]},
        "method": "tpt",
        "search": {"seeds": [0, 1]},
        "confirm": {"seeds": [5]},
    }
    plan = Plan(load_spec(spec), store)
    assert [(stage.seed, stage.test) for stage in plan.stages] == [(0, False), (1, False), (5, True)]
    InProcessExecutor(plan).prepare(plan.stages)
    monkeypatch.delattr(drawing, "draw_views")
    for seed, test in [(0, False), (1, False), (5, True)]:
        assert runner.run(plan.job(plan.point({"lr": 0.2}), seed, test), plan.workspace).state == "done"


def test_no_trial_draws_views_that_only_the_search_could_tell_were_needed(views, in_process, monkeypatch):
    draw, run_epochs, in_a_trial = drawing.draw_views, runner.run_epochs, []

    def trial(*arguments):
        in_a_trial.append(True)
        yield from run_epochs(*arguments)
        in_a_trial.clear()

    def draw_outside_trials(*arguments):
        assert not in_a_trial
        return draw(*arguments)

    monkeypatch.setattr(runner, "run_epochs", trial)
    monkeypatch.setattr(drawing, "draw_views", draw_outside_trials)
    searched = {"space": {"views": [4, 6]}, "search": {"seeds": [0]}, "confirm": {"seeds": [5, 6]}}
    del views["params"]["views"]
    result = protosweep.sweep(views | searched)
    assert result.finished and not result.failed and result.trained == 4


def test_a_trial_can_stop_while_it_encodes_views_or_waits_for_them(views, store):
    plan, pauses = Plan(load_spec(views, ["val_images=null"]), store), itertools.count()
    plan.workspace.stop_requested = lambda: next(pauses) >= 2
    job = plan.job(plan.main, 0, False)
    with pytest.raises(protosweep.Interrupted):
        runner.run(job, plan.workspace)
    assert not list(store.cache_folder("views").rglob("*.safetensors"))
    (lock,) = store.home.glob("locks/views-*.lock")
    pauses = itertools.count(-3)
    with store.lock(lock.stem), pytest.raises(protosweep.Interrupted):
        runner.run(job, plan.workspace)
