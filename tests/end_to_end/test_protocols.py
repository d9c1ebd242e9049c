"""Other ways to test: by a second command, on fresh seeds alone, or in one run over examples."""

import html
import json
import re
from pathlib import Path

import pytest

import protosweep
from protosweep import InputError, WorkError
from tests import support

pytestmark = pytest.mark.usefixtures("in_a_project", "in_process")


def all_that_is_said(name, home):
    """The page's text without the spec, the Markdown, the LaTeX and the mirror's descriptions."""
    folder = protosweep.report(name).report.parent
    page = re.sub(r"(?s)<(pre|style|script|svg|textarea).*?</\1>", "", (folder / "report.html").read_text())
    texts = [html.unescape(re.sub("<[^>]*>", " ", page)), *(path.read_text() for path in folder.glob("sigma.[mt]*"))]
    protosweep.sync()
    texts += [run.data.tags.get("mlflow.note.content", "") for run in support.mlflow_runs(home, name)[1]]
    return " ".join(" ".join(texts).split())


TRAINS = """
import os, sys
open("model", "w").write(str(float(sys.argv[1]) + int(sys.argv[2]) % 3 / 100))
print(f"Acc {sys.argv[1]}", file=open(os.environ["PROTOSWEEP_HOME"] + "/cache/trained", "a"))
print(f"Acc {sys.argv[1]}")
"""
TESTS = "import sys\nprint('Acc', float(open('model').read()) * float(sys.argv[1]))"


@pytest.fixture
def two_commands():
    support.write("train.py", TRAINS)
    support.write("validate.py", TESTS)
    commands = {"command": "python train.py {x} {seed}", "test_command": "python validate.py 10"}
    return {"name": "two", **commands, "read": {"val/acc": r"Acc (\S+)", "test/acc": r"Acc (\S+)"}}


def trainings(home):
    return len((home / "cache/trained").read_text().splitlines())


def test_the_test_command_follows_the_training_and_never_a_search(two_commands, store):
    spec = two_commands | {"space": {"x": [1, 2]}, "search": {"seeds": 1}}
    result = protosweep.sweep(spec | {"confirm": {"seeds": [3], "baseline": {"x": 1}, "labels": ["Ours", "Default"]}})
    assert {row.cell.method: row.summary.mean for row in result.table.rows} == {"Ours": 20, "Default": 10}
    for run in result.runs:
        is_tested, record = run["phase"] != "search", store.record(run["id"])
        assert (record.test_metrics is not None, len(record.history)) == (is_tested, 1)
        assert "".join(protosweep.logs(run["id"])).count("Acc") == 1 + is_tested


def test_a_test_that_comes_later_fails_or_changes_trains_nothing(two_commands, home):
    spec = two_commands | {"params": {"x": 2}}
    first = protosweep.run(spec)
    assert protosweep.run(spec, test=True).metrics == {"val/acc": 2, "test/acc": 20}
    with pytest.raises(WorkError, match="the test_command exited with status 1: ValueError"):
        protosweep.run(spec | {"test_command": "python validate.py ten"}, test=True)
    assert protosweep.run(spec | {"test_command": "python validate.py 100"}, test=True).metrics["test/acc"] == 200
    reread = spec | {"read": spec["read"] | {"test/acc": r"Acc (\d)"}}
    assert protosweep.run(reread, test=True).metrics["test/acc"] == 2
    assert (protosweep.run(spec, test=True).id, trainings(home)) == (first.id, 1)
    support.write("validate.py", "print('Acc 7')")
    assert protosweep.run(spec, test=True).metrics["test/acc"] == 7


def test_a_changed_test_command_cannot_write_into_the_run_that_it_was_read_from(two_commands, store):
    weights = "open('big.bin', 'wb').write(bytes(5_000_000))\n"
    support.write("train.py", weights + Path("train.py").read_text())
    support.write("spoil.py", "open('big.bin', 'r+b').write(b'spoilt')\nprint('Acc 1')")
    spec = two_commands | {"params": {"x": 2}}
    first = protosweep.run(spec, test=True)
    second = protosweep.run(spec | {"test_command": "python spoil.py"}, test=True)
    starts = [(store.run_folder(run.id).work / "big.bin").read_bytes()[:6] for run in (first, second)]
    assert starts == [bytes(6), b"spoilt"]


def test_a_bundle_runs_no_test_command_without_consent(two_commands):
    protosweep.sweep(two_commands | {"compare": {"seeds": 1, "one": {"x": 1}}})
    bundle, commands = protosweep.export("two"), {key: two_commands[key] for key in ("command", "test_command")}
    with pytest.raises(InputError, match=r"--test-command 'python validate\.py 10'"):
        protosweep.verify(bundle, command=commands["command"])
    assert protosweep.verify(bundle, **commands).verdict == "identical"


