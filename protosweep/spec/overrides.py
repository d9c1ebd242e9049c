"""`key=value` on the command line."""

import difflib
import re
from collections.abc import Collection
from pathlib import PurePath
from typing import Any

from protosweep.errors import InputError
from protosweep.spec.models import DATA_KEY, Spec
from protosweep.spec.sections import OwnCode, Resources, Search
from protosweep.spec.sources import Source
from protosweep.spec.spaces import DOMAIN_KEYS
from protosweep.spec.tested import Tested
from protosweep.spec.yaml_reader import parse_yaml

# Other text, such as a template or a model's name, is taken as it is and need not be quoted.
LOOKS_LIKE_YAML = re.compile(r"[\w.+-]*|[\[{\"'].*[\]}\"']", re.DOTALL)
# A method may have settings of these names too.
ALSO_SETTINGS = {*OwnCode.model_fields, "timeout"}
SECTIONS = ("params", "space", "search", "confirm", "compare", "resources", "describe")


def doubtful_settings(content: dict[str, Any], override: str) -> dict[str, str]:
    """If this override would add a setting that is named like a key of the spec, how to set that key."""
    key = override.partition("=")[0]
    if key in _section(content, "params") | _section(content, "space") or not _is_a_setting(content, key):
        return {}
    if key in ALSO_SETTINGS:
        return {key: f"spec.{override}"}
    tested = "compare" if "compare" in content else "confirm"
    keys = {"search": Search.model_fields, tested: Tested.model_fields, "resources": Resources.model_fields}
    sections = [section for section, own in keys.items() if key in own]
    return {key: " or ".join(f"{section}.{override}" for section in sections)} if sections else {}


def apply_override(content: dict[str, Any], override: str, overridden: Collection[str] = ()) -> dict[str, str]:
    """Change `content`. If the override is a setting, return its text under its key.

    `overridden` are the settings that earlier overrides gave.
    """
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise InputError(f"an override has the form key=value, not '{override}'")
    steps = _steps(content, key)
    value = (
        parse_yaml(text, key)
        if LOOKS_LIKE_YAML.fullmatch(text.strip()) and key not in ("command", "spec.test_command")
        else text
    )
    place = content
    for step in steps[:-1]:
        place = place.setdefault(step, {})
        if not isinstance(place, dict):
            raise InputError(f"cannot set {key}: '{step}' has no keys")
    if value is None:
        place.pop(steps[-1], None)
    else:
        place[steps[-1]] = value

    if steps[0] != "params" or len(steps) == 1:
        return {}
    setting = ".".join(steps[1:])
    for searched in list(_section(content, "space")):
        if searched == setting or searched.startswith(f"{setting}."):
            del content["space"][searched]
    if setting == DATA_KEY:
        _section(content, "compare").pop("scales", None)
        own = _settings_of_dataset(_section(content, "compare").pop("datasets", None), PurePath(str(value)).name)
        content["params"] |= {key: one for key, one in own.items() if key not in (DATA_KEY, *overridden)}
    return {setting: "" if value is None else text} if len(steps) == 2 else {}


def _settings_of_dataset(datasets: Any, name: str) -> dict[str, Any]:
    """Those of the data set that has this name, or whose folder has."""
    for label, own in datasets.items() if isinstance(datasets, dict) else ():
        if isinstance(own, dict) and name in (label, PurePath(str(own.get(DATA_KEY))).name):
            return own
    return {}


def _section(content: dict[str, Any], name: str) -> dict[str, Any]:
    return content[name] if isinstance(content.get(name), dict) else {}


def _steps(content: dict[str, Any], key: str) -> list[str]:
    """The keys that lead to what an override sets."""
    first, *rest = key.split(".")
    if first == "spec" and rest and rest[0] in Spec.model_fields:
        return rest
    params, space = _section(content, "params"), _section(content, "space")
    if _is_a_setting(content, key):
        return ["params", *(key.split(".") if isinstance(params.get(first), dict) else [key])]
    flat = ".".join(rest)
    if first == "read" and rest:
        metric, last = ".".join(rest[:-1]), rest[-1]
        if metric and last in Source.model_fields:
            entry = content.setdefault("read", {}).get(metric, {})
            content["read"][metric] = {"pattern": entry} if isinstance(entry, str) else entry
            return [first, metric, last]
        return [first, flat]
    if first == "examples" and len(rest) > 1:
        return [first, rest[0], ".".join(rest[1:])]
    if first == "params" and flat in params | space and not isinstance(params.get(rest[0]), dict):
        return [first, flat]
    if first == "space" and rest and flat not in space:
        inner = next((place for place in range(1, len(rest)) if rest[place] in DOMAIN_KEYS), len(rest))
        return [first, ".".join(rest[:inner]), *rest[inner:]]
    return [first, flat] if first == "space" and rest else [first, *rest]


def _is_a_setting(content: dict[str, Any], key: str) -> bool:
    first, dot, _ = key.partition(".")
    known = _section(content, "params") | _section(content, "space")
    if (first == "examples" and dot) or first == "maximize":
        return first in known or key in known
    if first in ALSO_SETTINGS:
        return first not in content and ("method" in content or first in known or key in known)
    if first in Spec.model_fields:
        return False
    if not dot or first in known or key in known:
        return True
    return "command" in content and not difflib.get_close_matches(first, SECTIONS, cutoff=0.8)
