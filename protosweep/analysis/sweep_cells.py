"""A sweep's runs as the cells of a σ table."""

import functools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from protosweep.analysis.cells import Result, cells_of
from protosweep.analysis.counts import add_counts
from protosweep.analysis.method_facts import MethodFacts
from protosweep.analysis.sweep_runs import SweepRuns, with_undefined
from protosweep.spec import Examples
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule
from protosweep.statistics.examples import Spread
from protosweep.statistics.stopping import next_counts
from protosweep.store import Configuration, Run, RunFolder, SweepRecord
from protosweep.store.spreads import read_spreads, spreads_file
from protosweep.system.files import read_arrays

SHOWN_WITHOUT_CONFIRMATION = 10


def spreads_of_outputs(
    folder: RunFolder, params: Mapping[str, Any], method_facts: Sequence[MethodFacts]
) -> dict[str, Spread]:
    """From what a class's evaluation left for each test example."""
    found = read_arrays(folder.outputs("test"))
    outputs = found[0] if found else {}
    return {metric: spread for one in method_facts for metric, spread in one.examples(outputs, params).items()}


class SweepCells(SweepRuns):
    """A sweep's runs, with the rule by which they are tested and the spreads of their examples."""

    def __init__(self, sweep: SweepRecord, method_facts: Sequence[MethodFacts] = ()) -> None:
        super().__init__(sweep, method_facts)
        self._spreads: dict[tuple[str, str], dict[str, Spread]] = {}

    @property
    def rule(self) -> Rule:
        spec = self.sweep.spec
        if spec.tested is None or not self.final:
            return Rule(has_splits=not spec.splits)
        return Rule(self.sweep.manifest.sequential, spec.tested.margin, spec.search.repeats > 1, not spec.splits)

    @property
    def shown(self) -> list[Configuration]:
        """Until the test split is scored, the best of the search."""
        if self.final:
            return self.final if self.rule.sequential else self.complete(self.final)
        each = max(SHOWN_WITHOUT_CONFIRMATION // max(len(self.searches), 1), 1)
        ranked = [[one.configuration for one in search.scored] for search in self.searches]
        return [one for configurations in ranked for one in self.complete(configurations)[:each]]

    def costs(self) -> dict[str, dict[tuple[str, str], float]]:
        """For each further objective that the table does not test, its mean by data set and arm."""
        found: dict[str, dict[tuple[str, str], float]] = {}
        for cell in self.cells([metric for metric in self.sweep.objectives[1:] if metric not in self.metrics]):
            if cell.complete:
                found.setdefault(cell.metric, {})[cell.dataset, cell.method] = statistics.fmean(cell.values.values())
        return found

    @functools.cached_property
    def finished(self) -> bool:
        tested = self.sweep.spec.tested
        if not self.has_run_all or tested is None or not tested.is_auto:
            return self.has_run_all
        return not next_counts(self.cells(self.metrics), self.baseline or "", self.rule, tested.max_seeds)

    @property
    def baseline(self) -> str | None:
        return next((configuration.arm for configuration in self.final if configuration.baseline), None)

    def cells(self, metrics: list[str]) -> list[Cell]:
        results, by_name = [], {}
        for configuration in self.shown:
            name = configuration.dataset, configuration.arm
            by_name[name] = configuration
            done = {str(run.seed): run for run in self.runs(configuration) if run.state == "done"}
            for seed, run_id in configuration.runs.items() if done else ():
                run = done.get(seed)
                figures, spreads = (with_undefined(run), self.spreads(run)) if run else ({}, {})
                results.append(Result(*name, seed, figures, run_id, run_id, finished=bool(run), spreads=spreads))
        cells, spec = cells_of(results, metrics), self.sweep.spec
        for cell in cells:
            configuration = by_name[cell.dataset, cell.method]
            cell.ignores_seed, cell.is_tuned = self.ignores_seed(configuration), self.was_chosen(configuration)
            records = [run.record for run in self.runs(configuration) if run.record]
            cell.caveats = list(dict.fromkeys(mark for record in records for mark in record.marks))
        if self.final:
            add_counts(cells, spec.examples or Examples())
        if not self.rule.repeats:
            return cells
        seeds = [list(map(str, spec.fresh_seeds(repeat))) for repeat in spec.repeats]
        return [cell.by_repeat(seeds) for cell in cells]

    def was_chosen(self, configuration: Configuration) -> bool:
        """Whether a search picked it from several."""
        if not configuration.search and (configuration.phase != "confirm" or configuration.baseline):
            return False
        return sum(one.search == configuration.search for one in self.searched) > 1

    def spreads(self, run: Run) -> dict[str, Spread]:
        """By metric. The sweep has stored them, unless it is older than that. A search's examples stay sealed."""
        configuration, key = run.configuration, (run.configuration.key, run.id)
        if configuration.phase == "search" or run.state != "done" or configuration.examples.get("ignore"):
            return {}
        if key not in self._spreads:
            folder = self.sweep.store.run_folder(run.id)
            stored = read_spreads(spreads_file(folder, configuration.examples))
            self._spreads[key] = stored or spreads_of_outputs(folder, configuration.params, self.method_facts)
        return self._spreads[key]
