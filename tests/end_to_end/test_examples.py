"""Every way of handing over test examples, and what is refused."""

import csv
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pytest
from sklearn import metrics

import protosweep
from protosweep import InputError
from tests import support

pytestmark = pytest.mark.usefixtures("in_process")

MODEL = """
import random

def answers(skill, seed, count=200):
    rows = []
    for place in range(count):
        label = random.Random(place).choice([0, 1])
        noise = random.Random(f"{place} {skill}").gauss(0, 1) + random.Random(f"{place} {skill} {seed}").gauss(0, 0.05)
        score = skill * (2 * label - 1) + noise
        rows.append({"name": f"n{place}", "y": label, "guess": int(score > 0), "p": score, "who": place // 10})
    random.Random(f"{skill} {seed}").shuffle(rows)
    return rows
"""
FUNCTION = """
import protosweep
from model import answers

def train(params, seed):
    rows = answers(params["skill"], seed)
    right = [100 * (row["y"] == row["guess"]) for row in rows]
    accuracy = sum(right) / len(right)
    columns = {"id": [row["name"] for row in rows], "test/acc": right}
    %s
    if columns:
        protosweep.examples(columns)
    return {"val/acc": accuracy - 1, "test/acc": accuracy}
"""
SCRIPT = """
import csv, os, sys
from model import answers

rows = answers(float(sys.argv[1]), int(sys.argv[2]))
hits = sum(row["y"] == row["guess"] == 1 for row in rows)
pairs = [one["p"] > other["p"] for one in rows if one["y"] for other in rows if not other["y"]]
print(f"acc={100 * sum(row['y'] == row['guess'] for row in rows) / len(rows):.1f} auc={sum(pairs) / len(pairs):.3f}")
print(f"f1={2 * hits / sum(row['y'] + row['guess'] for row in rows):.3f}")
print(f"recall={hits / sum(row['y'] for row in rows):.3f}")
with open(%s, "w") as file:
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
"""
ARMS = {"base": {"skill": 1.0}, "lucky": {"skill": 1.01}, "good": {"skill": 2.0}}
NAMES = {"id": "name", "label": "y", "prediction": "guess"}


def function_spec(change="", **keys):
    support.write("model.py", MODEL)
    support.write("m.py", FUNCTION % change)
    return {"name": "m", "method": "m:train", "compare": ARMS} | keys


def script_spec(target="'preds.csv'", read=("acc",), **keys):
    support.write("model.py", MODEL)
    support.write("s.py", SCRIPT % target)
    patterns = {f"test/{name}": rf"{name}=(\S+)" for name in read}
    return {"name": "s", "command": "python s.py {skill} {seed}", "read": patterns, "compare": ARMS} | keys


def outcomes(table):
    return [row.outcome for row in table.rows if row.test]


def variances(table):
    return [row.test.examples.variance for row in table.rows if row.test]


def test_a_gain_that_is_this_test_sets_luck_is_no_longer_called_better():
    narrow = protosweep.sweep(function_spec(), "examples.ignore=true").table
    assert outcomes(narrow)[0] in ("better", "worse") and "(seed noise only)" in narrow.verdicts()[0]
    result = protosweep.sweep(function_spec())
    assert outcomes(result.table) == ["not distinguishable", "better"] and result.trained == 0
    assert "over 3 seeds and 200 examples" in result.table.verdicts()[1]
    assert "± examples" in result.report.read_text()


def test_without_examples_one_line_says_how_to_give_them():
    notes = protosweep.sweep(function_spec("columns = None")).table.notes
    assert len([note for note in notes if "protosweep.examples" in note]) == 1


def test_a_predictions_file_is_read_from_runs_that_have_finished_and_gives_the_same_verdicts():
    by_function = protosweep.sweep(function_spec()).table
    support.write("preds.csv", "left from a run by hand")
    protosweep.sweep(script_spec())
    result = protosweep.sweep(script_spec(examples={"file": "preds.csv", **NAMES}))
    assert result.trained == 0 and variances(result.table) == pytest.approx(variances(by_function))


def test_a_predictions_file_that_equals_the_projects_own_is_found():
    spec = script_spec(examples={"file": "preds.csv", **NAMES})
    support.python("import runpy, sys; sys.argv = ['s.py', '1.0', '0']; runpy.run_path('s.py')")
    assert outcomes(protosweep.sweep(spec).table) == ["not distinguishable", "better"]


@pytest.mark.parametrize(
    ("target", "file"),
    [
        ("os.environ['PROTOSWEEP_EXAMPLES']", {}),
        ("os.environ['PROTOSWEEP_OUT'] + f'/p{sys.argv[2]}.csv'", {"file": "{out}/p{seed}.csv"}),
        ("f'at-{os.getpid()}.csv'", {"file": "at-*.csv"}),
    ],
)
def test_a_script_hands_over_clusters(target, file):
    table = protosweep.sweep(script_spec(target, examples=NAMES | file | {"cluster": "who"})).table
    assert "200 examples in 20 clusters" in table.verdicts()[1] and table.rows[1].test.examples.freedom == 19


