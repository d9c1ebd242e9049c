"""A search that gives each configuration every seed, and chooses the best mean.

A sweep that began in format 1 also races them: a configuration gets its next seed only while it could still win.
"""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
import scipy

from protosweep.search.pruning import RECENT
from protosweep.search.search import NewSampler, Past, Search, Task, Trial
from protosweep.statistics.ranking import best_first
from protosweep.statistics.stats import residual_variance

CALIBRATION = 3  # configurations that run every seed, to measure the noise
CHANCE_TO_WIN = 0.1


def could_still_win(
    scores: Mapping[int, float], best: Mapping[int, float], complete: Sequence[Mapping[int, float]]
) -> bool:
    """Whether the mean over all seeds still has a one-in-ten chance of beating the best one's.

    Configurations share seeds, so the comparison is paired. Its noise is what remains of the
    complete configurations' scores when each one's mean and each seed's mean are taken out.
    """
    if len(complete) < CALIBRATION or not 0 < len(scores) < len(best):
        return True
    table = np.array([[row[seed] for seed in best] for row in complete[-RECENT:]])
    noise, freedom = residual_variance(table)
    variance = 2 * noise  # of a difference
    lead = np.mean([score - best[seed] for seed, score in scores.items()])
    quantile = scipy.special.stdtrit(freedom, 1 - CHANCE_TO_WIN)
    return bool(lead + quantile * math.sqrt(variance * (1 / len(scores) - 1 / len(best))) >= 0)


class EverySeedSearch(Search):
    """A configuration is `open` until it needs no more runs. Only then does the sampler hear of it."""

    def __init__(self, task: Task, new_sampler: NewSampler, past: Past) -> None:
        super().__init__(task, new_sampler, past)
        self.complete: list[Trial] = []
        self.open = dict(self.trials)
        for trial in past.trials:
            self._learn(trial)

    @property
    def finished(self) -> bool:
        return not self.open and not self._left_to_propose()

    def ask(self, is_late: bool = False) -> tuple[Trial, int] | None:
        for trial in list(self.open.values()):
            if (seed := self._next_seed(trial)) is not None:
                return trial, seed
        if not self._left_to_propose():
            return None
        proposed = self._admit(self._propose())
        self.open[proposed.number] = proposed
        return self.ask()

    def runs_left(self) -> int:
        missing = sum(len(self._missing(trial)) for trial in self.open.values())
        return missing + self._left_to_propose() * len(self.options.seeds)

    def _next_seed(self, trial: Trial) -> int | None:
        missing = self._missing(trial)
        calibrates = trial.number in itertools.islice(self.trials, CALIBRATION)
        raced = self.options.race and not calibrates and not trial.failed
        if not missing or trial.cut_short or (raced and trial.running):
            return None
        complete = [one.scores for one in self.complete[-RECENT:]]
        if raced and self.best and not could_still_win(trial.scores, self.best.scores, complete):
            self._set_aside(trial)
            self._learn(trial)
            return None
        trial.running.add(missing[0])
        return missing[0]

    def _peers(self) -> list[Trial]:
        return self.complete

    def _learn(self, trial: Trial) -> None:
        ended = len(trial.scores) + len(trial.failed) == len(self.options.seeds)
        if trial.running or not (ended or trial.set_aside or trial.cut_short):
            return
        del self.open[trial.number]
        self._set_aside(trial, not ended)
        if trial.failed:
            self.sampler.tell(trial.number, None)
        elif not ended:
            self.sampler.tell(trial.number, trial.means if trial.scores else None, len(trial.scores))
        else:
            self.sampler.tell(trial.number, trial.means)
            self.complete.append(trial)
            if self._may_be_chosen(trial):
                rivals = sorted(filter(None, [self.best, trial]), key=lambda one: one.number)
                self.best = best_first(rivals, lambda one: one.scores.values())[0]
