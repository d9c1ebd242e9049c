"""Settings that name a part of the project, such as `data`."""

import functools
import os
from collections.abc import Callable

from protosweep.runs.sandbox.private_folder import PrivateFolder
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.trainables.core import Inputs, Workspace
from protosweep.trainables.core.settings import Content, Settings


def content_paths(settings: Settings) -> dict[str, str]:
    """By setting, the files and folders whose content takes their place in a run's key."""
    texts = {key: str(value) for key, value in settings.active().items() if settings.note_on(key, Content)}
    # A library's name may lead a model's path.
    paths = {key: text if os.path.isabs(text) else text.rpartition(":")[2] for key, text in texts.items()}
    return {key: path for key, path in paths.items() if os.path.isabs(path)}


def in_private_folder(settings: Settings, folder: PrivateFolder) -> Settings:
    """So that a run reads such a path as the snapshot has it, and what it writes there stays its own."""
    assert folder.snapshot is not None
    paths = {key: path for key, path in content_paths(settings).items() if settings.active()[key] == path}
    moved = {key: str(folder.inside(path)) for key, path in paths.items() if folder.snapshot.covers(path)}
    return settings.model_copy(update=moved)


class ProjectInputs(Inputs):
    """What lies in the project has the fingerprint that it had when the snapshot was taken."""

    def __init__(self, settings: Settings, workspace: Workspace, code: object, snapshot: Snapshot) -> None:
        super().__init__(settings, workspace, code)
        self.snapshot = snapshot

    def sources(self) -> dict[str, Callable[[], str]]:
        found = super().sources()
        for key, path in content_paths(self.settings).items():
            if self.snapshot.covers(path):
                found[key] = functools.partial(self.snapshot.content_digest, path)
        return found
