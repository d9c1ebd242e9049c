"""A search as an Optuna study, with Optuna's TPE and its random draws."""

import functools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from protosweep.search.trials import Values
from protosweep.search_spaces.coordinates import Axis, Coordinates
from protosweep.search_spaces.space import Domain, Range, choices

optuna.logging.set_verbosity(optuna.logging.ERROR)


def as_choice(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def distribution(domain: Domain) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution([as_choice(value) for value in choices(domain)])
    low, high = domain.ends()
    if domain.whole:
        return IntDistribution(int(low), int(high), domain.log, int(domain.step or 1))
    return FloatDistribution(low, high, domain.log, domain.step)


def _of_axis(axis: Axis) -> BaseDistribution:
    return distribution(axis if isinstance(axis, Range) else list(range(axis)))


class SeededTPE(TPESampler):
    """A TPE for one proposal. The `first` remembers which axes all trials share, which is slow to work out."""

    def __init__(self, seed: int, first: TPESampler) -> None:
        super().__init__(seed=seed, n_startup_trials=0)
        self.first = first

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.first.infer_relative_search_space(study, trial)


class OptunaSampler:
    """A study in memory, which is built from the store at each start."""

    def __init__(self, coordinates: Coordinates, objectives: int) -> None:
        self.coordinates = coordinates
        self.distributions = {name: _of_axis(axis) for name, axis in coordinates.axes.items()}
        self.study = optuna.create_study(directions=["maximize"] * objectives, sampler=RandomSampler())
        self.first_tpe = TPESampler()
        self.open: dict[int, optuna.Trial] = {}

    def take(self, number: int, values: Values) -> None:
        self.open[number] = self._ask(values)[0]

    def tell(self, number: int, scores: Sequence[float]) -> None:
        self.study.tell(self.open.pop(number), scores)

    def draws(self, kind: str, seed: int, fixed: Values) -> Iterator[Values]:
        """A sampler is new each time, so that nothing which it drew before can change what it draws now."""
        self.study.sampler = SeededTPE(seed, self.first_tpe) if kind == "tpe" else RandomSampler(seed)
        while True:
            asked, values = self._ask(fixed)
            self.study.tell(asked, state=TrialState.FAIL)  # samplers ignore it, and `take` adds the one that is kept
            yield values

    def _ask(self, fixed: Values) -> tuple[optuna.Trial, Values]:
        """A setting whose condition fails is never asked for, so TPE learns nothing of it from that trial."""
        if fixed:
            self.study.enqueue_trial(self.coordinates.of(fixed))
        asked = self.study.ask()
        return asked, self.coordinates.values(functools.partial(self._suggest, asked))

    def _suggest(self, trial: optuna.Trial, name: str) -> Any:
        kind: Any = self.distributions[name]
        if isinstance(kind, CategoricalDistribution):
            return trial.suggest_categorical(name, kind.choices)
        suggest = trial.suggest_int if isinstance(kind, IntDistribution) else trial.suggest_float
        return suggest(name, kind.low, kind.high, step=kind.step, log=kind.log)