def test_a_test_that_writes_no_file_does_not_get_an_earlier_tests(two_commands):
    support.write("validate.py", "import sys\nopen(sys.argv[1], 'w').write('{\"acc\": 5}')")
    spec = two_commands | {"params": {"x": 2}, "test_command": "python validate.py a.json"}
    spec["read"]["test/acc"] = {"file": "a.json", "key": "acc"}
    assert protosweep.run(spec, test=True).metrics["test/acc"] == 5
    with pytest.raises(WorkError, match=r"wrote no file a\.json"):
        protosweep.run(spec | {"test_command": "python validate.py b.json"}, test=True)


def test_rows_are_named_after_the_sweep_and_it_is_said_when_the_defaults_won(two_commands):
    keys = {"space": {"x": [1, 2]}, "search": {"seeds": 1}, "confirm": {"seeds": 2, "baseline": {"x": 2}}}
    table = protosweep.sweep(two_commands | keys).table
    assert [row.cell.method for row in table.rows] == ["two (tuned)", "two (baseline)"]
    assert "The defaults won" in table.opening()


AGENT = """
import random, sys
skill, low, high, seed = map(float, sys.argv[1:])
noise = random.Random(f"{skill} {seed}")
for episode in range(30):
    print(f"episodic_return={low + (high - low) * (skill * episode / 30 + noise.random() / 50)}")
"""


@pytest.fixture
def agent():
    support.write("agent.py", AGENT)
    read = {"return": {"pattern": r"return=(\S+)", "keep": {"mean_of_last": 5}}}
    command = "python agent.py {skill} {low} {high} {seed}"
    return {"name": "rl", "command": command, "read": read, "splits": "none", "maximize": ["return"]}


def test_a_search_without_splits_speaks_of_none(agent, mirrored):
    keys = {"params": {"low": 0, "high": 1}, "space": {"skill": [0.2, 0.5, 1]}, "search": {"seeds": 2}}
    result = protosweep.sweep(agent | keys | {"confirm": {"seeds": 3, "baseline": {"skill": 0.5}}})
    row = result.table.rows[0]
    assert (result.winner, row.outcome, row.summary.mean) == ({"skill": 1}, "better", pytest.approx(0.91, abs=0.01))
    said = all_that_is_said("rl", mirrored.home)
    assert "those fresh seeds are the test" in said and "return: the mean over seeds" in said
    assert not re.findall(r"(?i).{40}(?:validation|\bval\b|test (?:set|split|data|mean)|examples).{40}", said)
    assert len(protosweep.show(result.runs[0]["id"])["history"]) == 30
    assert protosweep.verify(protosweep.export("rl"), command=agent["command"]).verdict == "identical"


def test_a_mean_over_tasks_takes_their_scales(agent, mirrored):
    tasks = {"Pole": {"low": 0, "high": 500}, "Swing": {"low": -500, "high": 0}}
    compare = {"arms": {"weak": {"skill": 0.5}, "strong": {"skill": 1}}, "datasets": tasks}
    table = protosweep.sweep(agent | {"compare": compare}).table
    assert not [row for row in table.rows if row.cell.parts] and "compare.scales" in " ".join(table.notes)
    result = protosweep.sweep(agent | {"compare": compare | {"scales": {"Pole": [0, 500], "Swing": [-500, 0]}}})
    overall = [row.summary.mean for row in result.table.rows if row.cell.parts]
    assert (result.trained, overall) == (0, pytest.approx([0.46, 0.91], abs=0.01))
    assert "-500 to 0 on Swing" in all_that_is_said("rl", mirrored.home)


def test_a_function_without_splits():
    support.write("m.py", "def train(params, seed):\n    yield {'return': params['x'] + seed / 999}")
    spec = {"name": "f", "method": "m:train", "splits": "none", "maximize": "return", "space": {"x": [1, 2]}}
    assert protosweep.sweep(spec, "search.seeds=1").winner == {"x": 2}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"splits": None}, "add 'splits: none'"),
        ({"read": {"return": {"pattern": "(x)", "keep": "best"}}}, "would select an epoch"),
        ({"read": {"test/return": "(x)"}}, "says that there is none"),
        ({"ignores_seed": True, "search": {"seeds": 3}}, "leave out search.seeds"),
        ({"splits": None, "examples": 200, "read": {"val/acc": "(x)", "test/gloss": "(y)"}}, "is not known as one"),
        ({"confirm": {"labels": ["a", "b"]}}, "one name for the choice"),
        ({"compare": {"a": {}, "scales": {"Pole": [0, 1]}}}, "an entry for each of 'datasets'"),
    ],
)
def test_a_protocol_that_does_not_fit_is_refused_before_any_run(agent, keys, message, store):
    with pytest.raises(InputError, match=message):
        protosweep.sweep(agent | {"params": {"skill": 1, "low": 0, "high": 1}} | keys)
    assert not store.run_ids()


