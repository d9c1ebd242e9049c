"""The metrics that a run really printed or wrote, each with a source that has been tried on that run."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from protosweep.errors import RunError
from protosweep.runs.readers import result_files
from protosweep.runs.readers.readings import Readings
from protosweep.spec.metric_names import (
    SPLIT_PREFIXES,
    SPLIT_WORDS,
    TIME_WORDS,
    is_test,
    sign_in_name,
    split_of,
    without_split,
    words_of,
)
from protosweep.spec.sources import Source
from protosweep.store import RunFolder
from protosweep.store.sealed_text import NUMBER, TOKEN, split_named
from protosweep.system.lines import lines_of

RESULT_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv")
MAX_FILE_BYTES = 16 * 2**20
MAX_FILES = 200
MOST_OF_A_SPLIT = 6
BETWEEN = re.compile(r"""['"]?\s*[:=│|]?\s*['"]?""")  # a name and its number
NOT_RESULTS = {*TIME_WORDS, "second", "step", "steps", "samples", "size", "epoch", "epochs", "time"}


@dataclass(frozen=True)
class Metric:
    """`name` is the script's own, and `source` an entry for `read`."""

    name: str
    source: dict[str, Any]
    points: int = 0

    @property
    def name_in_spec(self) -> str:
        rest = re.sub(r"/(?=\d)", "", without_split(self.name)).replace("/", "_")
        return f"{split_of(self.name)}/{rest or 'score'}" if self.source else self.name


def pattern_for(name: str) -> str:
    """For a whole name, however its words are joined, and never for the end of a longer one."""
    words = "[/_ ]".join(map(re.escape, re.split(r"[/_ ]", name)))
    return rf"""(?<![\w/.-]){words}['"]?\s*[:=]\s*(\S+)"""


def metrics_of(folder: RunFolder) -> list[Metric]:
    """The most exact sources come first."""
    found = []
    for candidates in (_appended, _given_to_wandb, _in_files, _in_events, _printed):
        tried = []
        for name, source in {repr(one): one for one in candidates(folder)}.values():
            metric = Metric(name, source)
            key = metric.name_in_spec
            with suppress(RunError, ValueError):
                own = Source.model_validate(source)
                own.check_for(key)
                readings = Readings.of_stored_run({key: own}, folder, [])
                readings.read_files(folder, folder.written)
                if not readings.missing():
                    tried.append(Metric(name, source, readings.series[key].count))
        found += sorted(tried, key=lambda metric: -metric.points)
    return found


def _is_wanted(name: str) -> bool:
    words = set(words_of(name))
    is_a_result = not words & NOT_RESULTS or (sign_in_name(name) is not None and not words & TIME_WORDS)
    return split_of(name) in ("val", "test") and is_a_result and bool(without_split(name))


def _appended(folder: RunFolder) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in filter(_is_wanted, _keys_in(folder.metric_lines)):
        yield name, {}


def _given_to_wandb(folder: RunFolder) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in _keys_in(folder.wandb_calls):
        yield name, {"wandb": name}


def _keys_in(path: Path) -> list[str]:
    with suppress(RunError):
        return list(dict.fromkeys(key for row in result_files.rows_in(path) for key in row))
    return []


def _in_files(folder: RunFolder) -> Iterator[tuple[str, dict[str, Any]]]:
    for start, root in (("", folder.work), ("{out}/", folder.out)):
        files = [path for path in folder.written(f"{start}**/*") if path.suffix in RESULT_SUFFIXES]
        for path in [path for path in files if "wandb" not in path.relative_to(root).parts][:MAX_FILES]:
            if path.stat().st_size <= MAX_FILE_BYTES:
                # The numbers in a name, such as a step or a date, may be others in the next run.
                pattern = start + re.sub(r"\d[\d._-]*\d|\d", "*", path.relative_to(root).as_posix())
                yield from _in_file(path, pattern)


def _in_file(path: Path, pattern: str) -> Iterator[tuple[str, dict[str, Any]]]:
    with suppress(RunError):
        rows = result_files.rows_in(path)
        for row in rows:
            splits = {key: cell for key, cell in row.items() if str(cell).lower() in SPLIT_WORDS | SPLIT_PREFIXES}
            for key in row:
                # The split is in the key, in another cell of its row, or in the file's name.
                named = [split_of(text) for text in (*splits.values(), path.stem) if split_of(text)]
                name = f"test {without_split(key)}" if is_test(path.stem) else key
                if split_of(name) is None and named and sign_in_name(key):
                    name = f"{named[0]} {key}"
                if _is_wanted(name):
                    yield name, {"file": pattern, "key": key} | ({"where": splits} if splits else {})


def _in_events(folder: RunFolder) -> Iterator[tuple[str, dict[str, Any]]]:
    paths = [path for start in ("", "{out}/") for path in folder.written(start + result_files.EVENT_FILES)]
    for place, tag in result_files.scalars_in(paths) if paths else ():
        name = f"{place.name}/{tag}" if split_of(place.name) and not split_of(tag) else tag
        if _is_wanted(name):
            yield name, {"tensorboard": name}


def _printed(folder: RunFolder) -> Iterator[tuple[str, dict[str, Any]]]:
    """A number's name is the word before it. If that has no split, an earlier word of the line may give one."""
    for line in lines_of(folder.log):
        split_word, word = "", None
        for token in TOKEN.finditer(line[:2000]):
            if token["word"]:
                word = token
                split_word = token["word"] if split_named(token["word"]) else split_word
                continue
            before, word = word, None
            if before is None or not BETWEEN.fullmatch(between := line[before.end() : token.start()]):
                continue
            name, start = before["word"], rf"\b{re.escape(before['word'])}"
            if not split_named(name) and sign_in_name(name) and split_word.lower() in SPLIT_WORDS:
                name, start = f"{split_word} {name}", rf"\b{re.escape(split_word)}\b.*?{start}"
            if _is_wanted(name) and (between.strip() or sign_in_name(name)):
                gap = re.sub(r"(\\\s)+", r"\\s+", re.escape(between))
                yield from ((name, {"pattern": f"{start}{gap}({number})"}) for number in (r"\S+", f"{NUMBER}|nan"))


def mentions_a_best(folder: RunFolder) -> bool:
    """A sign that the script keeps its best checkpoint. The draft asks the user to check."""
    if any("best" in words_of(path.name) for start in ("", "{out}/") for path in folder.written(f"{start}**/*")):
        return True
    states = folder.written("**/trainer_state.json")[-1:]
    if any(row.get("best_model_checkpoint") for path in states for row in result_files.rows_in(path)):
        return True
    return any(re.search(r"\bbest(\b|_)", line, re.IGNORECASE) for line in lines_of(folder.log))


def entries_for(metrics: list[Metric], keep: str) -> dict[str, dict[str, Any]]:
    """For `read`. Of each split, only the metrics whose direction is known, if it has any."""
    first: dict[str, Metric] = {}
    for metric in metrics:
        if _is_wanted(metric.name):
            first.setdefault(metric.name_in_spec, metric)
    read = {}
    for split in ("val", "test"):
        own = [name for name in first if split_of(name) == split]
        for name in (list(filter(sign_in_name, own)) or own)[:MOST_OF_A_SPLIT]:
            read[name] = first[name].source | ({"keep": keep} if split == "val" else {})
    return read
