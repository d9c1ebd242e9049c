"""Whether a setting moved a search's scores by more than it does once they are shuffled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy

from protosweep.search_spaces.space import Domain, Range, Space
from protosweep.statistics.seed_offsets import seed_free_means
from protosweep.statistics.stats import LEVEL, ROUNDING

SHUFFLES = 1999
MIN_CONFIGURATIONS = 8
NEGLIGIBLE_SHARE = 0.1  # of the sd between seeds


def _shapes(values: list[Any], domain: Domain) -> list[np.ndarray]:
    """The ways in which a score may follow a setting, each as columns [configuration, term]."""
    is_numeric = all(isinstance(value, int | float) for value in values)
    levels = np.unique(values if is_numeric else list(map(repr, values)), return_inverse=True)[1]
    if not is_numeric:
        return [np.eye(levels.max() + 1)[levels]]
    line = levels.astype(float)  # a list's numbers are spaced as its author thought fit
    if isinstance(domain, Range):
        line = np.log(values) if domain.log else np.array(values, dtype=float)
    line = (line - line.mean()) / (line.std() or 1)
    return [np.stack([line**power for power in range(degree + 1)], 1) for degree in (1, 2)]


def _surprise(shapes: list[np.ndarray], scores: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """For each row of `scores`, -log p of the shape that fits it best. A score weighs as many as its `seeds`."""
    found = np.zeros(len(scores))
    centred = scores - np.average(scores, axis=1, weights=seeds)[:, None]
    total = (seeds * np.square(centred)).sum(1)
    for shape in shapes:
        basis, sizes, _ = np.linalg.svd(shape, full_matrices=False)
        basis = basis[:, sizes > 1e-9 * sizes[0]]
        terms, freedom = basis.shape[1] - 1, len(basis) - basis.shape[1]
        if terms and freedom:
            along = (seeds * centred) @ basis
            fitted = np.linalg.solve((seeds[:, None] * basis.T) @ basis, along[..., None])[..., 0]
            explained = (fitted * along).sum(1) / np.where(total > 0, total, 1)
            chance = scipy.stats.beta.sf(np.clip(explained, 0, 1), terms / 2, freedom / 2)
            found = np.maximum(found, -np.log(np.maximum(chance, 1e-300)))
    return found


def chances(
    space: Space, configurations: Sequence[Mapping[str, Any]], by_seed: Sequence[Mapping[int, float]]
) -> dict[str, float]:
    """For each setting, how often shuffled scores let any setting look as important. This corrects for their number.

    What a setting that passes explains is taken out before the others are tested. A search ties its settings
    together, so one that does nothing would otherwise pass on the strength of one that does.
    """
    places = np.arange(len(configurations))
    orders = np.vstack([places, np.random.default_rng(0).permuted(np.tile(places, (SHUFFLES, 1)), axis=1)])
    scores, seeds = seed_free_means(by_seed), np.array([len(own) for own in by_seed])
    active = {key: own for key in space if (own := [place for place in places if key in configurations[place]])}
    shapes = {key: _shapes([configurations[place][key] for place in own], space[key]) for key, own in active.items()}
    found, explaining, left = dict.fromkeys(active, 0.0), np.ones((len(places), 1)), scores
    # Near-identical runs of one seed differ so regularly that even one test image would pass the test.
    variances = [float(np.var(list(own.values()), ddof=1)) for own in by_seed if len(own) > 1]
    negligible = NEGLIGIBLE_SHARE * np.sqrt(np.median(variances or [0.0]))
    while active:
        if np.ptp(left) < negligible:
            return found | dict.fromkeys(active, 1.0)
        surprises = {
            key: _surprise(shapes[key], left[orders[:, own]], seeds[orders[:, own]]) for key, own in active.items()
        }
        largest = np.max(list(surprises.values()), axis=0)
        found |= {key: float(np.mean(largest >= own[0] - 1e-9)) for key, own in surprises.items()}
        first = max(surprises, key=lambda key: surprises[key][0])
        if found[first] >= LEVEL:
            break
        columns = np.zeros((len(places), shapes[first][-1].shape[1]))
        columns[active.pop(first)] = shapes[first][-1]
        explaining = np.hstack([explaining, columns])
        left = scores - explaining @ np.linalg.lstsq(explaining, scores)[0]
        left[np.abs(left) < ROUNDING * np.abs(scores).max()] = 0
    return found
