"""All the runs in a table saw the same files, packages and variables, also outside the project."""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest

import protosweep
from protosweep import InputError, WorkError
from protosweep.errors import Interrupted
from protosweep.runs.sandbox import project
from tests import support
from tests.support.projects import READ, spec_of

pytestmark = pytest.mark.usefixtures("in_process", "in_a_project")
script_or_function = pytest.mark.parametrize("kind", ["script", "function"])
ARMS = {"seeds": [0, 1], "base": {"x": 1}}


def score(spec, *overrides):
    return protosweep.run(spec, *overrides).metrics["val/score"]


def shell(source, **keys):
    support.write("t.sh", source)
    return {"name": "s", "command": "sh t.sh {seed}", "read": {"val/score": READ["val/score"]}} | keys


@pytest.fixture
def far(tmp_path_factory):
    """A folder that a run's own does not link to."""
    folder = Path(shutil.copytree(tmp_path_factory.mktemp("empty"), f"/var/tmp/protosweep-test-{os.urandom(8).hex()}"))
    yield folder
    shutil.rmtree(folder)


def install(site, version, value):
    shutil.rmtree(site / "solver-1.0.dist-info", ignore_errors=True)
    support.write(site / f"solver-{version}.dist-info/RECORD", "solver.py,,")
    support.write(site / "solver.py", f"VALUE = {value}")


@script_or_function
def test_an_arm_is_not_compared_with_runs_from_before_an_upgrade(kind, far, monkeypatch):
    site = far / "site-packages"
    install(site, "1.0", 1)
    monkeypatch.setenv("PYTHONPATH", str(site))
    monkeypatch.syspath_prepend(site)
    spec = spec_of(kind, "from solver import VALUE as score") | {"search": {}}
    protosweep.sweep(spec | {"compare": ARMS})
    assert protosweep.sweep(spec | {"compare": ARMS}).trained == 0
    install(site, "2.0", 22)
    with pytest.raises(InputError, match=r"the package solver.* changed"):
        protosweep.sweep(spec | {"compare": ARMS | {"mine": {"x": 2}}})
    assert score(spec) == 22


def test_a_sweep_goes_on_once_a_missing_package_is_installed(far, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(far / "site-packages"))
    spec = spec_of("script", "from solver import VALUE as score", x=[1])
    assert "No module named 'solver'" in protosweep.sweep(spec).runs[0]["error"]
    install(far / "site-packages", "1.0", 1)
    assert protosweep.sweep(spec).finished


@script_or_function
def test_packages_that_the_run_adds_to_its_path_count_too(kind, far):
    install(far / "site-packages", "1.0", 1)
    spec = spec_of(kind, f'sys.path.append("{far}/site-packages")\nfrom solver import VALUE as score', x=[1, 2])
    assert protosweep.sweep(spec).finished and protosweep.sweep(spec).trained == 0
    install(far / "site-packages", "2.0", 22)
    assert score(spec) == 22


def test_a_checkpoint_that_is_renamed_over_the_projects_and_read_back_is_not_an_old_one():
    support.write("best.pt", "5")
    body = 'pathlib.Path("new").write_text(str(x))\nos.replace("new", "best.pt")\nscore = open("best.pt").read()'
    assert protosweep.sweep(spec_of("script", body, x=[1, 2])).winner == {"x": 2}


def test_another_jobs_large_log_fails_no_run(monkeypatch):
    os.truncate(support.write("other.log", ""), project.MAX_COPIED_FILE_BYTES + 1)
    support.before_each_run(monkeypatch, lambda: os.system("echo more >> other.log"))
    spec = spec_of("script", 'score = os.system("tail -c 1 other.log")', x=[1, 2])
    assert protosweep.sweep(spec).finished


def test_a_large_log_that_a_run_really_reads_may_not_change(monkeypatch):
    os.truncate(support.write("other.log", ""), project.MAX_COPIED_FILE_BYTES + 1)
    support.before_each_run(monkeypatch, lambda: os.system("echo more >> other.log"))
    (run,) = protosweep.sweep(spec_of("script", 'score = len(open("other.log").read())', x=[1])).runs
    assert "other.log changed after the sweep had started" in run["error"]


