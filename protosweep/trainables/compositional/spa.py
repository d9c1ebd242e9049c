"""SPA's loss: each learned word should stay as near to its neighbours as it started."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import kl_div, normalize

from protosweep.backbones.prompts import Prompts
from protosweep.trainables.compositional.model import CONTEXT
from protosweep.trainables.compositional.soft_prompts import PromptModel

NEIGHBOURS = 5
TEMPERATURE = 0.1


class Neighbourhoods:
    """Each word's nearest others among unit features [word, dim], and how it shares itself out among them."""

    def __init__(self, features: Tensor) -> None:
        cosines = (features @ features.T).fill_diagonal_(-torch.inf)
        self.nearest = cosines.topk(min(NEIGHBOURS, len(features) - 1)).indices
        self.start = self._log_shares(features)

    def _log_shares(self, features: Tensor) -> Tensor:
        return ((features @ features.T).gather(1, self.nearest) / TEMPERATURE).log_softmax(1)

    def drift(self, features: Tensor) -> Tensor:
        """KL(start ‖ now), as a mean over words and neighbours."""
        terms = kl_div(self._log_shares(features), self.start, reduction="none", log_target=True)
        return terms.sum() / max(terms.numel(), 1)


class StructureLoss:
    """Over the words of the seen pairs, each in a fixed template. Attributes and objects are kept apart."""

    def __init__(self, model: PromptModel, seen: np.ndarray) -> None:
        backbone = model.get_backbone()
        context, ending = backbone.pieces(CONTEXT), backbone.later_pieces("object")
        self.model, self.fixed = model, backbone.token_embedding.weight[context + ending]
        before, after = range(len(context)), range(len(context), len(self.fixed))
        attrs, objs = (np.unique(part).tolist() for part in np.divmod(seen, len(model.objs)))
        first_attr, first_obj = len(self.fixed), len(self.fixed) + len(model.attrs)
        sequences = [(*before, first_attr + attr, *after) for attr in attrs]
        sequences += [(*before, first_obj + obj) for obj in objs]
        self.prompts, self.counts = Prompts(backbone, sequences, model.text_chunk), [len(attrs), len(objs)]
        with torch.no_grad():
            self.kinds = [Neighbourhoods(features) for features in self._features(model.starting_words())]

    def _features(self, words: Tensor) -> tuple[Tensor, ...]:
        with self.model.encoder.autocast():
            features = self.prompts(torch.cat([self.fixed, words]))
        return normalize(features.float(), dim=-1).split(self.counts)

    def __call__(self) -> Tensor:
        now = self._features(self.model.word_vectors())
        return torch.stack([kind.drift(features) for kind, features in zip(self.kinds, now, strict=True)]).sum()
