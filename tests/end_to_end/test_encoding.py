"""Images and their views are encoded before the trials, in shards, and the same however the work is shared."""

import itertools
from contextlib import closing
from pathlib import Path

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
from protosweep.system.files import read_arrays
from protosweep.trainables.classification import images
from protosweep.trainables.vision import views as drawing
from tests import support
from tests.fault_campaign import Sweep
from tests.support import servers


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


@pytest.mark.slow
def test_a_node_that_is_killed_while_it_encodes_costs_only_its_own_shard(backbones, tmp_path):
    with closing(servers.Nodes()) as nodes:
        names = [nodes.add_worker(cpus=1), nodes.add_worker(cpus=1)]
        sweep = Sweep(tmp_path / "sweep", nodes.driver_env() | support.without_mlflow(tmp_path))
        data = support.class_folders(tmp_path / "photos", 20)
        params = {"data": str(data), "backbone": backbones["open_clip"], "views": 4, "confident": 0.5}
        spec = {"name": "views", "method": "noted:Noted", "params": params, "resources": {"gpu": 0}}
        support.write_spec(spec | {"compare": {"arms": {"noted": {}}, "seeds": [0]}}, sweep.folder / "spec.yaml")
        support.write(sweep.folder / "noted.py", SLOW_VIEWS.replace("FOLDER", str(sweep.folder)))
        hold = support.write(sweep.folder / "hold", "")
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
