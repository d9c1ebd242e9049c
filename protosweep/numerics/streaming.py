"""Reduce scores to each image's leading candidates, a block of pairs at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from protosweep.numerics.curve import Leaders

SEEN = 0
SHARE_FILTERED_OUT = 0.01  # of the real pairs


class RunningBest:
    """Each image's best score and pair in each group of candidates. Group 0 holds the seen pairs."""

    def __init__(self, images: int, groups: int, device: str = "cpu", dtype: torch.dtype = torch.float32) -> None:
        self.scores = torch.full((groups, images), -torch.inf, device=device, dtype=dtype)
        self.pairs = torch.full((groups, images), -1, device=device)

    def add(self, scores: Tensor, pairs: np.ndarray, groups: np.ndarray, images: slice = slice(None)) -> None:
        """scores [image, candidate]; pairs and groups [candidate]. A negative group is no candidate."""
        for group in np.unique(groups[groups >= 0]).tolist():
            columns = np.flatnonzero(groups == group)
            best = scores.index_select(1, torch.from_numpy(columns).to(scores.device)).max(1)
            named = torch.from_numpy(pairs[columns]).to(scores.device)[best.indices]
            better = best.values > self.scores[group, images]
            self.scores[group, images] = torch.where(better, best.values, self.scores[group, images])
            self.pairs[group, images] = torch.where(better, named, self.pairs[group, images])

    def leaders(self, truth: np.ndarray, seen_pairs: np.ndarray, unseen_groups: Sequence[int]) -> Leaders:
        scores, pairs = self.scores.cpu().numpy(), self.pairs.cpu().numpy()
        group = np.asarray(unseen_groups)[scores[list(unseen_groups)].argmax(0)]
        images = np.arange(len(truth))
        return Leaders(
            truth, np.isin(truth, seen_pairs), pairs[SEEN], scores[SEEN], pairs[group, images], scores[group, images]
        )


def feasibility(attr_similarity: np.ndarray, obj_similarity: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """How plausible each pair is, from its neighbours among the seen ones. seen is bool [attr, obj]."""

    def best_partner(similarity: np.ndarray, partners: np.ndarray) -> np.ndarray:
        return np.stack([similarity[:, row].max(1, initial=-1.0) for row in partners])

    return (best_partner(obj_similarity, seen) + best_partner(attr_similarity, seen.T).T) / 2


def feasible_pairs(attr_similarity: np.ndarray, obj_similarity: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """bool [attr, obj]: the seen pairs, and those that are as plausible as all but a few of them.

    A seen pair is judged as if it were unseen, by the others alone. So a real unseen pair, which is one more of their
    kind, passes as often as they do. No image or label outside the training split enters.
    """
    to_others = [np.where(np.eye(len(one), dtype=bool), -1.0, one) for one in (attr_similarity, obj_similarity)]
    plausible = feasibility(to_others[0], to_others[1], seen)
    has_neighbours = seen & (seen.sum(0) > 1) & (seen.sum(1, keepdims=True) > 1)
    if not has_neighbours.any():
        return np.ones_like(seen)
    return seen | (plausible >= np.quantile(plausible[has_neighbours], SHARE_FILTERED_OUT, method="lower"))
