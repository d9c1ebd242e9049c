"""Which configuration is next. That follows from the sampler's seed and the results so far, and from nothing else."""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Protocol

import numpy as np

from protosweep.search.estimates import MAX_MODELLED, Estimates
from protosweep.search.improvement import promising
from protosweep.search.trials import Task, Trial, Values
from protosweep.search_spaces.coordinates import Coordinates
from protosweep.search_spaces.space import Choices, condition, grid
from protosweep.system.files import derive_seed, digest

FIRST_AT_RANDOM = 6
FIRST_AT_RANDOM_WITH_STAGES = 24  # most of them are stopped, and so are cheap. At most a third of the trials
FEWEST_RESULTS = 2  # a Gaussian process learns nothing from fewer
TRIES = {"model": 5, "tpe": 5, "random": 200}  # to find a new configuration, before the next of these is asked


class Sampler(Protocol):
    """A study of the configurations, each known by its number."""

    def take(self, number: int, values: Values) -> None: ...

    def tell(self, number: int, scores: Sequence[float]) -> None:
        """Once for each, with each objective's."""

    def draws(self, kind: str, seed: int, fixed: Values) -> Iterator[Values]:
        """Without end, by `tpe` or at `random`. They include the `fixed` values."""


# From the axes and the number of objectives.
NewSampler = Callable[[Coordinates, int], Sampler]


class Proposals:
    """`used_numbers` are those of earlier configurations that lie outside the space now."""

    def __init__(self, task: Task, coordinates: Coordinates, sampler: Sampler, used_numbers: Collection[int]) -> None:
        self.task, self.coordinates, self.sampler = task, coordinates, sampler
        self.starts = [*task.options.start, *task.starts]
        if task.options.sampler == "auto":  # people put a range around the value that they expect
            self.starts.append(coordinates.middle())
        self._tried: set[str] = set()
        self._numbers, self._next_number = set(used_numbers), 0
        self._grid = grid(task.space)
        self._on_the_grid: Values | None = None

    def take(self, trial: Trial) -> None:
        self.sampler.take(trial.number, trial.values)
        self._tried.add(digest(trial.values))
        self._numbers.add(trial.number)
        self.starts = [start for start in self.starts if trial.values | start != trial.values]

    def next(self, results: int, pending: list[Trial], estimates: Callable[[], Estimates], has_stages: bool) -> Trial:
        """After so many `results`. Until it is taken, asking again with the same results gives it again."""
        # A configuration whose file was lost leaves a gap, and a grid then proposes it again under its old number.
        while self._next_number in self._numbers:
            self._next_number += 1
        fixed, seed = next(iter(self.starts), {}), derive_seed(self.task.options.sampler_seed, self._next_number)
        for proposer in self._proposers(results, len(pending), bool(fixed), has_stages):
            if proposer == "model":
                under_way = [trial.position for trial in pending]
                draws = promising(estimates().models(), self.coordinates, under_way, np.random.default_rng(seed))
            else:
                draws = self.sampler.draws(proposer, seed, fixed)
            values = next(filter(self._is_new, itertools.islice(draws, TRIES[proposer])), None)
            if values is not None:
                return Trial(values, self._next_number, proposer="start" if fixed else proposer)
        return Trial(self._next_on_the_grid(fixed), self._next_number, proposer="start" if fixed else "grid")

    def _proposers(self, results: int, pending: int, is_a_start: bool, has_stages: bool) -> list[str]:
        kind = self.task.options.sampler
        if kind == "grid":
            return []
        if kind == "tpe" and results >= min(max(self.task.trials // 3, 3), 10):
            return ["tpe", "random"]
        # Those under way count as drawn, or many workers would spend most of a small budget at random.
        at_random = FIRST_AT_RANDOM
        if has_stages:
            at_random = max(at_random, min(FIRST_AT_RANDOM_WITH_STAGES, self.task.trials // 3))
        if kind == "auto" and results >= FEWEST_RESULTS and results + pending >= at_random:
            return ["tpe" if is_a_start or results + pending > MAX_MODELLED else "model", "random"]
        return ["random"]

    def _is_new(self, values: Values) -> bool:
        return digest(values) not in self._tried

    def _next_on_the_grid(self, fixed: Values) -> Values:
        space = self.task.space
        if fixed:
            pinned = {key: Choices(values=[value], when=condition(space[key])) for key, value in fixed.items()}
            return next(grid({**space, **pinned}))
        while self._on_the_grid is None or not self._is_new(self._on_the_grid):
            self._on_the_grid = next(self._grid)
        return self._on_the_grid
