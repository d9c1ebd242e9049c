"""The prototype bank: assignment, the queue, and the momentum update with anchoring.

Every shape is fixed by the batch size, and no value is read back, so a GPU never waits for the host.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from protosweep.numerics.transport import Solver, local_aware_plan


@dataclass(frozen=True)
class Transport:
    kappa: float = 0.1
    eps: float = 0.05
    iterations: int = 5
    steps: int = 1
    solver: Solver = "fused"


class PrototypeBank(nn.Module):
    """Primitives are numbered attributes first. A sample is one (feature, primitive): two an image."""

    prototypes: Tensor
    active: Tensor
    anchors: Tensor | None
    queue: Tensor
    pushed: Tensor

    def __init__(self, prototypes: Tensor, budget: Tensor, anchors: Tensor | None, depth: int) -> None:
        """prototypes and anchors [primitive, slot, dim], unit length; budget [primitive] active slots."""
        super().__init__()
        primitives, slots, dim = prototypes.shape
        self.depth = depth
        self.register_buffer("active", torch.arange(slots) < budget[:, None])
        self.register_buffer("prototypes", prototypes * self.active[..., None])
        self.register_buffer("anchors", None if anchors is None else anchors * self.active[..., None])
        # The extra last row takes the samples that overflow a queue within one batch.
        self.register_buffer("queue", torch.zeros(primitives * depth + 1, dim))
        self.register_buffer("pushed", torch.zeros(primitives, dtype=torch.long))

    def logits(self, features: Tensor) -> Tensor:
        """[sample, dim] -> cosines [sample, primitive * slot]."""
        return features @ self.prototypes.flatten(0, 1).T

    @torch.no_grad()
    def assign(self, features: Tensor, labels: Tensor, cosines: Tensor, transport: Transport) -> Tensor:
        """Each sample's slot, as an index into the flattened bank: [sample]. `cosines` are from `logits`."""
        primitives, slots, dim = self.prototypes.shape
        samples = torch.arange(len(labels), device=labels.device)
        queue = self.queue[:-1].view(primitives, self.depth, dim)
        # One problem a primitive, or one a sample when that is fewer: finding the distinct labels would sync.
        if primitives <= len(labels):
            owners, problem, prototypes = torch.arange(primitives, device=labels.device), labels, self.prototypes
        else:
            owners, problem, prototypes, queue = labels, samples, self.prototypes[labels], queue[labels]
        queued = torch.arange(self.depth, device=labels.device) < self.pushed[owners, None]
        row_mask = torch.cat([owners[:, None] == labels, queued], 1)[:, None]
        slot_mask = self.active[owners, :, None]

        def neighbours(weights: Tensor) -> Tensor:
            in_batch, in_queue = weights.split([len(labels), self.depth], 2)
            pulled = (in_batch.contiguous() @ features).baddbmm_(in_queue, queue)
            return torch.cat([pulled @ features.T, pulled @ queue.mT], 2) - weights

        logits = torch.cat([cosines.T.unflatten(0, (primitives, slots))[owners], prototypes @ queue.mT], 2)
        plan = local_aware_plan(logits, row_mask, slot_mask, neighbours, **vars(transport))
        too_few = row_mask.sum(2) < slot_mask.sum(1)
        preference = torch.where(too_few[problem], logits[problem, :, samples], plan[problem, :, samples])
        return labels * slots + preference.masked_fill(~self.active[labels], -torch.inf).argmax(1)

    @torch.no_grad()
    def update(self, features: Tensor, assigned: Tensor, mu: float, gamma: float) -> None:
        """p <- nrm(μ p + (1 - μ)(m + γ q)) for each slot that got samples, then queue the samples."""
        target = slot_means(features, assigned)
        if self.anchors is not None:
            target = target + gamma * self.anchors.flatten(0, 1).index_select(0, assigned)
        flat = self.prototypes.flatten(0, 1)
        moved = normalize(target.lerp_(flat.index_select(0, assigned), mu), dim=-1)
        # Samples of one slot all write the first one's row, so the order of writes cannot matter.
        flat.index_copy_(0, assigned, moved.index_select(0, (assigned[:, None] == assigned).byte().argmax(1)))
        if self.depth:
            self._push(features, assigned // self.prototypes.shape[1])

    def _push(self, features: Tensor, labels: Tensor) -> None:
        same = labels[:, None] == labels
        earlier, count = same.tril(-1).sum(1), same.sum(1)
        before = self.pushed[labels]
        place = labels * self.depth + (before + earlier) % self.depth
        self.queue.index_copy_(0, place.masked_fill(count - earlier > self.depth, len(self.queue) - 1), features)
        self.queue[-1].zero_()
        self.pushed[labels] = before + count

    def anchoring_loss(self) -> Tensor:
        """L_SAL (Eq. 8): the mean of 1 - p · q over active slots."""
        assert self.anchors is not None
        return 1 - (self.prototypes * self.anchors).sum() / self.active.sum()


def slot_means(features: Tensor, assigned: Tensor) -> Tensor:
    """For each sample, the unit mean of the samples in its slot: [sample, dim]."""
    return normalize((assigned[:, None] == assigned).to(features.dtype) @ features, dim=-1)
