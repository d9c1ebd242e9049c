"""From a spec's settings to arms: methods with all their settings checked, and their paths made absolute."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from protosweep.errors import InputError, near_miss
from protosweep.runs.loading import Snapshots, resolve_method
from protosweep.runs.method import Method
from protosweep.search_spaces.space import Range
from protosweep.spec import Spec
from protosweep.spec.messages import explain
from protosweep.spec.models import DATA_KEY
from protosweep.spec.nesting import ABSENT, leaves, value_at, with_values, without
from protosweep.spec.sections import ABOUT_FILES, OwnCode
from protosweep.spec.spaces import flattened
from protosweep.sweeps.sources import settled_read
from protosweep.system.files import digest
from protosweep.trainables.core import Inputs, Workspace
from protosweep.trainables.core.places import PATHS_WHEN_TYPED, Places
from protosweep.trainables.core.settings import Content, Located, Settings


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

    def __init__(self, spec: Spec, workspace: Workspace, snapshots: Snapshots) -> None:
        self.spec, self.workspace, self.snapshots = spec, workspace, snapshots
        self.places = Places(spec.folders, workspace.store.home, spec.describe.endpoint)
        self._methods: dict[str, Method] = {}
        self.spec = self._settled()

    def _settled(self) -> Spec:
        """A copy of the spec, with what only its method can tell: which typed values are paths, which ranges whole."""
        params, space = dict(self.spec.params), dict(self.spec.space)
        typed = {key: os.path.realpath(text) for key, text in self.spec.origin.typed.items() if os.path.exists(text)}
        params |= {key: path for key, path in typed.items() if key in PATHS_WHEN_TYPED}
        method = self.method(params)
        for key, override in self.spec.origin.doubtful.items():
            if not method.takes(key):
                raise InputError(f"write {override}. If '{key}' is a setting of the method, write params.{key}=...")
        params |= {key: path for key, path in typed.items() if method.schema.note_on(key, Content)}
        for key, domain in space.items():
            field = method.schema_of(key).model_fields.get(key)
            if isinstance(domain, Range) and domain.type is None and field and "float" not in str(field.annotation):
                space[key] = domain.model_copy(update={"type": "int"})
        changed = {key: value for key, value in {"params": params, "space": space}.items() if value}
        return self.spec.model_copy(update=changed)

    def method(self, params: dict[str, Any], overrides: dict[str, Any] | None = None) -> Method:
        """The spec's own, or the one that an arm's `overrides` name."""
        spec, overrides = self.spec, overrides or {}
        name, code = str(overrides.get("method", spec.method)), spec.own_code()
        if spec.command and "method" in overrides:
            code = {key: value for key, value in code.items() if key in ABOUT_FILES}
        code |= {key: value for key, value in overrides.items() if self._is_about_code(key, value)}
        data = "" if ":" in name else self.places.required(str(params.get(DATA_KEY, "")))
        known_as = digest([name, code, data])
        if known_as not in self._methods:
            try:
                own = OwnCode.model_validate(code)
            except ValidationError as error:
                raise InputError(explain(error, OwnCode)) from None
            own.read = settled_read(own, spec)
            self._methods[known_as] = resolve_method(name, own, self.snapshots.of(name, own), spec.folders, data)
        return self._methods[known_as]

    def _is_about_code(self, key: str, value: Any) -> bool:
        """An arm of a script may have its own command. For a method, these are names of settings like any other."""
        is_a_setting = key == "splits" or (key == "examples" and not isinstance(value, dict))
        return key == "ignores_seed" or (bool(self.spec.command) and key in OwnCode.model_fields and not is_a_setting)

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
        params = self._with_defaults(params, method, label) if label else self._with_first_values(params, method)
        return self._checked(method, params, own, label, dataset)

    def spec_of_tuned(self, overrides: dict[str, Any], label: str, shared: dict[str, Any]) -> Spec:
        """An arm that has a space, as a search of its own with the sweep's budget."""
        fixed = {key: value for key, value in overrides.items() if key != "space"}
        method, params, _ = self._resolved(fixed, label, shared)
        params = self._with_defaults(params, method, label, flattened(overrides["space"]))
        kept = self.spec.model_dump(
            exclude_unset=True, include={"name", "resources", "describe", "timeout", "minimize", "maximize"}
        )
        search = self.spec.search.model_dump(exclude_unset=True, exclude={"start"})
        code = dict(method.own_code) | ({} if "command" in method.own_code else {"method": method.name})
        assert self.spec.tested is not None
        confirm = {"seeds": self.spec.tested.seed_list, "choose": self.spec.tested.choose}
        content = {**kept, **code, "params": params, "space": overrides["space"], "search": search}
        try:
            spec = Spec.model_validate(content | {"confirm": confirm})
        except ValidationError as error:
            raise InputError(explain(error, Spec)) from None
        spec.folders[:] = self.spec.folders
        spec.kept = self.spec.kept
        spec.never_active.extend(key for key in self.spec.space if key not in spec.space and key not in leaves(params))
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
        code_keys = [key for key, value in overrides.items() if self._is_about_code(key, value)]
        own = {key: value for key, value in overrides.items() if key not in ("method", "params", *code_keys)}
        own |= overrides.get("params") or {}
        inherited = with_values(self.spec.params, shared or {})
        main, method = self.method(inherited | own), self.method(inherited | own, overrides)
        known = [*leaves(inherited), *self.spec.space]
        for key in leaves(own) if method.takes_any_key and method.name == main.name else ():
            if key not in known and not method.takes(key) and (meant := near_miss(key, known)):
                raise InputError(f"{label}: did you mean '{meant}'? If '{key}' is a setting too, give it in params")
        return method, with_values(method.inherited(inherited, main), own), own

    def _with_defaults(
        self, params: dict[str, Any], method: Method, label: str, own_space: Collection[str] = ()
    ) -> dict[str, Any]:
        """A baseline never takes a value from the space, which is no default of anyone's."""
        space = {key: domain for key, domain in self.spec.space.items() if key not in own_space}
        given = {key: value for key in space if (value := value_at(params, key)) is not ABSENT}
        try:
            values = method.defaults(space, given, self.method(self.spec.params))
        except InputError as error:
            if own_space:
                return params  # it is searched from the start, so its first run shows at once what it lacks
            raise InputError(f"{label}: {error}") from None
        return with_values(params, {key: value for key, value in values.items() if key not in given})

    def _with_first_values(self, params: dict[str, Any], method: Method) -> dict[str, Any]:
        given = {key: value for key in self.spec.space if (value := value_at(params, key)) is not ABSENT}
        values = method.first_values(self.spec.space, given)
        return with_values(params, {key: value for key, value in values.items() if key not in given})

    def _checked(self, method: Method, params: dict[str, Any], values: dict[str, Any], label: str, dataset: str) -> Arm:
        absolute = self.spec.kept.settings.get(f"{method.name} {method.version}", {}) | params
        for key, value in params.items():
            located = method.schema.note_on(key, Located)
            if located and isinstance(value, str):
                absolute[key] = located.find(self.places, value)
        try:
            settings = method.settings(absolute, "" if values else "params")
            method.check(absolute, [*self.spec.space, *self.spec.never_active], values)
        except InputError as error:
            raise InputError(f"{label}: {error}" if label else str(error)) from None
        return Arm(method, settings, method.inputs(settings, self.workspace), frozenset(params), values, label, dataset)
