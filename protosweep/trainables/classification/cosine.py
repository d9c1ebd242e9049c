"""Classifiers that score an image by its cosine to one text feature for each class."""

import functools
from abc import abstractmethod
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.language.prompts import fill
from protosweep.trainables.classification.classifier import Classifier
from protosweep.trainables.classification.settings import ClassifySettings, TemplateSettings


class CosineClassifier(Classifier):
    """By itself, each class's feature is that of its prompt from the template."""

    Settings: ClassVar[type[ClassifySettings]] = TemplateSettings

    @functools.cached_property
    def class_features(self) -> Tensor:
        return self.encoder.texts([fill(self.settings.plain_template, {"class": word}) for word in self.words])

    def logits(self, features: Tensor) -> Tensor:
        return self.scale * features @ self.class_features.T


class MeanPromptClassifier(CosineClassifier):
    """Each class's feature is the mean over several prompts."""

    @abstractmethod
    def class_prompts(self) -> list[list[str]]:
        """For each class, in order."""

    @functools.cached_property
    def class_features(self) -> Tensor:
        return normalize(torch.stack([own.mean(0) for own in self.encoder.text_groups(self.class_prompts())]), dim=-1)
