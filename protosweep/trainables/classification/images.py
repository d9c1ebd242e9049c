"""The images that a classification run scores, and their augmented views."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from protosweep.backbones.encoder import Encoder
from protosweep.data.dataset import Dataset
from protosweep.trainables.classification.settings import ClassifySettings, ViewSettings
from protosweep.trainables.vision.views import Views, view_work


def scored_images(settings: ClassifySettings, dataset: Dataset, split: str) -> tuple[list[Path], np.ndarray]:
    examples = dataset.by_split[split]
    if dataset.carved_from == "test" and not settings.holdout and split != "train":
        examples = [] if split == "val" else [one for one in dataset.examples if one.split in ("val", "test")]
    if limit := {"val": settings.val_images, "test": settings.test_images}.get(split):
        counts: Counter[tuple[str, ...]] = Counter()
        turns = []
        for example in examples:
            counts[example.label] += 1
            turns.append(counts[example.label])
        examples = [examples[index] for index in sorted(np.argsort(turns, kind="stable")[:limit])]
    return [dataset.path(example) for example in examples], dataset.numbered(example.label for example in examples)


def augmented_views(settings: ViewSettings, seed: int) -> Views:
    return Views(settings.views - 1, settings.augmix, seed)


def view_features(settings: ViewSettings, seed: int, encoder: Encoder, paths: Sequence[Path]) -> Iterator[Tensor]:
    """Unit features [view, dim] for each image, with the clean view first."""
    read = view_work(augmented_views(settings, seed), encoder, paths).reader()
    for position, clean in enumerate(encoder.images(paths)):
        yield torch.cat([clean[None], read([position])[0].to(encoder.device)])
