"""What a search's runs say about its configurations, when each run is one noisy observation.

A run's score is a sum of five parts. Two are the configuration's quality: a smooth function of the settings, and what
is peculiar to the configuration. Three are luck: what the seed adds to every configuration, a smooth function that is
the seed's own, as when it splits the data, and noise. All are Gaussian, and their variances are fitted to the runs.
Higher scores are better here.

With early stopping it also sees each first run's value at each stage. A stage has a level of its own, and the further
it lies from the end, the less the smooth parts and the peculiar ones share with those of the end.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from protosweep.statistics.seed_offsets import without_seed_offsets

# The median and the sd of each logarithm's normal prior. Scores have a variance of 1, and an axis a length of 1.
SMOOTH, PECULIAR, LUCK, STEEPNESS = (1.0, 1.0), (0.05, 1.5), (0.05, 2.0), (1.0, 1.5)
FADING = (0.03, 1.0)  # the rate from one stage to the next, for the smooth parts and for the peculiar ones
PARTS = [SMOOTH, PECULIAR, LUCK, LUCK, LUCK]
SHARED = 1.0  # the variance of what all scores share
NO_SEED = -1  # a quality is the score of a run that has no luck
LOG_BOUNDS = (-12.0, 7.0)
NORMAL_POINTS, NORMAL_WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


def normal_scores(values: np.ndarray) -> np.ndarray:
    """Ranks, spread like a normal sample. So a run that diverged is only the worst, and a loss needs no logarithm."""
    ordered = np.sort(values)
    ranks = (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / 2
    return scipy.special.ndtri(ranks / len(ordered))


# A configuration's place, and a seed.
Run = tuple[int, int]
# The same, and how many stages before the end the run was looked at.
Look = tuple[int, int, int]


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
    """A model of `by_seed`, the scores of the configurations at `positions` [configuration, axis].

    `early` are the values at stages. `logs` are the logarithms of its variances, of each axis's steepness, and of the
    two rates of fading. Unless they are given, they are fitted.
    """

    def __init__(
        self,
        positions: np.ndarray,
        are_ordered: Sequence[bool],
        by_seed: Sequence[Mapping[int, float]],
        logs: np.ndarray | None = None,
        early: Mapping[Look, float] = {},
    ) -> None:
        self.positions, self.are_ordered = positions, np.array(are_ordered, dtype=bool)
        self.runs: list[Run | Look] = [(place, seed) for place, own in enumerate(by_seed) for seed in own]
        self.runs += early
        self.raw_scores = np.concatenate([*without_seed_offsets(by_seed), list(early.values())])
        self.has_stages, self._axes = bool(early), slice(len(PARTS), len(PARTS) + len(are_ordered))
        self.scores = normal_scores(self.raw_scores)
        medians, self.prior_sds = np.transpose([*PARTS, *[STEEPNESS] * len(are_ordered), *[FADING] * 2 * bool(early)])
        self.prior_means = np.log(medians)
        options = {"jac": True, "bounds": [LOG_BOUNDS] * len(medians), "options": {"ftol": 1e-4}}
        self.logs = scipy.optimize.minimize(self._surprise, self.prior_means, **options).x if logs is None else logs

    @functools.cached_property
    def _whitening(self) -> np.ndarray:
        """It makes the runs independent."""
        return _inverse_root(self._prior(self.positions, self.runs, self.runs))

    def beliefs(self, further: Sequence[Sequence[float]] = (), runs: Sequence[Run] = ()) -> Beliefs:
        """Of its own configurations, of those at the `further` positions, and of `runs` that are still to come."""
        positions = np.vstack([self.positions, *further])
        asked = [*((place, NO_SEED) for place in range(len(positions))), *runs]
        known = self._whitening @ self._prior(positions, self.runs, asked)
        means = self._whitening @ self.scores @ known[:, : len(positions)]
        luck = np.exp(self.logs[[3, 4]]).sum()  # what a seed adds to all changes no ranking
        return Beliefs(means, self._prior(positions, asked, asked) - known.T @ known, runs, luck)

    def predictor(self, pending: Sequence[Sequence[float]]) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """A function from new positions to the means and sds of the smooth part, which is all that a search can aim at.

        It is as sure as it will be once the `pending` positions have had their first run.
        """
        positions, first_seed = np.vstack([self.positions, *pending]), self.runs[0][1]
        runs = [*self.runs, *((place, first_seed) for place in range(len(self.positions), len(positions)))]
        whitening = _inverse_root(self._prior(positions, runs, runs)) if pending else self._whitening
        smooth, with_the_end = np.exp(self.logs[0]), Pairs(runs, [(0, NO_SEED)])
        shares, shared = smooth * with_the_end.fading(self.logs)[0], self._shared(with_the_end)
        prior = smooth + self._shared(Pairs([(0, NO_SEED)], [(0, NO_SEED)])).item()

        def predict(new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            alike = _matern(self._squared_distances(positions, new))[0]
            known = whitening @ (shares * alike[[run[0] for run in runs]] + shared)
            variances = prior - np.square(known).sum(0)
            return self._whitening @ self.scores @ known[: len(self.runs)], np.sqrt(np.maximum(variances, 1e-12))

        return predict

    def in_the_metric(self, qualities: np.ndarray) -> np.ndarray:
        """From the scale of `normal_scores` back to that of the runs."""
        finite = np.isfinite(self.raw_scores)
        return np.interp(qualities, np.sort(self.scores[finite]), np.sort(self.raw_scores[finite]))

    def _squared_distances(self, one: np.ndarray, other: np.ndarray) -> np.ndarray:
        """Two choices that have no order are 1 apart."""
        steepness = np.exp(self.logs[self._axes])
        scales = np.sqrt(steepness) * self.are_ordered
        squared = scipy.spatial.distance.cdist(one * scales, other * scales, "sqeuclidean")
        for axis in np.flatnonzero(~self.are_ordered):
            squared += steepness[axis] * (one[:, axis, None] != other[:, axis])
        return squared

    def _prior(self, positions: np.ndarray, rows: Sequence[Run | Look], columns: Sequence[Run | Look]) -> np.ndarray:
        """The covariance between these runs."""
        pairs = Pairs(rows, columns)
        alike = _matern(self._squared_distances(positions, positions))[0][pairs.places]
        return sum(pairs.parts(self.logs, alike), self._shared(pairs))

    def _shared(self, pairs: "Pairs") -> np.ndarray:
        return SHARED + SHARED * (pairs.stages_apart == 0) if self.has_stages else np.array(SHARED)

    @functools.cached_property
    def _pairs(self) -> "Pairs":
        return Pairs(self.runs, self.runs)

    @functools.cached_property
    def _squared_gaps(self) -> np.ndarray:
        """[run, run, axis]"""
        own = self.positions[[run[0] for run in self.runs]]
        gaps = own[:, None] - own
        return np.where(self.are_ordered, np.square(gaps), gaps != 0)

    def _surprise(self, logs: np.ndarray) -> tuple[float, np.ndarray]:
        """Minus the log posterior of these variances, and its gradient."""
        (smooth, _, _, seeds_own, _), steepness = np.exp(logs[: len(PARTS)]), np.exp(logs[self._axes])
        alike, slope = _matern(self._squared_gaps @ steepness)
        parts = self._pairs.parts(logs, alike)
        whitening = _inverse_root(sum(parts, self._shared(self._pairs)))
        inverse = whitening.T @ whitening
        weighted, from_prior = inverse @ self.scores, (logs - self.prior_means) / self.prior_sds
        value = (self.scores @ weighted + from_prior @ from_prior) / 2 - np.log(np.diag(whitening)).sum()

        by_entry = (inverse - np.outer(weighted, weighted)) / 2
        by_distance = by_entry * slope * (smooth + seeds_own * self._pairs.same_seed) * self._pairs.fading(logs)[0]
        by_steepness = np.tensordot(by_distance, self._squared_gaps) * steepness
        faded = [parts[0] + parts[3], parts[1] + parts[4]] if self.has_stages else []
        by_fading = [-np.vdot(by_entry, self._pairs.stages_apart * part) for part in faded] * np.exp(
            logs[self._axes.stop :]
        )
        gradient = np.array([*(np.vdot(by_entry, part) for part in parts), *by_steepness, *by_fading])
        return value, gradient + from_prior / self.prior_sds


class Pairs:
    """What each of some runs shares with each of others."""

    def __init__(self, rows: Sequence[Run | Look], columns: Sequence[Run | Look]) -> None:
        owners, seeds, stages = np.transpose([(*run, 0)[:3] for run in rows])
        other_owners, other_seeds, other_stages = np.transpose([(*run, 0)[:3] for run in columns])
        self.stages_apart = abs(stages[:, None] - other_stages)
        self.places = np.ix_(owners, other_owners)
        self.same_configuration = (owners[:, None] == other_owners).astype(float)
        self.same_seed = ((seeds[:, None] == other_seeds) & (other_seeds != NO_SEED)).astype(float)
        self.same_run = self.same_configuration * self.same_seed

    def fading(self, logs: np.ndarray) -> list[np.ndarray]:
        """The share of their smooth parts that is left between their stages, and of their peculiar parts."""
        if not self.stages_apart.any():
            return [np.array(1.0)] * 2
        return [np.exp(-rate * np.arange(self.stages_apart.max() + 1))[self.stages_apart] for rate in np.exp(logs[-2:])]

    def parts(self, logs: np.ndarray, alike: np.ndarray) -> list[np.ndarray]:
        """The covariance that each of the five parts gives them, where their settings are so `alike`."""
        smooth, peculiar, offset, seeds_own, noise = np.exp(logs[: len(PARTS)])
        of_smooth, of_peculiar = self.fading(logs)
        alike = alike * of_smooth
        return [
            smooth * alike,
            peculiar * of_peculiar * self.same_configuration,
            offset * self.same_seed,
            seeds_own * alike * self.same_seed,
            noise * of_peculiar * self.same_run,
        ]


def _inverse_root(covariance: np.ndarray) -> np.ndarray:
    """The inverse of its Cholesky factor."""
    return scipy.linalg.lapack.dtrtri(np.linalg.cholesky(covariance), lower=True)[0]


def _matern(squared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Matérn 5/2 correlation at these squared distances, and its slope in them."""
    scaled = np.sqrt(5 * squared)
    decay = np.exp(-scaled)
    return (1 + scaled + 5 * squared / 3) * decay, -5 / 6 * (1 + scaled) * decay
