"""What every registered method promises. A method that is added to the registry is held to all of it."""

import functools
import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import protosweep
from protosweep.data.demo import PATTERNS, SHAPES, draw_demo_set
from protosweep.runs import runner
from protosweep.search_spaces.space import ends
from protosweep.selftests import checks
from protosweep.spec import load_spec
from protosweep.spec.default_spaces import default_spaces
from protosweep.store import Store
from protosweep.sweeps.plan import Plan
from protosweep.system.files import read_arrays
from protosweep.trainables.compositional import dfsp, gipcol, troika
from protosweep.trainables.compositional.plid import model as plid_model
from protosweep.trainables.compositional.three_paths import ThreePathModel
from protosweep.trainables.core.registry import METHODS as REGISTERED
from protosweep.trainables.core.registry import imported
from tests import support
from tests.support.pretend_cuda import pretend_cuda
from tests.support.setting_changes import CHANGES, TESTED_APART

CODE = {name if kind == "compositional" else f"{name} on classes": imported(code) for name, kind, code in REGISTERED}
ONE_OF_EACH_FAMILY = ("lgpro", "cgbc on classes", "coop on classes")
METHODS = [
    pytest.param(name, marks=[pytest.mark.essential] if name in ONE_OF_EACH_FAMILY else [])
    for name in [*CODE, "lgpro with heads", "plid with its last block"]
]
ON_CACHED_FEATURES = {"clip", "lgpro with heads"} | {
    f"{name} on classes" for name in ("clip", "clip-ensemble", "cupl", "linear-probe", "tip-adapter")
}

# These score cached features in one step, so there is nowhere to interrupt them.
NEVER_PAUSE = ON_CACHED_FEATURES - {"lgpro with heads"}
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:CUDA initialization"),
    pytest.mark.usefixtures("one_thread"),
]


@pytest.fixture(scope="module")
def specs(samples):
    found = checks.method_specs(samples)
    return {name: spec | {"params": spec["params"] | {"epochs": 2, "keep": "last"}} for name, spec in found.items()}


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("contract"))


@pytest.fixture(scope="module")
def unbroken(specs, shared_home):
    return lambda name: protosweep.run(specs[name], test=True, home=shared_home.home)


def trained(spec, store, *overrides):
    method = support.build(spec, store, *overrides)
    return method, [method.train_epoch(epoch) for epoch in range(method.epochs)]


@torch.no_grad()
def scores_of_test_images(method):
    scorer = method.scorer("test")
    return torch.cat([scores for _, scores in scorer.blocks(np.arange(len(method.model.attrs) * scorer.objs))], 1)


