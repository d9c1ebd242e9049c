"""What is known of a spec, and its text with comments."""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

import yaml

HOW_TO_READ = [
    "",
    "# EDIT: where the script leaves each metric. `keep` says if it tests its last checkpoint or its best.",
    "read:",
    r"  # val/acc: {pattern: 'val_acc=(\S+)', keep: last}",
    "  # test/acc: {file: results.json, key: test_acc}",
]
ABOUT_READ = "Give the searched metric `keep: best` if the script tests its best checkpoint, or else `keep: last`."


@dataclass
class Draft:
    """A spec's keys as far as they are known. `remarks` become comments at its top."""

    name: str
    command: list[str]
    config: str | None = None
    params: dict[str, Any] = field(default_factory=dict)
    space: dict[str, Any] = field(default_factory=dict)
    read: dict[str, dict[str, Any]] = field(default_factory=dict)
    search: dict[str, Any] = field(default_factory=lambda: {"trials": 10})
    baseline: dict[str, Any] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def text(self) -> str:
        command = " ".join(
            word if re.fullmatch(r"[\w@%+=:,./{}!?-]+", word) else shlex.quote(word) for word in self.command
        )
        lines = [f"# {' '.join(remark.split())}" for remark in self.remarks]
        lines += _entry("name", re.sub(r"[^\w.+-]", "-", self.name).lstrip(".+-") or "sweep")
        lines += _entry("command", command, "Each {key} is a setting. {seed}, {config} and {out} come from the run.")
        if self.config:
            lines += _entry("config", self.config, "Each run gets a copy, with its settings at their dotted keys.")
        lines += _entry("read", self.read, ABOUT_READ) if self.read else HOW_TO_READ
        lines += _entry("params", self.params, "Fixed settings.")
        lines += _entry("space", self.space, "EDIT: what to search. A list of choices, or a range with low and high.")
        lines += _entry("search", self.search, "A configuration's score is its mean over the seeds: three by default.")
        confirm = {"seeds": 5} | ({"baseline": self.baseline} if self.baseline else {})
        lines += _entry(
            "confirm", confirm, "EDIT: the choice, and any baseline: {key: value}, are tested on fresh seeds."
        )
        return "\n".join(lines) + "\n"


def _inline(value: Any) -> str:
    return yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10**6, allow_unicode=True).strip()[
        1:-1
    ]


def _entry(key: str, value: Any, comment: str = "") -> list[str]:
    lines = ["", f"# {comment}"] if comment else []
    if isinstance(value, dict) and value:
        return [*lines, f"{key}:", *(f"  {_inline(inner)}: {_inline(own)}" for inner, own in value.items())]
    return [*lines, f"{key}: {_inline(value)}"]
