"""A search's task, and what it knows of each configuration. Scores are signed here, so that higher is better."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from protosweep import spec
from protosweep.search_spaces.space import Space
from protosweep.statistics.stages import Curve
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


@dataclass(frozen=True)
class Task:
    """What is searched, and for at most how many configurations.

    `starts` are tried after those of the options. `limits` has, for each further objective, the least and the greatest
    signed mean that the choice may have.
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
