"""Tip-Adapter: zero-shot logits, plus a vote by the training images that are near."""

import functools
from typing import Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from protosweep.system.files import Arrays
from protosweep.trainables.classification.cosine import CosineClassifier
from protosweep.trainables.classification.settings import TRAIN_VIEWS, LabelledSettings, TemplateSettings, TrainViews
from protosweep.trainables.classification.shots import LabelledInputs

IMAGES_AT_ONCE = 1024


class TipAdapterSettings(LabelledSettings, TemplateSettings):
    train_views: TrainViews = Field(10, ge=0, le=1024, description=TRAIN_VIEWS)
    alpha: float = Field(2.0, ge=0, description="α, the weight of the training images' vote.")
    beta: float = Field(1.0, gt=0, description="β, how fast a vote fades with distance.")


class TipAdapter(CosineClassifier):
    Settings = TipAdapterSettings
    Inputs = LabelledInputs
    inputs: LabelledInputs

    @functools.cached_property
    def remembered(self) -> dict[str, Tensor]:
        features, labels = self.inputs.training_set(self.seed)
        return {"keys": normalize(features.mean(1), dim=-1), "labels": labels}

    def logits(self, features: Tensor) -> Tensor:
        keys, ballots = self.remembered["keys"], one_hot(self.remembered["labels"], len(self.words)).float()
        votes = [(-self.settings.beta * (1 - part @ keys.T)).exp() @ ballots for part in features.split(IMAGES_AT_ONCE)]
        return super().logits(features) + self.settings.alpha * torch.cat(votes)

    def state_dict(self) -> dict[str, Any]:
        return self.remembered

    def load_state_dict(self, state: Arrays) -> None:
        self.remembered = {name: torch.tensor(value).to(self.workspace.device) for name, value in state.items()}
