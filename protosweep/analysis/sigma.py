"""The σ table: every arm against its baseline, with a test and a verdict."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from protosweep.analysis.numbers import number, scale_of
from protosweep.analysis.verdicts import across_datasets, seeds_only, sentence
from protosweep.errors import counted, listing
from protosweep.spec.metric_names import Directions
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule, Test, correct
from protosweep.statistics.datasets import LEAST_FOR_A_TEST, Scales, Tally, have_one_scale, mean_cells, tallies
from protosweep.statistics.rows import Row, tested_rows

OVERALL = "overall"


class Advice(str):
    """A note for whoever runs the sweep. A paper's reader has no use for it, so it stays out of the LaTeX."""


@dataclass
class SigmaTable:
    """Every arm on every metric, in blocks by data set and metric, with the notes that belong under it.

    `tallies` are by metric and arm, where there is a block for the mean over data sets. The `headlines` are the
    metrics that are shown first, if not all. A sweep's table also has its `state`, the data sets and arms that are
    `lacking` a result (with the metrics, if only some), and the sentences on its `searches` for a paper.
    It `is_partial` while runs are left. `costs` are a search's further objectives, by data set and arm, and `limits`
    says in words what its choice was held to.
    """

    rows: list[Row]
    baseline: str | None
    notes: list[str] = field(default_factory=list)
    rule: Rule = field(default_factory=Rule)
    tallies: dict[tuple[str, str], Tally] = field(default_factory=dict)
    headlines: list[str] = field(default_factory=list)
    state: str = ""
    lacking: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    searches: list[str] = field(default_factory=list)
    is_partial: bool = False
    costs: dict[str, dict[tuple[str, str], float]] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(row.cell.metric for row in self.rows))

    def in_brief(self) -> "SigmaTable":
        """Only the headline metrics. Their tests keep the correction for the whole table."""
        shown = self.headlines or self.metrics
        return replace(self, rows=[row for row in self.rows if row.cell.metric in shown])

    def opening(self) -> str:
        """The state, and what has no result."""
        arms = dict.fromkeys([*(row.cell.method for row in self.rows), *(arm for _, arm in self.lacking)])
        lacking = []
        for dataset in dict.fromkeys(dataset for dataset, _ in self.lacking):
            own = {arm: metrics for (place, arm), metrics in self.lacking.items() if place == dataset}
            whose = listing(f"{arm} ({listing(metrics, 3)})" if metrics else arm for arm, metrics in own.items())
            if len(own) == len(arms) > 1 and not any(own.values()):
                whose = "any arm"
            lacking.append(f"{whose} on {dataset}" if dataset else whose)
        return f"{self.state} There is no result for {', nor for '.join(lacking)}.".strip() if lacking else self.state

    @property
    def unit(self) -> str:
        """What each value of a cell comes from."""
        return "repeat" if self.rule.repeats else "seed"

    @property
    def is_of_single_runs(self) -> bool:
        """Every arm ignores its seed, and ran once."""
        return bool(self.rows) and all(row.cell.ignores_seed and len(row.cell.values) == 1 for row in self.rows)

    def tally_of(self, row: Row) -> Tally | None:
        return self.tallies.get((row.cell.metric, row.cell.method)) if row.cell.parts and row.has_direction else None

    def is_about_settings(self, row: Row) -> bool:
        """One search supports a claim about what it chose, and not about what another search would choose."""
        has_a_tuned_arm = row.cell.is_tuned or (row.cell.dataset, row.cell.metric) in self._tuned_baselines
        return has_a_tuned_arm and not self.rule.repeats

    @functools.cached_property
    def _tuned_baselines(self) -> set[tuple[str, str]]:
        return {(row.cell.dataset, row.cell.metric) for row in self.rows if row.is_baseline and row.cell.is_tuned}

    def without_examples(self) -> list[Row]:
        """The rows whose tests count only the seeds."""
        return [row for row in self.rows if row.test and row.test.examples is None]

    def blocks(self) -> dict[tuple[str, str], list[Row]]:
        found: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            found.setdefault((row.cell.dataset, row.cell.metric), []).append(row)
        return found

    def test_name(self) -> str:
        if self.is_of_single_runs:
            return "a two-sided t test over the test examples"
        if self.rule.sequential:
            return "an anytime-valid paired t test, which holds however often seeds are added"
        paired = {row.test.difference.paired for row in self.rows if row.test}
        if len(paired) > 1:
            return "a two-sided t test, which is paired where the seeds are the same and Welch's elsewhere"
        return "a two-sided Welch's t test" if paired == {False} else "a two-sided paired t test"

    def seed_counts(self) -> str:
        counts = sorted({len(row.cell.values) for row in self.rows}) or [0]
        if self.is_of_single_runs:
            return "one run of each arm"
        if len(counts) > 1:
            return f"{counts[0]} to {counts[-1]} {self.unit}s"
        return counted(counts[0], self.unit) + (" of the search" if self.rule.repeats else "")

    def cost_texts(self, dataset: str) -> dict[str, dict[str, str]]:
        """By objective, and then by arm."""
        found = {}
        for metric, means in self.costs.items():
            own = {arm: mean for (place, arm), mean in means.items() if place == dataset}
            found[metric] = {arm: number(mean, scale_of(own.values())) for arm, mean in own.items()}
        return {metric: texts for metric, texts in found.items() if texts}

    def beside_the_verdict(self) -> list[str]:
        """What each arm costs, and the limits."""
        sentences = []
        for dataset in dict.fromkeys(row.cell.dataset for row in self.rows):
            for metric, texts in self.cost_texts(dataset).items():
                each = "; ".join(f"{text} for {arm}" for arm, text in texts.items())
                sentences.append(f"The mean of {metric}{f' on {dataset}' if dataset else ''} is {each}.")
        return sentences + self.limits

    def verdicts(self) -> list[str]:
        found = []
        for row in self.rows:
            if row.test:
                text = sentence(row, str(self.baseline), self.is_about_settings(row), self.rule)
                tally = self.tally_of(row)
                found.append(f"{text} {across_datasets(tally)}" if tally else text)
        return found

    def headline(self) -> str:
        """It speaks only of the comparisons that could be made."""
        has_tests = any(row.test for row in self.rows)
        if self.is_partial and not has_tests:
            return "There is no verdict yet."
        if self.is_partial and {row.outcome for row in self.rows if row.test} == {"not distinguishable"}:
            return f"No difference from {self.baseline} has been shown so far, and runs are left that may show one."
        scope = "So far: " if self.is_partial else "Where there are results: " if self.lacking and has_tests else ""
        verdict = self._verdict()
        return scope + verdict[0].lower() + verdict[1:] if scope else verdict

    def _verdict(self) -> str:
        tested = [row for row in self.rows if row.test]
        kinds = Counter(_kind_of_verdict(row, row.test) for row in tested if row.test)
        if not kinds:
            return "Nothing is compared here, so there is no verdict."
        if self.is_of_single_runs and len(self.without_examples()) == len(tested):
            return "No difference could be tested: with one run of each arm, that takes their examples."
        if set(kinds) == {"untested"}:
            return "No difference could be tested: that takes at least two seeds an arm."
        if set(kinds) == {"withheld"}:
            return "There is no verdict until it is said which way each metric is better."
        if set(kinds) == {"not distinguishable"}:
            return f"Nothing here can be told from {self.baseline}: every difference is within the noise."
        narrow = len(self.without_examples())
        scope = ", with these settings" if any(map(self.is_about_settings, tested)) else ""
        if narrow == len(tested):
            scope = f"{',' if len(kinds) > 1 else ''} {seeds_only(self.rule)}{scope}"
        elif narrow:
            scope += f". For {narrow} of them, that is {seeds_only(self.rule)}"
        if set(kinds) == {"equivalent"}:
            return f"Every arm is equivalent to {self.baseline}{scope}: no difference is as large as the margin."
        if len(kinds) == 1:
            which = "the result" if kinds.total() == 1 else "every result"
            return f"Against {self.baseline}, {which} is {next(iter(kinds))}{scope}."
        counts = ", ".join(f"{count} {kind}" for kind, count in kinds.most_common())
        return f"Of {kinds.total()} comparisons with {self.baseline}: {counts}{scope}."


