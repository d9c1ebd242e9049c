"""Bundles, prediction and housekeeping."""

import json
import re
import shutil
import zipfile
from pathlib import Path

import pytest

import protosweep
from protosweep import InputError
from protosweep.sweeps import housekeeping
from protosweep.system.files import digest
from tests import support


def rewritten(bundle, change):
    """A bundle whose runs were edited, with a manifest to match."""
    with zipfile.ZipFile(bundle) as archive:
        files = {name: archive.read(name).decode(errors="surrogateescape") for name in archive.namelist()}
    runs, manifest = json.loads(files["runs.json"]), json.loads(files["manifest.json"])
    for run in runs:
        change(run)
    files["runs.json"] = json.dumps(runs)
    manifest["files"]["runs.json"] = digest(files["runs.json"])
    with zipfile.ZipFile("edited.zip", "w") as archive:
        for name, text in (files | {"manifest.json": json.dumps(manifest)}).items():
            archive.writestr(name, text.encode(errors="surrogateescape"))
    return "edited.zip"


def test_export_then_verify_elsewhere(tiny, in_process, llm, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    data = shutil.copytree(shapes, tmp_path / "my photos" / "shapes")
    protosweep.sweep(
        tiny,
        f"data={data}",
        "text_source=llm",
        "llm=openai:mock",
        "search.seeds=[0]",
        "confirm.seeds=[1, 2, 3]",
    )
    bundle, calls = protosweep.export("tiny"), len(llm.calls)
    with zipfile.ZipFile(bundle) as archive:
        names, text = archive.namelist(), "\n".join(archive.read(name).decode("latin-1") for name in archive.namelist())
    assert {"spec.yaml", "runs.json", "sweep.json", "examples", "manifest.json", "report", "banks", "splits"} == {
        name.split("/")[0] for name in names
    }
    assert not re.search(f"{tmp_path.parent}|my photos|sk-made-up", text)

    where = {"backbone": tiny["params"]["backbone"], "home": tmp_path / "elsewhere"}
    assert protosweep.verify(bundle, data=shapes, **where).verdict == "identical"
    assert len(llm.calls) == calls
    with pytest.raises(InputError, match="say where 'shapes' is with --data"):
        protosweep.verify(bundle, **where)

    labels = (data / "labels.csv").read_text().splitlines()
    support.write(data / "labels.csv", "\n".join(line.rpartition(",")[0] for line in labels))
    assert protosweep.verify(bundle, data=data, **where).verdict == "identical", "the bundle's split is used"

    def nudged(run):
        run["metrics"] = {name: value + 1e-3 * run["seed"] for name, value in run["metrics"].items()}
        run["environment"]["torch"] = "1.0"

    near = protosweep.verify(rewritten(bundle, nudged), data=shapes, **where)
    assert near.verdict == "within seed noise" and near.changed[0].startswith("torch: 1.0 then")
    support.picture(data / labels[-1].split(",")[0])
    changed = protosweep.verify(bundle, data=data, **where)
    assert (changed.verdict, changed.changed) == ("different", ["the content of data"])

    with pytest.raises(InputError, match="A bundle never picks code to run"):
        protosweep.verify(rewritten(bundle, lambda run: run.update(method="os:getenv")), **where)
    with pytest.raises(InputError, match="lacks its file"):
        protosweep.verify(
            rewritten(bundle, lambda run: run.update(texts={"descriptions": str(data / "labels.csv")})), **where
        )


@pytest.mark.parametrize("tuning", ["heads", "full"])
def test_predict_agrees_with_evaluation_and_takes_new_words(tiny, store, shapes, tuning):
    from protosweep.data.readers import read_dataset
    from protosweep.system.files import read_arrays
    from protosweep.trainables.compositional.report import leaders

    run, dataset = protosweep.run(tiny, f"tuning={tuning}", test=True), read_dataset(shapes)
    guesses = [one["predictions"][0] for one in protosweep.predict(run.id, dataset.paths("test"))]
    stored = leaders(read_arrays(store.run_folder(run.id).outputs("test"))[0], "open").predictions()
    assert dataset.numbered((guess["attr"], guess["obj"]) for guess in guesses).tolist() == stored.tolist()
    (found,) = protosweep.predict(
        run.id, [support.picture("new/one.jpg").parent], top=99, attrs=["furry"], objs=["boot", "star"]
    )
    assert len(found["predictions"]) == 5 * 6 and "furry boot" in [guess["label"] for guess in found["predictions"]]


def test_predict_refuses_another_backbone(tiny, backbones, shapes):
    with pytest.raises(InputError, match="is not the one that this run was trained with"):
        protosweep.predict(protosweep.run(tiny).id, [shapes], backbone=backbones["hf_clip"])


def test_clean_frees_caches_and_keeps_results(tiny, store):
    record = protosweep.run(tiny)
    held = housekeeping.usage(store)["bytes"]
    cached = sum(size for name, size in held.items() if name.startswith("cache/"))
    assert housekeeping.clean(store, checkpoints=True, dry_run=True) == cached > 0
    assert "cache/features" in support.cli_here("home").stdout
    support.cli_here("clean", "--checkpoints")
    assert housekeeping.usage(store)["bytes"] == {"runs": held["runs"]}
    assert protosweep.run(tiny, test=True).history == record.history


def test_doctor():
    found = support.cli_json("doctor")
    assert {"torch", "ray", "mlflow"} <= found["versions"].keys()
    assert ("a CUDA GPU that torch can use" in found["missing_for_vllm"]) == (not found["gpus"])


@pytest.mark.parametrize("name", ["../up", "/abs", "..", "a/b"])
def test_no_name_leads_outside_the_home(name, tmp_path):
    for operation in (protosweep.status, protosweep.report, protosweep.export):
        with pytest.raises(InputError, match="cannot name a sweep"):
            operation(name)
    assert [path.name for path in Path(tmp_path).iterdir()] == ["home"]
