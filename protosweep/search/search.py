"""What every search does: it hands out runs, takes their scores, and gets its configurations from a sampler."""

import itertools
import math
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from protosweep import spec
from protosweep.search.model import normal_scores, without_seed_offsets
from protosweep.search.pruning import RECENT, epoch_floor
from protosweep.search_spaces.coordinates import Coordinates
from protosweep.search_spaces.space import Choices, Space, condition, grid, size
from protosweep.system.files import digest

Values = dict[str, Any]
MAX_MODELLED = 150  # configurations. A Gaussian process takes the cube of their number in time


@dataclass(eq=False)
class Trial:
    """One configuration. Its `scores`, and the `others` of each further objective, are signed so that higher is better.

    `cut_short` are the seeds that were pruned at an epoch. It is `set_aside` while no further run of it is planned.
    """

    values: Values
    number: int = 0
    scores: dict[int, float] = field(default_factory=dict)
    others: dict[int, Sequence[float]] = field(default_factory=dict)
    curves: list[list[float]] = field(default_factory=list)
    failed: set[int] = field(default_factory=set)
    cut_short: set[int] = field(default_factory=set)
    running: set[int] = field(default_factory=set)
    set_aside: bool = False

    @property
    def means(self) -> list[float]:
        """Of each objective."""
        return [statistics.fmean(own) for own in [self.scores.values(), *zip(*self.others.values(), strict=True)]]

    @property
    def started(self) -> set[int]:
        return {*self.scores, *self.failed, *self.cut_short, *self.running}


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


@dataclass(frozen=True)
class Evidence:
    """The configurations that have a result, their `qualities` [configuration, objective], and those still running."""

    known: list[Values]
    qualities: np.ndarray
    pending: list[Values]


class Sampler(Protocol):
    """Proposes configurations, each known by its number."""

    def propose(
        self, number: int, is_new: Callable[[Values], bool], fixed: Values, evidence: Callable[[], Evidence | None]
    ) -> Values | None:
        """Values that `is_new` accepts and that include the `fixed` ones, or None if it finds none."""

    def take(self, number: int, values: Values) -> None:
        """Learn of a configuration that was chosen elsewhere."""

    def tell(self, number: int, means: Sequence[float] | None, pruned_after: int | None = None) -> None:
        """Once for each. `means` is None if it has no score. `pruned_after` is the seeds of one that dropped out."""


# From the axes, the task, and the number of earlier configurations.
NewSampler = Callable[[Coordinates, Task, int], Sampler]


