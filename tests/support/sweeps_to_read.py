"""Sweeps in the states that a reader meets. They cost nothing to run."""

from contextlib import suppress
from pathlib import Path

import protosweep
from protosweep.errors import Interrupted
from protosweep.store import Store
from tests import support

METHOD = """
import glob, os, random, time

def train(params, seed):
    x, k = params.get("x", 0), params.get("k", 3)
    if x == params.get("fails"):
        raise MemoryError("out of memory")
    if params.get("data") == "broken":
        raise OSError(f"cannot read shard {seed}")
    if os.path.exists(f"{os.environ['PROTOSWEEP_HOME']}/cache/stop-at-{seed}"):
        for sweep in glob.glob(f"{os.environ['PROTOSWEEP_HOME']}/sweeps/*"):
            open(f"{sweep}/stop-request", "w").close()
        time.sleep(0.3)  # until the worker has passed that on
    draw = random.Random(f"{sorted(params.items())} {seed}")
    for epoch in range(3):
        score = 70 + epoch - 3 * abs(x - 2) + (k == "adaptive") * 0.01
        yield {"val/accuracy": score + draw.gauss(0, 0.3), "test/accuracy": score + draw.gauss(0, 0.3)}


def learn(params, seed):
    draw = random.Random(f"{sorted(params.items())} {seed}")
    top = {"birds": 80, "cars": 60, "pets": 90}[params["data"]] + params["gain"] - abs(params.get("rate", 0.1) - 0.3)
    top += draw.gauss(0, 0.3)
    for epoch in range(1, 13):
        score = top * (1 - 0.5**epoch)
        figures = {f"{split}/accuracy": score + draw.gauss(0, 0.2) for split in ("val", "test")}
        yield figures | {"train/loss": 2 / epoch - params["gain"] / 50 + draw.gauss(0, 0.02)}
"""
ODD_NAMES = [
    "<script>alert(1)</script> & <b>co</b>",
    "50%_of_{the}_data #1 \\input ^~$",
    "a_very_long_name_with_no_space_in_it_" * 3,
    "Größe γ=0.1 模型",
]


def searched(name="searched"):
    """A search with failed and pruned runs and a tie, and its confirmation."""
    support.write("scores.py", METHOD)
    return protosweep.sweep(
        {
            "name": name,
            "method": "scores:train",
            "params": {"fails": 4},
            "space": {"x": [2, 1, 0, 3, 4], "k": [3, "adaptive"]},
            "search": {"sampler": "grid", "seeds": [0, 1, 2], "metric": "val/accuracy"},
            "confirm": {"seeds": [7, 8, 9], "baseline": {"x": 0, "k": 3}},
        }
    )


def odd_names():
    """Fixed arms with awkward names, on several data sets."""
    support.write("scores.py", METHOD)
    arms = {"plain": {"x": 0}} | {name: {"x": x} for x, name in enumerate(ODD_NAMES, 1)}
    datasets = {name: {"data": name} for name in ("birds", "cars & vans", "a_data_set_with_a_long_name_" * 2)}
    compare = {"baseline": "plain", "seeds": [0, 1, 2], "arms": arms, "datasets": datasets}
    return protosweep.sweep({"name": "odd", "method": "scores:train", "compare": compare})


def four_arms():
    """On three data sets. Two of the arms are tuned."""
    support.write("scores.py", METHOD)
    arms = {"linear": {"gain": 0, "space": {}}, "adapter": {"gain": 0.2, "space": {}}}
    arms |= {"prompt": {"gain": 2}, "ours": {"gain": 2.3}}
    compare = {"arms": arms, "datasets": {name: {"data": name} for name in ("birds", "cars", "pets")}}
    spec = {"name": "four", "method": "scores:learn", "space": {"rate": [0.01, 0.1, 1]}, "compare": compare}
    return protosweep.sweep(spec | {"search": {"sampler": "grid", "seeds": 1, "metric": "val/accuracy"}})


def failed():
    """Every run of one data set fails."""
    support.write("scores.py", METHOD)
    datasets = {name: {"data": name} for name in ("birds", "broken")}
    compare = {"arms": {"plain": {"x": 0}, "ours": {"x": 2}}, "datasets": datasets}
    return protosweep.sweep({"name": "failed", "method": "scores:train", "compare": compare})


def stop_at(seed, spec, *overrides):
    """Run a sweep of `METHOD` until it is stopped, in its first run with this seed."""
    support.write("scores.py", METHOD)
    marker = support.write(Store().home / f"cache/stop-at-{seed}", "")
    with suppress(Interrupted):
        protosweep.sweep(spec | support.may_ask_to_stop(), *overrides)
    marker.unlink()
    return protosweep.report(spec["name"])


def stopped():
    """A comparison that would have gone on adding seeds."""
    compare = {"arms": {"plain": {"x": 1}, "ours": {"x": 3}}, "seeds": "auto"}
    return stop_at(3, {"name": "stopped", "method": "scores:train", "compare": compare})


def forget_the_last_runs(store, name):
    """Leaves a finished sweep as it was before its confirmation."""
    for path in Path(store.sweep_folder(name), "configurations").glob("confirm*.json"):
        path.unlink()
