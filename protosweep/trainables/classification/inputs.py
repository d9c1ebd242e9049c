"""What classification runs share, encoded before any trial starts."""

from pathlib import Path

import numpy as np

from protosweep.backbones.image_work import ImageWork
from protosweep.language.bank import TextBank
from protosweep.trainables.classification.images import augmented_views, scored_images
from protosweep.trainables.vision.inputs import VisionInputs
from protosweep.trainables.vision.views import view_work

VIEW_CACHE_KEYS = {
    "data",
    "class_level",
    "backbone",
    "precision",
    "holdout",
    "val_images",
    "test_images",
    "views",
    "augmix",
}


class ClassifyInputs(VisionInputs):
    kind = "classes"

    def class_words(self) -> dict[str, str]:
        return self.settings.class_words(self.dataset())

    def prompt_words(self) -> list[str]:
        return [*self.class_words().values(), getattr(self.settings, "template", "")]

    def lines_in(self, path: str) -> list[list[str]]:
        return TextBank.read(Path(path)).lookup("class", self.class_words(), path)

    def images(self, split: str) -> tuple[list[Path], np.ndarray]:
        """The paths, and each one's class number."""
        return scored_images(self.settings, self.dataset(), split)

    def per_seed_cache(self) -> object:
        return self.settings.model_dump(include=VIEW_CACHE_KEYS) if getattr(self.settings, "views", 1) > 1 else None

    def image_work(self, seed: int, test: bool) -> list[ImageWork]:
        found = []
        for split in ["val", "test"] if test else ["val"]:
            if paths := self.images(split)[0]:
                found.append(self.encoder.feature_work(paths))
                if getattr(self.settings, "views", 1) > 1:
                    found.append(view_work(augmented_views(self.settings, seed), self.encoder, paths))
        return found

    def sets_images_aside(self) -> bool:
        source = self.dataset().carved_from
        return source == "train" or bool(source and self.settings.holdout)

    def caveats(self) -> list[str]:
        found, dataset = super().caveats(), self.dataset()
        if self.sets_images_aside():
            found.append(
                f"no validation split was given: a fifth of the {dataset.carved_from} images were set aside for it "
                f"({len(dataset.by_split['val']):,} images)"
            )
        if self.settings.test_images:
            found.append(f"subset: at most {self.settings.test_images} test images")
        return found
