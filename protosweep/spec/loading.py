"""Read a spec from a file, a packaged study or a mapping, and apply overrides."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from protosweep.errors import InputError, unknown
from protosweep.search_spaces import studies
from protosweep.spec.messages import explain
from protosweep.spec.models import DATA_KEY, Spec
from protosweep.spec.yaml_reader import MAX_BYTES, parse_yaml
from protosweep.system.files import read_user_text
from protosweep.system.secrets import place_of_a_secret

# Other text, such as a template or a model's name, is taken as it is and need not be quoted.
LOOKS_LIKE_YAML = re.compile(r"[\w.+-]*|[\[{\"'].*[\]}\"']", re.DOTALL)


def load_spec(source: str | Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Spec:
    """`source` is a file, a packaged study's name, or the spec's content."""
    content, folders = (dict(source), []) if isinstance(source, Mapping) else _read(source)
    try:
        # This also parts values that YAML aliases share, so that an override changes one place.
        content = json.loads(json.dumps(content, default=str, allow_nan=False))
    except ValueError:
        raise InputError("the spec holds a number that is not finite") from None
    content = {key: value for key, value in content.items() if value is not None}
    typed: dict[str, str] = {}
    for override in overrides:
        typed |= _apply(content, override)
    if place := place_of_a_secret(content):
        raise InputError(
            f"'{place}' looks like a secret, and a spec is recorded: pass credentials in an environment variable"
        )
    try:
        spec = Spec.model_validate(content)
    except ValidationError as error:
        raise InputError(explain(error, Spec)) from None
    spec._folders, spec._typed = list(dict.fromkeys([*folders, Path.cwd()])), typed
    return spec


def _read(source: str | Path) -> tuple[dict[str, Any], list[Path]]:
    """The content, and the folder of a user's own file."""
    path, folders = Path(source).expanduser(), []
    if path.is_file():
        folders.append(path.resolve().parent)
    elif str(source) in studies():
        path = studies()[str(source)]
    elif path.suffix:
        raise InputError(f"there is no spec file {source}")
    else:
        raise InputError(unknown("study", source, studies()))
    content = parse_yaml(read_user_text(path, MAX_BYTES), path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as 'method: my_module:train'")
    content.setdefault("name", path.stem)
    return content, folders


def _apply(content: dict[str, Any], override: str) -> dict[str, str]:
    """Change `content`. If the override is a setting, return its text under its key."""
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise InputError(f"an override has the form key=value, not '{override}'")
    steps = key.split(".")
    if len(steps) == 1 and key not in Spec.model_fields:
        steps = ["params", key]
    value = parse_yaml(text, key) if LOOKS_LIKE_YAML.fullmatch(text.strip()) else text
    place = content
    for step in steps[:-1]:
        place = place.setdefault(step, {})
        if not isinstance(place, dict):
            raise InputError(f"cannot set {key}: '{step}' has no keys")
    if value is None:
        place.pop(steps[-1], None)
    else:
        place[steps[-1]] = value

    if steps[:-1] != ["params"]:
        return {}
    if isinstance(content.get("space"), dict):
        content["space"].pop(steps[1], None)
    if steps[1] == DATA_KEY and isinstance(content.get("compare"), dict):
        content["compare"].pop("datasets", None)
    return {steps[1]: "" if value is None else text}