@pytest.mark.parametrize("name", METHODS)
def test_the_same_seed_gives_the_same_result_and_a_resumed_run_too(specs, unbroken, store, name):
    expected, pauses = unbroken(name), itertools.count()
    plan = Plan(load_spec(specs[name]), Store("elsewhere"))
    runner.warm(plan.main.inputs, 0, True)
    plan.workspace.stop_requested = lambda: next(pauses) < 0
    runner.run(plan.job(plan.main, 0, test=True), plan.workspace)
    again = protosweep.run(specs[name], test=True, home="elsewhere")
    assert (again.id, again.history, again.metrics) == (expected.id, expected.history, expected.metrics)
    assert any(metric.startswith("test/") for metric in again.metrics)

    count = next(pauses)
    assert bool(count) == (name not in NEVER_PAUSE)
    if count:
        support.stop_after_pauses(specs[name], store, count * 2 // 3 + 1)
    resumed = protosweep.run(specs[name], test=True)
    assert (resumed.history, resumed.metrics) == (again.history, again.metrics)
    weights = [read_arrays(place.run_folder(again.id).best) for place in (store, plan.store)]
    np.testing.assert_equal(*weights)


@pytest.mark.parametrize("name", METHODS)
def test_scores_in_chunks_equal_the_whole(specs, shared_home, monkeypatch, name):
    method, _ = trained(specs[name], shared_home)
    if method.data_kind == "classes":
        paths = method.inputs.images("test")[0]
        torch.testing.assert_close(torch.cat([method.scores([path]) for path in paths]), method.scores(paths))
        return
    model, images = method.model.eval(), len(method.dataset.by_split["test"])
    pairs = np.arange(len(model.attrs) * len(model.objs))
    with torch.no_grad():
        image, text = model.image(method.reader("test")(range(images))), model.text(pairs)()
        whole = model.pair_scores(image, text)
        if isinstance(model, ThreePathModel):
            attr, obj = (part.softmax(1) for part in model.primitive_scores(image, text))
            whole += (attr[:, :, None] * obj[:, None]).flatten(1)
        for module, limit in ((dfsp, "PAIRS_AT_ONCE"), (plid_model, "PAIRS_AT_ONCE"), (gipcol, "NODES_AT_ONCE")):
            monkeypatch.setattr(module, limit, 3)
        monkeypatch.setitem(troika.ROWS_AT_ONCE, "cpu", 20)
        monkeypatch.setattr(type(model), "images_at_once", 5)
        model.text_chunk, scorer = 128, method.scorer("test")
        parts = [scores for part in np.array_split(pairs, 3) for _, scores in scorer.blocks(part, among=pairs)]
    torch.testing.assert_close(torch.cat(parts, 1), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", METHODS)
def test_a_saved_model_predicts_alike_without_its_data(specs, shared_home, store, name):
    params = dict(specs[name]["params"])
    params["data"] = str(shutil.copytree(params["data"], Path("data").absolute()))
    for key in {"descriptions", "concepts"} & params.keys():
        params[key] = str(shutil.copy(params[key], Path(f"data/{key}.json").absolute()))
    record = protosweep.run(specs[name] | {"params": params})
    shutil.rmtree("data")
    method, _ = trained(specs[name], shared_home)
    if method.data_kind == "classes":
        paths, labels = method.inputs.images("test")[0], method.words
        expected = method.scores(paths)
    else:
        paths, expected = method.dataset.paths("test"), scores_of_test_images(method)
        labels = [f"{attr} {obj}" for attr in method.dataset.attrs for obj in method.dataset.objs]
    found = [
        {one["label"]: one["score"] for one in row["predictions"]}
        for row in protosweep.predict(record.id, paths, top=99)
    ]
    torch.testing.assert_close(torch.tensor([[row[label] for label in labels] for row in found]), expected)


@pytest.fixture(scope="module")
def alternatives(samples, tmp_path_factory):
    """The files that `CHANGES` names, for each kind of data."""
    folder = tmp_path_factory.mktemp("alternatives")
    words = {
        "attr": PATTERNS,
        "obj": SHAPES,
        "class": [*SHAPES, "round", "flat"],
        "pair": list(map(" ".join, itertools.product(PATTERNS, SHAPES))),
    }
    for file, start in (("primitive_text", "one"), ("other_text", "another")):
        bank = {kind: {name: [f"{start} {name} {n}" for n in range(9)] for name in own} for kind, own in words.items()}
        support.write(folder / f"{file}.json", json.dumps(bank))
    for view in samples.generated_views().rglob("*.png"):
        support.picture(folder / "views" / view.relative_to(samples.generated_views()), len(str(view)))
    for split, seed in (("train", 0), ("val", 10), ("test", 20)):
        for number, (shape, index) in enumerate(itertools.product(SHAPES[:3], range(2))):
            places = [f"classes/{split}", f"nested/{split}/{'round' if shape == 'circle' else 'flat'}"]
            for place in places + ([f"two/{split}"] if split != "val" else []):
                support.picture(folder / place / shape / f"{index}.png", seed + number, (60 * index, 99, 9 * number))
            for place in ("classes", "nested/round", "nested/flat", "two"):
                kind, _, group = place.partition("/")
                support.picture(folder / "views" / kind / split / group / shape / str(index) / "0.png", number)
    common = {file: folder / f"{file}.json" for file in ("primitive_text", "other_text")}
    common |= {"other_backbone": samples.model("hf_clip"), "other_views": folder / "views"}
    pairs = draw_demo_set(folder / "pairs", {"train": 2, "val": 2, "test": 2})
    larger = draw_demo_set(folder / "larger", {"train": 1, "val": 1, "test": 25})
    classes = {"other_data": folder / "classes", "nested_data": folder / "nested", "data_without_val": folder / "two"}
    return {"compositional": common | {"other_data": pairs, "larger_data": larger}, "classes": common | classes}


def outcome(spec, store, overrides):
    """All that a run finds or keeps. Where an LLM is to write its text, what is asked of the LLM."""
    plan = Plan(load_spec(spec, overrides), store)
    if job := plan.main.inputs.text_job(0):
        return job.path(store), job.count, job.keep(["a red rim", "two wide wings", "a long tail"])
    method, history = trained(spec, store, *overrides)
    if hasattr(method, "weights"):
        method.load_state_dict({name: value.detach().numpy().copy() for name, value in method.weights().items()})
    scores = [method.evaluate("test")] + ([method.evaluate("val")] if method.data_kind == "classes" else [])
    outputs = {name: array.tobytes() for name, array in method.outputs.items()}
    if spec["method"] == "zero":  # every view of a random model votes for one class, so the voters are compared
        (views,) = method.views_of(method.inputs.images("test")[0][:1])
        outputs |= {"views": views.numpy().tobytes(), "votes": method.combine_views(views).tolist()}
    if spec["method"] == "linear-probe":  # it reads no text, so a name shows only in its predictions
        outputs["words"] = method.words
    return repr([history, scores, getattr(method, "select", None)]), outputs


@pytest.mark.parametrize("name", CODE)
def test_every_setting_changes_something(specs, shared_home, alternatives, name):
    code = CODE[name]
    spec = specs[name] | {
        "params": specs[name]["params"] | {"epochs": 1} | ({"tuning": "heads"} if name in ("lgpro", "cluspro") else {})
    }
    outcome_of = functools.cache(lambda overrides: outcome(spec, shared_home, overrides))
    inert = set()
    for key in code.Settings.model_fields.keys() - TESTED_APART.keys():
        value, *needs = (
            text.format(**alternatives[code.data_kind]) for text in CHANGES.get(f"{name}/{key}") or CHANGES[key]
        )
        needs = tuple(need for need in needs if need.partition("=")[0] in code.Settings.model_fields)
        changed = (*needs, f"{key}={value}")
        if key in Plan(load_spec(spec, changed), shared_home).main.settings.unused():
            inert.add(f"{key}, which a note says is unused")
        elif outcome_of(needs) == outcome_of(changed):
            inert.add(key)
    noted = {"coop": {"spa", "token_dropout"}, "gipcol": {"defaults_of"}}.get(name, set())
    assert inert == {f"{key}, which a note says is unused" for key in noted}


@pytest.mark.parametrize("name", METHODS)
def test_under_pretend_cuda_from_encoding_to_prediction(samples, name):
    spec = checks.method_specs(samples)[name]
    has_kernels_to_choose = "deterministic" in Plan(load_spec(spec), Store()).main.settings.active()
    with pretend_cuda() as card:
        assert checks.method_difference(samples, spec, "fp32") < 1e-5
        assert card.products <= {"float32", "float64"}
        card.products.clear()
        assert checks.method_difference(samples, spec, "auto") < checks.TOLERANCE["auto"] / 2
        products = set(card.products)
        if has_kernels_to_choose:
            for wanted in (True, False):
                support.build(spec, Store(), f"deterministic={wanted}")
                assert torch.are_deterministic_algorithms_enabled() == wanted
    has_views = name.split()[0] in ("linear-probe", "tip-adapter")
    assert "tf32" in products and ("bfloat16" in products) == (has_views or name not in ON_CACHED_FEATURES)
    # Only the text behind anchors, and the small layers that these methods add, are always in fp32.
    assert ("float32" in products) == name.startswith(("lgpro", "troika", "dfsp", "gipcol", "plid"))


def methods_with(key):
    return [name for name, code in CODE.items() if key in code.Settings.model_fields]


@pytest.mark.parametrize("name", methods_with("solver"))
def test_pot_solves_the_same_problems(specs, shared_home, unbroken, monkeypatch, name):
    import ot

    solve, calls = ot.sinkhorn, []
    monkeypatch.setattr(ot, "sinkhorn", lambda *arguments, **options: calls.append(1) or solve(*arguments, **options))
    fused = unbroken(name)
    assert not calls
    with_pot = protosweep.run(specs[name], "solver=pot", test=True, home=shared_home.home)
    assert calls and with_pot.id != fused.id
    assert with_pot.metrics == pytest.approx(fused.metrics, abs=1e-3)


@pytest.mark.parametrize("name", methods_with("compile"))
def test_compiling_is_asked_of_the_tower(specs, shared_home, monkeypatch, name):
    monkeypatch.setattr("protosweep.trainables.compositional.soft_prompts.can_compile", lambda _device: True)
    for wanted in (True, False):
        tower = support.build(specs[name], shared_home, f"compile={wanted}").model.tower
        assert (tower.compiled, tower.batch_size) == (wanted, 16)


@pytest.mark.parametrize("name", CODE)
def test_a_method_with_something_to_tune_has_a_space_that_it_accepts(specs, store, name):
    method = specs[name]["method"]
    if method in ("clip", "clip-ensemble", "cupl", "mta"):
        with pytest.raises(protosweep.InputError, match="has no default space"):
            load_spec(specs[name], ["space=default"])
        return
    needed = {
        key: specs[name]["params"][key] for key in ("data", "backbone", "generated") if key in specs[name]["params"]
    }
    spec = load_spec({"name": "tuned", "method": method, "params": needed, "space": "default"})
    assert spec.space.keys() == default_spaces()[method].keys() <= CODE[name].Settings.model_fields.keys()
    for end in (0, -1):
        CODE[name].Settings(**needed, **{key: ends(domain)[end] for key, domain in spec.space.items()})
