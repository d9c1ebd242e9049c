"""Results from files and libraries, the point of a curve that counts, and what a search may never see."""

import itertools
import json
from pathlib import Path

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import protosweep
from protosweep import InputError, WorkError
from protosweep.store.sealed_text import TOKEN, Masker
from tests import support
from tests.support import trainers

pytestmark = pytest.mark.usefixtures("in_a_project", "in_process")


def script(source, read, arguments="{seed}", **keys):
    support.write("train.py", source)
    return {"name": "s", "command": f"python train.py {arguments}", "read": read} | keys


def writing(files, **source):
    code = "import os\n" + "".join(
        f"os.makedirs(os.path.dirname({name!r}) or '.', exist_ok=True); open({name!r}, 'a').write({text!r})\n"
        for name, text in files.items()
    )
    return script(code, {"val/acc": {"file": next(iter(files)), "key": "acc"} | source})


ROWS = [{"step": 10, "acc": 0.5}, {"step": 15, "loss": 3}, {"step": 20, "acc": "0.9"}, {"step": 30, "acc": 0.7}]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.jsonl", "\n".join(map(json.dumps, ROWS))),
        ("log.json", "\ufeff" + json.dumps(ROWS, indent=2)),
        ("out/state.json", json.dumps({"best": 0.9, "log_history": ROWS})),
        ("history.json", json.dumps({"step": [10, 20, 30], "acc": [0.5, 0.9, 0.7]})),
        ("metrics.csv", "epoch,loss,step,acc\n0,,10,0.5\n0,3,15,\n1,,20,0.9\n2,,30,0.7\n"),
        ("metrics.csv", "  Step;   Acc\r\n10; 0,5\r\n20; 0,9\r\n30; 0,7\r\n"),
    ],
)
def test_a_file_gives_its_curve_on_the_scripts_own_steps(name, text):
    record = protosweep.run(writing({name: text}))
    assert [row["val/acc"] for row in record.history] == [0.5, 0.9, 0.7] and record.metrics == {"val/acc": 0.7}
    assert [row["val/acc"] for row in record.steps] == [10, 20, 30]
    best = protosweep.run(writing({name: text}, keep="best"))
    assert (best.metrics, best.origin) == ({"val/acc": 0.9}, record.id)


def test_the_steps_reach_mlflow(mirrored):
    protosweep.sweep(writing({"log.json": json.dumps(ROWS)}), "search.seeds=1")
    protosweep.sync()
    client, runs = support.mlflow_runs(mirrored.home, "s")
    (seed,) = [run for run in runs if run.data.tags["kind"] == "seed"]
    assert [point.step for point in client.get_metric_history(seed.info.run_id, "epoch/val/acc")] == [10, 20, 30]


def test_the_rows_that_the_project_had_in_that_file_do_not_count():
    support.write("log.jsonl", '{"acc": 0.99}\n')
    assert protosweep.run(writing({"log.jsonl": '{"acc": 0.5}\n'}, keep="best")).metrics == {"val/acc": 0.5}


LONG = '{"mode": "val", "acc": 0.5}\n{"mode": "test", "acc": 0.9}\n'


@pytest.mark.parametrize(
    ("files", "source", "message"),
    [
        ({"a.json": '{"accc": 1}'}, {}, "unknown key 'acc': did you mean 'accc'"),
        ({"a.json": '{"acc": 1'}, {}, "a.json is not JSON"),
        ({"a.json": '{"acc": "high"}'}, {}, "is not a number"),
        ({"a.json": '{"acc": 1}'}, {"file": "b.json"}, "wrote no file b.json"),
        ({"a.json": LONG}, {}, "has rows for test, val. Choose them, as in 'where: {mode: val}'"),
        ({"a.json": '{"test": [{"acc": 1}]}'}, {}, "from the test rows"),
        ({"1/a.json": '{"acc": 1}', "2/a.json": '{"acc": 2}'}, {"file": "*/a.json"}, "other values in each"),
    ],
)
def test_a_file_that_does_not_give_one_answer_fails_the_run(files, source, message):
    with pytest.raises(WorkError, match=message):
        protosweep.run(writing(files, **source))


