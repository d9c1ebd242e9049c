"""One run, as it is handed to a worker."""

import json
import time
from dataclasses import asdict, dataclass, field
from typing import Any

from protosweep.runs.stopping import Stoppable
from protosweep.store import Record
from protosweep.system.files import typed


@dataclass(frozen=True)
class Job:
    """`inputs` are fingerprints. `folders` are the spec's.

    `own_code` holds the spec's keys of `OwnCode`. `Record` explains `key` and `snapshot`.
    """

    id: str
    method: str
    version: str
    params: dict[str, Any]
    seed: int
    inputs: dict[str, str]
    test: bool = False
    folders: list[str] = field(default_factory=list)
    stoppable: Stoppable | None = None
    own_code: dict[str, Any] = field(default_factory=dict)
    key: str = ""
    snapshot: str = ""
    isolate: bool = False
    variables: dict[str, str] | None = None  # digests of the driver's environment
    timeout: float | None = None
    is_a_probe: bool = False  # a brief run, which shows `init` what a script takes and gives
    reading: Record | None = None  # the finished run `read_from`, as this job reads it
    read_from: str = ""

    @property
    def is_built_in(self) -> bool:
        return not self.snapshot

    def new_record(self) -> Record:
        identity = self.id, self.method, self.version, self.params, self.seed, self.inputs
        return Record(*identity, started=time.time(), own_code=self.own_code, key=self.key, snapshot=self.snapshot)

    def is_like(self, run_id: str, record: Record | None) -> bool:
        """Whether that run is this one, but for the project's files and the way that it is read."""
        return run_id == self.id or (record is not None and bool(self.key) and record.key == self.key)

    def is_met_by(self, record: Record | None) -> bool:
        return record is not None and record.state == "done" and (record.test_metrics is not None or not self.test)

    def has_ended(self, record: Record | None) -> bool:
        """With a result or without one."""
        return record is not None and (self.is_met_by(record) or record.state == "pruned" or record.error is not None)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Job":
        return typed(cls, json.loads(text))
