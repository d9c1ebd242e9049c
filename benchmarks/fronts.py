"""Search tables of real runs for score against seconds, and print the hypervolume of the fronts that were found."""

import argparse
from pathlib import Path

import numpy as np
import optuna

from benchmarks.search import suggested
from protosweep.statistics.ranking import pareto_front
from tests.support import simulation
from tests.support.search_tables import Table

BUDGETS = (20, 40)  # configurations


def objectives(table, values):
    return [table.score(values, 0), -table.seconds(values)]


def default_search(table):
    options = {"metric": ["val/score", "cost"], "trials": max(BUDGETS), "seeds": 1, "sampler_seed": table.repeat}
    search = simulation.new_search(table.space, **options)
    simulation.drive(search, lambda values, _seed: objectives(table, values))
    return [trial.values for trial in search.trials.values()]


def gp_sampler(table):
    """It gets the logarithms of a loss and of the seconds, as an expert would give them."""
    study = optuna.create_study(directions=["maximize"] * 2, sampler=optuna.samplers.GPSampler(seed=table.repeat))
    tried = []
    for _ in range(max(BUDGETS)):
        trial = study.ask()
        tried.append(suggested(trial, table.space))
        score, cost = objectives(table, tried[-1])
        study.tell(trial, [-np.log(-score) if score < 0 else score, -np.log(-cost)])
    return tried


def hypervolume(table, tried):
    """Of quality on unseen seeds and of log speed. Each is 0 at the table's median, and 1 at its best."""
    slowest, fastest = np.log([np.median(table.times), table.times.min()])
    points = [(1 - table.regret(one), (slowest - np.log(table.seconds(one))) / (slowest - fastest)) for one in tried]
    points = np.maximum(points, 0)
    front = points[pareto_front(points.tolist())]
    return float(front[:, 0] @ np.diff(front[:, 1], prepend=0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("--repeats", type=int, default=10)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print("mean ± standard error after", *BUDGETS, "configurations")
    for path in options.tables:
        for search in (default_search, gp_sampler):
            volumes = []
            for table in (Table(path, repeat) for repeat in range(options.repeats)):
                tried = search(table)
                volumes.append([hypervolume(table, tried[:budget]) for budget in BUDGETS])
            means, errors = np.mean(volumes, 0), np.std(volumes, 0, ddof=1) / np.sqrt(options.repeats)
            cells = [f"{mean:.3f} ± {error:.3f}" for mean, error in zip(means, errors, strict=True)]
            print(path.stem, search.__name__, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
