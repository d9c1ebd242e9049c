"""TPT tunes the prompt on each image's views. C-TPT also keeps the classes' features apart."""

import functools
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from protosweep.numerics import views as view_rules
from protosweep.trainables.classification.context import ContextPrompts, word_vectors
from protosweep.trainables.classification.cosine import CosineClassifier
from protosweep.trainables.classification.settings import ClassifySettings, Confident, ViewSettings
from protosweep.trainables.core.settings import COST, OWN


class TPTSettings(ViewSettings):
    confident: Confident = Field(0.1, gt=0, le=1, description="The share of views that count.")
    lr: float = Field(5e-3, gt=0, description="The size of a step on the prompt.")
    steps: Annotated[int, OWN, COST] = Field(1, ge=1, description="Steps on the prompt, for each image.")

    @property
    def has_soft_prompts(self) -> bool:
        return True


class CTPTSettings(TPTSettings):
    dispersion: float = Field(50.0, ge=0, description="C-TPT's weight on the spread of the class features.")


class TPT(CosineClassifier):
    """The words before the class are the context. Each image tunes it from the same start."""

    Settings: ClassVar[type[ClassifySettings]] = TPTSettings

    @functools.cached_property
    def prompter(self) -> tuple[Tensor, ContextPrompts]:
        """The starting context, and the function from a context to unit class features."""
        before, _, after = self.settings.plain_template.partition("{class}")
        context = word_vectors(self.encoder, before.strip()).requires_grad_()
        return context, ContextPrompts(self.encoder, len(context), [word + after for word in self.words])

    @functools.cached_property
    def start_features(self) -> Tensor:
        """Every image starts from the same context, so this forward pass and its graph serve them all."""
        context, encode = self.prompter
        return encode(context)

    def chosen_views(self, logits: Tensor) -> Tensor:
        return view_rules.most_confident(logits, self.settings.confident)

    def loss(self, views: Tensor, class_features: Tensor) -> Tensor:
        """`views` are the chosen ones."""
        return view_rules.marginal_entropy(self.scale * views @ class_features.T)

    def combine_views(self, views: Tensor) -> Tensor:
        start, encode = self.prompter
        chosen = views[self.chosen_views(self.scale * views @ self.start_features.detach().T)]
        context = start.detach().clone().requires_grad_()
        optimiser = torch.optim.AdamW([context], self.settings.lr)
        (context.grad,) = torch.autograd.grad(self.loss(chosen, self.start_features), start, retain_graph=True)
        optimiser.step()
        for _ in range(self.settings.steps - 1):
            (context.grad,) = torch.autograd.grad(self.loss(chosen, encode(context)), context)
            optimiser.step()
        with torch.no_grad():
            return self.scale * views[0] @ encode(context).T


class CTPT(TPT):
    Settings = CTPTSettings

    def loss(self, views: Tensor, class_features: Tensor) -> Tensor:
        spread = (class_features - class_features.mean(0)).norm(dim=1).mean()
        return super().loss(views, class_features) - self.settings.dispersion * spread
