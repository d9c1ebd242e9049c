"""How well the prototypes cover the features (LGPro's Table 8 and Fig. 3)."""

import numpy as np
import torch
from torch import Tensor

from protosweep.numerics.bank import PrototypeBank
from protosweep.system.files import Arrays

SAMPLE_IMAGES = 200


def prototype_quality(bank: PrototypeBank, features: Tensor, labels: Tensor) -> dict[str, float]:
    """Mean cosine distance to the nearest own prototype, and between the prototypes of a primitive."""
    nearest = []
    for part, own in zip(features.split(1024), labels.split(1024), strict=True):
        cosines = (bank.prototypes[own] @ part[..., None])[..., 0]
        nearest.append(cosines.masked_fill(~bank.active[own], -1).amax(1))
    found = {"intra": float(1 - torch.cat(nearest).mean())}
    pairs = (bank.active[:, :, None] & bank.active[:, None]).triu(1)
    if pairs.any():
        found["inter"] = float(1 - (bank.prototypes @ bank.prototypes.mT)[pairs].mean())
    if bank.anchors is not None:
        found["anchor_cosine"] = float(1 - bank.anchoring_loss())
    return found


def commonest_attribute(bank: PrototypeBank, features: Tensor, attrs: np.ndarray) -> Arrays:
    """One attribute's features, prototypes and anchors, for a picture."""
    attr = int(np.bincount(attrs).argmax())
    sample = {"features": features[np.flatnonzero(attrs == attr)[:SAMPLE_IMAGES]]}
    sample["prototypes"] = bank.prototypes[attr][bank.active[attr]]
    if bank.anchors is not None:
        sample["anchors"] = bank.anchors[attr][bank.active[attr]]
    return {"attr": np.array(attr), **{name: value.cpu().numpy() for name, value in sample.items()}}
