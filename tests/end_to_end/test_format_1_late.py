"""What release 5e6aac7 stored still opens whole. See `stored/format_1_late.py`."""

import json
import tarfile
from pathlib import Path

import pytest

import protosweep
from tests import support
from tests.stored import format_1, format_1_late

pytestmark = pytest.mark.slow

# The code of 'subclass' imports names that have gone, so it can be read and not run.
RUNNABLE = [name for name in format_1_late.SWEEPS if name != "subclass"]


@pytest.fixture(autouse=True)
def expected(tmp_path, in_process):
    """The working folder holds the lab's files, and its home is the home."""
    with tarfile.open(support.REPOSITORY / "tests/stored/lab-format-1-late.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads(Path("expected.json").read_text())


@pytest.fixture
def backbone():
    format_1.write_backbone(Path("backbone"))
    return f"open_clip:{Path('backbone').absolute()}"


def stored_spec(name):
    return format_1_late.SWEEPS[name] | {"name": name}


@pytest.mark.parametrize("name", format_1_late.SWEEPS)
def test_a_report_has_the_figures_that_it_had(name, expected):
    assert format_1_late.figures(protosweep.report(name)) == expected[name]


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_finished_sweep_trains_nothing(name, expected, backbone, home):
    for _ in range(2):
        result = protosweep.sweep(stored_spec(name))
        assert (result.trained, format_1_late.figures(result)) == (0, expected[name])
    assert json.loads((home / "format.json").read_text()) == {"format": 3, "first_format": 1}


def test_its_mirror_is_taken_over_with_no_second_copy_of_a_run(home):
    def ids():
        return {run.info.run_id for name in format_1_late.SWEEPS for run in support.mlflow_runs(home, name)[1]}

    before = ids()
    protosweep.sync()
    assert ids() == before


@pytest.mark.parametrize(
    ("name", "consent"), [("script", {"command": "python train.py {x} {seed}"}), ("class", {"method": "own:Steps"})]
)
def test_a_bundle_verifies(name, consent):
    assert protosweep.verify(f"{name}.zip", home="other", **consent).verdict == "identical"


@pytest.mark.parametrize("name", format_1_late.BUNDLES)
def test_a_bundle_is_imported_with_the_figures_that_it_had(name, expected):
    imported, own = protosweep.import_bundle(f"{name}.zip", name="theirs"), protosweep.report(name)
    assert (format_1_late.figures(imported), imported.winners, imported.finished) == (expected[name], own.winners, True)


@pytest.mark.parametrize("edited", ["helper.py", "offset.txt"])
def test_a_stored_run_is_not_reused_after_an_edit_even_of_a_file_that_its_id_did_not_cover(edited):
    protosweep.sweep(stored_spec("script"))
    Path(edited).write_text(Path(edited).read_text() + "\n")
    with pytest.raises(protosweep.InputError, match=f"{edited} changed"):
        protosweep.sweep(stored_spec("script"))


def test_a_logged_model_of_a_subclass_of_an_old_class_loads_with_the_code_that_it_carries(
    home, expected, backbone, light_open_clip
):
    (model,) = home.glob("mlartifacts/subclass/*/artifacts/model")
    image = str(sorted(Path("pairs/images").iterdir())[0])
    Path("orthogonal.py").unlink()
    loaded = f"mlflow.pyfunc.load_model({str(model)!r}, model_config={{'backbone': {backbone!r}}})"
    (guesses,) = json.loads(support.python(f"import json, mlflow; print(json.dumps({loaded}.predict([{image!r}])))"))
    then = {guess["label"]: guess["score"] for guess in expected["model"]}
    assert {guess["label"]: guess["score"] for guess in guesses} == pytest.approx(then, abs=1e-3)
