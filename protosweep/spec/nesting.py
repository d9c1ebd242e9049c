"""Dotted keys. Where settings hold a mapping `optim`, `optim.lr` means its entry. Any other dotted key stays flat."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from protosweep.errors import InputError

ABSENT = object()


def _is_nested(settings: Mapping[str, Any], key: str) -> bool:
    return "." in key and isinstance(settings.get(key.partition(".")[0]), dict)


def with_values(settings: Mapping[str, Any], values: Mapping[str, Any] = {}) -> dict[str, Any]:
    """A copy of `settings` with these values set. A value that is a mapping replaces the whole of the old one."""
    found: dict[str, Any] = {}
    for layer in copy.deepcopy([settings, values]):
        found |= layer
        for key in [key for key in found if _is_nested(found, key)]:
            set_entry(found, key, found.pop(key))
    return found


def set_entry(content: Any, key: str, value: Any) -> None:
    """Follow a dotted key through mappings and lists, and make the mappings that are missing."""
    *steps, last = key.split(".")
    try:
        for step in steps:
            content = content[int(step)] if isinstance(content, list) else content.setdefault(step, {})
        content[int(last) if isinstance(content, list) else last] = value
    except (AttributeError, TypeError, ValueError, IndexError):
        raise InputError(f"cannot set {key}: what it leads through has no such entry") from None


def value_at(settings: Mapping[str, Any], key: str) -> Any:
    """`ABSENT` if there is none."""
    if key in settings:
        return settings[key]
    found: Any = settings
    for step in key.split("."):
        if not isinstance(found, Mapping) or step not in found:
            return ABSENT
        found = found[step]
    return found


def without(settings: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    found = copy.deepcopy(dict(settings))
    for key in keys:
        parent, _, last = key.rpartition(".")
        if key in found:
            del found[key]
        elif isinstance(holder := value_at(found, parent), dict):
            holder.pop(last, None)
    return found


def leaves(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Every value that is not a mapping, under its dotted key."""
    found: dict[str, Any] = {}
    for key, value in settings.items():
        found |= leaves(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return found
