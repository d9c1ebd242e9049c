"""Optuna proposes configurations. It hears of each once: with its mean over all seeds, or as pruned, or as failed."""

import functools
import json
from collections.abc import Callable
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from protosweep import spec
from protosweep.search_spaces.space import Domain, Range, Space, choices, is_active
from protosweep.sweeps.search import Trial
from protosweep.system.files import derive_seed

optuna.logging.set_verbosity(optuna.logging.ERROR)
SAMPLER_TRIES, RANDOM_TRIES = 5, 200
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


def as_choice(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def distribution(domain: Domain) -> BaseDistribution:
    if not isinstance(domain, Range):
        return CategoricalDistribution([as_choice(value) for value in choices(domain)])
    low, high = domain.ends()
    if domain.whole:
        return IntDistribution(int(low), int(high), domain.log, int(domain.step or 1))
    return FloatDistribution(low, high, domain.log, domain.step)


class OptunaSampler:
    """A study in memory, rebuilt from the store at each start. `resumed` counts the earlier configurations."""

    def __init__(self, space: Space, options: spec.Search, trials: int, resumed: int) -> None:
        self.space, self.options = space, options
        self.distributions = {key: distribution(domain) for key, domain in space.items()}
        # A resumed sampler must not draw the earlier points again.
        seed = derive_seed("sampler", options.sampler_seed, resumed)
        self.random = optuna.samplers.RandomSampler(seed + 1)
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(max(trials // 3, 3), 10))
        self.study = optuna.create_study(direction="maximize", sampler=tpe if options.sampler == "tpe" else self.random)
        self.open: dict[int, optuna.Trial] = {}

    def propose(
        self, number: int, is_new: Callable[[dict[str, Any]], bool], fixed: dict[str, Any]
    ) -> dict[str, Any] | None:
        for _ in range(SAMPLER_TRIES):
            asked, values = self._ask(fixed)
            if is_new(values):
                self.open[number] = asked
                return values
            self.study.tell(asked, state=TrialState.FAIL)  # a repeat, which samplers then ignore
        last = self.study.get_trials(deepcopy=False)[-1]
        for _ in range(RANDOM_TRIES):
            values = self._draw(lambda key, one: self.random.sample_independent(self.study, last, key, one))
            if is_new(values):
                self.take(number, values)
                return values
        return None

    def take(self, number: int, values: dict[str, Any]) -> None:
        self.open[number] = self._ask(values)[0]

    def _ask(self, fixed: dict[str, Any]) -> tuple[optuna.Trial, dict[str, Any]]:
        if fixed:
            self.study.enqueue_trial({key: as_choice(value) for key, value in fixed.items()})
        asked = self.study.ask()
        return asked, self._draw(functools.partial(_suggest, asked))

    def tell(self, trial: Trial) -> None:
        asked = self.open.pop(trial.number)
        if trial.state == "complete":
            self.study.tell(asked, trial.mean)
            return
        if trial.state == "pruned" and trial.scores:
            asked.report(trial.mean, len(trial.scores))
        self.study.tell(asked, state=STATES[trial.state])

    def _draw(self, suggest: Callable[[str, BaseDistribution], Any]) -> dict[str, Any]:
        """A setting whose condition fails is never asked for, so Optuna learns nothing of it from that trial."""
        values: dict[str, Any] = {}
        for key, domain in self.space.items():
            if not is_active(domain, values):
                continue
            drawn = suggest(key, self.distributions[key])
            if isinstance(domain, Range):
                values[key] = domain.snapped(drawn)
            else:
                values[key] = choices(domain)[int(self.distributions[key].to_internal_repr(drawn))]
        return values


def _suggest(trial: optuna.Trial, key: str, kind: Any) -> Any:
    if isinstance(kind, CategoricalDistribution):
        return trial.suggest_categorical(key, kind.choices)
    suggest = trial.suggest_int if isinstance(kind, IntDistribution) else trial.suggest_float
    return suggest(key, kind.low, kind.high, step=kind.step, log=kind.log)
