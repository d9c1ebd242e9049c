"""The CPU time that the default search takes to hand out a run, after so many configurations, and its memory."""

import random
import resource
import statistics
import time

from threadpoolctl import threadpool_limits

from protosweep.search.trials import Past, Trial
from protosweep.search_spaces.space import Range
from tests.support import simulation

SPACE = simulation.WIDE_SPACE | {"z": Range(low=0, high=1), "width": [16, 32, 64, 128, 256]}
TIMED = 10
draw = random.Random(0)


def result(values, objectives):
    score = sum(shape(values) for _, shape in simulation.SHAPES.values()) + draw.gauss(0, 0.1)
    return [score, -values["width"] * values["y"]][:objectives]


def earlier(count, objectives):
    """One in eight has every seed."""
    search, trials = simulation.new_search(SPACE, sampler="random", trials=count, seeds=1), []
    for number in range(count):
        values = search.ask()[0].values
        results = {seed: result(values, objectives) for seed in range(1 if number % 8 else 3)}
        scores, others = ({seed: own[part] for seed, own in results.items()} for part in (0, slice(1, None)))
        trials.append(Trial(values, number, scores, others))
    return Past(trials)


def seconds(count, workers, objectives):
    metric = ["val/score", "cost"][:objectives]
    search, running, found = (
        simulation.new_search(SPACE, earlier(count, objectives), metric=metric, runs=10_000),
        [],
        [],
    )
    while len(found) < TIMED + workers - 1:
        start = time.process_time()
        running.append(search.ask())
        found.append(time.process_time() - start)
        if len(running) == workers:
            trial, seed = running.pop(0)
            search.tell(trial, seed, result(trial.values, objectives))
    return found[-TIMED:]


seconds(10, 1, 1)  # for the imports
threadpool_limits(1)  # as a sweep does
for count in (30, 130, 160, 1600):
    for workers, objectives in [(1, 1), (8, 1), (1, 2), (8, 2)]:
        found = seconds(count, workers, objectives)
        print(
            f"{count} configurations, {workers} at once, {objectives} objective(s): "
            f"median {statistics.median(found):.3f} s, at most {max(found):.3f} s",
            flush=True,
        )
print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB")
