"""The metrics that a run gave for certain: keyed values in files and loggers, and what it printed as name=value."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from protosweep.analysis.origins import origin_lines
from protosweep.errors import RunError
from protosweep.runs.readers import result_files
from protosweep.runs.readers.readings import Readings
from protosweep.runs.readers.run_files import RunFiles
from protosweep.spec.metric_names import SPLIT_WORDS, TIME_WORDS, sign_in_name, split_of, without_split, words_of
from protosweep.spec.sources import Source
from protosweep.store.sealed_text import split_named
from protosweep.system.lines import lines_of

RESULT_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv")
MAX_FILE_BYTES, MAX_FILES, MAX_OF_A_SPLIT = 16 * 2**20, 200, 6
MAX_KEYS = 1000  # a file with more, such as a vocabulary, holds no results
NAMED_VALUE = re.compile(rf"""(?i)(?<![\w/.-])((?:(?:{"|".join(SPLIT_WORDS)}) )?[a-z][\w/@-]*)(['"]?\s*[:=]\s*)\S""")
# Times, counts, and the figures of one batch, such as Lightning's `val_loss_step`.
NOT_RESULTS = {*TIME_WORDS, "time", "second", "step", "steps", "batch", "iter", "samples", "size", "epochs"}
Candidates = Iterator[tuple[str, dict[str, Any]]]  # the script's name for each, and an entry for `read`


class Tried(NamedTuple):
    name: str
    entry: dict[str, Any]
    points: int
    origin: str


@dataclass
class Metrics:
    """`sources` are by the script's own names, and `origins` by the spec's. `doubts` say what was left out."""

    sources: dict[str, dict[str, Any]] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)
    other_names: list[str] = field(default_factory=list)

    def read(self) -> dict[str, dict[str, Any]]:
        """Of each split, only the metrics whose direction is known, if it has any."""
        found = {}
        for split in ("val", "test"):
            own = [name for name in self.sources if split_of(name) == split]
            for name in (list(filter(sign_in_name, own)) or own)[:MAX_OF_A_SPLIT]:
                found[name_in_spec(name) if self.sources[name] else name] = self.sources[name]
        return found


def name_in_spec(name: str) -> str:
    rest = re.sub(r"/(?=\d)", "", without_split(name)).replace("/", "_")
    return f"{split_of(name) or 'val'}/{rest or 'score'}"


def pattern_for(name: str) -> str:
    """For a whole name, however its words are joined, and never for the end of a longer one."""
    words = "[/_ ]".join(map(re.escape, re.split(r"[/_ ]", name)))
    return rf"""(?<![\w/.-]){words}['"]?\s*[:=]\s*(\S+)"""


def metrics_of(files: RunFiles, asked: str = "") -> Metrics:
    """Each gets the source with the longest curve. `asked` is one that is wanted whatever its name."""
    found, longest, refusals = Metrics(), dict[str, Tried](), dict[str, str]()
    for candidates in (_in_lines, _in_files, _in_events, _printed):
        for name, entry in {repr(one): one for one in candidates(files)}.values():
            key = name_in_spec(name)
            is_asked = asked and key == name_in_spec(asked) and split_of(name) == split_of(asked)
            # A logger holds results. Output and files also hold settings, such as `eval_delay=0`.
            is_certain = _is_a_result(name) and (candidates in (_in_lines, _in_events) or sign_in_name(name))
            points = longest[key].points if key in longest else 0
            if candidates is _printed and (points > 1 or key in refusals):
                continue  # it may repeat its points, and cannot tell apart what a logger has shown to be two things
            if is_asked or is_certain:
                try:
                    if (tried := _tried(name, entry, files)).points > points:
                        longest[key] = tried
                except result_files.TwoReadingsError as error:
                    refusals[key] = f"Not drafted from {entry}, as {error}."
                except (RunError, ValueError):
                    pass
            elif candidates is not _printed and not name.startswith("_"):
                found.other_names.append(name)
    for key, tried in longest.items():
        if tried.points > 1 or key not in refusals:
            found.sources[tried.name], found.origins[key] = tried.entry, tried.origin
    found.doubts = [why for key, why in refusals.items() if key not in found.origins]
    found.doubts += _lines_in_doubt(files, {"val", "test"} - set(map(split_of, found.sources)))
    return found


def _tried(name: str, entry: dict[str, Any], files: RunFiles) -> Tried:
    metric, source = name_in_spec(name) if entry else name, Source.model_validate(entry)
    source.check_for(metric)
    readings = Readings.of_stored_run({metric: source}, files.folder, [])
    readings.read_files(files)
    if missing := readings.missing():
        raise RunError(missing)
    results, found = readings.row()
    return Tried(name, entry, found[metric].points, next(origin_lines(results, {metric: found[metric]})))


def _is_a_result(name: str) -> bool:
    words = set(words_of(name))
    return split_of(name) in ("val", "test") and not words & NOT_RESULTS and bool(without_split(name))


def _in_lines(files: RunFiles) -> Candidates:
    for path in (files.folder.metric_lines, files.folder.wandb_calls):
        with suppress(RunError):
            for name in dict.fromkeys(key for row in result_files.rows_in(path) for key in row):
                yield name, {"wandb": name} if path == files.folder.wandb_calls else {}


def _in_files(files: RunFiles) -> Candidates:
    """The split is in the key, or in another cell of its row."""
    for start, root in (("", files.folder.work), ("{out}/", files.folder.out)):
        paths = [path for path in files.find(f"{start}**/*") if path.suffix in RESULT_SUFFIXES]
        for path in [path for path in paths if "wandb" not in path.relative_to(root).parts][:MAX_FILES]:
            # The numbers in a name, such as a step or a date, may be others in the next run.
            pattern = start + re.sub(r"\d[\d._-]*\d|\d", "*", path.relative_to(root).as_posix())
            with suppress(RunError):
                for row in result_files.rows_in(path) if path.stat().st_size <= MAX_FILE_BYTES else ():
                    where = {key: cell for key, cell in row.items() if str(cell).lower() in SPLIT_WORDS}
                    for key in [key for key in row if len(row) <= MAX_KEYS and (sign_in_name(key) or split_of(key))]:
                        name = key if split_of(key) else " ".join([*where.values(), key])
                        yield name, {"file": pattern, "key": key} | ({"where": where} if where else {})


def _in_events(files: RunFiles) -> Candidates:
    paths = [path for start in ("", "{out}/") for path in files.find(start + result_files.EVENT_FILES)]
    for place, tag in result_files.scalars_in(paths) if paths else ():
        name = f"{place.name}/{tag}" if place.name.lower() in SPLIT_WORDS and not split_of(tag) else tag
        yield name, {"tensorboard": name}


def _printed(files: RunFiles) -> Candidates:
    for line in lines_of(files.folder.log):
        for found in NAMED_VALUE.finditer(line[:2000]):
            name, stands_alone = found[1], not line[: found.start()][-1:].strip()
            gap = re.sub(r"\s+", r"\\s+", found[2])
            yield name, {"pattern": rf"(?<!\S){name}{gap}(\S+)" if stands_alone else pattern_for(name)}


def _lines_in_doubt(files: RunFiles, lacking: set[Any]) -> list[str]:
    """For each split that is `lacking` a metric, the last line that names it beside a figure."""
    last: dict[str, str] = {}
    for line in lines_of(files.folder.log):
        splits = {split_named(word) for word in re.findall(r"[\w/]+", line[:200])} if re.search(r"\d\.\d", line) else ()
        last |= dict.fromkeys(sorted(lacking.intersection(splits)), line)
    return [f"Not drafted, as it is not certain what this line holds: {line[:160]}" for line in last.values()]
