"""An epoch's batches. Order and augmentation follow from the seed, the epoch and the step alone."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from protosweep.numerics.augment import draw_homographies, warp
from protosweep.system.files import derive_seed
from protosweep.trainables.compositional.learner import Batch
from protosweep.trainables.compositional.model import Model


class Batches:
    """Reads training images in a seeded order. Pixels are fetched ahead, and augmented on the device."""

    def __init__(
        self, model: Model, read: Callable[[Sequence[int]], Tensor], pairs: np.ndarray, seen: np.ndarray, seed: int
    ) -> None:
        self.model, self.read, self.seed = model, read, seed
        self.labels = torch.from_numpy(np.stack([*np.divmod(pairs, len(model.objs)), np.searchsorted(seen, pairs)]))

    def epoch(self, epoch: int, first_step: int = 0) -> Iterator[Batch]:
        device, settings = self.model.device, self.model.settings
        generator = torch.Generator().manual_seed(derive_seed(self.seed, epoch))
        order = torch.randperm(self.labels.shape[1], generator=generator)
        labels = self.labels[:, order].to(device).split(settings.batch_size, 1)[first_step:]
        if not self.model.reads_pixels:
            for positions, own in zip(order.to(device).split(settings.batch_size)[first_step:], labels, strict=True):
                yield Batch(self.read(positions).to(device), *own)
            return
        homographies = draw_homographies(len(order), generator).to(device).split(settings.batch_size)[first_step:]
        pixels = self._prefetched(order.split(settings.batch_size)[first_step:])
        for inputs, own, homography in zip(pixels, labels, homographies, strict=True):
            moved = inputs.to(device, non_blocking=True)
            yield Batch(warp(moved, homography) if getattr(settings, "augment", False) else moved, *own)

    def _prefetched(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        def load(positions: Tensor) -> Tensor:
            pixels = self.read(positions.tolist())
            return pixels.pin_memory() if self.model.device == "cuda" else pixels

        with ThreadPoolExecutor(2) as pool:
            waiting = [pool.submit(load, positions) for positions in batches[:3]]
            for step in range(len(batches)):
                waiting += [pool.submit(load, positions) for positions in batches[step + 3 : step + 4]]
                yield waiting.pop(0).result()
