"""One run, as it is handed to a worker."""

import json
import math
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from protosweep.store import Record, Store
from protosweep.trainables.core.method import Method
from protosweep.trainables.core.registry import resolve_method


@dataclass(frozen=True)
class Floor:
    """Epoch pruning: stop when the best `sign * metric` so far is under `levels[epoch]`."""

    metric: str
    sign: int
    levels: dict[int, float]

    def fails(self, history: list[dict[str, float]]) -> bool:
        scores = [self.sign * row[self.metric] for row in history if self.metric in row]
        return bool(scores) and max(scores) < self.levels.get(len(scores) - 1, -math.inf)


@dataclass(frozen=True)
class Job:
    """`inputs` are fingerprints. `folders` hold the user's code, and the last is the working folder.

    `own_code` holds the spec's keys of `OwnCode`. With `isolate`, a function or a class gets a new process.
    """

    id: str
    method: str
    version: str
    params: dict[str, Any]
    seed: int
    inputs: dict[str, str]
    test: bool = False
    folders: list[str] = field(default_factory=list)
    floor: Floor | None = None
    own_code: dict[str, Any] = field(default_factory=dict)
    isolate: bool = False
    timeout: float | None = None

    @property
    def is_script(self) -> bool:
        return "command" in self.own_code

    @property
    def is_imported(self) -> bool:
        """Whether it is a user's own function or class."""
        return ":" in self.method and not self.is_script

    def load_method(self, store: Store) -> Method:
        return resolve_method(self.method, self.own_code, list(map(Path, self.folders)), store, version=self.version)

    def new_record(self) -> Record:
        identity = self.id, self.method, self.version, self.params, self.seed, self.inputs
        return Record(*identity, started=time.time(), own_code=self.own_code)

    def is_met_by(self, record: Record | None) -> bool:
        return record is not None and record.state == "done" and (record.test_metrics is not None or not self.test)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Job":
        fields = json.loads(text)
        if floor := fields["floor"]:
            levels = {int(epoch): level for epoch, level in floor["levels"].items()}
            fields["floor"] = Floor(floor["metric"], floor["sign"], levels)
        return cls(**fields)
