"""Install protosweep as users do, outside the checkout: `python -m tests.installs skinny` or `... full`.

It needs uv, and the last commit is what a git address installs. The skinny package is installed in six ways, and then
follows the tutorial. The full one runs the real demo, in one home, so that the models encode only once.
"""

import argparse
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from tests.support import REPOSITORY, blocks, free_port, mlflow_runs
from tests.support.servers import Server

PREDICT = "import json, sys, mlflow; print(json.dumps(mlflow.pyfunc.load_model(sys.argv[1]).predict(sys.argv[2:])))"


def run(*command, folder):
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return subprocess.run(command, cwd=folder, env=clean, check=True, stdout=subprocess.PIPE, text=True).stdout


def new_environment(folder, *requirements):
    folder.mkdir()
    run("uv", "venv", "--quiet", folder=folder)
    run("uv", "pip", "install", "--quiet", *requirements, folder=folder)
    return folder / ".venv/bin"


def megabytes(folder):
    return int(run("du", "--summarize", "--block-size=1MB", folder, folder=folder).split()[0])


def install_skinny(scratch):
    run("uv", "build", "--quiet", "--out-dir", scratch, folder=REPOSITORY / "skinny")
    git = f"git+{REPOSITORY.as_uri()}#subdirectory=skinny"
    sources = {"folder": REPOSITORY / "skinny", "wheel": next(scratch.glob("*.whl")), "git": git}
    for installer, (name, source) in itertools.product(["pip", "uv"], sources.items()):
        shutil.rmtree(scratch / "skinny", ignore_errors=True)
        started = time.monotonic()
        if installer == "uv":
            programs = new_environment(scratch / "skinny", source)
        else:
            programs = scratch / "skinny/.venv/bin"
            run(sys.executable, "-m", "venv", programs.parent, folder=scratch)
            # Like uv, it then leaves each module to be compiled when it is first imported.
            run(programs / "pip", "install", "--quiet", "--no-compile", source, folder=scratch)
        size, seconds = megabytes(programs.parent), time.monotonic() - started
        assert size <= 1100 and not list(programs.parent.glob("lib/*/site-packages/torch"))
        assert "sweep" in run(programs / "protosweep", "--help", folder=scratch)
        print(f"with {installer}, from the {name}: {size} MB in {seconds:.0f} s", flush=True)


def follow_the_tutorial(scratch):
    programs = scratch / "skinny/.venv/bin"
    os.environ.update(PATH=f"{programs}{os.pathsep}{os.environ['PATH']}", PROTOSWEEP_HOME=str(scratch / "home"))
    project = shutil.copytree(REPOSITORY / "examples/script", scratch / "spirals")
    run("protosweep", "init", "train.py", "--yes", folder=project)
    (project / "spec.yaml").write_text(blocks("tutorial.md", "yaml")[0])
    print(run("protosweep", "sweep", "spec.yaml", folder=project))
    port = free_port()
    with closing(Server(["protosweep", "ui", "--port", str(port)], port)) as ui:
        print(f"the tutorial's UI shows {len(mlflow_runs(ui.url, 'train')[1])} runs")


def check_full(scratch, home):
    run("uv", "build", "--quiet", "--wheel", "--out-dir", scratch, folder=REPOSITORY)
    sources = {"wheel": next(scratch.glob("*.whl")), "git": f"git+{REPOSITORY.as_uri()}"}
    for name, source in sources.items():
        programs, started = new_environment(scratch / name, source), time.monotonic()
        # A seed of its own, so that each install has something to train.
        seeds = f"compare.seeds=[100, 101, 102, 103, {104 + list(sources).index(name)}]"
        printed = run(
            programs / "protosweep", "demo", f"name=demo-{name}", seeds, "--home", home, folder=scratch / name
        )
        assert "mean ± sd" in printed, printed
        print(f"from {name}: the demo took {time.monotonic() - started:.0f} s", flush=True)

    model = next(home.glob("mlartifacts/demo-git/models/*/artifacts"))
    python = new_environment(scratch / "model", "--requirement", model / "requirements.txt") / "python"
    image = next(home.glob("data/protosweep-demo/images/*"))
    (guesses,) = json.loads(run(python, "-c", PREDICT, model, image, folder=scratch / "model"))
    print(f"with only its requirements, the model calls {image.name}: {guesses[0]['label']}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", choices=["skinny", "full"])
    parser.add_argument("--home", type=Path, help="one that holds a demo already, to save time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.package == "skinny":
            install_skinny(Path(name))
            follow_the_tutorial(Path(name))
        else:
            check_full(Path(name), (options.home or Path(name, "home")).absolute())
