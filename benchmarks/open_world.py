"""Open-world evaluation at C-GQA's size: a model's, with text encoding, and `score` on a file.

The plain evaluator holds the whole score matrix, so it gets only a corner of the problem.
"""

import threading
import time
from pathlib import Path

import numpy as np
import psutil
import torch

import protosweep
from benchmarks.common import SCRATCH, SHAPES, arguments, default_backbone, random_learner, seconds
from protosweep.trainables.czsl.evaluation import Candidates, Scorer, both_worlds
from tests import plain

options = arguments(__doc__, backbone=default_backbone(), images=5098, tuning="full")
attrs, objs, _ = SHAPES["cgqa"]


def report(name, work):
    """Private memory is resident memory less mapped files, sampled while the work runs."""
    peak, running = [0], [True]

    def watch():
        while running:
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)
            time.sleep(0.02)

    watcher = threading.Thread(target=watch)
    watcher.start()
    took = seconds(work)
    running.clear()
    watcher.join()
    print(f"{name}: {took:.1f} s, {peak[0] / 1e9:.2f} GB of private host memory", flush=True)


draw = np.random.default_rng(0)
learner, batch, seen = random_learner("cgqa", options.backbone, tuning=options.tuning)
model = learner.model
del learner
truth = np.concatenate(
    [draw.choice(seen, options.images // 2), draw.integers(attrs * objs, size=(options.images + 1) // 2)]
)
groups = np.full(attrs * objs, 2)
groups[truth], groups[seen] = 1, 0
with torch.no_grad():
    scorer = Scorer(model, lambda own: batch.inputs[torch.as_tensor(own) % len(batch.inputs)], options.images)
    report(f"a model, {options.images} x {attrs * objs}", lambda: both_worlds(scorer, Candidates(truth, seen, groups)))

folder = Path(SCRATCH.name)
trained = [(pair, "train") for pair in [*seen, *(n % attrs * objs + n for n in range(objs))]]
rows = [
    f"{n}.jpg,{pair // objs:03d},{pair % objs:03d},{split}"
    for n, (pair, split) in enumerate(trained + [(pair, "test") for pair in truth])
]
(folder / "labels.csv").write_text("\n".join(["image,attr,obj,set", *rows]))
scores = np.lib.format.open_memmap(folder / "scores.npy", "w+", np.float32, (options.images, attrs, objs))
noise = draw.random(attrs * objs + options.images, np.float32)
for image, pair in enumerate(truth):
    scores[image] = noise[image : image + attrs * objs].reshape(attrs, objs)
    scores[image, pair // objs, pair % objs] += 0.5
corner = np.array(scores.reshape(options.images, -1)[:2000, :28175])
del scores
report("score, the same size", lambda: protosweep.score(folder, folder / "scores.npy", world="open"))
corner_truth = draw.integers(28175, size=len(corner))
corner[np.arange(len(corner)), corner_truth] += 0.5
report(f"plain, {len(corner)} x 28175", lambda: plain.evaluate(corner, corner_truth, np.arange(28175) % 2 == 0, True))
