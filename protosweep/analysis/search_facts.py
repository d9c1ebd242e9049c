"""What happened in one search: what it tried, what became of each configuration, and what it chose."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from protosweep.analysis.edges import edges
from protosweep.analysis.effects import Effects, effects_of
from protosweep.analysis.estimates import signed_estimates
from protosweep.search.trials import StageKeeper, Task, Trial, signed_limits
from protosweep.search_spaces.coordinates import Coordinates
from protosweep.search_spaces.space import holds
from protosweep.statistics.ranking import pareto_front
from protosweep.statistics.stats import Estimate
from protosweep.store import Configuration, Objective, Run, SearchInfo, SweepRecord, is_complete

Outcome = Literal["all seeds", "fewer seeds", "unfinished", "stopped early", "diverged", "failed"]
LEAST_TO_BLAME = 2  # failed configurations, before a value that they share is named


@dataclass(eq=False)
class Standing:
    """One configuration. It has run so many `seeds` to their end, and its `estimates` are by objective."""

    configuration: Configuration
    outcome: Outcome
    seeds: int
    estimates: list[Estimate] = field(default_factory=list)
    is_within_limits: bool = False


def outcome_of(configuration: Configuration, runs: Sequence[Run]) -> Outcome:
    if is_complete(configuration, list(runs)):
        return "all seeds"
    if any(run.state == "failed" for run in runs):
        return "failed"
    if stopped := [run.record for run in runs if run.record and run.state == "pruned"]:
        return "diverged" if stopped[0].has_diverged else "stopped early"
    has_ended = not configuration.is_current or configuration.state == "set aside"
    return "fewer seeds" if has_ended and any(run.state == "done" for run in runs) else "unfinished"


class SearchFacts:
    """`tried` are the configurations of which a run has ended, in their order.

    `tested` is the arm of the σ table that this search chose.
    """

    def __init__(
        self,
        sweep: SweepRecord,
        info: SearchInfo,
        objectives: Sequence[Objective],
        runs_of: Callable[[Configuration], list[Run]],
    ) -> None:
        spec = sweep.spec
        self.info, self.objectives, self._runs_of = info, objectives, runs_of
        self.budget, self.limits = spec.search.runs, spec.tested.choose if spec.tested else {}
        options = spec.search.of_repeat(info.repeat or 1)
        self._task = Task(info.space, options, info.trials, limits=signed_limits(spec.tested, objectives[1:]))
        own = [one for one in sweep.phase("search") if one.search == info.tag]
        self.tried = [one for one in own if any(run.state in ("done", "pruned", "failed") for run in runs_of(one))]
        self._trials: dict[str, Trial] = {}
        final = [one for one in sweep.phase("confirm", "compare") if one.search == info.tag]
        self.tested = next((one for one in final if info.tag or not (one.baseline or spec.compare)), None)
        self._marked = next((one for one in self.tried if one.state == "chosen"), None)
        self.has_chosen = bool(self._marked or self.tested)
        self.goes_by_the_model = options.buys_seeds and not any(one.chosen_by == "mean" for one in self.tried)

    @functools.cached_property
    def _keeper(self) -> StageKeeper:
        """This also makes the trials, as the search itself had them."""
        keeper, coordinates = StageKeeper(self._task.options), Coordinates(self.info.space)
        for one in self.tried:
            trial = self._trials[one.key] = Trial.stored(one, self._runs_of(one), self.objectives)
            own = {key: value for key, value in one.values.items() if self._is_in_the_space(key, value)}
            trial.position = coordinates.position(own)
            keeper.follow(trial, self._trials.values())
        return keeper

    def _is_in_the_space(self, key: str, value: Any) -> bool:
        """A driver may have ended between narrowing the space and marking what lies outside."""
        return key in self.info.space and holds(self.info.space[key], value)

    @functools.cached_property
    def standings(self) -> dict[str, Standing]:
        """By key, in the order of `tried`."""
        stages, found = self._keeper.stages, {}
        signed = signed_estimates(self._task, list(self._trials.values()), stages, self.goes_by_the_model)
        for one in self.tried:
            trial = self._trials[one.key]
            pairs = zip(self.objectives, signed.get(trial, ()), strict=False)
            estimates = [replace(own, value=objective.sign * own.value) for objective, own in pairs]
            outcome = outcome_of(one, self._runs_of(one))
            found[one.key] = Standing(one, outcome, len(trial.scores), estimates, self._task.may_choose(trial))
        return found

    @functools.cached_property
    def scored(self) -> list[Standing]:
        """Those that have an estimate. The search's own choice leads, and the best estimates follow."""
        sign, scored = self.objectives[0].sign, [one for one in self.standings.values() if one.estimates]
        return sorted(scored, key=lambda one: (one.configuration is not self._marked, -sign * one.estimates[0].value))

    @functools.cached_property
    def leader(self) -> Standing | None:
        """The best that has every seed, and lies within the limits."""
        return next((one for one in self.scored if one.outcome == "all seeds" and one.is_within_limits), None)

    @functools.cached_property
    def choice(self) -> Configuration | None:
        """The one with the settings that were tested, even if the search has gone on since. Else the leader."""
        if self.tested:
            return next((one for one in self.tried if one.values == self.tested.values), self.tested)
        return self.leader.configuration if self.leader else None

    @functools.cached_property
    def tied(self) -> list[Standing]:
        """Those within the limits that cannot be told from the leader."""
        if not (leader := self.leader):
            return []
        rivals = [one for one in self.scored if one is not leader and one.is_within_limits]
        return [one for one in rivals if one.estimates[0].is_tied_with(leader.estimates[0])]

    @property
    def ahead(self) -> Standing | None:
        """The best one within the limits, if its estimate is better than the leader's."""
        sign, rivals = self.objectives[0].sign, [one for one in self.scored if one.is_within_limits]
        best = max(rivals, key=lambda one: sign * one.estimates[0].value, default=None)
        return best if best and self.leader and best.estimates[0].value != self.leader.estimates[0].value else None

    @functools.cached_property
    def front(self) -> list[Standing]:
        """With several objectives, those that no other matches in all and beats in one."""
        scored = self.scored if len(self.objectives) > 1 else []
        points = [
            [by.sign * own.value for by, own in zip(self.objectives, one.estimates, strict=True)] for one in scored
        ]
        return [scored[place] for place in pareto_front(points)]

    def remark_on(self, standing: Standing) -> str:
        """Its place in the search, in the words of the report and of MLflow."""
        if self.has_chosen and standing.configuration is self.choice:
            return "chosen"
        if standing is self.leader:
            return "best so far"
        if standing in self.tied:
            return "tied with the best"
        if not standing.estimates:
            return standing.outcome
        return "" if standing.is_within_limits else "outside the limits"

    def with_outcome(self, *outcomes: Outcome) -> list[Standing]:
        return [one for one in self.standings.values() if one.outcome in outcomes]

    @property
    def taken_up(self) -> list[Standing]:
        """Those that were stopped early, and then had a second chance."""
        others = self.with_outcome("all seeds", "fewer seeds", "unfinished", "failed")
        return [one for one in others if one.configuration.stopped_share]

    @functools.cached_property
    def failing_values(self) -> list[tuple[str, Any, int]]:
        """Each setting and value with which several configurations failed or diverged, and none has a score.

        With the number of those configurations.
        """
        broken = [item for one in self.with_outcome("failed", "diverged") for item in one.configuration.values.items()]
        scored = [item for one in self.scored for item in one.configuration.values.items()]
        found = []
        for place, item in enumerate(broken if scored else []):
            is_first = broken.index(item) == place
            if is_first and broken.count(item) >= LEAST_TO_BLAME and item not in scored:
                found.append((*item, broken.count(item)))
        return found

    @functools.cached_property
    def effects(self) -> Effects:
        stages = self._keeper.stages
        return effects_of(self.info.space, list(self._trials.values()), stages)

    def edges(self) -> list[str]:
        """Where the choice lies at the end of a range that may matter. It does not if the far half does as well."""
        if not self.leader or self.choice is not self.leader.configuration:
            return []
        values, tied = self.leader.configuration.values, [one.configuration.values for one in self.tied]
        found = []
        for key, value in values.items():
            if self._is_in_the_space(key, value) and (edge := list(edges(self.info.space, {key: value}, tied))):
                was_tested = self.effects.chances and not self.effects.stages
                found += edge if key in self.effects.shown or not was_tested else []
        return found
