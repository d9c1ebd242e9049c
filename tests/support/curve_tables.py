"""Tables of real learning curves, on which a search with early stopping is replayed. Costs are in whole runs."""

import functools
import heapq
import itertools

import numpy as np

from protosweep import spec
from protosweep.platform.optuna.sampler import OptunaSampler
from protosweep.search.search import Search
from protosweep.search.trials import Past, Task
from protosweep.search_spaces.space import Range


class Curves:
    """`places` [row, setting] lie between 0 and 1. Lower `curves` [row, step] are better, and NaN has diverged."""

    def __init__(self, places, curves, steps):
        self.places, self.curves, self.steps = places, curves, steps
        self.finals = np.where(np.isnan(curves[:, -1]), np.inf, curves[:, -1])
        self.space = {f"x{axis}": Range(low=0.0, high=1.0, type="float") for axis in range(places.shape[1])}

    @classmethod
    @functools.cache
    def read(cls, path):
        with np.load(path) as arrays:
            settings = arrays["x"].astype(float)
            settings[:, arrays["log"]] = np.log(settings[:, arrays["log"]])
            places = (settings - settings.min(0)) / np.maximum(np.ptp(settings, axis=0), 1e-12)
            return cls(places, arrays["curve"][:, 0].astype(float), arrays["steps"].astype(float))

    def nearest(self, place, tried):
        distances = np.square(self.places - place).sum(1)
        distances[list(tried)] = np.inf
        return int(distances.argmin())

    def regret(self, final):
        """0 for the table's best final value, and 1 for its best quartile or anything worse."""
        best, quartile = self.finals.min(), np.quantile(self.finals, 0.25, method="lower")
        return float(min((final - best) / (quartile - best), 1.0))

    def regrets(self, runs, budgets):
        """Of the best whole run within each budget. `runs` are in the order in which they started: (row, share)."""
        spent = np.cumsum([share for _, share in runs])
        finals = np.array([self.finals[row] if share == 1 else np.inf for row, share in runs])
        return [self.regret(finals[spent <= budget + 1e-9].min(initial=np.inf)) for budget in budgets]

    def curve(self, row, share=1.0):
        """As a search sees it: signed, without NaN, and up to that share of the steps."""
        is_seen = np.isfinite(self.curves[row]) & (self.steps <= share * self.steps[-1] + 1e-9)
        return list(zip(self.steps[is_seen].tolist(), (-self.curves[row, is_seen]).tolist(), strict=True))


class SearchOfRows(Search):
    """Each proposal goes to the nearest row that was not tried."""

    def __init__(self, table, runs, repeat, prune):
        whole = spec.Spec(name="replay", method="none")
        whole.space, whole.search = table.space, spec.Search(runs=runs, seeds=1, sampler_seed=repeat, prune=prune)
        self.table, self.rows = table, {}
        super().__init__(Task(table.space, whole.search, min(whole.trials, len(table.places))), OptunaSampler, Past())

    def _proposal(self):
        trial = super()._proposal()
        self.proposals.starts.clear()
        tried = [self.rows[number] for number in self.trials]
        self.rows[trial.number] = self.table.nearest(list(trial.values.values()), tried)
        trial.values = dict(zip(self.table.space, self.table.places[self.rows[trial.number]].tolist(), strict=True))
        return trial


def replay(table, budget, repeat, prune=True, workers=1):
    """The search's runs, in the order in which they started: each one's row, and the share of it that was trained."""
    search, order = SearchOfRows(table, budget, repeat, prune), itertools.count()
    events, now, passed, runs = [], 0.0, {}, []
    started_at, latest_run = {}, {}

    def go_on(trial, step):
        """To its next look: a stage, the first NaN, or its end."""
        looks = [table.steps[-1]]
        if search.may_stop(trial, 0):
            looks += [*table.steps[np.isnan(table.curves[search.rows[trial.number]])][:1]]
            looks += search.stages.steps if search.stages else []
        step = min(look for look in looks if look > step)
        heapq.heappush(events, (started_at[trial] + step / table.steps[-1], next(order), trial, step))

    while True:
        while len(events) < workers and (asked := search.ask()):
            started_at[asked[0]], latest_run[asked[0]] = now, len(runs)
            runs.append(None)
            go_on(asked[0], 0)
        if not events:
            return runs
        now, _, trial, step = heapq.heappop(events)
        row, share, stages = search.rows[trial.number], step / table.steps[-1], search.stages
        curve, runs[latest_run[trial]] = table.curve(row, share), (row, share)
        if np.isnan(table.curves[row, table.steps == step]).any():
            trial.has_diverged = search.may_stop(trial, 0)
            runs[latest_run[trial]] = row, share if trial.has_diverged else 1
            search.tell(trial, 0, None, curve, share * trial.has_diverged)
        elif share == 1:
            search.tell(trial, 0, [-table.finals[row]], curve)
        else:
            passed[trial] = stages.values_of(curve)
            others = [one.at_stages or passed.get(one, ()) for one in search.trials.values() if one is not trial]
            if not passed[trial] or stages.goes_on(len(passed[trial]) - 1, passed[trial][-1], others):
                go_on(trial, step)
            else:
                search.tell(trial, 0, None, curve, share)
