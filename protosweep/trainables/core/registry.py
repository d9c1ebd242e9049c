"""The built-in methods by name, and the one place where a name becomes a method."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from protosweep.data import catalog
from protosweep.data.readers import data_kind
from protosweep.errors import InputError, unknown
from protosweep.trainables.core.method import Method
from protosweep.trainables.user.imports import import_user_code

# A name, the kind of data that it takes, and its class. A module is imported only when its method is wanted.
METHODS = [
    ("lgpro", "compositional", "protosweep.trainables.compositional.lgpro.method:LGPro"),
    ("cluspro", "compositional", "protosweep.trainables.compositional.cluspro:ClusPro"),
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
]
# Any sweep may name a table of published figures.
COMMON_REPORTS = ["protosweep.trainables.vision.published:REPORTING"]
# Format 1 recorded none, and each of these passes over the runs of other methods.
FORMAT_1_REPORTS = [
    "protosweep.trainables.compositional.report:REPORTING",
    "protosweep.trainables.compositional.lgpro.report:REPORTING",
    "protosweep.trainables.classification.report:REPORTING",
]


def built_in_names(kind: str | None = None) -> list[str]:
    return list(dict.fromkeys(name for name, own, _ in METHODS if kind in (None, own)))


def imported(reference: str, folders: Sequence[Path] = ()) -> Any:
    """What 'module:NAME' names. The module may be in `folders`."""
    module, _, attribute = reference.partition(":")
    if not module.startswith("protosweep."):
        return import_user_code(reference, folders, callable_only=False)[0]
    return getattr(importlib.import_module(module), attribute)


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
