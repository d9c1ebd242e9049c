"""A finished run's model, from a home or from a folder of its own."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.errors import InputError
from protosweep.runs.loading import load_method, python_method
from protosweep.runs.python.imports import import_from_folders
from protosweep.runs.python.python_method import PythonMethod
from protosweep.runs.sandbox.snapshot import stored_snapshot
from protosweep.store import Record, RunFolder, Store
from protosweep.store.records import read_record
from protosweep.system.files import Arrays, read_arrays, write_json
from protosweep.trainables.core import Settings, Workspace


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

    def predict(self, paths: Sequence[Path], workspace: Workspace, **query: Any) -> list[Any]:
        return self.code.predict(self, paths, workspace, **query)


def method_of_run(record: Record, store: Store | None, code_folders: Sequence[Path]) -> PythonMethod:
    """With the code that the run had, where the home holds that. Otherwise it is looked for in the folders."""
    if ":" not in record.method:
        return load_method(record.method, version=record.version)
    if snapshot := store and stored_snapshot(store, record.snapshot):
        return load_method(record.method, snapshot)
    return python_method(record.method, record.version, import_from_folders(record.method, code_folders))


def load_model(
    folder: RunFolder,
    store: Store | None = None,
    code_folders: Sequence[Path] = (),
    moved: Mapping[str, str | None] = {},
) -> Saved:
    """`moved` says, by setting, where an input is now."""
    record, best = read_record(folder), read_arrays(folder.best)
    if record is None or record.state != "done":
        raise InputError(f"run {folder.path.name} has not finished")
    if "command" in record.own_code:
        raise InputError(f"a script cannot predict through protosweep: its files are in {folder.path}")
    if record.origin:
        raise InputError(f"run {record.id} came from a bundle, which holds no weights")
    method = method_of_run(record, store, code_folders)
    if not hasattr(method.code, "predict"):
        raise InputError(f"the method {method.name} cannot predict: it has no 'predict'")
    if best is None:
        raise InputError(f"the weights of run {record.id} are missing or damaged")
    settings = method.settings(record.params | {key: place for key, place in moved.items() if place})
    return Saved(method.code, settings, record.seed, best[0], best[1]["about"] or {}, record.inputs)


def copy_model(store: Store, record: Record, target: RunFolder) -> None:
    write_json(target.record, record.as_json() | {"test_metrics": None})
    shutil.copyfile(store.run_folder(record.id).best, target.best)