def test_a_mended_entry_reads_the_failed_run_without_training_it_again():
    with pytest.raises(WorkError):
        protosweep.run(writing({"a.json": LONG}))
    record = protosweep.run(writing({"a.json": LONG}, where={"mode": "val"}))
    assert record.metrics == {"val/acc": 0.5} and record.origin


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ({"val/acc": {"file": "a.json", "key": "predict_accuracy"}}, "would be read from 'predict_accuracy'"),
        ({"val/acc": {"file": "test_results.json", "key": "eval_acc"}}, "would be read from 'test_results.json'"),
        ({"val/acc": {"tensorboard": "Acc/test"}}, "the test split is sealed"),
        ({"val/acc": {"wandb": "eval/test_acc"}}, "the test split is sealed"),
        ({"test/acc": {"wandb": "test_acc", "keep": "best"}}, "would select an epoch"),
        ({"val/gloss": {"wandb": "x", "keep": "best"}}, r"add 'maximize: \[val/gloss\]'"),
        ({"val/acc": {"file": "a.json"}}, "read.val/acc: 'file' needs the 'key'"),
        ({"val/acc": {"tensorbord": "x"}}, "did you mean 'tensorboard'"),
        ({"val/acc": {"file": "/tmp/a.json", "key": "acc"}}, "would share a file"),
    ],
)
def test_a_bad_entry_is_refused_before_any_run(read, message):
    with pytest.raises(InputError, match=message):
        protosweep.run(script("", read))


EVENTS = """
from tensorboardX import SummaryWriter
for folder, values in [("train", [0.1, 0.2]), ("validation", [0.3, 0.4])]:
    with SummaryWriter(f"logs/{folder}") as writer:
        writer.add_text("about", "no number")
        for step, value in enumerate(values, 5):
            writer.add_scalar("acc", value, step)
"""


def test_a_tag_that_several_folders_have_must_name_its_folder():
    with pytest.raises(WorkError, match="Choose from train/acc, validation/acc"):
        protosweep.run(script(EVENTS, {"val/acc": {"tensorboard": "acc"}}))
    record = protosweep.run(script(EVENTS, {"val/acc": {"tensorboard": "validation/acc"}}))
    assert (record.metrics, record.steps) == ({"val/acc": 0.4}, [{"val/acc": 5}, {"val/acc": 6}])


def test_an_interrupted_run_has_one_curve_though_each_attempt_wrote_a_file(store):
    source = """
    import os, time
    is_first = not os.path.exists("log-1.jsonl")
    with open("log-1.jsonl" if is_first else "log-2.jsonl", "w") as file:
        for step, acc in [(1, 0.1), (2, 0.99)] if is_first else [(2, 0.2), (3, 0.3)]:
            print('{"step": %d, "acc": %f}' % (step, acc), file=file)
    open(os.environ["PROTOSWEEP_OUT"] + "/written", "w")
    time.sleep(600 * is_first)
    """
    spec = script(source, {"val/acc": {"file": "log-*.jsonl", "key": "acc", "keep": "best"}})
    support.stop_when(spec, store, lambda: any(store.home.glob("runs/*/out/written")))
    record = protosweep.run(spec)
    assert [row["val/acc"] for row in record.history] == [0.1, 0.2, 0.3] and record.metrics == {"val/acc": 0.3}


def test_wandbs_config_has_no_setting_that_the_command_passes_under_another_name():
    source = "import os\nprint(open(os.environ['WANDB_SWEEP_PARAM_PATH']).read())\nprint('val_acc=1')"
    arguments = "--head-lr {lr} --weight-decay={weight_decay} --seed 42"
    spec = script(source, {"val/acc": r"val_acc=(\S+)"}, arguments, params={"lr": 1, "weight_decay": 2})
    assert "".join(protosweep.logs(protosweep.run(spec).id)).startswith("weight_decay:\n  value: 2\n\n")


