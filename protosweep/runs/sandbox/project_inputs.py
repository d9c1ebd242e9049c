"""Settings that name a part of the project, such as `data`."""

import functools
import os
from collections.abc import Callable

from protosweep.runs.job import Job
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.trainables.core import Inputs, Workspace
from protosweep.trainables.core.settings import Content, Settings


def content_paths(settings: Settings) -> dict[str, str]:
    """By setting, the files and folders whose content takes their place in a run's key."""
    texts = {key: str(value) for key, value in settings.active().items() if settings.note_on(key, Content)}
    # A library's name may lead a model's path.
    paths = {key: text if os.path.isabs(text) else text.rpartition(":")[2] for key, text in texts.items()}
    return {key: path for key, path in paths.items() if os.path.isabs(path)}


def covered_paths(settings: Settings, job: Job) -> list[str]:
    """Those whose content is in the run's key."""
    depends = [os.path.expanduser(text) for text in job.own_code.get("depends", [])]
    named = [os.path.abspath(os.path.join(folder, text)) for text in depends for folder in job.folders]
    return [*content_paths(settings).values(), *named]


def in_private_folder(settings: Settings, snapshot: Snapshot, root: str) -> Settings:
    """So that a run reads such a path as the snapshot has it, and what it writes there stays its own."""
    paths = {key: path for key, path in content_paths(settings).items() if settings.active()[key] == path}
    return settings.model_copy(update={key: root + path for key, path in paths.items() if snapshot.covers(path)})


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
