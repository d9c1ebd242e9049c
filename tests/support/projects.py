"""One piece of code as a script, a function or a class, in a project of its own."""

import textwrap
from pathlib import Path

import protosweep
from tests import support

IMPORTS = "import ctypes, glob, os, pathlib, shutil, subprocess, sys, time\n"
WORK = "def work(x, seed):\n{body}\n    return float(score)\n"
ENDINGS = {
    "script": """
score = work(float(sys.argv[1]), int(sys.argv[2]))
print(f"val={score} test={score + 10} other={-score}")
""",
    "function": """
def train(params, seed):
    score = work(params["x"], seed)
    return {"val/score": score, "test/score": score + 10}
""",
    "class": """
class train:
    epochs = 0

    def __init__(self, params, seed, workspace):
        self.score = work(params["x"], seed)

    def evaluate(self, split):
        return {f"{split}/score": self.score + (10 if split == "test" else 0)}

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass
""",
}
KINDS = list(ENDINGS)
READ = {"val/score": r"val=(\S+)", "test/score": r"test=(\S+)"}


def spec_of(kind, body, x=None, **keys):
    """`body` sets `score`, from `x` and `seed`. With a list for `x`, that is the grid."""
    support.write(
        "train.py", IMPORTS + WORK.format(body=textwrap.indent(textwrap.dedent(body), "    ")) + ENDINGS[kind]
    )
    code = {"command": "python train.py {x} {seed}", "read": READ} if kind == "script" else {"method": "train:train"}
    settings = {"space": {"x": x}} if x else {"params": {"x": 1}}
    return {"name": "s", **code, **settings, "search": {"sampler": "grid", "seeds": [0], "race": False}} | keys


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in Path(folder).rglob("*") if path.is_file()}


def kept_files(run_id):
    return files_in(Path(protosweep.show(run_id)["folder"], "work"))
