"""Open-world evaluation at C-GQA's size: a model's, with text encoding, and `score` on a file.

The plain evaluator holds the whole score matrix, so it gets only a corner of the problem. `--method` names any
compositional method. With `--minutes`, each pass stops after that long, and says how far it came: each block of pairs
takes the memory and time of the one before.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
from PIL import Image
from torch import Tensor

from protosweep import api
from protosweep.selftests import plain
from protosweep.selftests.benchmarks.common import SCRATCH, SHAPES, arguments, default_backbone, seconds, workspace
from protosweep.system.background import repeating
from protosweep.trainables.compositional.evaluation import Candidates, both_worlds
from protosweep.trainables.compositional.gipcol import NO_NODE, GIPCOLModel
from protosweep.trainables.compositional.model import Model, Reader
from protosweep.trainables.compositional.plid.model import PAIRS_AT_ONCE, PLIDModel
from protosweep.trainables.compositional.scorer import Scorer
from protosweep.trainables.core.registry import METHODS, imported

ATTRS, OBJS, SEEN_PAIRS = SHAPES["cgqa"]
CORNER_IMAGES, CORNER_PAIRS = 2000, 28175


def report(name: str, work: Callable[[], object]) -> None:
    """Private memory is resident memory less mapped files, sampled while the work runs."""
    samples = [0]

    def sample() -> None:
        memory = psutil.Process().memory_info()
        samples.append(memory.rss - getattr(memory, "shared", 0))

    with repeating(sample, 0.02):
        took = seconds(work)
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


class TimedScorer(Scorer):
    """Ends each pass over the pairs early, once its time is up."""

    def __init__(self, model: Model, read: Reader, images: int, minutes: float) -> None:
        super().__init__(model, read, images)
        self.allowed = 60 * minutes

    def blocks(self, pairs: np.ndarray, among: np.ndarray | None = None) -> Iterator[tuple[np.ndarray, Tensor]]:
        started, done = time.perf_counter(), 0
        for block, scores in super().blocks(pairs, among):
            yield block, scores
            done, took = done + len(block), time.perf_counter() - started
            if self.allowed and took > self.allowed and done < len(pairs):
                print(f"stopped after {done} of {len(pairs)} pairs; all would take {took * len(pairs) / done:.0f} s")
                return


def random_model(method: str, backbone: str, tuning: str, groups: np.ndarray) -> Model:
    code = next(imported(code) for name, kind, code in METHODS if (name, kind) == (method, "compositional"))
    wanted: dict[str, Any] = {"tuning": tuning, "defaults_of": "cgqa", "open_world": True, "m": 4}
    wanted["blocks"] = 2  # all that the tiny model has; they read images, and take no part in scoring
    params = {key: value for key, value in wanted.items() if key in code.Settings.model_fields}
    torch.manual_seed(0)
    words = [f"a{n}" for n in range(ATTRS)], [f"o{n}" for n in range(OBJS)]
    model = code.new_model(code.Settings(data="", backbone=backbone, **params), workspace(), *words)
    if isinstance(model, GIPCOLModel):
        model.link(torch.from_numpy(np.where(groups < 2, 1, NO_NODE).reshape(ATTRS, OBJS)))
    if isinstance(model, PLIDModel):  # noise stands for the cached features of its millions of sentences
        noise = torch.randn(PAIRS_AT_ONCE, model.settings.m, model.image_sizes().dim, device=model.device)
        model.sentence_features = lambda pairs: noise[: len(pairs)].clone()  # type: ignore[method-assign]
    return model


def random_inputs(model: Model, draw: np.random.Generator) -> Reader:
    """A few pictures of noise stand for all the images."""
    paths = [Path(SCRATCH.name, f"{n}.png") for n in range(8)]
    for path in paths:
        Image.fromarray(draw.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(path)
    inputs = model.reader(paths)(range(len(paths))).to(model.device)
    return lambda positions: inputs[torch.as_tensor(positions) % len(inputs)]


def main() -> None:
    options = arguments(
        __doc__,
        backbone=default_backbone(),
        images=5098,
        method="lgpro",
        tuning="full",
        minutes=0.0,
        parts="model,file",
    )
    draw, images = np.random.default_rng(0), options.images
    seen = np.sort(draw.choice(ATTRS * OBJS, SEEN_PAIRS, replace=False))
    truth = np.concatenate([draw.choice(seen, images // 2), draw.integers(ATTRS * OBJS, size=(images + 1) // 2)])
    groups = np.full(ATTRS * OBJS, 2)
    groups[truth], groups[seen] = 1, 0
    if "model" in options.parts:
        model = random_model(options.method, options.backbone, options.tuning, groups)
        with torch.no_grad():
            scorer = TimedScorer(model, random_inputs(model, draw), images, options.minutes)
            name = f"{options.method}, {images} x {ATTRS * OBJS}"
            report(name, lambda: both_worlds(scorer, Candidates(truth, seen, groups)))
    if "file" in options.parts:
        measure_file(seen, truth, draw)


if __name__ == "__main__":
    main()