EVALUATES = """
import json, sys
right = [int(number % 20 < int(sys.argv[1])) for number in range(400)]
with open("samples_2026-01-01.jsonl", "w") as file:
    for number, score in enumerate(right):
        print(json.dumps({"doc_id": number, "doc": {"text": "a, b"}, "acc": float(score)}), file=file)
with open("predictions.txt", "w") as file:
    print("index\\tprediction", file=file)
    for number, score in enumerate(right):
        print(number, "ab"[(number + 1 + score) % 2], sep="\\t", file=file)
print(f"test_acc={sum(right) / 400}")
"""
SAMPLES = {"file": "samples_*.jsonl", "id": "doc_id", "scores": {"test/acc": "acc"}}
PREDICTIONS = {"file": "predictions.txt", "id": "row", "labels": "test.csv", "metrics": {"test/acc": "accuracy"}}


@pytest.fixture
def evaluation():
    support.write("evaluate.py", EVALUATES)
    support.write("test.csv", "text,label\n" + "x,a\ny,b\n" * 200)
    compare = {"plain": {"prompt": 11}, "better": {"prompt": 16}}
    return {"name": "e", "command": "python evaluate.py {prompt}", "ignores_seed": True, "compare": compare}


@pytest.mark.parametrize("examples", [SAMPLES, PREDICTIONS], ids=["scores", "predictions with no labels"])
def test_an_evaluation_gets_a_verdict_from_one_run_of_each_arm(evaluation, examples, mirrored):
    result = protosweep.sweep(evaluation | {"examples": examples})
    rows = [(row.summary.mean, row.outcome, row.bold) for row in result.table.rows]
    assert (result.trained, rows) == (2, [(0.55, None, False), (0.8, "better", True)])
    assert result.table.rows[1].test.examples.variance == pytest.approx(0.25 * 0.75 / 399)
    said = all_that_is_said("e", mirrored.home)
    assert "over 400 examples" in said and "Each figure is from one run" in said
    assert not re.findall(
        r"(?i).{40}(?:\d seeds?|over the seeds|seed noise|standard deviation|± sd|more seeds).{40}", said
    )


def test_a_reported_figure_must_be_its_columns_mean(evaluation):
    with pytest.raises(InputError, match="test/acc is not the mean of its column"):
        protosweep.sweep(evaluation | {"examples": SAMPLES, "read": {"test/acc": r"test_acc=(\d)"}})


def test_labels_are_an_input_and_must_fit(evaluation):
    spec = evaluation | {"examples": PREDICTIONS, "compare": None, "params": {"prompt": 16}}
    assert protosweep.run(spec, test=True).metrics == {"test/acc": 0.8}
    support.write("test.csv", "label\n" + "b\na\n" * 200)
    assert protosweep.run(spec, test=True).metrics == {"test/acc": 0.2}
    support.write("test.csv", "label\na\nb\n")
    with pytest.raises(WorkError, match=r"test\.csv has 2 examples, and not the same 400"):
        protosweep.run(spec, test=True)


@pytest.mark.parametrize(("name", "error"), [("id", "write 'id: row'"), ("", "must name a column")])
def test_examples_without_ids_name_the_remedy(evaluation, name, error):
    spec = evaluation | {"read": {"test/acc": r"=(\S+)"}, "examples": {"file": "predictions.txt", "id": name}}
    with pytest.raises(InputError, match=error):
        protosweep.sweep(spec)


def test_what_cannot_be_tested_is_not_bold_and_names_the_key(evaluation):
    spec = evaluation | {"examples": SAMPLES, "ignores_seed": False}
    for seeds in (1, 2):
        table = protosweep.sweep(spec, f"compare.seeds={seeds}").table
        assert not any(row.bold for row in table.rows) and "'ignores_seed: true'" in table.verdicts()[0]
    result = protosweep.sweep(spec, "ignores_seed=true")
    assert (result.trained, result.table.rows[1].outcome) == (0, "better")


def test_one_arm_may_ignore_its_seed(evaluation):
    compare = {"plain": {"prompt": 11, "ignores_seed": True}, "better": {"prompt": 16}}
    result = protosweep.sweep(evaluation | {"examples": SAMPLES, "ignores_seed": False, "compare": compare})
    assert (result.trained, result.finished, result.table.rows[1].outcome) == (4, True, "better")


def test_results_in_json_lines():
    rows = [
        {"method": name, "seed": seed, "acc": gain + seed**2 / 99} for gain, name in enumerate("ab") for seed in (0, 1)
    ]
    Path("results.jsonl").write_text("\r\n".join(map(json.dumps, rows)) + "\r\n\r\n", "utf-8-sig")
    assert protosweep.sigma("results.jsonl", "a").rows[1].test.difference.delta == pytest.approx(1)
    support.write("results.jsonl", '{"method": "a"}\n[1]\n')
    with pytest.raises(InputError, match="row 2 is not a JSON object"):
        protosweep.sigma("results.jsonl", "a")
