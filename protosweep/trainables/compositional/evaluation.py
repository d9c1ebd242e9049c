"""Closed- and open-world evaluation, streamed over blocks of pairs."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from protosweep.data.dataset import Dataset
from protosweep.numerics.curve import Leaders, calibration_error, curve_metrics
from protosweep.numerics.streaming import SEEN, RunningBest, feasibility
from protosweep.system.files import Arrays
from protosweep.system.progress import progress
from protosweep.trainables.compositional.model import Model, Reader

CLOSED, OPEN_ONLY = 1, 2
BLOCK_SCORES = 2**23
THRESHOLDS = 50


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


class Scorer:
    """A model's scores for fixed images, a block of pairs at a time."""

    def __init__(self, model: Model, read: Reader, images: int) -> None:
        self.model, self.images = model.eval(), images
        size = 4096
        if model.reads_pixels:
            size = 256 if model.device == "cuda" else 16
        parts = []
        with progress("Encoding images to evaluate", images) as advance:
            for start in range(0, images, size):
                positions = range(start, min(start + size, images))
                parts.append(model.image(read(positions).to(model.device)))
                advance(len(positions))
        self.image = type(parts[0])(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))
        self.score = model.block_scorer(self.image)

    def blocks(self, pairs: np.ndarray) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield sorted pair numbers with their scores [image, pair]."""
        size = min(max(BLOCK_SCORES // self.images, 256), 8192) * (4 if self.model.device == "cuda" else 1)
        with progress("Scoring pairs", len(pairs)) as advance:
            for start in range(0, len(pairs), size):
                block = pairs[start : start + size]
                yield block, self.score(block)
                advance(len(block))

    @property
    def objs(self) -> int:
        return len(self.model.objs)


def _closed_pass(scorer: Scorer, candidates: Candidates) -> tuple[RunningBest, Tensor]:
    """The leaders among the closed world's pairs, and each image's score for its true pair."""
    device = scorer.model.device
    best = RunningBest(len(candidates.truth), 3, device)
    true_scores = torch.zeros(len(candidates.truth), device=device)
    for pairs, scores in scorer.blocks(np.flatnonzero(candidates.groups != OPEN_ONLY)):
        best.add(scores, pairs, candidates.groups[pairs])
        images = np.flatnonzero(np.isin(candidates.truth, pairs))
        true_scores[images] = scores[images, np.searchsorted(pairs, candidates.truth[images])]
    return best, true_scores


def closed_world(scorer: Scorer, candidates: Candidates) -> Leaders:
    return _closed_pass(scorer, candidates)[0].leaders(candidates.truth, candidates.seen, [CLOSED])


@dataclass
class Evaluation:
    metrics: dict[str, float] = field(default_factory=dict)
    outputs: Arrays = field(default_factory=dict)

    def add(self, world: str, leaders: Leaders, exact: bool) -> None:
        self.metrics |= {f"{world}/{name}": value for name, value in curve_metrics(leaders, exact).items()}
        self.outputs |= {f"{world}/{name}": value for name, value in vars(leaders).items()}


def both_worlds(scorer: Scorer, candidates: Candidates, threshold: float | None = None) -> Evaluation:
    """With feasibility filtering and no `threshold`, the best one for these images is chosen."""
    model, truth = scorer.model, candidates.truth
    exact = model.settings.curve == "exact"
    result = Evaluation()
    closed, true_scores = _closed_pass(scorer, candidates)
    result.add("closed", closed.leaders(truth, candidates.seen, [CLOSED]), exact)

    attr_text, obj_text = (part.cpu().numpy() for part in model.frozen_primitives())
    is_seen = candidates.groups == SEEN
    groups, thresholds = np.where(is_seen, SEEN, 1), np.array([-np.inf])
    if model.settings.feasibility:
        plausible = feasibility(
            attr_text @ attr_text.T, obj_text @ obj_text.T, is_seen.reshape(-1, scorer.objs)
        ).ravel()
        spread = np.linspace(plausible[~is_seen].min(), plausible[~is_seen].max(), THRESHOLDS)
        thresholds = spread if threshold is None else np.array([threshold])
        # Group g holds the pairs that pass g thresholds, so one pass serves them all. Passing none is no candidate.
        passed = np.searchsorted(thresholds, plausible, side="right")
        groups = np.where(is_seen, SEEN, np.where(passed > 0, passed, -1))

    unseen = torch.from_numpy(np.flatnonzero(~is_seen[truth])).to(model.device)
    level = true_scores[unseen].sort().values[len(unseen) // 20]  # 95% of unseen images score their truth this high
    best = RunningBest(len(truth), len(thresholds) + 1, model.device)
    total, accepted = torch.full_like(true_scores, -torch.inf), torch.zeros_like(true_scores, dtype=torch.long)
    for pairs, scores in scorer.blocks(np.arange(len(groups))):
        best.add(scores, pairs, groups[pairs])
        accepted += (scores >= level).sum(1)
        top = scores.amax(1)
        total = torch.logaddexp(total, top + (scores - top[:, None]).clamp_(min=-80).exp_().sum(1).log())

    last = len(thresholds) + 1
    options = [best.leaders(truth, candidates.seen, range(first, last)) for first in range(1, last)]
    chosen = int(np.argmax([curve_metrics(option, exact)["auc"] for option in options]))
    leaders = options[chosen]
    result.add("open", leaders, exact)
    if model.settings.feasibility:
        result.metrics["open/threshold"] = float(thresholds[chosen])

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
