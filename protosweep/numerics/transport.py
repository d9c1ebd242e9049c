"""Local-aware entropic transport (LGPro's Eq. 1) for many padded problems at once."""

from collections.abc import Callable

import torch
from torch import Tensor

TINY = 1e-30


def sinkhorn(cost: Tensor, row_mass: Tensor, slot_mass: Tensor, eps: float, iterations: int) -> Tensor:
    """cost [problem, slot, row], row_mass [problem, 1, row], slot_mass [problem, slot, 1] -> plan like cost.

    Padding has zero mass and any finite cost. Slots are scaled first and rows last, as in POT.
    """
    # A constant a slot changes no iterate, and keeps the kernel inside fp32's range.
    padded = cost + 1e4 * (row_mass == 0)
    kernel = ((padded.amin(2, keepdim=True) - padded) / eps).clamp_(min=-80).exp_()
    rows, slots = row_mass, slot_mass
    for _ in range(iterations):
        slots = slot_mass / (kernel * rows).sum(2, keepdim=True).clamp_(min=TINY)
        rows = row_mass / (kernel * slots).sum(1, keepdim=True).clamp_(min=TINY)
    return kernel * slots * rows


def local_aware_plan(
    logits: Tensor,
    row_mask: Tensor,
    slot_mask: Tensor,
    neighbours: Callable[[Tensor], Tensor],
    kappa: float,
    eps: float,
    iterations: int,
    steps: int,
) -> Tensor:
    """The plan L [problem, slot, row] for logits = P Zᵀ, with masks shaped like Sinkhorn's masses.

    `neighbours(M)` is M S, for S = Z Zᵀ with a zero diagonal, so that S need never be built.
    Each of the `steps` adds κ times the gradient of Ω(L) = -<S, (Q*L)ᵀ(Q*L)> to the cost.
    """
    log_q = logits.masked_fill(~slot_mask, -torch.inf).log_softmax(1)
    q = log_q.exp()
    cost = (-log_q).masked_fill(~slot_mask, 0)
    row_mass = row_mask / row_mask.sum(2, keepdim=True).clamp(min=1)
    slot_mass = slot_mask / slot_mask.sum(1, keepdim=True)
    plan = sinkhorn(cost, row_mass, slot_mass, eps, iterations)
    for _ in range(steps if kappa else 0):
        plan = sinkhorn(cost - 2 * kappa * q * neighbours(q * plan), row_mass, slot_mass, eps, iterations)
    return plan
