"""Figures as text."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from protosweep.statistics.stats import ROUNDING, Estimate, Summary

MAX_DECIMALS = 6


def number(value: float | None, like: float | None = None, signed: bool = False) -> str:
    """Two decimals, or as many as it takes to show two digits of `like`. Past six, scientific notation."""
    if value is None:
        return "–"
    scale = abs(like or value) or 1.0
    decimals = max(2, 1 - math.floor(math.log10(scale))) if math.isfinite(scale) else 0
    sign = "+" if signed else ""
    if math.isfinite(value) and (scale >= 100 or (abs(value) >= 1000 and value == round(value))):
        return f"{value:{sign},.0f}"
    if decimals > MAX_DECIMALS and 0 < abs(value) < 1e-4:
        digits = max(math.floor(math.log10(abs(value))) + decimals, 1)
        return f"{value:{sign}.{min(digits, MAX_DECIMALS)}e}"
    return f"{value:{sign}.{min(decimals, MAX_DECIMALS)}f}"


def p_value(p: float | None) -> str:
    return "–" if p is None else "<0.0001" if p < 1e-4 else f"{p:.2g}"


def interval_text(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "–"
    # An end near 0 keeps its first digit, which shows on what side it lies.
    like = min(filter(None, [interval[1] - interval[0], *(10 * abs(end) for end in interval)]), default=0)
    return "[{}, {}]".format(*(number(end, like) for end in interval))


def scale_of(values: Iterable[float]) -> float:
    """The `like` with which figures whose noise is not known show four digits, or more until they read differently."""
    ordered = sorted(set(values))
    gaps = [10 * (high - low) for low, high in itertools.pairwise(ordered) if high - low > ROUNDING * abs(high)]
    return min([max(map(abs, ordered), default=0) / 100, *gaps])


def estimate_texts(estimates: Sequence[Estimate]) -> list[str]:
    """Each with its interval, and all with the same decimals."""
    like = min(filter(None, [one.half for one in estimates]), default=0) or scale_of(one.value for one in estimates)
    texts = []
    for one in estimates:
        interval = " [{}, {}]".format(*(number(end, like) for end in one.interval)) if one.half and one.interval else ""
        texts.append(number(one.value, like) + interval)
    return texts


def settings_text(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )


def mean_and_sd(summary: Summary | None, beside: Iterable[Summary | None] = ()) -> str:
    """It is told apart from those `beside` it."""
    if summary is None:
        return "incomplete"
    mean = number(summary.mean, summary.sd or scale_of(one.mean for one in [summary, *beside] if one))
    return mean if summary.sd is None else f"{mean} ± {number(summary.sd)}"
