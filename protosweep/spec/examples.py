"""The section of a spec that says where a run's test examples are to be found."""

import re
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from protosweep.errors import InputError, unknown
from protosweep.spec.metric_names import rate_in_name

MEASURES = ("accuracy", "error", "f1", "macro_f1", "roc_auc")
COLUMNS = ("id", "cluster", "label", "prediction", "score")
BY_ORDER = "row"
AtLeastTwo = Annotated[int, Field(ge=2)]


class Examples(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, frozen=True)

    count: AtLeastTwo | dict[str, AtLeastTwo] | None = Field(
        None, description="The number of test examples, or one for each data set. `examples: 2000` is short for it."
    )
    file: str | None = Field(None, description="A table that each run writes, with a row for each test example.")
    id: str = Field("id", description="The column that names an example, or `row` to go by their order.")
    scores: dict[str, str] = Field({}, description="By metric, the column that has each example's score.")
    labels: str | None = Field(None, description="A table of yours with the true answers, if the run's has none.")
    cluster: str = Field("cluster", description="The column, if any, that groups examples which go together.")
    label: str = Field("label", description="The column of true answers.")
    prediction: str = Field("prediction", description="The column of the run's answers.")
    score: str = Field("score", description="For `roc_auc`, the column of scores, if that is not `prediction`.")
    metrics: dict[str, str] = Field(
        {}, description=f"How a metric follows from the predictions: `{'`, `'.join(MEASURES)}` or `module:function`."
    )
    ignore: bool = Field(False, description="Count only seeds, whatever runs hand over. `examples: false` says this.")

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, given: Any) -> Any:
        if given is False:
            return {"ignore": True}
        if isinstance(given, str):
            return {"count": given} if given.strip().isdecimal() else {"file": given}
        return {"count": given} if type(given) is int else given

    @field_validator("metrics")
    @classmethod
    def _measures_are_known(cls, metrics: dict[str, str]) -> dict[str, str]:
        for measure in metrics.values():
            if measure not in MEASURES and not re.fullmatch(r"[\w.]+:\w+", measure):
                raise ValueError(unknown("measure", measure, [*MEASURES, "module:function"]))
        return metrics

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        if unnamed := [role for role in COLUMNS if not getattr(self, role).strip()]:
            raise ValueError(f"'{unnamed[0]}' must name a column. With no column of ids, write 'id: {BY_ORDER}'")
        if self.count and (
            others := [key for key in ("file", "scores", "labels", *COLUMNS) if key in self.model_fields_set]
        ):
            raise ValueError(f"'count' stands in place of a file, so it cannot have '{others[0]}'")
        if self.count and (others := sorted(set(self.metrics.values()) - {"accuracy", "error"})):
            raise ValueError(f"{others[0]} needs each example's label and prediction, and not only 'count'")
        return self

    def measure_of(self, metric: str) -> str | None:
        return self.metrics.get(metric) or rate_in_name(metric)

    def count_on(self, dataset: str) -> int:
        assert self.count is not None
        if isinstance(self.count, dict) and dataset not in self.count:
            raise InputError(f"examples.count has no number for the data set '{dataset}'")
        return self.count[dataset] if isinstance(self.count, dict) else self.count

    @property
    def own_functions(self) -> list[str]:
        return sorted({measure for measure in self.metrics.values() if measure not in MEASURES})
