"""Which configurations are the best in several objectives at once."""

import operator
from collections.abc import Sequence
from typing import Any


def pareto_front(points: Sequence[Any]) -> list[int]:
    """The places of those that no other matches in every entry and beats in one. Higher is better, the first first."""
    front: list[int] = []
    rows = [tuple(point) for point in points]
    for place in sorted(range(len(rows)), key=rows.__getitem__, reverse=True):
        rivals = (rows[other] for other in front if rows[other] != rows[place])
        if not any(all(map(operator.ge, rival, rows[place])) for rival in rivals):
            front.append(place)
    return front
