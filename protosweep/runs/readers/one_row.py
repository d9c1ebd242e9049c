"""From a run's curves to its result, which is one row: the step that `keep` chose, with every metric at that step."""

import math
import statistics
from collections.abc import Mapping
from typing import NamedTuple

from protosweep.errors import listing
from protosweep.runs.readers.result_files import Point, TwoReadingsError
from protosweep.spec.metric_names import is_sealed, split_of
from protosweep.spec.sources import MeanOfLast, Source

FOLLOWING = ("val", "test")  # the splits whose metrics are taken where a leading one is


class Kept(NamedTuple):
    """The `point` has the result as its value. `how` is for people."""

    point: Point
    how: str


def row_of(curves: Mapping[str, list[Point]], sources: Mapping[str, Source]) -> dict[str, Kept]:
    row = {}
    leaders = {metric: source for metric, source in sources.items() if source.leads and metric in curves}
    for metric, points in curves.items():
        source = sources.get(metric, Source())
        if source.keep is None and split_of(metric) in FOLLOWING and leaders and len(points) > 1:
            readings = [_following(metric, source, curves, leader, own) for leader, own in leaders.items()]
            if len({repr(one.point.value) for one in readings}) > 1:
                why = (
                    f"{listing(leaders)} are kept at different steps. Give 'keep' only to the one that chose the model"
                )
                raise TwoReadingsError(metric, why)
            row[metric] = readings[0]
        else:
            row[metric] = _kept(metric, points, source)
    return row


def _kept(metric: str, points: list[Point], source: Source) -> Kept:
    if source.is_a_mean:
        return _mean(points, source)
    if split_of(metric) != "train" and not source.repeats:
        _refuse_repeats(metric, points)
    finite = [point for point in points if math.isfinite(point.value)]
    if source.keep == "max" and finite:
        return Kept(max(finite, key=lambda point: point.value), "the highest")
    if source.keep == "min" and finite:
        return Kept(min(finite, key=lambda point: point.value), "the lowest")
    return Kept(points[-1], "the last")


def _folds(points: list[Point]) -> list[list[Point]]:
    """One begins with another W&B run, or where the steps start again."""
    folds = [points[:1]]
    for point in points[1:]:
        first, last = folds[-1][0], folds[-1][-1]
        if point.fold != last.fold or (() < point.place <= first.place and point.place < last.place):
            folds.append([])
        folds[-1].append(point)
    return folds


def _mean(points: list[Point], source: Source) -> Kept:
    folds = _folds(points)
    count = source.keep.mean_of_last if isinstance(source.keep, MeanOfLast) else 1 if len(folds) > 1 else len(points)
    means = [sum(point.value for point in fold[-count:]) / len(fold[-count:]) for fold in folds]
    how = f"the mean of the last {min(count, len(folds[-1]))}" + (f" in {len(folds)} folds" if len(folds) > 1 else "")
    mean = statistics.fmean(means) if all(map(math.isfinite, means)) else math.nan
    return Kept(points[-1]._replace(value=mean), how)


def _refuse_repeats(metric: str, points: list[Point]) -> None:
    """A value that was given before is no second reading of a step, as a checkpoint that is scored again gives it.

    A progress bar also begins each step with the value before. A row of a log does not.
    """
    remedies = "Add 'repeats: first' or 'repeats: last' to its entry, or for folds 'keep: mean'"
    ends = {point.fold: point for point in points}
    if len({repr(point.value) for point in ends.values()}) > 1:
        raise TwoReadingsError(metric, f"{len(ends)} W&B runs logged it{_both(metric, *ends.values())}. {remedies}")
    seen: set[str] = set()
    first_at: dict[tuple[float, ...], Point] = {}
    for point in points:
        digits = f"{point.value:.6g}"
        is_new, may_be_a_bar = digits not in seen, point.step is None and "{" not in point.line
        if point.place and (is_new or not may_be_a_bar):
            first_at.setdefault(point.place, point)
        if point.place and is_new and first_at[point.place] is not point:
            both = _both(metric, first_at[point.place], point)
            raise TwoReadingsError(metric, f"step {point.place[-1]:g} has different values{both}. {remedies}")
        seen.add(digits)


def _both(metric: str, *points: Point) -> str:
    return "" if is_sealed(metric) else f" ({listing(f'{point.value:.6g}' for point in points)})"


def _following(metric: str, source: Source, curves: Mapping[str, list[Point]], leader: str, leading: Source) -> Kept:
    points = curves[metric]
    if leading.is_a_mean:
        return _mean(points, leading)
    if not source.repeats:
        _refuse_repeats(metric, points)
    chosen = _kept(leader, curves[leader], leading).point
    found = _beside(chosen, curves[leader], points)
    if len({repr(point.value) for point in found}) == 1:
        return Kept(found[0], f"at the step of {leader}, one")
    step = f"step {chosen.place[-1]:g}" if chosen.place else "the point"
    raise TwoReadingsError(
        metric,
        f"it has {len(points)} points, and {'several fit' if found else 'none is at'} {step} where {leader} is kept. "
        "Log both at each step, or give it 'keep: last' if its last value is that of the kept checkpoint",
    )


def _beside(chosen: Point, leading: list[Point], points: list[Point]) -> list[Point]:
    """Each of `points` that may be the one for the `chosen` of the `leading` points."""
    place_in_curve = next(place for place, point in enumerate(leading) if point is chosen)
    by_order = [points[place_in_curve]] if len(points) == len(leading) else []
    if chosen.place and any(point.place for point in points):
        at_its_step = [point for point in points if point.place == chosen.place][-1:]
        afterwards = [] if points[-1].place else points[-1:]
        # Two sources may count their epochs from 0 and from 1, so the order must agree with the step.
        return at_its_step + by_order + afterwards if at_its_step else []
    if by_order:
        return by_order
    on_its_line = [point for point in points if point.line == chosen.line]
    afterwards = [] if points[-1].line in {point.line for point in leading} else points[-1:]
    return on_its_line + afterwards if on_its_line else []
