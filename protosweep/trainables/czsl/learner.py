"""One training step: steps 1 to 8 of the method."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from protosweep.numerics import losses
from protosweep.numerics.bank import PrototypeBank, Transport
from protosweep.trainables.czsl.models import Model, Paths
from protosweep.trainables.czsl.settings import LGProSettings


@dataclass(frozen=True)
class Batch:
    """Each label is [image]. `seen_pair` is the position among the seen pairs."""

    inputs: Tensor
    attr: Tensor
    obj: Tensor
    seen_pair: Tensor


class Learner:
    def __init__(self, settings: LGProSettings, model: Model, bank: PrototypeBank | None, seen: np.ndarray) -> None:
        self.settings, self.model, self.bank = settings, model, bank
        self.scale = model.encoder.logit_scale
        self.text = model.text(seen)
        self.transport = Transport(settings.kappa, settings.eps, settings.sinkhorn_iterations, settings.gradient_steps)
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.Adam(self.parameters, settings.lr, weight_decay=settings.weight_decay, fused=True)

    def step(self, batch: Batch) -> dict[str, Tensor]:
        """Returns each weighted loss, still on the device."""
        image, text = self.model.image(batch.inputs), self.text()
        terms = self.feature_losses(image, text, batch)
        if self.bank is not None:
            features = torch.cat([image.attr, image.obj])
            labels = torch.cat([batch.attr, batch.obj + len(self.model.attrs)])
            assigned, prototype_terms = self.prototype_losses(self.bank, features, labels)
            terms |= prototype_terms
        self.optimiser.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        self.optimiser.step()
        if self.bank is not None:
            pull = self.settings.gamma if self.settings.anchoring == "proximal" else 0.0
            self.bank.update(features.detach(), assigned, self.settings.mu, pull)
        return {name: term.detach() for name, term in terms.items()}

    def feature_losses(self, image: Paths, text: Paths, batch: Batch) -> dict[str, Tensor]:
        """L_BAS. Every term that this returns is added to the loss, and logged under its name."""
        paths = list(zip(image, text, (batch.attr, batch.obj, batch.seen_pair), strict=True))
        used = paths if self.model.three_paths else paths[2:]
        return {"base": torch.stack([cross_entropy(self.scale * z @ t.T, labels) for z, t, labels in used]).sum()}

    def prototype_losses(
        self, bank: PrototypeBank, features: Tensor, labels: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Each sample's slot, and the weighted losses that follow from it."""
        settings, logits = self.settings, bank.logits(features)
        assigned = bank.assign(features, labels, logits, self.transport)
        targets = bank.prototypes.flatten(0, 1).index_select(0, assigned)
        contrast = losses.contrastive_loss(logits, bank.active.flatten(), assigned, settings.contrast_temperature)
        terms = {"pcl": settings.alpha * contrast, "pdl": settings.beta * losses.decorrelation_loss(features, targets)}
        if bank.anchors is not None and settings.anchoring == "feature" and settings.gamma:
            anchors = bank.anchors.flatten(0, 1)[assigned]
            terms["feature_sal"] = settings.gamma * losses.feature_anchoring_loss(features, assigned, anchors)
        return assigned, terms
