"""The default search: a configuration starts with one seed, and gets another only where that is worth a run."""

import functools
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from protosweep.search.model import Beliefs, SeedModel
from protosweep.search.search import MAX_MODELLED, NewSampler, Past, Search, Task, Trial
from protosweep.statistics.stats import least_clear_gap

CHANCE_TO_WIN = 0.1
FEWEST_TO_WEIGH = 6  # configurations with a result, before a seed is weighed against a new one
CONTENDERS = 10  # the best ones, for which a seed is weighed


@dataclass
class View:
    """A model of these `trials`, in its order. `ranking` has the places of those that may be chosen, best first.

    One that `is_fitted_further` started from an earlier model.
    """

    trials: list[Trial]
    model: SeedModel
    may_be_chosen: list[bool]
    is_fitted_further: bool

    @functools.cached_property
    def beliefs(self) -> Beliefs:
        return self.model.beliefs()

    @functools.cached_property
    def ranking(self) -> list[int]:
        return [int(place) for place in np.argsort(-self.beliefs.means, kind="stable") if self.may_be_chosen[place]]


class BoughtSeedsSearch(Search):
    """While there is room for a new configuration, each run goes to whichever is worth more: that, or another seed.

    Then the search closes. The leader runs its missing seeds, and so does any rival that might still overtake it.
    """

    def __init__(self, task: Task, new_sampler: NewSampler, past: Past) -> None:
        super().__init__(task, new_sampler, past)
        self.seeds = len(self.options.seeds)
        self.spent = sum(len(trial.started) for trial in past.trials)
        unscored = [(trial, self.options.seeds[0]) for trial in past.trials if not trial.started]
        self.owed = deque(dict.fromkeys([*past.owed, *unscored]))
        self.best = past.choice if past.choice and not self.owed and not self._missing(past.choice) else None
        self._is_closed = self.best is not None
        # Under new terms another configuration may lead, and it needs its seeds even if the budget is spent.
        self._spare = self.seeds - 1 if past.is_outdated else 0
        self._running = 0
        self._awaited = {trial.number for trial in past.trials}  # by the sampler
        self._next_trial: Trial | None = None
        self._model: SeedModel | None = None
        self._view: View | None = None
        for trial in self._with_a_result():
            self._take_in(trial)

    @property
    def finished(self) -> bool:
        return self._is_closed

    def runs_left(self) -> int:
        most = (len(self.trials) + self._left_to_propose()) * self.seeds - self.spent
        return 0 if self._is_closed else int(min(most, max(self._budget_left, len(self.owed))))

    def ask(self, is_late: bool = False) -> tuple[Trial, int] | None:
        if self._is_closed:
            return None
        if self.owed:
            return self._hand_out(*self.owed.popleft())
        if is_late and (leader := self._leader()) and self._missing(leader):
            return self._hand_out(leader)
        if self._left_to_propose() and self._budget_left >= self.seeds:
            return self._hand_out(self._seed_or_new())
        trial = self._closing_run()
        return self._hand_out(trial) if trial else None

    @property
    def _budget_left(self) -> float:
        return (self.options.runs or math.inf) - self.spent

    def _hand_out(self, trial: Trial, seed: int | None = None) -> tuple[Trial, int]:
        seed = self._missing(trial)[0] if seed is None else seed
        trial.running.add(seed)
        self._set_aside(trial, False)
        self.spent, self._running = self.spent + 1, self._running + 1
        return trial, seed

    def _learn(self, trial: Trial) -> None:
        self._running -= 1
        self._view = None
        self._take_in(trial)

    def _take_in(self, trial: Trial) -> None:
        if trial.number in self._awaited:  # all first results are of the same seed, so they can be compared
            self._awaited.remove(trial.number)
            worst = [-math.inf] * (1 + len(self.options.other_metrics))
            self.sampler.tell(trial.number, trial.means if trial.scores else worst)
        if len(trial.scores) == self.seeds:
            self._set_aside(trial, False)
        elif (trial.failed or trial.cut_short) and not trial.running:
            self._set_aside(trial)

    def _peers(self) -> list[Trial]:
        return [trial for trial in self.trials.values() if trial.curves]

    def _seed_or_new(self) -> Trial:
        """A proposal that loses to a seed is kept for the next turn."""
        self._next_trial = self._next_trial or self._propose()
        if self._weighs_seeds() and (trial := self._worth_more_than(self._next_trial)):
            return trial
        new, self._next_trial = self._next_trial, None
        self._awaited.add(new.number)
        return self._admit(new)

    def _weighs_seeds(self) -> bool:
        """Seeds wait for the end if they can neither steer the proposals nor lose their place in the budget.

        With several objectives, a new configuration may add to the front though it is not the best in the first.
        """
        is_steered = self.options.sampler in ("auto", "tpe") and not self._will_try_all
        has_enough = len(self.trials) - len(self._awaited) >= FEWEST_TO_WEIGH
        return has_enough and (is_steered or self.options.runs is not None) and not self.options.other_metrics

    def _worth_more_than(self, new: Trial) -> Trial | None:
        """The configuration whose next seed is worth the most, if that is more than the first run of the `new` one."""
        view = self._looked_at()
        if not view.ranking:
            return None
        self._set_aside_the_beaten(view)
        further, place_of_new = [new, *map(self.trials.__getitem__, sorted(self._awaited))], len(view.trials)
        running = [(place, seed) for place, trial in enumerate([*view.trials, *further]) for seed in trial.running]
        first_run = place_of_new, self.options.seeds[0]
        next_runs = [
            (place, seed) for place in view.ranking[:CONTENDERS] for seed in self._missing(view.trials[place])[:1]
        ]
        positions = [self.coordinates.position(trial.values) for trial in further]
        beliefs = view.model.beliefs(positions, [*running, first_run, *next_runs]).after(running)
        worths = {run[0]: beliefs.worth_of(run, view.ranking) for run in next_runs}
        if not worths or max(worths.values()) <= beliefs.worth_of(first_run, [*view.ranking, place_of_new]):
            return None
        return view.trials[max(worths, key=worths.__getitem__)]

    def _set_aside_the_beaten(self, view: View) -> None:
        """For those who watch: a beaten configuration is taken up again if the model changes its mind."""
        leader = view.ranking[0]
        hopeful = {view.trials[place] for place in view.ranking if self._chance(view, place, leader) >= CHANCE_TO_WIN}
        for trial in self.trials.values():
            if trial.scores and not trial.running and len(trial.scores) < self.seeds and trial not in hopeful:
                self._set_aside(trial)

    def _chance(self, view: View, place: int, leader: int) -> float:
        """That its missing seeds would put it ahead. It is a half for the leader itself."""
        return view.beliefs.chance_to_overtake(place, leader, max(len(self._missing(view.trials[place])), 1))

    def _affordable(self, view: View, runs: float) -> list[int]:
        return [place for place in view.ranking if len(self._missing(view.trials[place])) <= max(runs, 0)]

    def _leaders_place(self, view: View) -> int | None:
        """The best that can still have every seed. If failures have left none such, the budget gives way."""
        return next(iter(self._affordable(view, self._budget_left + self._spare) or view.ranking), None)

    def _leader(self) -> Trial | None:
        if len(self._awaited) == len(self.trials):
            return None
        view = self._looked_at()
        place = self._leaders_place(view)
        return None if place is None else view.trials[place]

    def _closing_run(self) -> Trial | None:
        """None if it must wait for results, or has closed."""
        if len(self.trials) == 1:  # there is nothing to choose, so all its seeds run at once
            (only,) = self.trials.values()
            if self._missing(only) and not only.cut_short:
                return only
        if self._awaited:
            return None
        leader = self._leader()
        if leader and self._missing(leader):
            return leader
        if leader and not leader.running and (rival := self._best_rival()):
            return rival
        if self._running:
            return None
        if self._view and self._view.is_fitted_further:  # the same results must give the same choice in any order
            self._model = self._view = None
            return self._closing_run()
        self._is_closed, self.best = True, leader
        for trial in self.trials.values():
            self._set_aside(trial, bool(self._missing(trial) or trial.cut_short))
        return None

    def _best_rival(self) -> Trial | None:
        view = self._looked_at()
        leader = self._leaders_place(view)
        assert leader is not None
        chances = {
            view.trials[place]: self._chance(view, place, leader)
            for place in self._affordable(view, self._budget_left)
            if self._missing(view.trials[place]) and not view.trials[place].running
        }
        rival = max(chances, key=chances.__getitem__, default=None)
        if rival and chances[rival] >= CHANCE_TO_WIN:
            return rival
        runner_up = next(iter(chances), None)
        return runner_up if runner_up and self._may_be_noise(view.trials[leader], runner_up) else None

    def _may_be_noise(self, leader: Trial, runner_up: Trial) -> bool:
        """Until two configurations share further seeds, noise cannot be told from what a seed adds to all.

        So the leader's whole spread counts as noise here.
        """
        if any(len(trial.scores) + len(trial.running) > 1 for trial in self.trials.values() if trial is not leader):
            return False
        gap = least_clear_gap([list(leader.scores.values())], shared_seeds=1)
        return gap > 0 and leader.means[0] - runner_up.means[0] <= gap

    def _looked_at(self) -> View:
        """Of many configurations, the model takes the best."""
        if self._view is None:
            trials = self._with_a_result()
            if len(trials) > MAX_MODELLED:
                ranked = [trials[place] for place in np.argsort(-self._plain_qualities(trials), kind="stable")]
                trials = sorted(ranked, key=lambda trial: not self._may_be_chosen(trial))[:MAX_MODELLED]
            positions = np.array([self.coordinates.position(trial.values) for trial in trials])
            model = SeedModel(positions, self.coordinates.are_ordered(), self._by_seed(trials), self._model)
            self._view = View(trials, model, [self._may_be_chosen(trial) for trial in trials], self._model is not None)
            self._model = model
        return self._view

    def _qualities(self, trials: Sequence[Trial]) -> np.ndarray:
        return self._looked_at().beliefs.means
