"""What is asked of a finished run that labels images."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.data.images import rescaled
from protosweep.errors import InputError
from protosweep.runs.saved_model import Saved
from protosweep.trainables.core import Workspace
from protosweep.trainables.vision.inputs import encoder_in

Guesses = list[dict[str, Any]]


@dataclass(frozen=True)
class Query:
    """`attrs` and `objs` are words to consider besides those of training."""

    top: int = 3
    attrs: Sequence[str] = ()
    objs: Sequence[str] = ()
    explain: bool = False


def as_in_training(images: Sequence[Path], saved: Saved, workspace: Workspace) -> list[Path]:
    """Images of more than 8 bits are scaled as they were then. Any other backbone than the run's is refused."""
    name, depth = saved.settings.active()["backbone"], saved.about.get("bit_depth")
    if saved.fingerprints["backbone"] not in encoder_in(workspace, name).source.fingerprints(workspace.store):
        raise InputError(f"the backbone {name} is not the one that this run was trained with")
    copies = rescaled(images, depth, workspace.store) if depth else {}
    return [copies.get(path, path) for path in images]
