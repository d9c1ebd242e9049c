"""Rates of which only the number of examples is known."""

import math
from collections.abc import Sequence

from protosweep.errors import InputError, listing
from protosweep.spec.examples import Examples
from protosweep.statistics.cells import Cell
from protosweep.statistics.examples import PERCENT, Count
from protosweep.statistics.stats import rounding_of


def add_counts(cells: Sequence[Cell], examples: Examples) -> None:
    """Give each cell of a rate its count. Other metrics have no variance that follows from a count."""
    if examples.count is None:
        return
    blocks: dict[tuple[str, str], list[Cell]] = {}
    for cell in cells:
        if examples.measure_of(cell.metric) in ("accuracy", "error"):
            blocks.setdefault((cell.dataset, cell.metric), []).append(cell)
    for (dataset, metric), block in blocks.items():
        count = examples.count_on(dataset)
        values = [value for cell in block for value in cell.values.values() if math.isfinite(value)]
        if outside := [value for value in values if not 0 <= value <= PERCENT]:
            raise InputError(f"a number of examples is for a rate, and {metric} is {outside[0]:g}: give their scores")
        scale = _scale_of(values, count, is_error=examples.measure_of(metric) == "error")
        for cell in block:
            cell.count = Count(count, scale)


def refuse_a_count_without_a_rate(examples: Examples, metrics: Sequence[str]) -> None:
    if examples.count is None or not metrics or any(map(examples.measure_of, metrics)):
        return
    raise InputError(
        f"a number of examples is for an accuracy or an error rate, and {listing(dict.fromkeys(metrics))} is not known "
        f"as one. If it is, add 'metrics: {{{metrics[0]}: accuracy}}' under 'examples'. If not, give their scores"
    )


def _scale_of(values: Sequence[float], count: int, is_error: bool) -> float:
    """An error under 1 may be a share or a percentage. It gets the wider interval unless that cannot be so."""
    if any(value > 1 for value in values):
        return PERCENT
    step = PERCENT / count
    fits_percent = all(abs(value - round(value / step) * step) <= rounding_of(value) for value in values)
    return PERCENT if is_error and fits_percent else 1.0
