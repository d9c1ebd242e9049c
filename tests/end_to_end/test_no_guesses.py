"""Specs, text and data that were once misread in silence."""

import json
import shutil
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import protosweep
from protosweep import InputError
from protosweep.backbones.source import locate
from protosweep.data.check import checked
from protosweep.data.images import open_image
from protosweep.language.engines import with_origin
from protosweep.language.parsers import parse_list
from protosweep.spec import load_spec
from protosweep.sweeps.plan import Plan
from protosweep.trainables.compositional.troika import TroikaSettings
from tests import support
from tests.support.mock_llm import MockLLM

pytestmark = pytest.mark.usefixtures("in_a_project", "in_process")
ECHO = "import json, sys\nprint(json.dumps(sys.argv[1:]))\nprint('val_acc=1')"


def script(arguments, **keys):
    support.write("train.py", ECHO)
    return {"name": "s", "command": f"python -S train.py {arguments}", "read": {"val/acc": r"val_acc=(\S+)"}} | keys


def function(**keys):
    support.write("m.py", "def train(params, seed):\n    return {'val/score': len(params)}")
    return {"name": "m", "method": "m:train"} | keys


def arguments_of(spec, *overrides, **options):
    return json.loads("".join(protosweep.logs(protosweep.run(spec, *overrides, **options).id)).splitlines()[0])


def test_a_scripts_baseline_takes_the_scripts_own_default_for_what_it_omits():
    spec = script("--lr {lr} wd={wd}", space={"lr": [1, 2], "wd": [3, 4]}, confirm={"baseline": {"wd": 4}})
    assert arguments_of(spec, arm="baseline") == ["wd=4"]


SEARCH = {"params": {"epochs": 1}, "space": {"lr": [1, 2], "wd": [3, 4]}}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (lambda: function(**SEARCH, confirm={"baseline": {"lr": 1}}), "baseline: it needs a value for wd"),
        (lambda: function(**SEARCH, confirm={"baseline": {"lr": 1, "dw": 3}}), "did you mean 'wd'"),
        (lambda: function(**SEARCH, confirm={"baseline": {"lr": 1, "wd": 3, "epoch": 2}}), "did you mean 'epochs'"),
        (lambda: script("{lr} {seed}", space={"lr": [1, 2]}, confirm={"baseline": {}}), "cannot leave out"),
        (lambda: function(compare={"dataset": {"a": {}}, "one": {}}), "did you mean 'datasets'"),
        (lambda: function(compare={"margn": 0.5, "one": {}}), "did you mean 'margin'"),
        (lambda: function(compare={"search": {"trials": 3}, "one": {}}), "'search' belongs beside 'compare'"),
        (lambda: function(compare={"one": {}, "seeds": [1, 2]}, search={"seeds": 5}), "Its seeds are compare.seeds"),
        (lambda: function(confirm={"seeds": "2"}), 'the quotes make "2" a text'),
        (lambda: function(search={"seeds": "2"}), 'the quotes make "2" a text'),
        (lambda: script("--clip {clip}", space={"clip": [None, 1]}), r"clip is null in some runs. Write \{clip!s\}"),
    ],
)
def test_a_spec_that_could_be_misread_is_refused_before_any_run(spec, message, store):
    with pytest.raises(InputError, match=message):
        protosweep.sweep(spec())
    assert not store.run_ids()


def test_a_null_reaches_the_script_unless_it_is_to_be_left_out():
    spec = script("a={x} --b={x!s} --c {x!j} --d {x?} e={x?}", space={"x": [None, 1]})
    assert arguments_of(spec) == ["a=null", "--b=None", "--c", "null"]


def test_hydra_gets_a_null_choice():
    spec = script("", space={"clip": [None, 0.5]}, search={"sampler": "grid", "seeds": 1})
    spec["command"] = "python train.py clip={clip} seed={seed}"
    support.write("defaults.yaml", "clip: 2\nseed: 0")
    source = """
    import hydra
    hydra.main(".", "defaults", None)(lambda config: print(f"val_acc={-1 if config.clip is None else config.clip}"))()
    """
    support.write("train.py", source)
    assert [run["metrics"]["val/acc"] for run in protosweep.sweep(spec).runs] == [-1, 0.5]


@pytest.mark.parametrize(
    ("override", "right"),
    [
        ("trials=50", "search.trials=50"),
        ("seeds=10", "search.seeds=10 or confirm.seeds=10"),
        ("timeout=2h", "spec.timeout=2h"),
        ("depends=x", "spec.depends=x"),
    ],
)
def test_an_override_of_the_spec_never_becomes_a_functions_setting(override, right):
    key = override.partition("=")[0]
    with pytest.raises(InputError, match=f"write {right}"):
        protosweep.run(function(), override)
    assert key in protosweep.run(function(params={key: 1}), override).params
    assert key in protosweep.run(function(), f"params.{override}").params
    assert load_spec(function(), ["spec.timeout=2h"]).timeout == 7200


def test_one_run_needs_no_search_metric_and_a_tuned_arm_must_be_named():
    read = {"val/a": r"val_acc=(\S+)", "val/b": r"acc=(\S+)"}
    assert protosweep.run(script("{x}", read=read, space={"x": [1, 2]})).metrics == {"val/a": 1, "val/b": 1}
    assert protosweep.sweep(script("{seed}", read=read)).finished
    with pytest.raises(InputError, match="choose one with --arm: one"):
        protosweep.run(script("{x}", compare={"one": {"space": {"x": [1, 2]}}}))


