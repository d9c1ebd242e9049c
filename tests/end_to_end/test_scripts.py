"""A user's script as the method: its arguments, its config, its metrics, its files and its failures."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import protosweep
from protosweep import InputError, WorkError
from protosweep.runs.command_line import filled, split_command
from protosweep.runs.readers.readings import Readings
from protosweep.runs.script.config_copy import config_with
from protosweep.spec import Source
from protosweep.system.lines import Lines
from tests import support

pytestmark = pytest.mark.usefixtures("in_process")
READ = {"val/acc": r"val_acc=(\S+)"}
ECHO = "import json, sys\nprint(json.dumps(sys.argv[1:]))\nprint('val_acc=1')"


def script(source, arguments="", **keys):
    support.write("train.py", source)
    return {"name": "s", "command": f"python -S train.py {arguments}", "read": READ} | keys


def printed(record):
    return "".join(protosweep.logs(record.id))


def arguments_of(record):
    return json.loads(printed(record).splitlines()[0])


def failure(spec, *overrides):
    with pytest.raises(WorkError) as caught:
        protosweep.run(spec, *overrides)
    return str(caught.value)


def test_a_value_reaches_the_script_as_one_argument_unchanged():
    spec = script(ECHO, "--note {note} --seed={seed}", params={"note": "two words; $HOME {seed"})
    assert arguments_of(protosweep.run(spec, seed=7)) == ["--note", "two words; $HOME {seed", "--seed=7"]


@given(st.text(), st.text())
def test_any_text_stays_one_argument(one, other):
    assert filled(split_command("run {a} x={b}"), {"a": one, "b": other}) == ["run", one, f"x={other}"]


@pytest.mark.parametrize(
    ("command", "values", "expected"),
    [
        ("--lr {lr} --ok {ok} {sizes}", {"lr": 1e-5, "ok": True, "sizes": [1, 2]}, "--lr 1e-05 --ok true [1,2]"),
        ("--a 1 --momentum {m} m={m} --b", {}, "--a 1 --b"),
        ("--resume {path}", {"path": None}, ""),
        ("--verbose {fast:--fast} {slow:--slow}", {"fast": False, "slow": True}, "--verbose --slow"),
        ("-d dir=${now} '{\"a\":1}'", {}, '-d dir=${now} {"a":1}'),
    ],
)
def test_how_values_are_written(command, values, expected):
    assert filled(split_command(command), values) == expected.split()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"command": "python train.py {lrr}", "params": {"lr": 1}}, "placeholder 'lrr': did you mean 'lr'"),
        ({"params": {"lr": 1}}, r"lr would not reach the script: put \{lr\} in the command"),
        ({"command": "python train.py > log"}, "no shell"),
        ({"command": "A=1 python train.py"}, "write 'env A=1'"),
        ({"command": "python 'train.py"}, "no closing quotation"),
        ({"command": "pythn train.py"}, "program 'pythn' does not exist"),
        ({"command": "python trian.py"}, "names trian.py, which is not in"),
        ({"command": "python train.py {config}"}, "names no 'config' file"),
        ({"command": "python train.py --api-key abcdef"}, "looks like a secret"),
        ({"config": "none.yaml"}, "none.yaml does not exist"),
        ({"method": "m:f"}, "both 'method' and 'command'"),
        ({"read": {"val/acc": "acc="}}, "needs one group"),
        ({"read": {"val/acc": "acc=("}}, "not a regular expression"),
        ({"read": {"acc": "acc=(.)"}}, "needs a validation metric"),
        ({"search": {"metric": "val/ac"}}, "did you mean 'val/acc'"),
        ({"outputs": ["/out"]}, "is neither inside"),
        ({"depends": ["vocab.txt"]}, "vocab.txt, which does not exist"),
    ],
)
def test_a_bad_spec_is_refused_before_any_run(change, message, home):
    with pytest.raises(InputError, match=message):
        protosweep.sweep(script(ECHO) | change)
    assert not (home / "runs").exists()


CONFIG = """\ufeff# a comment
base: &base {lr: 0.1, decay: 1e-4}
optim: *base
other: {<<: *base, name: 'no'}
text: ['007', 007, no, 1:30, 2026-01-01, "1e-3", ~, '${a.b}', é]
kind: !Own {size: 3}
story: |
  two
  lines
