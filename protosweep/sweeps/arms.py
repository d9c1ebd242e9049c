"""From a spec's settings to arms: methods with all their settings checked, and their paths made absolute."""

import os
from dataclasses import dataclass
from typing import Any

from protosweep.errors import InputError
from protosweep.search_spaces.space import Range
from protosweep.spec import Spec
from protosweep.spec.models import DATA_KEY
from protosweep.trainables.core.inputs import Inputs
from protosweep.trainables.core.method import Method
from protosweep.trainables.core.places import PATHS_WHEN_TYPED, Places
from protosweep.trainables.core.registry import load_method
from protosweep.trainables.core.settings import OWN, Content, Located, Settings
from protosweep.trainables.core.workspace import Workspace

SEARCH_SECTIONS = ("space", "search", "confirm")


@dataclass(frozen=True)
class Arm:
    """A method with all its settings. `given` are the keys that the spec set, and `values` this arm's own."""

    method: Method
    settings: Settings
    inputs: Inputs
    given: frozenset[str]
    values: dict[str, Any]
    label: str = ""
    dataset: str = ""

    @property
    def ignored(self) -> frozenset[str]:
        """The keys that were given and have no effect."""
        return self.given.difference(self.settings.active())


class Arms:
    """Makes the arms of one spec. Each method is resolved once."""

    def __init__(self, spec: Spec, workspace: Workspace) -> None:
        self.spec, self.workspace = spec, workspace
        self.places = Places(spec.folders, workspace.store.home)
        self._methods: dict[tuple[str, str], Method] = {}
        self._from_working_folder(set(PATHS_WHEN_TYPED))
        schema = self.method(spec.method, spec.params).schema
        self._from_working_folder({key for key in spec.typed if schema.note_on(key, Content)})

    def _from_working_folder(self, keys: set[str]) -> None:
        for key, text in self.spec.typed.items():
            if key in keys and os.path.exists(text):
                self.spec.params[key] = os.path.realpath(text)

    def method(self, name: str, params: dict[str, Any]) -> Method:
        data = "" if ":" in name else self.places.required(str(params.get(DATA_KEY, "")))
        if (name, data) not in self._methods:
            self._methods[name, data] = load_method(name, self.spec.folders, data)
        return self._methods[name, data]

    def point(self, values: dict[str, Any], label: str = "") -> Arm:
        """A configuration of the search."""
        params = self.spec.params | values
        return self._checked(self.method(self.spec.method, params), params, values, label, "")

    def arm(
        self, overrides: dict[str, Any], label: str, dataset: str = "", shared: dict[str, Any] | None = None
    ) -> Arm:
        """`params`, then a data set's `shared` settings, then the arm's own. They may name another method."""
        for section in SEARCH_SECTIONS:
            if isinstance(((shared or {}) | overrides).get(section), dict):
                raise InputError(
                    f"{label}: an arm, a baseline or a data set cannot have a '{section}' of its own. Search it in "
                    f"a sweep of its own, or put a setting of that name under its 'params'"
                )
        own = {key: value for key, value in overrides.items() if key not in ("method", "params")}
        own |= overrides.get("params") or {}
        inherited = self.spec.params | (shared or {})
        main = self.method(self.spec.method, inherited | own)
        method = self.method(str(overrides.get("method", self.spec.method)), inherited | own)
        if method.name != main.name and not method.takes_any_key:
            inherited = {key: value for key, value in inherited.items() if _is_inherited(key, main, method)}
        params = inherited | own
        if method.takes_any_key:
            params = self._first_values(params) | params
        return self._checked(method, params, own, label, dataset)

    def _first_values(self, params: dict[str, Any]) -> dict[str, Any]:
        """A method without defaults needs a value for each searched key that nothing else sets."""
        space = self.spec.space.items()
        return {key: (one.ends() if isinstance(one, Range) else one)[0] for key, one in space if key not in params}

    def _checked(self, method: Method, params: dict[str, Any], values: dict[str, Any], label: str, dataset: str) -> Arm:
        absolute = dict(params)
        for key, value in params.items():
            located = method.schema.note_on(key, Located)
            if located and isinstance(value, str):
                absolute[key] = located.find(self.places, value)
        try:
            settings = method.settings(absolute, "" if values else "params")
        except InputError as error:
            raise InputError(f"{label}: {error}" if label else str(error)) from None
        return Arm(method, settings, method.inputs(settings, self.workspace), frozenset(params), values, label, dataset)


def _is_inherited(key: str, main: Method, other: Method) -> bool:
    """Whether an arm with the method `other` takes this key from `params`. An unknown one stays, to be refused."""
    if key in other.schema_of(key).model_fields:
        return key not in other.schema.keys_with(OWN)
    return not main.takes_any_key and key not in main.schema_of(key).model_fields