@pytest.mark.parametrize("text", ["params:\n\u00a0\u00a0lr: 1", "params: {lr:\u00a01}", "command: python\u00a0t.py"])
def test_a_non_breaking_space_is_named(text):
    with pytest.raises(InputError, match=r"line \d: it has a non-breaking space"):
        load_spec(support.write("spec.yaml", f"name: m\n{text}\n"))


def test_a_command_without_the_seed_is_said_before_any_run():
    assert "not given its seed" in protosweep.plan(script("")).notes[0]
    assert protosweep.plan(script("{seed}")).notes == []


def test_another_projects_script_of_the_same_name_gives_no_estimate(monkeypatch):
    protosweep.run(script("{seed}"))
    assert protosweep.plan(script("{seed}")).seconds
    Path("../other").mkdir()
    monkeypatch.chdir("../other")
    spec = script("{seed}")
    support.write("train.py", "print('val_acc=2')")
    assert protosweep.plan(spec).seconds is None


def test_ctrl_c_while_the_command_starts_prints_no_traceback():
    process = subprocess.Popen([*support.COMMAND, "status", "--watch"], stderr=subprocess.PIPE, text=True)
    support.wait_until(lambda: "numpy" in Path(f"/proc/{process.pid}/maps").read_text())
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode in (0, 130)


def test_each_server_has_its_own_text_bank(tiny, llm, store):
    def bank(*overrides):
        plan = Plan(load_spec(tiny, ["text_source=llm", "llm=openai:mock", *overrides]), store)
        return plan.text_jobs()[0].path(store)

    with closing(MockLLM()) as other:
        assert bank() == bank(f"describe.endpoint={llm.url}/") != bank(f"describe.endpoint={other.url}")


def test_other_weights_in_the_same_folder_are_another_llm(store):
    support.write("model/config.json", "{}")
    names = []
    for weights in ("one", "other", "one"):
        support.write("model/model.safetensors", weights)
        names.append(with_origin(str(Path("model").absolute()), None, store))
    assert names[0] == names[2] != names[1]


@pytest.mark.parametrize("line", ["__1) snake_case text__", "1) __snake_case text__", "1. _snake_case_ text"])
def test_underscores_around_an_item_are_markup(line):
    assert parse_list(line, cut_off=False) == ["snake_case text"]


@pytest.mark.parametrize("name", ["photos", "pets"])
def test_a_test_image_that_is_a_copy_of_a_training_image_is_an_error(name):
    support.class_folders(Path(name, "train"))
    support.class_folders(Path(name, "test"), first_seed=50)
    shutil.copy(f"{name}/train/frog/0.png", f"{name}/train/frog/twin.png")
    assert not protosweep.data_check(name).errors
    shutil.copy(f"{name}/train/frog/1.png", f"{name}/test/frog/copy.png")
    assert "is the same image as" in protosweep.data_check(name).errors[0]


def test_a_benchmark_is_known_by_its_labels(real_data, shapes):
    Path("ut-zap50k").symlink_to(real_data("labels-only") / "ut-zappos")
    Path("ut-zappos-mine").symlink_to(shapes)
    found = [TroikaSettings(data=str(Path(name).absolute())).defaults_of for name in ("ut-zap50k", "ut-zappos-mine")]
    assert found == ["ut-zappos", "mit-states"]


def test_sixteen_bit_images_share_one_scale(store, backbones):
    for split, shift in [("train", 0), ("val", 1), ("test", 2)]:
        for label, top in [("dim", 1023), ("bright", 1024)]:
            Path("data", split, label).mkdir(parents=True)
            pixels = np.full((8 + shift, 8), top, np.uint16)
            Image.fromarray(pixels).save(f"data/{split}/{label}/0.png")
    dataset, findings = checked(Path("data").absolute(), store)
    assert sorted(np.asarray(open_image(path)).max() for path in dataset.paths("test")) == [63, 64]
    assert dataset.names(dataset.paths("test")) == ["test/bright/0.png", "test/dim/0.png"]
    assert "6 as 12-bit" in findings.marks[0]
    record = protosweep.run(
        {"name": "c", "method": "clip", "params": {"data": "data", "backbone": backbones["open_clip"]}}
    )
    # Apart, as some CPUs round the rows of one product differently.
    (own,), (copy,) = (
        protosweep.predict(record.id, [one]) for one in ["data/test/dim/0.png", dataset.paths("test")[1]]
    )
    assert own["predictions"] == copy["predictions"]


def test_a_checkpoint_takes_what_its_architectures_releases_agree_on_or_is_refused():
    path = support.write("mine.pt", "").absolute()
    assert locate(f"open_clip:ViT-B-16-SigLIP/{path}").tag == "webli"
    with pytest.raises(InputError, match="differ in activation or preprocessing"):
        locate(f"open_clip:ViT-B-16/{path}")
    with pytest.raises(InputError, match="trained with another activation"):
        locate(f"open_clip:ViT-B-16/openai@{path}")
    assert locate(f"open_clip:ViT-B-16-quickgelu/openai@{path}").path == path


@pytest.mark.slow
def test_fewer_training_images_do_not_mark_a_method_that_never_trains(real_data, tiny, store):
    def caveats(*overrides):
        spec = load_spec(tiny, [f"data={real_data('ut-zappos-small')}", *overrides])
        return " ".join(Plan(spec, store).main.inputs.caveats())

    assert "not comparable" in caveats() and "not comparable" not in caveats("method=clip")
