"""From a spec's settings to arms: methods with all their settings checked, and their paths made absolute."""

import os
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError

from protosweep.errors import InputError
from protosweep.search_spaces.space import ends, only_active
from protosweep.spec import Spec
from protosweep.spec.messages import explain
from protosweep.spec.models import DATA_KEY
from protosweep.spec.nesting import ABSENT, value_at, with_values, without
from protosweep.spec.sections import OwnCode
from protosweep.system.files import digest
from protosweep.trainables.core.inputs import Inputs
from protosweep.trainables.core.method import Method
from protosweep.trainables.core.places import PATHS_WHEN_TYPED, Places
from protosweep.trainables.core.registry import resolve_method
from protosweep.trainables.core.settings import OWN, Content, Located, Settings
from protosweep.trainables.core.workspace import Workspace
from protosweep.trainables.user.imports import imports_library
from protosweep.trainables.user.script import Script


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
        self._methods: dict[str, Method] = {}
        self._from_working_folder(set(PATHS_WHEN_TYPED))
        schema = self.method(spec.params).schema
        self._from_working_folder({key for key in spec.typed if schema.note_on(key, Content)})

    def _from_working_folder(self, keys: set[str]) -> None:
        for key, text in self.spec.typed.items():
            if key in keys and os.path.exists(text):
                self.spec.params[key] = os.path.realpath(text)

    def method(self, params: dict[str, Any], overrides: dict[str, Any] | None = None) -> Method:
        """The spec's own, or the one that an arm's `overrides` name."""
        spec, overrides = self.spec, overrides or {}
        name, code = str(overrides.get("method", spec.method)), spec.own_code()
        if spec.command and "method" in overrides:
            code = {key: value for key, value in code.items() if key == "depends"}
        code |= {key: value for key, value in overrides.items() if key in self._code_keys}
        data = "" if ":" in name else self.places.required(str(params.get(DATA_KEY, "")))
        known_as = digest([name, code, data])
        if known_as not in self._methods:
            try:
                method = resolve_method(name, code, spec.folders, self.workspace.store, data)
            except ValidationError as error:
                raise InputError(explain(error, OwnCode)) from None
            # MLflow keeps its experiment and its run in globals, which a reused worker would pass on.
            if ":" in name and imports_library(name, spec.folders, "mlflow"):
                method = replace(method, needs_own_process=True)
            self._methods[known_as] = method
        return self._methods[known_as]

    @property
    def _code_keys(self) -> set[str]:
        """An arm of a script may have its own command. For a method, these are names of settings like any other."""
        return set(OwnCode.model_fields) if self.spec.command else set()

    def point(self, values: dict[str, Any], label: str = "", dataset: str = "") -> Arm:
        """A configuration of the search."""
        inactive = [key for key in self.spec.space if key not in values] + self.spec.never_active
        params = with_values(without(self.spec.params, inactive), values)
        return self._checked(self.method(params), params, values, label, dataset)

    def arm(
        self, overrides: dict[str, Any], label: str, dataset: str = "", shared: dict[str, Any] | None = None
    ) -> Arm:
        """`params`, then a data set's `shared` settings, then the arm's own. They may name another method."""
        method, params, own = self._resolved(overrides, label, shared)
        if method.takes_any_key:
            params = self._with_first_values(params, method)
        return self._checked(method, params, own, label, dataset)

    def spec_of_tuned(self, overrides: dict[str, Any], label: str, shared: dict[str, Any]) -> Spec:
        """An arm that has a space, as a search of its own with the sweep's budget."""
        fixed = {key: value for key, value in overrides.items() if key != "space"}
        method, params, _ = self._resolved(fixed, label, shared)
        if method.takes_any_key:
            params = self._with_first_values(params, method)
        kept = self.spec.model_dump(
            exclude_unset=True, include={"name", "resources", "describe", "timeout", "minimize"}
        )
        search = self.spec.search.model_dump(exclude_unset=True, exclude={"start"})
        code = dict(method.own_code) | ({} if "command" in method.own_code else {"method": method.name})
        assert self.spec.tested is not None
        content = {**kept, **code, "params": params, "space": overrides["space"], "search": search}
        try:
            spec = Spec.model_validate(content | {"confirm": {"seeds": self.spec.tested.seed_list}})
        except ValidationError as error:
            raise InputError(explain(error, Spec)) from None
        spec.folders[:] = self.spec.folders
        return spec

    def _resolved(
        self, overrides: dict[str, Any], label: str, shared: dict[str, Any] | None
    ) -> tuple[Method, dict[str, Any], dict[str, Any]]:
        """An arm's method, all its params, and those that are its own."""
        for section in ("space", "search", "confirm"):
            if isinstance(((shared or {}) | overrides).get(section), dict):
                raise InputError(
                    f"{label}: only an arm or a baseline can have a 'space', and all share the spec's 'search'. "
                    f"Put a setting named '{section}' under an arm's 'params'"
                )
        own = {key: value for key, value in overrides.items() if key not in ("method", "params", *self._code_keys)}
        own |= overrides.get("params") or {}
        inherited = with_values(self.spec.params, shared or {})
        main, method = self.method(inherited | own), self.method(inherited | own, overrides)
        if method.name != main.name and not method.takes_any_key:
            inherited = {key: value for key, value in inherited.items() if _is_inherited(key, main, method)}
        if isinstance(method.code, Script) and method.code.arguments != getattr(main.code, "arguments", None):
            inherited = {key: value for key, value in inherited.items() if _reaches(key, method.code, main.code)}
        return method, with_values(inherited, own), own

    def _with_first_values(self, params: dict[str, Any], method: Method) -> dict[str, Any]:
        """A method without defaults needs a value for each searched key that nothing else sets.

        A script's config holds its defaults.
        """
        space, script = self.spec.space, method.code if isinstance(method.code, Script) else None
        given = {key: value for key in space if (value := value_at(params, key)) is not ABSENT}
        if script and script.config:
            given = {key: value for key in space if (value := script.configured(key)) is not ABSENT} | given
        values = only_active(space, {key: ends(domain)[0] for key, domain in space.items()} | given)
        if script:
            values = {key: value for key, value in values.items() if script.takes(key)}
        unset = {key: value for key, value in values.items() if value_at(params, key) is ABSENT}
        return with_values(params, unset)

    def _checked(self, method: Method, params: dict[str, Any], values: dict[str, Any], label: str, dataset: str) -> Arm:
        absolute = dict(params)
        for key, value in params.items():
            located = method.schema.note_on(key, Located)
            if located and isinstance(value, str):
                absolute[key] = located.find(self.places, value)
        try:
            settings = method.settings(absolute, "" if values else "params")
            if isinstance(method.code, Script):
                method.code.check(absolute, [*self.spec.space, *self.spec.never_active])
        except InputError as error:
            raise InputError(f"{label}: {error}" if label else str(error)) from None
        return Arm(method, settings, method.inputs(settings, self.workspace), frozenset(params), values, label, dataset)


def _reaches(key: str, script: Script, main: Any) -> bool:
    """Whether an arm with its own command takes this key from `params`. An unknown one stays, to be refused."""
    return bool(script.config) or script.takes(key) or not (main.config or main.takes(key))


def _is_inherited(key: str, main: Method, other: Method) -> bool:
    """Whether an arm with the method `other` takes this key from `params`. An unknown one stays, to be refused."""
    if key in other.schema_of(key).model_fields:
        return key not in other.schema.keys_with(OWN)
    return not main.takes_any_key and key not in main.schema_of(key).model_fields
