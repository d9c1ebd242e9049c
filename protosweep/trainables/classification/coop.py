"""CoOp on classes: learned context vectors before each class's name."""

from typing import Annotated, Any, Literal

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from protosweep.trainables.classification.context import ContextPrompts, word_vectors
from protosweep.trainables.classification.settings import TRAIN_VIEWS, TrainingSettings, TrainViews
from protosweep.trainables.classification.trainer import TrainedClassifier
from protosweep.trainables.core.settings import OWN

EPOCHS_BY_SHOTS = {1: 50, 2: 100, 3: 100, 4: 100}
START_SD = 0.02
MOMENTUM = 0.9


class CoOpSettings(TrainingSettings):
    context: Annotated[int, Field(ge=1)] | Annotated[str, Field(pattern=r"\S")] = Field(
        16, description="How many random vectors the context starts as, or the words that it starts as."
    )
    lr: Annotated[float, OWN] = Field(2e-3, gt=0, description="SGD's learning rate.")
    weight_decay: float = Field(5e-4, ge=0, description="The weight decay.")
    epochs: int = Field(200, ge=1, description="Passes over the training images: 50 at 1 shot, and 100 at 2 to 4.")
    batch_size: int = Field(32, ge=1, description="Images for each step.")
    train_views: TrainViews = Field(10, ge=0, le=1024, description=TRAIN_VIEWS)
    schedule: Literal["constant", "cosine", "step"] = Field("cosine", description="The learning rate over time.")
    warmup: float = Field(1.0, ge=0, description="Epochs over which the rate first rises from 0.")
    keep: Literal["best", "last"] = Field("last", description="The epoch that is kept.")

    @model_validator(mode="before")
    @classmethod
    def _epochs_by_shots(cls, given: Any) -> Any:
        shots = given.get("shots")
        return {"epochs": EPOCHS_BY_SHOTS[shots]} | given if shots in list(EPOCHS_BY_SHOTS) else given

    @property
    def has_soft_prompts(self) -> bool:
        return True


class ContextModel(nn.Module):
    def __init__(self, context: Tensor, prompts: ContextPrompts, scale: float) -> None:
        super().__init__()
        self.context, self.prompts, self.scale = nn.Parameter(context), prompts, scale

    def forward(self, features: Tensor) -> Tensor:
        return self.scale * features @ self.prompts(self.context).T


class CoOp(TrainedClassifier):
    Settings = CoOpSettings

    def new_model(self) -> nn.Module:
        start = self.settings.context
        if isinstance(start, str):
            context = word_vectors(self.encoder, start)
        else:
            context = START_SD * torch.randn(start, word_vectors(self.encoder, "a").shape[1])
        prompts = ContextPrompts(self.encoder, len(context), [f"{word}." for word in self.words])
        return ContextModel(context, prompts, self.scale)

    def new_optimiser(self, trained: list[nn.Parameter]) -> torch.optim.Optimizer:
        return torch.optim.SGD(trained, self.settings.lr, MOMENTUM, weight_decay=self.settings.weight_decay)
