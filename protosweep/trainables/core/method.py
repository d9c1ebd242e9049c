"""A method, once its name is resolved: its code, what it declares, and the id of a run."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from protosweep.errors import InputError
from protosweep.spec.messages import explain
from protosweep.spec.models import DATA_KEY
from protosweep.system.files import digest
from protosweep.trainables.core.inputs import Inputs
from protosweep.trainables.core.script_inputs import ScriptInputs
from protosweep.trainables.core.settings import COST, FreeSettings, Settings
from protosweep.trainables.core.workspace import Workspace
from protosweep.trainables.user.script import Script


@dataclass(frozen=True)
class Method:
    """`relatives` are the settings of the built-in methods for the same kind of data.

    One spec often serves several of them, so a key that only a relative has is dropped, with a note.
    """

    name: str
    version: str
    code: Any  # a function, a class or a `Script`
    relatives: Sequence[type[Settings]] = ()
    own_code: Mapping[str, Any] = field(default_factory=dict)
    needs_own_process: bool = False

    @property
    def schema(self) -> type[Settings]:
        return getattr(self.code, "Settings", FreeSettings)

    @property
    def takes_any_key(self) -> bool:
        return self.schema is FreeSettings

    @property
    def ignores_seed(self) -> bool:
        """It is not inherited, as a subclass may add randomness."""
        return getattr(self.code, "__dict__", {}).get("ignores_seed") is True

    def declared(self, name: str, default: Any) -> Any:
        """One of the optional declarations that `Trainable` lists. The first release had them on the settings."""
        on_settings: dict[str, Any] = getattr(self.schema, "declarations", dict)()
        found = on_settings.get(name) or getattr(self.code, name, None)
        return found if isinstance(found, type(default)) else default

    def schema_of(self, key: str) -> type[Settings]:
        """The settings that declare `key`: the method's own, or else a relative's."""
        return next((schema for schema in (self.schema, *self.relatives) if key in schema.model_fields), self.schema)

    def settings(self, params: dict[str, Any], where: str = "params") -> Settings:
        own = {key: value for key, value in params.items() if self.schema_of(key) is self.schema}
        try:
            return self.schema.model_validate(own)
        except ValidationError as error:
            raise InputError(explain(error, self.schema, where)) from None

    def inputs(self, settings: Settings, workspace: Workspace) -> Inputs:
        if isinstance(self.code, Script):
            return ScriptInputs(settings, workspace, self.code)
        kind: Any = getattr(self.schema, "Inputs", None) or getattr(self.code, "Inputs", Inputs)
        return kind(settings, workspace, self.code)

    def build(self, settings: Settings, seed: int, workspace: Workspace) -> Any:
        """The method gets a copy, so that nothing it does can change the stored settings."""
        given = copy.deepcopy(settings.active() if self.takes_any_key else settings)
        arguments = (given, seed, workspace) if inspect.isclass(self.code) else (given, seed)
        return self.code(*arguments)

    def run_id(self, settings: Settings, seed: int, fingerprints: Mapping[str, str]) -> str:
        return digest([self.name, self.version, settings.deciding(fingerprints), seed, fingerprints])

    def cost_settings(self, params: dict[str, Any]) -> dict[str, Any]:
        return {key: params.get(key) for key in self.schema.keys_with(COST) | {DATA_KEY}}

    def costs_like(self, params: dict[str, Any], name: str, other: dict[str, Any]) -> bool:
        """Whether an epoch with `params` costs about what one of the method `name` with `other` did."""
        same_method = name == self.name or name in getattr(self.code, "costs_as", ())
        return same_method and self.cost_settings(params) == self.cost_settings(other)


def planned_epochs(params: dict[str, Any]) -> int:
    epochs = params.get("epochs")
    return epochs if isinstance(epochs, int) and epochs > 0 else 1
