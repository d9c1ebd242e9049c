"""What a sweep is, as its own folder records it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from protosweep.spec import Spec
from protosweep.spec.metric_names import HIGHER, LOWER


@dataclass(frozen=True)
class Objective:
    """What a search ranks configurations by. `sign` times the metric is better when higher."""

    metric: str
    sign: int

    @property
    def mode(self) -> str:
        return "max" if self.sign == HIGHER else "min"


@dataclass(frozen=True)
class Manifest:
    """The spec, and what planning made of it that reports need without loading the method.

    `identity` is what may not change under the sweep's name. `reports` names what the methods add to the report,
    and is None in format 1. `tested_seeds` have been scored on the test split under this name.
    """

    spec: Spec
    identity: dict[str, Any]
    folders: list[Path]
    objective: Objective
    trials: int
    headline: list[str]
    banks: list[str] = field(default_factory=list)
    reports: list[str] | None = None
    tested_seeds: list[int] = field(default_factory=list)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Manifest":
        sign = LOWER if content["identity"].get("search.mode") == "min" else HIGHER
        return cls(
            spec=Spec.model_validate(content["spec"]),
            identity=content["identity"],
            folders=[Path(folder) for folder in content["folders"]],
            objective=Objective(content["metric"], sign),
            trials=content["trials"],
            headline=content["headline"],
            banks=content["banks"],
            reports=content.get("reports"),
            tested_seeds=content.get("tested_seeds", []),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "spec": self.spec.as_written(),
            "identity": self.identity,
            "folders": [str(folder) for folder in self.folders],
            "metric": self.objective.metric,
            "trials": self.trials,
            "headline": self.headline,
            "banks": self.banks,
            "reports": self.reports,
            "tested_seeds": self.tested_seeds,
        }
