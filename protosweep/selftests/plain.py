"""Slow and obvious versions of the fast paths. Tests check against them, and benchmarks time them."""

from collections.abc import Callable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from protosweep.numerics.bank import PrototypeBank, Transport

Solver = Callable[[Tensor, float, int], Tensor]


def sinkhorn(cost: Tensor, eps: float, iterations: int) -> Tensor:
    """cost [row, slot]."""
    kernel = torch.exp(-cost.double() / eps)
    rows = torch.full((len(cost),), 1 / len(cost), dtype=torch.double, device=cost.device)
    for _ in range(iterations):
        slots = 1 / cost.shape[1] / (kernel.T @ rows)
        rows = 1 / len(cost) / (kernel @ slots)
    return rows[:, None] * kernel * slots


def local_aware_plan(features: Tensor, prototypes: Tensor, transport: Transport, solve: Solver = sinkhorn) -> Tensor:
    q = (features @ prototypes.T).softmax(1).double()
    similarity = (features @ features.T).fill_diagonal_(0).double()
    plan = solve(-q.log(), transport.eps, transport.iterations)
    for _ in range(transport.steps):
        with torch.enable_grad():
            plan = plan.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(-(similarity * ((q * plan) @ (q * plan).T)).sum(), plan)
        plan = solve(-q.log() + transport.kappa * gradient, transport.eps, transport.iterations)
    return plan


@torch.no_grad()
def assign(
    bank: PrototypeBank, features: Tensor, labels: Tensor, transport: Transport, solve: Solver = sinkhorn
) -> Tensor:
    """One problem at a time."""
    assigned = torch.zeros_like(labels)
    for primitive in labels.unique().tolist():
        own = labels == primitive
        queue = bank.queue[primitive * bank.depth :][: min(int(bank.pushed[primitive]), bank.depth)]
        rows, prototypes = torch.cat([features[own], queue]), bank.prototypes[primitive][bank.active[primitive]]
        plan = (
            rows @ prototypes.T if len(rows) < len(prototypes) else local_aware_plan(rows, prototypes, transport, solve)
        )
        assigned[own] = primitive * bank.prototypes.shape[1] + plan[: int(own.sum())].argmax(1)
    return assigned


def evaluate(
    scores: np.ndarray, truth: np.ndarray, seen: np.ndarray, allowed: np.ndarray | bool, exact: bool = False
) -> dict[str, float]:
    """Add each bias to the whole score matrix [image, pair], and take the best pair."""
    scores = np.where(allowed, scores.astype(np.float64), -np.inf)
    novel = ~seen[truth]

    def right(bias: float) -> np.ndarray:
        return (scores + bias * ~seen).argmax(1) == truth

    if exact:
        steps = np.unique(scores[:, seen].max(1) - scores[:, ~seen].max(1))
        biases = [steps[0] - 1, *((steps[1:] + steps[:-1]) / 2), steps[-1] + 1]
    else:
        steps = np.sort((scores[:, seen].max(1) - scores[np.arange(len(truth)), truth] - 1e-4)[novel & right(1000)])
        biases = [*steps[:: max(len(steps) // 20, 1)], 1000]
    on_seen, on_unseen = np.array([[found[~novel].mean(), found[novel].mean()] for found in map(right, biases)]).T
    harmonic = max(2 * s * u / (s + u) if s + u else 0 for s, u in zip(on_seen, on_unseen, strict=True))
    found = {"seen": on_seen.max(), "unseen": on_unseen.max(), "hm": harmonic, "auc": np.trapezoid(on_seen, on_unseen)}
    return {name: 100 * value for name, value in found.items()}


def upper_class_scores(images: Tensor, prompts: Tensor, scale: float) -> Tensor:
    """CGBC's default rule, a class at a time."""
    columns = []
    for own in prompts:
        scores = scale * images @ own.T
        median = scores.median(1, keepdim=True).values
        u = (scores - median) / ((scores - median).abs().median(1, keepdim=True).values + 1e-6)
        share = (u.abs() > 2.5).float().mean(1, keepdim=True)
        weights = torch.sigmoid(((1 - share) / share).log().clamp(0.1, 4) * u)
        columns.append((weights * scores).sum(1) / weights.sum(1))
    return torch.stack(columns, 1)


def views(image: Image.Image, seed: int, count: int, side: int, augmix: bool) -> np.ndarray:
    """torchvision's own crop, flip and AugMix, from the global generator: uint8 [view, 3, side, side]."""
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(side), v2.RandomHorizontalFlip(), v2.PILToTensor()]
    if augmix:
        steps.append(v2.AugMix(severity=1, all_ops=False))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return torch.stack([v2.Compose(steps)(image) for _ in range(count)]).numpy()
