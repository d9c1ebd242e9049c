"""A copy of a script's config file with some values set."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.comments import CommentedBase, CommentedMap, CommentedSeq
from ruamel.yaml.nodes import MappingNode, SequenceNode
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from yaml.representer import SafeRepresenter

from protosweep.errors import InputError
from protosweep.spec.yaml_reader import MAX_BYTES, TAG
from protosweep.system.files import read_user_json, read_user_text

ALIAS = re.compile(r"\s*:\s*(\*[^\s,\]}]+)")


class _Writer(RoundTripRepresenter):
    """The script may read YAML 1.1, in which 1e-05 is text. So new numbers are spelled as PyYAML spells them."""


_Writer.add_representer(
    float, lambda writer, value: writer.represent_scalar(f"{TAG}float", SafeRepresenter().represent_float(value).value)
)


def config_with(path: Path, values: Mapping[str, Any], source: Path | None = None) -> tuple[str, list[str]]:
    """The copy's text, and those of the dotted keys that the file does not have. It is read from `source`, if given."""
    source = source or path
    suffix, editor = path.suffix.lower(), _editor()
    if suffix not in (".json", ".yaml", ".yml"):
        raise InputError(f"the config {path} must be YAML or JSON. Otherwise pass settings as flags in the command")
    try:
        if suffix == ".json":
            content = read_user_json(source)
        else:
            original, values = _with_anchors_set(read_user_text(source, 16 * MAX_BYTES), values)
            content = editor.load(original) or {}
    except InputError as error:
        raise InputError(str(error).replace(str(source), str(path))) from None
    except YAMLError as error:
        raise InputError(f"the config {path} is not YAML: {' '.join(str(error).split())}") from None
    new = [key for key in values if not _has(content, key.split("."))]
    for key, value in values.items():
        try:
            content = _with_value(content, key.split("."), _quoted(value))
        except (LookupError, TypeError, ValueError):
            raise InputError(f"cannot set {key} in the config {path}: there is no place for it") from None
    if suffix == ".json":
        return json.dumps(content, indent=1, ensure_ascii=False), new
    editor.dump(content, text := io.StringIO())
    return text.getvalue(), new


def moves_aliases(path: Path, keys: Iterable[str], source: Path) -> bool:
    text = "" if path.suffix.lower() == ".json" else read_user_text(source, 16 * MAX_BYTES)
    return "&" in text and any(_anchored_place(text, key.split(".")) for key in keys)


def _editor() -> YAML:
    editor = YAML()
    editor.preserve_quotes, editor.width, editor.Representer = True, 10**6, _Writer
    return editor


def _with_anchors_set(text: str, values: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """What has an anchor, or lies under one, is edited in the text, so that its aliases move too. Returns the rest."""
    rest = {}
    for key, value in values.items():
        place = _anchored_place(text, key.split(".")) if "&" in text else None
        if place is None:
            rest[key] = value
            continue
        (inline := CommentedMap(v=_quoted(value))).fa.set_flow_style()
        _editor().dump(inline, written := io.StringIO())
        start, end, anchor = place
        # A block ends only where the next key begins, and a list may stand under its own key with no indent.
        indent = text[text.rfind("\n", 0, end) + 1 : end]
        after = "" if indent.strip() else f"\n{indent}"
        text = f"{text[:start]}  {anchor} {written.getvalue().strip()[len('{v: ') : -1]}{after}{text[end:]}"
    return text, rest


def _anchored_place(text: str, steps: list[str]) -> tuple[int, int, str] | None:
    """Where the value stands, and its own anchor. None if no anchor lies on the way, or the way leads over an alias."""
    node, has_an_anchor = _editor().compose(text), False
    for depth, step in enumerate(steps, 1):
        if isinstance(node, MappingNode):
            found = [(key.end_mark.index, value) for key, value in node.value if key.value == step]
        else:
            entries = node.value if isinstance(node, SequenceNode) else []
            found = [(node.start_mark.index, value) for place, value in enumerate(entries) if str(place) == step]
        if not found:
            return None
        after_its_key, node = found[0]
        if node.start_mark.index < after_its_key:  # an alias, whose node is its anchor's
            alias = ALIAS.match(text, after_its_key) if has_an_anchor and depth == len(steps) else None
            return (*alias.span(1), "") if alias else None
        has_an_anchor |= bool(node.anchor)
    anchor = f"&{node.anchor}" if node.anchor else ""
    return (node.start_mark.index, node.end_mark.index, anchor) if has_an_anchor else None


def _quoted(value: Any) -> Any:
    """Another YAML reader may take the text 1e-3, 007 or no for something else."""
    if isinstance(value, dict):
        return {_quoted(key): _quoted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_quoted(inner) for inner in value]
    return DoubleQuotedScalarString(value) if isinstance(value, str) else value


def _index(content: Any, step: str) -> Any:
    if isinstance(content, list):
        return int(step)
    if not isinstance(content, dict):
        raise TypeError(step)
    return next((key for key in content if str(key) == step), _quoted(step))


def _has(content: Any, steps: list[str]) -> bool:
    try:
        for step in steps:
            content = content[_index(content, step)]
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _with_value(content: Any, steps: list[str], value: Any) -> Any:
    """Each level on the way is copied, since an alias may share it with a place that must not change."""
    if not steps:
        return value
    content = {} if content is None else content
    index = _index(content, steps[0])
    changed: Any = CommentedSeq(content) if isinstance(content, list) else CommentedMap(content.items())
    if isinstance(content, CommentedBase):
        changed.yaml_set_ctag(content.tag)
    changed[index] = _with_value(content[index] if _has(content, steps[:1]) else None, steps[1:], value)
    return changed
