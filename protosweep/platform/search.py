"""A seed-aware search over Optuna's ask and tell. It knows nothing of Ray or the store.

Optuna hears of each configuration once: with its mean over all seeds, or as pruned, or as failed.
"""

import itertools
import json
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from protosweep import spec
from protosweep.files import derive_seed, digest, replacing
from protosweep.platform import racing
from protosweep.search_spaces.space import Range, Space, grid, size

optuna.logging.set_verbosity(optuna.logging.ERROR)
SAMPLER_TRIES, RANDOM_TRIES = 5, 200


@dataclass
class Trial:
    """One configuration. Scores are signed, so that higher is better."""

    values: dict[str, Any]
    number: int = 0
    state: Literal["open", "complete", "pruned", "failed"] = "open"
    scores: dict[int, float] = field(default_factory=dict)
    curves: list[list[float]] = field(default_factory=list)
    failed: set[int] = field(default_factory=set)
    running: set[int] = field(default_factory=set)
    stopped_early: bool = False

    @property
    def mean(self) -> float:
        return statistics.fmean(self.scores.values())


def _choice(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | dict) else value


def _distribution(domain: list[Any] | Range) -> BaseDistribution:
    if isinstance(domain, list):
        return CategoricalDistribution([_choice(value) for value in domain])
    low, high = domain.ends()
    if domain.whole:
        return IntDistribution(int(low), int(high), domain.log, int(domain.step or 1))
    return FloatDistribution(low, high, domain.log, domain.step)


