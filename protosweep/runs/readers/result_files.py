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
from protosweep.system.files import read_user_text
from protosweep.system.tables import MAX_BYTES, column_name, read_table

TABLE_SUFFIXES = (".csv", ".tsv")
STEP_KEYS = ("_step", "step", "global_step", "iter", "iteration", "epoch")
EVENT_FILES = "**/*tfevents*"
Row = dict[str, Any]


class Point(NamedTuple):
    """Its `place` orders it among the points of other attempts. It is empty where the script gives no step."""

    value: float
    step: float | None = None
    place: tuple[float, ...] = ()

    @classmethod
    def at(cls, value: float, step: float | None) -> "Point":
        return cls(value, step, () if step is None else (step,))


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
        return [row for document in json_documents(read_user_text(path, MAX_BYTES)) for row in _rows_of(document)]
    except InputError as error:
        raise RunError(str(error).replace(str(path), path.name)) from None
    except (ValueError, RecursionError) as error:
        raise RunError(f"{path.name} is not JSON, or JSON lines: {first_line(error)}") from None


def json_documents(text: str) -> Iterator[Any]:
    decoder, not_a_space, end = json.JSONDecoder(), re.compile(r"\S"), 0
    while start := not_a_space.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def _rows_of(document: Any) -> Iterator[Row]:
    """Lists of numbers are columns. A list of objects is rows, each of which gets the list's name under `list`."""
    if isinstance(document, list):
        yield from (leaves(row) for row in document if isinstance(row, dict))
    elif isinstance(document, dict):
        flat = leaves(document)
        lists = {key: value for key, value in flat.items() if isinstance(value, list)}
        columns = {key: own for key, own in lists.items() if not any(isinstance(cell, dict | list) for cell in own)}
        for place in range(max(map(len, columns.values()), default=0)):
            yield {key: own[place] for key, own in columns.items() if place < len(own)}
        for key in [key for key in lists if key not in columns]:
            yield from ({"list": key} | row for row in _rows_of(lists[key]))
        yield {key: value for key, value in flat.items() if key not in lists}


def as_number(value: Any) -> float | None:
    """None for what is no number. A null is a number that is undefined."""
    try:
        return math.nan if value is None else float(value)
    except (TypeError, ValueError):
        return None


def points_in(path: Path, metric: str, key: str, source: Source) -> list[Point]:
    rows = rows_in(path, key)
    spelled = column_name if path.suffix.lower() in TABLE_SUFFIXES else str
    own = [row for row in rows if spelled(key) in row]
    if not own:
        names = {name for row in rows for name in row} or {"(it has none)"}
        raise RunError(f"{metric}: {path.name} has an {unknown('key', key, names)}")
    own = [row for row in own if all(str(row.get(spelled(name))) == cell for name, cell in source.where.items())]
    if not own:
        raise RunError(f"{metric}: no row of {path.name} has {key} with {source.where}")
    _refuse_mixed_splits(own, metric, path)
    step = spelled(source.step) if source.step else next((name for name in STEP_KEYS if name in own[0]), "")
    if source.step and step not in own[0]:
        raise RunError(f"{metric}: {path.name} has no '{source.step}' beside {key}")
    points = []
    for row in own:
        if (value := as_number(row[spelled(key)])) is None:
            raise RunError(f"{metric}: a value of {key} in {path.name} is not a number")
        place = as_number(row.get(step))
        point = Point.at(value, place if place is not None and math.isfinite(place) else None)
        points.append(point._replace(place=()) if "_counted" in row else point)  # W&B's own count starts anew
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
            raise RunError(
                f"{metric}: {path.name} has rows for {listing(sorted(own))}. Choose them, as in "
                f"'where: {{{name}: {max(own)}}}'"
            )
        if is_test(min(own)) and not is_sealed(metric):
            raise RunError(f"{metric} would be read from the test rows of {path.name}, and the test split is sealed")


def of_one_history(found: Mapping[Path, list[Point]], metric: str, was_resumed: bool) -> list[Point]:
    """A pattern may fit several files: checkpoints that each hold the history so far, or the attempts of one run."""
    longest = max(found.values(), key=len)
    if all(repr(own) == repr(longest[: len(own)]) for own in found.values()):
        return longest
    if not was_resumed:
        names = listing(("/".join(path.parts[-2:]) for path in found), 3)
        raise RunError(f"{metric} has other values in each of {names}: name one of them")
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
                    point = Point.at(float(str(array[()])), event.step)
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
    if len({re.sub(r"\d+", "", folder.name) for folder in found}) > 1:
        choices = listing(f"{folder.name}/{name}" for folder in found)
        raise RunError(f"{metric}: several folders have the tag {name}. Choose from {choices}")
    if not is_sealed(metric) and any(is_test(folder.name) for folder in found):
        raise RunError(f"{metric} would be read from the test split's events, and that split is sealed")
    return of_one_history(found, metric, was_resumed)
