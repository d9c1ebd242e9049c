"""Searches that earlier releases stored, finished or not. See `stored/searches.py`."""

import json
import re
import tarfile
from pathlib import Path

import pytest

import protosweep
from tests import support
from tests.stored.searches import SWEEPS, facts

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.fixture(params=["5e6aac7", "746af4b"])
def release(request):
    return request.param


@pytest.fixture
def expected(release, tmp_path):
    """The working folder holds the lab's files, and its home is the home."""
    with tarfile.open(support.REPOSITORY / f"tests/stored/searches-{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return json.loads(Path("expected.json").read_text())


def sweep(name, *overrides):
    return protosweep.sweep(SWEEPS[name] | {"name": name}, *overrides)


def stored_files(home):
    return {
        path: path.read_bytes() for part in ("*.json", "sweeps/**/*.json", "runs/*/*.json") for path in home.glob(part)
    }


def test_reading_gives_the_same_figures_and_choices_and_converts_no_file(expected, home):
    before = stored_files(home)
    assert {name: facts(protosweep.report(name)) for name in SWEEPS} == expected
    assert not any(one["failed"] for one in protosweep.status()["sweeps"])
    assert stored_files(home) == before


@pytest.mark.parametrize("name", SWEEPS)
def test_a_bundle_is_imported_with_the_same_figures_and_choice(name, expected):
    imported = facts(protosweep.import_bundle(f"{name}.zip", name="theirs"))
    assert imported == expected[name]


@pytest.mark.parametrize("name", ["finished", "narrowed"])
def test_a_finished_search_keeps_its_choice_and_trains_nothing(name, expected, home):
    for _ in range(2):
        result = sweep(name)
        assert (result.trained, facts(result)) == (0, expected[name])
    assert json.loads((home / "sweeps" / name / "sweep.json").read_text())["format"] == 3


def test_the_report_still_says_how_the_choice_was_made(release, expected):
    said = " ".join(sweep("finished").table.searches)
    assert ("Gaussian-process and TPE" in said, "best estimate" in said) == (release == "746af4b",) * 2


@pytest.mark.parametrize(("name", "trials"), [("unfinished", 12), ("finished", 15)])
def test_a_search_goes_on_with_the_runs_that_it_has(name, trials, expected):
    result = sweep(name, f"search.trials={trials}")
    searched = [run for run in result.runs if run["phase"] == "search"]
    assert result.finished and len({run["label"] for run in searched}) == trials
    then, now = (
        [run for run in runs if run[0].startswith("#")] for runs in (expected[name]["done"], facts(result)["done"])
    )
    assert all(run in now for run in then)
    assert result.trained <= len(now) - len(then) + 4, "only the fresh seeds may be new besides"


def test_a_search_whose_manifest_is_damaged_goes_on_and_names_no_sampler_for_its_old_trials(expected, home):
    (home / "sweeps/unfinished/sweep.json").write_text("{")
    result = sweep("unfinished")
    assert result.finished and "a sampler that is no longer known" in result.report.read_text()


def test_the_mirror_is_taken_over_with_no_second_copy_of_a_run(expected, home):
    def ids():
        return {run.info.run_id for name in SWEEPS for run in support.mlflow_runs(home, name)[1]}

    before = ids()
    sweep("finished")
    protosweep.sync()
    assert ids() >= before and len(ids()) == len(before)


def test_only_the_upgrade_speaks_of_old_formats():
    sources = (support.REPOSITORY / "protosweep").rglob("*.py")
    knowing = [path for path in sources if re.search(r"(?i)format[ _][12]\b", path.read_text())]
    assert knowing and all("upgrade" in (path.stem, path.parent.name) for path in knowing)
