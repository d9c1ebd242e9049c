"""Finished and unfinished searches, as a release stored them: a home with its mirror, and a bundle of each.

`searches-5e6aac7.tar.xz` and `searches-746af4b.tar.xz` were written by running this file in a checkout of each release:

    python PATH/TO/searches.py /srv/lab RELEASE
"""

import contextlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import protosweep

FILES = {
    "hill.py": """import os, pathlib, random, time

def train(params, seed):
    noise = random.Random(f"{params['x']} {params['k']} {seed}").gauss(0, 0.1)
    score = noise - (params["x"] - 2) ** 2 - abs(params["k"] - 4) / 4
    yield {"val/score": score - 1}
    if stopped := os.environ.get("STOP_SWEEP"):
        folder = pathlib.Path(stopped)
        while len(list(folder.glob("configurations/*"))) > 8:
            (folder / "stop-request").touch()
            time.sleep(0.2)
            yield {"val/score": score - 1}
    yield {"val/score": score, "test/score": score + 10}
""",
    "train.py": """import sys
x, seed = float(sys.argv[1]), int(sys.argv[2])
score = float(open("offset.txt").read()) - (x - 2) ** 2 + seed * x / 1000
print(f"val_acc={score} test_acc={score - 1}")
""",
    "offset.txt": "10\n",
}
HILL = {
    "method": "hill:train",
    "space": {"x": {"low": 0, "high": 5}, "k": [2, 4, 8]},
    "confirm": {"seeds": [5, 6], "baseline": {"x": 0.5, "k": 2}},
}
SWEEPS = {
    "finished": HILL | {"search": {"trials": 12}},
    "unfinished": HILL | {"search": {"trials": 12, "seeds": [10, 11, 12], "sampler_seed": 1}},
    # It is first run with `WIDER`, so it has a configuration outside its space, and a choice that was replaced.
    "narrowed": {
        "command": "python train.py {x} {seed}",
        "read": {"val/acc": r"val_acc=(\S+)", "test/acc": r"test_acc=(\S+)"},
        "space": {"x": [1, 4, 5, 6]},
        "search": {"sampler": "grid", "seeds": [0, 1]},
        "confirm": {"seeds": [5, 6], "baseline": {"x": 0}},
    },
}
WIDER = "space.x=[1, 2, 4, 5, 6]"


def facts(result):
    return {
        "figures": [[row.cell.metric, row.summary.mean] for row in result.table.rows],
        "winner": result.winner,
        "finished": result.finished,
        "done": sorted([run["label"], run["seed"], run["metrics"]] for run in result.runs if run["state"] == "done"),
    }


def write_lab(lab, release):
    lab.mkdir(parents=True)
    os.chdir(lab)
    for name, text in FILES.items():
        Path(name).write_text(text)
    specs = {name: spec | {"name": name} for name, spec in SWEEPS.items()}
    protosweep.sweep(specs["finished"], home="home")
    protosweep.sweep(specs["narrowed"], WIDER, home="home")
    protosweep.sweep(specs["narrowed"], home="home")
    os.environ["STOP_SWEEP"] = str(lab / "home/sweeps/unfinished")
    with contextlib.suppress(protosweep.Interrupted):
        protosweep.sweep(specs["unfinished"], home="home")

    Path("expected.json").write_text(json.dumps({name: facts(protosweep.report(name, home="home")) for name in specs}))
    for name in specs:
        protosweep.export(name, home="home")
    for unwanted in ("home/cache", "home/locks", "home/private", *Path().rglob("__pycache__")):
        shutil.rmtree(unwanted, ignore_errors=True)
    for drawn in [path for path in Path("home").rglob("*") if path.suffix in (".html", ".pdf", ".png", ".svg")]:
        drawn.unlink()  # most of the archive's size, and drawn again by `report`
    with tarfile.open(Path(__file__).with_name(f"searches-{release}.tar.xz"), "w:xz", preset=9) as archive:
        archive.add(lab, ".", filter=lambda member: member.replace(uid=0, gid=0, uname="", gname="", deep=False))


if __name__ == "__main__":
    write_lab(Path(sys.argv[1]), sys.argv[2])