def test_f1_roc_auc_and_a_measure_of_ones_own_are_resampled():
    support.write("mine.py", "def recall(labels, predictions):\n    return predictions[labels == 1].mean()\n")
    measures = {"test/f1": "f1", "test/auc": "roc_auc", "test/recall": "mine:recall"}
    examples = {"file": "preds.csv", "score": "p", "metrics": measures, **NAMES}
    table = protosweep.sweep(script_spec(read=["f1", "auc", "recall"], examples=examples)).table
    assert outcomes(table)[:4] == ["not distinguishable", "better"] * 2
    assert all(0.01**2 < variance < 0.06**2 for variance in variances(table))


def test_a_bare_count_settles_only_large_differences():
    table = protosweep.sweep(function_spec("columns = None", examples=200)).table
    base, arm = (row.summary.mean for row in table.rows[:2])
    assert variances(table)[0] == pytest.approx((base * (100 - base) + arm * (100 - arm)) / 200)
    assert outcomes(table) == ["not distinguishable", "better"]


@pytest.mark.parametrize(
    ("metric", "values", "scale"),
    [("acc", [0.85, 0.87], 1), ("error", [0.85, 0.87], 100), ("error", [0.1234, 0.1311], 1), ("acc", [85, 87], 100)],
)
def test_a_small_error_rate_is_read_as_a_percentage_where_it_may_be_one(metric, values, scale):
    rows = [f"{name},{seed},{value}" for name in "ab" for seed, value in enumerate(values)]
    table = protosweep.sigma(support.write("r.csv", "\n".join([f"method,seed,{metric}", *rows])), "a", examples=10_000)
    assert table.rows[0].cell.count.scale == scale


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("columns['id'][0] = columns['id'][1]", "is there twice"),
        ("columns['id'][0] = ''", "an example has no id"),
        ("right[0] = float('nan')", "'nan' in the column 'test/acc' of 'n.*' is not a finite number"),
        ("columns['test/acc'] = [one / 100 for one in right]", "test/acc is not the mean of its column: that is 0.79"),
        ("columns['acc'] = columns.pop('test/acc')", "no column that is named like a metric: test/acc"),
        ("columns['id'] = [f'{params} {one}' for one in columns['id']]", "test examples have other ids"),
        ("columns['cluster'] = [row['who'] % (3 + int(params['skill'])) for row in rows]", "have other clusters"),
        ("columns['cluster'] = [1] * len(rows)", "at least two examples, or clusters"),
    ],
)
def test_faulty_examples_stop_the_sweep_and_lose_no_run(change, message, store):
    with pytest.raises(InputError, match=message):
        protosweep.sweep(function_spec(change))
    finished = len(store.run_ids())
    assert 0 < finished < 9 and protosweep.sweep(function_spec(change, examples=False)).trained == 9 - finished


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ({"file": "other.csv"}, "wrote no other.csv"),
        ({"file": "/tmp/preds.csv"}, "would share a file"),
        ({"file": "preds.csv", **NAMES, "cluster": "site"}, "'site' is missing"),
        ({"file": "preds.csv", **NAMES, "metrics": {"test/f1": "macro_f1"}}, "test/f1 is not the macro_f1 of its rows"),
        ({"file": "preds.csv", **NAMES, "metrics": {"test/f2": "f1"}}, "did you mean 'test/f1'"),
        ({"file": "preds.csv", "metrics": {"test/f1": "absent:f"}}, "absent"),
        ({"metrics": {"test/f1": "macrof1"}}, "did you mean 'macro_f1'"),
        (200, "test/f1 is not known as one"),
    ],
)
def test_a_wrong_section_is_refused_by_the_first_run(examples, message, store):
    with pytest.raises(InputError, match=message):
        protosweep.sweep(script_spec(read=["f1"], examples=examples))
    assert len(store.run_ids()) <= 1


def test_ids_that_change_with_the_seed_narrow_the_verdict():
    table = protosweep.sweep(function_spec("columns['id'] = [f'{seed} {one}' for one in columns['id']]")).table
    assert "(seed noise only)" in table.verdicts()[1] and any("change with the seed" in note for note in table.notes)


def searching(change=""):
    spec = function_spec(change, space={"skill": [1.5, 2.0]}, confirm={"seeds": 3, "baseline": {"skill": 1.0}})
    return {key: value for key, value in spec.items() if key != "compare"} | {"search": {"metric": "val/acc"}}


def test_a_search_shows_a_fault_at_once_and_no_test_figure(store):
    with pytest.raises(InputError, match=r"test/acc is not the mean of its column$"):
        protosweep.sweep(searching("accuracy += 3"))
    assert len(store.run_ids()) == 1


