"""Rules that combine an image's augmented views. View 0 is the clean one."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from protosweep.numerics.transport import SOLVERS, Solver

ENTROPY_TEMPERATURE = 0.5
TRANSPORT_EPS = 0.1
TRANSPORT_ROUNDS = 100


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)


def most_confident(logits: Tensor, share: float) -> Tensor:
    """The views of logits [view, class] with the lowest entropy, at least one."""
    return entropy(logits).argsort(stable=True)[: max(int(len(logits) * share), 1)]


def confident_mean(logits: Tensor, share: float) -> Tensor:
    """CGBC + View: [view, class] -> [class]."""
    return logits[most_confident(logits, share)].mean(0)


def zero_votes(logits: Tensor, share: float) -> Tensor:
    """ZERO: the confident views vote, and the next ones break ties. [view, class] -> votes [class]."""
    ballots = logits[most_confident(logits, 1.0)].argmax(1)
    voters = max(int(len(logits) * share), 1)
    votes = (ballots[:voters, None] == torch.arange(logits.shape[1], device=logits.device)).sum(0).float()
    tied = votes == votes.max()
    if tied.sum() > 1:
        reserves = torch.cat([ballots[voters:], ballots[:voters]])  # failing those, the most confident voter
        votes[reserves[tied[reserves]][0]] += 0.5
    return votes


def mta_mode(features: Tensor, logits: Tensor, inlier_weight: float = 4.0, entropy_weight: float = 0.2) -> Tensor:
    """MTA's robust mean shift: unit features [view, dim] and logits [view, class] -> the mode [dim]."""
    views = len(features)
    predictions = logits.softmax(1)
    affinity = predictions @ predictions.T
    neighbours = max(int(0.3 * (views - 1)), 1)  # 18 of 64
    squared = torch.cdist(features, features).square().sort(1).values[:, 1 : neighbours + 1]
    bandwidth = (squared.mean(1) / 2).clamp(min=1e-12)

    def kernel(mode: Tensor) -> Tensor:
        return torch.exp(-(features - mode).square().sum(1) / (2 * bandwidth))

    mode, inliers = features[0], features.new_full((views,), 1 / views)
    for _ in range(5):
        density = kernel(mode)
        for _ in range(5):
            before, inliers = inliers, ((density + inlier_weight * affinity @ inliers) / entropy_weight).softmax(0)
            if (inliers - before).norm() < 1e-6:
                break
        for _ in range(5):
            before, mode = mode, normalize((inliers * kernel(mode)) @ features, dim=0, eps=1e-30)
            if (mode - before).norm() < 1e-6:
                break
    return mode


def marginal_entropy(logits: Tensor) -> Tensor:
    """TPT's loss: the entropy of the mean prediction of logits [view, class]."""
    return entropy(logits.log_softmax(1).logsumexp(0))


def similar_and_confident(logits: Tensor, similar: float, confident: float) -> Tensor:
    """DiffTPT's views: a share of those whose logits point as the clean view's do, and a share of those by entropy."""
    cosines = normalize(logits[1:], dim=1) @ normalize(logits[0], dim=0)
    nearest = 1 + cosines.argsort(descending=True, stable=True)[: int(len(cosines) * similar)]
    kept = torch.cat([nearest.new_zeros(1), nearest])
    return kept[most_confident(logits[kept], confident)]


def entropy_with_each_text(class_logits: Tensor, text_logits: Tensor) -> Tensor:
    """The entropy of `class_logits` [class] when one text's logit takes its class's place: [class, text]."""
    top = torch.maximum(class_logits.max(), text_logits.max())
    usual, own = (class_logits - top).double(), (text_logits - top).double()
    others = 1 - torch.eye(len(usual), dtype=usual.dtype, device=usual.device)
    total = (others @ usual.exp())[:, None] + own.exp()
    weighted = (others @ (usual.exp() * usual))[:, None] + own.exp() * own
    return (total.log() - weighted / total).to(text_logits.dtype)


def transport_scores(cosines: Tensor, present: Tensor, scale: float, solver: Solver = "fused") -> Tensor:
    """COLA: cosines [class, view, text] -> logits [class]. `present` [class, text] is false for padding.

    Views and texts weigh more the more certain they leave the prediction.
    """
    logits = scale * cosines
    class_logits = (logits * present[:, None]).sum(2) / present.sum(1, keepdim=True)
    view_mass = (-entropy(class_logits.T) / ENTROPY_TEMPERATURE).softmax(0)
    doubt = entropy_with_each_text(class_logits[:, 0], logits[:, 0]).masked_fill(~present, torch.inf)
    text_mass = (-doubt / ENTROPY_TEMPERATURE).softmax(1)
    view_mass = view_mass[:, None].expand(len(cosines), -1, -1)
    plan = SOLVERS[solver](1 - cosines, text_mass[:, None], view_mass, TRANSPORT_EPS, TRANSPORT_ROUNDS)
    return (plan * logits).sum((1, 2))
