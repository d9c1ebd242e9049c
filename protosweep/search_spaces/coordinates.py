"""A space as a model of it sees it: axes that are either ordered or not."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from protosweep.search_spaces.space import Domain, Range, Space, choices, condition, is_active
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

    def filled(self, values: Mapping[str, Any]) -> dict[str, float]:
        """On every axis that has more than one place. An unused one gets its middle, or its first choice."""
        point = self.of(values)
        return {name: point.get(name, _middle(axis)) for name, axis in self.axes.items() if _has_room(axis)}

    def position(self, values: Mapping[str, Any]) -> list[float]:
        """As `filled`, with each ordered axis running from 0 to 1."""
        found = []
        for name, place in self.filled(values).items():
            axis = self.axes[name]
            found.append(share_of(axis, place) if isinstance(axis, Range) else place)
        return found

    def from_filled(self, point: Mapping[str, float]) -> dict[str, Any]:
        return self.values(lambda name: point.get(name, _middle(self.axes[name])))

    def middle(self) -> dict[str, Any]:
        """Of each setting that is always there, and is always a number."""
        values = self.from_filled({})
        return {key: values[key] for key, own in self.space.items() if not condition(own) and not self._others.get(key)}

    def are_ordered(self) -> list[bool]:
        """For each entry of a `position`."""
        return [isinstance(axis, Range) for axis in self.axes.values() if _has_room(axis)]


def share_of(axis: Range, value: float) -> float:
    """How far along the range it lies."""
    low, high = axis.ends()
    if axis.log:
        low, high, value = math.log(low), math.log(high), math.log(value)
    return (value - low) / (high - low)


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
