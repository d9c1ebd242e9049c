"""Evaluate anyone's compositional scores, streamed from disk."""

from pathlib import Path

import numpy as np
import torch

from protosweep.data.readers import read_dataset
from protosweep.errors import InputError, first_line
from protosweep.numerics.curve import curve_metrics
from protosweep.numerics.streaming import RunningBest
from protosweep.trainables.compositional.evaluation import CLOSED, OPEN_ONLY, Candidates
from protosweep.trainables.compositional.scorer import BLOCK_SCORES


def score_file(root: Path, path: Path, split: str, world: str, exact: bool) -> dict[str, float]:
    dataset = read_dataset(root)
    if dataset.kind != "compositional" or not dataset.by_split[split]:
        raise InputError(f"{root} has no {split} images with attribute and object labels")
    if dataset.faults:
        raise InputError(dataset.faults[0])
    try:
        scores = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path} as a .npy array of numbers: {first_line(error)}") from None
    expected = (len(dataset.by_split[split]), len(dataset.attrs), len(dataset.objs))
    if scores.shape != expected or scores.dtype.kind not in "fiu":
        raise InputError(
            f"{path} is {scores.dtype} {list(scores.shape)}, and must be numbers shaped [image, attribute, "
            f"object] = {list(expected)}"
        )
    candidates = Candidates.of(dataset, split)
    groups = np.where(candidates.groups == OPEN_ONLY, CLOSED if world == "open" else -1, candidates.groups)
    pairs = np.arange(len(groups))
    best = RunningBest(len(scores), 2, dtype=torch.float64)
    step = max(BLOCK_SCORES // 2 // len(groups), 1)
    for start in range(0, len(scores), step):
        block = np.array(scores[start : start + step], dtype=np.float64).reshape(-1, len(groups))
        if not (block < np.inf).all():
            raise InputError(
                f"{path} holds NaN or +inf, first for image {start + int((block < np.inf).all(1).argmin())}"
            )
        best.add(torch.from_numpy(block), pairs, groups, slice(start, start + step))
    return curve_metrics(best.leaders(candidates.truth, candidates.seen, [CLOSED]), exact)