@pytest.mark.parametrize(("keep", "chosen"), [("best", 1.0), ("last", 0.1)])
def test_a_choice_that_depends_on_the_checkpoint_stops_and_asks(keep, chosen, store):
    source = """
    import sys
    curve = [3, 2.5, 2.2] if sys.argv[1] == "0.1" else [2, 1, 2.6]
    print(*(f"val_loss={loss + int(sys.argv[2]) / 1e4}" for loss in curve), f"test_loss={min(curve) + 1}", sep="\\n")
    """
    read = {"val/loss": r"val_loss=(\S+)", "test/loss": r"test_loss=(\S+)"}
    searched = {"space": {"lr": [0.1, 1.0]}, "search": {"sampler": "grid", "seeds": 1}}
    support.write_spec(script(source, read, "{lr} {seed}", confirm={"seeds": 2, "baseline": {"lr": 1.0}}, **searched))
    with pytest.raises(InputError, match="'keep: best' or 'keep: last'"):
        protosweep.sweep("spec.yaml")
    assert len(store.run_ids()) == 2
    result = protosweep.sweep("spec.yaml", f"read.val/loss.keep={keep}")
    assert result.winner == {"lr": chosen} and result.trained <= 4 and result.finished


def test_what_lost_a_race_by_its_last_epoch_is_raced_again_by_its_best():
    source = """
    import sys
    x, seed = map(float, sys.argv[1:])
    print(f"val_acc={x} val_acc={(x if x < 9 else -9) + seed / 99}")
    """
    spec = script(
        source, {"val/acc": r"val_acc=(\S+)"}, "{x} {seed}", space={"x": [1, 2, 3, 9]}, search={"sampler": "grid"}
    )
    with pytest.raises(InputError, match="x=9 has the better best epoch"):
        protosweep.sweep(spec)
    result = protosweep.sweep(spec, "read.val/acc.keep=best")
    assert (result.winner, result.trained) == ({"x": 9}, 2)


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("loss=0.4 test_loss=0.77", {"val/loss": r"loss=(\S+)"}),
        ("Test set: loss: 2, Accuracy: 0.77", {"val/acc": r"Accuracy: (\S+)"}),
        ("acc=0.77", {"val/acc": r"acc=(\S+)", "test/acc": r"cc=0(\S+)"}),
    ],
)
def test_a_validation_pattern_that_matches_a_test_figure_is_refused(line, read):
    with pytest.raises(WorkError, match="make it stricter") as refusal:
        protosweep.run(script(f"print({line!r})", read))
    assert "77" not in str(refusal.value).partition("failed")[2]


@pytest.mark.parametrize(
    ("source", "read", "expected"),
    [
        (trainers.QUOTED_NUMBERS, {"eval/loss": r"'eval_loss': (\S+)"}, [0.4]),
        (trainers.RUBBED_OUT_BAR, {"val/loss": r"val_loss: (\S+)", "train/loss": r"- loss: (\S+)"}, [0.4, 0.5]),
    ],
    ids=["quoted numbers", "a rubbed-out bar"],
)
def test_the_lines_of_trainers_are_read(source, read, expected):
    assert protosweep.run(script(source, read, "--seed {seed}")).metrics == dict(zip(read, expected, strict=True))


def test_a_loss_is_minimised_whatever_it_is_made_of():
    source, read = "import sys\nprint('dice', sys.argv[1])", {"val/loss_dice": r"dice (\S+)"}
    spec = script(source, read, "{lr} {seed}", space={"lr": [0.1, 0.01]}, search={"seeds": 1})
    assert protosweep.sweep(spec).winner == {"lr": 0.01}
    rows = ["base,0,0.31", "base,1,0.33", "base,2,0.30", "ours,0,0.21", "ours,1,0.22", "ours,2,0.21"]
    support.write("results.csv", "\n".join(["method,seed,val/loss_dice", *rows]))
    assert protosweep.sigma("results.csv", "base").rows[1].outcome == "better"