def test_a_bundle_has_only_the_tested_runs_examples_and_gives_the_same_verdicts(empty_mirror):
    result = protosweep.sweep(searching("columns['text'] = ['the data itself'] * len(rows)"))
    with zipfile.ZipFile(protosweep.export("m")) as bundle:
        tables = {Path(name).stem: bundle.read(name) for name in bundle.namelist() if name.startswith("examples/")
                  and name.endswith(".csv")}  # fmt: skip
    assert tables.keys() == {run["id"] for run in result.runs if run["phase"] == "confirm"}
    assert all(table.startswith(b"id,test/acc\n") for table in tables.values())
    Path("theirs").mkdir()
    Path("theirs/mlflow.db").write_bytes(empty_mirror.read_bytes())
    assert protosweep.import_bundle("m.zip", home="theirs").table.verdicts() == result.table.verdicts()
    assert result.table.verdicts()[0].startswith("These settings of m:train (tuned) are better than those of")


def test_seeds_are_not_added_where_only_more_examples_could_help():
    result = protosweep.sweep(function_spec(compare=ARMS | {"seeds": "auto", "margin": 1}))
    assert result.finished and result.trained == 18
    assert "More seeds cannot settle this: these 200 examples resolve about ±" in result.table.verdicts()[0]
    assert "seeds: auto" not in result.report.with_name("report.md").read_text().partition("##")[0]


def test_a_function_that_hands_over_examples_can_be_called_by_hand():
    protosweep.examples({"id": np.arange(3), "test/acc": [1, 0, 1]})
    with pytest.raises(InputError, match="id has 3, test/acc has 2"):
        protosweep.examples({"id": np.arange(3), "test/acc": [1, 0]})


@pytest.fixture
def results():
    """A results file, and the rows of its examples."""
    generator = np.random.default_rng(0)
    labels, rows, lines = generator.choice(["cat", "dog", "NA"], 90), [], ["Method,Seed,Acc,F1"]
    for method, share in [("base", 0.6), ("new", 0.9)]:
        usual = generator.random(90) < share
        for seed in range(3):
            guesses = np.where(usual ^ (generator.random(90) < 0.02), labels, "cat")
            f1 = metrics.f1_score(labels, guesses, average="macro")
            lines.append(f"{method},{seed},{np.mean(guesses == labels):.3f},{100 * f1:.2f}")
            for place in generator.permutation(90):
                right = float(guesses[place] == labels[place])
                rows.append([method, seed, f"{place:03d}", right, labels[place], guesses[place]])
    support.write("r.csv", "\n".join(lines))
    return pandas.DataFrame(rows, columns=["method", "seed", "id", "acc", "label", "prediction"])


def test_sigma_takes_examples_as_columns_and_as_people_save_them(results):
    expected = protosweep.sigma("r.csv", "base", examples=results, measures={"F1": "macro_f1"}).verdicts()
    assert all("and 90 examples" in verdict for verdict in expected)
    results.to_excel("e.xlsx", index=False)
    results.rename(columns=str.title).to_csv("e.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    text = results.to_csv(index=False, quoting=csv.QUOTE_ALL).splitlines()
    support.write("joined.csv", "\n".join(["My examples", "", *text[:100], ",,,,,", "", text[0], *text[100:], ""]))
    for name in ("e.xlsx", "e.csv", "joined.csv"):
        assert protosweep.sigma("r.csv", "base", examples=name, measures={"f1": "macro_f1"}).verdicts() == expected
    printed = support.cli_here(
        "sigma", "r.csv", "--baseline", "base", "--examples", "e.csv", "--measure", "f1=macro_f1"
    )
    assert expected[1] in printed.stdout


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[rows.seed != 2], "no examples for 'base' with seed 2"),
        (lambda rows: rows.replace({"method": {"new": "New"}}), "'New' with seed 0: there is no such result"),
        (lambda rows: rows.drop(columns="seed"), "has no column 'seed'"),
        (lambda rows: rows.assign(id=rows.id + rows.method), "other ids"),
        (lambda rows: rows.assign(id=["odd", *rows.id[1:]]), "'base, seed 0' and 'new' cannot be compared"),
    ],
)
def test_sigma_refuses_examples_that_do_not_fit_the_results(results, change, message):
    with pytest.raises(InputError, match=message):
        protosweep.sigma("r.csv", "base", examples=change(results))


def test_a_compositional_method_counts_its_images_with_no_key_and_for_stored_runs_too(tiny, home):
    spec = tiny | {"compare": {"zero-shot": {"method": "clip"}, "lgpro": {}, "seeds": 2}}
    table = protosweep.sweep(spec).table
    assert len(variances(table)) == 2 and all(row.cell.spreads["0"].is_resampled for row in table.rows)
    for path in home.glob("runs/*/spreads-*"):
        path.unlink()
    assert protosweep.report("tiny").table.verdicts() == table.verdicts()
