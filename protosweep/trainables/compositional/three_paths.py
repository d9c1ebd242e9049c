"""Models that judge the attribute, the object and the pair apart, and then join the three."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.nn.functional import cross_entropy

from protosweep.trainables.compositional.learner import Batch, Learner
from protosweep.trainables.compositional.model import BlockScorer, Model


class ThreePathModel(Model):
    """score(a, o) = the pair's logit + softmax(attribute logits)_a softmax(object logits)_o."""

    def primitive_scores(self, image: Any, text: Any) -> tuple[Tensor, Tensor]:
        """Logits [image, attribute] and [image, object]."""
        return self.scale * image.attr @ text.attr.T, self.scale * image.obj @ text.obj.T

    def block_scorer(self, image: Any) -> BlockScorer:
        attr_chance, obj_chance = (part.softmax(1) for part in self.primitive_scores(image, self.text(np.array([0]))()))
        composition = super().block_scorer(image)

        def score(pairs: np.ndarray) -> Tensor:
            attr, obj = self.parts_of(pairs)
            return composition(pairs).addcmul_(attr_chance.index_select(1, attr), obj_chance.index_select(1, obj))

        return score


class ThreePathLearner(Learner):
    model: ThreePathModel

    def pair_losses(self, image: Any, text: Any, batch: Batch) -> dict[str, Tensor]:
        return super().losses(image, text, batch)

    def losses(self, image: Any, text: Any, batch: Batch) -> dict[str, Tensor]:
        attr, obj = self.model.primitive_scores(image, text)
        primitives = cross_entropy(attr, batch.attr) + cross_entropy(obj, batch.obj)
        return self.pair_losses(image, text, batch) | {"primitives": self.settings.primitive_weight * primitives}
