"""A search space: for each setting, a list of choices or a range."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_CONFIGURATIONS = 100_000


class Range(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    low: float = Field(description="The least value.")
    high: float = Field(description="The greatest value.")
    log: bool = Field(False, description="Sample the logarithm uniformly.")
    step: float | None = Field(None, gt=0, description="Take only low, low + step, and so on.")
    type: Literal["float", "int"] | None = Field(
        None, description="By default `int` for a whole-number setting or a whole `low` and `step`, else `float`."
    )

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low:g}) must be below high ({self.high:g})")
        if self.log and (self.low <= 0 or self.step):
            raise ValueError("a log range needs low above 0, and no step")
        if not math.isfinite((self.high - self.low) / (self.step or 1)):
            raise ValueError("the range is too wide")
        if self.type == "int" and not all(value.is_integer() for value in (self.low, self.high, self.step or 1.0)):
            raise ValueError("a range of whole numbers needs whole low, high and step")
        return self

    @property
    def whole(self) -> bool:
        stepped = self.step is not None and self.step.is_integer() and self.low.is_integer()
        return self.type == "int" or (self.type is None and stepped)

    @property
    def count(self) -> float:
        step = self.step or (1 if self.whole else 0)
        return math.floor((self.high - self.low) / step + 1e-9) + 1 if step else math.inf

    def snapped(self, value: float) -> float:
        return round(value) if self.whole else float(f"{value:.12g}") if self.step else value

    def value(self, index: int) -> float:
        return self.snapped(self.low + index * (self.step or 1))

    def ends(self) -> list[float]:
        return [self.snapped(self.low), self.high if self.count == math.inf else self.value(int(self.count) - 1)]


Space = Mapping[str, list[Any] | Range]


def size(space: Space) -> float:
    counts = [domain.count if isinstance(domain, Range) else len(domain) for domain in space.values()]
    return math.inf if math.inf in counts else math.prod(counts)


def choices(domain: list[Any] | Range) -> list[Any]:
    return [domain.value(index) for index in range(int(domain.count))] if isinstance(domain, Range) else domain


def grid(space: Space) -> Iterator[dict[str, Any]]:
    for values in itertools.product(*map(choices, space.values())):
        yield dict(zip(space, values, strict=True))


def corners(space: Space) -> dict[str, list[Any]]:
    """The space with each range cut down to its two ends."""
    return {key: domain.ends() if isinstance(domain, Range) else domain for key, domain in space.items()}


def probes(space: Mapping[str, list[Any]], crossed: set[str]) -> Iterator[dict[str, Any]]:
    """Every combination of the `crossed` keys, each with every choice of one other key at a time."""
    others = {key: values for key, values in space.items() if key not in crossed}
    first = {key: values[0] for key, values in others.items()}
    for point in grid({key: values for key, values in space.items() if key in crossed}):
        yield first | point
        for key, values in others.items():
            yield from (first | point | {key: value} for value in values[1:])
