"""A whole `full` step: the default path, the deterministic one, and a plain one.

Plain is eager, with the library's padded text pass in chunks and one transport solve a primitive.
All are bf16 on a GPU.
"""

import functools
import os

import torch

from benchmarks.common import GPU, SHAPES, arguments, default_backbone, random_learner, seconds
from tests import plain

os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
options = arguments(__doc__, backbone=default_backbone(), repeats=20 if GPU else 1)


def measure(shape, path):
    torch.use_deterministic_algorithms(path == "deterministic")
    learner, batch, seen = random_learner(shape, options.backbone, compile=GPU and path != "plain")
    if path == "plain":
        learner.text = learner.model.text(seen, shared=False)
        learner.bank.assign = lambda z, labels, _, transport: plain.assign(learner.bank, z, labels, transport)
    step = functools.partial(learner.step, batch)
    seconds(step, 3 if GPU else 1)
    if GPU:
        torch.cuda.reset_peak_memory_stats()
    took = seconds(step, options.repeats)
    memory = f", {torch.cuda.max_memory_allocated() / 1e9:.1f} GB" if GPU else ""
    print(f"{shape}, {path}: {1000 * took:.0f} ms{memory}", flush=True)
    return [parameter.detach().cpu() for parameter in learner.parameters]


for shape in SHAPES:
    weights = {path: measure(shape, path) for path in ("plain", "default", "deterministic")}
    same = all(map(torch.equal, weights["deterministic"], measure(shape, "deterministic")))
    print(f"{shape}: two deterministic runs are {'identical' if same else 'DIFFERENT'}")
