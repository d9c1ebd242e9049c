"""Simulated comparisons whose truth is known, judged by the product's own tests and its own stopping code.

Each case takes a random generator, and gives the row of the arm that is tested against the baseline.
"""

import functools
import itertools
import math
from dataclasses import replace

import numpy as np

from protosweep.analysis.sigma import sigma_table
from protosweep.numerics.curve import Leaders, curve_metrics
from protosweep.search_spaces.space import Range
from protosweep.spec.metric_names import Directions
from protosweep.spec.tested import FIRST_SEEDS
from protosweep.statistics import resamples
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule
from protosweep.statistics.examples import Count, Sample, Spread
from protosweep.statistics.rows import tested_rows as rows_of
from protosweep.statistics.stopping import next_counts
from protosweep.trainables.compositional.report import spreads as compositional_spreads
from tests.support.simulation import drive, new_search

MAX_SEEDS = 30
QUIET_SD = 0.2
# A test that knows the variances finds a gain of this many standard errors 80% of the time.
CLEAR_GAIN = 2.8016
DIFFERENT = ("better", "worse")


def cell_of(method, scores, clusters=None, first_seed=0, dataset=""):
    """`scores` are [seed, example]."""
    count = len(scores[0])
    sample = Sample(count, count if clusters is None else int(clusters.max()) + 1, "ids")
    by_seed = {str(seed): np.asarray(own, float) for seed, own in enumerate(scores, first_seed)}
    values = {seed: float(own.mean()) for seed, own in by_seed.items()}
    spreads = {seed: Spread.of_scores(sample, own, clusters) for seed, own in by_seed.items()}
    return Cell(dataset, "acc", method, values, spreads=spreads)


def judged(base, arm, seeds=None, margin=None, rule=None):
    """With `seeds="auto"`, the cells hold every seed that may be asked for."""
    if seeds != "auto":
        return rows_of([base, arm], "base", Directions(), rule or Rule(margin=margin))[1]
    rule, count = Rule(True, margin), FIRST_SEEDS
    while True:
        cells = [replace(cell, values=dict(list(cell.values.items())[:count])) for cell in (base, arm)]
        if not (more := next_counts(cells, "base", rule, MAX_SEEDS)):
            return rows_of(cells, "base", Directions(), rule)[1]
        count = max(more.values())


def _length(seeds):
    return MAX_SEEDS if seeds == "auto" else seeds


def right_or_wrong(generator, examples, seeds, gain=0.0, seed_sd=QUIET_SD):
    """Two arms [seed, example] that disagree on 10% of the examples. Each seed flips a few answers of its own."""
    flipped = (seed_sd / 100) ** 2 * examples
    share = gain / 100 / (1 - 2 * flipped) / 2
    kind = generator.choice(4, examples, p=[0.75, 0.15, 0.05 - share, 0.05 + share])
    answers = (kind == 0) | (kind == 2), (kind == 0) | (kind == 3)
    return [100.0 * (own ^ (generator.random((_length(seeds), examples)) < flipped)) for own in answers]


def quiet(generator, examples=2000, seeds=5, gain=0.0, unpaired=False, only_a_count=False):
    base, arm = right_or_wrong(generator, examples, seeds, gain)
    cells = [cell_of("base", base), cell_of("arm", arm, first_seed=100 if unpaired else 0)]
    if only_a_count:
        cells = [replace(cell, spreads={}, count=Count(examples, 100.0)) for cell in cells]
    return judged(*cells, seeds)


def clear_gain_when_quiet(seeds, examples=2000):
    return CLEAR_GAIN * math.sqrt(100**2 * 0.1 / examples + 2 * QUIET_SD**2 / seeds)


def normal_scores(generator, seeds, seed_sd, example_sd, gain=0.0, clusters=None, examples=300):
    """Two arms [seed, example]. Their difference has these two sds. The examples of a cluster move as one."""
    units = examples if clusters is None else clusters.max() + 1
    shared = generator.normal(0, example_sd * math.sqrt(units), units)
    shared = shared if clusters is None else shared[clusters]
    # Half of the seeds' variance moves all examples alike, and half moves each by itself.
    whole = generator.normal(0, seed_sd / 2, (2, _length(seeds), 1))
    each = generator.normal(0, seed_sd / 2 * math.sqrt(len(shared)), (2, _length(seeds), len(shared)))
    base, arm = 50 + whole + each
    return base, arm + shared + gain


