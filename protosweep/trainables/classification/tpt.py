"""TPT tunes the prompt on each image's views. C-TPT also keeps the classes' features apart."""

import functools
from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.backbones.prompts import Prompts
from protosweep.numerics import views as view_rules
from protosweep.trainables.classification.cosine import CosineClassifier
from protosweep.trainables.classification.settings import ClassifySettings, Confident, ViewSettings


class TPTSettings(ViewSettings):
    confident: Confident = Field(0.1, gt=0, le=1, description="The share of views that count.")
    lr: float = Field(5e-3, gt=0, description="The size of TPT's one step.")

    @property
    def has_soft_prompts(self) -> bool:
        return True


class CTPTSettings(TPTSettings):
    dispersion: float = Field(50.0, ge=0, description="C-TPT's weight on the spread of the class features.")


class TPT(CosineClassifier):
    """The words before the class are the context. Each image gets one step on it, from the same start."""

    Settings: ClassVar[type[ClassifySettings]] = TPTSettings

    @functools.cached_property
    def prompter(self) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        """The starting context, and the function from a context to unit class features."""
        backbone = self.encoder.backbone(self.encoder.half_precision)
        before, _, after = self.settings.plain_template.partition("{class}")
        context = backbone.token_embedding.weight[backbone.pieces(before.strip())].clone().requires_grad_()
        pieces = backbone.later_pieces if before.strip() else backbone.pieces
        endings = [pieces(word + after) for word in self.words]
        used = sorted({piece for ending in endings for piece in ending})
        entry = {piece: len(context) + index for index, piece in enumerate(used)}
        sequences = [(*range(len(context)), *(entry[piece] for piece in ending)) for ending in endings]
        prompts, fixed = Prompts(backbone, sequences, 16_384), backbone.token_embedding.weight[used]

        def encode(vectors: Tensor) -> Tensor:
            with self.encoder.autocast():
                features = prompts(torch.cat([vectors, fixed]))
            return normalize(features.float(), dim=-1)

        return context, encode

    @functools.cached_property
    def start_features(self) -> Tensor:
        """Every image starts from the same context, so this forward pass and its graph serve them all."""
        context, encode = self.prompter
        return encode(context)

    def loss(self, views: Tensor, class_features: Tensor) -> Tensor:
        logits = self.scale * views @ class_features.T
        return view_rules.marginal_entropy(logits[view_rules.most_confident(logits, self.settings.confident)])

    def combine_views(self, views: Tensor) -> Tensor:
        start, encode = self.prompter
        context = start.detach().clone().requires_grad_()
        (context.grad,) = torch.autograd.grad(self.loss(views, self.start_features), start, retain_graph=True)
        torch.optim.AdamW([context], self.settings.lr).step()
        with torch.no_grad():
            return self.scale * views[0] @ encode(context).T


class CTPT(TPT):
    Settings = CTPTSettings

    def loss(self, views: Tensor, class_features: Tensor) -> Tensor:
        spread = (class_features - class_features.mean(0)).norm(dim=1).mean()
        return super().loss(views, class_features) - self.settings.dispersion * spread
