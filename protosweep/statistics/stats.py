"""Seed statistics as pure functions."""

import bisect
import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np

LEVEL = 0.05
POWER = 0.8
MAX_SEEDS = 10_000
# Values that differ by less than this share of their size differ by rounding alone.
ROUNDING = 1e-12
Interval = tuple[float, float]


@dataclass(frozen=True)
class Summary:
    """With one value there is no sd and no interval."""

    n: int
    mean: float
    sd: float | None
    interval: Interval | None


def summarise(values: Sequence[float]) -> Summary:
    import scipy.special

    n, mean = len(values), statistics.mean(values)
    if n == 1:
        return Summary(n, mean, None, None)
    sd = statistics.stdev(values)  # exact arithmetic: equal values give 0, not 1e-16
    half = float(scipy.special.stdtrit(n - 1, 1 - LEVEL / 2)) * sd / math.sqrt(n)
    return Summary(n, mean, sd, (mean - half, mean + half))


@dataclass(frozen=True)
class Estimate:
    """Of a metric's mean over all seeds. `half` is half of its 95% interval, or None until the noise is known.

    `own_half` leaves out the luck of the seeds that a search's configurations share, which cancels in a difference.
    """

    value: float
    half: float | None
    own_half: float = 0.0

    @property
    def interval(self) -> Interval | None:
        return None if self.half is None else (self.value - self.half, self.value + self.half)

    def is_tied_with(self, other: "Estimate") -> bool:
        """Whether their difference is within the noise, for two configurations of one search."""
        allowed = math.hypot(self.own_half, other.own_half) + ROUNDING * abs(self.value)
        return abs(self.value - other.value) <= allowed


@dataclass(frozen=True)
class Difference:
    """An arm minus its baseline. None stands for what is undefined.

    An `exact` difference is the same on every seed, so there is no noise to test it against.
    """

    delta: float
    delta_sigma: float | None
    paired: bool
    superiority: float  # P(a run of the arm > a run of the baseline), with ties as a half
    t: float | None = None
    p: float | None = None
    exact: bool = False
    noise: float | None = None  # the sd of one pair's difference
    error: float | None = None  # the standard error of `delta`
    freedom: float | None = None

    def half_width(self, level: float) -> float:
        """Of the t interval. It is infinite where there is no test."""
        import scipy.special

        if self.error is None or self.freedom is None:
            return math.inf
        return -float(scipy.special.stdtrit(self.freedom, level / 2)) * self.error

    @property
    def seeds_needed(self) -> int | None:
        if self.noise is None or self.t is None:
            return None
        return seeds_needed(abs(self.delta) / self.noise, self.paired)


def plain_difference(arm: Mapping[Any, float], baseline: Mapping[Any, float]) -> Difference:
    """Values by seed, with no test."""
    paired = arm.keys() == baseline.keys()
    a, b = np.array([arm[seed] for seed in (baseline if paired else arm)]), np.array(list(baseline.values()))
    scale = float(max(np.abs(a).max(), np.abs(b).max())) or 1.0
    ranked, rounding = np.sort(b), ROUNDING * scale
    beaten = np.searchsorted(ranked, a - rounding) + np.searchsorted(ranked, a + rounding, side="right")
    delta = statistics.mean(a.tolist()) - statistics.mean(b.tolist())
    delta = delta if abs(delta) > rounding else 0.0

    def sd(values: np.ndarray) -> float:
        return float(values.std(ddof=1)) * scale if len(values) > 1 else 0.0

    a, b = a / scale, b / scale  # so that no square overflows
    spread = sd(b)
    found = Difference(delta, delta / spread if spread > rounding else None, paired, float(beaten.mean() / 2 / len(b)))
    if min(len(a), len(b)) == 1:
        return found
    noise = sd(a - b) if paired else math.hypot(sd(a), spread)
    return replace(found, exact=True) if noise <= rounding else replace(found, noise=noise)


def difference(arm: Mapping[Any, float], baseline: Mapping[Any, float]) -> Difference:
    """Values by seed. A paired t test when the seeds are the same, else Welch's."""
    import scipy.special

    found = plain_difference(arm, baseline)
    if found.exact and found.delta_sigma == 0:  # the seeds vary, and the arms agree on each
        return replace(found, t=0.0, p=1.0)
    if found.noise is None:
        return found
    error, freedom = found.noise / math.sqrt(len(arm)), len(arm) - 1.0
    if not found.paired:
        one, other = (statistics.stdev(map(float, own.values())) / math.sqrt(len(own)) for own in (arm, baseline))
        error = math.hypot(one, other)
        freedom = 1 / ((one / error) ** 4 / (len(arm) - 1) + (other / error) ** 4 / (len(baseline) - 1))
    t = found.delta / error
    return replace(found, t=t, p=2 * float(scipy.special.stdtr(freedom, -abs(t))), error=error, freedom=freedom)


