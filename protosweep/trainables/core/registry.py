"""The built-in methods by name, and the one place where a name becomes a method."""

import importlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from protosweep.data import catalog
from protosweep.data.readers import data_kind
from protosweep.errors import InputError, unknown
from protosweep.spec.sections import OwnCode
from protosweep.store import Store
from protosweep.system.files import digest
from protosweep.trainables.core.method import Method
from protosweep.trainables.core.places import Places
from protosweep.trainables.user.imports import import_user_code
from protosweep.trainables.user.script import Script

# A name, the kind of data that it takes, and its class. A module is imported only when its method is wanted.
METHODS = [
    ("lgpro", "compositional", "protosweep.trainables.compositional.lgpro.method:LGPro"),
    ("cluspro", "compositional", "protosweep.trainables.compositional.cluspro:ClusPro"),
    ("troika", "compositional", "protosweep.trainables.compositional.troika:Troika"),
    ("cams", "compositional", "protosweep.trainables.compositional.cams:CAMS"),
    ("dfsp", "compositional", "protosweep.trainables.compositional.dfsp:DFSP"),
    ("gipcol", "compositional", "protosweep.trainables.compositional.gipcol:GIPCOL"),
    ("plid", "compositional", "protosweep.trainables.compositional.plid.method:PLID"),
    ("coop", "compositional", "protosweep.trainables.compositional.coop:CoOp"),
    ("csp", "compositional", "protosweep.trainables.compositional.csp:CSP"),
    ("clip", "compositional", "protosweep.trainables.compositional.clip:ZeroShot"),
    ("cgbc", "classes", "protosweep.trainables.classification.cgbc.method:CGBC"),
    ("clip", "classes", "protosweep.trainables.classification.clip:Clip"),
    ("clip-ensemble", "classes", "protosweep.trainables.classification.ensemble:ClipEnsemble"),
    ("cupl", "classes", "protosweep.trainables.classification.cupl:CuPL"),
    ("zero", "classes", "protosweep.trainables.classification.zero:Zero"),
    ("mta", "classes", "protosweep.trainables.classification.mta:MTA"),
    ("tpt", "classes", "protosweep.trainables.classification.tpt:TPT"),
    ("c-tpt", "classes", "protosweep.trainables.classification.tpt:CTPT"),
    ("difftpt", "classes", "protosweep.trainables.classification.difftpt:DiffTPT"),
    ("cola", "classes", "protosweep.trainables.classification.cola:COLA"),
    ("linear-probe", "classes", "protosweep.trainables.classification.linear_probe:LinearProbe"),
    ("tip-adapter", "classes", "protosweep.trainables.classification.tip_adapter:TipAdapter"),
    ("coop", "classes", "protosweep.trainables.classification.coop:CoOp"),
]
# Any sweep may have a search, or name a table of published figures.
COMMON_REPORTS = ["protosweep.platform.optuna.importance:REPORTING", "protosweep.trainables.vision.published:REPORTING"]
# Format 1 recorded none, and each of these passes over the runs of other methods.
FORMAT_1_REPORTS = [
    "protosweep.trainables.compositional.report:REPORTING",
    "protosweep.trainables.compositional.lgpro.report:REPORTING",
    "protosweep.trainables.classification.report:REPORTING",
]
LITTER = {"__pycache__", ".git", ".DS_Store", "Thumbs.db", ".ipynb_checkpoints"}


def built_in_names(kind: str | None = None) -> list[str]:
    return list(dict.fromkeys(name for name, own, _ in METHODS if kind in (None, own)))


def imported(reference: str, folders: Sequence[Path] = ()) -> Any:
    """What 'module:NAME' names. The module may be in `folders`."""
    module, _, attribute = reference.partition(":")
    if not module.startswith("protosweep."):
        return import_user_code(reference, folders, callable_only=False)[0]
    return getattr(importlib.import_module(module), attribute)


def resolve_method(
    name: str,
    own_code: dict[str, Any],
    folders: Sequence[Path],
    store: Store,
    data: str = "",
    version: str | None = None,
) -> Method:
    """Any kind of method. A user's own has a version that covers all that it depends on."""
    code = OwnCode.model_validate(own_code)
    if code.command:
        script = Script(code, folders)
        method = Method(script.name, script.version(store), script)
    else:
        method = load_method(name, folders, data, version)
    if not code.command and ":" not in name:
        return method
    method = replace(method, own_code=code.own_code())
    if not code.depends:
        return method
    paths = [Path(Places(folders, store.home).required(text)) for text in code.depends]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(f"depends names {missing[0]}, which does not exist")
    contents = [store.content_digest(path, _files_under(path, store)) for path in paths]
    return replace(method, version=f"{method.version}+{digest(contents)}")


def _files_under(path: Path, store: Store) -> list[Path]:
    """Without what running the code, or a desktop, leaves there."""
    if not path.is_dir():
        return [path]
    found = []
    for folder, inner, names in os.walk(path, followlinks=True):
        inner[:] = [name for name in inner if name not in LITTER and Path(folder, name) != store.home]
        found += [Path(folder, name) for name in names if name not in LITTER and Path(folder, name).exists()]
    return sorted(found)


def load_method(name: str, folders: Sequence[Path] = (), data: str = "", version: str | None = None) -> Method:
    """Where one name serves both kinds of data, a stored run's `version` tells them apart, or else `data` does."""
    if ":" in name:
        code, source_hash = import_user_code(name, folders)
        return _method(name, f"{getattr(code, 'version', '')}+{source_hash}".lstrip("+"), code)
    references = {kind: reference for own, kind, reference in METHODS if own == name}
    if not references:
        raise InputError(f"{unknown('method', name, built_in_names())} Your own method is named module:function")
    if version is None and len(references) > 1:
        codes = [imported(references[_kind_of(data)], folders)]
    else:
        codes = [imported(reference, folders) for reference in references.values()]
    code = next((code for code in codes if code.version == version), codes[0])
    return _method(name, code.version, code)


def _method(name: str, version: str, code: Any) -> Method:
    kind = getattr(code, "data_kind", None)
    return Method(name, version, code, [imported(reference).Settings for _, own, reference in METHODS if own == kind])


def _kind_of(data: str) -> str:
    """A benchmark is known by its name, as it may not be downloaded yet."""
    root = Path(data)
    if data and root.exists():
        return data_kind(root)
    return "classes" if root.name in catalog.CLASSIFICATION else "compositional"
