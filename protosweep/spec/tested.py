"""The sections of a spec that score the test split: a confirmation and a comparison."""

import itertools
import math
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, PrivateAttr, model_validator

from protosweep.errors import near_miss, unknown
from protosweep.spec.sections import Section, Seeds, as_a_list, is_a_count, refuse_a_quoted_count

FIRST_FRESH_SEED = 100
DEFAULT_FRESH_SEEDS = 5
SEEDS_OF_A_REPEAT = 2
OF_THE_SPEC = ("params", "space", "search", "resources", "examples")
# With `auto`, the seeds before the first look. Where noise has two peaks, five seeds share one 6% of the time.
FIRST_SEEDS = 6


class Limit(Section):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _admits_something(self) -> Self:
        if (self.min is None and self.max is None) or self.ends[0] > self.ends[1]:
            raise ValueError("give 'min' or 'max', or both with 'min' the lesser")
        return self

    @property
    def ends(self) -> tuple[float, float]:
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max


class Tested(Section):
    """What a confirmation and a comparison share: the seeds on which the test split is scored."""

    seeds: Seeds | Literal["auto"]
    margin: PositiveFloat | dict[str, PositiveFloat] | None = Field(
        None, description="A difference this small does not matter: one number, or one for each metric."
    )
    max_seeds: int = Field(30, ge=3, le=10_000, description="With `auto`, the most seeds of an arm.")
    seeds_at_once: int = Field(1, ge=1, description="With `auto`, the seeds that are added before each look.")
    choose: dict[str, Limit] = Field(
        {}, description="Limits on a search's further objectives, such as `params: {max: 1e6}`, for its choice."
    )

    _count: int | None = PrivateAttr(None)
    _counted: list[int] = PrivateAttr(default_factory=list)

    @property
    def is_auto(self) -> bool:
        return self.seeds == "auto"

    @property
    def seed_list(self) -> list[int]:
        """For `auto`, every seed that it may come to."""
        return self._counted if isinstance(self.seeds, str) else self.seeds

    @model_validator(mode="wrap")
    @classmethod
    def _a_number_counts_seeds(cls, given: Any, validate: Any) -> Any:
        count = given.get("seeds") if isinstance(given, dict) else None
        refuse_a_quoted_count(count)
        if not is_a_count(count):
            return validate(given)
        section = validate(given | {"seeds": as_a_list(count)})
        section.take_count(count)
        return section

    @model_validator(mode="after")
    def _limits_are_for_auto(self) -> Self:
        if not self.is_auto and (unused := sorted(self.model_fields_set & {"max_seeds", "seeds_at_once"})):
            raise ValueError(f"{unused[0]} is for 'seeds: auto'")
        return self

    def take_count(self, count: Any) -> None:
        """The seeds are given as a number, and `count_from` will say which they are."""
        self._count = count

    def count_from(self, first: int, avoided: list[int]) -> None:
        """Settle which seeds a number, or `auto`, stands for."""
        fresh = (seed for seed in itertools.count(first) if seed not in avoided)
        self._counted = list(itertools.islice(fresh, self._count or self.max_seeds))
        if self._count:
            self.seeds = self._counted


class Confirm(Tested):
    seeds: Seeds | Literal["auto"] = Field(
        [100, 101, 102, 103, 104], description="Fresh seeds: a list, a number, or as many as a verdict takes."
    )
    baseline: dict[str, Any] | None = Field(
        None, description="Overrides that make the baseline, such as `method`. With a `space`, it is tuned too."
    )
    labels: list[str] = Field([], description="The names of the choice's row and the baseline's.")

    @model_validator(mode="after")
    def _each_row_has_its_own_label(self) -> Self:
        rows = 1 if self.baseline is None else 2
        if self.labels and not len(self.labels) == len(set(filter(str.strip, self.labels))) == rows:
            raise ValueError("'labels' takes one name for the choice, and another for the baseline if there is one")
        return self


class Compare(Tested):
    arms: dict[str, dict[str, Any]] = Field(
        min_length=1, description="Overrides by name, or a `space` to tune. They may sit directly in `compare`."
    )
    seeds: Seeds | Literal["auto"] = Field(
        [0, 1, 2], description="A list, a number, or as many as the verdicts take. With tuned arms, 100 to 104."
    )
    baseline: str | None = Field(None, description="The arm that the others are tested against: by default the first.")
    only: list[str] = Field([], description="Run only these arms.")
    datasets: dict[str, dict[str, Any]] = Field({}, description="More overrides by name, crossed with the arms.")
    scales: dict[str, tuple[float, float]] = Field(
        {}, description="For each data set, the values of the first metric that count as 0 and 1 in `overall`."
    )

    @model_validator(mode="before")
    @classmethod
    def _arms_may_stand_alone(cls, given: Any) -> Any:
        if not isinstance(given, dict) or "arms" in given:
            return given
        own = {key: value for key, value in given.items() if key in cls.model_fields}
        if isinstance(own.get("baseline"), dict):  # an arm that is named baseline
            own["baseline"] = "baseline"
        arms = {key: value or {} for key, value in given.items() if own.get(key, ...) != value}
        for name in arms:
            holds_arms = isinstance(arms[name], dict) and all(isinstance(one, dict) for one in arms[name].values())
            keys = [key for key in cls.model_fields if key != name and (key != "arms" or (arms[name] and holds_arms))]
            if meant := near_miss(name, keys):
                raise ValueError(f"did you mean '{meant}'? If '{name}' is an arm, put the arms under 'arms'")
            if name in OF_THE_SPEC:
                raise ValueError(f"'{name}' belongs beside 'compare'. If it is an arm, put the arms under 'arms'")
        return own | {"arms": arms}

    @model_validator(mode="after")
    def _baseline_is_an_arm(self) -> Self:
        for name in self.only:
            if name not in self.arms:
                raise ValueError(unknown("arm", name, self.arms))
        if self.baseline is not None and self.baseline not in self.arms:
            raise ValueError(unknown("baseline", self.baseline, self.arms))
        if self.only and self.baseline is not None and self.baseline not in self.only:
            raise ValueError(f"'only' leaves out the baseline '{self.baseline}': add it, or set compare.baseline")
        self.arms = {name: own for name, own in self.arms.items() if name in self.only or not self.only}
        return self

    @model_validator(mode="after")
    def _each_data_set_has_a_scale(self) -> Self:
        if self.scales and self.scales.keys() != self.datasets.keys():
            raise ValueError("'scales' needs an entry for each of 'datasets', and no other")
        if any(low >= high for low, high in self.scales.values()):
            raise ValueError("a scale is [low, high], with the lesser first")
        return self

    @property
    def baseline_arm(self) -> str:
        return self.baseline or next(iter(self.arms))

    @property
    def is_tuned(self) -> bool:
        return any(map(has_space, self.arms.values()))


def has_space(overrides: dict[str, Any] | None) -> bool:
    return isinstance((overrides or {}).get("space"), dict)
