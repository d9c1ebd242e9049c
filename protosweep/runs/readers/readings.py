"""A script's metrics, from what it prints, appends to PROTOSWEEP_METRICS, or writes to files of its own."""

import functools
import json
import math
import re
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from protosweep.errors import RunError, listing
from protosweep.runs.readers import result_files
from protosweep.runs.readers.result_files import Point
from protosweep.spec.metric_names import is_sealed, is_test
from protosweep.spec.sources import Source
from protosweep.store import RunFolder
from protosweep.store.sealed_text import Masker, is_under_a_test_name
from protosweep.system.lines import lines_of

TAIL_LINES = 20
MAX_ROWS = 10_000
AROUND_A_NUMBER = ",;%()[]{}|'\""
# From a path that may hold settings and `*`, to the run's own files.
FindFiles = Callable[[str], list[Path]]


def numbers(metrics: object) -> dict[str, float]:
    """None is a value that is undefined, as NaN is."""
    if not isinstance(metrics, Mapping):
        raise TypeError(f"a method must give a mapping such as {{'val/score': 0.9}}, not {type(metrics).__name__}")
    found = {}
    for name, value in metrics.items():
        try:
            found[str(name)] = math.nan if value is None else float(value)
        except (TypeError, ValueError):
            raise TypeError(f"the metric '{name}' is not a number: {value!r:.60}") from None
    return found


class Series:
    """One metric's points by their rows. Past `MAX_ROWS`, only every second is kept, then every fourth, and so on."""

    def __init__(self) -> None:
        self.count, self.lowest, self.highest = 0, math.inf, -math.inf
        self._kept: list[tuple[int, Point]] = []
        self._stride = 1

    def add(self, point: Point, row: int | None = None) -> None:
        self.last = self.count if row is None else row, point
        if math.isfinite(point.value):
            self.lowest, self.highest = min(self.lowest, point.value), max(self.highest, point.value)
        if self.count == MAX_ROWS * self._stride:
            self._kept, self._stride = self._kept[::2], 2 * self._stride
        if self.count % self._stride == 0:
            self._kept.append(self.last)
        self.count += 1

    def points(self) -> dict[int, Point]:
        return dict([*self._kept, self.last])

    def result(self, keep: str | None) -> float:
        if keep in ("min", "max") and self.lowest <= self.highest:
            return self.lowest if keep == "min" else self.highest
        return self.last[1].value


