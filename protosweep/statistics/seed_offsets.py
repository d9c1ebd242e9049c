"""What a seed adds to every configuration of a search. Plain means would flatter those that went on to a good seed."""

import math
import statistics
from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from protosweep.statistics.stats import LEVEL


def without_seed_offsets(by_seed: Sequence[Mapping[int, float]]) -> list[list[float]]:
    """Each configuration's scores, as on an average seed. A seed's gain is measured against the commonest one."""
    seeds = [seed for own in by_seed for seed in own]
    first, offsets = statistics.mode(seeds), {}
    for seed in set(seeds):
        gains = [own[seed] - own[first] for own in by_seed if seed in own and first in own]
        offsets[seed] = _clear_mean([gain for gain in gains if math.isfinite(gain)]) if seed != first else 0.0
    average = statistics.fmean(offsets.values())
    return [[score - offsets[seed] + average for seed, score in own.items()] for own in by_seed]


def seed_free_means(by_seed: Sequence[Mapping[int, float]]) -> np.ndarray:
    return np.array([statistics.fmean(own) for own in without_seed_offsets(by_seed)])


def _clear_mean(gains: list[float]) -> float:
    """0 unless a t test tells it from that. Taking out what may be noise would make the runs look too quiet."""
    if len(gains) < 2:
        return 0.0
    mean, error = np.mean(gains), np.std(gains, ddof=1) / math.sqrt(len(gains))
    return float(mean) if abs(mean) > scipy.special.stdtrit(len(gains) - 1, 1 - LEVEL / 2) * error else 0.0
