"""Whether a setting moved a search's scores by more than it does once they are shuffled."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from scipy import stats

SHUFFLES = 1999
MIN_CONFIGURATIONS = 8


def seed_free_scores(by_seed: Sequence[Mapping[int, float]]) -> np.ndarray:
    """Each configuration's mean, without what its seeds add to every configuration.

    One that racing stopped has fewer seeds. It still counts, since it shows which settings are bad.
    """
    most = max(map(len, by_seed))
    complete = [scores for scores in by_seed if len(scores) == most]
    offsets = {seed: fmean(scores[seed] for scores in complete if seed in scores) for seed in complete[0]}
    middle = fmean(offsets.values())
    return np.array([np.mean([score - offsets.get(seed, middle) for seed, score in own.items()]) for own in by_seed])


def _shapes(values: list[Any]) -> list[np.ndarray]:
    """The ways in which a score may follow a setting, each as columns [configuration, term]."""
    levels = np.unique(list(map(repr, values)), return_inverse=True)[1]
    by_level = np.eye(levels.max() + 1)[levels]
    if not all(isinstance(value, int | float) for value in values):
        return [by_level]
    scaled = [np.array(values, dtype=float)] + ([np.log(values)] if min(values) > 0 else [])
    scaled = [(line - line.mean()) / (line.std() or 1) for line in scaled]
    shapes = [np.stack([line**power for power in range(degree + 1)], 1) for line in scaled for degree in (1, 2)]
    return [*shapes, by_level] if 3 < by_level.shape[1] <= len(values) / 3 else shapes


def _surprise(values: list[Any], scores: np.ndarray) -> np.ndarray:
    """For each row of `scores`, -log p of the F test for the shape that fits it best."""
    found = np.zeros(len(scores))
    centred = scores - scores.mean(1, keepdims=True)
    total = np.square(centred).sum(1)
    for shape in _shapes(values):
        basis, sizes, _ = np.linalg.svd(shape, full_matrices=False)
        basis = basis[:, sizes > 1e-9 * sizes[0]]
        terms, freedom = basis.shape[1] - 1, len(values) - basis.shape[1]
        if terms and freedom:
            explained = np.square(centred @ basis).sum(1) / np.where(total > 0, total, 1)
            chance = stats.beta.sf(np.minimum(explained, 1), terms / 2, freedom / 2)
            found = np.maximum(found, -np.log(np.maximum(chance, 1e-300)))
    return found


def chances(configurations: Sequence[Mapping[str, Any]], scores: np.ndarray) -> dict[str, float]:
    """For each setting, how often shuffled scores let any setting look as important. This corrects for their number."""
    generator = np.random.default_rng(0)
    table = np.vstack([scores, generator.permuted(np.tile(scores, (SHUFFLES, 1)), axis=1)])
    surprises = {}
    for key in dict.fromkeys(key for values in configurations for key in values):
        active = [place for place, values in enumerate(configurations) if key in values]
        surprises[key] = _surprise([configurations[place][key] for place in active], table[:, active])
    largest = np.max(list(surprises.values()), axis=0)
    return {key: float(np.mean(largest >= own[0] - 1e-9)) for key, own in surprises.items()}