def test_data_in_shared_memory_counts():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        spec = spec_of("script", f'score = open("{folder}" + "/table").read()')
        assert [support.write(f"{folder}/table", text) and score(spec) for text in "12"] == [1, 2]


def test_an_old_checkpoint_under_any_name_stops_the_sweep():
    support.write("agent.pkl", "5")
    body = 'score = x + int(open("agent.pkl").read())\nopen("agent.pkl", "w").write(str(score))'
    with pytest.raises(InputError, match=r"agent.pkl.*'outputs'"):
        protosweep.sweep(spec_of("script", body, x=[1, 2]))


def activate_new_environment(folder, version, value, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    install(next(folder.glob("lib/*/site-packages")), version, value)
    monkeypatch.setenv("PATH", f"{folder}/bin", prepend=os.pathsep)


def test_another_environment_on_the_path_counts_by_its_versions(far, monkeypatch):
    found = []
    for name, version, value in [("a", "1.0", 1), ("b", "1.0", 2), ("c", "2.0", 3)]:
        activate_new_environment(far / name, version, value, monkeypatch)
        found.append(score(spec_of("script", "from solver import VALUE as score")))
    assert found == [1, 1, 3]


@pytest.mark.parametrize(("version", "expected"), [("1.0", 21), ("2.0", 20)])
def test_a_failed_run_goes_on_in_another_environment_only_with_the_same_versions(version, expected, far, monkeypatch):
    body = """
        from solver import VALUE
        checkpoint = pathlib.Path("checkpoint")
        score = VALUE + (int(checkpoint.read_text()) if checkpoint.exists() else 0)
        checkpoint.write_text(str(score))
        assert VALUE > 1, "out of memory"
    """
    spec = spec_of("script", body, x=[1])
    activate_new_environment(far / "a", "1.0", 1, monkeypatch)
    assert "out of memory" in protosweep.sweep(spec).runs[0]["error"]
    activate_new_environment(far / "b", version, 20, monkeypatch)
    assert protosweep.sweep(spec).finished
    assert score(spec | {"space": {}, "params": {"x": 1}}) == expected


@pytest.mark.parametrize("command", ["sh t.sh FAR", "sh -c 'sh t.sh FAR'", "sh t.sh {folder}"])
def test_a_folder_that_the_command_names_counts_whatever_reads_it(command, far, capsys):
    spec = shell("echo val=$(cat $1/train/* | wc -c)", command=command.replace("FAR", str(far)))
    spec |= {"params": {"folder": str(far)}} if "{folder}" in command else {}
    support.write(far / "train/a", "1")
    assert score(spec) == score(spec) == 1 and capsys.readouterr().err.count("its stored result") == 1
    support.write(far / "train/b", "1")
    assert score(spec) == 2


def test_a_variable_that_a_shell_script_reads_counts_and_a_secret_does_not(monkeypatch):
    spec = shell("echo val=${BONUS:-0} $MY_TOKEN")
    first = protosweep.run(spec)
    monkeypatch.setenv("MY_TOKEN", "made-up")
    assert protosweep.run(spec).id == first.id and "the variable MY_TOKEN" not in first.reads
    monkeypatch.setenv("BONUS", "2")
    assert score(spec) == 2


def test_a_file_that_a_shell_script_looked_for_counts():
    spec = shell("if [ -e pretrained.pt ]; then echo val=2; else echo val=1; fi")
    assert [score(spec), support.write("pretrained.pt", "") and score(spec)] == [1, 2]


def test_copying_the_environment_reads_none_of_it(monkeypatch):
    monkeypatch.setenv("UNRELATED", "1")
    assert "the variable UNRELATED" not in protosweep.run(spec_of("script", "score = bool(dict(os.environ))")).reads


def test_a_built_program_counts_though_its_folder_is_tagged_as_a_cache():
    support.write("target/CACHEDIR.TAG", "")
    found = []
    for value in (1, 2):
        support.write("target/sim", f"#!/bin/sh\necho val={value}").chmod(0o755)
        found.append(score(shell("", command="target/sim {seed}")))
    assert found == [1, 2]


def test_a_copied_file_that_is_mapped_for_update_counts():
    spec = spec_of("script", 'import mmap\nscore = mmap.mmap(os.open("x.dat", os.O_RDWR), 0)[:]')
    assert [support.write("x.dat", text) and score(spec) for text in "12"] == [1, 2]


def test_a_library_that_only_takes_a_files_time_makes_it_an_input(far, monkeypatch):
    support.write(far / "site-packages/cached.py", "import os\ndef size(path):\n    return os.stat(path).st_size")
    monkeypatch.setenv("PYTHONPATH", str(far / "site-packages"))
    spec = spec_of("script", 'import cached\nscore = cached.size("train.csv")')
    assert [support.write("train.csv", text) and score(spec) for text in ("1", "22")] == [1, 2]


def test_a_link_that_is_pointed_at_a_twin_file_counts():
    for _ in range(50):  # until both are written within one tick of the clock
        one, other = (support.write(f"fold{number}/score.txt", str(number)) for number in (1, 2))
        if one.stat().st_ctime_ns == other.stat().st_ctime_ns:
            break
    found = []
    for fold in ("fold1", "fold2"):
        subprocess.run(["ln", "-sfn", fold, "current"], check=True)
        found.append(score(shell("echo val=$(cat current/score.txt)")))
    assert found == [1, 2]


def test_an_edit_in_a_folder_that_is_linked_whole_fails_the_runs_after_it(monkeypatch):
    monkeypatch.setattr(project, "BULK_FILES", 2)
    for number in range(3):
        support.write(f"data/{number}.txt", "1")
    support.before_each_run(monkeypatch, lambda: support.write("data/0.txt", "22"))
    (run,) = protosweep.sweep(spec_of("script", 'score = open("data/0.txt").read()', x=[1])).runs
    assert "data changed after the sweep had started" in run["error"]


RESUMES = """
path = pathlib.Path("FAR/last.json")
score = x + (float(path.read_text()) if path.exists() else 0)
path.write_text(str(score))
"""


@pytest.mark.parametrize("was_there", [True, False])
def test_runs_that_go_on_from_each_others_file_outside_stop_the_sweep(was_there, far):
    if was_there:
        support.write(far / "last.json", "0")
    spec = spec_of("script", RESUMES.replace("FAR", str(far)), x=[1, 2, 3])
    with pytest.raises(WorkError, match=r"last\.json.*'shared'"):
        protosweep.sweep(spec)
    with pytest.raises((WorkError, InputError), match=r"last\.json"):
        protosweep.sweep(spec)


def test_runs_may_each_write_their_own_file_outside_and_read_it_back(far):
    body = f"""
    path = pathlib.Path("{far}", str(x))
    path.exists() or path.write_text("1")
    score = path.read_text()
    """
    spec = spec_of("script", body, x=[1, 2])
    assert protosweep.sweep(spec).finished and protosweep.sweep(spec).trained == 0


def test_data_outside_that_changes_in_a_sweep_stops_it(far, monkeypatch):
    edits = iter("12")
    support.before_each_run(monkeypatch, lambda: support.write(far / "table", next(edits)))
    with pytest.raises(WorkError, match="table changed while the sweep ran"):
        protosweep.sweep(spec_of("script", f'score = open("{far}/table").read()', x=[1, 2]))


def test_runs_that_go_on_from_the_projects_old_checkpoint_stop_the_sweep(store):
    support.write("ckpt/epoch_3.pt", "5")
    body = 'score = x + sum(int(open(path).read()) for path in glob.glob("ckpt/*"))\nopen("ckpt/epoch_4.pt", "w")'
    spec = spec_of("script", body, x=[1, 2])
    with pytest.raises(InputError, match=r"ckpt/epoch_3.pt.*'outputs'.*'depends'"):
        protosweep.sweep(spec)
    assert len(store.run_ids()) == 1
    with pytest.raises(InputError, match="what is listed under 'depends' changed"):
        protosweep.sweep(spec, "depends=[ckpt]")
    for key, expected in [("depends", [6, 7]), ("outputs", [1, 2])]:
        runs = protosweep.sweep(spec, f"{key}=[ckpt]", restart=True).runs
        assert [run["metrics"]["val/score"] for run in runs] == expected


def test_a_table_says_when_a_built_in_methods_arms_had_other_versions(tiny, store):
    spec = tiny | {"compare": {"seeds": [0], "base": {"epochs": 1}, "new": {"epochs": 1, "gamma": 1}}}
    record = store.record(protosweep.sweep(spec).runs[0]["id"])
    record.environment["torch"] = "1.0"
    store.save(record)
    assert any("versions of torch" in note and "1.0 for base" in note for note in protosweep.report("tiny").table.notes)


def test_a_pruned_script_that_is_continued_keeps_its_best():
    source = """
    import os, sys, time
    x = float(sys.argv[1])
    first = int(open("at").read()) if os.path.exists("at") else 0
    for epoch in range(first, 6):
        open("at", "w").write(str(epoch + 1))
        print(f"val={x + (epoch == 0) + epoch / 100}")
        time.sleep(600 if x < 0 and epoch == 0 else 0)
    """
    support.write("train.py", source)
    spec = {"name": "s", "command": "python train.py {x} {seed}", "space": {"x": [5, 6, -9]}}
    spec |= {"read": {"val/score": {"pattern": r"val=(\S+)", "keep": "best"}}}
    runs = protosweep.sweep(spec | {"search": {"sampler": "grid", "prune": True, "race": False}}).runs
    record = protosweep.run(spec, "x=-9")
    assert (runs[-3]["id"], runs[-3]["state"]) == (record.id, "pruned")
    assert (record.metrics, len(record.history)) == ({"val/score": -8}, 6)


def test_a_crashed_search_run_shows_no_test_figure():
    body = 'print("val_acc=0.7 test_acc=0.81234", flush=True)\nos.kill(os.getpid(), 9)'
    (run,) = protosweep.sweep(spec_of("function", body, x=[1])).runs
    assert "val_acc=0.7 test_acc=[sealed]" in run["error"]


@pytest.mark.parametrize("line", ['wandb.login(key="{hex}")', 'os.environ.setdefault("COMET_API_KEY", "Zq{hex}")'])
def test_a_key_in_the_source_reaches_no_bundle(line):
    key = "0123456789abcdef"[::3] * 6
    protosweep.sweep(spec_of("script", f"score = x\nlambda: {line.format(hex=key)}", x=[1, 2]))
    with zipfile.ZipFile(protosweep.export("s")) as bundle:
        assert not [name for name in bundle.namelist() if key.encode() in bundle.read(name)]


@pytest.mark.parametrize(("ending", "is_raised"), [("sys.exit(1)", False), ("stop_the_sweep()", True)])
def test_a_run_keeps_its_checkpoint_though_a_shared_file_changed_under_it(ending, is_raised, home):
    support.write("notes/seen", "0")
    body = f"""
        def stop_the_sweep():
            pathlib.Path("{home}/sweeps/s/stop-request").touch()
            time.sleep(60)

        pathlib.Path("notes/seen").write_text(pathlib.Path("notes/seen").read_text() + "1")
        score = os.path.exists("checkpoint")
        pathlib.Path("checkpoint").touch()
        if len(pathlib.Path("notes/seen").read_text()) == 2:
            {ending}
    """
    spec = spec_of("script", body, x=[1], shared=["notes", *support.may_ask_to_stop()["shared"]])
    with pytest.raises(Interrupted) if is_raised else nullcontext():
        assert not protosweep.sweep(spec).finished
    assert protosweep.sweep(spec).finished
    assert score(spec | {"space": {}, "params": {"x": 1}}) == 1
