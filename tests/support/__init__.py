"""Helpers that several test files use."""

import io
import itertools
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
import yaml
from PIL import Image

from protosweep.data.readers import METADATA, PAIR_FOLDER
from protosweep.errors import InputError, Interrupted
from protosweep.language.generate import Recipe, Subject, TextJob
from protosweep.runs import runner
from protosweep.spec import load_spec
from protosweep.sweeps.executor import InProcessExecutor
from protosweep.sweeps.plan import Plan
from protosweep.system.environment import usable_cores
from protosweep.system.hub import model_folder

REPOSITORY = Path(__file__).parents[2]
SIGLIP = "google/siglip-base-patch16-224"
SIGLIP2 = "google/siglip2-base-patch16-224"
OPENAI_B16 = "open_clip:ViT-B-16-quickgelu/openai"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# For tests that any small model of the kind can serve. A mirror of the hub may hold only one of each.
ANY_SIGLIP = (SIGLIP, SIGLIP2)
ANY_SMOLLM = (SMOLLM, "HuggingFaceTB/SmolLM2-360M-Instruct")
ONE_WORKER = f"resources.cpu={usable_cores()}"  # each worker takes seconds to import torch
LIGHT_OPEN_CLIP = REPOSITORY / "tests/support/light_open_clip"  # for PYTHONPATH
COMMAND = [sys.executable, "-m", "protosweep"]


def outside_file(name):
    """Real data is not ours to commit. It is read from a folder beside the checkout."""
    path = Path(os.environ.get("PROTOSWEEP_TEST_INPUTS", REPOSITORY.parent / "shared")) / name
    if not path.exists():
        pytest.skip(f"the real data file {name} is absent: set PROTOSWEEP_TEST_INPUTS")
    return path


def real_model(*names):
    """The folder of the first of these models that can be had."""
    reasons = []
    for name in names:
        try:
            return model_folder(name)
        except InputError as error:
            reasons.append(str(error))
    pytest.skip("; ".join(reasons))


def build(spec, store, *overrides, seed=0):
    plan = Plan(load_spec(spec, overrides), store)
    return plan.main.method.build(plan.main.settings, seed, plan.workspace)


def sweep_in_process(monkeypatch):
    monkeypatch.setattr("protosweep.platform.driver.RayExecutor", InProcessExecutor)
    monkeypatch.setattr("protosweep.platform.driver.MirrorProcess", lambda _sweep: mock.Mock())


def job_for(names, count=8, llm="openai:mock", per_reply=32):
    lead = "{} with" if per_reply == 1 else ""
    subjects = [
        Subject("obj", name, (f"In one short sentence, how does {name} look?",), lead.format(name)) for name in names
    ]
    return TextJob(Recipe(llm, 0.8, 0, per_reply), subjects, count)


def cli(*arguments, status=0, **options):
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=400, **options)
    assert done.returncode == status, done.stdout + done.stderr
    assert status != 2 or "Traceback" not in done.stderr
    return done


def cli_here(*arguments, status=0):
    """As `cli`, in this process, which has imported the libraries already."""
    from protosweep.cli import main

    words = ["protosweep", *map(str, arguments)]
    out, err = io.StringIO(), io.StringIO()
    with mock.patch("sys.argv", words), redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ending:
        main()
    assert ending.value.code == status, out.getvalue() + err.getvalue()
    return subprocess.CompletedProcess(words, status, out.getvalue(), err.getvalue())


def cli_json(*arguments):
    return json.loads(cli_here(*arguments, "--format", "json").stdout)


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (REPOSITORY / "docs" / page).read_text(), re.DOTALL)


def commands(page, language="sh"):
    """A page's commands, each as a list of words."""
    lines = "".join(blocks(page, language)).replace("\\\n", "").splitlines()
    return [shlex.split(os.path.expandvars(line), comments=True) for line in lines]


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def write_spec(spec, path="spec.yaml"):
    return write(path, yaml.safe_dump(spec, sort_keys=False))


def picture(path, seed=0, colour=(128, 128, 128)):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(seed).normal(colour, 25, (24, 32, 3))
    Image.fromarray(noise.clip(0, 255).astype(np.uint8)).save(path)
    return path


def class_folders(root, count=6, first_seed=0):
    for label, (name, colour) in enumerate(
        {"red_fox": (200, 60, 40), "frog": (50, 180, 60), "jay": (50, 70, 200)}.items()
    ):
        for index in range(count):
            picture(root / name / f"{index}.png", first_seed + 100 * label + index, colour)
    return root


def wait_until(condition, seconds=180):
    """A condition that is slow to check is checked less often, or it would take a core from what it waits for."""
    deadline, asked = time.monotonic() + seconds, time.monotonic()
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(min(max(9 * (time.monotonic() - asked), 0.05), 0.25))
        asked = time.monotonic()
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def empty_mirror(folder):
    """Creating MLflow's tables takes seconds, so most homes start with a copy of this."""
    from protosweep.platform.mlflow.client import MlflowClient

    MlflowClient(f"sqlite:///{folder}/mlflow.db").search_experiments()
    return folder / "mlflow.db"


