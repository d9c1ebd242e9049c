"""What the model makes of a search's results so far: each configuration's quality, and what a further seed is worth."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from protosweep.search.improvement import DARING, expected_improvement, open_boxes
from protosweep.search.model import Beliefs, Look, SeedModel
from protosweep.search.trials import Task, Trial
from protosweep.search_spaces.coordinates import Coordinates
from protosweep.statistics.seed_offsets import seed_free_means
from protosweep.statistics.stages import Stages

MAX_MODELLED = 150  # configurations. A Gaussian process takes the cube of their number in time
BEST_OF_MANY = 60  # beyond that it proposes nothing, and only has to tell the best ones apart
CONTENDERS = 10  # the best ones, for which a seed is weighed


def _by_seed(task: Task, trials: Sequence[Trial], objective: int) -> list[dict[int, float]]:
    """One that has no score counts as the worst, so that the search keeps away from its like.

    Only where seeds are bought, and in the first objective, do they stand apart. Elsewhere their mean stands for them.
    """
    if objective:
        return [{0: trial.means[objective] if trial.scores else -math.inf} for trial in trials]
    by_seed = [dict(sorted(trial.scores.items())) or {task.options.seeds[0]: -math.inf} for trial in trials]
    return by_seed if task.options.buys_seeds else [{0: mean} for mean in seed_free_means(by_seed).tolist()]


def _modelled(task: Task, trials: list[Trial]) -> list[Trial]:
    """Of very many, the best."""
    if len(trials) <= MAX_MODELLED:
        return trials
    by_stage = sorted(trials, key=lambda trial: (len(trial.at_stages), trial.at_stages[-1:]), reverse=True)
    ranked = [by_stage[place] for place in np.argsort(-seed_free_means(_by_seed(task, by_stage, 0)), kind="stable")]
    return sorted(ranked, key=lambda trial: not task.may_choose(trial))[:BEST_OF_MANY]


@functools.lru_cache(64)
def _fitted_logs(
    positions: tuple[Any, ...], are_ordered: tuple[bool, ...], by_seed: tuple[Any, ...], early: tuple[Any, ...]
) -> np.ndarray:
    return SeedModel(np.array(positions), are_ordered, list(map(dict, by_seed)), early=dict(early)).logs


class Estimates:
    """Of the `known` trials, which have a result. A model is made when it is first needed."""

    def __init__(self, task: Task, coordinates: Coordinates, known: list[Trial], stages: Stages | None) -> None:
        self.task, self.coordinates, self.known = task, coordinates, known
        self.stages = len(stages.steps) if stages else 0
        self.trials = _modelled(task, known)
        self.places = {trial: place for place, trial in enumerate(self.trials)}

    def _model_of(self, objective: int) -> SeedModel:
        """Fitting the variances is slow, so that leaves out the last few of many trials, and is mostly cached.

        A fit that started from the last one would be as quick, but would differ after an interruption.
        """
        count, are_ordered = len(self.known), tuple(self.coordinates.are_ordered())
        fitted = _modelled(self.task, self.known[: count - count % (1 + count // 20)])
        by_seed, early = self._observed(fitted, objective)
        runs = tuple(tuple(own.items()) for own in by_seed)
        logs = _fitted_logs(tuple(trial.position for trial in fitted), are_ordered, runs, tuple(early.items()))
        by_seed, early = self._observed(self.trials, objective)
        return SeedModel(np.array([trial.position for trial in self.trials]), are_ordered, by_seed, logs, early)

    def _observed(self, trials: list[Trial], objective: int) -> tuple[list[dict[int, float]], dict[Look, float]]:
        """The scores at the end, and the first runs' values at the stages. A stopped run gets no bad score."""
        by_seed = _by_seed(self.task, trials, objective)
        if objective or not self.stages:
            return by_seed, {}
        seed, early = self.task.options.seeds[0] if self.task.options.buys_seeds else 0, dict[Look, float]()
        for place, trial in enumerate(trials):
            early |= {(place, seed, self.stages - stage): value for stage, value in enumerate(trial.at_stages)}
            if (
                trial.at_stages
                and not trial.scores
                and not trial.has_diverged
                and "failed" not in trial.unscored.values()
            ):
                by_seed[place] = {}
        return by_seed, early

    @functools.cached_property
    def model(self) -> SeedModel:
        return self._model_of(0)

    def models(self) -> list[SeedModel]:
        """Of each objective."""
        return [self.model, *map(self._model_of, range(1, 1 + len(self.task.options.other_metrics)))]

    @functools.cached_property
    def beliefs(self) -> Beliefs:
        return self.model.beliefs()

    @functools.cached_property
    def ranking(self) -> list[Trial]:
        """Those that may be chosen, best first."""
        ranked = [self.trials[place] for place in np.argsort(-self.beliefs.means, kind="stable")]
        return [trial for trial in ranked if self.task.may_choose(trial)]

    def in_the_metric(self) -> dict[Trial, float]:
        """For those that have a score."""
        found = self.model.in_the_metric(self.beliefs.means).tolist()
        return {trial: found[place] for trial, place in self.places.items() if trial.scores}

    def chance_to_overtake(self, trial: Trial, leader: Trial) -> float:
        """That its missing seeds would put it ahead. It is a half for the leader itself."""
        runs = max(len(self.task.missing_seeds(trial)), 1)
        return self.beliefs.chance_to_overtake(self.places[trial], self.places[leader], runs)

    def chance_to_win(self, stopped: Trial) -> float:
        """That it would end ahead of the leader."""
        if not self.ranking:
            return 1.0
        return self.beliefs.chance_to_overtake(self.places[stopped], self.places[self.ranking[0]], 1)

    def most_promising_stopped(self, against: Trial | None = None) -> Trial | None:
        """The one with the highest expected improvement, unless that of the new one `against` is higher."""
        stopped = [trial for trial in self.trials if trial.may_go_on]
        if not stopped or not self.ranking:
            return None
        beliefs = self.model.beliefs([self.coordinates.position(against.values)] if against else [])
        places = [self.places[trial] for trial in stopped] + ([len(self.trials)] if against else [])
        sds = np.sqrt(np.maximum(np.diag(beliefs.covariance)[places], 1e-12))
        sds[len(stopped) :] *= DARING  # as when it was proposed
        leader = beliefs.means[[self.places[self.ranking[0]]]]
        gains = expected_improvement([(beliefs.means[places], sds)], open_boxes(leader[None], leader))
        return [*stopped, None][int(np.argmax(gains))]

    def worth_more_than(self, new: Trial, pending: list[Trial]) -> Trial | None:
        """The configuration whose next seed is worth the most, if that is more than the first run of the `new` one."""
        further, ranking = [new, *pending], [self.places[trial] for trial in self.ranking]
        running = [(place, seed) for place, trial in enumerate([*self.trials, *further]) for seed in trial.running]
        first_run = len(self.trials), self.task.options.seeds[0]
        contenders = self.ranking[:CONTENDERS]
        next_runs = [(self.places[one], seed) for one in contenders for seed in self.task.missing_seeds(one)[:1]]
        if not next_runs:
            return None
        positions = [self.coordinates.position(new.values), *(trial.position for trial in pending)]
        beliefs = self.model.beliefs(positions, [*running, first_run, *next_runs]).after(running)
        worths = {run[0]: beliefs.worth_of(run, ranking) for run in next_runs}
        if max(worths.values()) <= beliefs.worth_of(first_run, [*ranking, first_run[0]]):
            return None
        return self.trials[max(worths, key=worths.__getitem__)]
