"""The σ table: every arm against its baseline, with a test and a verdict."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from protosweep.errors import listing
from protosweep.reports import stats
from protosweep.spec.metric_names import Directions

MAX_DECIMALS = 6
Outcome = Literal["better", "worse", "not distinguishable", "untested"]


@dataclass
class Cell:
    """One arm on one metric. NaN marks a seed that failed. `per_image` is the mean score of each test image.

    `ignores_seed` is for a method that gives the same result with any seed, so that one run tells all.
    """

    dataset: str
    metric: str
    method: str
    values: dict[str, float]
    run_ids: list[str] = field(default_factory=list)
    per_image: np.ndarray | None = None
    ignores_seed: bool = False

    @property
    def shows_seed_noise(self) -> bool:
        return len(self.values) > 1 or self.ignores_seed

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
            and arm.shows_seed_noise
            and baseline.shows_seed_noise
        ):
            test.image_interval, test.image_p = stats.paired_bootstrap(arm.per_image, baseline.per_image)
        return test

    @property
    def p(self) -> float | None:
        return max((p for p in (self.difference.p, self.image_p) if p is not None), default=None)

    @property
    def is_exact_gap(self) -> bool:
        """Every seed shows the same difference, and no test of images speaks to it."""
        return self.difference.exact and self.difference.delta != 0 and self.p is None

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
    """A cell with its summary, its test against the baseline, and the `sign` that makes higher better."""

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
    """Every arm on every metric, in blocks by data set and metric, with the notes that belong under it."""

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
        kinds = Counter(_kind_of_verdict(row, row.test) for row in self.rows if row.test)
        if not kinds:
            return "Nothing is compared here, so there is no verdict."
        if set(kinds) == {"untested"}:
            return "No difference could be tested: that takes at least two seeds an arm."
        if set(kinds) == {"not distinguishable"}:
            return f"Nothing here can be told from {self.baseline}: every difference is within the noise."
        shown = dict.fromkeys(["better", "worse", "not distinguishable", *kinds])
        counts = ", ".join(f"{kinds[kind]} {kind}" for kind in shown)
        return f"Of {kinds.total()} comparisons with {self.baseline}: {counts}."


def _kind_of_verdict(row: Row, test: Test) -> str:
    if test.is_exact_gap:
        return "with an exact difference on every seed"
    if test.difference.exact and test.p is None:
        return "equal"
    return test.outcome(row.sign)


def sigma_table(cells: Sequence[Cell], baseline: str | None, directions: Directions | None = None) -> SigmaTable:
    table, directions = SigmaTable([], baseline), directions or Directions()
    for cell in cells:
        summary = stats.summarise(list(cell.values.values())) if cell.complete else None
        table.rows.append(Row(cell, directions.sign(cell.metric), summary, cell.method == baseline))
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
    table.notes = list(_notes(table, directions))
    return table


def _notes(table: SigmaTable, directions: Directions) -> Iterator[str]:
    metrics = dict.fromkeys(row.cell.metric for row in table.rows)
    if assumed := [metric for metric in metrics if directions.known(metric) is None]:
        yield f"Higher is assumed to be better for {listing(assumed)}. If lower is, name it under minimize."
    if incomplete := [f"{row.cell.method} ({row.cell.metric})" for row in table.rows if row.summary is None]:
        yield f"A seed has no finite value, and the others are not averaged, for {listing(incomplete)}."
    overlapping = []
    for rows in table.blocks().values():
        seeds = {seed for row in rows if row.is_baseline for seed in row.cell.values}
        for row in rows:
            if row.test and not row.test.difference.paired and row.cell.values.keys() & seeds:
                overlapping.append(row.cell.method)
    if overlapping:
        yield (
            f"Only some seeds are shared with {table.baseline}, so the test is Welch's and ignores the pairing, "
            f"for {listing(dict.fromkeys(overlapping))}."
        )


def _mark_the_best(rows: list[Row]) -> None:
    best = max(rows, key=lambda row: row.sign * row.summary.mean if row.summary else -math.inf)
    # A pair that the table already tests keeps that test, so that bold never contradicts a verdict.
    known = {id(row): row.test if best.is_baseline else best.test if row.is_baseline else None for row in rows}
    fresh = {id(row): Test.of(row.cell, best.cell) for row in rows if row is not best and known[id(row)] is None}
    correct(list(fresh.values()))
    for row in rows:
        test = known[id(row)] or fresh.get(id(row))
        told_apart = test is not None and (test.is_exact_gap or test.outcome(1) in ("better", "worse"))
        row.bold = row is best or not told_apart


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


def _sentence(row: Row, test: Test, baseline: str) -> str:
    cell, difference = row.cell, test.difference
    where = f"{cell.metric}{f' of {cell.dataset}' if cell.dataset else ''}"
    figures = number(difference.delta, signed=True)
    if test.is_exact_gap:
        return (
            f"{cell.method} differs from {baseline} by exactly {figures} on {where}, on every seed: "
            "with no noise in it, the difference cannot be tested."
        )
    if difference.exact and difference.delta == 0 and test.image_p in (None, 1):
        return f"{cell.method} is equal to {baseline} on {where}, on every seed."
    if test.p_holm is None:
        return (
            f"{cell.method} differs from {baseline} by {figures} on {where}, "
            "which cannot be tested: an arm has one seed."
        )
    relation = "= " if test.p_holm >= 1e-4 else ""
    figures += f", corrected p {relation}{p_value(test.p_holm)}"
    if row.outcome != "not distinguishable":
        return f"{cell.method} is {row.outcome} than {baseline} on {where} ({figures})."
    if test.p is not None and test.p < stats.LEVEL and (difference.seeds_needed or 0) <= len(cell.values):
        need = "it passes alone, but not the correction for this many comparisons"
    elif test.image_p is not None and test.image_p == test.p:
        need = "it is within the noise of this many test images, which more seeds cannot shrink"
    elif difference.seeds_needed is None:
        need = f"no number of seeds up to {stats.MAX_SEEDS:,} would show a difference this small"
    else:
        need = f"one test of a difference this size needs about {difference.seeds_needed} seeds for 80% power"
    return f"{cell.method} is not distinguishable from {baseline} on {where} ({figures}); {need}."
