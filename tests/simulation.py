"""The real search and the real statistics, on synthetic objectives with known answers."""

import math
import random

from protosweep import spec
from protosweep.platform.optuna.sampler import OptunaSampler
from protosweep.reports.sigma import Cell, sigma_table
from protosweep.search_spaces.space import Range
from protosweep.sweeps.search import Search
from protosweep.trainables.core.job import Floor

SPACE = {"x": Range(low=0.01, high=2, log=True), "k": [3, 5, 7, 10]}
EPOCHS = 12


def drive(search, curve_of):
    """Run a search to its end, one run at a time. Returns the epochs that it took."""
    epochs = 0
    while asked := search.ask():
        trial, seed = asked
        curve, floor = curve_of(trial.values, seed), Floor("score", 1, search.floor())
        history = [{"score": value} for value in curve]
        length = next((end for end in range(1, len(curve)) if floor.levels and floor.fails(history[:end])), len(curve))
        epochs += length
        search.tell(trial, seed, curve[-1], curve, pruned=length < len(curve))
    return epochs


def loss_of(values):
    """How far below the best configuration this one truly is, in units of one run's noise."""
    return 2 * math.log10(values["x"] / 0.3) ** 2 + 0.1 * (values["k"] - 5) ** 2


def noisy_search(repeat, seeds, race, prune=False, trials=30):
    """The winner's regret, and the epochs spent."""

    def curve_of(values, seed):
        draw = random.Random(f"{repeat} {values} {seed}")
        final = 30 - loss_of(values) + draw.gauss(0, 1)
        return [final * (1 - 0.5 ** (epoch + 1)) + draw.gauss(0, 0.3) for epoch in range(EPOCHS - 1)] + [final]

    options = spec.Search(seeds=list(range(seeds)), race=race, prune=prune, sampler_seed=repeat)
    search = Search(SPACE, options, trials, OptunaSampler)
    epochs = drive(search, curve_of)
    return loss_of(search.best.values), epochs


def equal_arms(repeat, trials=20):
    """The verdict on fresh seeds, the verdict on the search's own seeds, and whether the best run looks 2 sd better."""
    draw = random.Random(repeat)
    search = Search(SPACE, spec.Search(sampler_seed=repeat), trials, OptunaSampler)
    drive(search, lambda _values, _seed: [draw.gauss(0, 1)])

    def verdict(winner):
        arms = {"winner": winner, "baseline": {seed: draw.gauss(0, 1) for seed in winner}}
        return (
            sigma_table([Cell("", "score", name, values) for name, values in arms.items()], "baseline").rows[0].outcome
        )

    best_run = max(score for trial in search.trials for score in trial.scores.values())
    baseline = [draw.gauss(0, 1) for _ in range(3)]
    naive = sigma_table([Cell("", "score", "baseline", dict(enumerate(baseline)))], None).rows[0].summary
    return (
        verdict({seed: draw.gauss(0, 1) for seed in range(5)}),
        verdict(search.best.scores),
        best_run > naive.mean + 2 * naive.sd,
    )
