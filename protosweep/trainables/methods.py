"""From a method's name to its code, its settings and the id of a run."""

import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from protosweep.errors import InputError, unknown
from protosweep.files import digest
from protosweep.trainables.protocol import FreeSettings, Settings
from protosweep.trainables.user_code import import_user_code
from protosweep.validation import explain

COMPOSITIONAL = {
    "lgpro": "czsl.trainable:LGPro",
    "cluspro": "czsl.trainable:ClusPro",
    "coop": "czsl.trainable:CoOp",
    "csp": "czsl.trainable:CSP",
    "clip": "czsl.trainable:ZeroShot",
}
CLASSIFICATION = {
    "cgbc": "classify.methods:CGBC",
    "clip": "classify.methods:Clip",
    "clip-ensemble": "classify.methods:ClipEnsemble",
    "cupl": "classify.methods:CuPL",
    "zero": "classify.methods:Zero",
    "mta": "classify.methods:MTA",
    "tpt": "classify.methods:TPT",
    "c-tpt": "classify.methods:CTPT",
}


@dataclass(frozen=True)
class Method:
    name: str
    version: str
    code: Callable[..., Any]

    @property
    def schema(self) -> type[Settings]:
        return getattr(self.code, "Settings", FreeSettings)

    def settings(self, params: dict[str, Any], where: str = "params") -> Settings:
        try:
            return self.schema.model_validate(params)
        except ValidationError as error:
            raise InputError(explain(error, self.schema, where)) from None

    def build(self, settings: Settings, seed: int, workspace: object) -> Any:
        given = settings.active() if isinstance(settings, FreeSettings) else settings
        arguments = (given, seed, workspace) if inspect.isclass(self.code) else (given, seed)
        return self.code(*arguments)

    def run_id(self, settings: Settings, seed: int, inputs: dict[str, str]) -> str:
        return digest([self.name, self.version, deciding(settings, inputs), seed, inputs])


def deciding(settings: Settings, inputs: dict[str, str]) -> dict[str, Any]:
    """The settings that decide a result, less those that `inputs` stands for.

    Defaults are left out, so that a release which adds a setting keeps every stored run's id.
    A release which changes a default raises the method's version.
    """
    replaced = inputs.keys() if isinstance(settings, FreeSettings) else settings.PATH_KEYS
    left_out = settings.EXECUTION_KEYS | settings.RECIPE_KEYS | set(replaced)
    defaults = {key: field.default for key, field in type(settings).model_fields.items()}
    return {
        key: value
        for key, value in settings.active().items()
        if key not in left_out and (key not in defaults or getattr(settings, key) != defaults[key])
    }


def load_method(name: str, folders: Sequence[Path] = (), classes: bool = False) -> Method:
    """`classes` says which kind of data there is: `clip` serves both."""
    if ":" in name:
        code, source_hash = import_user_code(name, folders)
        return Method(name, f"{getattr(code, 'version', '')}+{source_hash}".lstrip("+"), code)
    table = COMPOSITIONAL | CLASSIFICATION if classes else CLASSIFICATION | COMPOSITIONAL
    if name not in table:
        raise InputError(f"{unknown('method', name, table)} Your own method is named module:function")
    module, _, attribute = table[name].partition(":")
    code = getattr(importlib.import_module(f"protosweep.trainables.{module}"), attribute)
    return Method(name, code.version, code)


def has_classes(params: dict[str, Any]) -> bool:
    """Whether `data` is a classification set, without needing it to be there."""
    from protosweep.data import catalog
    from protosweep.data.readers import data_kind

    root = Path(str(params.get("data", "")))
    if not params.get("data") or not root.exists():
        return root.name in catalog.CLASSIFICATION
    return data_kind(root) == "classes"
