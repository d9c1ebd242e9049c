"""What a search's runs say about its configurations, when each run is one noisy observation.

A run's score is a sum of five parts. Two are the configuration's quality: a smooth function of the settings, and what
is peculiar to the configuration. Three are luck: what the seed adds to every configuration, a smooth function that is
the seed's own, as when it splits the data, and noise. All are Gaussian, and their variances are fitted to the runs.
Higher scores are better here.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from protosweep.statistics.stats import LEVEL

# The median and the sd of each logarithm's normal prior. Scores have a variance of 1, and an axis a length of 1.
SMOOTH, PECULIAR, LUCK, STEEPNESS = (1.0, 1.0), (0.05, 1.5), (0.05, 2.0), (1.0, 1.5)
PARTS = [SMOOTH, PECULIAR, LUCK, LUCK, LUCK]
SHARED = 1.0  # the variance of what all scores share
NO_SEED = -1  # a quality is the score of a run that has no luck
LOG_BOUNDS = (-12.0, 7.0)
NORMAL_POINTS, NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


def normal_scores(values: Sequence[float]) -> np.ndarray:
    """Ranks, spread like a normal sample. So a run that diverged is only the worst, and a loss needs no logarithm."""
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
    return scipy.special.ndtri(ranks / len(ordered))


def without_seed_offsets(by_seed: Sequence[Mapping[int, float]]) -> list[float]:
    """All scores in turn, less what each seed gains over the commonest one. Ranks would blur a large gain."""
    seeds = [seed for own in by_seed for seed in own]
    first, offsets = statistics.mode(seeds), {}
    for seed in set(seeds):
        gains = [own[seed] - own[first] for own in by_seed if seed in own and first in own]
        offsets[seed] = _clear_mean([gain for gain in gains if math.isfinite(gain)])
    return [score - offsets[seed] for own in by_seed for seed, score in own.items()]


def _clear_mean(gains: list[float]) -> float:
    """0 unless a t test tells it from that. Taking out what may be noise would make the runs look too quiet."""
    if len(gains) < 2:
        return 0.0
    mean, error = np.mean(gains), np.std(gains, ddof=1) / math.sqrt(len(gains))
    return float(mean) if abs(mean) > scipy.special.stdtrit(len(gains) - 1, 1 - LEVEL / 2) * error else 0.0


# A configuration's place, and a seed.
Run = tuple[int, int]


@dataclass(frozen=True)
class Beliefs:
    """One normal distribution, on the scale of `normal_scores`: each configuration's quality, then each run's score.

    `luck` is the variance that a run adds to its configuration's quality.
    """

    means: np.ndarray
    covariance: np.ndarray
    runs: Sequence[Run]
    luck: float

    def _place_of(self, run: Run) -> int:
        return len(self.means) + self.runs.index(run)

    def after(self, runs: Sequence[Run]) -> "Beliefs":
        """As sure as it will be once these runs have ended."""
        covariance = self.covariance
        for place in map(self._place_of, runs):
            covariance = covariance - np.outer(covariance[place], covariance[place]) / covariance[place, place]
        return replace(self, covariance=covariance)

    def worth_of(self, run: Run, among: Sequence[int]) -> float:
        """The knowledge gradient: by how much the run is expected to raise the best mean `among` these."""
        place, means = self._place_of(run), self.means[list(among)]
        shifts = self.covariance[place, list(among)] / np.sqrt(self.covariance[place, place])
        bests = (means[:, None] + shifts[:, None] * NORMAL_POINTS).max(0)
        return float(np.average(bests, weights=NORMAL_WEIGHTS) - means.max())

    def chance_to_overtake(self, one: int, leader: int, runs: int) -> float:
        """If it gets so many more runs."""
        own = self.covariance[one]
        sd_of_its_gain = abs(own[one] - own[leader]) / np.sqrt(max(own[one], 0) + self.luck / runs)
        return float(scipy.special.ndtr((self.means[one] - self.means[leader]) / max(sd_of_its_gain, 1e-12)))


class SeedModel:
    """Fitted to `by_seed`, the scores of the configurations at `positions` [configuration, axis].

    The fit starts from that of an `earlier` model, which takes far fewer steps.
    """

    def __init__(
        self,
        positions: np.ndarray,
        are_ordered: Sequence[bool],
        by_seed: Sequence[Mapping[int, float]],
        earlier: "SeedModel | None" = None,
    ) -> None:
        self.positions, self.are_ordered = positions, np.array(are_ordered, dtype=bool)
        self.runs = [(place, seed) for place, own in enumerate(by_seed) for seed in own]
        self.scores = normal_scores(without_seed_offsets(by_seed))
        medians, self.prior_sds = np.transpose([*PARTS, *[STEEPNESS] * len(are_ordered)])
        self.prior_means = np.log(medians)
        start, pairs = earlier.logs if earlier else self.prior_means, self._pairs(positions, self.runs)
        options = {"jac": True, "bounds": [LOG_BOUNDS] * len(start), "options": {"ftol": 1e-4}}
        self.logs: np.ndarray = scipy.optimize.minimize(self._surprise, start, (pairs,), **options).x

    def beliefs(self, further: Sequence[Sequence[float]] = (), runs: Sequence[Run] = ()) -> Beliefs:
        """Of its own configurations, of those at the `further` positions, and of `runs` that are still to come."""
        positions, seen = np.vstack([self.positions, *further]), len(self.runs)
        qualities = [(place, NO_SEED) for place in range(len(positions))]
        parts, _ = _parts(self.logs, self._pairs(positions, [*self.runs, *qualities, *runs]))
        prior = np.sum(parts, axis=0) + SHARED
        weights = np.linalg.solve(prior[:seen, :seen], prior[:seen, seen:]).T
        covariance = prior[seen:, seen:] - weights @ prior[:seen, seen:]
        luck = np.exp(self.logs[[3, 4]]).sum()  # what a seed adds to all changes no ranking
        return Beliefs(weights[: len(positions)] @ self.scores, covariance, runs, luck)

    def _pairs(self, positions: np.ndarray, runs: Sequence[Run]) -> "Pairs":
        owners, seeds = np.transpose(runs)
        gaps = positions[owners, None] - positions[owners]
        same_seed = (seeds[:, None] == seeds) & (seeds != NO_SEED)
        return Pairs(np.where(self.are_ordered, np.square(gaps), gaps != 0), owners[:, None] == owners, same_seed)

    def _surprise(self, logs: np.ndarray, pairs: "Pairs") -> tuple[float, np.ndarray]:
        """Minus the log posterior of these variances, and its gradient."""
        parts, slope = _parts(logs, pairs)
        factor = scipy.linalg.cho_factor(sum(parts) + SHARED, check_finite=False)
        inverse = scipy.linalg.cho_solve(factor, np.eye(len(slope)), check_finite=False)
        weighted, from_prior = inverse @ self.scores, (logs - self.prior_means) / self.prior_sds
        value = (self.scores @ weighted + from_prior @ from_prior) / 2 + np.log(np.diag(factor[0])).sum()
        by_entry = (inverse - np.outer(weighted, weighted)) / 2
        by_steepness = np.tensordot(by_entry * slope, pairs.squared_gaps) * np.exp(logs[len(parts) :])
        gradient = np.array([*((by_entry * part).sum() for part in parts), *by_steepness])
        return value, gradient + from_prior / self.prior_sds


@dataclass(frozen=True)
class Pairs:
    """Each is [run, run], and the gaps have an axis more. Two choices that have no order are 1 apart."""

    squared_gaps: np.ndarray
    same_configuration: np.ndarray
    same_seed: np.ndarray


def _parts(logs: np.ndarray, pairs: Pairs) -> tuple[list[np.ndarray], np.ndarray]:
    """Each part's covariance between the runs, and the slope of their sum in the squared distance."""
    smooth, peculiar, offset, seeds_own, noise, *steepness = np.exp(logs)
    alike, slope = _matern(pairs.squared_gaps @ steepness)
    parts = [
        smooth * alike,
        peculiar * pairs.same_configuration,
        offset * pairs.same_seed,
        seeds_own * alike * pairs.same_seed,
        noise * (pairs.same_configuration & pairs.same_seed),
    ]
    return parts, (smooth + seeds_own * pairs.same_seed) * slope


def _matern(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Matérn 5/2 correlation at these squared distances, and its slope in them."""
    scaled = np.sqrt(5 * squared)
    decay = np.exp(-scaled)
    return (1 + scaled + 5 * squared / 3) * decay, -5 / 6 * (1 + scaled) * decay
