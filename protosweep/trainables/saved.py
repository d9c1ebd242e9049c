"""A finished run as a model that predicts, in a store or in a folder of its own."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.errors import InputError
from protosweep.files import Arrays, read_arrays, read_json, write_json
from protosweep.store import Record, Store
from protosweep.trainables.methods import load_method
from protosweep.trainables.protocol import Settings
from protosweep.trainables.workspace import Workspace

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
    code: Any
    settings: Settings
    seed: int
    weights: Arrays
    about: dict[str, Any]
    backbone_fingerprint: str | None

    @classmethod
    def load(cls, folder: Path, code_folders: Sequence[Path] = (), backbone: str | None = None) -> "Saved":
        """`backbone` says where the run's backbone is now, if it has moved."""
        fields = read_json(folder / "record.copy.json") or read_json(folder / "record.json")
        best = read_arrays(folder / "best.safetensors")
        if fields is None or fields["state"] != "done":
            raise InputError(f"run {folder.name} has not finished")
        about = (best[1]["about"] if best else None) or {}
        method = load_method(fields["method"], code_folders, "classes" in about)
        if not hasattr(method.code, "predict"):
            raise InputError(f"the method {method.name} cannot predict: it has no 'predict'")
        if best is None:
            raise InputError(f"the weights of run {fields['id']} are missing or damaged")
        settings = method.settings(fields["params"] | ({"backbone": backbone} if backbone else {}))
        return cls(method.code, settings, fields["seed"], best[0], about, fields["inputs"].get("backbone"))

    def predict(self, images: Sequence[Path], query: Query, workspace: Workspace) -> list[Guesses]:
        backbone = getattr(self.settings, "backbone", None)
        if backbone and self.backbone_fingerprint not in workspace.encoder(backbone).source.fingerprints(
            workspace.store
        ):
            raise InputError(f"the backbone {backbone} is not the one that this run was trained with")
        return self.code.predict(self, images, query, workspace)


def copy_model(store: Store, record: Record, target: Path) -> None:
    write_json(target / "record.json", vars(record) | {"test_metrics": None})
    shutil.copyfile(store.run_folder(record.id) / "best.safetensors", target / "best.safetensors")
