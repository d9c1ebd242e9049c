"""AugMix at severity 1, as one lookup table for each colour channel.

At that severity torchvision's shears, shifts and turns are by 0. Every other step maps a level to a level, and
needs only the picture's histogram. So this gives the pixels of `v2.AugMix(severity=1, all_ops=False)`, from the same
random draws, without touching the picture until the end.
"""

import numpy as np
import torch

LEVELS = np.arange(256)
CHAINS = 3
GEOMETRIC, POSTERISE, SOLARISE, AUTOCONTRAST, EQUALISE = 5, 5, 6, 7, 8  # steps by number; the first five do nothing


def _autocontrast(table: np.ndarray, counts: np.ndarray) -> np.ndarray:
    present = table[counts > 0]
    low, high = np.float32(present.min()), np.float32(present.max())
    if low == high:
        return table
    return ((table.astype(np.float32) - low) / ((high - low) * np.float32(1 / 255))).clip(0, 255).astype(np.uint8)


def _equalise(table: np.ndarray, counts: np.ndarray) -> np.ndarray:
    histogram = np.bincount(table, counts, 256).astype(np.int64)
    step = (histogram.sum() - histogram[np.flatnonzero(histogram)[-1]]) // 255
    if not step:
        return table
    below = histogram.cumsum() - histogram
    return ((below + step // 2) // step).clip(0, 255).astype(np.uint8)[table]


def _after_a_step(tables: np.ndarray, counts: np.ndarray, generator: torch.Generator) -> np.ndarray:
    step = int(torch.randint(EQUALISE + 1, (), generator=generator))
    if step <= SOLARISE:
        torch.randint(1, (), generator=generator)  # its magnitude, which is always the least
    if step < GEOMETRIC:
        torch.rand((), generator=generator)  # its sign
        return tables
    if step == POSTERISE:
        return tables & 0xF0
    if step == SOLARISE:
        return np.where(tables == 255, np.uint8(0), tables)
    change = _autocontrast if step == AUTOCONTRAST else _equalise
    return np.stack([change(table, own) for table, own in zip(tables, counts, strict=True)])


def augmix_tables(counts: np.ndarray, generator: torch.Generator) -> np.ndarray:
    """counts [channel, level] -> each level's new value, uint8 [channel, level]."""
    kept, mixed = torch._sample_dirichlet(torch.ones(2), generator).numpy()
    weights = torch._sample_dirichlet(torch.ones(CHAINS), generator).numpy() * mixed
    unchanged = np.tile(LEVELS.astype(np.uint8), (len(counts), 1))
    result = kept * unchanged
    for weight in weights:
        tables = unchanged
        for _ in range(int(torch.randint(1, 4, (1,), generator=generator))):
            tables = _after_a_step(tables, counts, generator)
        result += weight * tables
    return result.astype(np.uint8)
