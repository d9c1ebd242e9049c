"""The labelled images that a run learns from: all of the training split, or a few of each class."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from protosweep.backbones.image_work import ImageWork
from protosweep.errors import InputError
from protosweep.system.files import derive_seed
from protosweep.trainables.classification.inputs import VIEW_CACHE_KEYS, ClassifyInputs
from protosweep.trainables.vision.views import Views, view_work

LEAST_AREA = 0.5
NAMED = 5


def draw_shots(labels: np.ndarray, shots: int, seed: int) -> np.ndarray:
    """Positions among `labels`. The stream serves nothing else, so every method with this seed gets the same.

    More shots keep the images that fewer shots had.
    """
    order = np.random.default_rng(derive_seed("shots", seed)).permutation(len(labels))
    return np.sort(np.concatenate([order[labels[order] == label][:shots] for label in np.unique(labels)]))


class LabelledInputs(ClassifyInputs):
    def sets_images_aside(self) -> bool:
        return bool(self.dataset().carved_from and self.settings.holdout)

    def images(self, split: str) -> tuple[list[Path], np.ndarray]:
        dataset = self.dataset()
        if dataset.carved_from != "train" or self.settings.holdout or split == "test":
            return super().images(split)
        examples = [one for one in dataset.examples if one.split != "test" and split == "train"]
        return [dataset.path(example) for example in examples], dataset.numbered(one.label for one in examples)

    def drawn(self, seed: int) -> tuple[list[Path], np.ndarray]:
        paths, labels = self.images("train")
        if not self.settings.shots:
            return paths, labels
        positions = draw_shots(labels, self.settings.shots, seed)
        return [paths[position] for position in positions], labels[positions]

    def _training_work(self, paths: list[Path]) -> ImageWork:
        if not self.settings.train_views:
            return self.encoder.feature_work(paths)
        # The views do not follow the run's seed, so an image that two seeds draw is encoded once.
        return view_work(Views(self.settings.train_views, False, 0, LEAST_AREA), self.encoder, paths)

    def training_set(self, seed: int) -> tuple[Tensor, Tensor]:
        """Unit features [image, view, dim], and labels [image]."""
        paths, labels = self.drawn(seed)
        if self.settings.train_views:
            features = self._training_work(paths).reader()(range(len(paths)))
        else:
            features = self.encoder.images(paths)[:, None]
        return features.to(self.workspace.device), torch.from_numpy(labels).to(self.workspace.device)

    def check_local(self) -> None:
        super().check_local()
        root, labels = self.dataset().root, self.images("train")[1]
        if not len(labels):
            raise InputError(
                f"{root} has no train images, and this method needs some to learn from. "
                "`protosweep data split` divides a folder of classes"
            )
        if len(set(labels)) < 2:
            raise InputError(f"the train images of {root} are all of one class")

    def per_seed_cache(self) -> object:
        if not self.settings.shots:
            return super().per_seed_cache()
        return self.settings.model_dump(include={*VIEW_CACHE_KEYS, "shots", "train_views"})

    def image_work(self, seed: int, test: bool) -> list[ImageWork]:
        return [self._training_work(self.drawn(seed)[0]), *super().image_work(seed, test)]

    def caveats(self) -> list[str]:
        found, shots, words = super().caveats(), self.settings.shots, list(self.class_words().values())
        counts = np.bincount(self.images("train")[1], minlength=len(words))
        if shots:
            found.append(
                f"{shots} shots, drawn from {counts.sum():,} training images; "
                f"any tuning also used {len(self.images('val')[1]):,} labelled validation images"
            )
            drawn = counts.clip(max=shots)
            if (shared := (drawn**2 / counts.clip(min=1)).sum() / drawn.sum()) > 0.5:
                found.append(f"two seeds share {shared:.0%} of their shots, so the spread over seeds is too small")
        if short := [f"{word} has {count}" for word, count in zip(words, counts, strict=True) if count < (shots or 1)]:
            more = f", and {len(short) - NAMED} more classes" if len(short) > NAMED else ""
            found.append(f"too few training images: {', '.join(short[:NAMED])}{more}")
        return found
