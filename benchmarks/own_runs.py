"""What a function's run costs beyond its work, and how much the recording of inputs slows an epoch over small files."""

import argparse
import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import protosweep
from protosweep.system.environment import usable_cores

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--runs", type=int, default=30)
parser.add_argument("--images", type=int, default=50_000)
parser.add_argument("--repeats", type=int, default=2)
options = parser.parse_args()
FUNCTION = "def train(params, seed):\n    {work}\n    return {{'val/score': seed}}"
WORK = {"plain": "pass", "with_torch": "import torch; torch.optim.Adam([torch.ones(1)])"}
# Tiny images and a linear model, so that opening files is as large a part of the epoch as it can be.
EPOCH = """import os, sys, time, torch
from torchvision import datasets, transforms
images = datasets.ImageFolder(sys.argv[1], transforms.ToTensor())
model = torch.nn.Linear(3 * 32 * 32, 100)
optimiser = torch.optim.SGD(model.parameters(), 0.1)
time.sleep(max(float(os.environ["PROTOSWEEP_START_AT"]) - time.time(), 0))
os.sched_setaffinity(0, {0})
if "hooked" in sys.argv:
    sys.addaudithook(lambda event, arguments: None)
started = time.process_time()
for pixels, labels in torch.utils.data.DataLoader(images, 128, shuffle=True):
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(pixels.flatten(1)), labels).backward()
    optimiser.step()
print(time.process_time() - started)
"""
# The same files, only opened and read. It prints the best pass's microseconds for each.
READING = """import glob, sys, time
paths, seconds = glob.glob(sys.argv[1] + "/*/*.jpg"), []
for _ in range(3):
    started = time.process_time()
    for path in paths:
        with open(path, "rb") as file:
            file.read()
    seconds.append(time.process_time() - started)
print(1e6 * min(seconds) / len(paths))
"""


def function_costs(home):
    """From the difference between a long sweep and a short one, with one worker."""
    for name, work in WORK.items():
        Path(f"{name}.py").write_text(FUNCTION.format(work=work))
        seconds = []
        for number, runs in enumerate([2, 2, 2 + options.runs]):  # the first is for imports
            spec = {"name": f"{name}-{number}", "method": f"{name}:train", "params": {"sweep": number}}
            spec |= {"search": {"seeds": runs}, "resources": {"cpu": usable_cores()}}
            started = time.perf_counter()
            assert protosweep.sweep(spec, home=home).trained == runs
            seconds.append(time.perf_counter() - started)
        print(f"a function, {name}: {(seconds[2] - seconds[1]) / options.runs:.3f} s for each further run")


def epoch_costs(home, outside):
    jpeg = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8)).save(jpeg, "JPEG")
    for root in (Path("inside"), outside):
        for number in range(options.images):
            (root / str(number % 100)).mkdir(parents=True, exist_ok=True)
            (root / str(number % 100) / f"{number}.jpg").write_bytes(jpeg.getvalue())
    Path("epoch.py").write_text(EPOCH)
    Path("reading.py").write_text(READING)
    os.environ["OMP_NUM_THREADS"] = "1"
    for where, folder, other in (("in the project", "inside", outside), ("outside it", str(outside), "inside")):
        command, pairs = [sys.executable, "epoch.py", folder], []
        spec = {"name": "epoch", "command": [*command, "{seed}"], "read": {"val/seconds": r"^([\d.]+)$"}}
        for seed in range(options.repeats):
            # Both take turns on one core, as a machine's speed drifts by more than is to be measured.
            os.environ["PROTOSWEEP_START_AT"] = str(time.time() + 9)
            with subprocess.Popen([*command[:2], other], stdout=subprocess.PIPE) as by_hand:
                sealed = protosweep.run(spec, seed=seed, home=home).metrics["val/seconds"]
                pairs.append((float(by_hand.stdout.read()), sealed))
        changes = ", ".join(f"{sealed / by_hand - 1:+.1%}" for by_hand, sealed in pairs)
        command[1] = spec["command"][1] = "reading.py"
        plain, sealed = float(subprocess.check_output(command)), protosweep.run(spec, home=home).metrics["val/seconds"]
        print(f"reading a file {where}: {sealed:.1f} µs, and {plain:.1f} µs by hand")
        print(f"an epoch of {np.mean(pairs, 0)[0]:.1f} s, {where}: {changes}")
    floor_costs(outside)


def floor_costs(outside):
    """With no protosweep: what any recording from Python costs, and what a private folder's links add to that."""
    subprocess.run(["cp", "-rs", Path("inside").absolute(), "linked"], check=True)
    for what, arguments in [
        ("nothing", ["inside"]),
        ("an empty hook", ["inside", "hooked"]),
        ("links too", ["linked", "hooked"]),
    ]:
        changes = []
        for _ in range(options.repeats):
            os.environ["PROTOSWEEP_START_AT"] = str(time.time() + 9)
            with subprocess.Popen([sys.executable, "epoch.py", outside], stdout=subprocess.PIPE) as plain:
                seconds = float(subprocess.check_output([sys.executable, "epoch.py", *arguments]))
                changes.append(f"{seconds / float(plain.stdout.read()) - 1:+.1%}")
        print(f"an epoch by hand, with {what}: {', '.join(changes)}")


with tempfile.TemporaryDirectory() as scratch:
    project = Path(scratch, "far/away/project")
    project.mkdir(parents=True)
    with contextlib.chdir(project):
        if options.runs:
            function_costs(Path(scratch, "home"))
        epoch_costs(Path(scratch, "home"), Path(scratch, "images"))