def mixed(generator, seeds, seed_sd, example_sd=1.0, gain=0.0, unpaired=False):
    base, arm = normal_scores(generator, seeds, seed_sd, example_sd, gain)
    return judged(cell_of("base", base), cell_of("arm", arm, first_seed=100 if unpaired else 0), seeds)


def one_run_baseline(generator):
    base, arm = normal_scores(generator, 5, 3.0, 1.0)
    return judged(replace(cell_of("base", [np.full(base.shape[1], 50.0)]), ignores_seed=True), cell_of("arm", arm))


def one_run_each(generator, examples=500, sampled=False):
    """Evaluations under `ignores_seed`. If they are `sampled`, a tenth of the answers would differ in another run."""
    arms = right_or_wrong(generator, examples, 1, seed_sd=100 * math.sqrt(0.1 / examples) if sampled else 0)
    return judged(
        *(replace(cell_of(name, own), ignores_seed=True) for name, own in zip(("base", "arm"), arms, strict=True))
    )


def returns(generator, seeds=5, tasks=1):
    """Under `splits: none`. Each run is the mean of 20 episodes, and a fifth of the runs learn only half as much."""
    scales, cells = {str(task): (-500.0 * task, 500.0 / (1 + task)) for task in range(tasks)}, []
    for (task, (low, high)), name in itertools.product(scales.items(), ("base", "arm")):
        skill = generator.choice([0.4, 0.8], (seeds, 1), p=[0.2, 0.8]) + generator.normal(0, 0.05, (seeds, 1))
        means = low + (high - low) * (skill + generator.normal(0, 0.2, (seeds, 20))).clip(0, 1).mean(1)
        cells.append(Cell(task, "reward", name, {str(seed): float(mean) for seed, mean in enumerate(means)}))
    return sigma_table(cells, "base", rule=Rule(has_splits=False), overall=True, scales=scales).rows[-1]


def clustered(generator, uneven=False, told=True):
    sizes = np.round(np.geomspace(15, 120, 20)).astype(int) if uneven else np.full(20, 50)
    clusters = np.repeat(np.arange(20), sizes)
    arms = normal_scores(generator, 5, QUIET_SD, 1.0, clusters=clusters)
    base, arm = (own + generator.normal(0, 5, len(clusters)) for own in arms)
    return judged(cell_of("base", base, clusters if told else None), cell_of("arm", arm, clusters if told else None))


def rare_disagreements(generator, examples=350):
    """The arm's true gain is the margin, and it is never wrong where the baseline is right.

    With fewer examples, no result at all would pass for equivalence.
    """
    kind = generator.choice(3, examples, p=[0.9, 0.09, 0.01])
    cells = [cell_of(name, [100.0 * right] * 5) for name, right in [("base", kind == 0), ("arm", kind != 1)]]
    return judged(*cells, margin=1.0)


def overall(generator):
    cells = []
    for dataset, examples in enumerate([500, 1000, 2000, 4000]):
        arms = right_or_wrong(generator, examples, 5)
        cells += [cell_of(name, own, dataset=str(dataset)) for name, own in zip(("base", "arm"), arms, strict=True)]
    return sigma_table(cells, "base", overall=True).rows[-1]


def f1(generator, examples=500, gain=0.0):
    labels, cells = (generator.random(examples) < 0.3).astype(int), []
    for name, arm in zip(("base", "arm"), right_or_wrong(generator, examples, 5, gain), strict=True):
        cell = Cell("", "f1", name, {})
        for seed, right in enumerate(arm):
            measure = resamples.f1(labels, np.where(right > 0, labels, 1 - labels), 1)
            figures = np.array([measure(weight) for weight in resamples.weights(examples)])
            cell.values[str(seed)] = measure(np.ones(examples))
            cell.spreads[str(seed)] = Spread.of_resamples(Sample(examples, examples), figures, 1.0)
        cells.append(cell)
    return judged(*cells)


