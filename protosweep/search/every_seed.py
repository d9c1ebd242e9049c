"""A search that gives each configuration every seed, and chooses the best mean."""

from protosweep.search.search import NewSampler, Past, Search, Task, Trial
from protosweep.statistics.ranking import best_first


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
        if not missing or trial.cut_short:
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
