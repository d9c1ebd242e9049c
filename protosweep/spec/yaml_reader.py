"""YAML as a spec needs it: plain data, numbers as people write them, no repeated key, and bounded size."""

import re
from typing import Any

import yaml

from protosweep.errors import InputError

MAX_BYTES = 2**20
MAX_DEPTH = 20
MAX_VALUES = 200_000
TAG = "tag:yaml.org,2002:"


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise yaml.MarkedYAMLError(problem="a key must be plain text", problem_mark=key.start_mark)
            if key.tag != f"{TAG}merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"'{key.value}' is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = f"{TAG}str"
        return super().construct_mapping(node, deep)


# YAML 1.1 reads 1e-4 as text, 010 as eight, 1:30 as ninety and 2026-01-01 as a date.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.removeprefix(TAG) in ("bool", "null", "merge")]
    for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
}
_Loader.add_implicit_resolver(f"{TAG}int", re.compile(r"[-+]?(0|[1-9][0-9_]{0,30})$"), list("-+0123456789"))
_Loader.add_implicit_resolver(
    f"{TAG}float",
    re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)$"),
    list("-+.0123456789"),
)


def _check_size(text: str, where: object) -> None:
    """Count what the document would expand to, before anything is built."""
    anchors: dict[str | None, tuple[int, int]] = {}
    open_nodes: list[list[Any]] = [[None, 0, 0]]  # anchor, values inside, depth inside
    for event in yaml.parse(text, _Loader):
        if getattr(event, "tag", None) not in (None, f"{TAG}str"):
            raise InputError(f"{where} has a tag (!): YAML tags are not allowed")
        if isinstance(event, yaml.CollectionStartEvent):
            open_nodes.append([event.anchor, 1, 0])
            values, depth = 0, 0
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, values, inside = open_nodes.pop()
            values, depth = anchors[anchor] = values, inside + 1
        elif isinstance(event, yaml.AliasEvent):
            if any(node[0] == event.anchor for node in open_nodes):
                raise InputError(f"{where}: the alias *{event.anchor} refers to itself")
            values, depth = anchors.get(event.anchor, (1, 0))
        elif isinstance(event, yaml.ScalarEvent):
            values, depth = anchors[event.anchor] = 1 + len(event.value) // 100, 0
        else:
            continue
        open_nodes[-1][1:] = open_nodes[-1][1] + values, max(open_nodes[-1][2], depth)
        if len(open_nodes) - 1 + depth > MAX_DEPTH:
            raise InputError(f"{where} is nested deeper than the limit of {MAX_DEPTH}")
        if open_nodes[-1][1] > MAX_VALUES:
            raise InputError(f"{where} expands to more than the limit of {MAX_VALUES:,} values")


def parse_yaml(text: str, where: object) -> Any:
    try:
        _check_size(text, where)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        tabbed = "".join(text.splitlines()[line : line + 1]).lstrip(" ").startswith("\t")
        problem = "indent with spaces, not tabs" if tabbed else error.problem
        raise InputError(f"{where}, line {line + 1}: {problem}") from None
    except (yaml.YAMLError, UnicodeError) as error:
        raise InputError(f"{where} is not YAML: {' '.join(str(error).split())}") from None
