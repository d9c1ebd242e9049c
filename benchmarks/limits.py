"""How `data check` grows with the labels, and how fast a limit refuses, under a cap on memory and time."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def timed(name, *arguments):
    started = time.perf_counter()
    command = [sys.executable, "-m", "protosweep", "--home", folder / "home", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
    print(
        f"{name}: {time.perf_counter() - started:.1f} s, exit {done.returncode} {done.stderr.strip()[-70:]}", flush=True
    )


def labels(count):
    rows = (
        f"{n}.png,a{n % 97},o{n % 89},{'train' if n % 8633 < 7000 and n % 5 else ('val', 'test')[n % 2]}\n"
        for n in range(count)
    )
    (folder / "labels.csv").write_text("image,attr,obj,set\n" + "".join(rows))
    return folder


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    for count in (50_000, 500_000, 2_100_000):
        timed(f"{count:,} labels", "data", "check", labels(count), "--labels-only")
    Image.new("1", (13_000, 13_000)).save(folder / "0.png")
    timed("169 megapixels", "data", "check", labels(1))
    specs = {
        "an alias bomb": "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 15)),
        "deep nesting": "a: " + "[" * 500_000,
        "a grid of 10^12": "method: m\nsearch: {sampler: grid}\nspace: {a: {low: 0, high: 1e12, step: 1}}",
    }
    for name, text in specs.items():
        (folder / "spec.yaml").write_text(text)
        timed(name, "plan", folder / "spec.yaml")
