"""Install protosweep as users do, outside the checkout, and run the real demo: `python -m tests.installs`.

It needs uv, and the last commit is what it installs. The runs share one home, so the models encode only once.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support import REPOSITORY

PREDICT = "import json, sys, mlflow; print(json.dumps(mlflow.pyfunc.load_model(sys.argv[1]).predict(sys.argv[2:])))"


def run(*command, folder):
    clean = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return subprocess.run(command, cwd=folder, env=clean, check=True, stdout=subprocess.PIPE, text=True).stdout


def new_environment(folder, *requirements):
    folder.mkdir()
    run("uv", "venv", "--quiet", folder=folder)
    run("uv", "pip", "install", "--quiet", *requirements, folder=folder)
    return folder / ".venv/bin"


def check(scratch, home):
    run("uv", "build", "--quiet", "--wheel", "--out-dir", scratch, folder=REPOSITORY)
    sources = {"wheel": next(scratch.glob("*.whl")), "git": f"git+{REPOSITORY.as_uri()}"}
    for name, source in sources.items():
        programs, started = new_environment(scratch / name, source), time.monotonic()
        # A seed of its own, so that each install has something to train.
        seeds = f"confirm.seeds=[100, 101, 102, 103, {104 + list(sources).index(name)}]"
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
    parser.add_argument("--home", type=Path, help="one that holds a demo already, to save time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        check(Path(name), (options.home or Path(name, "home")).absolute())
