"""How often verdicts are false, and how often they find a true gain, with noise from both seeds and examples."""

import argparse
import math
import statistics
from pathlib import Path

import numpy as np

from protosweep.data.readers import read_dataset
from protosweep.trainables.compositional.evaluation import Candidates
from tests.support import two_noises as cases

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--repeats", type=int, default=2000, help="A fifth as many are run for F1 and the AUC.")
parser.add_argument("--data", type=Path, help="A compositional data set, for the AUC.")
parser.add_argument("--scores", type=Path, help="Real scores of its test images, as for `protosweep score`.")
arguments = parser.parse_args()
FEWER = arguments.repeats // 5
# The power that the design promises, in percent, with 3, 5 and 10 seeds and under `auto`.
POWERS = {"mostly examples": (77, 80, 81, 77), "mixed": (47, 70, 79, 85), "seeds only": (35, 57, 70, 93)}


def false_rate(title, case, repeats=arguments.repeats, outcomes=cases.DIFFERENT, **options):
    rate = cases.share(cases.simulate(case, repeats, **options), outcomes)
    is_met = rate <= 0.05 + cases.three_errors(0.05, repeats)
    print(f"false, {title}: {rate:.1%} of {repeats}{'' if is_met else ', above the level'}", flush=True)


def power(title, case, target=None, repeats=arguments.repeats, **options):
    rows = cases.simulate(case, repeats, **options)
    rate, deltas = cases.share(rows, ["better"]), np.array([row.test.difference.delta for row in rows])
    text = f"power, {title}: {rate:.1%} of {repeats}, with {statistics.fmean(row.test.seeds for row in rows):.1f} seeds"
    if target:
        is_met = rate >= target / 100 - cases.three_errors(target / 100, repeats)
        print(f"{text}; the target of {target}% is {'met' if is_met else 'missed'}", flush=True)
    else:
        print(f"{text}; a test that knew the variance has {np.mean(deltas > 1.96 * deltas.std()):.1%}", flush=True)


for seeds in (5, "auto"):
    for examples in (500, 2000, 10_000):
        false_rate(f"quiet, {examples} examples, {seeds} seeds", cases.quiet, examples=examples, seeds=seeds)
for seeds in (3, 5, 10, "auto"):
    for seed_sd in (0.1, 1, 3, 30):
        false_rate(f"seeds' sd {seed_sd} times the examples', {seeds} seeds", cases.mixed, seeds=seeds, seed_sd=seed_sd)
false_rate("a one-run baseline", cases.one_run_baseline)
for examples in (100, 500, 2000):
    false_rate(f"ignores_seed, {examples} examples", cases.one_run_each, examples=examples)
false_rate("ignores_seed, though the answers are sampled", cases.one_run_each, sampled=True)
for seeds in (3, 5, 10):
    false_rate(f"no splits, {seeds} seeds", cases.returns, seeds=seeds)
false_rate("no splits, overall on four scaled tasks", cases.returns, tasks=4)
false_rate("20 clusters", cases.clustered)
false_rate("20 uneven clusters", cases.clustered, uneven=True)
false_rate("20 clusters that are not declared", cases.clustered, told=False)
false_rate("equivalence with rare disagreements", cases.rare_disagreements, outcomes=["equivalent"])
false_rate("overall, on four data sets", cases.overall)
for repeats in (1, 3, 5, 10):
    title = f"tuned alike, {repeats} repeat(s), read as a claim about methods"
    false_rate(title, lambda generator, own=repeats: cases.tuned_alike(generator, own))
false_rate("unpaired seeds, quiet", cases.quiet, unpaired=True)
false_rate("unpaired seeds, mixed", cases.mixed, seeds=5, seed_sd=2, unpaired=True)
false_rate("a bare count", cases.quiet, only_a_count=True)
false_rate("F1", cases.f1, FEWER)

for noise, targets in POWERS.items():
    for seeds, target in zip((3, 5, 10, "auto"), targets, strict=True):
        title, planned = f"{noise}, {seeds} seeds", 10 if seeds == "auto" else seeds
        if noise == "mostly examples":
            power(title, cases.quiet, target, seeds=seeds, gain=cases.clear_gain_when_quiet(planned))
        else:
            example_sd = 1.0 if noise == "mixed" else 0.0  # mixed noises are equal with three seeds
            gain = cases.CLEAR_GAIN * math.sqrt(3 / planned + example_sd**2)
            power(title, cases.mixed, target, seeds=seeds, seed_sd=math.sqrt(3), example_sd=example_sd, gain=gain)
power("unpaired seeds", cases.quiet, unpaired=True, gain=cases.clear_gain_when_quiet(5))
power("a bare count", cases.quiet, only_a_count=True, gain=cases.clear_gain_when_quiet(5))
power("F1", cases.f1, repeats=FEWER, gain=cases.clear_gain_when_quiet(5, 500))

if arguments.data:
    candidates = Candidates.of(read_dataset(arguments.data), "test")
    scores = np.load(arguments.scores).reshape(len(candidates.truth), -1).astype(float)
    false_rate("the compositional AUC", cases.CompositionalPopulation(scores, candidates), FEWER)
    power("the compositional AUC", cases.CompositionalPopulation(scores, candidates, boost=0.025), repeats=FEWER)
