"""When a run has earned its next epoch. Higher scores are better here."""

import itertools
from collections.abc import Sequence

import numpy as np

RECENT = 50
PEERS = 5


def epoch_floor(curves: Sequence[Sequence[float]]) -> dict[int, float]:
    """The lower quartile of finished runs' best score so far, at each epoch after the first third."""
    bests = [list(itertools.accumulate(curve, max)) for curve in curves[-RECENT:]]
    length = max(map(len, bests), default=0)
    levels = {}
    for epoch in range(length // 3, length - 1):
        peers = [best[epoch] for best in bests if len(best) > epoch + 1]
        if len(peers) >= PEERS:
            levels[epoch] = float(np.quantile(peers, 0.25))
    return levels
