"""A stored result is reused while every file that its run read is unchanged, and only so long."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import protosweep
from protosweep import InputError
from protosweep.runs.sandbox import project
from protosweep.store.sweep_record import SweepRecord
from protosweep.sweeps import housekeeping
from tests import support
from tests.support.projects import KINDS, READ, spec_of

pytestmark = pytest.mark.usefixtures("in_process", "in_a_project")
each_kind = pytest.mark.parametrize("kind", KINDS)


def score(spec, *overrides):
    return protosweep.run(spec, *overrides).metrics["val/score"]


def means(result):
    return {(row.cell.method, row.cell.metric): row.summary.mean for row in result.table.rows}


# The file that holds a number, and code that reads it.
WAYS_TO_READ = {
    "a default folder": ("data/x.txt", 'score = open(os.path.join("./data", "x.txt")).read()'),
    "a linked folder": ("../elsewhere/x.txt", 'score = open("data/linked/x.txt").read()'),
    "a linked file": ("../elsewhere/x.txt", 'score = open("alias.txt").read()'),
    "another process": ("data/x.txt", 'score = subprocess.check_output(["cat", "data/x.txt"])'),
    "an absolute path": ("data/x.txt", 'score = open("PROJECT/data/x.txt").read()'),
    "another name": ("data/x.txt", 'os.rename("data/x.txt", "y")\nscore = open("y").read()'),
    "after adding to it": ("data/x.txt", 'open("data/x.txt", "a").write(" ")\nscore = open("data/x.txt").read()'),
}


@pytest.mark.parametrize("way", WAYS_TO_READ)
@pytest.mark.parametrize("kind", ["script", "function"])
def test_a_change_to_a_file_that_was_read_trains_again_and_its_undoing_does_not(kind, way):
    name, body = WAYS_TO_READ[way]
    for path in ("data/x.txt", "../elsewhere/x.txt"):
        support.write(path, "1")
    os.symlink("../../elsewhere", "data/linked")
    os.symlink("../elsewhere/x.txt", "alias.txt")
    spec = spec_of(kind, body.replace("PROJECT", str(Path.cwd())))
    first = protosweep.run(spec)
    support.write(name, "2")
    assert (first.metrics["val/score"], score(spec)) == (1, 2)
    support.write(name, "1")
    assert protosweep.run(spec).id == first.id


@pytest.mark.parametrize(
    "way", ["a default folder", "a linked folder", "a linked file", "another process", "an absolute path"]
)
def test_so_does_a_change_to_a_file_that_was_too_large_to_copy(way, monkeypatch):
    monkeypatch.setattr(project, "MAX_KIND_BYTES", 0)
    test_a_change_to_a_file_that_was_read_trains_again_and_its_undoing_does_not("script", way)


WAYS_TO_IMPORT = {
    "sys.path": ("src", 'sys.path.insert(0, str(pathlib.Path(__file__).resolve().parent / "src"))'),
    "a relative entry": ("src", 'sys.path.insert(0, "src")'),
    "an absolute entry": ("src", 'sys.path.insert(0, "PROJECT/src")'),
    "an editable install": ("installed", ""),
    "beside the project": ("../library", 'sys.path.insert(0, "../library")'),
}


@pytest.mark.parametrize("way", WAYS_TO_IMPORT)
@pytest.mark.parametrize("kind", ["script", "function"])
def test_a_change_to_a_module_trains_again_however_it_is_found(kind, way, monkeypatch):
    folder, setup = WAYS_TO_IMPORT[way]
    Path("installed").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(Path("installed").absolute()))
    monkeypatch.syspath_prepend(Path("installed").absolute())
    spec = spec_of(kind, setup.replace("PROJECT", str(Path.cwd())) + "\nfrom mylib.model import BIAS as score")
    found = []
    for text in ("BIAS = 1", "BIAS = 22"):
        support.write(f"{folder}/mylib/model.py", text)
        found += [score(spec, "x=1"), score(spec, "x=2")]  # the second run may have only the bytecode to read
    assert found == [1, 1, 22, 22]


def test_a_repository_is_one_project(monkeypatch):
    subprocess.run("git init -q && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a", shell=True)
    commit = subprocess.check_output(["git", "describe", "--always"], text=True).strip()
    support.write("data/x.txt", "1")
    monkeypatch.chdir(support.write("experiments/one/README.md", "").parent)
    spec = spec_of("script", 'score = open("../../data/x.txt").read()')
    assert protosweep.run(spec).environment["commit"] == commit
    support.write("../../data/x.txt", "2")
    assert score(spec) == 2


@pytest.mark.parametrize("files", [2, 30])
@pytest.mark.parametrize("folder", ["data", "."])
def test_a_new_file_in_a_folder_that_was_listed_trains_again(folder, files):
    for number in range(files):
        support.write(f"{folder}/{number}.csv", "1")
    spec = spec_of("script", f'score = sum(int(open(name).read()) for name in glob.glob("{folder}/*.csv"))')
    assert score(spec) == files
    support.write(f"{folder}/new.csv", "1")
    assert score(spec) == files + 1


@pytest.mark.parametrize("key", ["data", "table"])
def test_a_folder_that_a_setting_names_counts_with_its_linked_subfolder(key, tmp_path):
    support.write("numbers/README", "")
    os.symlink(support.write(tmp_path / "elsewhere/x.txt", "1").parent, "numbers/linked")
    support.write("t.sh", 'echo val=$(cat "$1/linked/x.txt"); echo cached > "$1/cache"')
    spec = {"name": "s", "command": f"sh t.sh {{{key}}}", "read": {"val/score": READ["val/score"]}}
    assert score(spec, f"params.{key}=numbers") == 1 and not Path("numbers/cache").exists()
    support.write(tmp_path / "elsewhere/x.txt", "2")
    assert score(spec, f"params.{key}=numbers") == 2


def test_a_file_outside_the_project_counts_if_the_command_or_a_setting_names_it(tmp_path):
    one, other = (support.write(tmp_path / name, "1") for name in ("one", "other"))
    support.write("t.sh", "echo val=$(cat $1)$(cat $2)")
    spec = {"name": "s", "command": f"sh t.sh {one} {{table}}", "read": {"val/score": READ["val/score"]}}
    found = []
    for path in (one, one, other):
        found.append(score(spec, f"table={other}"))
        path.write_text(str(len(found) + 1))
    assert [*found, score(spec, f"table={other}")] == [11, 21, 31, 34]


def test_a_module_that_keeps_what_it_read_reads_it_again_in_each_run():
    support.write("words.txt", "1")
    spec = spec_of(
        "function", 'score = globals().get("kept") or globals().setdefault("kept", open("words.txt").read())'
    )
    assert (score(spec, "x=1"), score(spec, "x=2")) == (1, 1)
    support.write("words.txt", "2")
    assert score(spec, "x=2") == 2


@each_kind
def test_a_file_that_no_run_read_costs_no_run(kind):
    for name in ("README.md", "plot.py", "data/a.txt", "data/unused.txt", "checkpoints/best.pt"):
        support.write(name, "1")
    os.truncate(support.write("large.pt", ""), project.MAX_COPIED_FILE_BYTES + 1)
    body = """
    open("checkpoints/best.pt", "w").write("2" + open("data/a.txt").read())
    score = open("checkpoints/best.pt").read()
    """
    spec = support.write_spec(spec_of(kind, body, x=[1, 2]))
    protosweep.sweep(spec)
    for name in ("README.md", "plot.py", "data/unused.txt", "checkpoints/best.pt", "large.pt", "new.py", "new.yaml"):
        support.write(name, "2")
    os.utime("data/a.txt")
    support.write_spec(spec_of(kind, body, x=[1, 2, 3], about="more"))
    assert protosweep.sweep(spec).trained == 1


@each_kind
def test_a_sweep_is_refused_after_an_edit_by_the_files_name(kind):
    support.write("src/a.txt", "1")
    spec = spec_of(kind, 'score = open("src/a.txt").read()', x=[1, 2])
    protosweep.sweep(spec)
    support.write("src/a.txt", "2")
    assert protosweep.plan(spec).changed == ["src/a.txt changed"]
    with pytest.raises(InputError, match=r"(?s)src/a.txt changed.*--restart.*--keep-runs"):
        protosweep.sweep(spec)
    assert [run["metrics"]["val/score"] for run in protosweep.sweep(spec, restart=True).runs] == [2, 2]


CONFIRM = {"confirm": {"seeds": [5, 6, 7], "baseline": {"x": 1}}}


@each_kind
def test_keep_runs_accepts_a_comment_for_one_run_and_the_report_says_so(kind):
    first = protosweep.sweep(spec_of(kind, "score = x + seed / 100", x=[1, 2], **CONFIRM))
    for comment in ("# why", "# and how"):
        spec = spec_of(kind, f"score = x + seed / 100  {comment}", x=[1, 2], **CONFIRM)
        kept = protosweep.sweep(spec, keep_runs=True)
        assert (kept.trained, kept.runs) == (1, first.runs)
    assert kept.report.with_suffix(".md").read_text().count("kept across a change to train.py") == 2
    assert protosweep.sweep(spec).trained == 0
    assert protosweep.sweep(spec, "space.x=[0, 1, 2]").trained == 1
    assert protosweep.sweep(spec, "name=other").trained > 1, "another sweep has not accepted the edit"


@pytest.mark.parametrize(("change", "accepted"), [("0.001", True), ("0.5", False)])
def test_keep_runs_refuses_an_edit_that_moves_a_result_by_more_than_the_seeds_do(change, accepted):
    first = protosweep.sweep(spec_of("script", "score = x + seed / 100", x=[1, 2], **CONFIRM))
    spec = spec_of("script", f"score = x + seed / 100 + {change}", x=[1, 2], **CONFIRM)
    if accepted:
        assert "within the noise of its seeds" in " ".join(protosweep.sweep(spec, keep_runs=True).table.notes)
    else:
        with pytest.raises(InputError, match=r"cannot be kept.*val/score was 2.05 and is 2.55"):
            protosweep.sweep(spec, keep_runs=True)
    assert protosweep.report("s").runs == first.runs


def test_the_same_arguments_are_the_same_run():
    spec = spec_of("script", "score = x + int(sys.argv[4])", x=[1, 2])
    protosweep.sweep(spec | {"command": spec["command"] + " --epochs 4"})
    spec |= {"command": spec["command"] + " --epochs {epochs}"}
    assert protosweep.sweep(spec, "epochs=4").trained == 0
    with pytest.raises(InputError, match="was 4, now 5"):
        protosweep.sweep(spec, "epochs=5")


def test_a_new_or_changed_pattern_is_applied_to_the_logs_and_changes_no_other_sweep():
    spec = spec_of("script", "score = x + seed / 100", x=[1, 2], **CONFIRM)
    first = protosweep.sweep(spec, "name=first")
    protosweep.sweep(spec)
    more = protosweep.sweep(spec | {"read": READ | {"test/other": r"other=(\S+)"}})
    assert more.trained == 0 and means(more)["s (tuned)", "test/other"] == pytest.approx(-2.06)
    changed = protosweep.sweep(spec | {"read": READ | {"test/score": r"other=(\S+)"}})
    assert changed.trained == 0 and means(changed)["s (tuned)", "test/score"] == pytest.approx(-2.06)
    assert means(protosweep.report("first")) == means(first)
    with pytest.raises(InputError, match="does not find every figure in the log"):
        protosweep.sweep(spec | {"read": READ | {"test/typo": r"typo=(\S+)"}})


def test_a_run_whose_pattern_was_wrong_is_not_trained_again_once_that_is_mended():
    spec = spec_of("script", "score = x", x=[1, 2])
    assert len(protosweep.sweep(spec | {"read": {"val/score": r"vla=(\S+)"}}).failed) == 2
    result = protosweep.sweep(spec)
    assert (result.trained, result.winner) == (0, {"x": 2})


@each_kind
def test_a_project_and_a_home_that_have_moved_keep_their_runs(kind, tmp_path, monkeypatch):
    support.write("data/x.txt", "1")
    spec = spec_of(kind, 'score = open("data/x.txt").read()', x=[1, 2])
    protosweep.sweep(spec)
    monkeypatch.chdir(shutil.copytree(".", tmp_path / "deeper/moved"))
    assert (
        protosweep.sweep(spec, "space.x=[1, 2, 3]", home=shutil.move(tmp_path / "home", tmp_path / "new")).trained == 1
    )


def test_runs_are_not_removed_while_another_sweep_may_reach_them(store):
    protosweep.sweep(spec_of("script", "score = x", x=[1, 2]))
    with SweepRecord(store, "b").only_driver(), pytest.raises(InputError, match="'b' is running"):
        protosweep.rm("s", runs=True)
    assert len(store.run_ids()) == 2 and len(protosweep.rm("s", runs=True)) == 2


def test_clean_frees_the_files_of_runs_that_were_not_chosen_and_keeps_every_result(store):
    spec = spec_of("script", 'score = -abs(x - 2)\nopen("best.pt", "w").write("weights")', x=[1, 2, 3], **CONFIRM)
    first = protosweep.sweep(spec)
    housekeeping.clean(store, checkpoints=False, dry_run=False, unchosen=True)
    has_weights = [store.run_folder(run["id"]).work.exists() for run in first.runs]
    assert has_weights == [False, True, False] + [True] * 6
    again = protosweep.sweep(spec, "space.x=[1, 2, 3, 4]")
    assert (again.trained, means(again)) == (1, means(first))


def test_clean_frees_snapshots_that_nothing_names(store):
    protosweep.sweep(spec_of("script", "score = x", x=[1, 2]))
    protosweep.rm("s", runs=True)
    housekeeping.clean(store, checkpoints=False, dry_run=False)
    assert housekeeping.bytes_in(store.home / "snapshots") + housekeeping.bytes_in(store.private_folders) == 0
