"""Two costs that should follow their input: a class's epochs, and the seeds that `sigma` reads."""

import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import protosweep

IDLE = """
import numpy

class Idle:
    select = "val/score"
    def __init__(self, params, seed, workspace):
        self.epochs = params["epochs"]
    def train_epoch(self, epoch):
        return {"val/score": 1.0, "train/loss": 1 / (epoch + 1), "train/lr": 0.1}
    def evaluate(self, split):
        return {f"{split}/score": 1.0}
    def state_dict(self):
        return {"weights": numpy.zeros(4)}
    def load_state_dict(self, state):
        pass
"""


def sigma_of(seeds):
    """Seconds and peak bytes. The peak is that of every child so far, so the sizes must rise."""
    scores = np.random.default_rng(0).normal(size=(2, seeds))
    rows = [f"{arm},{seed},{score}\n" for arm, own in zip("ab", scores, strict=True) for seed, score in enumerate(own)]
    Path("results.csv").write_text("method,seed,accuracy\n" + "".join(rows))
    started = time.perf_counter()
    command = [sys.executable, "-m", "protosweep", "sigma", "results.csv", "--baseline", "a"]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - started, 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss


def seconds_for(epochs, seed):
    return protosweep.run({"name": "idle", "method": "idle:Idle"}, f"epochs={epochs}", seed=seed, home="home").seconds


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    for seeds in (5_000, 50_000):
        seconds, peak = sigma_of(seeds)
        print(f"sigma on two arms of {seeds:,} seeds: {seconds:.1f} s, {peak / 1e9:.2f} GB")
    Path("idle.py").write_text(IDLE)
    short, long = np.median([[seconds_for(500, seed), seconds_for(2000, seed)] for seed in range(3)], 0)
    print(f"2,000 epochs take {long:.2f} s, and 500 take {short:.2f} s: {long / short:.2f}")
