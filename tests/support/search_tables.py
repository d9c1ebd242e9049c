"""Tables in which every configuration was really trained with several seeds, so that a search can be replayed."""

import copy
import functools
import heapq
import json
import zlib

import numpy as np

from protosweep import spec
from protosweep.platform.optuna.sampler import OptunaSampler
from protosweep.search.search import Search
from protosweep.search.trials import Past, Task

SEARCH_SEEDS = 3


@functools.cache
def _read(path):
    """The space, the seconds, the scores [setting, ..., seed], their quality, and its best and median mean."""
    with np.load(path) as arrays:
        space, scores = json.loads(str(arrays["space"])), arrays["score"].astype(float)
        seconds = arrays["seconds"]
    quality = -np.log(-scores) if path.name.startswith("hpolib") else scores
    return space, seconds, scores, quality, quality.mean(-1).max(), np.median(quality.mean(-1))


class Table:
    """One repeat, with the seeds shuffled. A search may use the first three, and its choice is scored on the others."""

    def __init__(self, path, repeat):
        self.space, self.times, self.scores, self.quality, self.top, self.middle = _read(path)
        self.repeat = repeat
        self.seeds = np.random.default_rng([repeat, zlib.crc32(path.name.encode())]).permutation(self.scores.shape[-1])

    def _place(self, values):
        return tuple(choices.index(values[key]) for key, choices in self.space.items())

    def score(self, values, seed):
        return float(self.scores[self._place(values)][self.seeds[seed]])

    def seconds(self, values):
        return float(self.times[self._place(values)])

    def regret(self, values):
        """0 for the table's best mean, and 1 for its median."""
        quality = self.quality[self._place(values)][self.seeds[SEARCH_SEEDS:]].mean()
        return float((self.top - quality) / (self.top - self.middle))


def _replay(search, table, workers=1):
    """Runs take the time that they really took. It pauses after each run that it hands out."""
    running, now = [], 0.0
    while True:
        while len(running) < workers and (asked := search.ask()):
            trial, seed = asked
            heapq.heappush(running, (now + table.seconds(trial.values), trial.number, seed))
            yield
        if not running:
            return
        now, number, seed = heapq.heappop(running)
        trial = search.trials[number]
        search.tell(trial, seed, [table.score(trial.values, seed)])


def _with_a_budget(table, runs, trials=()):
    options = spec.Search(runs=runs, sampler_seed=table.repeat)
    return Search(Task(table.space, options, runs - SEARCH_SEEDS + 1), OptunaSampler, Past(trials))


def default_search(table, budgets, workers=1):
    """The regret at each budget. A budget changes nothing until the search closes, so they share their first runs."""
    search, regrets = _with_a_budget(table, max(budgets)), {}
    for spent, _ in enumerate(_replay(search, table, workers), 1):
        budget = spent + SEARCH_SEEDS - 1
        if budget not in budgets:
            continue
        trials = copy.deepcopy(list(search.trials.values()))
        for trial in trials:
            trial.scores |= {seed: table.score(trial.values, seed) for seed in trial.running}
            trial.unscored.clear()
        closing = _with_a_budget(table, budget, trials)
        list(_replay(closing, table, workers))
        regrets[budget] = table.regret(closing.best.values)
    return regrets