layers: [{width: 1}, {width: 2}]
"""


class Tagged(yaml.SafeLoader):
    pass


Tagged.add_constructor("!Own", lambda loader, node: ("own", loader.construct_mapping(node)))


def test_a_configs_copy_has_the_swept_values_and_all_else_means_what_it_meant():
    path = Path("base.yaml")
    path.write_bytes(CONFIG.replace("\n", "\r\n").encode())
    values = {"optim.lr": 1e-5, "other.decay": "1e-3", "layers.1.width": 5, "new.key": [1e20, "no"]}
    text, new = config_with(path, values)
    expected = yaml.load(CONFIG, Tagged)
    expected |= {"optim": {"lr": 1e-5, "decay": "1e-4"}, "new": {"key": [1e20, "no"]}}
    expected["other"]["decay"], expected["layers"][1]["width"] = "1e-3", 5
    assert (yaml.load(text, Tagged), new) == (expected, ["new.key"])
    assert "decay: 1e-4" in text and '"1e-3"' in text, "a reader of YAML 1.2 must find a number and a text"


ANCHORS = """
rate: &rate 0.1
unset: &unset
none: &none null  # a comment
base: &base
  lr: *rate
  name: sgd
sizes: &sizes
- 1
- &two 2
uses: {<<: *base, sizes: *sizes, two: *two, path: *none, other: *unset}
"""


@pytest.mark.parametrize(
    ("values", "edits"),
    [
        ({"rate": 1e-5, "none": "no", "unset": 3}, {"0.1": "1.0e-05", "null": "'no'", "&unset": "&unset 3"}),
        ({"base.name": "adam", "sizes.1": 7}, {"sgd": "adam", "two 2": "two 7"}),
        ({"base": {"lr": 2}}, {"lr: *rate\n  name: sgd": "lr: 2"}),
        ({"base.lr": 3, "uses.two": 4}, {"*rate": "3", "*two": "4"}),
    ],
)
def test_setting_an_anchor_moves_its_aliases_as_editing_the_file_would(values, edits):
    edited = ANCHORS
    for old, new in edits.items():
        edited = edited.replace(old, new)
    assert yaml.safe_load(config_with(support.write("base.yaml", ANCHORS), values)[0]) == yaml.safe_load(edited)


@given(st.floats(allow_nan=False) | st.integers() | st.text() | st.booleans() | st.none())
def test_any_value_comes_back_from_a_configs_copy(value):
    text, _ = config_with(support.write("base.yaml", "a: {b: 1}"), {"a.b": value})
    assert yaml.safe_load(text) == {"a": {"b": value}}


@pytest.mark.parametrize("suffix", ["yaml", "json"])
@pytest.mark.parametrize("argument", ["{config}", ""])
def test_the_script_gets_its_copy_by_argument_or_under_the_configs_own_name(suffix, argument):
    support.write(f"base.{suffix}", '{"optim": {"lr": 0.5, "name": "sgd"}, "seed": 0, "save": ""}')
    source = f"import sys\nprint(open((sys.argv + ['base.{suffix}'])[2]).read())\nprint('val_acc=1')"
    params = {"optim.lr": 0.25, "seed": "{seed}", "save": "{out}/model", "depth": 3}
    record = protosweep.run(script(source, f"{{depth}} {argument}", config=f"base.{suffix}", params=params), seed=4)
    save = f"{protosweep.show(record.id)['folder']}/out/model"
    copy = yaml.safe_load(printed(record).replace("val_acc=1", ""))
    assert copy == {"optim": {"lr": 0.25, "name": "sgd"}, "seed": 4, "save": save}
    assert "0.5" in Path(f"base.{suffix}").read_text()


def test_a_key_that_the_config_lacks_is_refused():
    support.write("base.yaml", "lr: 1")
    with pytest.raises(InputError, match="unknown key 'rl': did you mean 'lr'"):
        protosweep.plan(script(ECHO, "{config}", config="base.yaml", space={"rl": [1, 2]}))


def test_each_match_is_an_epoch_and_the_last_is_the_result():
    patterns = READ | {"train/loss": r"loss (\S+)", "test/acc": r"test_acc=(\S+)"}
    readings = Readings({metric: Source(pattern=pattern) for metric, pattern in patterns.items()})
    output = b"loss 3\rloss 2\n\x1b[1mval_acc=\x1b[0m50%, \xff\nval_acc=nan\r\n[val_acc=7e1]\ntest_acc=9\n"
    lines = Lines()
    for start in range(0, len(output), 3):
        for line in lines.add(output[start : start + 3]):
            readings.printed(line)
    assert readings.curve()[0] == [{"train/loss": 3, "val/acc": 50}, {"train/loss": 2}, {"val/acc": 70}]
    assert readings.row()[0] == {"train/loss": 2, "val/acc": 70, "test/acc": 9}


def test_json_lines_stand_in_for_patterns():
    source = """
    import json, os
    with open(os.environ["PROTOSWEEP_METRICS"], "a") as file:
        print(json.dumps({"val/score": 1, "side": None}), file=file)
        file.write(json.dumps({"val/score": int(os.environ["PROTOSWEEP_SEED"]), "test/score": 5}))
    """
    record = protosweep.run(script(source, read={}), seed=3, test=True)
    assert (record.history, record.metrics) == ([{"val/score": 1}, {"val/score": 3}], {"val/score": 3, "test/score": 5})


def test_the_test_figure_is_sealed_from_the_search(home):
    spec = script("print('val_acc=1 test_acc=77.125')", read=READ | {"test/acc": r"test_acc=(\S+)"})
    result = protosweep.sweep(spec, "search.seeds=[0]")
    assert "77.125" not in repr([result.runs, protosweep.show(result.runs[0]["id"])])


WRITES = """
import os, pathlib, sys
os.makedirs("out", exist_ok=True)
text = open("data/a.txt").read() + open("../above.txt").read() + sys.argv[1]
for path in ("out/model.pt", "notes.txt", pathlib.Path(__file__).resolve().parent / "out/other.pt"):
    open(path, "w").write(text)
