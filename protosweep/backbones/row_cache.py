"""A cache of one array an image, in shards that processes share through the page cache."""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout
from safetensors import safe_open

from protosweep.store import Store
from protosweep.system.files import digest, exists_now, look_again, read_arrays, write_arrays
from protosweep.system.progress import progress

Compute = Callable[[list[str]], np.ndarray]


class RowCache:
    """Rows are keyed by content, so a new split or a moved folder computes nothing again."""

    def __init__(self, store: Store, stage: str, recipe: object, pause_point: Callable[[], None]) -> None:
        self.store, self.stage, self.pause_point = store, stage, pause_point
        self.folder = store.cache_folder(stage) / digest(recipe)
        self.places: dict[str, tuple[Any, int]] = {}
        self.opened: set[Path] = set()

    def _open_new_shards(self) -> None:
        look_again(self.folder)
        paths = sorted(self.folder.glob("*.safetensors"))
        # A shard is read whole only when it is new or has changed. The rows of a damaged one count as missing.
        whole = self.store.remembered("shards", paths, lambda stale: [_is_whole(path) for path in stale])
        for path in itertools.compress(paths, whole):
            if path in self.opened:
                continue
            shard = safe_open(path, "numpy")
            rows = shard.get_slice("rows")
            for index, key in enumerate(shard.get_tensor("keys")):
                self.places.setdefault(key.tobytes().hex(), (rows, index))
            self.opened.add(path)

    def missing_shards(self, keys: Sequence[str], size: int) -> list[list[str]]:
        """When some of them have been added, this gives the others unchanged, so each row keeps its batch."""
        self._open_new_shards()
        missing = [key for key in dict.fromkeys(keys) if key not in self.places]
        return [missing[start : start + size] for start in range(0, len(missing), size)]

    def add_shard(self, keys: list[str], compute: Compute) -> bool:
        """False if another process is computing it."""
        path = self.folder / f"{digest(keys)}.safetensors"
        lock = self.store.lock(f"{self.stage}-{digest([self.folder.name, keys])}")
        try:
            with lock.acquire(timeout=0):
                if not (exists_now(path) and _is_whole(path)):
                    raw = np.array([list(bytes.fromhex(key)) for key in keys], dtype=np.uint8)
                    write_arrays(path, {"keys": raw, "rows": compute(keys)})
                Path(lock.lock_file).unlink(missing_ok=True)  # whoever comes next finds the shard
        except Timeout:
            return False
        return True

    def fill(self, keys: Sequence[str], compute: Compute, title: str, size: int) -> None:
        """Compute the missing rows. Processes that need the same ones share the shards out among themselves."""
        shards = self.missing_shards(keys, size)
        if not shards:
            return
        with progress(title, sum(map(len, shards))) as advance:
            while shards:
                self.pause_point()
                if self.add_shard(shard := shards.pop(0), compute):
                    advance(len(shard))
                else:
                    shards.append(shard)
                    time.sleep(0.1)
        self._open_new_shards()

    def read(self, keys: Sequence[str]) -> np.ndarray:
        return np.concatenate([rows[index : index + 1] for rows, index in (self.places[key] for key in keys)])


def _is_whole(path: Path) -> bool:
    found = read_arrays(path)
    # A shard may have no checksum. Features come before keys, so zeros at its end show in its last key.
    return found is not None and bool(found[0]["keys"][-1].any())
