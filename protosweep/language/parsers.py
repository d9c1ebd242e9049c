"""Turn an LLM's reply into clean lines."""

import re
from collections.abc import Iterable

MARKER = re.compile(r"(?:\(?\d{1,3}[.):](?!\d)|[-*•–](?=\s))\s*")
CHATTER = re.compile(
    r"(sure|certainly|of course|okay|here (is|are)|here's|note|remember|also,|please|let me|i |i'|output|"
    r"these (are|descriptions|concepts)|as an ai|sorry)(?![a-z-])",
    re.IGNORECASE,
)
CONCEPT_PREFIX = re.compile(r"the final concept is:?\s*", re.IGNORECASE)
TAG = re.compile(r"</?\s*concepts?[^<>]{0,12}>", re.IGNORECASE)
MOST_CHARACTERS = 400


def _tidy(line: str) -> str:
    return " ".join(line.replace("*", "").replace("`", "").split()).strip(" \"'“”.,;")


def _usable(line: str, most_words: int) -> bool:
    words = re.findall(r"[^\W\d_]{2,}", line)
    return 0 < len(words) <= most_words and len(line) <= MOST_CHARACTERS and not line.endswith((":", "?"))


def parse_list(reply: str, cut_off: bool, most_words: int = 60) -> list[str]:
    """One item a line. Where some lines are numbered or bulleted, the others are chatter."""
    lines = reply.splitlines()
    if cut_off and not reply.endswith("\n"):
        lines = lines[:-1]
    if tags := [index for index, line in enumerate(lines) if TAG.search(line)]:
        opened = "begin" in lines[tags[0]].lower() or "</" not in lines[tags[0]]
        closed = len(tags) > 1 or not opened
        lines = [TAG.sub("", line) for line in lines[tags[0] if opened else 0 : tags[-1] + 1 if closed else None]]
    lines = [line.strip() for line in lines if line.strip()]
    marked = [line[match.end() :] for line in lines if (match := MARKER.match(line))]
    items = marked or [line for line in lines if not CHATTER.match(line)]
    items = [_tidy(CONCEPT_PREFIX.sub("", _tidy(item))) for item in items]
    return [item for item in items if _usable(item, most_words)]


def parse_sample(reply: str, cut_off: bool, lead: str, most_words: int = 60) -> list[str]:
    """One sentence that continues `lead`."""
    first = _tidy((reply.strip().splitlines() or [""])[0])
    if cut_off or not _usable(first, most_words):
        return []
    return [_tidy(f"{lead} {first}")]


def distinct(lines: Iterable[str]) -> list[str]:
    """The first of each, ignoring case and punctuation."""
    first: dict[str, str] = {}
    for line in lines:
        first.setdefault(" ".join(re.findall(r"\w+", line.casefold())), line)
    return list(first.values())