def test_an_unknown_direction_gets_no_search_and_no_verdict_until_it_is_given(store):
    source = "import sys\nprint(f'val_gloss={float(sys.argv[1]) + int(sys.argv[2]) ** 2 * float(sys.argv[1]) / 999}')"
    spec = script(source, {"val/gloss": r"gloss=(\S+)"}, "{x} {seed}")
    with pytest.raises(InputError, match=r"add 'maximize: \[val/gloss\]' or 'minimize"):
        protosweep.sweep(spec | {"space": {"x": [1, 2]}})
    assert not store.run_ids()
    compared = spec | {"compare": {"one": {"x": 1}, "two": {"x": 2}}}
    table = protosweep.sweep(compared).table
    assert table.rows[1].outcome == "withheld" and "with no verdict" in table.verdicts()[0]
    support.as_if_of_format_1(store.home, "s")
    as_in_format_1 = protosweep.report("s").table
    assert as_in_format_1.rows[1].outcome == "better" and "higher for val/gloss" in " ".join(as_in_format_1.notes)
    assert protosweep.sweep(compared, "minimize=[val/gloss]").table.rows[1].outcome == "worse"
    assert protosweep.sweep(compared, "maximize=[val/gloss]").table.rows[1].outcome == "better"
    assert protosweep.status("s")["sweeps"][0]["metric"] == "val/gloss"


@pytest.mark.parametrize(
    ("lines", "shown"),
    [
        (["epoch 3 val_acc=0.91 test_acc=0.8123 train loss 2"], ["3", "0.91", "2"]),
        (["Test results:", "  accuracy 0.7 of 100", "Epoch 4 loss 0.3"], ["4", "0.3"]),
        (["4/4 - accuracy: 0.812 - lr: 0.001", "final 81.2%"], ["4", "4", "0.001"]),
        (["saved /runs/test_a/1.pt after 5 epochs"], ["5"]),
    ],
)
def test_only_test_figures_are_masked(lines, shown):
    text = "\n".join(map(Masker(values=[0.8123]), lines))
    assert [token["number"] for token in TOKEN.finditer(text) if token["number"]] == shown


TEST_NAMES = st.builds(
    lambda words, separator, case: case(separator.join(words)),
    st.tuples(st.sampled_from(["test", "testing", "predict"]), st.sampled_from(["acc", "loss", "top1"])).flatmap(
        st.permutations
    )
    | st.just(["eval", "test", "acc"]),
    st.sampled_from(["_", "/", "-", "."]),
    st.sampled_from([str.lower, str.upper, str.title]),
)
LEAKY = """
import json, os, sys
name, form, ending = %r, %r, %r
print("val_acc=" + sys.argv[1])
print(form.format(name, 0.731942))
with open(os.environ["PROTOSWEEP_METRICS"], "a") as file:
    print(json.dumps({"val/score": 1, name: 0.731942, "unnamed": 0.731942}), file=file)
if sys.argv[1] == "2":
    exec(ending)
"""
FORMS = [
    "{}={}",
    "{}: {:.4f}",
    "{{'{}': '{}'}}",
    "│ {} │ {:.6f} │",
    "{} results\n  value {}",
    "\x1b[1m{}\x1b[0m {:.2%}",
]


