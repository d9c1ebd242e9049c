"""A sweep's runs, read once."""

import functools
import math
import statistics
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from protosweep.analysis.method_facts import MethodFacts
from protosweep.analysis.standing import ranked, search_runs_left
from protosweep.spec.metric_names import Directions, is_test, split_of, without_split
from protosweep.statistics import stats
from protosweep.statistics.ranking import pareto_front
from protosweep.store import Configuration, Manifest, Run, SearchInfo, SweepRecord, is_complete

MAX_HEADLINES = 4


class SweepRuns:
    """`searched` are the configurations of all its searches, and `final` those that were scored on the test split."""

    def __init__(self, sweep: SweepRecord, method_facts: Sequence[MethodFacts] = ()) -> None:
        self.sweep, self.method_facts = sweep, method_facts
        self.metric, self.sign = sweep.manifest.objective.metric, sweep.manifest.objective.sign
        self.searched, self.final = sweep.phase("search"), sweep.phase("confirm", "compare")
        self._runs = {one.key: sweep.runs(one) for one in self.searched + self.final}
        self.all_runs = [run for runs in self._runs.values() for run in runs]

    @functools.cached_property
    def _known_directions(self) -> Directions:
        return self.sweep.spec.directions(self.metric, [facts.signs for facts in self.method_facts])

    @functools.cached_property
    def assumed_directions(self) -> dict[str, int]:
        """Those that a stored sweep was run with, for metrics that have no other."""
        found = {metric: sign for metric, sign in self.sweep.spec.kept.signs.items() if metric in self.metrics}
        if len(self.searched) > 1:
            twins = [name for name in [*self.metrics, self.metric] if without_split(name) == without_split(self.metric)]
            found |= dict.fromkeys(twins, self.sign)
        return {metric: sign for metric, sign in found.items() if self._known_directions.known(metric) is None}

    @functools.cached_property
    def directions(self) -> Directions:
        return Directions({**self._known_directions.stated, **self.assumed_directions})

    def runs(self, configuration: Configuration) -> list[Run]:
        return self._runs[configuration.key]

    def complete(self, configurations: list[Configuration]) -> list[Configuration]:
        return [one for one in configurations if is_complete(one, self.runs(one))]

    def values(self, configuration: Configuration, metric: str) -> list[float]:
        """Every seed's value, or nothing if one lacks it."""
        found = [run.metrics[metric] for run in self.runs(configuration) if metric in run.metrics]
        return found if len(found) == len(configuration.runs) else []

    def score(self, configuration: Configuration) -> float:
        return statistics.fmean(self.values(configuration, self.metric))

    def tried_in(self, search: SearchInfo) -> list[Configuration]:
        return [one for one in self.searched if one.search == search.tag]

    def best_first(self, configurations: list[Configuration]) -> list[Configuration]:
        """Those that have every seed."""
        return self._ranked(self.complete(configurations))

    def _ranked(self, scored: list[Configuration]) -> list[Configuration]:
        keys = ranked(self.sweep, {one.key: self.scores(one).values() for one in scored}, self.sign)
        return [self.sweep.configurations[key] for key in keys]

    def scored_in(self, search: SearchInfo) -> list[Configuration]:
        """Those with a score and no failed run, however many seeds they have."""
        tried = [one for one in self.tried_in(search) if self.scores(one)]
        return [one for one in tried if all(run.state != "failed" for run in self.runs(one))]

    def ranked_in(self, search: SearchInfo) -> list[Configuration]:
        """Those that have every seed, best first, and then those with fewer."""
        scored = self._ranked(self.scored_in(search))
        complete = self.best_first(self.tried_in(search))
        return complete + [one for one in scored if len(self.scores(one)) < len(one.runs)]

    def means_so_far(self, configuration: Configuration, seeds: Collection[int] = ()) -> list[float]:
        """Of each objective, over these seeds, or else over all that have finished."""
        done = [run for run in self.runs(configuration) if run.state == "done" and (run.seed in seeds or not seeds)]
        return [statistics.fmean(run.metrics[metric] for run in done) for metric in self.sweep.objectives]

    def means_on_shared_seeds(self, scored: list[Configuration]) -> list[list[float]]:
        """Otherwise one that went on to a seed that is good for all would seem to beat its betters."""
        shared = set.intersection(*(set(self.scores(one)) for one in scored)) if scored else set()
        return [self.means_so_far(one, shared) for one in scored]

    def front(self, search: SearchInfo) -> list[Configuration]:
        """With several objectives, those that no other matches in all and beats in one."""
        scored = self.scored_in(search) if len(self.sweep.objectives) > 1 else []
        signs = np.array([self.sign, *map(self.directions.sign, self.sweep.objectives[1:])])
        return [scored[place] for place in pareto_front([signs * own for own in self.means_on_shared_seeds(scored)])]

    def is_searching(self, search: SearchInfo) -> bool:
        return search_runs_left(self.sweep, search, self.all_runs) > 0

    def tested_choice(self, search: SearchInfo) -> Configuration | None:
        """The arm in the table that this search chose."""
        is_the_specs_own = not search.tag
        own = [one for one in self.final if one.search == search.tag and not (is_the_specs_own and one.baseline)]
        return own[0] if own else None

    def choice_of(self, search: SearchInfo) -> Configuration | None:
        """The one with the settings that were tested, even if the search has gone on since. Else the best so far."""
        tried, tested = self.tried_in(search), self.tested_choice(search)
        if tested:
            return next((one for one in tried if one.values == tested.values), tested)
        return next(iter(self.best_first(tried)), None)

    def scores(self, configuration: Configuration) -> dict[int, float]:
        """By seed, the search's metric of the runs that have finished."""
        runs = self.runs(configuration)
        return {run.seed: run.metrics[self.metric] for run in runs if self.metric in run.metrics}

    def tied_with_the_best(self, ranked: list[Configuration]) -> list[Configuration]:
        """The others of its search that cannot be told from the first, on the seeds that they have run."""
        table = [self.values(configuration, self.metric) for configuration in ranked]
        gap, best = stats.least_clear_gap(table, shared_seeds=1), self.scores(ranked[0])
        search = next(one for one in self.sweep.manifest.searches if one.tag == ranked[0].search)
        tied = []
        for other in self.scored_in(search):
            differences = [score - best[seed] for seed, score in self.scores(other).items() if seed in best]
            allowed = gap / math.sqrt(len(differences) or 1) + stats.ROUNDING * abs(self.score(ranked[0]))
            if other is not ranked[0] and differences and abs(statistics.fmean(differences)) <= allowed:
                tied.append(other)
        return tied

    @functools.cached_property
    def ranked(self) -> list[Configuration]:
        """The complete configurations of the spec's own space, best first."""
        return self.best_first([one for one in self.searched if not one.search])

    def seconds(self, configurations: list[Configuration]) -> float:
        return sum(run.record.seconds for one in configurations for run in self.runs(one) if run.record)

    def ignores_seed(self, configuration: Configuration) -> bool:
        return configuration.ignores_seed or any(facts.ignores_seed(configuration) for facts in self.method_facts)

    @functools.cached_property
    def finished(self) -> bool:
        return self.has_run_all

    @functools.cached_property
    def has_run_all(self) -> bool:
        """Whether every run that is planned so far has ended well."""
        manifest = self.sweep.manifest
        proposed = not any(map(self.is_searching, manifest.searches))
        tested = manifest.spec.tested is None or bool(self.final)
        waiting = any(len(self.runs(one)) < len(one.runs) for one in self.searched + self.final)
        ended = all(run.state in ("done", "pruned", "skipped") for run in self.all_runs)
        return proposed and tested and ended and not waiting

    @functools.cached_property
    def metrics(self) -> list[str]:
        if not self.final:
            return [self.metric]
        runs = [run for configuration in self.final for run in self.runs(configuration)]
        return table_metrics(self.sweep.manifest, [name for run in runs for name in with_undefined(run)])

    @functools.cached_property
    def headline_metrics(self) -> list[str]:
        """All that the spec names. Of many others, the first few, led by the twin of the search's metric."""
        if self.sweep.spec.metrics or len(self.metrics) <= MAX_HEADLINES:
            return self.metrics
        return sorted(self.metrics, key=lambda name: without_split(name) != without_split(self.metric))[:MAX_HEADLINES]


def by_dataset(configurations: Iterable[Configuration]) -> dict[str, list[Configuration]]:
    groups: dict[str, list[Configuration]] = {}
    for configuration in configurations:
        groups.setdefault(configuration.dataset, []).append(configuration)
    return groups


def table_metrics(manifest: Manifest, reported: Iterable[str]) -> list[str]:
    """What arms are compared on, of the metrics that their runs reported."""
    names = list(dict.fromkeys(reported))
    if manifest.spec.splits:
        searched = [manifest.objective.metric] if manifest.objective.metric in names else []
        return manifest.spec.metrics or list(
            dict.fromkeys(searched + [one for one in names if split_of(one) != "train"])
        )
    headline = [name for short in manifest.headline if (name := f"test/{short}") in names]
    validation = [name for name in names if split_of(name) == "val"]
    return manifest.spec.metrics or headline or [name for name in names if is_test(name)] or validation or names


def with_undefined(run: Run) -> dict[str, float]:
    """A run's metrics, with NaN for those that it gave and that are not finite."""
    undefined = run.record.not_finite if run.record else []
    return run.metrics | {name: math.nan for name in undefined if name not in run.metrics}