print("val_acc=1")
"""


def test_each_runs_outputs_are_apart_and_kept_and_the_project_is_untouched(tmp_path, monkeypatch):
    for name, text in {"above.txt": "b", "project/data/a.txt": "a", "project/out/model.pt": "mine"}.items():
        support.write(name, text)
    monkeypatch.chdir("project")
    spec = script(WRITES, "{seed}")
    before = {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}
    for run in protosweep.sweep(spec).runs:
        folder = Path(protosweep.show(run["id"])["folder"])
        kept = {str(path.relative_to(folder / "work")): path.read_text() for path in folder.glob("work/**/*.*")}
        assert kept == dict.fromkeys(["out/model.pt", "out/other.pt", "notes.txt"], f"ab{run['seed']}")
        assert not [path for path in folder.rglob("*") if path.is_symlink() or path.name.startswith(".")]
    assert {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")} == before


def test_a_script_runs_beside_its_spec_whatever_the_working_folder():
    support.write("project/target.txt", "4")
    support.write("project/train.py", "print('val_acc=' + open('target.txt').read())")
    spec = support.write_spec({"command": "python -S train.py", "read": READ}, "project/spec.yaml")
    assert protosweep.run(spec).metrics == {"val/acc": 4}


RESUMES = """
import os, pathlib, time
done = pathlib.Path(os.environ["PROTOSWEEP_OUT"], "trained")
if not done.exists():
    print("val_acc=3")
    done.touch()
    time.sleep(600)
