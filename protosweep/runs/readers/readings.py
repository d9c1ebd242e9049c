"""A script's metrics, from what it prints, appends to PROTOSWEEP_METRICS, or writes to files of its own."""

import functools
import json
import math
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from protosweep.errors import RunError, listing
from protosweep.runs.readers import attempts, result_files
from protosweep.runs.readers.attempts import Series
from protosweep.runs.readers.result_files import Point
from protosweep.spec.metric_names import is_sealed, is_test
from protosweep.spec.sources import Source
from protosweep.store import RunFolder
from protosweep.store.records import Start
from protosweep.store.sealed_text import Masker, is_under_a_test_name
from protosweep.system.files import digest, read_json, write_json
from protosweep.system.lines import lines_of

TAIL_LINES = 20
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
        self.starts: Sequence[Start] = [Start(0, 0)]
        self._earlier: dict[str, Series] = {}  # of the attempts before the last
        self._in_rows: set[str] = set()
        self._appended_rows = 0
        self._tail: deque[str] = deque(maxlen=5 * TAIL_LINES)  # with room for a heading

    @classmethod
    def of_stored_run(cls, sources: Mapping[str, Source], folder: RunFolder, starts: Sequence[Start]) -> "Readings":
        """Without its files. What is read next belongs to the last attempt."""
        readings = cls(sources)
        starts = starts or readings.starts
        for number, start in enumerate(starts, 1):
            readings._earlier, readings.series, readings._appended_rows = readings.whole(), {}, 0
            readings.starts, end = starts[:number], starts[number] if number < len(starts) else None
            readings._tail.clear()
            printed = lines_of(folder.log, start.log, end.log if end else None) if readings.patterns else ()
            appended = (
                lines_of(folder.metric_lines, start.lines, end.lines if end else None) if readings.takes_lines else ()
            )
            for read, lines in ((readings.printed, printed), (readings.appended, appended)):
                for line in lines:
                    with suppress(RunError) if end else nullcontext():  # a killed attempt may end in half a line
                        read(line)
        readings.values_read = 0
        return readings

    def whole(self) -> dict[str, Series]:
        """Over all attempts."""
        return attempts.joined(self._earlier, self.series, self.starts[-1].went_on, self._in_rows)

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
                self._add(metric, Point(float(text), place=attempts.place_in(line)))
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
                self._in_rows.add(metric)
                self._add(metric, Point.at(value, step), self._appended_rows)
        self._appended_rows += not all(map(is_test, row))

    def _add(self, metric: str, point: Point, row: int | None = None) -> None:
        if metric not in self.series:
            self.series[metric] = Series()
        self.series[metric].add(point, row)
        self.values_read += 1

    def _in_files(self, folder: RunFolder, find: FindFiles) -> dict[str, Callable[[], list[Point]]]:
        """For each metric that has a file, a function that reads it from its start."""
        was_resumed = len(self.starts) > 1

        @functools.cache
        def scalars() -> dict[tuple[Path, str], list[Point]]:
            return result_files.scalars_in(find(result_files.EVENT_FILES) + find(f"{{out}}/{result_files.EVENT_FILES}"))

        def points(metric: str, source: Source) -> list[Point]:
            if source.tensorboard:
                return result_files.points_of_tag(scalars(), metric, source.tensorboard, was_resumed)
            if source.wandb:
                if not folder.wandb_calls.exists():
                    raise RunError(f"{metric}: the script gave nothing to wandb.log")
                return result_files.points_in(folder.wandb_calls, metric, source.wandb, source)
            if not (paths := find(str(source.file))):
                raise RunError(f"{metric}: the run wrote no file {source.file}")
            found = {path: result_files.points_in(path, metric, str(source.key), source) for path in paths}
            return result_files.of_one_history(found, metric, was_resumed)

        in_files = {metric: source for metric, source in self.sources.items() if source.kind not in (None, "pattern")}
        return {metric: functools.partial(points, metric, source) for metric, source in in_files.items()}

    def keep_what_the_files_hold(self, folder: RunFolder, find: FindFiles) -> None:
        """Before a later attempt starts, which may write them anew."""
        held: dict[str, list[Point]] = {}
        for metric, read in self._in_files(folder, find).items() if len(self.starts) > 1 else ():
            held[_name_of(self.sources[metric])] = []
            with suppress(RunError, OSError):
                held[_name_of(self.sources[metric])] = read()
        if held:
            write_json(folder.points_before(len(self.starts)), held)

    def read_files(self, folder: RunFolder, find: FindFiles, only: str | None = None) -> None:
        """With `only`, for one metric."""
        held = [read_json(folder.points_before(number)) or {} for number in range(2, len(self.starts) + 1)]
        for metric, read in self._in_files(folder, find).items():
            if only not in (None, metric):
                continue
            source, name = self.sources[metric], _name_of(self.sources[metric])
            states = [[Point(value, step, tuple(place)) for value, step, place in one.get(name, [])] for one in held]
            try:
                states.append(read())
            except RunError:
                if not any(states):  # otherwise the last attempt had nothing left to do, and began its file anew
                    raise
                states.append([])
            starts = self.starts
            if not all(name in one for one in held):
                states = attempts.split_where_steps_go_back(states[-1])
                starts = [Start(0, 0, went_on=True)] * len(states)
            points: list[Point] = []
            for (new, was_added_to), start in zip(attempts.by_attempt(states), starts, strict=True):
                # A script's own file that begins as it did may also have been written anew, with the same figures.
                appended = source.wandb or any(path.name in start.appended for path in find(source.file or "-"))
                goes_on = start.went_on or (was_added_to and not appended)
                points = points[: attempts.still_standing(points, new, goes_on)] + new
            self.series.pop(metric, None)
            for point in points:
                self._add(metric, point)

    def results(self) -> dict[str, float]:
        keeps = {metric: source.keep for metric, source in self.sources.items()}
        return {metric: series.result(keeps.get(metric)) for metric, series in self.whole().items()}

    def curve(self) -> tuple[list[dict[str, float]], list[dict[str, float]]]:
        """The values of each row, without test metrics, and their steps if the script gives any."""
        rows: dict[int, dict[str, Point]] = {}
        for metric, series in self.whole().items():
            for row, point in () if is_test(metric) else series.points().items():
                rows.setdefault(row, {}).update({metric: point} if math.isfinite(point.value) else {})
        ordered = [own for _, own in sorted(rows.items())]
        steps = [{metric: one.step for metric, one in own.items() if one.step is not None} for own in ordered]
        return [{metric: one.value for metric, one in own.items()} for own in ordered], steps if any(steps) else []

    def missing(self) -> str | None:
        """Why these are not a whole result."""
        read = self.whole()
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


def _name_of(source: Source) -> str:
    return digest(source.model_dump(exclude={"keep"}))
