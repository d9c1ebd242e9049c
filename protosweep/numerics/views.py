"""Rules that combine an image's augmented views. View 0 is the clean one."""

import torch
from torch import Tensor
from torch.nn.functional import normalize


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
