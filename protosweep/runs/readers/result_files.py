"""A metric's points in a file that a script wrote: JSON, JSON lines, CSV, or TensorBoard's events."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from protosweep.errors import InputError, RunError, first_line, listing, unknown
from protosweep.spec.metric_names import SPLIT_PREFIXES, SPLIT_WORDS, is_sealed, is_test, split_of
from protosweep.spec.nesting import leaves
from protosweep.spec.sources import Source
from protosweep.store.records import STEP_KEYS
from protosweep.system.files import read_user_text
from protosweep.system.tables import MAX_BYTES, column_name, read_table

TABLE_SUFFIXES = (".csv", ".tsv")
EVENT_FILES = "**/*tfevents*"
Row = dict[str, Any]
TWO_READINGS = "has two readings"
MAX_LINE = 500


class TwoReadingsError(RunError):
    """Only the spec can say which is meant, so this stops a sweep."""

    def __init__(self, metric: str, why: str) -> None:
        super().__init__(f"{metric} {TWO_READINGS}: {why}")


class Point(NamedTuple):
    """Its `place` orders it among the points of other attempts. It is empty where the script gives no step.

    `line` is the line or the row that it came from, and `fold` the W&B run.
    """

    value: float
    step: float | None = None
    place: tuple[float, ...] = ()
    line: str = ""
    fold: str = ""

    @classmethod
    def at(cls, value: float, step: float | None, line: str = "") -> "Point":
        return cls(value, step, () if step is None else (step,), line[:MAX_LINE])


def starts_with(points: Sequence[Point], start: Sequence[Point]) -> bool:
    """By their figures alone. NaN equals NaN."""
    return repr([one[:3] for one in points[: len(start)]]) == repr([one[:3] for one in start])


def rows_in(path: Path, key: str = "") -> list[Row]:
    """Flat rows. A table's header must have `key`, and its names are in lower case."""
    try:
        if path.suffix.lower() in TABLE_SUFFIXES:
            table = read_table(path, [column_name(key)] if key else [])
            rows = [dict(zip(table.columns, cells, strict=True)) for cells in zip(*table.columns.values(), strict=True)]
            if key:
                for row, value in zip(rows, table.numbers(column_name(key)), strict=True):
                    row[column_name(key)] = value if row[column_name(key)] else ""
            return [{name: cell for name, cell in row.items() if cell != ""} for row in rows]
        documents = list(json_documents(read_user_text(path, MAX_BYTES)))
        has_columns = len(documents) == 1 and path.suffix.lower() == ".json"
        return [row for document in documents for row in _rows_of(document, has_columns)]
    except InputError as error:
        raise RunError(str(error).replace(str(path), path.name)) from None
    except (ValueError, RecursionError) as error:
        raise RunError(f"{path.name} is not JSON, or JSON lines: {first_line(error)}") from None


def json_documents(text: str) -> Iterator[Any]:
    decoder, not_a_space, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := not_a_space.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _rows_of(document: Any, has_columns: bool = False) -> Iterator[Row]:
    """A list of objects is rows, each of which gets the list's name under `list`.

    A list of numbers is a column in a file that is one document, and is one cell in a file of lines.
    """
    if isinstance(document, list):
        yield from (leaves(row) for row in document if isinstance(row, dict))
    elif isinstance(document, dict):
        flat = leaves(document)
        lists = {key: value for key, value in flat.items() if isinstance(value, list)}
        columns = {key: own for key, own in lists.items() if not any(isinstance(cell, dict | list) for cell in own)}
        for place in range(max(map(len, columns.values()), default=0) if has_columns else 0):
            yield {key: own[place] for key, own in columns.items() if place < len(own)}
        for key in [key for key in lists if key not in columns]:
            yield from ({"list": key} | row for row in _rows_of(lists[key]))
        yield {key: value for key, value in flat.items() if key in columns or key not in lists}


def as_number(value: Any) -> float | None:
    """None for what is no number. A null is a number that is undefined."""
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError):
        return None


def _rows_with(rows: list[Row], key: str) -> dict[int, Row]:
    """By their numbers. A key such as `map.0` names an entry of a list. A column's list gives way to its cells."""
    name, _, entry = key.rpartition(".")
    own = {number: row for number, row in enumerate(rows, 1) if key in row}
    if not own and entry.isdecimal():
        lists = {number: row for number, row in enumerate(rows, 1) if isinstance(row.get(name), list)}
        return {number: row | {key: row[name][int(entry)]} for number, row in lists.items() if row[name][int(entry) :]}
    cells = {number: row for number, row in own.items() if not isinstance(row[key], list)}
    is_a_column = bool(own) and repr([row[key] for row in cells.values()]) == repr(own[max(own)][key])
    return cells if is_a_column else own


