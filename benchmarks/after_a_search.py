"""After the default search over four settings: false verdicts, and how often a setting is said to have mattered."""

import argparse
import random
from collections import Counter

from tests.support import simulation

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--null-repeats", type=int, default=200)
parser.add_argument("--repeats", type=int, default=40)
parser.add_argument("--trials", type=int, default=20)
parser.add_argument("--curves", action="store_true", help="stop runs early, on curves that cross and all end alike")
options = parser.parse_args()

counts = Counter()
for repeat in range(options.null_repeats):
    if options.curves:
        search = simulation.searched_along_curves(repeat, runs=options.trials)
    else:
        search = simulation.searched(repeat, trials=options.trials)
    fresh, own_seeds, best_run = simulation.verdicts_after(search, random.Random(repeat))
    counts[f"on fresh seeds, {fresh}"] += 1
    counts[f"on the search's own seeds, {own_seeds}"] += 1
    counts["the best run is over 2 sd above the baseline"] += best_run
    found = simulation.effects_in(search)
    if found.stages:
        counts["at the first stage, the setting that sets the speed is named"] += "k" in found.shown
        counts["at the first stage, another is named"] += bool(set(found.shown) - {"k"})
    counts["a setting is said to have mattered"] += bool(found.shown and not found.stages)
    counts["runs"] += search.spent
print(f"Of {options.null_repeats} searches in which all is equal:", *sorted(counts.items()), sep="\n", flush=True)

for shape, (key, _) in {} if options.curves else simulation.SHAPES.items():
    searches = [simulation.searched(repeat, shape, 2, options.trials) for repeat in range(options.repeats)]
    named = [simulation.called_important(search) for search in searches]
    found, others = sum(key in own for own in named), sum(bool(own - {key}) for own in named)
    print(f"a {shape} of 2 sds is found in {found} of {options.repeats}, and another setting in {others}", flush=True)
