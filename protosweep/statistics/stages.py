"""The two steps at which a search looks at a run, and whether it goes on there. Higher values are better here."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Curve = Sequence[tuple[float, float]]  # steps and values
FEWEST_POINTS = 3  # of a curve that is worth looking at
SMOOTHED_SHARE = 0.2  # of the points so far


@dataclass(frozen=True)
class Stages:
    """A run's value at one of the `steps` is its best so far if it `keeps_best`, or else its latest values' mean.

    A whole run goes from the step `start`, before its first point, to `end`. A share `keep` of the runs goes on.
    """

    steps: tuple[float, ...]
    start: float
    end: float
    keep: float
    keeps_best: bool

    @classmethod
    def along(cls, whole: Curve, first: float, keep: float, keeps_best: bool) -> "Stages | None":
        """At the points of a `whole` run nearest to the share `first` of it, and to the square root of that."""
        steps = sorted({step for step, _ in whole})
        if len(steps) < FEWEST_POINTS:
            return None
        start, end = (0 if steps[0] > 0 else 2 * steps[0] - steps[1]), steps[-1]
        wanted = [start + share * (end - start) for share in (first, math.sqrt(first))]
        nearest = {min((abs(step - one), step) for step in steps[:-1])[1] for one in wanted}
        return cls(tuple(sorted(nearest)), start, end, keep, keeps_best)

    def share_at(self, step: float) -> float:
        """Of a whole run."""
        return min((step - self.start) / (self.end - self.start), 1.0)

    def values_of(self, curve: Curve, has_ended: bool = False) -> list[float]:
        """At the stages that it has reached. A run that `has_ended` before one, by itself, counts there as it ended."""
        found = []
        for stage in self.steps:
            so_far = [value for step, value in curve if step <= stage]
            if not so_far or not (has_ended or curve[-1][0] >= stage):
                break
            latest = so_far[-math.ceil(SMOOTHED_SHARE * len(so_far)) :]
            found.append(max(so_far) if self.keeps_best else statistics.fmean(latest))
        return found

    def goes_on(self, stage: int, value: float, others: Iterable[Sequence[float]]) -> bool:
        """Whether it is among the best of all that got there. `others` are their values, by stage.

        A tie counts against it, unless it is for the lead. Otherwise all runs that stay at chance would go on.
        """
        peers = [own[stage] for own in others if len(own) > stage]
        if all(value >= peer for peer in peers):
            return True
        return sum(peer >= value for peer in peers) < math.floor(self.keep * (len(peers) + 1) + 1e-9)
