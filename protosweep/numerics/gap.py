"""How many clusters a primitive has: the gap statistic (LGPro's Eq. 7), or the silhouette."""

from typing import NamedTuple

import torch
from torch import Tensor

from protosweep.numerics.kmeans import lloyd, seed_centres, squared_distances

SETS_PER_BATCH = 176


class Choice(NamedTuple):
    k: int
    at_limit: bool  # no k qualified, so the upper limit stands in


def inertias(distances: Tensor, ks: range, restarts: int, generator: torch.Generator) -> Tensor:
    """[set, point, point] -> [set, k]."""
    parts = []
    for batch in distances.split(SETS_PER_BATCH):
        seeds = seed_centres(batch, ks[-1], restarts, generator)
        parts.append(torch.stack([lloyd(batch, seeds[:, :, :k])[0] for k in ks], 1))
    return torch.cat(parts)


def _with_references(points: Tensor, references: int, pca_box: bool, generator: torch.Generator) -> Tensor:
    """Squared distances of the points, then of each uniform reference: [1 + reference, point, point]."""
    centred = points - points.mean(0)
    if pca_box:
        centred = centred @ torch.linalg.svd(centred, full_matrices=False).Vh.T
    sides = centred.amax(0) - centred.amin(0)
    parts = [squared_distances(points[None])]
    for start in range(0, references, 64):
        draws = torch.rand(min(64, references - start), *centred.shape, generator=generator)
        parts.append(squared_distances(draws.mul_(sides)))
    return torch.cat(parts)


def first_gap(log_inertia: Tensor, k_min: int) -> Choice:
    """The least k with Gap(k) >= Gap(k + 1) - s(k + 1). log_inertia [1 + reference, k], from k_min."""
    references = log_inertia[1:]
    gap = references.mean(0) - log_inertia[0]
    error = references.std(0, correction=0) * (1 + 1 / len(references)) ** 0.5
    qualifying = (gap[:-1] >= gap[1:] - error[1:]).nonzero()
    return Choice(k_min + int(qualifying[0]), False) if len(qualifying) else Choice(k_min + len(gap) - 2, True)


def gap_statistic(
    points: Tensor, k_min: int, k_max: int, references: int, restarts: int, pca_box: bool, generator: torch.Generator
) -> list[Choice]:
    """K* for each of [primitive, point, dim]. Points are distinct within a primitive."""
    k_max = min(k_max, points.shape[1] - 2)  # Gap(k + 1) needs an inertia above 0
    if k_max <= k_min:
        return [Choice(min(k_min, points.shape[1]), True)] * len(points)
    choices = []
    for batch in points.split(max(SETS_PER_BATCH // (references + 1), 1)):
        distances = torch.cat([_with_references(one, references, pca_box, generator) for one in batch])
        logs = inertias(distances, range(k_min, k_max + 2), restarts, generator).clamp(min=1e-12).log()
        choices += [first_gap(one, k_min) for one in logs.split(references + 1)]
    return choices


def best_silhouette(points: Tensor, k_min: int, k_max: int, restarts: int, generator: torch.Generator) -> Choice:
    """[point, dim] -> the k with the highest mean silhouette."""
    from sklearn.metrics import silhouette_score

    ks = range(max(k_min, 2), min(k_max, len(points) - 1) + 1)
    if not ks:
        return Choice(min(k_min, len(points)), True)
    distances = squared_distances(points[None])
    seeds = seed_centres(distances, ks[-1], restarts, generator)
    return Choice(max(ks, key=lambda k: silhouette_score(points, lloyd(distances, seeds[:, :, :k])[1][0])), False)
