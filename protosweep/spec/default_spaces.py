"""Spaces that a spec does not spell out: a built-in method's `default`, and one that all arms share."""

from dataclasses import dataclass, field
from typing import Any

from protosweep.errors import InputError, listing
from protosweep.search_spaces import FOLDER
from protosweep.spec.nesting import leaves
from protosweep.spec.spaces import flattened
from protosweep.spec.tested import Compare
from protosweep.spec.yaml_reader import parse_yaml

DEFAULT = "default"
SPACES = FOLDER / "defaults" / "spaces.yaml"


@dataclass(frozen=True)
class Kept:
    """The defaults that a stored sweep began with, where today's differ. It keeps them until it is restarted.

    `settings` are by a method's name and version, and `spaces` by its name. `studies` has overrides for packaged specs.
    `signs` are the directions that were assumed for its metrics, and `row_name` starts the labels in its table.
    With `whole_runs`, its searches stop no run early unless the spec asks for that.
    """

    settings: dict[str, dict[str, Any]] = field(default_factory=dict)
    spaces: dict[str, dict[str, Any]] = field(default_factory=dict)
    studies: dict[str, list[str]] = field(default_factory=dict)
    signs: dict[str, int] = field(default_factory=dict)
    row_name: str = ""
    whole_runs: bool = False

    @property
    def has_defaults(self) -> bool:
        return bool(self.settings or self.spaces or self.studies)


def default_spaces() -> dict[str, dict[str, Any]]:
    return parse_yaml(SPACES.read_text(encoding="utf-8"), SPACES)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def share_out_the_space(content: dict[str, Any]) -> None:
    """A space beside `compare` goes to each arm that has none, less what that arm fixes. `space: {}` opts out."""
    compare, shared = _mapping(content.get("compare")), content.get("space")
    if not compare or not (shared == DEFAULT or _mapping(shared)):
        return
    del content["space"]
    arms = _mapping(compare.get("arms")) if "arms" in compare else compare
    for name, arm in list(arms.items()):
        is_a_key = arms is compare and name in Compare.model_fields and name != "baseline"
        if is_a_key or not isinstance(arm, dict | None):
            continue
        arms[name] = arm = dict(arm or {})
        own: Any
        if shared == DEFAULT:
            own = DEFAULT if arm.get("method", content.get("method")) in default_spaces() else {}
        else:
            fixed = leaves(arm) | arm | leaves(_mapping(arm.get("params")))
            own = {key: domain for key, domain in flattened(_mapping(shared)).items() if key not in fixed}
        if not arm.setdefault("space", own):
            del arm["space"]
    if not any(isinstance(arm, dict) and "space" in arm for arm in arms.values()):
        raise InputError("every arm fixes all that 'space' would search, or has no default space")


def expand_default_spaces(content: dict[str, Any], kept: Kept) -> None:
    """In the spec, its baseline and its arms. A setting that the same part fixes stays fixed."""
    compare = _mapping(content.get("compare"))
    arms = [*_mapping(compare.get("arms")).values(), *compare.values()]
    for part in map(_mapping, [content, _mapping(content.get("confirm")).get("baseline"), *arms]):
        method = str(part.get("method", content.get("method", "")))
        if part.get("space") != DEFAULT or not method or ":" in method:  # users' code may have a setting of that name
            continue
        spaces = default_spaces() | kept.spaces
        if method not in spaces:
            raise InputError(f"{method} has no default space. These have one: {listing(spaces, len(spaces))}")
        fixed = part | _mapping(part.get("params"))
        part["space"] = {key: domain for key, domain in spaces[method].items() if key not in fixed}
        if not part["space"]:
            raise InputError(f"every setting in the default space of {method} is fixed, so there is nothing to search")
