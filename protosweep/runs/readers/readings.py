"""A script's metrics, from what it prints, appends to PROTOSWEEP_METRICS, or writes to files of its own."""

import functools
import json
import math
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from protosweep.errors import InputError, RunError, listing
from protosweep.runs.readers import attempts, one_row, result_files
from protosweep.runs.readers.attempts import Series
from protosweep.runs.readers.result_files import MAX_LINE, Point
from protosweep.runs.readers.run_files import RunFiles
from protosweep.spec.examples import Examples
from protosweep.spec.metric_names import is_sealed, is_test, split_of
from protosweep.spec.sources import Source
from protosweep.statistics.example_table import ExampleTable
from protosweep.store import RunFolder
from protosweep.store.records import STEP_KEYS, Found, Start
from protosweep.store.sealed_text import Masker, is_under_a_test_name
from protosweep.system.files import digest, read_json, write_json
from protosweep.system.lines import lines_of
from protosweep.system.secrets import hide_in_text

TAIL_LINES = 20
AROUND_A_NUMBER = ",;%()[]{}|'\""
WRAPPER = re.compile(r"^[A-Za-z][\w.]*\(")  # such as np.float64( or tensor(
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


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


def printed_number(text: str) -> float:
    text = WRAPPER.sub("", text).rstrip(".").strip(AROUND_A_NUMBER).rstrip(".").replace("\N{MINUS SIGN}", "-")
    return float(text.replace(",", "") if THOUSANDS.fullmatch(text) else text)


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
            try:
                self._add(metric, Point(printed_number(found[1] or ""), None, attempts.place_in(line), line[:MAX_LINE]))
            except ValueError:
                shown = "something" if is_sealed(metric) else f"{found[1]!r:.60}"
                raise RunError(f"the pattern of {metric} matched {shown}, which is not a number") from None

    def appended(self, line: str) -> None:
        try:
            row = numbers(json.loads(line))
        except (ValueError, TypeError) as error:
            raise RunError(f"a line in PROTOSWEEP_METRICS is not a JSON object of numbers: {error}") from None
        step = next((row[key] for key in STEP_KEYS if math.isfinite(row.get(key, math.nan))), None)
        for metric, value in row.items():
            if metric not in self.sources or self.sources[metric].kind is None:
                self._in_rows.add(metric)
                self._add(metric, Point.at(value, step, line), self._appended_rows)
        self._appended_rows += not all(map(is_test, row))

    def _add(self, metric: str, point: Point, row: int | None = None) -> None:
        source = self.sources.get(metric)
        if metric not in self.series:
            follows = split_of(metric) in one_row.FOLLOWING and any(one.leads for one in self.sources.values())
            self.series[metric] = Series(is_whole=follows or bool(source and (source.is_a_mean or source.repeats)))
        series = self.series[metric]
        while source and source.repeats and series.is_repeated_by(point):
            if source.repeats == "first":
                return
            series.take_back()
        series.add(point, row)
        self.values_read += 1

    def _in_files(self, files: RunFiles) -> dict[str, Callable[[], list[Point]]]:
        """For each metric that has a file, a function that reads it from its start."""
        was_resumed, events = len(self.starts) > 1, result_files.EVENT_FILES

        @functools.cache
        def scalars() -> dict[tuple[Path, str], list[Point]]:
            return result_files.scalars_in(files.find(events) + files.find(f"{{out}}/{events}"))

        def points(metric: str, source: Source) -> list[Point]:
            if source.examples:
                return [_point_of_examples(files, metric, source.examples)]
            name = files.filled(str(source.tensorboard or source.wandb or source.key))
            if source.tensorboard:
                return result_files.points_of_tag(scalars(), metric, name, was_resumed)
            if source.wandb:
                if not files.folder.wandb_calls.exists():
                    raise RunError(f"{metric}: the script gave nothing to wandb.log")
                return result_files.points_in(files.folder.wandb_calls, metric, name, source)
            if not (paths := files.find(str(source.file))):
                raise RunError(f"{metric}: the run wrote no file {source.file}")
            source = source.model_copy(
                update={"where": {key: files.filled(cell) for key, cell in source.where.items()}}
            )
            found = {path: result_files.points_in(path, metric, name, source) for path in paths}
            return result_files.of_one_history(found, metric, was_resumed)

        in_files = {metric: source for metric, source in self.sources.items() if source.kind not in (None, "pattern")}
        return {metric: functools.partial(points, metric, source) for metric, source in in_files.items()}

    def keep_what_the_files_hold(self, files: RunFiles) -> None:
        """Before a later attempt starts, which may write them anew."""
        held: dict[str, list[Point]] = {}
        for metric, read in self._in_files(files).items() if len(self.starts) > 1 else ():
            held[_name_of(self.sources[metric])] = []
            with suppress(RunError, OSError):
                held[_name_of(self.sources[metric])] = [] if self.sources[metric].examples else read()
        if held:
            write_json(files.folder.points_before(len(self.starts)), held)

    def read_files(self, files: RunFiles, only: str | None = None) -> None:
        """With `only`, for one metric."""
        held = [read_json(files.folder.points_before(number)) or {} for number in range(2, len(self.starts) + 1)]
        for metric, read in self._in_files(files).items():
            if only not in (None, metric):
                continue
            source, name, starts = self.sources[metric], _name_of(self.sources[metric]), self.starts
            states = [[Point(*point)._replace(place=tuple(point[2])) for point in one.get(name, [])] for one in held]
            try:
                states.append(read())
            except RunError as error:
                # With earlier points, the last attempt may have had nothing left to do, and begun its file anew.
                if isinstance(error, result_files.TwoReadingsError) or not any(states):
                    raise
                states.append([])
            if not all(name in one for one in held):
                states = attempts.split_where_steps_go_back(states[-1])
                starts = [Start(0, 0, went_on=True)] * len(states)
            names = {path.name for path in files.find(source.file)} if source.file else set()
            are_logs = [bool(source.wandb or names.intersection(start.appended)) for start in starts]
            self.series.pop(metric, None)
            for point in attempts.of_a_file(states, [start.went_on for start in starts], are_logs):
                self._add(metric, point)

    def last_values(self) -> dict[str, float]:
        return {metric: series.last[1].value for metric, series in self.whole().items()}

    def row(self) -> tuple[dict[str, float], dict[str, Found]]:
        """Each metric's result, and where that came from."""
        whole, results, found = self.whole(), {}, {}
        curves = {metric: [point for _, point in series.with_extremes()] for metric, series in whole.items()}
        for metric, (point, how) in one_row.row_of(curves, self.sources).items():
            step = point.place[-1] if point.place else point.step
            results[metric], found[metric] = (
                point.value,
                Found(step, whole[metric].count, how, hide_in_text(point.line)),
            )
        return results, found

    def curve(self) -> tuple[list[dict[str, float]], list[dict[str, float]]]:
        """The values of each row, without test metrics, and their steps if the script gives any."""
        rows: dict[int, dict[str, Point]] = {}
        for metric, series in self.whole().items():
            for row, point in () if is_test(metric) else attempts.at_printed_steps(series.points()).items():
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
        mask = Masker(patterns, [value for metric, value in self.last_values().items() if is_sealed(metric)])
        return [mask(line[:2000])[:500] for line in self._tail][-TAIL_LINES:]


def _point_of_examples(files: RunFiles, metric: str, options: Examples) -> Point:
    try:
        table = files.examples(options, [metric])
        assert table is not None
        examples = ExampleTable(*table, {})
        return Point(examples.figure(metric), line=f"{len(examples.ids):,} rows of {Path(examples.source).name}")
    except InputError as error:
        raise RunError(f"{metric}: {error}") from None


def _name_of(source: Source) -> str:
    return digest(source.model_dump(exclude={"keep", "leads", "repeats"}))
