"""What a sweep is, as its own folder records it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from protosweep.search_spaces.space import Domain, size
from protosweep.spec import Spec
from protosweep.spec.default_spaces import Kept
from protosweep.spec.metric_names import HIGHER, LOWER
from protosweep.spec.spaces import read_domain
from protosweep.store.upgrade import FORMAT
from protosweep.system.files import typed


@dataclass(frozen=True)
class Objective:
    """What a search ranks configurations by. `sign` times the metric is better when higher."""

    metric: str
    sign: int

    @property
    def mode(self) -> str:
        return "max" if self.sign == HIGHER else "min"


def of_repeat(repeat: int) -> str:
    """The end of a name."""
    return f", repeat {repeat}" if repeat else ""


@dataclass(frozen=True)
class SearchInfo:
    """One search of a sweep. A tuned arm has one for each data set and `repeat`.

    The spec's own space has no `label`, and its first repeat has no `tag`.
    """

    tag: str
    label: str
    dataset: str
    space: dict[str, Domain]
    trials: int
    repeat: int = 0

    @property
    def title(self) -> str:
        return (f"{self.dataset} {self.label}".strip() or "the tuned arm") + of_repeat(self.repeat)

    @property
    def size(self) -> float:
        return size(self.space)


@dataclass(frozen=True)
class Edit:
    """A change to the project that the user called harmless. The run `checked` was trained again, with this `outcome`.

    For each changed name in the runs' `reads`, `before` has the old fingerprints, and `after` the new one.
    """

    before: dict[str, list[str]]
    after: dict[str, str]
    checked: str = ""
    outcome: str = ""

    def excuses(self, name: str, then: str, now: str) -> bool:
        return then in self.before.get(name, ()) and now == self.after[name]


@dataclass(frozen=True)
class Manifest:
    """The spec, and what planning made of it that reports need without loading the method.

    `identity` is what may not change under the sweep's name. `reports` names what the methods add to the report.
    `tested_seeds` have been scored on the test split under this name.
    A `sequential` sweep has had seeds added after a look, or may have.
    `snapshots` are those of its own code, and `slurm_job` tells the job that took them from any other.
    """

    spec: Spec
    identity: dict[str, Any]
    folders: list[Path]
    objective: Objective
    searches: list[SearchInfo]
    headline: list[str]
    banks: list[str] = field(default_factory=list)
    reports: list[str] = field(default_factory=list)
    tested_seeds: list[int] = field(default_factory=list)
    sequential: bool = False
    snapshots: dict[str, str] = field(default_factory=dict)
    slurm_job: str = ""
    edits: list[Edit] = field(default_factory=list)
    is_imported: bool = False

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "Manifest":
        spec = Spec.model_validate(content["spec"])
        spec.never_active.extend(content["never_active"])
        spec.kept = typed(Kept, content["kept"])
        searches = [] if spec.compare else [SearchInfo("", "", "", spec.space, content["trials"], spec.repeats[0])]
        for fields in content["tuned"]:
            space = {key: read_domain(key, domain) for key, domain in fields["space"].items()}
            searches.append(SearchInfo(**fields | {"space": space}))
        return cls(
            spec=spec,
            identity=content["identity"],
            folders=[Path(folder) for folder in content["folders"]],
            objective=Objective(content["metric"], LOWER if content["mode"] == "min" else HIGHER),
            searches=searches,
            headline=content["headline"],
            banks=content["banks"],
            reports=content["reports"],
            tested_seeds=content["tested_seeds"],
            sequential=content["sequential"],
            snapshots=content["snapshots"],
            slurm_job=content["slurm_job"],
            edits=typed(list[Edit], content["edits"]),
            is_imported=content["is_imported"],
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "spec": self.spec.as_written(),
            "identity": self.identity,
            "folders": [str(folder) for folder in self.folders],
            "metric": self.objective.metric,
            "mode": self.objective.mode,
            "trials": next((search.trials for search in self.searches if not search.tag), 1),
            "tuned": [to_jsonable_python(search) for search in self.searches if search.tag],
            "sequential": self.sequential,
            "headline": self.headline,
            "banks": self.banks,
            "reports": self.reports,
            "tested_seeds": self.tested_seeds,
            "never_active": self.spec.never_active,
            "snapshots": self.snapshots,
            "slurm_job": self.slurm_job,
            "edits": to_jsonable_python(self.edits),
            "is_imported": self.is_imported,
            "kept": to_jsonable_python(self.spec.kept),
        }