def _kind_of_verdict(row: Row, test: Test) -> str:
    if test.is_withheld:
        return "withheld"
    if test.is_exact_gap and not test.is_of_single_runs:
        return "untested, with the same gap on every seed"
    if test.difference.exact and test.p is None and not test.difference.delta:
        return "equal"
    return test.outcome(row.sign)


def sigma_table(
    cells: Sequence[Cell],
    baseline: str | None,
    directions: Directions | None = None,
    rule: Rule | None = None,
    overall: bool = False,
    datasets: Sequence[str] = (),
    arms: Sequence[str] = (),
    scales: Scales | None = None,
) -> SigmaTable:
    """With `overall`, several data sets get a block for their mean, whose tests are a family of their own.

    `datasets` and `arms` are those that were planned, as one may have no cell. `scales` are for the first metric.
    """
    directions, rule, scales = directions or Directions(), rule or Rule(), scales or {}
    table = SigmaTable(tested_rows(cells, baseline, directions, rule), baseline, rule=rule)
    planned = [(dataset, arm) for dataset in datasets or [""] for arm in arms]
    table.lacking = _lacking(table.rows, planned)
    datasets = list(dict.fromkeys([*datasets, *(cell.dataset for cell in cells)])) if overall else []
    if len(datasets) > 1 and (scales or rule.has_splits):  # the returns of two tasks have no common unit
        _add_the_mean(table, datasets, directions, scales)
    for row in table.rows:
        if row.test and not row.has_direction:
            row.test.is_withheld = True
    for rows in table.blocks().values():
        usable = [row for row in rows if row.summary]
        # Bold says who cannot be told from the best, which takes a test.
        is_untested = any(row.outcome == "untested" and row.test and row.test.difference.delta for row in rows)
        if (
            len(usable) > 1
            and baseline is not None
            and not is_untested
            and all(row.outcome != "withheld" for row in rows)
        ):
            _mark_the_best(usable, rule)
    table.notes = [*_notes(table), *_notes_on_the_mean(table, datasets, scales)]
    if broken := [cell.method for cell in cells if rule.sequential and not cell.complete and cell.unbroken().complete]:
        table.notes.append(
            f"For {listing(dict.fromkeys(broken))}, only the seeds before the first without a result count."
        )
    return table


