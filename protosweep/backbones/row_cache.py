"""A cache of one array an image, in shards that processes share through the page cache."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import Timeout
from safetensors import safe_open

from protosweep.store import Store
from protosweep.system.files import digest, read_arrays, write_arrays
from protosweep.system.progress import progress


class RowCache:
    """Rows are keyed by content, so a new split or a moved folder computes nothing again."""

    def __init__(self, store: Store, stage: str, recipe: object, pause_point: Callable[[], None]) -> None:
        self.store, self.pause_point = store, pause_point
        self.folder = store.cache_folder(stage) / digest(recipe)
        self.lock = store.lock(f"{stage}-{digest(recipe)}")
        self.places: dict[str, tuple[Any, int]] = {}
        self.opened: set[Path] = set()

    def _open_new_shards(self) -> None:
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

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Another process may hold the lock for an hour, and a request to stop must not wait for that."""
        while not self.lock.is_locked:
            try:
                self.lock.acquire(timeout=1)
            except Timeout:
                self.pause_point()
        try:
            yield
        finally:
            self.lock.release()

    def fill(self, keys: Sequence[str], compute: Callable[[list[str]], np.ndarray], title: str, shard: int) -> None:
        """Compute the missing rows. Each shard is kept as it ends, so stopped work resumes."""
        self._open_new_shards()
        if all(key in self.places for key in keys):
            return
        with self._locked():
            self._open_new_shards()
            missing = [key for key in dict.fromkeys(keys) if key not in self.places]
            with progress(title, len(missing)) as advance:
                for start in range(0, len(missing), shard):
                    self.pause_point()
                    part = missing[start : start + shard]
                    raw = np.array([list(bytes.fromhex(key)) for key in part], dtype=np.uint8)
                    write_arrays(self.folder / f"{digest(part)}.safetensors", {"keys": raw, "rows": compute(part)})
                    advance(len(part))
            self._open_new_shards()

    def read(self, keys: Sequence[str]) -> np.ndarray:
        return np.concatenate([rows[index : index + 1] for rows, index in (self.places[key] for key in keys)])


def _is_whole(path: Path) -> bool:
    found = read_arrays(path)
    # A shard of format 1 has no checksum. Features come before keys, so zeros at its end show in its last key.
    return found is not None and bool(found[0]["keys"][-1].any())
