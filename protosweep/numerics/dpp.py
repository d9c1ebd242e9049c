"""Greedy MAP selection for a determinantal point process."""

import numpy as np

RIDGE = 1e-5
TIE = 1e-6  # fp32 features of unit length differ by this much


def greedy_dpp(gram: np.ndarray, count: int) -> list[int]:
    """Add the item with the largest G_nn - G_nZ (G_ZZ + ridge I)⁻¹ G_Zn, by incremental Cholesky.

    gram [item, item]. The lowest index wins ties.
    """
    gram = gram.astype(np.float64)
    gains = gram.diagonal().copy()
    factor = np.zeros((count, len(gram)))
    chosen = []
    for step in range(min(count, len(gram))):
        best = int(np.argmax(gains >= gains.max() - TIE))
        factor[step] = (gram[best] - factor[:step, best] @ factor[:step]) / np.sqrt(max(gains[best], 0) + RIDGE)
        gains -= factor[step] ** 2
        gains[best] = -np.inf
        chosen.append(best)
    return chosen


def drop_near_copies(features: np.ndarray, threshold: float) -> list[int]:
    """Keep each unit row, in order, whose cosine to every kept one is at most `threshold`."""
    kept: list[int] = []
    for index, feature in enumerate(features):
        if not kept or (features[kept] @ feature).max() <= threshold:
            kept.append(index)
    return kept
