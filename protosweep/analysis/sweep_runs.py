"""A sweep's runs, read once."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from protosweep.analysis.method_facts import MethodFacts
from protosweep.analysis.runs_left import search_runs_left
from protosweep.spec.metric_names import Directions, is_test, split_of, without_split
from protosweep.statistics import stats
from protosweep.statistics.stats import Estimate
from protosweep.store import Configuration, Manifest, Objective, Run, SearchInfo, SweepRecord, is_complete

if TYPE_CHECKING:
    from protosweep.analysis.search_facts import SearchFacts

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

    @functools.cached_property
    def objectives(self) -> list[Objective]:
        others = [Objective(metric, self.directions.sign(metric)) for metric in self.sweep.objectives[1:]]
        return [self.sweep.manifest.objective, *others]

    @functools.cached_property
    def searches(self) -> "list[SearchFacts]":
        from protosweep.analysis.search_facts import SearchFacts  # only now, as it imports scipy

        return [SearchFacts(self.sweep, info, self.objectives, self.runs) for info in self.sweep.manifest.searches]

    @property
    def winner(self) -> Configuration | None:
        """The tested choice, if one arm besides the baseline was tuned."""
        chosen = [search.tested for search in self.searches if search.tested and not search.tested.baseline]
        return chosen[0] if len({(one.dataset, one.arm) for one in chosen}) == 1 else None

    def estimate_of(self, configuration: Configuration, metric: str) -> Estimate | None:
        """Of an arm in the σ table: the mean over its own seeds, if it has them all."""
        if not (values := self.values(configuration, metric)):
            return None
        summary = stats.summarise(values)
        return Estimate(summary.mean, summary.interval[1] - summary.mean if summary.interval else None)

    def is_searching(self, search: SearchInfo) -> bool:
        return search_runs_left(self.sweep, search, self.all_runs) > 0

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
