"""What one more run of a method that does nothing costs, with Ray, Optuna and MLflow, against `run` without them."""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

import protosweep

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, nargs="+", default=[3, 300, 3000])
parser.add_argument("--sampler", default="tpe")
options = parser.parse_args()
SPEC = {"name": "idle", "method": "idle:train", "space": {"x": {"low": 0, "high": 1}}, "search": {"race": False}}


def timed(work, *arguments, **keywords):
    started = time.perf_counter()
    work(*arguments, **keywords)
    return time.perf_counter() - started


with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
    Path("idle.py").write_text("def train(params, seed):\n    return {'val/score': params['x'] + seed}\n")
    print(
        f"plain: {sum(timed(protosweep.run, SPEC, seed=seed, home='plain') for seed in range(100)) / 100:.3f} s a run"
    )
    protosweep.sweep(SPEC, "search.trials=1", home="imports")
    before = None
    for runs in options.runs:
        home = f"home-{runs}"
        took = timed(
            protosweep.sweep, SPEC, f"search.trials={runs // 3}", f"search.sampler={options.sampler}", home=home
        )
        more = f", {(took - before[1]) / (runs - before[0]):.3f} s for each run more" if before else ""
        reading = ", ".join(
            f"{work.__name__} {timed(work, 'idle', home=home):.2f} s" for work in (protosweep.status, protosweep.report)
        )
        print(f"{runs} runs: {took:.1f} s{more}; {reading}", flush=True)
        before = runs, took