def points_in(path: Path, metric: str, key: str, source: Source) -> list[Point]:
    rows = rows_in(path, key)
    spelled = column_name if path.suffix.lower() in TABLE_SUFFIXES else str
    own = _rows_with(rows, spelled(key))
    if not own:
        names = {name for row in rows for name in row} or {"(it has none)"}
        raise RunError(f"{metric}: {path.name} has an {unknown('key', key, names)}")
    wanted = {spelled(name): cell for name, cell in source.where.items()}
    own = {number: row for number, row in own.items() if all(str(row.get(name)) == wanted[name] for name in wanted)}
    if not own:
        raise RunError(f"{metric}: no row of {path.name} has {key} with {source.where}")
    _refuse_mixed_splits(list(own.values()), metric, path)
    first = own[min(own)]
    step = spelled(source.step) if source.step else next((name for name in STEP_KEYS if name in first), "")
    if source.step and step not in first:
        raise RunError(f"{metric}: {path.name} has no '{source.step}' beside {key}")
    points = []
    for number, row in own.items():
        cell = row[spelled(key)]
        if isinstance(cell, list) and len(cell) > 1:
            why = f"each row of {path.name} holds a list of {len(cell)}. Name one entry, as in 'key: {key}.0'"
            raise TwoReadingsError(metric, why)
        if (value := as_number(cell[0] if cell and isinstance(cell, list) else cell)) is None:
            raise RunError(f"{metric}: a value of {key} in {path.name} is not a number")
        place = as_number(row.get(step))
        point = Point.at(value, place if place is not None and math.isfinite(place) else None)
        # W&B's own count of steps starts anew in each attempt.
        place_of_point = () if "_counted" in row else point.place
        points.append(Point(value, point.step, place_of_point, f"{path.name}, row {number}", str(row.get("_run", ""))))
    return points


def _refuse_mixed_splits(rows: Sequence[Row], metric: str, path: Path) -> None:
    """In a long table, one column holds the figures of every split, and another says whose each is."""
    splits: dict[str, set[str]] = {}
    named = SPLIT_WORDS | SPLIT_PREFIXES
    for row in rows:
        for name, cell in row.items():
            if isinstance(cell, str) and (cell.lower() in named or (name == "list" and split_of(cell))):
                splits.setdefault(name, set()).add(cell)
    for name, own in splits.items():
        if len(own) > 1:
            how = f"Choose them, as in 'where: {{{name}: {max(own)}}}'"
            raise TwoReadingsError(metric, f"{path.name} has rows for {listing(sorted(own))}. {how}")
        if is_test(min(own)) and not is_sealed(metric):
            raise RunError(f"{metric} would be read from the test rows of {path.name}, and the test split is sealed")


def _telling_more(found: Mapping[Path, list[Point]]) -> dict[Path, list[Point]]:
    """Sources that agree are one. So this leaves out the longest's own start, and a lone value that it has too."""
    longest = max(found, key=lambda path: len(found[path]))
    values = {point.value for point in found[longest]}

    def agrees(own: list[Point]) -> bool:
        return starts_with(found[longest], own) or (len(own) == 1 and own[0].value in values)

    return {path: own for path, own in found.items() if path == longest or not agrees(own)}


def of_one_history(found: Mapping[Path, list[Point]], metric: str, was_resumed: bool) -> list[Point]:
    """A pattern may fit several files: checkpoints that each hold the history so far, or the attempts of one run."""
    found = _telling_more(found)
    if len(found) > 1 and not was_resumed:
        names = listing(("/".join(path.parts[-2:]) for path in found), 3)
        raise TwoReadingsError(metric, f"it has other values in each of {names}. Name one of them")
    return [point for path in sorted(found, key=lambda path: path.stat().st_mtime) for point in found[path]]


def scalars_in(paths: Sequence[Path]) -> dict[tuple[Path, str], list[Point]]:
    """By folder and tag, in the order in which they were written."""
    from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
    from tensorboard.util.tensor_util import make_ndarray

    timed: dict[tuple[Path, str], list[tuple[float, Point]]] = {}
    for path in paths:
        for event in EventFileLoader(str(path)).Load():
            for value in event.summary.value:
                array = make_ndarray(value.tensor) if not value.tensor.tensor_shape.dim else None
                if array is not None and array.dtype.kind in "fiu":
                    # Events hold single precision, and its shortest digits are those that the script had.
                    point = Point.at(float(str(array[()])), event.step, f"events in {path.parent.name}/")
                    timed.setdefault((path.parent, value.tag), []).append((event.wall_time, point))
    return {key: [point for _, point in sorted(own, key=lambda one: one[0])] for key, own in timed.items()}


def points_of_tag(
    scalars: Mapping[tuple[Path, str], list[Point]], metric: str, name: str, was_resumed: bool
) -> list[Point]:
    found = {
        folder: own
        for (folder, tag), own in scalars.items()
        if tag == name or (name.endswith(f"/{tag}") and f"{folder}/{tag}".endswith(f"/{name}"))
    }
    if not found:
        tags = {tag for _, tag in scalars} or {"(the run wrote no events)"}
        raise RunError(f"{metric}: TensorBoard has an {unknown('tag', name, tags)}")
    found = _telling_more(found)
    if len({re.sub(r"\d+", "", folder.name) for folder in found}) > 1:
        choices = listing(f"{folder.name}/{name}" for folder in found)
        raise TwoReadingsError(metric, f"several folders have the tag {name}. Choose from {choices}")
    if not is_sealed(metric) and any(is_test(folder.name) for folder in found):
        raise RunError(f"{metric} would be read from the test split's events, and that split is sealed")
    return of_one_history(found, metric, was_resumed)
