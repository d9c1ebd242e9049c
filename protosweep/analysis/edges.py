"""Where a search's choice lies at the end of a range, so that better settings may lie beyond it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from protosweep.search_spaces.coordinates import ordered_numbers, share_of
from protosweep.search_spaces.space import Domain, Range, Space, holds

EDGE = 0.05  # of a range's length


def edges(space: Space, values: Mapping[str, Any], tied: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """Such as 'lr above 0.1'. Few settings can go below 0, so that is no edge.

    Nor is it one if a configuration that is `tied` with these values lies in the other half of the range.
    """
    for key, value in values.items():
        if found := _place(space[key], value):
            share, low, high = found
            others = [_place(space[key], one[key]) for one in tied if key in one and holds(space[key], one[key])]
            if any(abs(other[0] - share) > 0.5 for other in others if other):
                continue
            if share >= 1 - EDGE:
                yield f"{key} above {high:g}"
            elif share <= EDGE and low != 0:
                yield f"{key} below {low:g}"


def _place(domain: Domain, value: Any) -> tuple[float, float, float] | None:
    """How far along the value lies, and the two ends. With only two values, each is an end and says nothing."""
    if isinstance(domain, Range):
        low, high = domain.ends()
        return (share_of(domain, value), low, high) if domain.count > 2 else None
    numbers = ordered_numbers(domain)
    if len(numbers) <= 2 or type(value) not in (int, float):
        return None
    return numbers.index(value) / (len(numbers) - 1), numbers[0], numbers[-1]
