"""Which run is next, and when the search is over."""

import math
from collections import deque
from collections.abc import Sequence

from protosweep.search.estimates import Estimates
from protosweep.search.proposals import NewSampler, Proposals
from protosweep.search.trials import Past, StageKeeper, Task, Trial
from protosweep.search_spaces.coordinates import Coordinates
from protosweep.search_spaces.space import size
from protosweep.statistics.stages import Curve, Stages
from protosweep.statistics.stats import least_clear_gap

CHANCE_TO_WIN = 0.1
STOPPED_COST_FOR_EACH_WHOLE = 2  # in runs
FEWEST_TO_WEIGH = 6  # configurations with a result, before a seed is weighed against a new one


class Search:
    """Hands out (configuration, seed) pairs, and takes their scores.

    While there is room for a new configuration, each run goes to whichever is worth more: that, or another seed.
    Then the search closes. The leader runs its missing seeds, and so does any rival that might still overtake it.
    Where seeds are not bought, each configuration is owed all of them, and the best mean is chosen.
    With early stopping, a first run may be stopped at one of the `stages`. It is taken up again, to its end, if that
    promises more than a new configuration.
    Once it is `finished`, `best` is its choice, which has run every seed.
    """

    def __init__(self, task: Task, new_sampler: NewSampler, past: Past) -> None:
        self.task, self.options, self.capacity = task, task.options, size(task.space)
        self.coordinates = Coordinates(task.space)
        self.sampler = new_sampler(self.coordinates, 1 + len(task.options.other_metrics))
        self.proposals = Proposals(task, self.coordinates, self.sampler, past.used_numbers)
        self.trials: dict[int, Trial] = {}  # by number
        self.spent, self._running = sum(trial.cost for trial in past.trials), 0
        self._owed = deque(past.owed)
        self._pending: dict[int, Trial] = {}  # those of which the sampler has not heard yet
        self._changed: dict[int, Trial] = {}
        self._estimates: Estimates | None = None
        self._keeper = StageKeeper(task.options)
        for trial in past.trials:
            self._keeper.follow(trial, self.trials.values())
            self._admit(trial)
            self._take_in(trial)
        self._owed = deque(dict.fromkeys(self._owed))
        # Under new terms another configuration may lead, and it needs its seeds even if the budget is spent.
        self._spare = len(self.options.seeds) - 1 if past.is_outdated else 0
        # An earlier choice stands, unless a run that is tried again now has a score.
        self.best = past.choice if past.choice and not task.missing_seeds(past.choice) else None
        self.finished = self.best is not None and not self._owed

    def ask(self, is_late: bool = False) -> tuple[Trial, int] | None:
        """The next run. None when there is nothing to start until a running one is told. `is_late`: time runs out."""
        if self.finished:
            return None
        if not self._owed and not self.best:
            self._plan_more(is_late)
        if not self._owed:
            if not self._running:
                self._close()
            return None
        trial, seed = self._owed.popleft()
        trial.unscored[seed] = "running"
        self._set_aside(trial, False)
        self.spent, self._running = self.spent + 1, self._running + 1
        return trial, seed

    def tell(
        self, trial: Trial, seed: int, result: Sequence[float] | None, curve: Curve = (), stopped_share: float = 0.0
    ) -> None:
        """`result` has each objective's signed value. It is None for a run that failed or was stopped."""
        if stopped_share:
            trial.unscored[seed], trial.curves[seed], trial.stopped_share = "pruned", curve, stopped_share
            self.spent -= 1 - stopped_share
            self._owed = deque(owed for owed in self._owed if owed[0] is not trial)
        elif result is None or not all(map(math.isfinite, result)):
            trial.unscored[seed] = "failed"
        else:
            del trial.unscored[seed]
            trial.scores[seed], trial.others[seed], trial.curves[seed] = result[0], result[1:], curve
            self.best = None
        self._running, self._estimates = self._running - 1, None
        self._keeper.follow(trial, self.trials.values())
        if self.options.stopping:  # its other seeds have waited for the first
            self._owed.extend((trial, one) for one in self._seeds_owed_to(trial) if (trial, one) not in self._owed)
        self._take_in(trial)

    def runs_left(self) -> int:
        """The most that are still to be handed out."""
        seeds, new = len(self.options.seeds), self._left_to_propose()
        if self.finished or not self.options.buys_seeds:
            return 0 if self.finished else len(self._owed) + new * seeds
        unstarted = (len(self.trials) + new) * seeds - sum(len(trial.started) for trial in self.trials.values())
        cheapest = self.options.stopping.first if self.options.stopping else 1
        return int(min(unstarted, max(self._budget_left / cheapest, len(self._owed))))

    def may_stop(self, trial: Trial, seed: int) -> bool:
        """Only a configuration's first run may be stopped, and only once."""
        is_first = seed == self.options.seeds[0] and not trial.scores and not trial.stopped_share
        return is_first and self.options.stopping is not None and min(self.task.trials, self.capacity) > 1

    def take_changed(self) -> list[Trial]:
        """The configurations that were set aside, or taken up again, since the last call."""
        changed, self._changed = self._changed, {}
        return list(changed.values())

    @property
    def stages(self) -> Stages | None:
        return self._keeper.stages

    @property
    def is_exhausted(self) -> bool:
        """Whether it ran out of configurations before it ran out of trials."""
        return self.capacity <= len(self.trials) < self.task.trials

    @property
    def _budget_left(self) -> float:
        return (self.options.runs or math.inf) - self.spent

    def _left_to_propose(self) -> int:
        return int(max(min(self.task.trials, self.capacity) - len(self.trials), 0))

    def _set_aside(self, trial: Trial, aside: bool = True) -> None:
        if trial.set_aside != aside:
            trial.set_aside, self._changed[trial.number] = aside, trial

    def _seeds_owed_to(self, trial: Trial) -> list[int]:
        if self.options.buys_seeds:
            return [] if trial.started else self.options.seeds[:1]
        if self.may_stop(trial, self.options.seeds[0]) and not trial.is_out:
            return [] if trial.started else self.options.seeds[:1]
        return [] if trial.is_pruned else self.task.missing_seeds(trial)

    def _admit(self, trial: Trial) -> None:
        self.trials[trial.number] = self._pending[trial.number] = trial
        trial.position = self.coordinates.position(trial.values)
        self.proposals.take(trial)
        self._owed.extend((trial, seed) for seed in self._seeds_owed_to(trial))

    def _take_in(self, trial: Trial) -> None:
        """The sampler hears of a configuration once: of its first seed where seeds are bought, and else of all."""
        buys_seeds = self.options.buys_seeds
        has_ended = not trial.running and not self._seeds_owed_to(trial)
        if trial.number in self._pending and (trial.scores or trial.is_out) and (has_ended or buys_seeds):
            del self._pending[trial.number]
            first, scores = self.options.seeds[0], [-math.inf] * (1 + len(self.options.other_metrics))
            if buys_seeds and first in trial.scores:
                scores = [trial.scores[first], *trial.others.get(first, ())]
            elif trial.scores:
                scores = trial.means
            self.sampler.tell(trial.number, scores)
        if len(trial.scores) == len(self.options.seeds):
            self._set_aside(trial, False)
        elif trial.is_out and has_ended and (buys_seeds or trial.is_pruned):
            self._set_aside(trial)

    def _estimated(self) -> Estimates:
        if self._estimates is None:
            known = [trial for number, trial in sorted(self.trials.items()) if number not in self._pending]
            self._estimates = Estimates(self.task, self.coordinates, known, self.stages)
        return self._estimates

    def _plan_more(self, is_late: bool) -> None:
        """Owe the next run, if there is one that does not have to wait for a result."""
        has_room = self._left_to_propose() > 0
        if not self.options.buys_seeds:
            if has_room and self._affords_every_seed():
                self._owe(self._new_or_stopped())
            elif not self._running:
                self._owe(self._stopped_rival())
            return
        if is_late and (leader := self._leader()) and self.task.missing_seeds(leader):
            trial: Trial | None = leader
        elif has_room and self._budget_left >= len(self.options.seeds):
            trial = self._seed_or_new()
        else:
            trial = self._closing_run() or (None if self._running else self._stopped_rival())
        self._owe(trial)

    def _affords_every_seed(self) -> bool:
        """Of one more configuration. Without early stopping, the number of trials has seen to that."""
        if not self.options.stopping:
            return True
        waiting = sum(len(self.task.missing_seeds(trial)) for trial in self.trials.values() if not trial.is_pruned)
        return self._budget_left - waiting >= len(self.options.seeds)

    def _owe(self, trial: Trial | None) -> None:
        if trial and trial.number in self.trials:
            self._owed.append((trial, self.options.seeds[0] if trial.is_pruned else self.task.missing_seeds(trial)[0]))
        elif trial:
            self._admit(trial)

    def _new_or_stopped(self) -> Trial:
        """Stopped runs alone never show how the stages bear on the end, so they may take only so much of the cost."""
        trials = self.trials.values()
        whole = sum(bool(trial.scores or trial.running) for trial in trials)
        is_due = sum(trial.stopped_share for trial in trials) > STOPPED_COST_FOR_EACH_WHOLE * whole
        if self.stages and is_due and (stopped := self._estimated().most_promising_stopped()):
            return stopped
        new = self._proposal()
        if not self.stages or new.proposer != "model":
            return new
        return self._estimated().most_promising_stopped(against=new) or new

    def _stopped_rival(self) -> Trial | None:
        """As the search closes, one that was stopped and may yet win."""
        stopped = [trial for trial in self.trials.values() if trial.may_go_on]
        if not stopped or (self._budget_left < len(self.options.seeds) and self._estimated().ranking):
            return None
        estimates = self._estimated()
        chances = {trial: estimates.chance_to_win(trial) for trial in stopped if trial in estimates.places}
        return max(chances, key=chances.__getitem__) if max(chances.values(), default=0) >= CHANCE_TO_WIN else None

    def _proposal(self) -> Trial:
        pending = list(self._pending.values())
        return self.proposals.next(len(self.trials) - len(pending), pending, self._estimated, bool(self.stages))

    def _seed_or_new(self) -> Trial:
        new = self._new_or_stopped()
        if new.is_pruned or not self._weighs_seeds() or not (estimates := self._estimated()).ranking:
            return new
        # For those who watch: a beaten configuration is taken up again if the model changes its mind.
        leader = estimates.ranking[0]
        hopeful = {trial for trial in estimates.ranking if estimates.chance_to_overtake(trial, leader) >= CHANCE_TO_WIN}
        for trial in self.trials.values():
            if (
                trial.scores
                and not trial.unscored
                and len(trial.scores) < len(self.options.seeds)
                and trial not in hopeful
            ):
                self._set_aside(trial)
        return estimates.worth_more_than(new, list(self._pending.values())) or new

    def _weighs_seeds(self) -> bool:
        """True if a further seed now could change which configurations are tried. Otherwise seeds wait for the end.

        For example, a grid with no budget in runs tries the same ones whatever its seeds say. With several
        objectives they wait too, as a new configuration may add to the front though it is not the best in the first.
        """
        is_steered = self.options.sampler in ("auto", "tpe") and self.task.trials < self.capacity
        has_enough = len(self.trials) - len(self._pending) >= FEWEST_TO_WEIGH
        return has_enough and (is_steered or self.options.runs is not None) and not self.options.other_metrics

    def _affordable(self, runs: float) -> list[Trial]:
        return [trial for trial in self._estimated().ranking if len(self.task.missing_seeds(trial)) <= max(runs, 0)]

    def _leader(self) -> Trial | None:
        """The best that can still have every seed. If failures have left none such, the budget gives way."""
        if len(self._pending) == len(self.trials):
            return None
        return next(iter(self._affordable(self._budget_left + self._spare) or self._estimated().ranking), None)

    def _closing_run(self) -> Trial | None:
        if len(self.trials) == 1:  # there is nothing to choose, so all its seeds run at once
            (only,) = self.trials.values()
            if self.task.missing_seeds(only) and not only.is_pruned:
                return only
        leader = None if self._pending else self._leader()
        if leader is None or self.task.missing_seeds(leader):
            return leader
        if leader.running:
            return None
        rivals = [
            one for one in self._affordable(self._budget_left) if self.task.missing_seeds(one) and not one.running
        ]
        chances = {rival: self._estimated().chance_to_overtake(rival, leader) for rival in rivals}
        if rivals and max(chances.values()) >= CHANCE_TO_WIN:
            return max(rivals, key=chances.__getitem__)
        return rivals[0] if rivals and self._may_be_noise(leader, rivals[0]) else None

    def _may_be_noise(self, leader: Trial, runner_up: Trial) -> bool:
        """Until two configurations share further seeds, noise cannot be told from what a seed adds to all.

        So the leader's whole spread counts as noise here.
        """
        if any(len(trial.scores) + len(trial.running) > 1 for trial in self.trials.values() if trial is not leader):
            return False
        gap = least_clear_gap([list(leader.scores.values())], shared_seeds=1)
        return gap > 0 and leader.means[0] - runner_up.means[0] <= gap

    def _close(self) -> None:
        self.finished = True
        if not self.options.buys_seeds:
            candidates = [trial for _, trial in sorted(self.trials.items()) if self.task.may_choose(trial)]
            self.best = max(candidates, key=lambda trial: trial.means[0], default=None)
            return
        self.best = self.best or self._leader()
        for trial in self.trials.values():
            self._set_aside(trial, bool(self.task.missing_seeds(trial)) or trial.is_pruned)
