"""DiffTPT: TPT with more views, which the user has generated, and a filter for those that stray from the image."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.backbones.image_work import ImageWork
from protosweep.data.pictures import pictures_in
from protosweep.errors import InputError
from protosweep.numerics.views import similar_and_confident
from protosweep.trainables.classification.inputs import ClassifyInputs
from protosweep.trainables.classification.settings import Confident
from protosweep.trainables.classification.tpt import TPT, TPTSettings
from protosweep.trainables.core import Places
from protosweep.trainables.core.settings import COST, OWN, STAGED, Content


class DiffTPTSettings(TPTSettings):
    generated: Annotated[str, Content(Places.required), STAGED] = Field(
        description="A folder of generated views. Those of `test/cat/1.jpg` are in `test/cat/1/`, `cat/1/` or `1/`."
    )
    similar: float = Field(0.8, gt=0, le=1, description="The share of views that is kept for being like the image.")
    confident: Annotated[Confident, OWN] = Field(0.3, gt=0, le=1, description="The share of those that count.")
    steps: Annotated[int, OWN, COST] = Field(4, ge=1, description="Steps on the prompt, for each image.")


def generated_views(root: Path, images: Sequence[Path]) -> list[list[Path]]:
    """Each image's views are in the folder under `root` that is named by the longest end of the image's path."""
    owners: dict[Path, Path] = {}
    found = []
    for image in images:
        parts = image.absolute().with_suffix("").parts
        folders = (root.joinpath(*parts[start:]) for start in range(1, len(parts)))
        folder = next((folder for folder in folders if folder.is_dir()), None)
        if not folder or not (views := pictures_in(folder)):
            raise InputError(f"{image} has no generated views: put them in {folder or root.joinpath(*parts[-2:])}")
        if owners.setdefault(folder, image) != image:
            raise InputError(
                f"the views in {folder} could be those of {owners[folder]} or of {image}. "
                "Name the folders by more of each image's path"
            )
        found.append(views)
    return found


class DiffTPTInputs(ClassifyInputs):
    def _generated(self, splits: Sequence[str]) -> list[Path]:
        images = [path for split in splits for path in self.images(split)[0]]
        return [view for own in generated_views(Path(self.settings.generated), images) for view in own]

    def check_local(self) -> None:
        super().check_local()
        self._generated(["val", "test"])

    def image_work(self, seed: int, test: bool) -> list[ImageWork]:
        views = self._generated(["val", "test"] if test else ["val"])
        return [*super().image_work(seed, test), self.encoder.feature_work(views)]


class DiffTPT(TPT):
    Settings = DiffTPTSettings
    Inputs = DiffTPTInputs
    predicts_with = ("backbone", "generated")

    def views_of(self, paths: Sequence[Path]) -> Iterator[Tensor]:
        groups = generated_views(Path(self.settings.generated), paths)
        read, start = self.encoder.feature_work([view for own in groups for view in own]).reader(), 0
        for augmented, own in zip(super().views_of(paths), groups, strict=True):
            generated = read(range(start, start + len(own))).to(augmented.device)
            start += len(own)
            yield torch.cat([augmented, normalize(generated, dim=-1)])

    def chosen_views(self, logits: Tensor) -> Tensor:
        return similar_and_confident(logits, self.settings.similar, self.settings.confident)
