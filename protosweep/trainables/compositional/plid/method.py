"""PLID's losses, with their margins, and the method."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize, one_hot

from protosweep.trainables.compositional import model as models
from protosweep.trainables.compositional.layers import GroupMeans
from protosweep.trainables.compositional.learner import Batch, Learner
from protosweep.trainables.compositional.model import Paths
from protosweep.trainables.compositional.plid.inputs import PLIDInputs
from protosweep.trainables.compositional.plid.model import LastBlockModel, PLIDModel, PLIDText
from protosweep.trainables.compositional.plid.settings import PLIDSettings
from protosweep.trainables.compositional.trainer import TrainedMethod

ADAM_EPS = 1e-4
BETA = 9  # λ is drawn from Beta(1, 9)


def unit_samples(means: Tensor, sentences: Tensor) -> Tensor:
    """means [class, dim], sentences [class, sentence, dim] -> like sentences."""
    return normalize(means[:, None] + sentences, dim=-1)


def margins(features: Tensor, samples: Tensor, labels: Tensor, scale: float) -> Tensor:
    """[image, class]: half the variance of a class's logit less the true one's, if dimensions were independent."""
    centred, weights = samples - samples.mean(1, keepdim=True), features.square()
    spreads = weights @ centred.square().sum(1).T
    shared = (weights[:, None] * centred.index_select(0, labels)).flatten(1) @ centred.flatten(1).T
    return scale**2 / 2 * (spreads.gather(1, labels[:, None]) + spreads - 2 * shared) / (samples.shape[1] + 1)


def smoothed_labels(labels: Tensor, attr_of_pair: Tensor, smoothing: float) -> Tensor:
    """[image, pair]. A pair that is its attribute's only one keeps its whole label."""
    own = one_hot(labels, len(attr_of_pair)).float()
    others = (attr_of_pair[labels, None] == attr_of_pair).float() - own
    shares = smoothing * others / others.sum(1, keepdim=True).clamp(min=1)
    return shares + own * (1 - shares.sum(1, keepdim=True))


class PLIDLearner(Learner):
    model: PLIDModel

    def __init__(self, settings: Any, model: PLIDModel, seen: np.ndarray) -> None:
        super().__init__(settings, model, seen)
        sentences, (attr, obj) = model.sentence_features(seen), model.parts_of(seen)
        self.attr_sentences = GroupMeans(len(model.attrs)).add(sentences, attr).means()
        self.obj_sentences = GroupMeans(len(model.objs)).add(sentences, obj).means()

    def parameter_groups(self) -> list[dict[str, Any]]:
        return [{"params": self.parameters, "eps": ADAM_EPS}]

    def _pair_margins(self, image: Paths, text: PLIDText, batch: Batch) -> Tensor:
        samples = unit_samples(text.pair, text.sentences)
        if self.settings.margin_by == "pair":
            return margins(image.pair, samples, batch.seen_pair, self.scale)
        by_obj = GroupMeans(len(self.model.objs)).add(samples, text.obj).means()
        return margins(image.pair, by_obj, batch.obj, self.scale).index_select(1, text.obj)

    def losses(self, image: Paths, text: PLIDText, batch: Batch) -> dict[str, Tensor]:
        attr_text, obj_text = self.model.primitive_means([text])
        attr, obj = self.model.logits(image.attr, attr_text), self.model.logits(image.obj, obj_text)
        share = 1 - torch.rand((), device=attr.device) ** (1 / BETA)
        pair = self.model.mixed(image, text, attr, obj, share) + self._pair_margins(image, text, batch)
        attr = attr + margins(image.attr, unit_samples(attr_text, self.attr_sentences), batch.attr, self.scale)
        obj = obj + margins(image.obj, unit_samples(obj_text, self.obj_sentences), batch.obj, self.scale)
        primitives = cross_entropy(attr, batch.attr) + cross_entropy(obj, batch.obj)
        return {
            "base": cross_entropy(pair, smoothed_labels(batch.seen_pair, text.attr, self.settings.smoothing)),
            "primitives": self.settings.primitive_weight * primitives,
        }


class PLID(TrainedMethod):
    Settings = PLIDSettings
    Inputs = PLIDInputs
    Learner = PLIDLearner
    inputs: PLIDInputs
    model: PLIDModel

    @classmethod
    def model_class(cls, settings: Any) -> type[models.Model]:
        return LastBlockModel if settings.last_block else PLIDModel

    def new_learner(self) -> PLIDLearner:
        words = self.inputs.described_pairs().values()
        self.model.describe(dict(zip(words, self.inputs.texts(self.seed), strict=True)))
        return self.Learner(self.settings, self.model, self.seen)
