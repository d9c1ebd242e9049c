"""The σ table: every arm against its baseline, with a test and a verdict."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from protosweep.reports import stats

LOWER_IS_BETTER = re.compile(
    r"(^|[/_ -])(loss|error|err|ece|fpr\d*|mse|rmse|mae|perplexity|regret|seconds|latency)$", re.IGNORECASE
)
Outcome = Literal["better", "worse", "not distinguishable", "untested"]


@dataclass
class Cell:
    """One arm on one metric. NaN marks a seed that failed. `per_image` is the mean score of each test image."""

    dataset: str
    metric: str
    method: str
    values: dict[str, float]
    run_ids: list[str] = field(default_factory=list)
    per_image: np.ndarray | None = None

    @property
    def complete(self) -> bool:
        return all(math.isfinite(value) for value in self.values.values())


@dataclass
class Test:
    """Two cells compared. Where images are resampled too, a difference must survive both tests."""

    difference: stats.Difference
    image_interval: stats.Interval | None = None
    image_p: float | None = None
    p_holm: float | None = None

    @classmethod
    def of(cls, arm: Cell, baseline: Cell) -> "Test":
        test = cls(stats.difference(arm.values, baseline.values))
        if (
            arm.per_image is not None
            and baseline.per_image is not None
            and len(arm.per_image) == len(baseline.per_image)
        ):
            test.image_interval, test.image_p = stats.paired_bootstrap(arm.per_image, baseline.per_image)
        return test

    @property
    def p(self) -> float | None:
        return max((p for p in (self.difference.p, self.image_p) if p is not None), default=None)

    def outcome(self, sign: int) -> Outcome:
        if self.p_holm is None:
            return "untested"
        if self.p_holm >= stats.LEVEL:
            return "not distinguishable"
        return "better" if sign * self.difference.delta > 0 else "worse"


def correct(tests: Sequence[Test]) -> None:
    """Holm's correction over one family of tests."""
    adjusted = stats.holm({index: test.p for index, test in enumerate(tests) if test.p is not None})
    for index, test in enumerate(tests):
        test.p_holm = adjusted.get(index)


@dataclass
class Row:
    cell: Cell
    sign: int
    summary: stats.Summary | None
    is_baseline: bool = False
    test: Test | None = None
    bold: bool = False

    @property
    def outcome(self) -> Outcome | None:
        return self.test.outcome(self.sign) if self.test else None


@dataclass
class SigmaTable:
    rows: list[Row]
    baseline: str | None
    notes: list[str] = field(default_factory=list)

    def blocks(self) -> dict[tuple[str, str], list[Row]]:
        found: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            found.setdefault((row.cell.dataset, row.cell.metric), []).append(row)
        return found

    def verdicts(self) -> list[str]:
        return [_sentence(row, row.test, str(self.baseline)) for row in self.rows if row.test]

    def headline(self) -> str:
        outcomes = [row.outcome for row in self.rows if row.test]
        better, worse = outcomes.count("better"), outcomes.count("worse")
        if not outcomes:
            return "Nothing is compared here, so there is no verdict."
        if set(outcomes) == {"untested"}:
            return (
                "No difference could be tested: that takes at least two seeds an arm, and some variation between them."
            )
        if not better and not worse:
            return f"Nothing here can be told from {self.baseline}: every difference is within the noise."
        rest = len(outcomes) - better - worse
        return (
            f"Of {len(outcomes)} comparisons with {self.baseline}: {better} better, {worse} worse, {rest} not "
            "distinguishable."
        )


def sigma_table(
    cells: Sequence[Cell], baseline: str | None, minimize: Collection[str] = (), maximize: Collection[str] = ()
) -> SigmaTable:
    table = SigmaTable([], baseline)
    for cell in cells:
        lower = cell.metric in minimize or (cell.metric not in maximize and LOWER_IS_BETTER.search(cell.metric))
        summary = stats.summarise(list(cell.values.values())) if cell.complete else None
        table.rows.append(Row(cell, -1 if lower else 1, summary, cell.method == baseline))
    table.rows = [row for rows in table.blocks().values() for row in rows]
    usable = [[row for row in rows if row.summary] for rows in table.blocks().values()]
    for rows in usable:
        reference = next((row for row in rows if row.is_baseline), None)
        for row in rows:
            row.test = Test.of(row.cell, reference.cell) if reference and row is not reference else None
    correct([row.test for row in table.rows if row.test])
    for rows in usable:
        if len(rows) > 1 and baseline is not None:
            _mark_the_best(rows)
    return table


def _mark_the_best(rows: list[Row]) -> None:
    best = max(rows, key=lambda row: row.sign * row.summary.mean if row.summary else -math.inf)
    # A pair that the table already tests keeps that test, so that bold never contradicts a verdict.
    known = {id(row): row.test if best.is_baseline else best.test if row.is_baseline else None for row in rows}
    fresh = {id(row): Test.of(row.cell, best.cell) for row in rows if row is not best and known[id(row)] is None}
    correct(list(fresh.values()))
    for row in rows:
        test = known[id(row)] or fresh.get(id(row))
        row.bold = row is best or test is None or test.outcome(1) not in ("better", "worse")


def number(value: float | None, like: float | None = None, signed: bool = False) -> str:
    """Two decimals, or as many as it takes to show two digits of `like`."""
    if value is None:
        return "–"
    scale = abs(like or value) or 1.0
    decimals = min(max(2, 1 - math.floor(math.log10(scale))), 6) if math.isfinite(scale) else 0
    return f"{value:{'+' if signed else ''}.{decimals}f}"


def p_value(p: float | None) -> str:
    return "–" if p is None else "<0.0001" if p < 1e-4 else f"{p:.2g}"


def _sentence(row: Row, test: Test, baseline: str) -> str:
    cell, difference = row.cell, test.difference
    where = f"{cell.metric}{f' of {cell.dataset}' if cell.dataset else ''}"
    figures = number(difference.delta, signed=True)
    if test.p_holm is None:
        why = "an arm has one seed" if len(cell.values) == 1 or not difference.paired else "the seeds do not vary"
        return f"{cell.method} differs from {baseline} by {figures} on {where}, which cannot be tested: {why}."
    figures += f", corrected p {'= ' * (test.p_holm >= 1e-4)}{p_value(test.p_holm)}"
    if row.outcome != "not distinguishable":
        return f"{cell.method} is {row.outcome} than {baseline} on {where} ({figures})."
    if test.p is not None and test.p < stats.LEVEL and (difference.seeds_needed or 0) <= len(cell.values):
        need = "it passes alone, but not the correction for this many comparisons"
    elif test.image_p is not None and test.image_p == test.p:
        need = "it is within the noise of this many test images, which more seeds cannot shrink"
    elif difference.seeds_needed is None:
        need = f"no number of seeds up to {stats.MOST_SEEDS:,} would show a difference this small"
    else:
        need = f"one test of a difference this size needs about {difference.seeds_needed} seeds for 80% power"
    return f"{cell.method} is not distinguishable from {baseline} on {where} ({figures}); {need}."
