"""One arm's values on one metric, with what is known of its test examples."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from protosweep.errors import InputError
from protosweep.statistics.examples import Count, ExampleNoise, Sample, Spread

# With a coarse metric, fewer seeds than this agree too often by chance.
CONSTANT_AFTER = 5


@dataclass
class Cell:
    """`values` and `spreads` are by seed, or by repeat of a search. NaN marks a seed that failed.

    `ignores_seed` is for a method that is known to give the same result with any seed, so that one run tells all.
    A search chose the settings of one that `is_tuned`, and `caveats` are what its runs say of themselves.
    The mean over data sets has a cell for each in `parts`.
    """

    dataset: str
    metric: str
    method: str
    values: dict[str, float]
    run_ids: list[str] = field(default_factory=list)
    spreads: dict[str, Spread] = field(default_factory=dict)
    count: Count | None = None
    ignores_seed: bool = False
    is_tuned: bool = False
    parts: list["Cell"] = field(default_factory=list)
    caveats: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return bool(self.values) and all(math.isfinite(value) for value in self.values.values())

    @property
    def is_constant(self) -> bool:
        return (self.ignores_seed or len(self.values) >= CONSTANT_AFTER) and len(set(self.values.values())) == 1

    def at(self, seed: str) -> float:
        """NaN for a seed that it lacks, unless it does not depend on the seed."""
        if seed in self.values:
            return self.values[seed]
        return next(iter(self.values.values())) if self.is_constant else math.nan

    def unbroken(self) -> "Cell":
        """Up to the first seed without a value. Runs that end early or well may differ from the others."""
        first = dict(itertools.takewhile(lambda item: math.isfinite(item[1]), self.values.items()))
        return replace(self, values=first, run_ids=self.run_ids[: len(first)]) if first else self

    @property
    def changes_its_examples(self) -> bool:
        """Each seed drew its own test set, so the noise of that is in the noise between seeds."""
        samples = [spread.sample for spread in self.spreads.values()]
        return any(samples[0].differs_in(other) for other in samples[1:])

    def spreads_at(self, seeds: Sequence[str]) -> list[Spread]:
        """Nothing, unless each of these seeds has one, of the same examples."""
        first = next(iter(self.values))
        wanted = [seed if seed in self.values else first for seed in seeds]
        if self.changes_its_examples or not self.spreads.keys() >= set(wanted):
            return []
        return [self.spreads[seed] for seed in wanted]

    def on_the_scale(self, low: float, high: float) -> "Cell":
        """With `low` as 0 and `high` as 1. A bare count of examples says nothing of such a figure."""
        width = high - low
        spreads = {
            seed: replace(one, deviations=one.deviations / width, step=one.step / width)
            for seed, one in self.spreads.items()
        }
        values = {seed: (value - low) / width for seed, value in self.values.items()}
        return replace(self, values=values, spreads=spreads, count=None)

    def by_repeat(self, seeds_of_repeats: Sequence[Sequence[str]]) -> "Cell":
        """Each repeat's mean takes the place of a seed."""
        cell, run_ids = replace(self, values={}, run_ids=[]), dict(zip(self.values, self.run_ids, strict=False))
        if not self.changes_its_examples:
            cell.spreads = {}
        for seeds in seeds_of_repeats:
            name = "+".join(seeds)
            cell.values[name] = statistics.fmean(self.values.get(seed, math.nan) for seed in seeds)
            cell.run_ids.append(" ".join(run_ids[seed] for seed in seeds if seed in run_ids))
            if spreads := self.spreads_at(seeds):
                mean = sum((one.deviations for one in spreads[1:]), spreads[0].deviations) / len(spreads)
                cell.spreads[name] = replace(spreads[0], deviations=mean)
        return cell


def shared_seeds(cells: Sequence[Cell]) -> list[str]:
    """The first seeds that all these cells have, with none skipped."""
    varied = [cell for cell in cells if not cell.is_constant] or cells
    longest = max(varied, key=lambda cell: len(cell.values))
    seeds = in_order(list(dict.fromkeys(seed for cell in [longest, *varied] for seed in cell.values)), longest)
    return list(itertools.takewhile(lambda seed: all(math.isfinite(cell.at(seed)) for cell in cells), seeds))


def in_order(seeds: list[str], longest: Cell) -> list[str]:
    """A seed that the longest cell lacks goes to its place by number, where it breaks the run of shared ones."""
    is_sorted = all(str(seed).isdecimal() for seed in seeds) and list(longest.values) == sorted(longest.values, key=int)
    return sorted(seeds, key=int) if is_sorted else seeds


def example_noise(
    arm: Cell, baseline: Cell, seeds: tuple[Sequence[str], Sequence[str]], paired: bool
) -> ExampleNoise | None:
    """Of the difference between two cells, each over its own `seeds`. None where their examples are not known."""
    if arm.parts:
        parts = [example_noise(*pair, seeds, paired) for pair in zip(arm.parts, baseline.parts, strict=True)]
        known = [part for part in parts if part]
        return ExampleNoise.of_mean(known) if len(known) == len(parts) else None
    if arm.spreads and baseline.spreads and arm.changes_its_examples != baseline.changes_its_examples:
        _refuse_an_odd_seed(arm, baseline)
    one, other = arm.spreads_at(seeds[0]), baseline.spreads_at(seeds[1])
    if one and other and _can_be_matched(one[0], other[0]):
        refuse_other_examples(arm.dataset, {arm.method: one[0].sample, baseline.method: other[0].sample})
        return ExampleNoise.between(one, other, paired)
    if arm.count and baseline.count and not (arm.changes_its_examples or baseline.changes_its_examples):
        rates = statistics.fmean(map(arm.at, seeds[0])), statistics.fmean(map(baseline.at, seeds[1]))
        return ExampleNoise.of_rates(arm.count, *rates)
    return None


def _refuse_an_odd_seed(arm: Cell, baseline: Cell) -> None:
    """If only one arm's examples change with the seed, a run has lost or gained some. A lone seed shows nothing."""
    changing, steady = (arm, baseline) if arm.changes_its_examples else (baseline, arm)
    usual = next(iter(steady.spreads.values()))
    for seed, spread in changing.spreads.items() if len(steady.spreads) > 1 or steady.ignores_seed else ():
        if _can_be_matched(spread, usual):
            samples = {f"{changing.method}, seed {seed}": spread.sample, steady.method: usual.sample}
            refuse_other_examples(arm.dataset, samples)


def _can_be_matched(one: Spread, other: Spread) -> bool:
    """Some built-in methods keep no ids, only the order of their data set."""
    return one.is_resampled == other.is_resampled and bool(one.sample.ids) == bool(other.sample.ids)


def refuse_other_examples(dataset: str, samples: dict[str, Sample]) -> None:
    """`samples` are those of two arms."""
    (name, one), (other_name, other) = samples.items()
    if what := one.differs_in(other):
        sizes = " and ".join(f"{sample.count:,} from '{sample.first_id}' on" for sample in (one, other))
        raise InputError(
            f"'{name}' and '{other_name}' cannot be compared{f' on {dataset}' if dataset else ''}, as their test "
            f"examples have other {what}" + (f": they have {sizes}" if what == "ids" else "")
        )
