"""Read a spec from a file, a packaged study or a mapping, and apply overrides."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from protosweep.errors import InputError, unknown
from protosweep.search_spaces import FOLDER, quiet_studies, quiet_variant, studies
from protosweep.spec.default_spaces import Kept, expand_default_spaces, share_out_the_space
from protosweep.spec.messages import explain
from protosweep.spec.method_names import named_methods
from protosweep.spec.models import Origin, Spec, with_groups_in_params
from protosweep.spec.nesting import leaves, with_values, without
from protosweep.spec.overrides import apply_override, doubtful_settings
from protosweep.spec.spaces import flattened
from protosweep.spec.yaml_reader import MAX_BYTES, parse_yaml
from protosweep.system.files import read_user_text
from protosweep.system.secrets import place_of_a_secret


def load_spec(
    source: str | Path | Mapping[str, Any],
    overrides: Sequence[str] = (),
    kept: Kept | None = None,
    choice_of: Callable[[str], dict[str, Any]] | None = None,
) -> Spec:
    """`source` is a file, a packaged study's name, or the spec's content.

    `choice_of` gives the keys that `params_from` stands for. A stored spec has them already.
    """
    kept = kept or Kept()
    content, folders = (dict(source), []) if isinstance(source, Mapping) else _read(source, kept)
    folders = list(dict.fromkeys([*folders, Path.cwd()]))
    content, code_folders = named_methods(content)
    try:
        # This also parts values that YAML aliases share, so that an override changes one place.
        content = json.loads(json.dumps(content, default=str, allow_nan=False))
    except ValueError:
        raise InputError("the spec holds a number that is not finite") from None
    content = {key: value for key, value in content.items() if value is not None}
    typed: dict[str, str] = {}
    doubtful: dict[str, str] = {}
    for override in overrides:
        content = with_groups_in_params(content)
        doubtful |= doubtful_settings(content, override)
        typed |= apply_override(content, override, typed)
    if choice_of and "params_from" in content:
        content = _on_top_of(choice_of(str(content["params_from"])), content)
    share_out_the_space(content)
    expand_default_spaces(content, kept)
    if place := place_of_a_secret(content):
        raise InputError(
            f"'{place}' looks like a secret, and a spec is recorded: pass credentials in an environment variable"
        )
    try:
        spec = Spec.model_validate(content)
    except ValidationError as error:
        raise InputError(explain(error, Spec)) from None
    spec._folders, spec.kept = [folder for folder in code_folders if folder not in folders] + folders, kept
    spec._origin = Origin(None if isinstance(source, Mapping) else Path(source).expanduser().resolve(), typed, doubtful)
    return spec


def _on_top_of(chosen: dict[str, Any], content: dict[str, Any]) -> dict[str, Any]:
    """A spec that names its own method takes only the settings."""
    params, space = content.get("params", {}), content.get("space", {})
    if not isinstance(params, dict):
        return content  # the spec's own check names the fault
    start = without(chosen["params"], flattened(space) if isinstance(space, dict) and "compare" not in content else ())
    code = {} if content.keys() & {"method", "command"} else chosen
    return code | content | {"params": with_values(start, leaves(params))}


def _read(source: str | Path, kept: Kept) -> tuple[dict[str, Any], list[Path]]:
    """The content, and the folder of a user's own file."""
    path, folders = Path(source).expanduser(), []
    if path.is_file():
        folders.append(path.resolve().parent)
    elif str(source) in quiet_studies():
        return quiet_variant(_read(quiet_studies()[str(source)], Kept())[0]), []
    elif str(source) in studies():
        path = studies()[str(source)]
    elif path.suffix:
        raise InputError(f"there is no spec file {source}")
    else:
        raise InputError(unknown("study", source, studies() | quiet_studies()))
    content = parse_yaml(read_user_text(path, MAX_BYTES), path)
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold keys and values, such as 'method: my_module:train'")
    content.setdefault("name", path.stem)
    if path.is_relative_to(FOLDER):
        for override in kept.studies.get(path.stem, ()):
            apply_override(content, override)
    return content, folders