def _lacking(rows: list[Row], planned: list[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
    by_arm: dict[tuple[str, str], list[Row]] = {name: [] for name in planned}
    for row in rows:
        by_arm.setdefault((row.cell.dataset, row.cell.method), []).append(row)
    found: dict[tuple[str, str], list[str]] = {}
    for name, own in by_arm.items():
        broken = [row.cell.metric for row in own if row.summary is None]
        if len(broken) == len(own):
            found[name] = []
        elif broken:
            found[name] = broken
    return found


def how_to_count_examples(table: SigmaTable, how: str) -> list[Advice]:
    """One line, where a verdict could have counted examples and was not given them."""
    rows = [row for row in table.without_examples() if not row.cell.parts and table.rule.has_splits]
    changing = {(row.cell.dataset, row.cell.metric) for row in table.rows if row.cell.changes_its_examples}
    metrics = dict.fromkeys(row.cell.metric for row in rows if (row.cell.dataset, row.cell.metric) not in changing)
    return [Advice(f"To count the noise of the test examples in {listing(metrics)} too, {how}.")] if metrics else []


def _add_the_mean(table: SigmaTable, datasets: list[str], directions: Directions, scales: Scales) -> None:
    name = f"{OVERALL} mean" if OVERALL in datasets else OVERALL
    rows = [row for row in table.rows if not scales or row.cell.metric == table.rows[0].cell.metric]
    rule = replace(table.rule, margin=None) if scales else table.rule  # a margin is in the metric's own unit
    means = tested_rows(mean_cells(rows, datasets, name, scales), table.baseline, directions, rule)
    uneven = [row.cell.metric for row in means if row.is_baseline and not scales and not have_one_scale(row.cell.parts)]
    for row in means:
        if row.test:
            row.test.is_withheld = row.cell.metric in uneven
    table.tallies = tallies(table.rows, means, scales)
    table.rows += means


def _notes_on_the_mean(table: SigmaTable, datasets: list[str], scales: Scales) -> Iterator[str]:
    if len(datasets) < 2 or not table.rows:
        return
    if not scales and not table.rule.has_splits:
        yield Advice("For a mean over the data sets, give each its 0 and 1 under compare.scales.")
        return
    if means := [row for row in table.rows if row.cell.parts]:
        whose = "the" if table.is_of_single_runs else f"each {table.unit}'s"
        too_few = f" No claim about others can be tested with fewer than {LEAST_FOR_A_TEST}."
        yield (
            f"'{means[0].cell.dataset}' is {whose} mean over these {len(datasets)} data sets, and its "
            f"interval says nothing of other data sets.{too_few if len(datasets) < LEAST_FOR_A_TEST else ''}"
        )
        if scales:
            ends = listing((f"{low:g} to {high:g} on {name}" for name, (low, high) in scales.items()), 60)
            yield f"For that mean, {means[0].cell.metric} is scaled to run from 0 to 1: {ends}."
    results = {(row.cell.method, row.cell.dataset) for row in table.rows if row.summary}
    arms = dict.fromkeys(row.cell.method for row in table.rows)
    if lacking := [f"{arm} on {dataset}" for dataset in datasets for arm in arms if (arm, dataset) not in results]:
        yield f"An overall figure needs a result on every data set, and there is none for {listing(lacking)}."


def _notes(table: SigmaTable) -> Iterator[str]:
    if incomplete := [f"{row.cell.method} ({row.cell.metric})" for row in table.rows if row.summary is None]:
        yield f"A seed has no finite value, and the others are not averaged, for {listing(incomplete)}."
    if changing := [row.cell.method for row in table.rows if row.cell.changes_its_examples]:
        arms = listing(dict.fromkeys(changing))
        yield f"The test examples change with the seed, so only the noise between seeds is counted, for {arms}."
    if rates := {row.cell.metric: row.cell.count for row in table.rows if row.cell.count and not row.cell.spreads}:
        read = listing(f"{metric} (from 0 to {count.scale:g})" for metric, count in rates.items())
        yield f"Only the number of examples is known for {read}, which overstates their noise if the arms err alike."
    if table.rule.repeats:
        yield "Each value is a whole search, with its own seeds. The training and validation data stay fixed."
    once = [row.cell.method for row in table.rows if row.cell.ignores_seed and len(row.cell.values) == 1]
    if table.is_of_single_runs:
        return
    if once:
        yield f"One run stands for every seed of {listing(dict.fromkeys(once))}, whose result does not depend on it."
    if table.rule.sequential:
        yield "The test holds however often seeds are added. Each arm meets the baseline on the seeds that it has."
        return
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


def _mark_the_best(rows: list[Row], rule: Rule) -> None:
    best = max(rows, key=lambda row: row.sign * row.summary.mean if row.summary else -math.inf)
    # Bold never contradicts a verdict: a pair that the table tests keeps that test, and its loser is never bold.
    known = {id(row): row.test if best.is_baseline else best.test if row.is_baseline else None for row in rows}
    fresh = {id(row): Test.of(row.cell, best.cell, rule) for row in rows if row is not best and known[id(row)] is None}
    correct(list(fresh.values()))
    for row in rows:
        test = known[id(row)] or fresh.get(id(row))
        is_beaten = any(one.outcome == "better" for one in rows) if row.is_baseline else row.outcome == "worse"
        row.bold = not is_beaten and (row is best or test is None or not test.is_significant)
