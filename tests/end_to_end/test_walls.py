"""A run cannot change the user's files, and what it may keep private works."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import protosweep
from protosweep import InputError, WorkError
from protosweep.runs.sandbox import project, seal, walls
from tests import support
from tests.support.projects import READ, files_in, kept_files, spec_of

pytestmark = pytest.mark.usefixtures("in_process", "in_a_project")
script_or_function = pytest.mark.parametrize("kind", ["script", "function"])
needs_landlock = pytest.mark.skipif(not walls.landlock_abi(), reason="this kernel has no Landlock")
GIT = "git -c user.name=a -c user.email=a@b"


def score(spec, *overrides, **options):
    return protosweep.run(spec, *overrides, **options).metrics["val/score"]


def shell(source, **keys):
    support.write("t.sh", source)
    return {"name": "s", "command": "sh t.sh {seed}", "read": {"val/score": READ["val/score"]}} | keys


@pytest.fixture
def linked_data(monkeypatch):
    monkeypatch.setattr(project, "MAX_KIND_FILES", 2)
    for number in range(3):
        support.write(f"data/{number}.txt", "original")


HARMS = {
    "an edit of a copy": 'os.system("cp -r data scratch")\nopen("scratch/1.txt", "w")',
    "an absolute path": 'open("PROJECT/data/1.txt", "w")',
    "a cache beside the resolved file": 'pathlib.Path("data/1.txt").resolve().with_suffix(".cache").write_text("")',
    "a new mode": 'os.chmod("data/1.txt", 0o400)',
    "an error that is swallowed": 'shutil.rmtree("PROJECT/data", ignore_errors=True)',
    "a shell that goes on": pytest.param('os.system("echo gone > data/1.txt")', marks=needs_landlock),
    "a Python with no hooks": pytest.param(
        """subprocess.run([sys.executable, "-I", "-c", "open('data/1.txt', 'w')"])""", marks=needs_landlock
    ),
}


@script_or_function
@pytest.mark.parametrize("body", HARMS.values(), ids=HARMS)
def test_a_write_to_the_users_file_fails_the_run_with_its_path_and_the_remedy(kind, body, linked_data):
    spec = spec_of(kind, body.replace("PROJECT", str(Path.cwd())) + "\nscore = 1")
    before = files_in(".")
    with pytest.raises(WorkError, match=r"writes to data\b.*'outputs'.*'shared'"):
        protosweep.run(spec)
    assert files_in(".") == before and os.stat("data/1.txt").st_mode & 0o200


def test_a_file_in_a_folder_that_is_linked_whole_cannot_be_removed(linked_data, monkeypatch):
    monkeypatch.setattr(project, "BULK_FILES", 2)
    with pytest.raises(WorkError, match=r"writes to data/1\.txt"):
        protosweep.run(spec_of("script", 'os.remove("data/1.txt")'))
    assert len(os.listdir("data")) == 3


def test_a_file_that_could_not_be_read_is_no_refused_write(linked_data):
    assert score(shell("echo 'data/1.txt cannot be opened, and is skipped'; echo val=1")) == 1


def test_a_file_that_is_only_opened_for_update_is_refused_as_that(linked_data):
    with pytest.raises(WorkError, match=r"opens data/1.txt for update.*mode 'r'"):
        protosweep.run(spec_of("script", 'open("data/1.txt", "r+")'))


@pytest.mark.slow
@pytest.mark.parametrize("landlock", ["1", "0"])
def test_torch_cannot_save_over_a_linked_file(landlock, linked_data, monkeypatch):
    monkeypatch.setenv(walls.SWITCH, landlock)
    with pytest.raises(WorkError, match=r"writes to data/1\.txt"):
        protosweep.run(spec_of("function", 'import torch\ntorch.save({}, "data/1.txt")'))
    assert Path("data/1.txt").read_text() == "original"
    spec = spec_of("function", "import torch.distributed.nn\nscore = 1")  # that makes a temporary folder
    assert "".join(protosweep.logs(protosweep.run(spec).id)) == ""


def test_a_module_cannot_write_to_the_project_when_it_is_imported():
    support.write("m.py", f"open('{Path.cwd()}/m.py', 'w')\ndef train(params, seed): ...")
    with pytest.raises(InputError, match=r"writes to m\.py"):
        protosweep.plan({"name": "s", "method": "m:train"})
    assert "train" in Path("m.py").read_text()


def test_a_run_cannot_change_the_home(home):
    with pytest.raises(WorkError, match=r"writes to .*format\.json"):
        protosweep.run(spec_of("script", 'os.remove(os.environ["PROTOSWEEP_HOME"] + "/format.json")'))
    assert (home / "format.json").exists()


def test_a_write_to_a_folder_beside_the_project_is_the_runs_own():
    support.write("../checkpoints/best.txt", "precious")
    source = """
    [ -e ../checkpoints/last.txt ] || echo $1 > ../checkpoints/last.txt
    echo mine > ../checkpoints/best.txt
    echo val=$(cat ../checkpoints/last.txt)
    """
    runs = [protosweep.run(shell(source), seed=seed) for seed in (1, 2)]
    assert [run.metrics["val/score"] for run in runs] == [1, 2] and files_in("../checkpoints") == {
        "best.txt": "precious"
    }
    assert kept_files(runs[0].id) == {"_above/checkpoints/last.txt": "1\n", "_above/checkpoints/best.txt": "mine\n"}


def test_a_large_folder_beside_the_project_can_be_an_output_or_shared(monkeypatch):
    monkeypatch.setattr(project, "MAX_NEIGHBOUR_FILES", 1)
    support.write("../results/old", "")
    spec = spec_of("script", 'open("../results/new", "w").close()\nscore = len(os.listdir("../results"))')
    with pytest.raises(WorkError, match="results/new"):
        protosweep.run(spec)
    assert score(spec, "outputs=[../results]") == 1 and os.listdir("../results") == ["old"]
    assert score(spec, "shared=[../results]", seed=1) == 2 == len(os.listdir("../results"))


def test_tools_can_make_their_first_caches_and_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    source = "set -e\nmkdir -p ~/.cache/a ~/.triton/b $HF_HOME/c\nmktemp > $PROTOSWEEP_OUT/name\necho val=1"
    name = Path(protosweep.show(protosweep.run(shell(source)).id)["folder"], "out/name").read_text()
    assert (tmp_path / ".triton/b").exists() and not Path(name).parent.exists()


def test_an_editable_install_with_a_finder_is_imported_from_the_snapshot(tmp_path, monkeypatch):
    finder = f"""
    import importlib.util, sys
    class Finder:
        def find_spec(name, path=None, target=None):
            if name == "pkg":
                return importlib.util.spec_from_file_location(name, "{Path.cwd()}/lib/pkg/__init__.py")
    sys.meta_path.append(Finder)
    """
    monkeypatch.setenv("PYTHONPATH", str(support.write(tmp_path / "site/sitecustomize.py", finder).parent))
    support.write("lib/pkg/__init__.py", "import pathlib\nLAST = pathlib.Path(__file__).with_name('last.txt')")
    spec = spec_of("script", "from pkg import LAST\nLAST.exists() or LAST.write_text(str(x))\nscore = LAST.read_text()")
    assert [score(spec, f"x={x}") for x in (1, 2)] == [1, 2] and os.listdir("lib/pkg") == ["__init__.py"]


def test_git_describes_the_snapshot_and_makes_no_file_an_input(linked_data):
    support.write("README.md", "one")
    spec = shell("git describe --always --dirty; git diff; git status --short; echo val=1")
    subprocess.run(f"git init -q && git add -A && {GIT} commit -qm a", shell=True, check=True)
    index, clean = Path(".git/index").read_bytes(), protosweep.run(spec)
    assert "".join(protosweep.logs(clean.id)).split() == [clean.environment["commit"], "val=1"]
    support.write("README.md", "another")
    assert protosweep.run(spec).started == clean.started and Path(".git/index").read_bytes() == index
    assert "+another" in "".join(protosweep.logs(protosweep.run(spec, seed=1).id))


def test_modes_hard_links_and_bytecode_do_not_reach_the_next_run(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    for name, text in {"a.txt": "1", "tool.sh": ":", "configs/1.py": "LR = 1", "configs/2.py": "LR = 2"}.items():
        os.utime(support.write(name, text), (1000, 1000))
    body = """
    shutil.copy2(f"configs/{seed}.py", "cfg.py")
    import cfg
    score = cfg.LR + int(open("a.txt").read()) + os.access("tool.sh", os.X_OK) + os.path.exists("__pycache__")
    os.chmod("tool.sh", 0o755)
    os.link("a.txt", os.environ["PROTOSWEEP_OUT"] + "/a.txt")
    open(os.environ["PROTOSWEEP_OUT"] + "/a.txt", "w").write("700")
    """
    assert [score(spec_of("script", body), seed=seed) for seed in (1, 2)] == [2, 3]


def test_a_read_only_folder_of_a_run_jams_nothing():
    spec = support.write_spec(shell("mkdir frozen; touch frozen/x; chmod 555 frozen .; echo val=1"))
    # Root would ignore the modes.
    as_a_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    program = f"import protosweep\nfor seed in (0, 1): protosweep.run('{spec}', seed=seed)"
    subprocess.run([*as_a_user, sys.executable, "-c", program], check=True)
    assert [run["state"] for run in map(protosweep.show, protosweep.store.Store().run_ids())] == ["done"] * 2


def test_a_modules_state_does_not_reach_the_next_run():
    source = """
    CONFIG = {"gain": 0}
    def train(params, seed):
        CONFIG.update(params)
        return {"val/score": CONFIG["gain"]}
    """
    support.write("m.py", source)
    spec = {"name": "s", "method": "m:train"}
    assert [score(spec, "gain=3"), score(spec)] == [3, 0]


@pytest.mark.parametrize("start", ["export PYTHONPATH=.; python", "env PYTHONPATH=. python3"])
def test_a_script_that_sets_its_own_pythonpath_keeps_the_hooks(start):
    support.write("train.py", "import os\nprint('val=' + os.environ['RANK'])")
    assert score(shell(f"for rank in 0 1; do export RANK=$rank; {start} train.py; done")) == 0


def test_only_the_first_of_spawned_ranks_is_read():
    source = """
    import multiprocessing, os
    def work(rank):
        os.environ["RANK"] = str(rank)
        print(f"val={rank}")
    if __name__ == "__main__":
        for rank in (0, 1):
            child = multiprocessing.get_context("spawn").Process(target=work, args=[rank])
            child.start()
            child.join()
    """
    support.write("train.py", source)
    assert score(shell("python train.py")) == 0


def test_a_killed_run_keeps_its_checkpoint_when_the_project_moves(home, tmp_path, monkeypatch):
    source = "[ -e ckpt ] && echo val=1 && exit\ntouch ckpt $PROTOSWEEP_HOME/cache/saved\nsleep 60"
    spec = support.write_spec(shell(source))
    with subprocess.Popen([*support.COMMAND, "run", spec]) as command:
        support.wait_until((home / "cache/saved").exists, 60)
        command.kill()
    monkeypatch.chdir(shutil.move(tmp_path / "project", tmp_path / "moved"))
    assert score(spec, "timeout=5") == 1


def test_the_files_of_a_run_that_was_killed_under_format_2_are_found(store):
    spec = spec_of("function", 'score = os.path.exists("ckpt")\nassert score')
    with pytest.raises(WorkError):
        protosweep.run(spec)
    (run,), tree = store.run_ids(), next(store.private_folders.glob("*/idle-*"))
    support.write(f"{tree}{Path.cwd()}/ckpt", "")
    support.write(tree.parent / "0/state.json", json.dumps({"snapshot": store.record(run).snapshot, "run": run}))
    (tree.rename(tree.parent / "0/tree") / ".state.json").unlink()
    support.write(store.home / "format.json", '{"format": 2}')
    assert score(spec) == 1


def test_a_class_whose_own_process_gets_sigterm_goes_on_from_its_checkpoint():
    source = """
    import os, numpy
    class Model:
        epochs, total = 3, 0
        def __init__(self, params, seed, workspace): ...
        def train_epoch(self, epoch):
            self.total += 1
            os.kill(os.getpid(), 15)
            return {}
        def evaluate(self, split):
            return {"val/score": self.total}
        def state_dict(self):
            return {"total": numpy.array(self.total)}
        def load_state_dict(self, state):
            self.total = int(state["total"])
    """
    support.write("m.py", source)
    record = protosweep.run({"name": "s", "method": "m:Model"})
    assert (record.metrics, len(record.starts)) == ({"val/score": 3}, 3)


def test_the_hooks_parse_in_an_old_python():
    for path in Path(seal.HOOKS).glob("*.py"):
        assert ast.parse(path.read_text(), feature_version=(3, 7)).body


def test_a_private_files_copy_is_private(store):
    support.write("private.yaml", "login: made up").chmod(0o600)
    protosweep.run(shell("echo val=1"))
    (copy,) = [path for path in store.snapshot_file("").iterdir() if b"made up" in path.read_bytes()]
    assert copy.stat().st_mode & 0o077 == 0


def test_doctor_says_when_only_python_is_stopped(monkeypatch):
    monkeypatch.setenv(walls.SWITCH, "0")
    assert "only Python's writes" in support.cli_json("doctor")["sealing"][0]
