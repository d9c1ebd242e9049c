"""The settings that classification methods share."""

import re
from typing import Annotated

from pydantic import Field, field_validator

from protosweep.data.dataset import Dataset
from protosweep.errors import InputError
from protosweep.trainables.core import Workspace
from protosweep.trainables.core.settings import COST, OWN, PROTOCOL, STAGED, When
from protosweep.trainables.vision.recipe import Recipe
from protosweep.trainables.vision.settings import BackboneName, VisionSettings

IF_VIEWS = When(lambda settings: settings.views > 1)
Views = Annotated[int, STAGED, COST]
Confident = Annotated[float, IF_VIEWS]
TrainViews = Annotated[int, STAGED, OWN]
TRAIN_VIEWS = "Learn from this many fixed crops and flips of each image. 0 is the image itself."


class ClassifySettings(VisionSettings):
    """What evaluation needs."""

    backbone: BackboneName = Field("open_clip:ViT-B-16-quickgelu/openai", description="See Backbones.")
    class_level: Annotated[int | None, STAGED, PROTOCOL] = Field(
        None, ge=1, description="Where class folders are nested, which level holds the classes. 1 is the outermost."
    )
    holdout: Annotated[bool, STAGED, PROTOCOL] = Field(
        True, description="False sets no image aside where there is no validation split."
    )
    val_images: Annotated[int | None, STAGED, PROTOCOL] = Field(
        None, ge=1, description="Score only this many validation images, even by class."
    )
    test_images: Annotated[int | None, STAGED, PROTOCOL] = Field(
        None, ge=1, description="Score only this many test images, even by class."
    )

    def check_search(self, keys: set[str], workspace: Workspace) -> None:
        if not self.holdout:
            raise InputError("a search needs a validation split: 'holdout: false' is for fixed comparisons")

    def class_words(self, dataset: Dataset) -> dict[str, str]:
        """Class id to the words in prompts."""
        names = self.names
        return {
            key: names.get(key, names.get(name, name.replace("_", " "))) for key, name in dataset.class_names.items()
        }


class TemplateSettings(ClassifySettings):
    """For a method with one prompt for each class."""

    template: str = Field(
        "a photo of a {class} with {concept}.", description="Baselines use it without its concept, so that they match."
    )

    @classmethod
    def needed_fields(cls) -> set[str]:
        return {"class"}

    @field_validator("template")
    @classmethod
    def _known_fields(cls, template: str) -> str:
        if not cls.needed_fields() <= set(re.findall(r"\{(\w*)\}", template)) <= {"class", "concept"}:
            needed = " and ".join(f"{{{name}}}" for name in sorted(cls.needed_fields()))
            raise ValueError(f"it must hold {needed}, and no other field")
        return template

    @property
    def plain_template(self) -> str:
        """The template without its concept, and without the word that leads to it."""
        return re.sub(r",?(\s+\w+)?\s*\{concept\}", "", self.template, count=1)


class ViewSettings(TemplateSettings):
    """For a method that also looks at augmented views of each image."""

    views: Views = Field(64, ge=2, le=1024, description="Views of an image, the clean one included.")
    augmix: Annotated[bool, STAGED, IF_VIEWS] = Field(
        True, description="Add AugMix to the views. The papers leave it out on ImageNet."
    )


class LabelledSettings(ClassifySettings):
    """For a classifier that learns from the training split."""

    shots: Annotated[int | None, STAGED, COST] = Field(
        None, ge=1, description="Learn from this many images of each class, drawn by the seed. Null is all of them."
    )
    train_views: TrainViews = Field(0, ge=0, le=1024, description=TRAIN_VIEWS)


class TrainingSettings(Recipe, LabelledSettings):
    """For a classifier that is trained by gradient steps."""

    lr: float = Field(1e-3, gt=0, description="The learning rate.")
    weight_decay: float = Field(0.0, ge=0, description="The weight decay.")
    epochs: int = Field(20, ge=1, description="Passes over the training images.")
    batch_size: int = Field(64, ge=1, description="Images for each step.")
