"""ZERO: the most confident views of an image vote."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from protosweep.numerics import views as view_rules
from protosweep.trainables.classification.cosine import CosineClassifier
from protosweep.trainables.classification.settings import Confident, ViewSettings
from protosweep.trainables.core.settings import OWN


class ZeroSettings(ViewSettings):
    confident: Annotated[Confident, OWN] = Field(0.3, gt=0, le=1, description="The share of views that vote.")


class Zero(CosineClassifier):
    Settings = ZeroSettings
    gives_logits = False

    def combine_views(self, views: Tensor) -> Tensor:
        return view_rules.zero_votes(self.logits(views), self.settings.confident)
