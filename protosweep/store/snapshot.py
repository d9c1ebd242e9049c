"""Tell cheaply whether files have changed, by their sizes and times."""

import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from protosweep.system.files import digest, stamp


@dataclass(frozen=True)
class Snapshot:
    """`paths` are files, and folders with all that is under them. Of the `listed` folders only the names count."""

    paths: list[str]
    listed: list[str]
    state: str

    @classmethod
    def of(cls, paths: Iterable[Path | str], listed: Iterable[Path | str] = ()) -> "Snapshot":
        names = set(map(str, paths))
        outermost = sorted(name for name in names if names.isdisjoint(map(str, Path(name).parents)))
        folders = sorted(set(map(str, listed)))
        return cls(outermost, folders, _state(outermost, folders))

    def holds(self) -> bool:
        return self.state == _state(self.paths, self.listed)


def _files(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield path
    for folder, inner, names in os.walk(path, followlinks=True):
        inner[:] = sorted(set(inner) - {"__pycache__"})
        yield from (os.path.join(folder, name) for name in sorted(names))


def _stamp(file: str) -> object:
    try:
        return stamp(Path(file)) or uuid.uuid4().hex  # one that cannot be trusted never matches
    except OSError:
        return None


def _names(folder: str) -> list[str]:
    return sorted(set(os.listdir(folder)) - {"__pycache__"}) if os.path.isdir(folder) else []


def _state(paths: list[str], listed: list[str]) -> str:
    return digest([[(file, _stamp(file)) for path in paths for file in _files(path)], list(map(_names, listed))])
