"""What the first release stored still opens, and what it computed comes out the same. See `stored/format_1.py`."""

import csv
import json
import shutil
import tarfile
from pathlib import Path

import pytest

import protosweep
from protosweep.analysis.leaks import Twins
from tests import support
from tests.stored import format_1

IMAGE = "classes/frog/0.png"


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with tarfile.open(Path(format_1.__file__).with_name("lab-format-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    format_1.write_backbone(folder / "backbone")
    return folder


@pytest.fixture
def expected(unpacked):
    return json.loads((unpacked / "expected.json").read_text())


@pytest.fixture
def lab(unpacked, home, tmp_path, in_process):
    """The working folder holds the lab's files, and its home is the home. Nothing lies where it was written."""
    shutil.copytree(unpacked, tmp_path, dirs_exist_ok=True)


def scores(guesses):
    return pytest.approx({guess["label"]: guess["score"] for guess in guesses}, abs=1e-3)


def close_to(figures):
    # The threshold of fpr95 is itself one of the 76 scores that it counts, so rounding decides that one.
    return {
        name: pytest.approx(value, rel=1e-4, abs=1.01 / 76 if name.endswith("fpr95") else 1e-4)
        for name, value in figures.items()
    }


def stored_spec(name):
    return format_1.SWEEPS[name] | {"name": name}


@pytest.mark.parametrize("name", [name for name, (method, _) in format_1.RUNS.items() if ":" not in method])
def test_a_method_gives_the_id_and_the_numbers_that_it_gave(name, unpacked, expected, monkeypatch):
    """On the machine that stored them they are equal to the last bit. Another CPU may round differently."""
    monkeypatch.chdir(unpacked)
    now, then = format_1.outcome(name, "scratch"), expected[name]
    is_filtered = format_1.RUNS[name][1].get("feasibility", False)
    assert (now["id"] != then["id"]) == is_filtered
    if is_filtered:  # that filter fitted the validation pairs, so its open-world figures are not to be reused
        for one in now, then:
            one["metrics"] = {key: value for key, value in one["metrics"].items() if "/open/" not in key}
    assert now["history"] == [close_to(row) for row in then["history"]]
    assert (now["metrics"], now["scores"]) == (close_to(then["metrics"]), close_to(then["scores"]))


@pytest.mark.parametrize(("name", "source"), [("extra loss", "examples/extra_loss"), ("typed class", "tests/support")])
def test_a_users_class_gives_the_numbers_that_it_gave_once_it_is_ported(name, source, lab, expected):
    module = format_1.RUNS[name][0].partition(":")[0]
    shutil.copy(support.REPOSITORY / source / f"{module}.py", ".")
    now, then = format_1.outcome(name, "scratch"), expected[name]
    assert (now["metrics"], now["scores"]) == (close_to(then["metrics"]), close_to(then["scores"]))


def test_a_finished_sweep_trains_nothing_and_asks_no_llm(lab, home, llm):
    with open(home / "sweeps/shapes/report/sigma.csv") as file:
        rows = list(csv.DictReader(file))
    then = [(row["method"].replace("winner", "tuned"), float(row["mean"]), json.loads(row["run_ids"])) for row in rows]
    result = protosweep.sweep(stored_spec("shapes"))
    assert (result.trained, llm.calls, result.finished) == (0, [], True)
    assert [(row.cell.method, row.summary.mean, row.cell.run_ids) for row in result.table.rows] == then


def test_its_report_keeps_the_methods_sections(lab):
    report = protosweep.report("shapes").report.with_suffix(".md").read_text()
    assert all(part in report for part in ("Prototype quality", "t-SNE", "seen-unseen", "All test figures"))


def test_its_mirror_is_taken_over_with_no_second_copy_of_a_run(lab, home):
    before = {run.info.run_id for run in support.mlflow_runs(home, "shapes")[1]}
    protosweep.sync()
    assert {run.info.run_id for run in support.mlflow_runs(home, "shapes")[1]} == before


def test_its_winner_predicts_as_it_did(lab, expected):
    (found,) = protosweep.predict("shapes", [IMAGE], backbone=f"open_clip:{Path('backbone').absolute()}")
    assert {guess["label"]: guess["score"] for guess in found["predictions"]} == scores(expected["model"])


def test_a_search_keeps_its_direction_with_a_warning(lab, capsys):
    result = protosweep.sweep(stored_spec("loss"))
    assert (result.trained, result.winner) == (0, {"x": 9})
    assert "the choice was made on the test split" in result.table.notes[0]
    assert "keeps the direction that it was started with (max)" in capsys.readouterr().err
    assert "its choice is the worst" in " ".join(result.table.notes) and "better" not in {
        row.outcome for row in result.table.rows if row.cell.metric == "test/loss"
    }


def test_restart_turns_that_search_the_right_way_with_the_runs_that_it_has(lab, monkeypatch):
    with pytest.raises(protosweep.InputError, match="val/loss equals test/loss"):
        protosweep.sweep(stored_spec("loss"), restart=True)
    monkeypatch.setattr(Twins, "refuse", lambda *_, **__: None)  # the stored function gives one figure for both
    result = protosweep.sweep(stored_spec("loss"), restart=True)
    assert (result.trained, result.winner) == (0, {"x": 1})


def test_a_test_metric_that_was_stored_in_the_open_is_sealed(lab):
    runs = protosweep.status("loss")["runs"]
    assert {run["phase"]: "acc/test" in run["metrics"] for run in runs} == {"search": False, "confirm": True}


def test_an_exported_text_bank_gives_the_same_run(lab):
    spec = stored_spec("shapes")
    stored = protosweep.status("shapes")["runs"][0]
    record = protosweep.run(spec, "descriptions=bank.json", f"gamma={stored['params']['gamma']}", home="other")
    assert record.id == stored["id"]


def test_a_bundle_verifies(lab):
    found = protosweep.verify("shapes.zip", data="pairs", backbone="open_clip:./backbone", home="other")
    assert found.verdict != "different" and found.metrics
    assert all(now == pytest.approx(then, abs=1e-4) for then, now in found.metrics.values())


def test_a_bundle_is_imported_with_the_figures_that_it_had(lab):
    results = protosweep.import_bundle("shapes.zip", name="theirs"), protosweep.report("shapes")
    imported, own = ([(row.cell.method, row.cell.values) for row in result.table.rows] for result in results)
    assert imported == own


@pytest.mark.slow
def test_an_mlflow_model_loads_in_a_fresh_process(lab, home, expected, light_open_clip):
    (model,) = home.glob("mlartifacts/shapes/*/artifacts/model")
    config = {"backbone": f"open_clip:{Path('backbone').absolute()}"}
    loaded = f"mlflow.pyfunc.load_model({str(model)!r}, model_config={config})"
    (guesses,) = json.loads(support.python(f"import json, mlflow; print(json.dumps({loaded}.predict([{IMAGE!r}])))"))
    assert {guess["label"]: guess["score"] for guess in guesses} == scores(expected["model"])
