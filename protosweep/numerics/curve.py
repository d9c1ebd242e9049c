"""The seen-unseen curve of compositional evaluation, from each image's two leading candidates."""

from dataclasses import dataclass

import numpy as np

LARGE_BIAS = 1000.0
CURVE_POINTS = 20


@dataclass(frozen=True)
class Leaders:
    """Arrays of [image]. A pair's number is attribute * objects + object."""

    truth: np.ndarray
    truth_is_seen: np.ndarray
    seen_pair: np.ndarray
    seen_score: np.ndarray
    unseen_pair: np.ndarray
    unseen_score: np.ndarray

    def predictions(self, bias: float = 0.0) -> np.ndarray:
        return np.where(self.unseen_score + bias > self.seen_score, self.unseen_pair, self.seen_pair)


def curve(leaders: Leaders, exact: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Seen and unseen accuracy as the bias on unseen pairs grows.

    The customary curve keeps about 20 biases, and each published figure uses it. The exact one has every step.
    """
    margin = leaders.seen_score.astype(np.float64) - leaders.unseen_score
    seen_margins = np.sort(margin[leaders.seen_pair == leaders.truth])
    unseen_margins = np.sort(margin[leaders.unseen_pair == leaders.truth])
    if exact:
        steps = np.unique(margin[np.isfinite(margin)])
        biases = np.concatenate([steps, steps[-1:] + 1 if len(steps) else [0.0]])
    else:
        steps = unseen_margins[unseen_margins < LARGE_BIAS] - 1e-4
        biases = np.append(steps[:: max(len(steps) // CURVE_POINTS, 1)], LARGE_BIAS)
    seen_images = int(leaders.truth_is_seen.sum())
    seen = (len(seen_margins) - np.searchsorted(seen_margins, biases)) / max(seen_images, 1)
    unseen = np.searchsorted(unseen_margins, biases) / max(len(margin) - seen_images, 1)
    return seen, unseen


def curve_metrics(leaders: Leaders, exact: bool = False) -> dict[str, float]:
    """Best seen, best unseen, best harmonic mean and the area, in percent."""
    seen, unseen = curve(leaders, exact)
    harmonic = 2 * seen * unseen / np.maximum(seen + unseen, 1e-12)
    figures = {"seen": seen.max(), "unseen": unseen.max(), "hm": harmonic.max(), "auc": np.trapezoid(seen, unseen)}
    return {name: 100 * float(value) for name, value in figures.items()}


def calibration_error(confidence: np.ndarray, correct: np.ndarray, bins: int = 10) -> float:
    """Expected calibration error over bins of equal width."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(which, confidence - correct, bins)).sum() / max(len(which), 1))
