"""MTA: an image's feature is the robust mode of its views' features."""

from torch import Tensor

from protosweep.numerics import views as view_rules
from protosweep.trainables.classification.cosine import CosineClassifier
from protosweep.trainables.classification.settings import ViewSettings


class MTA(CosineClassifier):
    Settings = ViewSettings

    def combine_views(self, views: Tensor) -> Tensor:
        return self.logits(view_rules.mta_mode(views, self.logits(views)))
