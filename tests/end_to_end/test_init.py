"""Drafts: from a brief run of a script, and from a W&B sweep file."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import protosweep
from protosweep import InputError
from protosweep.drafts.wandb_space import domain_of
from protosweep.spec import load_spec
from tests import support
from tests.support import trainers

pytestmark = pytest.mark.usefixtures("in_a_project", "in_process")

ARGPARSE = """
import argparse, os
parser = argparse.ArgumentParser()
parser.add_argument("-l", "--learning-rate", type=float, default=20)
parser.add_argument("--epochs", type=int, default=10**9)
parser.add_argument("--random-seed", type=int, default=0)
args = parser.parse_args()
os.makedirs("checkpoints")
for epoch in range(args.epochs):
    print(f"epoch {epoch} valid loss: {3 - epoch:5.2f} val_acc={args.learning_rate + args.random_seed:.3f}%")
open("checkpoints/best.pt", "w")
print("Test Acc: 2")
"""
TYRO = """
import dataclasses, tyro
Optim = dataclasses.make_dataclass("Optim", [("learning_rate", float, 0.1)], frozen=True)
args = tyro.cli(dataclasses.make_dataclass("Args", [("optim", Optim, Optim()), ("seed", int, 0)]))
print(f"val_acc={args.optim.learning_rate + args.seed}")
"""
JSONARGPARSE = """
import jsonargparse
parser, fit = jsonargparse.ArgumentParser(), jsonargparse.ArgumentParser()
fit.add_argument("--config", action="config")
fit.add_argument("--model.lr", type=float, default=0.1)
fit.add_argument("--seed", type=int, default=0)
parser.add_subcommands().add_subcommand("fit", fit)
args = parser.parse_args().fit
print(f"val_acc={args.model.lr + args.seed}")
"""


def drafted(*arguments, **options):
    return yaml.safe_load(protosweep.init(*arguments, **options).read_text())


def test_the_template_is_a_valid_spec_and_is_never_written_over_a_file():
    assert load_spec(protosweep.init()).command.startswith("python train.py")
    with pytest.raises(InputError, match="exists: name another file"):
        protosweep.init()


def test_a_draft_has_what_a_brief_run_showed_and_runs_as_it_is(home):
    draft = drafted(support.write("fit.py", ARGPARSE), yes=True)
    assert sorted(path.name for path in Path().iterdir()) == ["fit.py", "spec.yaml"] and not home.exists()
    assert draft["command"] == "python fit.py --learning-rate {learning_rate} --random-seed {seed}"
    assert draft["space"] == {"learning_rate": {"low": 2, "high": 200, "log": True}}
    assert draft["search"]["metric"] == "val/acc" and "keep" not in draft["read"]["val/acc"]
    support.write("fit.py", ARGPARSE.replace("10**9", "2"))
    metrics = protosweep.run("spec.yaml", arm="baseline", seed=1, test=True).metrics
    assert metrics == {"val/loss": 2, "val/acc": 21, "test/acc": 2}


def test_a_script_that_loads_its_own_best_checkpoint_is_taken_to_test_it():
    source = """
    import argparse, os
    parser = argparse.ArgumentParser()
    parser.add_argument("--output_dir", required=True)
    folder = parser.parse_args().output_dir
    os.makedirs(folder)
    with open(f"{folder}/best.pt", "w") as file:
        file.write("weights")
    print("val_loss=1")
    open(f"{folder}/best.pt").read()
    """
    assert drafted(support.write("fit.py", source), yes=True)["read"]["val/loss"]["keep"] == "best"
    assert protosweep.run("spec.yaml").metrics == {"val/loss": 1}


def test_nothing_is_run_without_consent(tmp_path):
    support.write("fit.py", f"open('{tmp_path}/trained', 'w')")
    printed = support.cli("init", "fit.py", input="")
    assert "--yes" in printed.stderr and load_spec("spec.yaml").read == {}
    asked = []
    protosweep.init("fit.py", "--fast", out="other.yaml", yes=asked.append)
    assert asked == ["python fit.py --fast"] and not (tmp_path / "trained").exists()


def test_a_long_run_is_stopped_and_what_it_gave_so_far_is_drafted():
    support.write("fit.py", "import time\nprint('val_acc=0.5')\ntime.sleep(600)")
    draft = drafted("fit.py", yes=True, seconds=2)
    assert list(draft["read"]) == ["val/acc"] and "was stopped after 2 s" in Path("spec.yaml").read_text()


def test_a_script_that_cannot_start_gives_its_error_and_no_draft():
    with pytest.raises(InputError, match=r"No module named 'absent'.*Activate"):
        protosweep.init(support.write("fit.py", "import absent"), yes=True)
    assert not Path("spec.yaml").exists()


def test_a_scripts_own_arguments_and_its_files():
    source = """
    import click, csv

    @click.command()
    @click.option("--data", required=True)
    @click.option("--lr", default=0.1)
    @click.option("--seed", default=0)
    def main(data, lr, seed):
        with open(f"log-{seed}.csv", "w") as file:
            csv.writer(file).writerows([["epoch", "split", "acc"], [1, "train", 9], [1, "val", lr], [1, "test", 7]])

    main()
    """
    draft = drafted(support.write("fit.py", source), "--data", "x", "--lr=0.5", yes=True)
    assert draft["command"] == "python fit.py --data x --lr {lr} --seed {seed}"
    assert protosweep.run("spec.yaml", arm="baseline", seed=5, test=True).metrics == {"val/acc": 0.5, "test/acc": 7}


def test_a_line_that_is_not_certain_is_a_comment_and_the_whole_curve_is_taken(capsys):
    source = """
    with open("summary.csv", "w") as file:
        file.write("epoch,eval_top1\\n0,50\\n1,51\\n")
    print("eval_top1=51 val_acc_step=92 eval_delay=0, Generating test split: 200")
    print("Test: [1/1]  Acc@1:  92.000 ( 51.000)")
    """
    assert drafted(support.write("fit.py", source), yes=True)["read"] == {
        "val/top1": {"file": "summary.csv", "key": "eval_top1"}
    }
    assert "not certain what this line holds: Test: [1/1] Acc@1: 92.000" in Path("spec.yaml").read_text()
    assert "Read val/top1 = 51: the last of 2 points, step 1, from summary.csv, row 2" in capsys.readouterr().err


def test_a_name_that_the_test_split_shares_is_not_drafted():
    source = "for acc, epoch in [(0.25, 1), (0.25, 2), (0.75, 2)]:\n    print({'eval_acc': str(acc), 'epoch': epoch})"
    assert not drafted(support.write("fit.py", source), yes=True)["read"]
    assert "step 2 has different values (0.25, 0.75)" in Path("spec.yaml").read_text()


def test_the_baseline_is_what_the_brief_run_used_under_any_spelling():
    source = """
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--lr", "--learning-rate", type=float, default=0.1)
    print(f"{{'val_acc': np.float64({parser.parse_args().lr})}}")
    """
    draft = drafted(support.write("fit.py", source), "--lr", "0.001", yes=True)
    assert draft["command"] == "python fit.py --learning-rate {learning_rate}"
    assert protosweep.run("spec.yaml", arm="baseline").metrics == {"val/acc": 0.001}


@pytest.mark.parametrize(
    ("source", "arguments", "command"),
    [
        (TYRO, ["--optim.learning-rate", "0.05"], "--optim.learning_rate {optim.learning_rate} --seed {seed}"),
        (JSONARGPARSE, ["fit", "--config", "c.yaml"], "fit --config {config} --model.lr {model.lr} --seed {seed}"),
    ],
    ids=["tyro", "jsonargparse"],
)
def test_nested_options_are_seen(source, arguments, command):
    support.write("c.yaml", "model: {lr: 0.05}")
    draft = drafted(support.write("fit.py", source), *arguments, yes=True)
    assert draft["command"] == f"python fit.py {command}"
    assert protosweep.run("spec.yaml", arm="baseline", seed=2).metrics == {"val/acc": 2.05}


def test_a_draft_for_a_hydra_script():
    draft = drafted(support.REPOSITORY / "examples/hydra/train.py", yes=True)
    assert draft["command"].endswith("train.py optim.lr={optim.lr} seed={seed}")
    assert list(draft["read"]) == ["val/error", "test/error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "kind", "keep", "steps"),
    [
        ("huggingface/train.py", "file", None, [12, 24, 36]),
        ("keras/train.py", "pattern", None, []),
        ("lightning/train.py", "tensorboard", None, [7, 15, 23]),
        ("tensorboard/train.py", "tensorboard", None, [4, 8, 12, 16, 20]),
        ("wandb_sweep/sweep.yaml", "wandb", "last", [1, 2, 3, 4, 5]),
    ],
)
def test_each_librarys_script_goes_from_init_to_a_table_with_no_edit(source, kind, keep, steps, store):
    """With few seeds, as each run takes seconds to import its library."""
    shutil.copytree((support.REPOSITORY / "examples" / source).parent, ".", dirs_exist_ok=True)
    draft = drafted(Path(source).name, out="made.yaml", yes=True)
    metric = draft["search"]["metric"]
    assert kind in draft["read"][metric] and draft["read"][metric].get("keep") == keep
    # The default sampler would try the baseline's own settings first.
    result = protosweep.sweep("made.yaml", "search.trials=1", "search.seeds=1", "search.sampler=random", "confirm=null")
    searched, baseline = store.record(result.runs[0]["id"]), protosweep.run("made.yaml", arm="baseline", test=True)
    assert (
        result.finished and result.table.rows and baseline.test_metrics.keys() == searched.test_metrics.keys() != set()
    )
    assert baseline.test_metrics != searched.test_metrics, "the setting reached the script"
    assert [row[metric] for row in searched.steps] == steps
    after_training = "".join(protosweep.logs(searched.id)).rpartition("val_loss")[2]
    assert not [value for value in searched.test_metrics.values() if f"{value:.4f}" in after_training]


def sweep_file(parameters, script="import sys\nprint(sys.argv[1:])\nprint('val_loss: 1')", **keys):
    support.write("fit.py", script)
    content = {"program": "fit.py", "method": "bayes", "metric": {"name": "val_loss"}, "parameters": parameters}
    return support.write_spec(content | keys, "sweep.yaml")


def first_line(**options):
    return "".join(protosweep.logs(protosweep.run("spec.yaml", **options).id)).splitlines()[0]


@pytest.mark.parametrize(
    ("parameter", "domain"),
    [
        ({"min": 1, "max": 4}, {"low": 1, "high": 4, "type": "int"}),
        ({"min": 1, "max": 4.0}, {"low": 1, "high": 4}),
        ({"distribution": "log_uniform_values", "min": 1e-5, "max": 0.1}, {"low": 1e-5, "high": 0.1, "log": True}),
        ({"distribution": "log_uniform", "min": -4.605170185988091, "max": 0}, {"low": 0.01, "high": 1, "log": True}),
        ({"distribution": "inv_log_uniform", "min": 0, "max": 4.6051701859}, {"low": 0.01, "high": 1, "log": True}),
        ({"distribution": "q_uniform", "min": 10, "max": 100, "q": 16}, {"low": 16, "high": 96, "step": 16}),
        ({"distribution": "q_log_uniform_values", "min": 30, "max": 64, "q": 8}, [32, 40, 48, 56, 64]),
    ],
)
def test_a_parameter_keeps_the_values_that_wandb_gives_it(parameter, domain):
    assert domain_of(parameter)[0] == domain


@pytest.mark.parametrize(
    "macro", ["args", "args_no_equals", "args_no_hyphens", "args_no_boolean_flags", "args_append_hydra", "args_json"]
)
@pytest.mark.slow
def test_the_script_gets_the_arguments_that_wandbs_own_agent_builds(macro):
    from wandb.sdk.launch.sweeps.utils import create_sweep_command_args

    values = {"on": True, "off": False, "none": None, "sizes": [1, 2], "lr": 1e-5, "text": "a b", "data.name": "x"}
    parameters = {key: {"values": [value]} for key, value in values.items()}
    parameters["optim"] = {"parameters": {"name": {"values": ["adam"]}}}
    protosweep.init(sweep_file(parameters, command=["${env}", "${interpreter}", "${program}", f"${{{macro}}}"]))
    given = {key: {"value": value} for key, value in (values | {"optim": {"name": "adam"}}).items()}
    expected, found = create_sweep_command_args({"args": given})[macro], yaml.safe_load(first_line())
    assert json.loads(found[0]) == json.loads(expected[0]) if macro == "args_json" else found == expected


def test_a_sweep_files_own_keys():
    draft = drafted(sweep_file({"seed": {"value": 42}, "lr": {"values": [1, 2]}}, run_cap=7, entity="lab"))
    assert draft["search"] == {"sampler": "tpe", "seeds": [42], "trials": 7, "mode": "min", "metric": "val_loss"}
    assert "Not carried over: entity" in Path("spec.yaml").read_text()
    assert first_line(seed=5) == "['--seed=5', '--lr=1']"


def test_hyperband_becomes_its_like():
    hyperband = {"type": "hyperband", "max_iter": 16, "s": 3, "eta": 2}
    draft = drafted(sweep_file({"lr": {"values": [1, 2]}}, early_terminate=hyperband))
    assert draft["search"]["prune"] == {"first": 0.125, "keep": 0.5} and "only twice" in Path("spec.yaml").read_text()


def test_arguments_in_a_json_file():
    script = "import json, sys\nprint(json.load(open(sys.argv[1])))\nprint('val_loss: 1')"
    protosweep.init(sweep_file({"lr": {"values": [1, 2]}}, script, command=["python", "fit.py", "${args_json_file}"]))
    assert first_line() == "{'lr': 1}"


@pytest.mark.slow
def test_a_script_that_starts_wandbs_agent_itself_gets_its_settings_and_its_own_summary():
    script = """
    import wandb

    def main():
        run = wandb.init(mode="online", config={"lr": 9})
        run.define_metric("val_loss", summary="min")
        for step, factor in [(10, 3), (20, 1), (30, 2)]:
            run.log({"val_loss": factor * wandb.config.lr}, step=step)

    wandb.login()
    wandb.agent(wandb.sweep({"method": "grid"}), function=main, count=10)
    """
    protosweep.init(sweep_file({"lr": {"values": [0.5, 2]}}, script, command=["python", "${program}"]), yes=True)
    record = protosweep.run("spec.yaml")
    assert (record.metrics, [row["val_loss"] for row in record.steps]) == ({"val_loss": 0.5}, [10, 20, 30])
    assert protosweep.run("spec.yaml", "lr=2").metrics == {"val_loss": 2}


READS_A_FLAG = trainers.OPTIONS + "print(f'augment is {options.augment}\\nval_acc=0.9')"
HAS_OTHER_LOSSES = trainers.OPTIONS + "print('loss=0.6 aux_loss=6\\nloss=0.4 aux_loss=4\\ntest_loss=0.77')"
HAS_A_DOTTED_SEED = """
import sys
given = dict(word.split("=") for word in sys.argv[1:])
print(f"seeded with {given.get('data.seed', 0)}\\nval_acc=0.8")
"""
READS_WANDBS_CONFIG = """
import wandb
wandb.init(config={"lr": 0.5})
wandb.log({"val_acc": 1 - wandb.config.lr})
print(f"trained with lr {wandb.config.lr}\\nval_acc={1 - wandb.config.lr}")
"""
FLAG = {"parameters": {"augment": {"values": [True, False]}}}
DOTTED_SEED = {
    "command": ["${env}", "python", "${program}", "${args_no_hyphens}"],
    "parameters": {"lr": {"value": 0.01}, "data.seed": {"values": [1, 2]}},
}


@pytest.mark.parametrize("yes", [False, True])
@pytest.mark.parametrize(
    ("script", "keys", "said", "figure"),
    [
        pytest.param(READS_A_FLAG, FLAG, "augment is True", 0.9, id="the spelling of a boolean"),
        pytest.param(HAS_OTHER_LOSSES, {"metric": "loss"}, "", 0.4, id="a name inside other names"),
        pytest.param(trainers.BY_ITS_RATE, {"path": "configs/sweep.yaml"}, "", 0.9, id="a program at the root"),
        pytest.param(HAS_A_DOTTED_SEED, DOTTED_SEED, "seeded with 100", 0.8, id="a seed under another name"),
        pytest.param(trainers.QUOTED_NUMBERS, {"metric": "eval/loss"}, "", 0.4, id="quoted numbers"),
        pytest.param(trainers.RUBBED_OUT_BAR, {"metric": "val_loss"}, "", 0.4, id="a rubbed-out bar"),
        pytest.param(READS_WANDBS_CONFIG, {}, "trained with lr 0.01", 0.99, id="no parser", marks=pytest.mark.slow),
    ],
)
def test_sweep_files_that_are_easy_to_misread(script, keys, said, figure, yes):
    draft = drafted(trainers.write_wandb_project(script, **keys), out="made.yaml", yes=yes)
    record = protosweep.run("made.yaml", seed=100)
    assert said in "".join(protosweep.logs(record.id)) and not any("seed" in key for key in draft["space"])
    assert record.metrics[draft["search"]["metric"]] == figure


@pytest.mark.parametrize("yes", [False, True])
def test_a_sweep_file_may_tag_a_float(yes):
    path = trainers.write_wandb_project(trainers.BY_ITS_RATE, method="bayes", parameters={"lr": {"min": 7, "max": 0.1}})
    path.write_text(path.read_text().replace("7", "!!float 1e-4"))
    metric = drafted(path, out="made.yaml", yes=yes)["search"]["metric"]
    assert protosweep.run("made.yaml").metrics[metric] == 0.8901


def test_a_sweep_files_metric_is_drafted_only_from_where_it_was_found():
    events = "from tensorboardX import SummaryWriter\nwith SummaryWriter() as w:\n    w.add_scalar('rollout/reward', 3)"
    path = sweep_file({"lr": {"values": [1, 2]}}, events, metric={"name": "rollout/reward"})
    assert drafted(path, yes=True)["read"] == {"val/rollout/reward": {"tensorboard": "rollout/reward", "keep": "last"}}
    assert not drafted(sweep_file({"lr": {"values": [1, 2]}}, events), out="other.yaml", yes=True)["read"]
    assert "did not give val_loss" in Path("other.yaml").read_text()


def test_a_sweep_file_that_selects_on_the_test_split_is_refused():
    path = trainers.write_wandb_project(trainers.OPTIONS + "print('val_acc=0.8\\ntest_acc=0.7')", "test_acc")
    with pytest.raises(InputError, match="selects on test_acc, a figure of the test split"):
        protosweep.init(path, yes=True)