@settings(max_examples=10)
@given(TEST_NAMES, st.sampled_from(FORMS), st.sampled_from(["", "raise ValueError(form.format(name, 0.731942))"]))
def test_no_figure_under_a_test_name_reaches_a_search_its_logs_its_files_or_mlflow(mirrored, name, form, ending):
    read = {"val/acc": r"val_acc=(\S+)", "val/score": {}}
    spec = script(LEAKY % (name, form, ending), read, "{x} {seed}", space={"x": [1, 2]}, search={"seeds": 1})
    result = protosweep.sweep(spec, restart=True)
    protosweep.sync()
    seen = [result.runs, protosweep.status(), result.report.with_name("runs.csv").read_text()]
    for run in result.runs:
        seen += [protosweep.show(run["id"]), "".join(protosweep.logs(run["id"]))]
    _, runs = support.mlflow_runs(mirrored.home, "s")
    seen += [(run.data.metrics, run.data.tags, run.data.params) for run in runs]
    assert "val_acc=1" in repr(seen) and len(runs) >= 4
    assert not [text for text in ("0.7319", "73.19") if text in repr(seen)]


def test_a_functions_figures_are_sealed_too_unless_their_split_is_known():
    source = """
    def train(params, seed):
        if seed == 1:
            raise ValueError(f"test_acc={731942 / 1e6}")
        yield {"val/score": 1, "accuracy": 731942 / 1e6, "predict_accuracy": 731942 / 1e6}
    """
    support.write("m.py", source)
    result = protosweep.sweep({"name": "m", "method": "m:train"})
    assert "0.7319" not in repr([result.runs, protosweep.show(result.runs[0]["id"])])
    assert result.runs[0]["metrics"] == {"val/score": 1} and "test_acc=[sealed]" in result.runs[1]["error"]


def test_a_tested_runs_log_is_shown_whole():
    spec = script("print('val_acc=1 test_acc=0.5')", {"val/acc": r"val_acc=(\S+)"}, confirm={"seeds": 1})
    logs = ["".join(protosweep.logs(run["id"])) for run in protosweep.sweep(spec).runs[-2:]]
    assert logs == ["val_acc=1 test_acc=[sealed]\n", "val_acc=1 test_acc=0.5\n"]


def test_a_stopped_run_of_another_tool_is_not_taken_for_finished():
    lines = ["run,operation,started,time,status,label,model,seed,step,val_acc"]  # as `guild compare --csv` writes it
    for number, (model, seed) in enumerate(itertools.product(["base", "wide"], range(3))):
        status, step = ("terminated", 2) if number == 5 else ("completed", 30)
        when = f"2025-05-04 1{number}:00:00,0:0{number}:30"
        lines.append(f"f0{number}c,train,{when},{status},model={model} seed={seed},{model},{seed},{step},0.7{number}")
    support.write("compare.csv", "\n".join(lines))
    table = protosweep.sigma("compare.csv", "base", method_key="model")
    assert [(row.cell.metric, row.summary is None) for row in table.rows] == [("val_acc", False), ("val_acc", True)]
    support.write("odd.csv", Path("compare.csv").read_text().replace("completed", "4"))
    with pytest.raises(InputError, match="is known to mean finished: 4, terminated"):
        protosweep.sigma("odd.csv", "base", method_key="model")


@pytest.mark.parametrize("keys", [("params_model", "params_seed"), ("model", "seed")])
def test_only_the_results_of_optunas_export_are_compared(keys):
    study = optuna.create_study()
    for model, seed in itertools.product(["base", "wide"], range(4)):
        study.enqueue_trial({"model": model, "seed": seed})
        trial = study.ask()
        gain = trial.suggest_categorical("model", ["base", "wide"]) == "wide"
        study.tell(trial, 0.5 - gain / 10 + trial.suggest_int("seed", 0, 3) * (1 + gain) / 1000)
    study.trials_dataframe().to_csv("trials.csv", index=False)
    table = protosweep.sigma("trials.csv", "base", method_key=keys[0], seed_key=keys[1], minimize=["value"])
    assert [(row.cell.metric, row.outcome) for row in table.rows] == [("value", None), ("value", "better")]
