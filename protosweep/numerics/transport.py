"""Local-aware entropic transport (LGPro's Eq. 1) for many padded problems at once."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

TINY = 1e-30
Solver = Literal["fused", "pot"]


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


def pot_sinkhorn(cost: Tensor, row_mass: Tensor, slot_mass: Tensor, eps: float, iterations: int) -> Tensor:
    """The same plans from POT, a problem at a time, in float64 on the host."""
    import ot  # only now, as it takes a second

    plans = torch.zeros(cost.shape, dtype=torch.float64)
    for plan, costs, rows, slots in zip(plans, cost.cpu(), row_mass[:, 0].cpu(), slot_mass[..., 0].cpu(), strict=True):
        used_slots, used_rows = slots.nonzero(), rows.nonzero()[:, 0]
        if len(used_rows):
            rows, slots, costs = (
                rows[used_rows].double(),
                slots[used_slots[:, 0]].double(),
                costs[used_slots, used_rows],
            )
            costs = (costs - costs.amin(1, keepdim=True)).double()
            start = rows.log(), slots.log()
            solved = ot.sinkhorn(
                rows, slots, costs.T, eps, numItermax=iterations, stopThr=0, warn=False, warmstart=start
            )
            plan[used_slots, used_rows] = solved.T
    return plans.to(cost)


SOLVERS = {"fused": sinkhorn, "pot": pot_sinkhorn}


def local_aware_plan(
    logits: Tensor,
    row_mask: Tensor,
    slot_mask: Tensor,
    neighbours: Callable[[Tensor], Tensor],
    kappa: float,
    eps: float,
    iterations: int,
    steps: int,
    solver: Solver = "fused",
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
    solve = SOLVERS[solver]
    plan = solve(cost, row_mass, slot_mass, eps, iterations)
    for _ in range(steps if kappa else 0):
        plan = solve(cost - 2 * kappa * q * neighbours(q * plan), row_mass, slot_mass, eps, iterations)
    return plan
