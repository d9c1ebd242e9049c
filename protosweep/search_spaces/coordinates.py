"""A space as a model of it sees it: axes that are either ordered or not."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from protosweep.search_spaces.space import Domain, Range, Space, choices, condition, is_active, switches
from protosweep.system.files import digest

# A range, or a number of choices that have no order.
Axis = Range | int


def ordered_numbers(domain: Domain) -> list[Any]:
    """The numbers of a list, from the least. A single one has no order."""
    numbers = sorted(value for value in choices(domain) if type(value) in (int, float))
    return numbers if len(numbers) > 1 else []


class Coordinates:
    """A range is one axis. A list has an unordered one, on which all its numbers are a single choice, and an
    ordered one for the rank among those numbers. So they are spaced as their author thought fit.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        self.axes: dict[str, Axis] = {}
        self._numbers: dict[str, list[Any]] = {}
        self._others: dict[str, list[Any]] = {}
        self._places: dict[str, dict[str, dict[str, float]]] = {}  # by setting, then by a choice's digest
        for key, domain in space.items():
            if isinstance(domain, Range):
                self.axes[key] = domain
                continue
            numbers = self._numbers[key] = ordered_numbers(domain)
            ranks = {digest(number): rank for rank, number in enumerate(numbers)}
            others = self._others[key] = [value for value in choices(domain) if digest(value) not in ranks]
            self._places[key] = {digest(value): {key: place} for place, value in enumerate(others)}
            self._places[key] |= {name: {key: len(others), _rank_of(key): rank} for name, rank in ranks.items()}
            self.axes[key] = len(others) + bool(numbers)
            if numbers:
                self.axes[_rank_of(key)] = Range(low=0, high=len(numbers) - 1, type="int")
        self._with_room = {name: axis for name, axis in self.axes.items() if _has_room(axis)}
        # The columns of a position that decide which other axes are used.
        deciding = {name for key in switches(space) for name in (key, _rank_of(key))}
        deciding |= {key for key, numbers in self._numbers.items() if numbers}
        self._switches = [column for column, name in enumerate(self._with_room) if name in deciding]

    def of(self, values: Mapping[str, Any]) -> dict[str, float]:
        """On the axes that these values use."""
        point: dict[str, float] = {}
        for key, value in values.items():
            point |= self._places[key][digest(value)] if key in self._places else {key: value}
        return point

    def values(self, draw: Callable[[str], float]) -> dict[str, Any]:
        """`draw` gives the coordinate on an axis. It is asked only for those that the configuration uses."""
        values: dict[str, Any] = {}
        for key, domain in self.space.items():
            if not is_active(domain, values):
                continue
            drawn = draw(key)
            if isinstance(domain, Range):
                values[key] = domain.nearest(drawn)
            elif drawn < len(self._others[key]):
                values[key] = self._others[key][int(drawn)]
            else:
                values[key] = self._numbers[key][int(draw(_rank_of(key)))]
        return values

    def position(self, values: Mapping[str, Any]) -> tuple[float, ...]:
        """On every axis that has more than one place. An ordered one runs from 0 to 1.

        An axis that these values do not use gets its middle, or its first choice.
        """
        point, found = self.of(values), []
        for name, axis in self._with_room.items():
            place = point.get(name, _middle(axis))
            found.append(share_of(axis, place) if isinstance(axis, Range) else place)
        return tuple(found)

    def values_at(self, position: Iterable[float]) -> dict[str, Any]:
        point = {name: _at(axis, place) for (name, axis), place in zip(self._with_room.items(), position, strict=True)}
        return self.values(lambda name: point.get(name, _middle(self.axes[name])))

    def snapped(self, places: np.ndarray) -> np.ndarray:
        """The position of the configuration that is nearest to each of these [place, axis], which may lie anywhere."""
        places = np.where(self.are_ordered(), places.clip(0, 1), np.floor(places))
        for column, axis in enumerate(self._with_room.values()):
            if isinstance(axis, Range) and axis.count < math.inf:
                low, high, step = *axis.ends(), axis.step or 1
                steps = np.round((_spread(axis, places[:, column]) - low) / step)
                places[:, column] = (
                    np.log1p(steps / low) / math.log(high / low) if axis.log else steps * step / (high - low)
                )
        if not self._switches:
            return places
        # Candidates that agree on the switches use the same axes, so that is worked out once for each such group.
        _, firsts, groups = np.unique(places[:, self._switches], axis=0, return_index=True, return_inverse=True)
        used = [self.of(self.values_at(places[first])) for first in firsts]
        is_used = np.array([[name in point for name in self._with_room] for point in used])
        return np.where(is_used[groups], places, self.position({}))

    def middle(self) -> dict[str, Any]:
        """Of each setting that is always there, and is always a number."""
        values = self.values(lambda name: _middle(self.axes[name]))
        return {key: values[key] for key, own in self.space.items() if not condition(own) and not self._others.get(key)}

    def are_ordered(self) -> list[bool]:
        """For each entry of a `position`."""
        return [isinstance(axis, Range) for axis in self._with_room.values()]

    def lengths(self) -> list[int]:
        return [1 if isinstance(axis, Range) else axis for axis in self._with_room.values()]

    def spacings(self) -> list[float]:
        """Between an ordered axis's neighbouring places. It is 0 where that is continuous."""
        return [1 / (axis.count - 1) if isinstance(axis, Range) else 0 for axis in self._with_room.values()]


def share_of(axis: Range, value: float) -> float:
    """How far along the range it lies."""
    low, high = axis.ends()
    if axis.log:
        low, high, value = math.log(low), math.log(high), math.log(value)
    return (value - low) / (high - low)


def _spread(axis: Range, share: Any) -> Any:
    """The inverse of `share_of`."""
    low, high = axis.ends()
    return low * (high / low) ** share if axis.log else low + share * (high - low)


def _at(axis: Axis, place: float) -> float:
    """With the fewest digits within a thousandth of a continuous range, so that no rounding error is trained."""
    if not isinstance(axis, Range):
        return place
    value = min(max(float(_spread(axis, place)), axis.low), axis.high)
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 17) if axis.count == math.inf)
    inside = (one for one in shorter if axis.low <= one <= axis.high)
    return next((one for one in inside if abs(share_of(axis, one) - place) < 1e-3), value)


def _rank_of(key: str) -> str:
    return f"rank of {key}"


def _has_room(axis: Axis) -> bool:
    return (axis.count if isinstance(axis, Range) else axis) > 1


def _middle(axis: Axis) -> float:
    if not isinstance(axis, Range):
        return 0
    if axis.log:
        return axis.snapped(math.sqrt(axis.low * axis.high))
    return (axis.low + axis.high) / 2 if axis.count == math.inf else axis.value(int(axis.count) // 2)
