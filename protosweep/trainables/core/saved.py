"""A finished run as a model that predicts, in a store or in a folder of its own."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.errors import InputError
from protosweep.store import Record, Store
from protosweep.system.files import Arrays, read_arrays, read_json, write_json
from protosweep.trainables.core.registry import load_method
from protosweep.trainables.core.settings import Settings
from protosweep.trainables.core.workspace import Workspace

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

    @classmethod
    def load(cls, folder: Path, code_folders: Sequence[Path] = (), moved: Mapping[str, str | None] = {}) -> "Saved":
        """`moved` says, by setting, where an input is now."""
        fields = read_json(folder / "record.copy.json") or read_json(folder / "record.json")
        best = read_arrays(folder / "best.safetensors")
        if fields is None or fields["state"] != "done":
            raise InputError(f"run {folder.name} has not finished")
        if "command" in fields.get("own_code", {}):
            raise InputError(f"a script cannot predict through protosweep: its files are in {folder}")
        method = load_method(fields["method"], code_folders, version=fields["version"])
        if not hasattr(method.code, "predict"):
            raise InputError(f"the method {method.name} cannot predict: it has no 'predict'")
        if best is None:
            raise InputError(f"the weights of run {fields['id']} are missing or damaged")
        settings = method.settings(fields["params"] | {key: place for key, place in moved.items() if place})
        return cls(method.code, settings, fields["seed"], best[0], best[1]["about"] or {}, fields["inputs"])

    @property
    def movable(self) -> list[str]:
        """The settings that name an input which prediction may need."""
        return list(getattr(self.code, "predicts_with", ()))

    def predict(self, images: Sequence[Path], query: Query, workspace: Workspace) -> list[Guesses]:
        return self.code.predict(self, images, query, workspace)


def copy_model(store: Store, record: Record, target: Path) -> None:
    write_json(target / "record.json", vars(record) | {"test_metrics": None})
    shutil.copyfile(store.run_folder(record.id) / "best.safetensors", target / "best.safetensors")