def seeds_needed(effect: float, paired: bool) -> int | None:
    """Seeds an arm for 80% power, where `effect` is the difference over the sd of one pair's difference."""
    import scipy.stats

    def enough(n: int) -> bool:
        freedom = (n - 1) * (1 if paired else 2)
        critical, shift = scipy.stats.t.isf(LEVEL / 2, freedom), effect * math.sqrt(n)
        return bool(
            shift > 100
            or scipy.stats.nct.sf(critical, freedom, shift) + scipy.stats.nct.sf(critical, freedom, -shift) >= POWER
        )

    found = 2 + bisect.bisect_left(range(2, MAX_SEEDS + 1), True, key=enough)
    return found if found <= MAX_SEEDS else None


def holm(p_values: Mapping[Any, float]) -> dict[Hashable, float]:
    adjusted, floor = {}, 0.0
    for rank, (key, p) in enumerate(sorted(p_values.items(), key=lambda item: item[1])):
        adjusted[key] = floor = max(floor, min(1.0, (len(p_values) - rank) * p))
    return adjusted


def residual_variance(table: np.ndarray) -> tuple[float, int]:
    """The noise in scores [configuration, seed] without each row's and column's mean, and its degrees of freedom."""
    freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
    residuals = table - table.mean(0) - table.mean(1, keepdims=True) + table.mean()
    return (float(np.square(residuals).sum() / freedom) if freedom else 0.0), freedom


def least_clear_gap(scores: Sequence[Sequence[float]], shared_seeds: int) -> float:
    """How far apart two configurations' means on so many seeds must be to tell them apart.

    The noise comes from `scores` [configuration, seed]. Of a single one, what the seeds add to all counts as noise too.
    """
    import scipy.special

    variance, freedom = residual_variance(np.array(scores))
    if len(scores) == 1 < len(scores[0]):
        variance, freedom = float(np.var(scores[0], ddof=1)), len(scores[0]) - 1
    if not freedom:
        return 0.0
    return float(scipy.special.stdtrit(freedom, 1 - LEVEL / 2)) * math.sqrt(2 * variance / shared_seeds)


def half_widths(scores: Sequence[Sequence[float]]) -> tuple[float, float]:
    """The two parts of a configuration's 95% interval, from `scores` [configuration, seed].

    The first is the noise of one run. The second is the luck of these seeds, which all configurations share.
    """
    import scipy.special

    table = np.array(scores)
    configurations, seeds = table.shape
    of_one_run, shared = least_clear_gap(scores, shared_seeds=1) / math.sqrt(2), 0.0
    if configurations > 1:
        variance = max(np.var(table.mean(0), ddof=1) - residual_variance(table)[0] / configurations, 0)
        shared = float(scipy.special.stdtrit(seeds - 1, 1 - LEVEL / 2)) * math.sqrt(variance / seeds)
    rounding = ROUNDING * np.abs(table).max()
    return (of_one_run if of_one_run > rounding else 0.0), (shared if shared > rounding else 0.0)


def expected_best(values: Sequence[float], n: int) -> float:
    """The unbiased estimate of the best of n random configurations: the mean maximum over subsets."""
    total = len(values)
    ranks = np.arange(total, n - 1, -1)
    # C(rank - 1, n - 1) / C(total, n), from the top rank down
    weights = n / total * np.cumprod([1.0, *((ranks[:-1] - n) / (ranks[:-1] - 1))])
    return float(weights @ np.sort(values)[::-1][: len(ranks)])


def expected_luck(n: int) -> float:
    """How many sd too good the best of n equal configurations looks."""
    import scipy.stats

    z = np.linspace(-8, 8, 4001)
    return float(np.trapezoid(z * n * scipy.stats.norm.pdf(z) * scipy.stats.norm.cdf(z) ** (n - 1), z))


def sd_interval(sd: float, n: int) -> Interval:
    import scipy.stats

    high, low = scipy.stats.chi2.ppf([1 - LEVEL / 2, LEVEL / 2], n - 1)
    return sd * math.sqrt((n - 1) / high), sd * math.sqrt((n - 1) / low)


def rounding_of(value: float) -> float:
    """How far a figure may lie from what it was before it was printed, or added up in single precision."""
    decimals = max(-int(Decimal(repr(value)).normalize().as_tuple().exponent), 1 if abs(value) <= 1 else 0)
    return 0.5 * 10.0**-decimals + 1e-5 * abs(value)
