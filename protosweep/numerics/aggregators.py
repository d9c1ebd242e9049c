"""CGBC's rules for turning a class's concept scores into one score."""

import math

import numpy as np
import torch
from torch import Tensor

DEFAULT_SLOPE = math.exp(4.6)


def concept_weights(scores: Tensor, rule: str, threshold: float = 2.5, slope: float = DEFAULT_SLOPE) -> Tensor:
    """Unnormalised weights over the last axis of scores [..., concept]. `threshold` is the paper's λ."""
    count = scores.shape[-1]
    if rule in ("mean", "prior"):
        return torch.ones_like(scores)
    if rule in ("trimmed", "median"):
        rank = scores.argsort(dim=-1, stable=True).argsort(dim=-1)
        cut = count // 5
        return (rank == (count - 1) // 2 if rule == "median" else (rank >= cut) & (rank < count - cut)).to(scores.dtype)
    deviation = scores - _lower_median(scores)
    u = deviation / (_lower_median(deviation.abs()) + 1e-6)
    if rule == "cauchy":
        return 1 / (1 + u.square())
    outliers = (u.abs() > threshold).to(scores.dtype).mean(-1, keepdim=True)
    kappa = torch.log((1 - outliers) / outliers).clamp(0.1, 4)
    return torch.sigmoid(kappa * u if rule == "upper" else -kappa * slope * u.abs())


def _lower_median(values: Tensor) -> Tensor:
    middle = (values.shape[-1] - 1) // 2
    if values.is_cuda:  # CUDA's median has no deterministic form
        return values.sort(-1).values[..., middle, None]
    return torch.from_numpy(np.sort(values.numpy())[..., middle, None])  # vectorised, unlike torch's


def aggregate(scores: Tensor, rule: str, threshold: float = 2.5, slope: float = DEFAULT_SLOPE) -> Tensor:
    """[..., concept] -> [...]."""
    weights = concept_weights(scores, rule, threshold, slope)
    return (weights * scores).sum(-1) / weights.sum(-1)


def class_scores(
    images: Tensor, prompts: Tensor, scale: float, rule: str, threshold: float = 2.5, slope: float = DEFAULT_SLOPE
) -> Tensor:
    """images [image, dim] and prompts [class, concept, dim] -> [image, class], in bounded memory."""
    if rule == "prior":
        return scale * images @ torch.nn.functional.normalize(prompts.mean(1), dim=-1).T
    flat = prompts.flatten(0, 1)
    block = max((2**26 if images.is_cuda else 2**22) // len(flat), 1)
    result = images.new_empty(len(images), len(prompts))
    for start in range(0, len(images), block):
        scores = (scale * images[start : start + block] @ flat.T).unflatten(1, prompts.shape[:2])
        result[start : start + block] = aggregate(scores, rule, threshold, slope)
    return result
