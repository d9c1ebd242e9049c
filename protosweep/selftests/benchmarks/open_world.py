"""Open-world evaluation at C-GQA's size: a model's, with text encoding, and `score` on a file.

The plain evaluator holds the whole score matrix, so it gets only a corner of the problem.
"""

import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import torch

from protosweep import api
from protosweep.selftests import plain
from protosweep.selftests.benchmarks.common import SCRATCH, SHAPES, arguments, default_backbone, random_learner, seconds
from protosweep.trainables.compositional.evaluation import Candidates, both_worlds
from protosweep.trainables.compositional.scorer import Scorer

ATTRS, OBJS, _ = SHAPES["cgqa"]
CORNER_IMAGES, CORNER_PAIRS = 2000, 28175


def report(name: str, work: Callable[[], object]) -> None:
    """Private memory is resident memory less mapped files, sampled while the work runs."""
    samples, ended = [0], threading.Event()

    def watch() -> None:
        while not ended.wait(0.02):
            memory = psutil.Process().memory_info()
            samples.append(memory.rss - getattr(memory, "shared", 0))

    threading.Thread(target=watch, daemon=True).start()
    took = seconds(work)
    ended.set()
    print(f"{name}: {took:.1f} s, {max(samples) / 1e9:.2f} GB of private host memory", flush=True)


def measure_file(seen: np.ndarray, truth: np.ndarray, draw: np.random.Generator) -> None:
    folder, images = Path(SCRATCH.name), len(truth)
    trained = [(pair, "train") for pair in [*seen, *(n % ATTRS * OBJS + n for n in range(OBJS))]]
    rows = [
        f"{n}.jpg,{pair // OBJS:03d},{pair % OBJS:03d},{split}"
        for n, (pair, split) in enumerate(trained + [(pair, "test") for pair in truth])
    ]
    (folder / "labels.csv").write_text("\n".join(["image,attr,obj,set", *rows]))
    scores = np.lib.format.open_memmap(folder / "scores.npy", "w+", np.float32, (images, ATTRS, OBJS))
    noise = draw.random(ATTRS * OBJS + images, np.float32)
    for image, pair in enumerate(truth):
        scores[image] = noise[image : image + ATTRS * OBJS].reshape(ATTRS, OBJS)
        scores[image, pair // OBJS, pair % OBJS] += 0.5
    corner = np.array(scores.reshape(images, -1)[:CORNER_IMAGES, :CORNER_PAIRS])
    del scores
    report("score, the same size", lambda: api.score(folder, folder / "scores.npy", world="open"))
    corner_truth = draw.integers(CORNER_PAIRS, size=len(corner))
    corner[np.arange(len(corner)), corner_truth] += 0.5
    corner_seen = np.arange(CORNER_PAIRS) % 2 == 0
    report(f"plain, {len(corner)} x {CORNER_PAIRS}", lambda: plain.evaluate(corner, corner_truth, corner_seen, True))


def main() -> None:
    options = arguments(__doc__, backbone=default_backbone(), images=5098, tuning="full", parts="model,file")
    draw, images = np.random.default_rng(0), options.images
    learner, batch, seen = random_learner("cgqa", options.backbone, tuning=options.tuning)
    model = learner.model
    del learner
    truth = np.concatenate([draw.choice(seen, images // 2), draw.integers(ATTRS * OBJS, size=(images + 1) // 2)])
    groups = np.full(ATTRS * OBJS, 2)
    groups[truth], groups[seen] = 1, 0
    if "model" in options.parts:
        with torch.no_grad():
            scorer = Scorer(model, lambda own: batch.inputs[torch.as_tensor(own) % len(batch.inputs)], images)
            report(f"a model, {images} x {ATTRS * OBJS}", lambda: both_worlds(scorer, Candidates(truth, seen, groups)))
    if "file" in options.parts:
        measure_file(seen, truth, draw)


if __name__ == "__main__":
    main()
