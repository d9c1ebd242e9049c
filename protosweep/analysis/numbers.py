"""Figures as text."""

import math
from collections.abc import Mapping
from typing import Any

from protosweep.statistics.stats import Summary

MAX_DECIMALS = 6


def number(value: float | None, like: float | None = None, signed: bool = False) -> str:
    """Two decimals, or as many as it takes to show two digits of `like`. Past six, scientific notation."""
    if value is None:
        return "–"
    scale = abs(like or value) or 1.0
    decimals = max(2, 1 - math.floor(math.log10(scale))) if math.isfinite(scale) else 0
    sign = "+" if signed else ""
    if decimals > MAX_DECIMALS and 0 < abs(value) < 1e-4:
        digits = max(math.floor(math.log10(abs(value))) + decimals, 1)
        return f"{value:{sign}.{min(digits, MAX_DECIMALS)}e}"
    return f"{value:{sign}.{min(decimals, MAX_DECIMALS)}f}"


def p_value(p: float | None) -> str:
    return "–" if p is None else "<0.0001" if p < 1e-4 else f"{p:.2g}"


def interval_text(interval: tuple[float, float] | None) -> str:
    if interval is None:
        return "–"
    return "[{}, {}]".format(*(number(end, interval[1] - interval[0]) for end in interval))


def settings_text(values: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )


def mean_and_sd(summary: Summary | None) -> str:
    if summary is None:
        return "incomplete"
    mean = number(summary.mean, summary.sd)
    return mean if summary.sd is None else f"{mean} ± {number(summary.sd)}"
