"""A search's task, and what it knows of each configuration. Scores are signed here, so that higher is better."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from protosweep import spec
from protosweep.search_spaces.space import Space
from protosweep.spec.tested import Tested
from protosweep.statistics.stages import Curve, Stages
from protosweep.store import Configuration, Objective, Run
from protosweep.store.records import State

Values = dict[str, Any]


@dataclass(eq=False)
class Trial:
    """One configuration. By seed, it has its `scores` and `curves`, and the `others` of each further objective.

    `unscored` has the state of each seed that has started and has no score. It is `set_aside` while no further run
    of it is planned. If its first run was stopped early, that cost the `stopped_share` of a run.
    """

    values: Values
    number: int = 0
    scores: dict[int, float] = field(default_factory=dict)
    others: dict[int, Sequence[float]] = field(default_factory=dict)
    curves: dict[int, Curve] = field(default_factory=dict)
    unscored: dict[int, State] = field(default_factory=dict)
    set_aside: bool = False
    proposer: str = ""
    position: tuple[float, ...] = ()  # on the model's axes
    stopped_share: float = 0.0
    has_diverged: bool = False
    at_stages: Sequence[float] = ()  # its first run's values

    @classmethod
    def stored(cls, configuration: Configuration, runs: Iterable[Run], objectives: Sequence[Objective]) -> "Trial":
        """From those of its runs that have ended."""
        trial = cls(configuration.values, configuration.number, stopped_share=configuration.stopped_share)
        trial.set_aside = configuration.state == "set aside"
        for run in runs:
            if run.state == "done":
                signed = [objective.sign * run.metrics[objective.metric] for objective in objectives]
                trial.scores[run.seed], *trial.others[run.seed] = signed
            elif run.state == "failed":
                trial.unscored[run.seed] = "failed"
            elif run.state == "pruned" and run.record:
                trial.unscored[run.seed], trial.has_diverged = "pruned", run.record.has_diverged
                trial.stopped_share = configuration.stopped_share or 1.0
            if run.state in ("done", "pruned") and run.record:
                trial.curves[run.seed] = run.record.curve_of(objectives[0].metric, objectives[0].sign)
        return trial

    @property
    def means(self) -> list[float]:
        """Of each objective."""
        return [statistics.fmean(own) for own in [self.scores.values(), *zip(*self.others.values(), strict=True)]]

    @property
    def started(self) -> set[int]:
        return {*self.scores, *self.unscored}

    @property
    def running(self) -> list[int]:
        return [seed for seed, state in self.unscored.items() if state == "running"]

    @property
    def is_pruned(self) -> bool:
        return "pruned" in self.unscored.values()

    @property
    def may_go_on(self) -> bool:
        """Whether it was stopped, and can have a second chance."""
        return self.is_pruned and not self.has_diverged and bool(self.at_stages)

    @property
    def cost(self) -> float:
        """In runs. A second chance counts as a whole run, as most scripts cannot resume."""
        return len(self.started) + self.stopped_share - self.is_pruned

    @property
    def is_out(self) -> bool:
        """Whether a run of it has failed or was pruned, so that it cannot be chosen."""
        return len(self.unscored) > len(self.running)


class StageKeeper:
    """Keeps the stages along the longest whole run, and each trial's values there."""

    def __init__(self, options: spec.Search) -> None:
        self.stopping, self.seed = options.stopping, options.seeds[0]
        self.stages: Stages | None = None
        self._longest: Curve = ()
        self._keeps_best = True  # as far as the whole runs show

    def follow(self, trial: Trial, others: Iterable[Trial]) -> None:
        stopping, seed, before = self.stopping, self.seed, self.stages
        if not stopping or not (curve := trial.curves.get(seed)):
            return
        if seed in trial.scores:
            self._keeps_best &= trial.scores[seed] >= max(value for _, value in curve)
            self._longest = max(self._longest, curve, key=lambda one: one[-1][0] if one else -math.inf)
            self.stages = Stages.along(self._longest, stopping.first, stopping.keep, self._keeps_best)
        for one in [trial, *(others if self.stages != before else ())]:
            one.at_stages = self.stages.values_of(one.curves.get(seed, ()), seed in one.scores) if self.stages else ()


def signed_limits(tested: Tested | None, objectives: Iterable[Objective]) -> list[tuple[float, float]]:
    """For each of these further objectives, the least and the greatest signed mean that a choice may have."""
    found = []
    for objective in objectives:
        limit = tested.choose.get(objective.metric) if tested else None
        low, high = sorted(objective.sign * end for end in (limit.ends if limit else (-math.inf, math.inf)))
        found.append((low, high))
    return found


@dataclass(frozen=True)
class Task:
    """What is searched, and for at most how many configurations.

    `starts` are tried after those of the options. `limits` are as `signed_limits` gives them.
    """

    space: Space
    options: spec.Search
    trials: int
    starts: Sequence[Values] = ()
    limits: Sequence[tuple[float, float]] = ()

    def missing_seeds(self, trial: Trial) -> list[int]:
        return [seed for seed in self.options.seeds if seed not in trial.scores and seed not in trial.unscored]

    def may_choose(self, trial: Trial) -> bool:
        if not trial.scores or trial.is_out:
            return False
        means = trial.means[1:] if self.limits else []
        return all(low <= mean <= high for mean, (low, high) in zip(means, self.limits, strict=True))


@dataclass(frozen=True)
class Past:
    """Where an earlier driver left the search. `used_numbers` belong to configurations that are outside the space now.

    `owed` are runs that failed or were interrupted. The `choice` was made for this very task, or `is_outdated`.
    """

    trials: Sequence[Trial] = ()
    used_numbers: Sequence[int] = ()
    owed: Sequence[tuple[Trial, int]] = ()
    choice: Trial | None = None
    is_outdated: bool = False