class Search:
    def __init__(self, space: Space, options: spec.Search, trials: int, earlier: Sequence[Trial] = ()) -> None:
        self.space, self.options, self.limit = space, options, trials
        self.capacity = size(space)
        self.sign = 1 if options.mode == "max" else -1
        self.distributions = {key: _distribution(domain) for key, domain in space.items()}
        # A resumed sampler must not draw the earlier points again.
        seed = derive_seed("sampler", options.sampler_seed, len(earlier))
        self.random = optuna.samplers.RandomSampler(seed + 1)
        tpe = optuna.samplers.TPESampler(seed=seed, n_startup_trials=min(max(trials // 3, 3), 10))
        self.study = optuna.create_study(direction="maximize", sampler=tpe if options.sampler == "tpe" else self.random)
        self.trials: list[Trial] = []
        self.open: dict[int, tuple[Trial, optuna.Trial]] = {}
        self.complete: list[Trial] = []
        self.best: Trial | None = None
        self.settled: list[Trial] = []  # for the caller to take
        self.exhausted = False
        self._tried: set[str] = set()
        self._unvisited = (values for values in grid(space) if digest(values) not in self._tried)
        # A configuration whose file was lost leaves a gap, and a grid then proposes it again under its old number.
        taken = {trial.number for trial in earlier}
        self._free_numbers = (number for number in itertools.count() if number not in taken)
        for trial in earlier:
            self._admit(trial, self._ask_for(trial.values))
        for trial in earlier:
            self._settle_if_over(trial)

    @property
    def finished(self) -> bool:
        return not self.open and (self.exhausted or len(self.trials) >= self.limit)

    def ask(self) -> tuple[Trial, int] | None:
        """The next run. None when there is nothing to start until a running one is told."""
        for trial, _ in list(self.open.values()):
            if (seed := self._next_seed(trial)) is not None:
                return trial, seed
        if len(self.trials) < self.limit and (proposed := self._propose()):
            seed = self._next_seed(proposed)
            assert seed is not None
            return proposed, seed
        return None

    def tell(
        self, trial: Trial, seed: int, score: float | None, curve: Sequence[float] = (), pruned: bool = False
    ) -> None:
        """`score` is None for a run that failed or was pruned."""
        trial.running.discard(seed)
        if pruned:
            trial.stopped_early = True
        elif score is None or not math.isfinite(score):
            trial.failed.add(seed)
        else:
            trial.scores[seed] = self.sign * score
            trial.curves.append([self.sign * value for value in curve])
        self._settle_if_over(trial)

    def floor(self) -> dict[int, float]:
        if not self.options.prune:
            return {}
        return racing.epoch_floor([curve for trial in self.complete[-racing.RECENT :] for curve in trial.curves])

    def _next_seed(self, trial: Trial) -> int | None:
        waiting = [seed for seed in self.options.seeds if seed not in {*trial.scores, *trial.failed, *trial.running}]
        raced = self.options.race and trial.number >= racing.CALIBRATION and not trial.failed
        if not waiting or trial.stopped_early or (raced and trial.running):
            return None
        complete = [one.scores for one in self.complete[-racing.RECENT :]]
        if raced and self.best and not racing.could_still_win(trial.scores, self.best.scores, complete):
            trial.stopped_early = True
            self._settle_if_over(trial)
            return None
        trial.running.add(waiting[0])
        return waiting[0]

    def _settle_if_over(self, trial: Trial) -> None:
        ended = len(trial.scores) + len(trial.failed) == len(self.options.seeds)
        if trial.running or not (ended or trial.stopped_early):
            return
        _, asked = self.open.pop(trial.number)
        trial.state = "failed" if trial.failed else "complete" if ended else "pruned"
        if trial.state == "complete":
            self.study.tell(asked, trial.mean)
            self.complete.append(trial)
            if self.best is None or (trial.mean, -trial.number) > (self.best.mean, -self.best.number):
                self.best = trial
        else:
            if trial.state == "pruned" and trial.scores:
                asked.report(trial.mean, len(trial.scores))
            self.study.tell(asked, state=TrialState.PRUNED if trial.state == "pruned" else TrialState.FAIL)
        self.settled.append(trial)

    def _ask_for(self, values: dict[str, Any]) -> optuna.Trial:
        self.study.enqueue_trial({key: _choice(value) for key, value in values.items()})
        return self.study.ask(self.distributions)

    def _values(self, params: dict[str, Any]) -> dict[str, Any]:
        return {
            key: domain.snapped(params[key]) if isinstance(domain, Range) else domain[self._index(key, params[key])]
            for key, domain in self.space.items()
        }

    def _index(self, key: str, choice: Any) -> int:
        return int(self.distributions[key].to_internal_repr(choice))

    def _admit(self, trial: Trial, asked: optuna.Trial) -> Trial:
        self.trials.append(trial)
        self._tried.add(digest(trial.values))
        self.open[trial.number] = trial, asked
        return trial

    def _propose(self) -> Trial | None:
        self.exhausted = len(self._tried) >= self.capacity
        if self.exhausted:
            return None
        number = next(self._free_numbers)
        if self.options.sampler != "grid":
            for _ in range(SAMPLER_TRIES):
                asked = self.study.ask(self.distributions)
                if digest(values := self._values(asked.params)) not in self._tried:
                    return self._admit(Trial(values, number), asked)
                self.study.tell(asked, state=TrialState.FAIL)  # a repeat, which samplers then ignore
            last = self.study.get_trials(deepcopy=False)[-1]
            for _ in range(RANDOM_TRIES):
                draw = {
                    key: self.random.sample_independent(self.study, last, key, one)
                    for key, one in self.distributions.items()
                }
                if digest(values := self._values(draw)) not in self._tried:
                    return self._admit(Trial(values, number), self._ask_for(values))
        values = next(self._unvisited)
        return self._admit(Trial(values, number), self._ask_for(values))

    def export(self, path: Path, name: str) -> None:
        """Write the settled configurations as an Optuna journal, in the metric's own sign."""
        states = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}
        with replacing(path) as temporary:
            storage = JournalStorage(JournalFileBackend(str(temporary)))
            study = optuna.create_study(
                storage=storage, study_name=name, direction="maximize" if self.sign > 0 else "minimize"
            )
            study.add_trials(
                optuna.trial.create_trial(
                    state=states[trial.state],
                    value=self.sign * trial.mean if trial.state == "complete" else None,
                    params={key: _choice(value) for key, value in trial.values.items()},
                    distributions=self.distributions,
                )
                for trial in sorted(self.trials, key=lambda trial: trial.number)
                if trial.state != "open"
            )
