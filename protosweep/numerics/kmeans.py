"""K-means on small point sets, from their Gram matrices alone, for every set and restart at once."""

import torch
from torch import Tensor

CANDIDATES = 4
MAX_ITERATIONS = 30


def squared_distances(points: Tensor) -> Tensor:
    """[set, point, dim] -> [set, point, point]."""
    centred = points - points.mean(1, keepdim=True)
    gram = centred @ centred.mT
    norms = gram.diagonal(dim1=1, dim2=2)
    return (norms[:, :, None] + norms[:, None] - 2 * gram).clamp_(min=0)


def seed_centres(distances: Tensor, k: int, restarts: int, generator: torch.Generator) -> Tensor:
    """Greedy k-means++. Its first j centres seed j clusters, so one draw serves every smaller k.

    Returns each point's squared distance to each centre: [set, restart, k, point].
    """
    sets, points, _ = distances.shape
    table = distances.flatten(0, 1)
    offsets = torch.arange(sets)[:, None, None] * points
    nearest = table[offsets + torch.randint(points, (sets, restarts, 1), generator=generator)]
    centres = [nearest]
    for _ in range(k - 1):
        cumulative = nearest[:, :, 0].cumsum(2)
        draws = torch.rand(sets, restarts, CANDIDATES, generator=generator) * cumulative[..., -1:]
        candidates = table[offsets + torch.searchsorted(cumulative, draws, right=True).clamp_(max=points - 1)]
        best = torch.minimum(candidates, nearest).sum(3).argmin(2)
        centres.append(candidates.take_along_dim(best[..., None, None], 2))
        nearest = torch.minimum(nearest, centres[-1])
    return torch.cat(centres, 2)


def lloyd(distances: Tensor, to_centres: Tensor) -> tuple[Tensor, Tensor]:
    """The best restart's inertia [set] and labels [set, point], from `seed_centres`' output."""
    sets, restarts, k, points = to_centres.shape
    clusters = torch.arange(k, dtype=distances.dtype)[:, None]
    inertia = torch.full((sets, restarts), torch.inf)
    labels = torch.zeros(sets, restarts, points)
    moving = torch.arange(sets)
    for _ in range(MAX_ITERATIONS):
        # Arithmetic on floats: argmin over a short middle axis is several times slower.
        nearest = 1 - (to_centres - to_centres.amin(2, keepdim=True)).sign_()
        new_labels = (nearest * clusters).amax(2, keepdim=True)
        changed = (new_labels[:, :, 0] != labels[moving]).flatten(1).any(1) | inertia[moving, 0].isinf()
        moving, new_labels = moving[changed], new_labels[changed]
        if not len(moving):
            break
        members = 1 - (new_labels - clusters).abs_().sign_()
        counts = members.sum(3, keepdim=True)
        weights = members / counts.clamp(min=1)
        mean_distance = (weights.flatten(1, 2) @ distances[moving]).view_as(weights)
        spread = (weights * mean_distance).sum(3, keepdim=True) / 2
        labels[moving], inertia[moving] = new_labels[:, :, 0], (spread * counts).sum((2, 3))
        to_centres = mean_distance - spread.masked_fill(counts == 0, -1e30)
    best = inertia.min(1)
    return best.values, labels[torch.arange(sets), best.indices].long()


def kmeans(points: Tensor, k: int, restarts: int, generator: torch.Generator) -> Tensor:
    """[point, dim] -> centres [at most k, dim]. Fewer come back only if a cluster ends empty."""
    distances = squared_distances(points[None])
    _, labels = lloyd(distances, seed_centres(distances, k, restarts, generator))
    return torch.stack([points[labels[0] == label].mean(0) for label in labels.unique()])