class Search(ABC):
    """Hands out (configuration, seed) pairs, and takes their scores. Its kinds differ in which seeds they run.

    `best` has always run every seed. It is the choice once the search is `finished`.
    """

    def __init__(self, task: Task, new_sampler: NewSampler, past: Past) -> None:
        self.task, self.options, self.capacity = task, task.options, size(task.space)
        self.coordinates = Coordinates(task.space)
        self.sampler = new_sampler(self.coordinates, task, len(past.trials) + len(past.used_numbers))
        self.trials: dict[int, Trial] = {}  # by number
        self.best: Trial | None = None
        self._changed: dict[int, Trial] = {}
        self._starts = [*task.options.start, *task.starts]
        if task.options.sampler == "auto":  # people put a range around the value that they expect
            self._starts.append(self.coordinates.middle())
        self._tried: set[str] = set()
        self._unvisited = filter(self._is_new, grid(task.space))
        # A configuration whose file was lost leaves a gap, and a grid then proposes it again under its old number.
        taken = {*past.used_numbers, *(trial.number for trial in past.trials)}
        self._free_numbers = (number for number in itertools.count() if number not in taken)
        for trial in past.trials:
            self.sampler.take(trial.number, trial.values)
            self._admit(trial)

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @abstractmethod
    def ask(self, is_late: bool = False) -> tuple[Trial, int] | None:
        """The next run. None when there is nothing to start until a running one is told. `is_late`: time runs out."""

    @abstractmethod
    def runs_left(self) -> int:
        """The most that are still to be handed out."""

    @abstractmethod
    def _learn(self, trial: Trial) -> None:
        """One of its runs has ended."""

    def tell(
        self, trial: Trial, seed: int, result: Sequence[float] | None, curve: Sequence[float] = (), pruned: bool = False
    ) -> None:
        """`result` has each objective's signed value. It is None for a run that failed or was pruned."""
        trial.running.discard(seed)
        if pruned:
            trial.cut_short.add(seed)
        elif result is None or not all(map(math.isfinite, result)):
            trial.failed.add(seed)
        else:
            trial.scores[seed], trial.others[seed] = result[0], result[1:]
            trial.curves.append(list(curve))
        self._learn(trial)

    def floor(self) -> dict[int, float]:
        if not self.options.prune:
            return {}
        return epoch_floor([curve for trial in self._peers()[-RECENT:] for curve in trial.curves])

    @abstractmethod
    def _peers(self) -> list[Trial]:
        """Those whose curves a run must keep up with."""

    def take_changed(self) -> list[Trial]:
        """The configurations that were set aside, or taken up again, since the last call."""
        changed, self._changed = self._changed, {}
        return list(changed.values())

    @property
    def is_exhausted(self) -> bool:
        """Whether it ran out of configurations before it ran out of trials."""
        return self.capacity <= len(self.trials) < self.task.trials

    def untried(self, starts: Sequence[Values]) -> list[Values]:
        def is_tried(start: Values) -> bool:
            return any(trial.values | start == trial.values for trial in self.trials.values())

        return [start for start in starts if not is_tried(start)]

    def _missing(self, trial: Trial) -> list[int]:
        started = trial.started
        return [seed for seed in self.options.seeds if seed not in started]

    def _may_be_chosen(self, trial: Trial) -> bool:
        if not trial.scores or trial.failed or trial.cut_short:
            return False
        means = trial.means[1:] if self.task.limits else []
        return all(low <= mean <= high for mean, (low, high) in zip(means, self.task.limits, strict=True))

    def _set_aside(self, trial: Trial, aside: bool = True) -> None:
        if trial.set_aside != aside:
            trial.set_aside, self._changed[trial.number] = aside, trial

    def _left_to_propose(self) -> int:
        return int(max(min(self.task.trials, self.capacity) - len(self.trials), 0))

    @property
    def _will_try_all(self) -> bool:
        return self.options.runs is None and self.task.trials >= self.capacity

    def _is_new(self, values: Values) -> bool:
        return digest(values) not in self._tried

    def _admit(self, trial: Trial) -> Trial:
        self.trials[trial.number] = trial
        self._tried.add(digest(trial.values))
        return trial

    def _propose(self) -> Trial:
        """It is not yet admitted."""
        space, number, values = self.task.space, next(self._free_numbers), None
        fixed = next(iter(self.untried(self._starts)), {})
        if self.options.sampler != "grid":
            values = self.sampler.propose(number, self._is_new, fixed, self._evidence)
        if values is None:
            pinned = {key: Choices(values=[value], when=condition(space[key])) for key, value in fixed.items()}
            values = next(grid({**space, **pinned}) if fixed else self._unvisited)
            self.sampler.take(number, values)
        return Trial(values, number)

    def _with_a_result(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.scores or trial.failed or trial.cut_short]

    def _by_seed(self, trials: Sequence[Trial]) -> list[dict[int, float]]:
        """One that has no score counts as the worst, so that the search keeps away from its like."""
        return [trial.scores or {self.options.seeds[0]: -math.inf} for trial in trials]

    def _plain_qualities(self, trials: Sequence[Trial]) -> np.ndarray:
        """The mean normal score of each one's runs."""
        by_seed = self._by_seed(trials)
        owners = np.repeat(np.arange(len(trials)), [len(own) for own in by_seed])
        return np.bincount(owners, normal_scores(without_seed_offsets(by_seed))) / np.bincount(owners)

    def _qualities(self, trials: Sequence[Trial]) -> np.ndarray:
        """In the first objective."""
        return self._plain_qualities(trials)

    def _evidence(self) -> Evidence | None:
        """None where a model would cost more than it gains."""
        known = self._with_a_result() if len(self.trials) <= MAX_MODELLED else []
        if not known or self._will_try_all:
            return None
        columns = [self._qualities(known)]
        for objective in range(1, len(self.options.other_metrics) + 1):
            columns.append(normal_scores([one.means[objective] if one.scores else -math.inf for one in known]))
        pending = [trial.values for trial in self.trials.values() if trial not in known]
        return Evidence([trial.values for trial in known], np.transpose(columns), pending)
