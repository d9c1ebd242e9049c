"""What sealing costs in a large project: a script's run in a sweep, against starting the script by hand.

One run is going at a time. Each imports some modules, reads some data, and writes over a checkpoint.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import protosweep
from protosweep.sweeps.housekeeping import bytes_in
from protosweep.system.environment import usable_cores

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=60)
parser.add_argument("--sources", type=int, default=2000)
parser.add_argument("--data", type=int, default=50_000)
parser.add_argument("--read", type=int, default=500, help="the data files that each run reads")
parser.add_argument("--flat", action="store_true", help="the data lies beside the script, and not in class folders")
options = parser.parse_args()
SCRIPT = """import importlib, sys
for number in range(50):
    importlib.import_module(f"src.part{number}.module{number}")
for name in open("list.txt").read().split():
    open(name).read()
open("checkpoints/best.pt", "w").write(sys.argv[1])
print(f"val_acc={sys.argv[1]}")
"""
SPEC = {
    "name": "large",
    "command": [sys.executable, "train.py", "{x}", "{seed}"],
    "read": {"val/acc": r"val_acc=(\S+)"},
    "space": {"x": {"low": 0, "high": 1}},
    "search": {"seeds": [0], "sampler": "random"},
    "resources": {"cpu": usable_cores()},
}


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def sweep(runs, sampler_seed):
    overrides = [f"search.trials={runs}", f"search.sampler_seed={sampler_seed}", f"name=large-{sampler_seed}"]
    assert protosweep.sweep(SPEC, *overrides, home=home).trained == runs


with tempfile.TemporaryDirectory() as scratch:
    home = Path(scratch, "home")
    Path(scratch, "project").mkdir()
    with contextlib.chdir(Path(scratch, "project")):
        data = [f"{'' if options.flat else f'data/{number % 100}/'}{number}.jpg" for number in range(options.data)]
        for name in data:
            write(name, name.ljust(2000))
        for number in range(options.sources):
            write(f"src/part{number % 100}/module{number}.py", f"VALUE = {number}\n" + "# a comment\n" * 200)
        for name, text in {
            "train.py": SCRIPT,
            "list.txt": "\n".join(data[: options.read]),
            "pretrained.pt": "",
        }.items():
            write(name, text)
        write("checkpoints/best.pt", "mine")
        os.truncate("pretrained.pt", 2**30)
        first = seconds(lambda: protosweep.run(SPEC, "x=2", home=home))
        second = seconds(lambda: protosweep.run(SPEC, "x=3", home=home))
        sweep(2, 0)  # imports
        short, long = seconds(lambda: sweep(2, 1)), seconds(lambda: sweep(2 + options.runs, 2))
        command = [sys.executable, "train.py", "1"]
        by_hand = min(seconds(lambda: subprocess.run(command, check=True, capture_output=True)) for _ in range(10))
        copied = bytes_in(home / "snapshots/files") + bytes_in(home / "private")
        code = sum(path.stat().st_size for path in Path("src").rglob("*.py"))
each = (long - short) / options.runs
print(f"by hand: {by_hand:.3f} s a run; in a sweep: {each:.3f} s, which is {each - by_hand:.3f} s more")
print(f"'run', with its snapshot: {first:.1f} s the first time, and then {second:.1f} s")
data_mb = 2e-3 * options.data
print(f"copied: {copied / 1e6:.1f} MB, of {code / 1e6:.1f} MB of code, {data_mb:.0f} MB of data and 1 GB of weights")