def without(folder, *libraries, path=None):
    """The environment of a process that does without these libraries, each of which takes seconds to import."""
    hiding = folder / "-".join(["without", *libraries])
    for library in libraries:
        write(hiding / f"{library}.py", "raise ImportError('this test does without it')")
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(hiding), path or os.environ.get("PYTHONPATH")]))}


def mlflow_runs(uri, experiment):
    from protosweep.platform.mlflow.client import MlflowClient

    client = MlflowClient(uri if isinstance(uri, str) else f"sqlite:///{uri}/mlflow.db")
    return client, client.search_runs([client.get_experiment_by_name(experiment).experiment_id])


def mirror_content(uri, experiment):
    """All that a reader sees of each run, with its ids and times left out, and the experiment's tags."""
    client, runs = mlflow_runs(uri, experiment)
    keys = {run.info.run_id: run.data.tags["protosweep.key"] for run in runs}

    def without_ids(tags):
        found = {name: re.sub("[0-9a-f]{32}", lambda one: keys[one[0]], text) for name, text in tags.items()}
        found = {name: re.sub(r"experiments/\d+", "", text) for name, text in found.items()}
        return {name: text for name, text in found.items() if name != "protosweep.written"}

    content = {"experiment": without_ids(client.get_experiment_by_name(experiment).tags)}
    for run in runs:
        curves = {
            name: sorted((point.step, point.value) for point in client.get_metric_history(run.info.run_id, name))
            for name in run.data.metrics
            if name.startswith("epoch/")
        }
        files = [file.path for file in client.list_artifacts(run.info.run_id)]
        figures = run.data.params, run.data.metrics, curves
        content[keys[run.info.run_id]] = run.info.run_name, run.info.status, without_ids(run.data.tags), *figures, files
    return content


def as_if_of_format_1(home, name, **fields):
    """Write a comparison's manifest as the first release would have."""
    path = home / "sweeps" / name / "sweep.json"
    now = json.loads(path.read_text())
    then = {key: now[key] for key in ("spec", "identity", "folders", "headline", "banks")}
    path.write_text(json.dumps(then | {"metric": now["objective"]["metric"], "trials": 1} | fields))
    write(home / "format.json", '{"format": 1}')


def python(code, **environment):
    """What the code prints in a fresh process."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def standard_layout(root, labelled):
    """The pair lists and the label file for rows of (attr, obj, set). Returns the label file's rows."""
    import torch

    for split in ("train", "val", "test"):
        write(
            root / PAIR_FOLDER / f"{split}_pairs.txt", "".join({f"{a} {o}\n" for a, o, own in labelled if own == split})
        )
    rows = [
        {"image": f"{a}_{o}/{n}.jpg", "attr": a, "obj": o, "set": split} for n, (a, o, split) in enumerate(labelled)
    ]
    torch.save(rows, root / METADATA)
    return rows


def fake_vllm(events):
    """The environment in which `import vllm` finds the stand-in."""
    return {"PYTHONPATH": f"{REPOSITORY}/tests/support/fake_vllm:{REPOSITORY}", "FAKE_VLLM_EVENTS": str(events)}


def vllm_events(events, kind):
    lines = Path(events).read_text().splitlines() if Path(events).exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def coloured_set(count):
    """Colour is the attribute and brightness the object, so even a random backbone can learn it."""
    seen = ["red dim", "blue bright", "green dim", "green bright"]
    pairs = {"train": seen, "val": [*seen, "red bright", "blue dim"]}
    rows = [(pair.split(), split) for split, own in (pairs | {"test": pairs["val"]}).items() for pair in own] * count
    lines = ["image,attr,obj,set"]
    for number, ((attr, obj), split) in enumerate(rows):
        floor = 0 if obj == "dim" else 140
        picture(f"data/{number}.png", number, [floor + 110 * (attr == channel) for channel in ("red", "green", "blue")])
        lines.append(f"{number}.png,{attr},{obj},{split}")
    return write("data/labels.csv", "\n".join(lines)).parent


def split_class_folders(root):
    for offset, split in enumerate(("train", "val", "test")):
        class_folders(Path(root, split), 4, first_seed=10 * offset)
    return root


def stop_when(spec, store, condition, *overrides):
    """Start seed 0, and ask it to stop at the first pause point at which the condition holds."""
    plan = Plan(load_spec(spec, overrides), store)
    runner.warm(plan.main.inputs, 0, True)
    plan.workspace.stop_requested = condition
    with pytest.raises(Interrupted):
        runner.run(plan.job(plan.main, 0, test=True), plan.workspace)


def stop_after_pauses(spec, store, pauses, *overrides):
    calls = itertools.count(1)
    stop_when(spec, store, lambda: next(calls) >= pauses, *overrides)


def study(home, name, study_name=None):
    import optuna

    backend = optuna.storages.journal.JournalFileBackend(str(home / "sweeps" / name / "optuna.journal"))
    return optuna.load_study(study_name=study_name or name, storage=optuna.storages.JournalStorage(backend))


def may_ask_to_stop():
    """A spec's key with which its runs can write their sweep's request to stop."""
    return {"shared": [os.environ["PROTOSWEEP_HOME"] + "/sweeps"]}


def before_each_run(monkeypatch, change):
    """As the user's editor would, while a sweep runs in this process."""
    run = runner.run
    monkeypatch.setattr(runner, "run", lambda *arguments: (change(), run(*arguments))[1])
