"""The losses that prototypes put on features."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from protosweep.numerics.bank import slot_means


def contrastive_loss(logits: Tensor, active: Tensor, assigned: Tensor, temperature: float) -> Tensor:
    """L_PCL, summed over the two kinds. logits [2 * image, slot], active [slot], assigned [2 * image]."""
    return 2 * cross_entropy((logits / temperature).masked_fill(~active, -torch.inf), assigned)


def _centred_kernel(x: Tensor) -> Tensor:
    """The U-centred RBF kernel of unit rows, with the median rule: [set, n, dim] -> [set, n, n]."""
    n = x.shape[1]
    squared = (2 - 2 * x @ x.mT).clamp(min=0)
    rows, columns = torch.triu_indices(n, n, 1, device=x.device)
    median = squared.detach()[:, rows, columns].topk((len(rows) + 1) // 2, largest=False, sorted=False).values.amax(1)
    off_diagonal = 1 - torch.eye(n, device=x.device)
    # The floor is far above rounding, so that equal prototypes stay equal when they are most of a batch.
    kernel = torch.exp(squared / (-2 * median.clamp(min=1e-3)[:, None, None])) * off_diagonal
    sums = kernel.sum(2, keepdim=True) / (n - 2)
    return (kernel - sums - sums.mT + sums.sum(1, keepdim=True) / (n - 1)) * off_diagonal


def hsic(x: Tensor, y: Tensor) -> Tensor:
    """Unbiased normalised HSIC, clamped at 0, of unit rows: two of [set, n, dim] -> [set]."""
    if x.shape[1] < 4:  # the unbiased estimator does not exist
        return x.sum((1, 2)) * 0
    left, right = _centred_kernel(x), _centred_kernel(y)
    scale = (left.square().sum((1, 2)) * right.square().sum((1, 2))).clamp(min=1e-6).sqrt()
    return ((left * right).sum((1, 2)) / scale).clamp(min=0)


def decorrelation_loss(features: Tensor, prototypes: Tensor) -> Tensor:
    """L_PDL = H(z^a, u^o) + H(z^o, u^a). Both are [2 * image, dim], attributes first."""
    return hsic(features.unflatten(0, (2, -1)), prototypes.unflatten(0, (2, -1)).flip(0)).sum()


def feature_anchoring_loss(features: Tensor, assigned: Tensor, anchors: Tensor) -> Tensor:
    """L_SAL on the batch's assigned means, each slot counted once. anchors [sample, dim]."""
    weights = 1 / (assigned[:, None] == assigned).sum(1)
    return (weights * (1 - (slot_means(features, assigned) * anchors).sum(1))).sum() / weights.sum()
