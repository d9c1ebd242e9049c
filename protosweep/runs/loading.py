"""The one place where a name or a command becomes a `Method`."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from protosweep.errors import InputError, RunError
from protosweep.runs.attempt import Attempt
from protosweep.runs.job import Job
from protosweep.runs.method import Method
from protosweep.runs.python import imports
from protosweep.runs.python.function import FunctionMethod
from protosweep.runs.python.own_modules import for_planning
from protosweep.runs.python.python_method import PythonMethod
from protosweep.runs.python.trainable import TrainableMethod
from protosweep.runs.sandbox.project import LITTER, Project
from protosweep.runs.sandbox.snapshot import Snapshot, required_snapshot, take_snapshot
from protosweep.runs.script.command import CommandMethod
from protosweep.runs.script.script import Script, script_folders
from protosweep.spec import Spec
from protosweep.spec.sections import OwnCode
from protosweep.store import Store
from protosweep.system.environment import variable_digests
from protosweep.system.files import digest, files_under
from protosweep.trainables.core import Places, Settings
from protosweep.trainables.core.registry import built_in_class, imported, settings_for

FindCode = Callable[[str, Snapshot], tuple[Any, str]]  # gives a function or a class, and its version


class Snapshots:
    """Those of one plan, each taken when a method first needs it. `ids` may come from an earlier plan."""

    def __init__(self, spec: Spec, store: Store, ids: Mapping[str, str] = {}) -> None:
        self.spec, self.store, self.ids = spec, store, dict(ids)
        self.variables = variable_digests()
        self._in_use: set[str] = set()
        self._taken: dict[str, Snapshot] = {}  # methods in one project share theirs

    def of(self, name: str, code: OwnCode) -> Snapshot | None:
        if not code.command and ":" not in name:
            return None
        known_as = digest([code.command or name, code.hidden, code.shared])
        if known_as not in self.ids:
            project = self._project(name, code)
            if repr(project) not in self._taken:
                self._taken[repr(project)] = take_snapshot(project, self.store, repr(self.spec.as_written()))
            self.ids[known_as] = self._taken[repr(project)].id
        snapshot = required_snapshot(self.store, self.ids[known_as])
        if snapshot.id not in self._in_use:
            self._in_use.add(snapshot.id)
            snapshot.fingerprints.clear()  # what lies outside it may have changed since an earlier plan
        return snapshot

    def _project(self, name: str, code: OwnCode) -> Project:
        """A script works in its own folder, and a function in the command's."""
        folders = [folder.resolve() for folder in self.spec.folders]
        if code.command:
            folder, *others = script_folders(code.command, folders)
            return Project.around(folder, folder, others, code, self.spec.origin.file)
        root = imports.source_root(imports.module_of(name), folders)
        return Project.around(
            folders[-1] if imports.is_installed(root) else root, folders[-1], [], code, self.spec.origin.file
        )


def resolve_method(
    name: str,
    code: OwnCode,
    snapshot: Snapshot | None,
    folders: Sequence[Path],
    data: str = "",
    version: str | None = None,
    find: FindCode = for_planning,
) -> Method:
    """Any kind of method. A user's own has a snapshot, and a version that covers what it `depends` on."""
    if snapshot is None:
        return load_method(name, None, data, version)
    if code.command:
        script = Script(code, snapshot)
        method: Method = CommandMethod(script.name, digest([script.arguments, code.config]), script, snapshot=snapshot)
        depended_on = [*code.depends, *script.files_outside()]
    else:
        method, depended_on = load_method(name, snapshot, find=find), code.depends
    contents = [_content(text, snapshot, folders) for text in depended_on]
    version = f"{method.version}+{digest(contents)}" if contents else method.version
    return replace(method, version=version, own_code=code.own_code())


def method_of(job: Job, store: Store, find: FindCode = for_planning) -> Method:
    snapshot = None if job.is_built_in else required_snapshot(store, job.snapshot)
    return resolve_method(
        job.method, OwnCode(**job.own_code), snapshot, list(map(Path, job.folders)), version=job.version, find=find
    )


def checked(method: Method, attempt: Attempt) -> Settings:
    """The run's settings, once its inputs are known to be those that were planned."""
    job, settings = attempt.job, method.settings(attempt.job.params)
    inputs = method.inputs(settings, attempt.workspace)
    if method.run_key(settings, job.seed, inputs.fingerprints(job.seed)) != (job.key or job.id):
        raise RunError("the data, the text or what the method depends on is not what the sweep started with")
    if attempt.record.state != "done":
        attempt.record.marks = inputs.caveats()
    return settings


def _content(text: str, snapshot: Snapshot, folders: Sequence[Path]) -> str:
    store = snapshot.store
    for folder in folders:
        if snapshot.covers(inside := os.path.abspath(folder / text)):
            return snapshot.content_digest(inside)
    path = Path(Places(folders, store.home).required(text))
    if not path.exists():
        raise InputError(f"depends names {path}, which does not exist")
    return live_digest(path, store)


def live_digest(path: Path, store: Store) -> str:
    """Without what running the code, or a desktop, leaves there."""
    return store.content_digest(path, files_under(path, lambda one: one.name in (*LITTER, ".git") or one == store.home))


def load_method(
    name: str,
    snapshot: Snapshot | None = None,
    data: str = "",
    version: str | None = None,
    find: FindCode = for_planning,
) -> PythonMethod:
    """A built-in method, or a user's function or class from a snapshot."""
    if snapshot is None:
        code = built_in_class(name, data, version)
        return python_method(name, code.version, code)
    code, version = find(name, snapshot)
    return replace(python_method(name, version, code), snapshot=snapshot)


def python_method(name: str, version: str, code: Any) -> PythonMethod:
    kind = TrainableMethod if inspect.isclass(code) else FunctionMethod
    return kind(name, version, code, settings_for(getattr(code, "data_kind", None)))


def reporting_named(name: str, folders: Sequence[Path]) -> Any:
    """The `Reporting` that a method names in its `reports`."""
    if name.startswith("protosweep."):
        return imported(name)
    return imports.import_from_folders(name, folders, callable_only=False)
