"""COLA: optimal transport between an image's views and each class's texts, in the subspace that the texts span."""

import functools
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from protosweep.language.prompts import fill
from protosweep.numerics.views import transport_scores
from protosweep.trainables.classification.classifier import Classifier
from protosweep.trainables.classification.cupl import CuPLInputs, CuPLSettings
from protosweep.trainables.classification.settings import IF_VIEWS, Views, ViewSettings
from protosweep.trainables.core.settings import OWN, STAGED, SWITCH, When
from protosweep.trainables.vision.settings import TransportSolver


class COLASettings(CuPLSettings, ViewSettings):
    views: Annotated[Views, OWN] = Field(5, ge=1, le=1024, description="Views of an image, the clean one included.")
    augmix: Annotated[bool, STAGED, OWN, IF_VIEWS] = Field(False, description="Add AugMix to the views.")
    project: Annotated[bool, SWITCH] = Field(
        True, description="Project the views onto the texts' subspace. Without it, this is AWT."
    )
    rank: Annotated[int, When(lambda settings: settings.project)] = Field(
        256, ge=1, description="The most directions that the subspace has."
    )
    solver: TransportSolver = "fused"


class COLA(Classifier):
    Settings = COLASettings
    Inputs = CuPLInputs

    @functools.cached_property
    def texts(self) -> tuple[Tensor, Tensor]:
        """Unit features [class, text, dim] of the template and M - 1 descriptions, and which are not padding."""
        plain = self.encoder.texts([fill(self.settings.plain_template, {"class": word}) for word in self.words])
        described = self.encoder.text_groups(self.known["lines"])
        groups = [
            torch.cat([first[None], rest])[: self.settings.m] for first, rest in zip(plain, described, strict=True)
        ]
        features = pad_sequence(groups, batch_first=True)
        return features, features.any(2)

    @functools.cached_property
    def subspace(self) -> Tensor:
        """Orthonormal rows [direction, dim]."""
        features, present = self.texts
        rows = features[present].cpu()
        directions = torch.linalg.svd(rows.double(), full_matrices=False).Vh
        return directions[: min(self.settings.rank, int(torch.linalg.matrix_rank(rows)))].to(features)

    def combine_views(self, views: Tensor) -> Tensor:
        if self.settings.project:
            views = normalize(views @ self.subspace.T @ self.subspace, dim=-1)
        features, present = self.texts
        return transport_scores(views @ features.mT, present, self.scale, self.settings.solver)

    def logits(self, features: Tensor) -> Tensor:
        return torch.stack([self.combine_views(feature[None]) for feature in features])
