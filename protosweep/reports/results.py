"""A sweep's runs, read once, and its σ table."""

import functools
import math
import statistics
from collections import Counter
from collections.abc import Sequence

import numpy as np

from protosweep.errors import listing
from protosweep.reports import stats
from protosweep.reports.cells import Result, cells_of
from protosweep.reports.reporting import Reporting
from protosweep.reports.sigma import Cell, SigmaTable, number, sigma_table
from protosweep.spec.metric_names import LOWER, Directions, is_sealed, split_of
from protosweep.store.sweep_record import Configuration, Run, SweepRecord, is_complete
from protosweep.system.progress import duration

SHOWN_WITHOUT_CONFIRMATION = 10


class SweepResults:
    """`searched` are the search's configurations, and `final` those that were scored on the test split."""

    def __init__(self, sweep: SweepRecord, reportings: Sequence[Reporting] = ()) -> None:
        self.sweep, self.reportings = sweep, reportings
        self.metric, self.sign = sweep.manifest.objective.metric, sweep.manifest.objective.sign
        self.searched, self.final = sweep.phase("search"), sweep.phase("confirm", "compare")
        self._runs = {one.key: sweep.runs(one) for one in self.searched + self.final}
        self.all_runs = [run for runs in self._runs.values() for run in runs]

    @functools.cached_property
    def directions(self) -> Directions:
        signs = {name: sign for reporting in self.reportings for name, sign in reporting.signs.items()}
        signs |= dict.fromkeys(self.sweep.spec.minimize, LOWER)
        if self.sweep.spec.search.mode:
            signs[self.metric] = self.sign
        return Directions(signs)

    def runs(self, configuration: Configuration) -> list[Run]:
        return self._runs[configuration.key]

    def complete(self, configurations: list[Configuration]) -> list[Configuration]:
        return [
            configuration for configuration in configurations if is_complete(configuration, self.runs(configuration))
        ]

    def values(self, configuration: Configuration, metric: str) -> list[float]:
        """Every seed's value, or nothing if one lacks it."""
        found = [run.metrics[metric] for run in self.runs(configuration) if metric in run.metrics]
        return found if len(found) == len(configuration.runs) else []

    def score(self, configuration: Configuration) -> float:
        return statistics.fmean(self.values(configuration, self.metric))

    @functools.cached_property
    def ranked(self) -> list[Configuration]:
        return sorted(self.complete(self.searched), key=lambda configuration: -self.sign * self.score(configuration))

    @functools.cached_property
    def waiting(self) -> int:
        """Runs that have not ended, not counting those of configurations that are not proposed yet."""
        return sum(
            len(configuration.runs) - len(self.runs(configuration)) for configuration in self.searched + self.final
        )

    @functools.cached_property
    def finished(self) -> bool:
        spec = self.sweep.spec
        proposed = spec.compare is not None or len(self.searched) >= self.sweep.manifest.trials
        confirmed = spec.confirm is None or bool(self.final)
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
        if self.sweep.spec.metrics:
            return self.sweep.spec.metrics
        runs = [run for configuration in self.final for run in self.runs(configuration)]
        reported = list(dict.fromkeys(name for run in runs for name in _with_undefined(run)))
        headline = [name for short in self.sweep.manifest.headline if (name := f"test/{short}") in reported]
        validation = [name for name in reported if split_of(name) == "val"]
        return headline or [name for name in reported if is_sealed(name)] or validation or reported

    def cells(self, metrics: list[str]) -> list[Cell]:
        shown = self.complete(self.final) if self.final else self.ranked[:SHOWN_WITHOUT_CONFIRMATION]
        results = [
            Result(configuration.dataset, configuration.label, str(run.seed), _with_undefined(run), run.id, run.id)
            for configuration in shown
            for run in self.runs(configuration)
        ]
        cells = cells_of(results, metrics)
        by_name = {(configuration.dataset, configuration.label): configuration for configuration in shown}
        for cell in cells:
            configuration = by_name[cell.dataset, cell.method]
            cell.per_image = self._per_image(configuration, cell.metric)
            cell.ignores_seed = any(reporting.ignores_seed(configuration) for reporting in self.reportings)
        return cells

    def _per_image(self, configuration: Configuration, metric: str) -> np.ndarray | None:
        for reporting in self.reportings:
            if metric in reporting.per_image:
                outputs = [self.sweep.outputs(run, "test") for run in self.runs(configuration)]
                scores = [found for found in map(reporting.per_image[metric], outputs) if found is not None]
                if len(scores) == len(outputs):
                    return np.mean(scores, axis=0)
        return None

    @functools.cached_property
    def table(self) -> SigmaTable:
        baseline = next((configuration.label for configuration in self.final if configuration.baseline), None)
        table = sigma_table(self.cells(self.metrics), baseline, self.directions)
        own_notes = [*self._caveats(), *self._direction_notes(), *self._selection_notes(), *self._count_notes()]
        table.notes = [*own_notes, *self.dead_knobs(), *self._ignored_seeds(), *table.notes]
        absent = [name for name in self.metrics if all(row.cell.metric != name for row in table.rows)]
        if absent and table.rows:
            table.notes.append(f"No run reported {listing(absent)}.")
        return table

    def _direction_notes(self) -> list[str]:
        if not self.searched or self.directions.sign(self.metric) == self.sign:
            return []
        return [
            f"The search kept the direction that it was started with ({self.sweep.manifest.objective.mode}), and "
            f"{self.metric} is better the other way. So its winner is the worst: run the sweep with --restart."
        ]

    def _caveats(self) -> list[str]:
        shown = self.final or self.searched
        marked: dict[str, dict[str, None]] = {}
        for configuration in shown:
            for run in self.runs(configuration):
                for mark in run.record.marks if run.record else ():
                    marked.setdefault(mark, {})[f"{configuration.dataset} {configuration.label}".strip()] = None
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
        winner = next(
            (configuration for configuration in self.complete(self.final) if not configuration.baseline), None
        )
        if winner and winner.values != best.values:
            notes = [
                f"The confirmed winner has since been overtaken by {best.label}: run the sweep again to "
                "confirm that one."
            ]
        elif winner and (fresh := self.values(winner, self.metric)):
            scores = self.score(best), statistics.fmean(fresh)
            notes[0] += " Its {} was {} in the search, and {} on fresh seeds.".format(self.metric, *map(number, scores))
        if any(configuration.baseline for configuration in self.final):
            seconds = sum(
                run.record.seconds for configuration in self.searched for run in self.runs(configuration) if run.record
            )
            notes.append(
                f"Unequal budgets: the winner was tuned over {len(self.searched)} configurations "
                f"({duration(seconds)}), and the baseline was not tuned."
            )
        if earlier := sum(configuration.superseded for configuration in self.sweep.configurations.values()):
            notes.append(f"The test split was also scored for {earlier} earlier winner(s) of this sweep.")
        return notes

    def _count_notes(self) -> list[str]:
        counts = Counter(run.state for run in self.all_runs)
        notes = [f"Runs: {counts['done']} done, {counts['failed']} failed, {counts['pruned']} pruned."]
        if incomplete := [
            configuration.label for configuration in self.final if configuration not in self.complete(self.final)
        ]:
            notes.append(f"Left out as incomplete: {listing(incomplete)}.")
        if outside := sum(configuration.outside for configuration in self.sweep.configurations.values()):
            notes.append(f"Left out: {outside} earlier configuration(s) that lie outside the present space.")
        shown = {int(seed) for configuration in self.final for seed in configuration.runs}
        if dropped := [seed for seed in self.sweep.manifest.tested_seeds if seed not in shown]:
            notes.append(f"{len(dropped)} seed(s) were dropped after their test results were seen: {listing(dropped)}.")
        if not self.finished:
            notes.append("The sweep is not finished.")
        return notes

    def dead_knobs(self) -> list[str]:
        """Settings whose change alone never changed one bit of a result."""
        configurations = self.complete(self.searched) or self.complete(self.final)
        found = []
        for key in dict.fromkeys(key for configuration in configurations for key in configuration.values):
            groups: dict[str, list[Configuration]] = {}
            for configuration in configurations:
                if key in configuration.values:
                    rest = sorted((name, str(value)) for name, value in configuration.values.items() if name != key)
                    groups.setdefault(repr([configuration.dataset, configuration.method, rest]), []).append(
                        configuration
                    )
            compared = [group for group in groups.values() if len(group) > 1]
            if compared and all(
                len({self._outcome(configuration) for configuration in group}) == 1 for group in compared
            ):
                found.append(f"'{key}' is a dead knob here: changing it left the results bit-identical.")
        return found

    def _ignored_seeds(self) -> list[str]:
        def figures(run: Run) -> str:
            rows = [run.metrics, *(run.record.history if run.record else [])]
            return repr([[item for item in row.items() if split_of(item[0])] for row in rows])

        seeded = [
            configuration
            for configuration in self.complete(self.final or self.searched)
            if len(configuration.runs) > 1 and not any(one.ignores_seed(configuration) for one in self.reportings)
        ]
        alike = [
            one
            for one in seeded
            if len(set(map(figures, self.runs(one)))) == 1 and any(map(split_of, self.runs(one)[0].metrics))
        ]
        if not alike or (not self.final and len(alike) < len(seeded)):
            return []
        labels = listing(dict.fromkeys(one.label for one in alike)) if self.final else "each configuration"
        return [
            f"Every seed gave identical results for {labels}: it may ignore its seed, and then its sd means nothing."
        ]

    def _outcome(self, configuration: Configuration) -> str:
        diagnostics = tuple(start for reporting in self.reportings for start in reporting.diagnostics)
        results = [run.metrics.items() for run in self.runs(configuration)]
        return repr([sorted(item for item in own if not item[0].startswith(diagnostics)) for own in results])

    def luck(self) -> str | None:
        spreads = [stats.summarise(self.values(configuration, self.metric)) for configuration in self.ranked[:50]]
        if len(self.searched) < 2 or not spreads or spreads[0].sd is None:
            return None
        error = (statistics.fmean((one.sd or 0) ** 2 for one in spreads) / spreads[0].n) ** 0.5
        luck = stats.expected_luck(len(self.searched))
        return (
            f"If all {len(self.searched)} configurations were equal and independent, the best would still "
            f"look {luck:.2f} "
            f"standard errors too good: {number(luck * error)} here. That is why only fresh seeds are reported."
        )


def _with_undefined(run: Run) -> dict[str, float]:
    """A run's metrics, with NaN for those that it gave and that are not finite."""
    undefined = run.record.not_finite if run.record else []
    return run.metrics | {name: math.nan for name in undefined if name not in run.metrics}
