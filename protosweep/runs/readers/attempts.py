"""A metric's curve over all attempts. One that goes on keeps the earlier steps. One that starts over replaces them."""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence

from protosweep.runs.readers.result_files import Point, starts_with

# Only a key in quotes may have a fraction, as Hugging Face's epochs do. After a plain "step" it is often a time.
LABELLED_STEP = re.compile(
    r"""\b(?:epoch|step|iter|iteration)\b(?:[\s:=\[(#]{0,4}(\d+)\b(?!\.\d)|['"]: ['"]?(\d+\.?\d*)['"]?[,}])""", re.I
)
MAX_ROWS = 10_000


class Series:
    """One metric's points by their rows. Past `MAX_ROWS`, only every second is shown, then every fourth, and so on.

    The others are forgotten, apart from the extremes, unless it `is_whole`.
    """

    def __init__(self, is_whole: bool = False) -> None:
        self.count, self.is_whole = 0, is_whole
        self._extremes: dict[str, tuple[int, Point]] = {}
        self._kept: list[tuple[int, Point]] = []
        self._stride = 1

    def add(self, point: Point, row: int | None = None) -> None:
        self.last = self.count if row is None else row, point
        for keep, choose in (("min", min), ("max", max)) if math.isfinite(point.value) and not self.is_whole else ():
            self._extremes[keep] = choose(self._extremes.get(keep, self.last), self.last, key=lambda one: one[1].value)
        if self.count == MAX_ROWS * self._stride:
            self._kept, self._stride = self._kept if self.is_whole else self._kept[::2], 2 * self._stride
        if self.is_whole or self.count % self._stride == 0:
            self._kept.append(self.last)
        self.count += 1

    def is_repeated_by(self, point: Point) -> bool:
        """Whether that is of a step which it has had already, or of another W&B run. The series must be whole."""
        last = self._kept[-1][1] if self._kept else None
        return last is not None and (last.fold != point.fold or () < point.place <= last.place)

    def take_back(self) -> None:
        self._kept.pop()
        self.count -= 1

    def points(self) -> dict[int, Point]:
        return dict([*self._kept[:: self._stride if self.is_whole else 1], self.last])

    def with_extremes(self) -> list[tuple[int, Point]]:
        """All that it remembers."""
        return sorted(dict([*self._kept, self.last, *self._extremes.values()]).items())


def place_in(line: str) -> tuple[float, ...]:
    """The epoch or the step that a printed line names."""
    return tuple(float(whole or quoted) for whole, quoted in LABELLED_STEP.findall(line))


def at_printed_steps(points: dict[int, Point]) -> dict[int, Point]:
    """Printed points lie at the first epoch or step that their lines name, if that rises from each to the next."""
    named = [point.place[0] for point in points.values() if point.place and point.step is None]
    if len(named) < len(points) or any(later <= earlier for earlier, later in itertools.pairwise(named)):
        return points
    return {row: point._replace(step=point.place[0]) for row, point in points.items()}


def still_standing(earlier: Sequence[Point], later: Sequence[Point], went_on: bool) -> int:
    """How many of the `earlier` points come before the later attempt's first.

    Steps decide where there are any. Otherwise an attempt that `went_on` from its own files follows the earlier one,
    less the points that it has given again, as it does when the last checkpoint was older than the last figure.
    """
    if not later:
        return len(earlier)
    if later[0].place and all(point.place for point in earlier):
        return sum(1 for _ in itertools.takewhile(lambda point: point.place < later[0].place, earlier))
    if not went_on:
        return 0
    before, after = [repr(point.value) for point in earlier], [repr(point.value) for point in later]
    repeats = (
        start
        for start, value in enumerate(before)
        if value == after[0] and before[start:][: len(after)] == after[: len(before) - start]
    )
    return next(repeats, len(before))


def joined(
    earlier: Mapping[str, Series], later: Mapping[str, Series], went_on: bool, in_rows: Collection[str]
) -> dict[str, Series]:
    """A metric that the later attempt does not give keeps its points. Those `in_rows` share their rows."""
    standing = {}
    for metric, series in earlier.items():
        rows, new = series.with_extremes(), list(later[metric].points().values()) if metric in later else []
        standing[metric] = rows[: still_standing([point for _, point in rows], new, went_on)]
    ends = {metric: rows[-1][0] + 1 for metric, rows in standing.items() if rows}
    shared_end = max((end for metric, end in ends.items() if metric in in_rows and metric in later), default=0)
    found = dict(later)
    for metric, rows in standing.items():
        found[metric], start = (
            Series(earlier[metric].is_whole),
            shared_end if metric in in_rows else ends.get(metric, 0),
        )
        new_rows = [(start + row, point) for row, point in later[metric].with_extremes()] if metric in later else []
        for row, point in rows + new_rows:
            found[metric].add(point, row)
    return found


def of_a_file(states: Sequence[list[Point]], went_on: Sequence[bool], are_logs: Sequence[bool]) -> list[Point]:
    """From what it held after each attempt. Each may have gone on, and may be known to have only added to the file."""
    points: list[Point] = []
    for (before, now), had_files, is_a_log in zip(itertools.pairwise([[], *states]), went_on, are_logs, strict=True):
        has_grown = starts_with(now, before)
        new = now[len(before) :] if has_grown else now
        # Any other file that begins as it did may have been written anew, with the same figures.
        points = points[: still_standing(points, new, had_files or (has_grown and not is_a_log))]
        if points and new:  # a resumed script starts another W&B run, which is no other fold
            new = [one._replace(fold=points[-1].fold) if one.fold == new[0].fold else one for one in new]
        points += new
    return points


def split_where_steps_go_back(points: list[Point]) -> list[list[Point]]:
    """What a file held after each attempt, where that was not kept."""
    ends = [end for end, (one, following) in enumerate(itertools.pairwise(points), 1) if following.place < one.place]
    return [points[:end] for end in (*ends, len(points))]
