"""A bundle carries the code that its runs read, and can be imported into another home."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

import protosweep
from protosweep import InputError
from tests import support
from tests.stored.format_1_late import figures
from tests.support.projects import KINDS, READ, spec_of

pytestmark = pytest.mark.usefixtures("in_process", "in_a_project")
CONFIRM = {"confirm": {"seeds": [5, 6], "baseline": {"x": 1}}}
BODY = """
from lib.model import BIAS
score = BIAS + x + seed / 100 + int(open("data/b/a.txt").read())
open("checkpoints/best.pt", "w").write("weights")
"""


@pytest.fixture
def go_elsewhere(tmp_path, monkeypatch):
    def go():
        shutil.move(tmp_path / "project", tmp_path / "away")
        (tmp_path / "other/empty").mkdir(parents=True)
        monkeypatch.chdir(tmp_path / "other/empty")
        monkeypatch.setenv("PROTOSWEEP_HOME", str(tmp_path / "other/home"))

    for name, text in {"lib/model.py": "BIAS = 3", "unread.py": "", "data/b/a.txt": "7", "checkpoints/old": ""}.items():
        support.write(name, text)
    return go


def consent(spec):
    return {key: spec[key] for key in ("command", "method") if key in spec}


def contents(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name: archive.read(name).decode() for name in archive.namelist()}


@pytest.mark.parametrize("kind", KINDS)
def test_a_bundle_and_the_data_alone_give_the_same_result(kind, tmp_path, go_elsewhere):
    spec = spec_of(kind, BODY, x=[1, 2], **CONFIRM)
    protosweep.sweep(spec)
    support.write("lib/model.py", "BIAS = 4")
    bundle = protosweep.export("s", tmp_path / "s.zip")
    assert {name for name in contents(bundle) if name.startswith("code")} == {"code/train.py", "code/lib/model.py"}
    go_elsewhere()
    with pytest.raises(InputError, match="never picks code to run"):
        protosweep.verify(bundle)
    with pytest.raises(InputError, match="the run read data, which the bundle does not hold"):
        protosweep.verify(bundle, **consent(spec))
    assert protosweep.verify(bundle, data=tmp_path / "away/data", **consent(spec)).verdict == "identical"
    support.write("data/b/a.txt", "8")
    found = protosweep.verify(bundle, **consent(spec))
    assert (found.verdict, found.changed) == ("different", ["the content of data/b/a.txt"])
    assert [str(path) for path in Path().iterdir()] == ["data"]


def test_a_script_with_two_validation_metrics_and_a_relative_data_path_verifies(tmp_path, go_elsewhere):
    spec = spec_of("script", 'score = x + int(open(sys.argv[3] + "/a.txt").read())', x=[1, 2], **CONFIRM)
    spec |= {"command": spec["command"] + " {data}", "read": {"val/a": READ["val/score"], "val/b": r"other=(\S+)"}}
    protosweep.sweep(spec, "data=data/b", "search.metric=val/a", "maximize=[val/a]")
    bundle = protosweep.export("s", tmp_path / "s.zip")
    assert "data: data/b" in contents(bundle)["spec.yaml"] and str(tmp_path) not in str(contents(bundle))
    assert protosweep.verify(bundle, **consent(spec)).verdict == "identical"
    go_elsewhere()
    shutil.copytree(tmp_path / "away/data", "data")
    assert protosweep.verify(bundle, **consent(spec)).verdict == "identical"


def test_code_from_above_the_scripts_folder_is_carried_too(tmp_path, go_elsewhere, monkeypatch):
    Path(".git").mkdir()
    monkeypatch.chdir(support.write("experiments/README", "").parent)
    spec = spec_of("script", 'sys.path.insert(0, "..")\nfrom lib.model import BIAS as score', **CONFIRM)
    protosweep.sweep(spec)
    bundle = protosweep.export("s", tmp_path / "s.zip")
    go_elsewhere()
    assert protosweep.verify(bundle, **consent(spec)).verdict == "identical"


def test_code_in_the_users_folder_is_run_in_place_of_the_bundles(tmp_path, go_elsewhere):
    spec = spec_of("script", BODY, **CONFIRM)
    protosweep.sweep(spec)
    support.write("lib/model.py", "BIAS = 4")
    found = protosweep.verify(protosweep.export("s", tmp_path / "s.zip"), **consent(spec))
    assert (found.verdict, found.changed) == ("different", ["the content of lib/model.py"])


SECRETS = {
    ".env": "TOKEN=hunter2hunter2",
    "conf/prod.env": "A=hunter2hunter2",
    "secrets.yaml": "a: hunter2hunter2",
    "conf/db.yaml": "db:\n  password: hunter2hunter2",
    "account.json": '{"private_key": "hunter2hunter2"}',
    "id_rsa": "hunter2hunter2",
    "login.py": 'WANDB_API_KEY = "hunter2hunter2"',
    "login.sh": "export HF_TOKEN=hunter2hunter2",
}


def test_no_file_with_a_secret_enters_a_bundle(tmp_path, store):
    for name, text in (SECRETS | {"plain.py": 'api_key = os.environ["KEY"]\ntoken = tokens[0]'}).items():
        support.write(name, text)
    protosweep.sweep(spec_of("script", f"score = sum(len(open(name).read()) for name in {[*SECRETS, 'plain.py']})"))
    found = contents(protosweep.export("s", tmp_path / "s.zip"))
    assert "hunter2" not in str(found) and "code/plain.py" in found
    assert not json.loads(found["runs.json"])[0]["reads"].keys() & SECRETS.keys()
    assert SECRETS[".env"] not in [path.read_text() for path in store.snapshot_file("").iterdir()]


def test_an_imported_sweep_is_shown_as_its_own_home_shows_it_and_never_stands_in_for_a_run(tmp_path, go_elsewhere):
    spec = spec_of("script", BODY, x=[1, 2], **CONFIRM)
    theirs = protosweep.sweep(spec)
    bundle = protosweep.export("s", tmp_path / "s.zip")
    go_elsewhere()
    ours = protosweep.import_bundle(bundle)
    assert (figures(ours), ours.table.verdicts(), ours.winner) == (figures(theirs), theirs.table.verdicts(), {"x": 2})
    assert protosweep.status("s")["sweeps"][0]["done"] == 6 and "imported from a bundle" in " ".join(ours.table.notes)
    assert len(support.mlflow_runs(tmp_path / "other/home", "s")[1]) == 6 + 4
    assert protosweep.show("s")["origin"] == theirs.runs[2]["id"]
    with pytest.raises(InputError, match="--name"):
        protosweep.import_bundle(bundle)
    with pytest.raises(InputError, match="never picks code to run"):
        protosweep.retry("s")
    shutil.copytree(tmp_path / "away", ".", dirs_exist_ok=True)
    assert protosweep.sweep(spec, "name=mine").trained == 6


def test_an_imported_built_in_method_keeps_its_verdicts_without_its_data(samples, tmp_path, go_elsewhere):
    spec = samples.classification("clip", data=str(support.split_class_folders("photos")))
    spec.pop("search", None)
    theirs = protosweep.sweep(spec | {"name": "s", "compare": {"a": {}, "b": {"method": "clip-ensemble"}}})
    bundle = protosweep.export("s", tmp_path / "s.zip")
    go_elsewhere()
    ours = protosweep.import_bundle(bundle, name="theirs")
    assert ours.table.verdicts() == theirs.table.verdicts()
    assert [row.test and row.test.examples for row in ours.table.rows] == [
        row.test and row.test.examples for row in theirs.table.rows
    ]


@pytest.mark.slow
def test_a_scripts_bundle_is_written_without_torch():
    protosweep.sweep(spec_of("script", "score = x", x=[1, 2], **CONFIRM))
    assert support.python("import sys, protosweep; protosweep.export('s'); print('torch' in sys.modules)") == "False\n"
