"""Search a real spec with early stopping and without, and compare the training time that each takes to a score.

Each search has a home of its own under FOLDER, so that none reuses another's runs. The same command goes on.
"""

import argparse
from pathlib import Path

import numpy as np

import protosweep
from protosweep.store import Store, SweepRecord


def progress_of(spec, home, *overrides):
    """The seconds that the runs have taken by the end of each, and the best signed score by then."""
    name = protosweep.sweep(spec, "confirm=null", "search.seeds=1", *overrides, home=home).name
    sweep = SweepRecord(Store(home), name)
    objective = sweep.manifest.objective
    runs = sorted(sweep.all_runs(), key=lambda run: run.record.started)
    scores = [objective.sign * run.metrics[objective.metric] if run.state == "done" else -np.inf for run in runs]
    return np.cumsum([run.record.seconds for run in runs]), np.maximum.accumulate(scores)


def mean_at(searches, seconds):
    return np.mean([best[spent <= seconds].max(initial=-np.inf) for spent, best in searches])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sampler-seeds", type=int, default=3)
    parser.add_argument("--runs", type=int, nargs=2, default=[20, 12], help="the budgets without it and with it")
    options = parser.parse_args()
    found = {"false": [], "true": []}
    for seed in range(options.sampler_seeds):
        for (prune, searches), runs in zip(found.items(), options.runs, strict=True):
            overrides = f"search.prune={prune}", f"search.runs={runs}", f"search.sampler_seed={seed}"
            searches.append(progress_of(options.spec, options.folder / f"{prune}-{seed}", *overrides))
            print(f"{overrides}: {searches[-1][1][-1]:.4g} after {searches[-1][0][-1]:.0f} s", flush=True)
    target = mean_at(found["false"], np.inf)
    budget = np.mean([spent[-1] for spent, _ in found["false"]])
    print(f"Whole runs end at a mean of {target:.4g}, after {budget:.0f} s")
    for prune, searches in found.items():
        times = np.sort(np.concatenate([spent for spent, _ in searches]))
        reached = next((seconds for seconds in times if mean_at(searches, seconds) >= target), np.inf)
        print(f"prune={prune}: the mean is there after {reached:.0f} s, and ends at {mean_at(searches, np.inf):.4g}")


if __name__ == "__main__":
    main()
