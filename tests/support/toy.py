"""A sweep of a method that costs nothing, and logs each call."""

from pathlib import Path

from tests import support

METHOD = """
import os, random, sys, time
from pathlib import Path

def train(params, seed):
    with open(params["log"], "a") as log:
        print(params["x"], seed, "torch" in sys.modules, file=log)
    if params["x"] == params.get("fails") and Path(params["log"] + ".broken").exists():
        if seed == 0:
            raise MemoryError("CUDA out of memory")
        if seed == 1:
            yield {"val/score": float("nan")}
            return
    noise = random.Random(f"{params['x']} {seed}").gauss(0, 0.1)
    for epoch in range(params.get("epochs", 3)):
        time.sleep(params.get("pause", 0))
        score = epoch - abs(params["x"] - 2) + noise
        yield {"val/score": score, "val/top@1": 1, "test/score": 987.654 + params["x"] + noise}
"""


def spec():
    support.write("toy.py", METHOD)
    return {
        "name": "toy",
        "method": "toy:train",
        "params": {"log": str(support.write("notes/calls", "").absolute())},
        "shared": ["notes"],
        "space": {"x": [0, 1, 2]},
        "search": {"sampler": "grid", "seeds": [0, 1, 2], "race": False},
    }


def calls():
    return Path("notes/calls").read_text().splitlines()