print("test_acc=4")
"""


def test_an_interrupted_script_resumes_from_its_folder_and_keeps_what_it_printed(store):
    spec = script(RESUMES, read=READ | {"test/acc": r"test_acc=(\S+)"})
    support.stop_when(spec, store, lambda: any(store.home.glob("runs/*/out/trained")))
    assert protosweep.run(spec, test=True).metrics == {"val/acc": 3, "test/acc": 4}


def test_an_edit_that_keeps_a_modules_size_and_time_is_not_hidden_by_its_bytecode(monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    spec, scores = script("import helper\nprint(f'val_acc={helper.VALUE}')"), []
    for value in (1, 2):
        os.utime(support.write("helper.py", f"VALUE = {value}"), (1000, 1000 + value / 10))
        scores.append(protosweep.run(spec).metrics["val/acc"])
    assert scores == [1, 2]


def test_a_moved_project_keeps_its_runs():
    support.write("a/train.py", "print('val_acc=1')")
    support.write_spec({"command": "python -S train.py", "read": READ}, "a/spec.yaml")
    assert protosweep.run("a/spec.yaml").id == protosweep.run(shutil.copytree("a", "b") + "/spec.yaml").id


def test_a_pattern_that_never_matches_fails_the_run_and_shows_the_last_lines():
    error = failure(script("print('validation accuracy: 0.9')"))
    assert error.endswith("validation accuracy: 0.9\nthe pattern of val/acc matched nothing in the script's output")


def test_a_match_that_is_no_number_fails_the_run():
    assert "matched '9/10', which is not a number" in failure(script("print('val_acc=9/10')"))


def test_a_non_zero_exit_shows_its_status_and_the_end_of_the_log():
    error = failure(script("import sys\nprint('val_acc=1')\nprint('no memory', file=sys.stderr)\nsys.exit(3)"))
    assert error.endswith("no memory\nthe script exited with status 3: no memory")


STARTS_CHILDREN = """
import os, subprocess, time
deaf = ["sh", "-c", "trap '' TERM; exec sleep 600 >/dev/null 2>&1"]
children = [subprocess.Popen(deaf, start_new_session=apart) for apart in (False, True)]
pids = os.environ["PROTOSWEEP_HOME"] + "/cache/pids"
open(pids + ".tmp", "w").write(" ".join(str(pid) for pid in [os.getpid(), *(child.pid for child in children)]))
os.rename(pids + ".tmp", pids)
time.sleep(600)
"""


def all_ended():
    return not any(support.is_alive(int(pid)) for pid in Path("home/cache/pids").read_text().split())


def test_a_timeout_ends_the_script_and_all_that_it_started():
    assert failure(script(STARTS_CHILDREN), "timeout=2s").endswith("stopped at its timeout of 2 s")
    support.wait_until(all_ended, 10)


def test_a_stop_ends_the_script_and_all_that_it_started(store):
    support.stop_when(script(STARTS_CHILDREN), store, Path("home/cache/pids").exists)
    support.wait_until(all_ended, 10)


def test_a_child_that_outlives_the_script_is_ended_and_not_waited_for():
    support.write("train.sh", "sleep 600 &\necho $! > $PROTOSWEEP_HOME/cache/pids\necho val_acc=1")
    assert protosweep.run({"name": "s", "command": "sh train.sh", "read": READ}).state == "done"
    support.wait_until(all_ended, 10)


@pytest.mark.parametrize(("printing", "noticed"), [("1", True), ("{sys.argv[1]}", False)])
def test_a_script_that_ignores_its_seed_is_noticed(printing, noticed):
    result = protosweep.sweep(script(f"import sys\nprint(f'val_acc={printing}')", "{seed}"))
    assert ("it may ignore its seed" in result.report.read_text()) == noticed


def test_a_script_that_is_not_given_its_seed_is_noticed():
    result = protosweep.sweep(script("import random\nprint(f'val_acc={random.random()}')"))
    assert "The script is not given its seed" in result.table.notes[0]


def test_arms_may_be_other_scripts_or_functions():
    support.write("other.sh", "echo val_acc=2")
    support.write("own.py", "def train(params, seed):\n    return {'val/acc': params['x']}")
    arms = {"first": {}, "second": {"command": "sh other.sh"}, "third": {"method": "own:train"}}
    spec = script("print('val_acc=1')", "{x}", params={"x": 3}, compare=arms | {"seeds": [0]})
    assert [row.summary.mean for row in protosweep.sweep(spec).table.rows] == [1, 2, 3]


def test_a_scripts_bundle_verifies_only_with_its_command_allowed():
    space = {"a": ["x", "y"], "b": {"values": [1], "when": {"a": "y"}}}
    spec = script("import sys\nprint(f'val_acc={-len(sys.argv)}')", "{a} --b {b} {seed}", space=space)
    protosweep.sweep(spec, "search.seeds=[0]", "confirm.seeds=[1]")
    bundle = protosweep.export("s")
    with pytest.raises(InputError, match=r"never picks code to run.*--command 'python -S train.py"):
        protosweep.verify(bundle)
    assert protosweep.verify(bundle, command=spec["command"]).verdict == "identical"


def test_a_script_cannot_predict_and_says_where_its_files_are():
    with pytest.raises(InputError, match="its files are in"):
        protosweep.predict(protosweep.run(script(ECHO)).id, [support.picture("a.png")])


def test_the_shell_example():
    assert protosweep.sweep(support.REPOSITORY / "examples/shell/spec.yaml").table.rows[1].outcome == "better"


def test_the_hydra_example():
    folder = shutil.copytree(support.REPOSITORY / "examples/hydra", "hydra")
    overrides = ["search.trials=2", "search.seeds=[0]", "confirm.seeds=[1]", "search.start=[{optim.name: momentum}]"]
    result = protosweep.sweep(f"{folder}/spec.yaml", *overrides)
    assert result.finished and "out/train.log" in protosweep.show(result.runs[0]["id"])["files"]
    support.write("hydra/conf/config.yaml", Path("hydra/conf/config.yaml").read_text().replace("10", "3"))
    assert protosweep.plan(f"{folder}/spec.yaml", *overrides).cached == 0


def test_the_lightning_examples_spec_is_valid():
    """test_init.py runs its script."""
    assert protosweep.plan(support.REPOSITORY / "examples/lightning/spec.yaml").runs == 12
