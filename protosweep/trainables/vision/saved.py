"""A finished run as a model that predicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.data.images import rescaled
from protosweep.system.files import Arrays
from protosweep.trainables.core import Settings, Workspace

Guesses = list[dict[str, Any]]


@dataclass(frozen=True)
class Query:
    """`attrs` and `objs` are words to consider besides those of training."""

    top: int = 3
    attrs: Sequence[str] = ()
    objs: Sequence[str] = ()
    explain: bool = False


@dataclass(frozen=True)
class Saved:
    """What prediction needs of a finished run. `fingerprints` are those of its inputs."""

    code: Any
    settings: Settings
    seed: int
    weights: Arrays
    about: dict[str, Any]
    fingerprints: dict[str, str]

    @property
    def movable(self) -> list[str]:
        """The settings that name an input which prediction may need."""
        return list(getattr(self.code, "predicts_with", ()))

    def predict(self, images: Sequence[Path], query: Query, workspace: Workspace) -> list[Guesses]:
        """Images of more than 8 bits are scaled as those of training were."""
        if depth := self.about and self.about.get("bit_depth"):
            copies = rescaled(images, depth, workspace.store)
            images = [copies.get(path, path) for path in images]
        return self.code.predict(self, images, query, workspace)
