"""Closed- and open-world evaluation, streamed over blocks of pairs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from protosweep.data.dataset import Dataset
from protosweep.numerics.curve import Leaders, calibration_error, curve_metrics
from protosweep.numerics.streaming import SEEN, RunningBest, feasible_pairs
from protosweep.system.files import Arrays
from protosweep.trainables.compositional.scorer import Scorer

CLOSED, OPEN_ONLY = 1, 2


@dataclass(frozen=True)
class Candidates:
    """truth [image]; seen, the sorted seen pairs; groups [pair], each SEEN, CLOSED or OPEN_ONLY."""

    truth: np.ndarray
    seen: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, dataset: Dataset, split: str) -> "Candidates":
        seen = dataset.pair_numbers("train")
        groups = np.full(len(dataset.attrs) * len(dataset.objs), OPEN_ONLY)
        groups[dataset.pair_numbers(split)] = CLOSED
        groups[seen] = SEEN
        return cls(dataset.labels(split), seen, groups)


def _take_true_scores(true_scores: Tensor, truth: np.ndarray, pairs: np.ndarray, scores: Tensor) -> None:
    images = np.flatnonzero(np.isin(truth, pairs))
    true_scores[images] = scores[images, np.searchsorted(pairs, truth[images])]


def _log_sum_exp(scores: Tensor) -> Tensor:
    top = scores.amax(1)  # exp is slow where it underflows, hence the floor
    return top + (scores - top[:, None]).clamp_(min=-80).exp_().sum(1).log()


class ClosedWorld(NamedTuple):
    """`likelihood` is the mean log probability of the truth: minus the cross-entropy."""

    leaders: Leaders
    true_scores: Tensor
    likelihood: Tensor


def closed_world(scorer: Scorer, candidates: Candidates) -> ClosedWorld:
    device, truth = scorer.model.device, candidates.truth
    best = RunningBest(len(truth), 3, device)
    true_scores, total = torch.zeros(len(truth), device=device), torch.full((len(truth),), -torch.inf, device=device)
    for pairs, scores in scorer.blocks(np.flatnonzero(candidates.groups != OPEN_ONLY)):
        best.add(scores, pairs, candidates.groups[pairs])
        _take_true_scores(true_scores, truth, pairs, scores)
        total = torch.logaddexp(total, _log_sum_exp(scores))
    return ClosedWorld(best.leaders(truth, candidates.seen, [CLOSED]), true_scores, (true_scores - total).mean())


@dataclass
class Evaluation:
    metrics: dict[str, float] = field(default_factory=dict)
    outputs: Arrays = field(default_factory=dict)

    def add(self, world: str, leaders: Leaders, exact: bool) -> None:
        self.metrics |= {f"{world}/{name}": value for name, value in curve_metrics(leaders, exact).items()}
        self.outputs |= {f"{world}/{name}": value for name, value in vars(leaders).items()}


def both_worlds(scorer: Scorer, candidates: Candidates) -> Evaluation:
    model, truth = scorer.model, candidates.truth
    exact = model.settings.curve == "exact"
    result = Evaluation()
    closed, true_scores, _ = closed_world(scorer, candidates)
    result.add("closed", closed, exact)
    if not model.settings.open_world:
        return result
    every_pair = np.arange(len(candidates.groups))
    if scorer.follows_candidates:
        for pairs, scores in scorer.blocks(np.unique(truth), every_pair):
            _take_true_scores(true_scores, truth, pairs, scores)

    attr_text, obj_text = (part.cpu().numpy() for part in model.frozen_primitives())
    is_seen = candidates.groups == SEEN
    groups = np.where(is_seen, SEEN, 1)
    if model.settings.feasibility:
        is_feasible = feasible_pairs(attr_text @ attr_text.T, obj_text @ obj_text.T, is_seen.reshape(-1, scorer.objs))
        groups[~is_feasible.ravel()] = -1
        result.metrics["open/pairs"] = float(is_feasible.sum())

    unseen = torch.from_numpy(np.flatnonzero(~is_seen[truth])).to(model.device)
    level = true_scores[unseen].sort().values[len(unseen) // 20]  # 95% of unseen images score their truth this high
    best = RunningBest(len(truth), 2, model.device)
    total, accepted = torch.full_like(true_scores, -torch.inf), torch.zeros_like(true_scores, dtype=torch.long)
    for pairs, scores in scorer.blocks(every_pair):
        best.add(scores, pairs, groups[pairs])
        accepted += (scores >= level).sum(1)
        total = torch.logaddexp(total, _log_sum_exp(scores))

    leaders = best.leaders(truth, candidates.seen, [1])
    result.add("open", leaders, exact)

    confidence = np.exp(np.maximum(leaders.seen_score, leaders.unseen_score) - total.cpu().numpy())
    predicted, novel = leaders.predictions(), ~leaders.truth_is_seen
    false_accepts = (accepted - (true_scores >= level).long())[unseen].sum().clamp(min=0)
    result.metrics["open/fpr95"] = float(false_accepts / (len(unseen) * (len(groups) - 1)))
    result.metrics["open/ece"] = calibration_error(confidence[novel], (predicted == truth)[novel])
    affinity = (attr_text @ obj_text.T).ravel()
    result.outputs |= {
        "open/confidence": confidence,
        "open/affinity_rank": np.searchsorted(np.sort(affinity), affinity[predicted]) / len(affinity),
        "objs": np.array(scorer.objs),
    }
    return result