class Readings:
    """A source's first value is in the curve's first row, its second in the second, and so on.

    Each line of PROTOSWEEP_METRICS is a row.
    """

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self.sources = sources
        self.patterns = {metric: re.compile(source.pattern) for metric, source in sources.items() if source.pattern}
        self.takes_lines = not sources or any(source.kind is None for source in sources.values())
        self.series: dict[str, Series] = {}
        self.values_read = 0
        self._earlier: dict[str, Series] = {}
        self._appended_rows = 0
        self._tail: deque[str] = deque(maxlen=5 * TAIL_LINES)  # with room for a heading

    @classmethod
    def of_stored_run(cls, sources: Mapping[str, Source], folder: RunFolder, log_start: int) -> "Readings":
        """Without its files. The curve is that of the attempt whose output starts there."""
        readings = cls(sources)
        if log_start:
            readings.recall(folder, log_start)
        for line in lines_of(folder.log, log_start) if readings.patterns else ():
            readings.printed(line)
        for line in lines_of(folder.metric_lines) if readings.takes_lines else ():
            readings.appended(line)
        return readings

    def recall(self, folder: RunFolder, log_end: int) -> None:
        """Take the values of earlier attempts: a script that resumes after its last epoch does not print them again."""
        earlier = Readings(self.sources)
        for line in lines_of(folder.log, 0, log_end) if self.patterns else ():
            with suppress(RunError):
                earlier.printed(line)
        for line in lines_of(folder.metric_lines) if self.takes_lines else ():
            with suppress(RunError):
                earlier.appended(line)
        self._earlier = earlier.series

    def printed(self, line: str) -> None:
        self._tail.append(line)
        matches = [(metric, found) for metric, pattern in self.patterns.items() for found in pattern.finditer(line)]
        tested = {found.end(1): metric for metric, found in matches if is_test(metric)}
        tested |= {found.start(1): metric for metric, found in matches if is_test(metric)}
        for metric, found in matches:
            twin = tested.get(found.start(1)) or tested.get(found.end(1))
            if not is_sealed(metric) and (twin or is_under_a_test_name(line, found.start(1))):
                whose = f"that of {twin} matches too" if twin else "is printed under a test name"
                raise RunError(f"the pattern of {metric} matches a number that {whose}: make it stricter")
            text = (found[1] or "").rstrip(".").strip(AROUND_A_NUMBER).rstrip(".").replace("\N{MINUS SIGN}", "-")
            try:
                self._add(metric, Point(float(text)))
            except ValueError:
                shown = "something" if is_sealed(metric) else f"{found[1]!r:.60}"
                raise RunError(f"the pattern of {metric} matched {shown}, which is not a number") from None

    def appended(self, line: str) -> None:
        try:
            row = numbers(json.loads(line))
        except (ValueError, TypeError) as error:
            raise RunError(f"a line in PROTOSWEEP_METRICS is not a JSON object of numbers: {error}") from None
        step = next((row[key] for key in result_files.STEP_KEYS if math.isfinite(row.get(key, math.nan))), None)
        for metric, value in row.items():
            if metric not in self.sources or self.sources[metric].kind is None:
                self._add(metric, Point(value, step), self._appended_rows)
        self._appended_rows += not all(map(is_test, row))

    def _add(self, metric: str, point: Point, row: int | None = None) -> None:
        if metric not in self.series:
            self.series[metric] = Series()
        self.series[metric].add(point, row)
        self.values_read += 1

    def read_files(self, folder: RunFolder, find: FindFiles, was_resumed: bool, only: str | None = None) -> None:
        """Each file is read from its start. With `only`, that is done for one metric."""

        @functools.cache
        def scalars() -> dict[tuple[Path, str], list[Point]]:
            return result_files.scalars_in(find(result_files.EVENT_FILES) + find(f"{{out}}/{result_files.EVENT_FILES}"))

        for metric, source in self.sources.items():
            if only not in (None, metric) or source.kind in (None, "pattern"):
                continue
            if source.tensorboard:
                points = result_files.points_of_tag(scalars(), metric, source.tensorboard, was_resumed)
            elif source.wandb:
                if not folder.wandb_calls.exists():
                    raise RunError(f"{metric}: the script gave nothing to wandb.log")
                points = result_files.points_in(folder.wandb_calls, metric, source.wandb, source)
            else:
                paths, key = find(str(source.file)), str(source.key)
                if not paths:
                    raise RunError(f"{metric}: the run wrote no file {source.file}")
                found = {path: result_files.points_in(path, metric, key, source) for path in paths}
                points = result_files.of_one_history(found, metric, was_resumed)
            self.series.pop(metric, None)
            for point in result_files.without_abandoned(points) if was_resumed else points:
                self._add(metric, point)

    def results(self) -> dict[str, float]:
        found = {}
        for metric, series in (self._earlier | self.series).items():
            keep = self.sources[metric].keep if metric in self.sources else None
            found[metric] = series.result(keep)
            before = self._earlier.get(metric, series).result(keep)
            if keep in ("min", "max") and math.isfinite(before):
                found[metric] = min(before, found[metric]) if keep == "min" else max(before, found[metric])
        return found

    def curve(self) -> tuple[list[dict[str, float]], list[dict[str, float]]]:
        """The values of each row, without test metrics, and their steps if the script gives any."""
        rows: dict[int, dict[str, Point]] = {}
        for metric, series in self.series.items():
            for row, point in () if is_test(metric) else series.points().items():
                rows.setdefault(row, {}).update({metric: point} if math.isfinite(point.value) else {})
        ordered = [own for _, own in sorted(rows.items())]
        steps = [{metric: one.step for metric, one in own.items() if one.step is not None} for own in ordered]
        return [{metric: one.value for metric, one in own.items()} for own in ordered], steps if any(steps) else []

    def missing(self) -> str | None:
        """Why these are not a whole result."""
        read = self._earlier | self.series
        if unmatched := [metric for metric in self.patterns if metric not in read]:
            return f"the pattern of {listing(unmatched)} matched nothing in the script's output"
        if unwritten := [metric for metric in self.sources if metric not in read]:
            return f"the script did not write {listing(unwritten)} to PROTOSWEEP_METRICS"
        return None if read else "the script wrote nothing to PROTOSWEEP_METRICS, and the spec has no 'read'"

    def tail(self) -> list[str]:
        """The last lines of output, which go into a record that a search may show."""
        patterns = [pattern.pattern for metric, pattern in self.patterns.items() if is_sealed(metric)]
        mask = Masker(patterns, [value for metric, value in self.results().items() if is_sealed(metric)])
        return [mask(line[:2000])[:500] for line in self._tail][-TAIL_LINES:]
