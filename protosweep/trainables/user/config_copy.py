"""A copy of a script's config file with some values set."""

import copy
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from protosweep.errors import InputError, first_line
from protosweep.spec.nesting import set_entry
from protosweep.spec.yaml_reader import MAX_BYTES, TAG
from protosweep.system.files import read_user_json, read_user_text


class _Writer(yaml.SafeDumper):
    """Text is always quoted, as another YAML reader may take 1e-3 or 007 for a number."""

    def serialize_node(self, node: yaml.Node, parent: Any, index: Any) -> None:
        if isinstance(node, yaml.ScalarNode):  # a copied mapping shares its keys, which must not become aliases
            self.anchors[node] = None
            self.serialized_nodes.pop(node, None)
        super().serialize_node(node, parent, index)


_Writer.add_representer(str, lambda writer, text: writer.represent_scalar(f"{TAG}str", text, '"'))


def config_with(path: Path, values: Mapping[str, Any]) -> tuple[str, list[str]]:
    """The copy's text, and those of the dotted keys that the file does not have."""
    if path.suffix.lower() == ".json":
        content = read_user_json(path)
        new = [key for key in values if not _has(content, key.split("."))]
        for key, value in values.items():
            set_entry(content, key, value)
        return json.dumps(content, indent=1, ensure_ascii=False), new
    if path.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"the config {path} must be YAML or JSON. Otherwise pass settings as flags in the command")
    # Nodes are edited, and no value is ever loaded: each keeps its tag and its spelling, for the script's own reader.
    try:
        root = yaml.compose(read_user_text(path, 16 * MAX_BYTES), yaml.SafeLoader) or _mapping()
    except yaml.YAMLError as error:
        raise InputError(f"the config {path} is not YAML: {' '.join(str(error).split())}") from None
    new = [key for key in values if _find(root, key.split(".")) is None]
    for key, value in values.items():
        try:
            root = _with_node(root, key.split("."), _Writer(None).represent_data(value))  # type: ignore[arg-type]
        except LookupError as error:
            raise InputError(f"cannot set {key} in the config {path}: {first_line(error)}") from None
    return yaml.serialize(root, Dumper=_Writer, allow_unicode=True, width=10**6), new


def _has(content: Any, steps: list[str]) -> bool:
    try:
        for step in steps:
            content = content[int(step) if isinstance(content, list) else step]
    except (LookupError, TypeError, ValueError):
        return False
    return True


def _mapping() -> yaml.MappingNode:
    return yaml.MappingNode(f"{TAG}map", [], flow_style=False)


def _child(node: yaml.Node, step: str) -> yaml.Node | None:
    """A mapping's own entry, or else one that it merges in with <<."""
    if isinstance(node, yaml.SequenceNode):
        return node.value[int(step)] if step.isdecimal() and int(step) < len(node.value) else None
    entries = node.value if isinstance(node, yaml.MappingNode) else []
    found = [value for key, value in entries if key.value == step]
    for key, merged in entries:
        if key.tag == f"{TAG}merge":
            sources = merged.value if isinstance(merged, yaml.SequenceNode) else [merged]
            found += [_child(source, step) for source in sources]
    return next(filter(None, found), None)


def _find(node: yaml.Node | None, steps: list[str]) -> yaml.Node | None:
    for step in steps:
        node = node and _child(node, step)
    return node


def _with_node(node: yaml.Node | None, steps: list[str], value: yaml.Node) -> yaml.Node:
    """Each node on the way is copied, since an alias may share it with a place that must not change."""
    if not steps:
        return value
    step, *rest = steps
    changed = _mapping() if node is None or node.tag == f"{TAG}null" else copy.copy(node)
    old = _child(changed, step)
    if isinstance(changed, yaml.ScalarNode) or (isinstance(changed, yaml.SequenceNode) and old is None):
        raise LookupError(f"there is no place for '{step}'")
    new, changed.value = _with_node(old, rest, value), list(changed.value)
    if isinstance(changed, yaml.SequenceNode):
        changed.value[int(step)] = new
    elif any(key.value == step for key, _ in changed.value):
        changed.value = [(key, new if key.value == step else own) for key, own in changed.value]
    else:
        changed.value.append((_Writer(None).represent_data(step), new))  # type: ignore[arg-type]
    return changed
