"""Drawing one image's 63 AugMix views, against torchvision's transforms, on one core."""

import time

import numpy as np
import torch
from PIL import Image

from protosweep.selftests import plain
from protosweep.trainables.vision.views import draw_views

torch.set_num_threads(1)
image = Image.fromarray(np.random.default_rng(0).normal(128, 40, (375, 500, 3)).clip(0, 255).astype(np.uint8))


def milliseconds(draw):
    draw(image, 0, 2, 224, True)
    started = time.perf_counter()
    for seed in range(5):
        draw(image, seed, 63, 224, True)
    return 1000 * (time.perf_counter() - started) / 5


ours, theirs = milliseconds(draw_views), milliseconds(plain.views)
print(f"{ours:.0f} ms against {theirs:.0f} ms: {ours / theirs:.2f}")
