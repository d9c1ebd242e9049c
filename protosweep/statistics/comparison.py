"""Two arms compared on one metric, and the correction for a family of such tests.

One interval adds the noise between seeds to the noise between samples of examples. Every verdict goes by it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from protosweep.statistics import sequential, stats
from protosweep.statistics.cells import CONSTANT_AFTER, Cell, example_noise, shared_seeds
from protosweep.statistics.examples import ExampleNoise

Outcome = Literal["better", "worse", "equivalent", "not distinguishable", "untested", "withheld"]
# Repeated looks wear the examples' part of the interval too. This share of the level makes up for that in simulations.
SHARE_UNDER_LOOKS = 0.8
SMALLEST_P = 1e-30


@dataclass(frozen=True)
class Rule:
    """How a table tests. A `sequential` one stays true when seeds are added after a look.

    A difference within ±`margin` does not matter. It is one number, or one for each metric.
    With `repeats`, each value of a cell is that of a whole search. Without splits there is no test set to speak of.
    """

    sequential: bool = False
    margin: float | Mapping[str, float] | None = None
    repeats: bool = False
    has_splits: bool = True

    def margin_of(self, metric: str) -> float | None:
        return self.margin.get(metric) if isinstance(self.margin, Mapping) else self.margin


@dataclass
class Test:
    """Two cells compared. `difference` knows only the seeds, and `examples` is None where only they are counted.

    `differences` are the paired ones of a sequential test. `correct` sets `p_holm` and `level`, at which `bounds` is
    the interval that holds for the whole family.
    """

    difference: stats.Difference
    seeds: int
    margin: float | None = None
    differences: list[float] | None = None
    examples: ExampleNoise | None = None
    is_withheld: bool = False
    p: float | None = None
    p_holm: float | None = None
    level: float = stats.LEVEL
    is_narrow: bool = False  # only Holm's rule shows the difference

    @classmethod
    def of(cls, arm: Cell, baseline: Cell, rule: Rule = Rule()) -> "Test":
        is_repeated = arm.is_constant or baseline.is_constant  # such an arm is repeated for each seed of the other
        shared = shared_seeds([arm, baseline]) if rule.sequential or is_repeated else []
        one, other = ({seed: cell.at(seed) for seed in shared or cell.values} for cell in (arm, baseline))
        found = stats.plain_difference(one, other) if rule.sequential else stats.difference(one, other)
        if arm.is_constant and baseline.is_constant:
            found = replace(found, exact=True)
        test = cls(found, len(one), rule.margin_of(arm.metric))
        if rule.sequential:
            test.differences = [one[seed] - other[seed] for seed in shared]
            if found.exact and 1 < len(shared) < CONSTANT_AFTER and not (arm.is_constant and baseline.is_constant):
                test.differences = []  # too few to be sure that it is exact
        seeds = (list(other), list(other)) if found.paired else (list(one), list(other))
        test.examples = example_noise(arm, baseline, seeds, paired=found.paired and not found.exact)
        test.p = test._p_value()
        return test

    def seed_part(self, level: float) -> float:
        """The half-width that the seeds alone would give. It is infinite where they bound nothing."""
        found = self.difference
        if found.exact:
            return math.inf if self.differences == [] else 0.0
        if self.differences is None:
            return found.half_width(level)
        return sequential.half_width(self.differences, level) if len(self.differences) > 1 else math.inf

    def example_part(self, level: float, for_closeness: bool = False) -> float:
        if self.examples is None:
            return 0.0
        return self.examples.half_width(level * (1 if self.differences is None else SHARE_UNDER_LOOKS), for_closeness)

    def half_width(self, level: float, for_closeness: bool = False) -> float:
        return math.hypot(self.seed_part(level), self.example_part(level, for_closeness))

    def _p_value(self) -> float | None:
        """The smallest level at which the interval leaves out 0."""
        import scipy.optimize

        found, size = self.difference, abs(self.difference.delta)
        if self.seed_part(1.0) == math.inf:
            return None
        if self.examples is None or self.examples.variance == 0:
            if found.exact and self.examples:  # every cluster moves alike, so only the sign test is left
                return min(2 * 0.5**self.examples.clusters, 1.0) if size else 1.0
            return sequential.p_value(self.differences) if self.differences and not found.exact else found.p
        if self.half_width(1.0) >= size:
            return 1.0
        if self.half_width(SMALLEST_P) <= size:
            return SMALLEST_P

        def excess(log_level: float) -> float:
            return min(self.half_width(math.exp(log_level)) / size - 1, 1.0)

        return math.exp(scipy.optimize.brentq(excess, math.log(SMALLEST_P), 0.0))

    @property
    def is_significant(self) -> bool:
        return self.p_holm is not None and self.p_holm < stats.LEVEL

    @property
    def parts(self) -> tuple[float, float]:
        """The two half-widths of `bounds`. With a margin and no difference shown, the question is closeness."""
        asks_closeness = self.margin is not None and not self.is_significant
        return self.seed_part(self.level), self.example_part(self.level, asks_closeness)

    @property
    def bounds(self) -> stats.Interval | None:
        half, delta = math.hypot(*self.parts), self.difference.delta
        return (delta - half, delta + half) if half < math.inf and not self.is_exact_gap else None

    @property
    def is_exact_gap(self) -> bool:
        """Every seed shows the same difference, and no examples speak to it."""
        return self.difference.exact and self.difference.delta != 0 and self.p is None

    @property
    def is_of_single_runs(self) -> bool:
        """Both arms ignore their seeds, and ran once."""
        return self.seeds == 1 and self.difference.exact

    @property
    def is_within_margin(self) -> bool:
        if self.margin is None or self.is_exact_gap:
            return False
        return abs(self.difference.delta) + self.half_width(self.level, for_closeness=True) < self.margin

    @property
    def needs_more_examples(self) -> bool:
        """More seeds would hardly narrow the interval, or could reach no verdict however many there were."""
        if self.examples is None:
            return False
        size, seeds, examples = abs(self.difference.delta), self.seed_part(self.level), self.example_part(self.level)
        if seeds <= examples / 3:
            return True
        if self.margin is None:
            return size + seeds < examples
        resolved = self.example_part(self.level, for_closeness=True)
        return size + seeds < resolved and max(size - seeds, 0) + resolved >= self.margin

    def outcome(self, sign: int) -> Outcome:
        if self.is_withheld:
            return "withheld"
        if self.is_significant:
            return "better" if sign * self.difference.delta > 0 else "worse"
        if self.is_within_margin:
            return "equivalent"
        return "untested" if self.p_holm is None else "not distinguishable"


def correct(tests: Sequence[Test]) -> None:
    """Over one family of tests: Holm's correction for p values, and Bonferroni's for intervals.

    Where only Holm's rule shows a difference, the interval has the level at which that rule tested it. So an interval
    leaves out 0 exactly if there is a difference.
    """
    adjusted = stats.holm({index: test.p for index, test in enumerate(tests) if test.p is not None})
    for index, test in enumerate(tests):
        test.p_holm, test.level = adjusted.get(index), stats.LEVEL / max(len(adjusted), 1)
        if test.p and test.p_holm and test.is_significant and test.p >= test.level:
            test.level, test.is_narrow = stats.LEVEL * test.p / test.p_holm, True
