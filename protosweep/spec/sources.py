"""Where a script leaves one of its metrics."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from protosweep.spec.examples import Examples
from protosweep.spec.metric_names import is_sealed, is_test

KINDS = ("pattern", "file", "tensorboard", "wandb", "examples")
BEST = ("best", "min", "max")


class MeanOfLast(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mean_of_last: int = Field(ge=1)


class Source(BaseModel):
    """One entry of `read`. With no pattern, file or library, it is the metric's own name in PROTOSWEEP_METRICS."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    pattern: str | None = Field(None, description="A regular expression with one group, for what the script prints.")
    file: str | None = Field(None, description="A JSON, JSON lines or CSV file that the run writes. It may hold `*`.")
    key: str | None = Field(None, description="The key or the column in that file. `map.0` is a list's first entry.")
    where: dict[str, str] = Field({}, description="Read only the file's rows that have these values.")
    step: str | None = Field(None, description="The key of its steps, if that is not `step`, `iter` or `epoch`.")
    tensorboard: str | None = Field(None, description="A scalar's tag. It may start with the folder of its events.")
    wandb: str | None = Field(None, description="A key that the script gives to `wandb.log`, or puts in the summary.")
    keep: Literal["last", "best", "min", "max", "mean"] | MeanOfLast | None = Field(
        None,
        description="The result: the point of the checkpoint that is tested, the `mean` over folds or else over the "
        "curve, or `{mean_of_last: N}`.",
    )
    repeats: Literal["first", "last"] | None = Field(None, description="Which counts, where a step has several values.")
    # A plan sets these two, so that a run's record says in full how it was read.
    leads: bool = False  # its `keep` decides for the other metrics too
    examples: Examples | None = None  # it is worked out from this table

    @classmethod
    def of(cls, entry: "str | Source") -> "Source":
        return cls.model_construct(pattern=entry) if isinstance(entry, str) else entry

    @property
    def kind(self) -> str | None:
        return next((kind for kind in KINDS if getattr(self, kind)), None)

    @property
    def is_a_mean(self) -> bool:
        return self.keep == "mean" or isinstance(self.keep, MeanOfLast)

    @model_validator(mode="after")
    def _is_one_source(self) -> Self:
        if len(kinds := [kind for kind in KINDS if getattr(self, kind)]) > 1:
            raise ValueError(f"a metric has one source, and not both '{kinds[0]}' and '{kinds[1]}'")
        if self.file and not self.key:
            raise ValueError("'file' needs the 'key' to read from it")
        if (self.key or self.where) and not self.file:
            raise ValueError("'key' and 'where' are for a 'file'")
        if self.step and not (self.file or self.wandb):
            raise ValueError("'step' is for a 'file' or for 'wandb'")
        if self.file and self.file.startswith(("/", "~")):
            raise ValueError("all runs would share a file at an absolute path: give a relative one, or one in {out}")
        return self

    def check_for(self, metric: str) -> None:
        """Raises ValueError, for pydantic to report."""
        if self.pattern is not None:
            try:
                groups = re.compile(self.pattern).groups
            except re.error as error:
                raise ValueError(f"the pattern of {metric} is not a regular expression: {error}") from None
            if groups != 1:
                raise ValueError(rf"the pattern of {metric} needs one group around the number, as in 'acc=(\S+)'")
        if is_sealed(metric) and self.keep in BEST:
            raise ValueError(f"keeping the best {metric} would select an epoch on what may be the test split")
        names = [self.key, self.tensorboard, self.wandb, self.file and PurePath(self.file).name, *self.where.values()]
        if not is_sealed(metric) and (tested := [name for name in names if name and is_test(name)]):
            raise ValueError(f"{metric} would be read from '{tested[0]}', and the test split is sealed from a search")


def checked_entry(entry: Any) -> Any:
    """A pattern may stand alone."""
    return entry if isinstance(entry, str) else Source.model_validate(entry)


def stored_sources(own_code: Mapping[str, Any]) -> dict[str, Source]:
    """By metric, from what a record or a job keeps of its script."""
    return {metric: Source.of(checked_entry(entry)) for metric, entry in own_code.get("read", {}).items()}
