"""An epoch from JPEG files through the pixel cache, against tensors on the device and against decoding at every step.

For the target's four cores, run it under `taskset -c 0-3`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from protosweep.backbones.encoder import decode
from protosweep.selftests.benchmarks.common import GPU, SCRATCH, arguments, default_backbone, random_learner, seconds
from protosweep.trainables.compositional.batches import Batches
from protosweep.trainables.compositional.lgpro.models import FullModel


def main() -> None:
    options = arguments(__doc__, backbone=default_backbone(), images=4096 if GPU else 512)
    learner, resident, seen = random_learner("ut-zappos", options.backbone)
    model, draw = learner.model, np.random.default_rng(0)
    assert isinstance(model, FullModel)
    model.tower.batch_size = len(resident.attr)
    paths = [Path(SCRATCH.name, f"{number}.jpg") for number in range(options.images)]
    for path in paths:
        Image.fromarray(draw.integers(256, size=(48, 64, 3), dtype=np.uint8)).resize((500, 375)).save(path)
    pairs = draw.choice(seen, len(paths))

    def epoch(read: Callable[[Sequence[int]], torch.Tensor]) -> Callable[[], object]:
        return lambda: [learner.step(batch) for batch in Batches(model, read, pairs, seen, 0).epoch(0)]

    def decoded(positions: Sequence[int]) -> torch.Tensor:
        return torch.from_numpy(decode([paths[position] for position in positions], model.get_backbone()))

    print(f"decoding once: {seconds(lambda: model.reader(paths)):.1f} s")
    works = {
        "on the device": lambda: [learner.step(resident) for _ in range(len(paths) // len(resident.attr))],
        "pixel cache, augmented": epoch(model.reader(paths)),
        "decoding every step": epoch(decoded),
    }
    rates = {name: len(paths) / seconds(work, 1, 1) for name, work in works.items()}
    for name, rate in rates.items():
        print(f"{name}: {rate:.0f} images/s, {rate / rates['on the device']:.0%}")


if __name__ == "__main__":
    main()
