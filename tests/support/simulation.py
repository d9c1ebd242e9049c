"""The real search and the real statistics, on synthetic objectives with known answers."""

import functools
import math
import random

import numpy as np

from protosweep import spec
from protosweep.analysis.effects import effects_of
from protosweep.analysis.sigma import sigma_table, tested_rows
from protosweep.platform.optuna.sampler import OptunaSampler
from protosweep.search.search import Search
from protosweep.search.trials import Past, Task
from protosweep.search_spaces.space import Range
from protosweep.spec.metric_names import Directions
from protosweep.spec.tested import FIRST_SEEDS
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule
from protosweep.statistics.stopping import next_counts

SPACE = {"x": Range(low=0.01, high=2, log=True), "k": [3, 5, 7, 10]}
NO_PAST = Past()


def new_search(space, past=NO_PAST, limits=(), **options):
    whole = spec.Spec(name="simulated", method="none", search=options, minimize=["cost"])
    whole.space = space
    return Search(Task(space, whole.search, whole.trials, (), limits), OptunaSampler, past)


def drive(search, score, workers=1):
    """Run a search to its end. `score` gives a number, or a list with each objective's. Returns the runs in order."""
    running, handed = [], []
    while True:
        while len(running) < workers and (asked := search.ask()):
            running.append(asked)
            handed.append((asked[0].number, asked[1]))
        if not running:
            assert search.finished
            return handed
        trial, seed = running.pop(len(running) // 2)
        search.tell(trial, seed, np.atleast_1d(score(trial.values, seed)).tolist())


def verdicts_after(search, draw):
    """Of equal arms: on fresh seeds, on the search's own, and whether its best run looks 2 sd better."""

    def verdict(winner):
        arms = {"winner": winner, "baseline": {seed: draw.gauss(0, 1) for seed in winner}}
        return (
            sigma_table([Cell("", "score", name, values) for name, values in arms.items()], "baseline").rows[0].outcome
        )

    best_run = max(score for trial in search.trials.values() for score in trial.scores.values())
    baseline = [draw.gauss(0, 1) for _ in range(3)]
    naive = sigma_table([Cell("", "score", "baseline", dict(enumerate(baseline)))], None).rows[0].summary
    return (
        verdict({seed: draw.gauss(0, 1) for seed in range(5)}),
        verdict(search.best.scores),
        best_run > naive.mean + 2 * naive.sd,
    )


# Each draws paired differences with a mean of 0 and an sd of 1.
NOISES = {
    "normal": lambda generator, count: generator.normal(size=count),
    "heavy-tailed": lambda generator, count: generator.standard_t(3, count) / math.sqrt(3),
    "two-peaked": lambda generator, count: 0.95 * generator.choice([-1, 1], count) + generator.normal(0, 0.312, count),
}


def until_decided(repeat, gains, noise="normal", margin=None, max_seeds=60):
    """Each arm's verdict and number of seeds, from the product's own stopping code. `gains` are the true ones."""
    generator = np.random.default_rng(repeat)
    # With several arms, half of a difference's variance is the baseline's, which they share.
    share = math.sqrt(0.5) if len(gains) > 1 else 0.0
    values = {"base": share * NOISES[noise](generator, max_seeds)}
    for arm, gain in enumerate(gains):
        values[str(arm)] = gain + math.sqrt(1 - share**2) * NOISES[noise](generator, max_seeds)
    of_the_seed = generator.normal(size=max_seeds)
    rule, counts, more = Rule(True, margin), {}, {("", name): FIRST_SEEDS for name in values}
    while more:
        counts |= more
        cells = [
            Cell("", "score", name, dict(enumerate((own + of_the_seed)[: counts["", name]].tolist())))
            for name, own in values.items()
        ]
        more = next_counts(cells, "base", rule, max_seeds)
    return [(row.outcome, len(row.cell.values)) for row in tested_rows(cells, "base", Directions(), rule)[1:]]


WIDE_SPACE = SPACE | {"y": Range(low=0, high=1), "kind": ["a", "b", "c"]}
# Each moves the score by 1 from its worst value to its best.
SHAPES = {
    "slope": ("y", lambda values: values["y"]),
    "peak": ("x", lambda values: -((math.log(values["x"] / math.sqrt(0.02)) / math.log(math.sqrt(200))) ** 2)),
    "choice": ("kind", lambda values: float(values["kind"] == "b")),
}


def searched(repeat, shape="slope", size=0.0, trials=30, **options):
    """A search in which one setting moves the score by `size` seed sds."""
    draw = random.Random(f"importance {repeat}")
    search = new_search(WIDE_SPACE, trials=trials, sampler_seed=repeat, prune=False, **options)
    drive(search, lambda values, _seed: size * SHAPES[shape][1](values) + draw.gauss(0, 1))
    return search


def drive_curves(search, curve_of):
    """As `drive`, with one worker, for runs that give a curve and may be stopped."""
    while asked := search.ask():
        trial, seed = asked
        curve, stages = curve_of(trial.values, seed), search.stages
        values = stages.values_of(curve) if stages and search.may_stop(trial, seed) else []
        others = [one.at_stages for one in search.trials.values() if one is not trial]
        stops = [stages.steps[stage] for stage, value in enumerate(values) if not stages.goes_on(stage, value, others)]
        if stops:
            search.tell(trial, seed, None, [one for one in curve if one[0] <= stops[0]], stages.share_at(stops[0]))
        else:
            search.tell(trial, seed, [curve[-1][1]], curve)


def searched_along_curves(repeat, runs=20, epochs=9):
    """A search with early stopping, in which no setting moves the result. `k` sets how quickly a run learns.

    A run's luck is the same all along its curve, so a slow run that survives the stages is a lucky one.
    """
    luck = functools.cache(lambda values, seed: random.Random(f"{repeat} {values} {seed}").gauss(0, 1))

    def curve_of(values, seed):
        end = luck(repr(values), seed)
        return [(step, end - values["k"] / 2 * (1 - step / epochs)) for step in range(1, epochs + 1)]

    search = new_search(WIDE_SPACE, runs=runs, sampler_seed=repeat)
    drive_curves(search, curve_of)
    return search


def effects_in(search):
    return effects_of(WIDE_SPACE, list(search.trials.values()), search.stages)


def called_important(search):
    return set(effects_in(search).shown)
