"""What a sweep is, as its own folder records it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from protosweep.search_spaces.space import Domain, size
from protosweep.spec import Spec
from protosweep.spec.default_spaces import Kept
from protosweep.spec.metric_names import HIGHER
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
        manifest = typed(cls, content)
        manifest.spec.never_active.extend(content["never_active"])
        manifest.spec.kept = typed(Kept, content["kept"])
        return manifest

    def to_json(self) -> dict[str, Any]:
        spec = {"spec": self.spec.as_written(), "never_active": self.spec.never_active, "kept": self.spec.kept}
        return to_jsonable_python({"format": FORMAT} | vars(self) | spec)
