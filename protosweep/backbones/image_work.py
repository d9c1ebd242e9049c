"""One array to cache for each of some images. One process can compute them all, or many nodes a shard each."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from protosweep.backbones.row_cache import RowCache
from protosweep.data.images import contents
from protosweep.errors import InputError

Part = TypeVar("Part")
Result = TypeVar("Result")
Reader = Callable[[Sequence[int]], Tensor]


class ImageWork:
    """`compute` gives a row for each path. A shard is known by the keys of its images, which hash their pixels."""

    def __init__(
        self, cache: RowCache, paths: Sequence[Path], compute: Callable[[list[Path]], np.ndarray], shard_size: int
    ) -> None:
        found = contents(paths, cache.store)
        if problem := next((content.problem for content in found if content.problem), None):
            raise InputError(problem)
        self.cache, self.compute, self.shard_size = cache, compute, shard_size
        self.keys = [content.digest for content in found]
        self.path_of = dict(zip(self.keys, paths, strict=True))

    def _rows(self, keys: list[str]) -> np.ndarray:
        return self.compute([self.path_of[key] for key in keys])

    def missing_shards(self) -> list[list[str]]:
        return self.cache.missing_shards(self.keys, self.shard_size)

    def add_shard(self, keys: list[str]) -> None:
        self.cache.add_shard(keys, self._rows)

    def reader(self) -> Reader:
        """Compute what is missing. Returns a function from positions among the paths to their rows."""
        self.cache.fill(self.keys, self._rows, f"Encoding images ({self.cache.stage})", self.shard_size)
        return lambda positions: torch.from_numpy(self.cache.read([self.keys[position] for position in positions]))


def a_core_for_each(function: Callable[[Part], Result], parts: Sequence[Part], device: str) -> list[Result]:
    """On a CPU, work on the parts side by side with one thread each.

    Threads that share one product change the order of its sums. This way the cores change only the time.
    """
    cores = torch.get_num_threads()
    if device != "cpu" or cores == 1:
        return [function(part) for part in parts]
    try:
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            return list(pool.map(function, parts))
    finally:
        torch.set_num_threads(cores)
