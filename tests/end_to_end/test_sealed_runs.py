"""A run sees only its own files, and writes none of the user's. No spec here says which files a run uses."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

import protosweep
from protosweep import WorkError
from protosweep.runs.sandbox import project, watch
from protosweep.sweeps import housekeeping
from tests import support
from tests.support.projects import KINDS, files_in, kept_files, spec_of

pytestmark = pytest.mark.usefixtures("in_process", "in_a_project")
each_kind = pytest.mark.parametrize("kind", KINDS)
LARGE = project.MAX_COPIED_FILE_BYTES + 1


def scores(result):
    return [run["metrics"]["val/score"] for run in result.runs]


def large_file(path):
    os.truncate(support.write(path, "mine"), LARGE)


@pytest.mark.parametrize("kind", ["script", "function"])
def test_runs_that_go_at_the_same_time_do_not_load_each_others_checkpoint(
    kind, ray_home, unmirrored, monkeypatch, tmp_path
):
    monkeypatch.undo()  # Ray, in place of this process
    monkeypatch.chdir(tmp_path / "project")
    support.write("checkpoints/best.pt", "the user's own")
    body = f"""
    open("checkpoints/best.pt", "w").write(str(x))
    open(f"{ray_home.home}/cache/saved-{{x}}", "w").close()
    while len(glob.glob("{ray_home.home}/cache/saved-*")) < 2:
        time.sleep(0.05)
    score = float(open("checkpoints/best.pt").read())
    """
    result = protosweep.sweep(spec_of(kind, body, x=[0.1, 0.9]), "resources.cpu=0.5", home=ray_home.home)
    assert scores(result) == [0.1, 0.9]
    assert Path("checkpoints/best.pt").read_text() == "the user's own"


@each_kind
def test_a_run_does_not_go_on_from_the_last_runs_checkpoint(kind):
    body = """
    last = pathlib.Path("output/tuned/last.json")
    if not last.exists():
        last.parent.mkdir(parents=True)
        last.write_text(str(x))
    score = float(last.read_text())
    """
    assert scores(protosweep.sweep(spec_of(kind, body, x=[1, 2]))) == [1, 2]


@each_kind
def test_whatever_a_run_does_to_its_folder_stays_with_it(kind):
    for name in ("notes.txt", "logs/old/a.txt", "gone.txt", "moved.txt", "data/a.txt"):
        support.write(name, "1")
    body = """
    score = sum(int(open(name).read()) for name in ("notes.txt", "logs/old/a.txt", "gone.txt", "moved.txt"))
    score += len(os.listdir("data")) + len(os.listdir("logs"))
    open("notes.txt", "a").write("0")
    shutil.rmtree("logs")
    os.makedirs("logs/new")
    os.remove("gone.txt")
    os.rename("moved.txt", "data/moved.txt")
    os.system("echo 5 > logs/new/b.txt; mkdir ../results; echo 6 > ../results/c.txt")
    """
    spec, before = spec_of(kind, body, x=[1, 2]), files_in(".")
    result = protosweep.sweep(spec)
    assert scores(result) == [6, 6] and files_in(".") == before and not Path("../results").exists()
    kept = {"notes.txt": "10", "data/moved.txt": "1", "logs/new/b.txt": "5\n", "_above/results/c.txt": "6\n"}
    assert [kept_files(run["id"]) for run in result.runs] == [kept, kept]


@each_kind
def test_every_run_uses_the_code_and_the_data_that_the_sweep_started_with(kind, monkeypatch):
    support.write("model.py", "VERSION = 1")
    support.write("data/offset.txt", "10")
    edits = {"model.py": "VERSION = 200", "data/offset.txt": "3000"}
    support.before_each_run(monkeypatch, lambda: [support.write(*edit) for edit in edits.items()])
    body = """
    import model
    score = model.VERSION + int(open("data/offset.txt").read())
    """
    assert scores(protosweep.sweep(spec_of(kind, body, x=[1, 2, 3]))) == [11, 11, 11]


@each_kind
def test_retry_uses_the_sweeps_code_after_an_edit_and_finds_a_file_that_was_missing(kind, tmp_path):
    support.write("model.py", "VERSION = 1")
    body = f"""
    import model
    assert x != 2 or os.path.exists("{tmp_path}/home/cache/mended")
    score = model.VERSION + (int(open("extra.txt").read()) if x == 3 else 0)
    """
    assert len(protosweep.sweep(spec_of(kind, body, x=[1, 2, 3])).failed) == 2
    support.write("extra.txt", "5")
    assert len(protosweep.retry("s").failed) == 1
    support.write("model.py", "VERSION = 200")
    (tmp_path / "home/cache/mended").touch()
    assert scores(protosweep.retry("s")) == [1, 1, 6]


@each_kind
def test_a_requeued_job_goes_on_with_the_spec_and_the_code_that_it_started_with(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    support.write("model.py", "VERSION = 1")
    body = f"import model\nassert x == 1 or os.path.exists('{tmp_path}/home/cache/requeued')\nscore = model.VERSION"
    spec = support.write_spec(spec_of(kind, body, x=[1, 2]))
    assert len(protosweep.sweep(spec, restart=True).failed) == 1
    for path in Path().glob("*.*"):
        path.write_text("half an edit (")
    (tmp_path / "home/cache/requeued").touch()
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    result = protosweep.sweep(spec, restart=True)
    assert (scores(result), result.trained) == ([1, 1], 1)


@each_kind
def test_data_is_not_copied_and_what_a_run_adds_to_its_folder_is_its_own(kind, store):
    large_file("pretrained.pt")
    for number in range(project.MAX_KIND_FILES + 1):
        support.write(f"data/{number}.txt", "x" * 100)
    body = (
        'score = len(os.listdir("data")) + len(open("pretrained.pt").read(4))\nopen("data/cache.npy", "w").write("c")'
    )
    spec, before = spec_of(kind, body, x=[1, 2]), files_in(".")
    assert scores(protosweep.sweep(spec)) == [1005, 1005] and files_in(".") == before
    assert housekeeping.bytes_in(store.private_folders) + housekeeping.bytes_in(store.snapshot_file("")) < 20_000


WRITERS = {
    "python": 'open("best.pt", "w").write("new")',
    "c": 'assert ctypes.CDLL(None).creat(b"best.pt", 0o644) >= 0, "best.pt: Permission denied"',
    "a child": 'subprocess.run("echo new > best.pt", shell=True)',
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("kind", ["script", "function"])
def test_a_run_that_writes_to_a_large_file_fails_by_its_name_and_the_file_is_whole(kind, writer):
    large_file("best.pt")
    spec = spec_of(kind, f"{WRITERS[writer]}\nscore = 1")
    with pytest.raises(WorkError, match=r"writes to best.pt, which is your own"):
        protosweep.run(spec)
    assert Path("best.pt").stat().st_size == LARGE
    assert protosweep.run(spec | {"outputs": ["best.pt"]}).state == "done" and Path("best.pt").stat().st_size == LARGE


@pytest.mark.parametrize("kind", ["script", "function"])
def test_a_large_file_that_changes_in_a_sweep_fails_only_the_runs_that_read_it(kind, monkeypatch):
    large_file("table.bin")
    support.before_each_run(monkeypatch, lambda: os.system("echo more >> table.bin"))
    body = 'score = len(open("table.bin").read()) if x == 2 else 0'
    first, second = protosweep.sweep(spec_of(kind, body, x=[1, 2])).runs
    assert first["state"] == "done" and "table.bin changed after the sweep had started" in second["error"]


@each_kind
def test_what_one_run_downloads_to_a_shared_folder_the_next_one_finds(kind):
    body = """
    score = os.path.exists("data/MNIST/raw")
    os.makedirs("data/MNIST", exist_ok=True)
    open("data/MNIST/raw", "w").write("pixels")
    """
    assert scores(protosweep.sweep(spec_of(kind, body, x=[1, 2]))) == [0, 0]
    assert scores(protosweep.sweep(spec_of(kind, body, x=[3, 4], shared=["data"], name="t"))) == [0, 1]
    assert Path("data/MNIST/raw").read_text() == "pixels"


def test_the_report_says_when_runs_may_have_gone_on_from_a_file_that_they_wrote_over():
    support.write("table.json", "5")
    body = """
    score = int(open("table.json").read()) if os.path.exists("table.json") else x
    open("table.json", "w").write("6")
    """
    assert "list it under 'outputs'" in protosweep.sweep(spec_of("script", body, x=[1, 2])).table.notes[0]
    assert scores(protosweep.sweep(spec_of("script", body, x=[1, 2], outputs=["table.json"]), restart=True)) == [1, 2]


@pytest.mark.parametrize("kind", ["script", "function"])
@pytest.mark.parametrize(("edited", "resumed"), [("README.md", 1), ("model.py", 0)])
def test_a_killed_run_finds_its_files_again_unless_its_code_has_changed(kind, edited, resumed, tmp_path):
    support.write("model.py", "")
    body = f"""
    import model
    score = os.path.exists("checkpoints/last.pt")
    if not os.path.exists("{tmp_path}/home/cache/started"):
        os.makedirs("checkpoints")
        open("checkpoints/last.pt", "w").close()
        time.sleep(0.2)
        open("{tmp_path}/home/cache/started", "w").close()
        time.sleep(60)
    """
    spec = support.write_spec(spec_of(kind, body))
    with subprocess.Popen([*support.COMMAND, "run", spec]) as command:
        support.wait_until((tmp_path / "home/cache/started").exists, 60)
        command.kill()
    support.write(edited, "# changed")
    assert protosweep.run(spec).metrics == {"val/score": resumed}


def test_what_a_module_makes_when_it_is_imported_is_there_for_every_run():
    source = """
    import os
    os.makedirs("out")
    open("out/table.csv", "w").write("x")

    def train(params, seed):
        open("out/table.csv", "a").write(str(params["x"]))
        return {"val/score": 1}
    """
    spec = spec_of("function", "", x=[1, 2])
    support.write("train.py", source)
    runs = protosweep.sweep(spec).runs
    assert [kept_files(run["id"]) for run in runs] == [{"out/table.csv": "x1"}, {"out/table.csv": "x2"}]
    assert not Path("out").exists()


def test_a_home_that_is_deleted_between_two_calls_is_made_again(home):
    spec = spec_of("function", "score = 1")
    protosweep.run(spec)
    shutil.rmtree(home)
    assert protosweep.run(spec).metrics == {"val/score": 1}


def test_the_callers_own_modules_stay_as_they_were(monkeypatch):
    support.write("helper_of_the_caller.py", "VALUE = 1")
    monkeypatch.syspath_prepend(Path.cwd())
    mine = __import__("helper_of_the_caller")
    mine.VALUE = 2
    spec = spec_of("function", "import helper_of_the_caller\nscore = helper_of_the_caller.VALUE")
    assert protosweep.run(spec).metrics == {"val/score": 1} and __import__("helper_of_the_caller") is mine


@pytest.mark.parametrize("kind", ["script", "function"])
def test_without_inotify_a_run_is_sealed_and_counts_as_having_read_all_but_prose(kind, monkeypatch):
    def refuse(**_options):
        raise OSError("too many instances")

    monkeypatch.setattr(watch, "INotify", refuse)
    for name in ("value.txt", "README.md"):
        support.write(name, "1")
    body = 'score = int(open("value.txt").read())\nopen("value.txt", "w").write("9")'
    spec = support.write_spec(spec_of(kind, body, x=[1, 2]))
    assert scores(protosweep.sweep(spec)) == [1, 1]
    support.write("README.md", "2")
    support.write_spec(spec_of(kind, body, x=[1, 2, 3]))
    assert protosweep.sweep(spec).trained == 1
    support.write("value.txt", "2")
    assert scores(protosweep.sweep(spec, restart=True)) == [2, 2, 2]


def test_a_folder_with_too_many_files_to_list_is_linked_whole_and_still_counts(monkeypatch):
    monkeypatch.setattr(project, "BULK_FILES", 3)
    for number in range(4):
        support.write(f"images/{number % 2}/{number}.txt", "1")
    spec = spec_of("script", 'score = sum(int(open(name).read()) for name in glob.glob("images/*/*"))')
    assert protosweep.run(spec).reads.keys() >= {"images"}
    support.write("images/1/3.txt", "10")
    assert protosweep.run(spec).metrics == {"val/score": 13}
    with pytest.raises(WorkError, match=r"writes to images/0/cache"):
        protosweep.run(spec_of("script", 'open("images/0/cache", "w")'))
