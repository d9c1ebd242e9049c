"""A sweep's runs, read once, and its σ table."""

import functools
import statistics
from collections import Counter
from typing import Any

import numpy as np

from protosweep.errors import listing
from protosweep.ledger import Entry, Ledger, Run, is_complete
from protosweep.progress import duration
from protosweep.reports import stats
from protosweep.reports.results_file import Result, cells_of
from protosweep.reports.sigma import Cell, SigmaTable, number, sigma_table
from protosweep.store import is_test_metric

SHOWN_WITHOUT_CONFIRMATION = 10


class SweepResults:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.metric: str = ledger.head["metric"]
        self.search_options: dict[str, Any] = ledger.spec.get("search", {})
        self.sign = -1 if self.search_options.get("mode") == "min" else 1
        self.searched, self.final = ledger.phase("search"), ledger.phase("confirm", "compare")
        self._runs = {entry.key: ledger.runs(entry) for entry in self.searched + self.final}
        self.all_runs = [run for runs in self._runs.values() for run in runs]

    def runs(self, entry: Entry) -> list[Run]:
        return self._runs[entry.key]

    def complete(self, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if is_complete(entry, self.runs(entry))]

    def values(self, entry: Entry, metric: str) -> list[float]:
        """Every seed's value, or nothing if one lacks it."""
        found = [run.metrics[metric] for run in self.runs(entry) if metric in run.metrics]
        return found if len(found) == len(entry.runs) else []

    def score(self, entry: Entry) -> float:
        return statistics.fmean(self.values(entry, self.metric))

    @functools.cached_property
    def ranked(self) -> list[Entry]:
        return sorted(self.complete(self.searched), key=lambda entry: -self.sign * self.score(entry))

    @functools.cached_property
    def waiting(self) -> int:
        """Runs that have not ended, not counting those of configurations that are not proposed yet."""
        return sum(len(entry.runs) - len(self.runs(entry)) for entry in self.searched + self.final)

    @functools.cached_property
    def finished(self) -> bool:
        spec = self.ledger.spec
        proposed = "compare" in spec or len(self.searched) >= self.ledger.head["trials"]
        confirmed = "confirm" not in spec or bool(self.final)
        return (
            proposed
            and confirmed
            and not self.waiting
            and all(run.state in ("done", "pruned") for run in self.all_runs)
        )

    @functools.cached_property
    def metrics(self) -> list[str]:
        if not self.final:
            return [self.metric]
        if named := self.ledger.spec.get("metrics"):
            return named
        reported = list(dict.fromkeys(name for entry in self.final for run in self.runs(entry) for name in run.metrics))
        headline = [name for short in self.ledger.head["headline"] if (name := f"test/{short}") in reported]
        validation = [name for name in reported if name.startswith("val/")]
        return headline or [name for name in reported if is_test_metric(name)] or validation or reported

    def cells(self, metrics: list[str]) -> list[Cell]:
        entries = self.complete(self.final) if self.final else self.ranked[:SHOWN_WITHOUT_CONFIRMATION]
        results = [
            Result(entry.dataset, entry.label, str(run.seed), run.metrics, run.id, run.id)
            for entry in entries
            for run in self.runs(entry)
        ]
        cells = cells_of(results, metrics)
        entry_of = {(entry.dataset, entry.label): entry for entry in entries}
        for cell in cells:
            if cell.metric == "test/accuracy":
                outputs = [self.ledger.outputs(run, "test") for run in self.runs(entry_of[cell.dataset, cell.method])]
                if all("predicted" in one for one in outputs):
                    cell.per_image = 100 * np.mean([one["predicted"] == one["truth"] for one in outputs], axis=0)
        return cells

    @functools.cached_property
    def table(self) -> SigmaTable:
        baseline = next((entry.label for entry in self.final if entry.baseline), None)
        twins = [self.metric, self.metric.replace("val/", "test/", 1)] if self.searched else []
        minimize = [*self.ledger.spec.get("minimize", []), *(twins if self.sign < 0 else [])]
        table = sigma_table(self.cells(self.metrics), baseline, minimize, twins)
        table.notes = [*self._marks(), *self._selection_notes(), *self._count_notes(), *self.dead_knobs()]
        if absent := [
            name for name in self.metrics if table.rows and all(row.cell.metric != name for row in table.rows)
        ]:
            table.notes.append(f"No run reported {listing(absent)}.")
        return table

    def _marks(self) -> list[str]:
        shown = self.final or self.searched
        marked: dict[str, dict[str, None]] = {}
        for entry in shown:
            for run in self.runs(entry):
                for mark in run.record.marks if run.record else ():
                    marked.setdefault(mark, {})[f"{entry.dataset} {entry.label}".strip()] = None
        everywhere = len(shown) if self.final else 0
        return [
            f"{mark[0].upper()}{mark[1:]}{f' ({listing(arms)})' if len(arms) < everywhere else ''}."
            for mark, arms in marked.items()
        ]

    def _selection_notes(self) -> list[str]:
        if not self.ranked or len(self.searched) < 2:
            return []
        best = self.ranked[0]
        if not self.final:
            return [
                f"These are the search's own validation scores, so the best ({best.label}) is flattered by "
                "selection. Add 'confirm' for a fair figure."
            ]
        notes = [f"The winner is {best.label}."]
        winner = next((entry for entry in self.complete(self.final) if not entry.baseline), None)
        if winner and winner.values != best.values:
            notes = [
                f"The confirmed winner has since been overtaken by {best.label}: run the sweep again to "
                "confirm that one."
            ]
        elif winner and (fresh := self.values(winner, self.metric)):
            scores = self.score(best), statistics.fmean(fresh)
            notes[0] += " Its {} was {} in the search, and {} on fresh seeds.".format(self.metric, *map(number, scores))
        if any(entry.baseline for entry in self.final):
            seconds = sum(run.record.seconds for entry in self.searched for run in self.runs(entry) if run.record)
            notes.append(
                f"Unequal budgets: the winner was tuned over {len(self.searched)} configurations "
                f"({duration(seconds)}), and the baseline was not tuned."
            )
        if earlier := sum(entry.superseded for entry in self.ledger.entries.values()):
            notes.append(f"The test split was also scored for {earlier} earlier winner(s) of this sweep.")
        return notes

    def _count_notes(self) -> list[str]:
        counts = Counter(run.state for run in self.all_runs)
        notes = [f"Runs: {counts['done']} done, {counts['failed']} failed, {counts['pruned']} pruned."]
        if incomplete := [entry.label for entry in self.final if entry not in self.complete(self.final)]:
            notes.append(f"Left out as incomplete: {listing(incomplete)}.")
        return notes + ([] if self.finished else ["The sweep is not finished."])

    def dead_knobs(self) -> list[str]:
        """Settings whose change alone never changed one bit of a result."""
        entries = self.complete(self.searched) or self.complete(self.final)
        found = []
        for key in dict.fromkeys(key for entry in entries for key in entry.values):
            groups: dict[str, list[Entry]] = {}
            for entry in entries:
                if key in entry.values:
                    rest = sorted((name, str(value)) for name, value in entry.values.items() if name != key)
                    groups.setdefault(repr([entry.dataset, entry.method, rest]), []).append(entry)
            compared = [group for group in groups.values() if len(group) > 1]
            if compared and all(len({self._outcome(entry) for entry in group}) == 1 for group in compared):
                found.append(f"'{key}' is a dead knob here: changing it left the results bit-identical.")
        return found

    def _outcome(self, entry: Entry) -> str:
        # What describes the prototypes can move while the model does not.
        def kept(name: str) -> bool:
            return "/prototypes/" not in name and name != "train/sal"

        return repr([sorted(item for item in run.metrics.items() if kept(item[0])) for run in self.runs(entry)])

    def luck(self) -> str | None:
        spreads = [stats.summarise(self.values(entry, self.metric)) for entry in self.ranked[:50]]
        if len(self.searched) < 2 or not spreads or spreads[0].sd is None:
            return None
        error = (statistics.fmean((one.sd or 0) ** 2 for one in spreads) / spreads[0].n) ** 0.5
        luck = stats.expected_luck(len(self.searched))
        return (
            f"If all {len(self.searched)} configurations were equal and independent, the best would still "
            f"look {luck:.2f} "
            f"standard errors too good: {number(luck * error)} here. That is why only fresh seeds are reported."
        )
