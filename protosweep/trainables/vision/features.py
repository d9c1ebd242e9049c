"""Cached features for a user's own method."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from protosweep.errors import InputError
from protosweep.runs.python.calls import workspaces_in_use
from protosweep.store import Store
from protosweep.trainables.core import Places, Workspace

if TYPE_CHECKING:
    from protosweep.backbones.encoder import Encoder


def _encoder(backbone: str, home: str | Path | None) -> "Encoder":
    from protosweep.trainables.vision.inputs import encoder_in
    from protosweep.trainables.vision.places import find_backbone

    workspace = workspaces_in_use[-1] if workspaces_in_use and home is None else Workspace(Store(home))
    return encoder_in(workspace, find_backbone(Places([Path.cwd()], workspace.store.home), backbone), "auto")


def image_features(images: Sequence[str | Path], backbone: str, *, home: str | Path | None = None) -> np.ndarray:
    """Unit features [image, dim]. Each picture is encoded once in a home, for every method."""
    paths = [Path(image).expanduser().resolve() for image in images]
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f"there is no image {missing[0]}")
    if not paths:
        raise InputError("the list of images is empty")
    return _encoder(backbone, home).images(paths).cpu().numpy()


def text_features(texts: Sequence[str], backbone: str, *, home: str | Path | None = None) -> np.ndarray:
    """Unit features [text, dim]. The list is cached as a whole."""
    if isinstance(texts, str) or not len(texts):
        raise InputError("the texts must be a list that is not empty")
    return _encoder(backbone, home).texts(list(texts)).cpu().numpy()
