"""Optuna proposes configurations: by default its GPSampler, and its TPE where that would be slow or has nothing new."""

import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from protosweep.search.search import Evidence, Task, Values
from protosweep.search_spaces.coordinates import Axis, Coordinates, share_of
from protosweep.search_spaces.space import Domain, Range, choices
from protosweep.system.files import derive_seed

optuna.logging.set_verbosity(optuna.logging.ERROR)
SAMPLER_TRIES, RANDOM_TRIES = 5, 200
FIRST_AT_RANDOM = 6
FEWEST_RESULTS = 2  # a Gaussian process learns nothing from fewer
MAX_STEPS = 1000  # GPSampler lists every step of a range, so it gets a finer one as continuous
MAX_PENDING = 16  # GPSampler's time grows with the runs that are under way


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


def _without_fine_steps(axis: Axis) -> BaseDistribution:
    if isinstance(axis, Range) and axis.count > MAX_STEPS:
        low, high = axis.ends()
        return FloatDistribution(low, high, axis.log)
    return _of_axis(axis)


def _with_few_digits(axis: Axis, value: float) -> float:
    """Within a thousandth of a continuous range. Otherwise 0.01 and 0.009999999999999995 would both be trained."""
    if not isinstance(axis, Range) or axis.count < math.inf:
        return value
    place = share_of(axis, value)
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 17))
    inside = (one for one in shorter if axis.low <= one <= axis.high)
    return next((one for one in inside if abs(share_of(axis, one) - place) < 1e-3), value)


class OptunaSampler:
    """Studies in memory, rebuilt from the store at each start. `resumed` counts the earlier configurations."""

    def __init__(self, coordinates: Coordinates, task: Task, resumed: int) -> None:
        self.coordinates, self.kind = coordinates, task.options.sampler
        self.distributions = {name: _of_axis(axis) for name, axis in coordinates.axes.items()}
        self.directions: list[Any] = ["maximize"] * (1 + len(task.options.other_metrics))
        # A resumed sampler must not draw the earlier points again.
        seed = derive_seed("sampler", task.options.sampler_seed, resumed)
        self.random = optuna.samplers.RandomSampler(seed + 1)
        self.gaussian = optuna.samplers.GPSampler(seed=seed, n_startup_trials=0)
        at_random = FIRST_AT_RANDOM if self.kind == "auto" else min(max(task.trials // 3, 3), 10)
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=at_random)
        sampler = tpe if self.kind in ("auto", "tpe") else self.random
        self.study = optuna.create_study(directions=self.directions, sampler=sampler)
        self.open: dict[int, optuna.Trial] = {}

    def propose(
        self, number: int, is_new: Callable[[Values], bool], fixed: Values, evidence: Callable[[], Evidence | None]
    ) -> Values | None:
        # Those under way count as drawn, or many workers would spend most of a small budget at random.
        ended = len(self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE]))
        has_enough = ended >= FEWEST_RESULTS and ended + len(self.open) >= FIRST_AT_RANDOM
        if self.kind == "auto" and has_enough and len(self.open) <= MAX_PENDING and not fixed and (found := evidence()):
            values = self._from_the_gaussian_process(found)
            if is_new(values):
                self.take(number, values)
                return values
        for _ in range(SAMPLER_TRIES):
            asked, values = self._ask(fixed)
            if is_new(values):
                self.open[number] = asked
                return values
            self.study.tell(asked, state=TrialState.FAIL)  # a repeat, which samplers then ignore
        last = self.study.get_trials(deepcopy=False)[-1]
        for _ in range(RANDOM_TRIES):
            values = self.coordinates.values(
                lambda name: self.random.sample_independent(self.study, last, name, self.distributions[name])
            )
            if is_new(values):
                self.take(number, values)
                return values
        return None

    def take(self, number: int, values: Values) -> None:
        self.open[number] = self._ask(values)[0]

    def tell(self, number: int, means: Sequence[float] | None, pruned_after: int | None = None) -> None:
        asked = self.open.pop(number)
        if pruned_after is None:
            self.study.tell(asked, means, TrialState.COMPLETE if means else TrialState.FAIL)
            return
        if means and len(means) == 1:
            asked.report(means[0], pruned_after)
        self.study.tell(asked, state=TrialState.PRUNED)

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

    def _from_the_gaussian_process(self, evidence: Evidence) -> Values:
        """Each result changes the qualities of all, so the study is a new one. It needs every axis in every trial."""
        axes = {name: _without_fine_steps(self.coordinates.axes[name]) for name in self.coordinates.filled({})}
        study = optuna.create_study(directions=self.directions)
        for values, qualities in zip(evidence.known, evidence.qualities.tolist(), strict=True):
            point = self.coordinates.filled(values)
            study.add_trial(optuna.trial.create_trial(params=point, distributions=axes, values=qualities))
        for values in evidence.pending:
            point = self.coordinates.filled(values)
            study.add_trial(optuna.trial.create_trial(params=point, distributions=axes, state=TrialState.RUNNING))
        study.ask()
        asked = study.get_trials(deepcopy=False)[-1]
        point = self.gaussian.sample_relative(study, asked, axes)
        return self.coordinates.from_filled(
            {name: _with_few_digits(self.coordinates.axes[name], place) for name, place in point.items()}
        )
