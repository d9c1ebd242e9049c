"""The built-in methods by name."""

import importlib
from typing import Any

from protosweep.errors import InputError, needing_the_full_install, unknown

# A name, the kind of data that it takes, and its class. A module is imported only when its method is wanted.
METHODS = [
    ("lgpro", "compositional", "protosweep.trainables.compositional.lgpro.method:LGPro"),
    ("cluspro", "compositional", "protosweep.trainables.compositional.cluspro:ClusPro"),
    ("troika", "compositional", "protosweep.trainables.compositional.troika:Troika"),
    ("cams", "compositional", "protosweep.trainables.compositional.cams:CAMS"),
    ("dfsp", "compositional", "protosweep.trainables.compositional.dfsp:DFSP"),
    ("gipcol", "compositional", "protosweep.trainables.compositional.gipcol:GIPCOL"),
    ("plid", "compositional", "protosweep.trainables.compositional.plid.method:PLID"),
    ("tomcat", "compositional", "protosweep.trainables.compositional.tomcat:TOMCAT"),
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
KIND_OF_DATA = "protosweep.trainables.vision.places:kind_of_data"
BUILT_IN_REPORTS = [
    f"protosweep.trainables.{family}.report:REPORTING"
    for family in ("compositional", "compositional.lgpro", "classification")
]
# Any sweep may name a table of published figures.
COMMON_REPORTS = ["protosweep.trainables.vision.published:REPORTING"]


def built_in_names(kind: str | None = None) -> list[str]:
    return list(dict.fromkeys(name for name, own, _ in METHODS if kind in (None, own)))


def imported(reference: str) -> Any:
    """What 'module:NAME' names, in protosweep itself."""
    module, _, attribute = reference.partition(":")
    with needing_the_full_install():
        return getattr(importlib.import_module(module), attribute)


def built_in_class(name: str, data: str = "", version: str | None = None) -> Any:
    """Where one name serves both kinds of data, a stored run's `version` tells them apart, or else `data` does."""
    references = {kind: reference for own, kind, reference in METHODS if own == name}
    if not references:
        raise InputError(f"{unknown('method', name, built_in_names())} Your own method is named module:function")
    if version is None and len(references) > 1:
        return imported(references[imported(KIND_OF_DATA)(data)])
    codes = [imported(reference) for reference in references.values()]
    return next((code for code in codes if code.version == version), codes[0])


def settings_for(kind: str | None) -> list[Any]:
    """The settings of every built-in method for this kind of data."""
    return [imported(reference).Settings for _, own, reference in METHODS if own == kind]
