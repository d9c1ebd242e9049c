"""`protosweep sync` into a new database, against the same through MLflow's client, as a server gets it."""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import protosweep

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--trials", type=int, default=100)
options = parser.parse_args()
IDLE = "def train(params, seed):\n    yield from ({'val/score': params['x'] + epoch} for epoch in range(10))\n"
SPEC = {"name": "idle", "method": "idle:train", "space": {"x": {"low": 0, "high": 1}}, "search": {"race": False}}


def seconds_to_sync(**variables):
    started = time.perf_counter()
    command = [sys.executable, "-m", "protosweep", "sync", "--home", "home"]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | variables)
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    Path("idle.py").write_text(IDLE)
    runs = len(protosweep.sweep(SPEC, f"search.trials={options.trials}", home="home").runs)
    Path("home/mlflow.db").unlink()
    ours, client = seconds_to_sync(), seconds_to_sync(MLFLOW_TRACKING_URI=f"sqlite:///{scratch}/other.db")
    print(f"{runs} runs of 10 epochs: {ours:.1f} s against {client:.1f} s: {ours / client:.2f}")