class CompositionalPopulation:
    """Two methods, each a disturbed copy of real scores [image, pair], and `SEEDS` lightly disturbed runs of each.

    The population holds each image twice, once with the methods swapped, so without a `boost` they are equal.
    """

    SEEDS = 20

    def __init__(self, scores, candidates, boost=0.0):
        generator, truth = np.random.default_rng(0), candidates.truth
        self.images, size = len(truth), scores.std(1).mean()
        methods = [scores + generator.normal(0, 0.15 * size, scores.shape) for _ in range(2)]
        self.runs = []
        for order, extra in [((0, 1), 0.0), ((1, 0), boost * size)]:
            doubled = np.concatenate([methods[place] for place in order])
            doubled[np.arange(len(doubled)), np.tile(truth, 2)] += extra
            seeded = (doubled + generator.normal(0, 0.02 * size, doubled.shape) for _ in range(self.SEEDS))
            self.runs.append([self._leaders(own, candidates) for own in seeded])

    @staticmethod
    def _leaders(scores, candidates):
        found = {"truth": np.tile(candidates.truth, 2)}
        found["truth_is_seen"] = np.isin(found["truth"], candidates.seen)
        for group, name in enumerate(["seen", "unseen"]):
            pairs = np.flatnonzero(candidates.groups == group)
            found |= {f"{name}_pair": pairs[scores[:, pairs].argmax(1)], f"{name}_score": scores[:, pairs].max(1)}
        return found

    def __call__(self, generator):
        images, cells = generator.integers(2 * self.images, size=self.images), []
        for name, runs in zip(("base", "arm"), self.runs, strict=True):
            cell = Cell("", "auc", name, {})
            for seed, place in enumerate(generator.choice(self.SEEDS, 5, replace=False)):
                leaders = {key: values[images] for key, values in runs[place].items()}
                cell.values[str(seed)] = curve_metrics(Leaders(**leaders))["auc"]
                outputs = {f"closed/{key}": values for key, values in leaders.items()}
                cell.spreads[str(seed)] = compositional_spreads(outputs, {})["test/closed/auc"]
            cells.append(cell)
        return judged(*cells)


@functools.cache
def _regret(sampler_seed, best):
    """How far a short search ends from the best setting."""
    draw = np.random.default_rng([sampler_seed, int(best * 10)])
    search = new_search({"x": Range(low=0, high=1)}, sampler="tpe", trials=5, seeds=1, sampler_seed=sampler_seed)
    drive(search, lambda values, _seed: [-10 * abs(values["x"] - best) + draw.normal(0, QUIET_SD)])
    return 10 * abs(search.best.values["x"] - best)


def tuned_alike(generator, repeats, searches=2000):
    """Two methods whose best settings mirror each other. Each repeat is one of so many real searches."""
    sampler_seeds = generator.choice(searches, repeats, replace=False).tolist()
    fresh = 2 if repeats > 1 else 5
    cells = []
    for name, best in [("base", 0.3), ("arm", 0.7)]:
        regrets = np.repeat([_regret(seed, best) for seed in sampler_seeds], fresh)
        scores = normal_scores(generator, len(regrets), QUIET_SD, 0.1)[1] - regrets[:, None]
        cells.append(cell_of(name, scores))
    if repeats == 1:
        return judged(*cells)
    seeds = [[str(2 * repeat), str(2 * repeat + 1)] for repeat in range(repeats)]
    return judged(*(cell.by_repeat(seeds) for cell in cells), rule=Rule(repeats=True))


def simulate(case, repeats, **options):
    return [case(np.random.default_rng(repeat), **options) for repeat in range(repeats)]


def share(rows, outcomes=DIFFERENT):
    return float(np.mean([row.outcome in outcomes for row in rows]))


def three_errors(rate, repeats):
    return 3 * math.sqrt(rate * (1 - rate) / repeats)
