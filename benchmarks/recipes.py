"""The spread between seeds of each training recipe, on validation alone.

Each keeps its last epoch. The best epoch is chosen on these same images, so its score here would hide its noise.
"""

import argparse
import statistics
from concurrent.futures import ProcessPoolExecutor

import protosweep
from protosweep.system.environment import usable_cores

RECIPES = {
    "constant": [],
    "constant, averaged": ["average=true"],
    "cosine": ["schedule=cosine"],
    "cosine, averaged": ["schedule=cosine", "average=true"],
}
ARMS = [["method=cluspro"], ["method=lgpro", "k=5"]]


def score(task):
    spec, overrides, seed = task
    return protosweep.run(spec, "keep=last", *overrides, seed=seed).metrics["val/closed/auc"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spec", required=True, help="a spec whose params hold the data and the backbone")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    seeds = range(50, 50 + options.seeds)
    with ProcessPoolExecutor(usable_cores()) as pool:
        for name, recipe in RECIPES.items():
            one, other = (list(pool.map(score, [(options.spec, arm + recipe, seed) for seed in seeds])) for arm in ARMS)
            pooled = statistics.fmean(map(statistics.variance, (one, other))) ** 0.5
            paired = statistics.stdev(a - b for a, b in zip(one, other, strict=True))
            print(
                f"{name}: mean {statistics.fmean(one + other):.1f}, sd {pooled:.2f}, sd of the difference {paired:.2f}"
            )
