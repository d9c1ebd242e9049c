"""The same command on a finished sweep: if no file that it read or wrote has changed, its result is read back.

That needs neither the method nor any large library, which take seconds to import.
"""

import json
import os
from dataclasses import dataclass

from pydantic import TypeAdapter, ValidationError

from protosweep.api.common import SweepResult
from protosweep.spec import Spec
from protosweep.store import Store
from protosweep.store.locks import is_held
from protosweep.store.snapshot import Snapshot
from protosweep.store.sweep_record import SweepRecord
from protosweep.system.environment import source_hash
from protosweep.system.files import digest, read_json, write_text
from protosweep.system.progress import say

# These say where the mirror and the models are.
VARIABLES = ("MLFLOW_TRACKING_URI", "PROTOSWEEP_MLFLOW_FOLDER", "HF_HOME", "HF_HUB_CACHE")


@dataclass(frozen=True)
class Stored:
    inputs: Snapshot
    outputs: Snapshot
    notes: list[str]
    result: SweepResult


class Receipt:
    """It is made before the plan, which changes the spec."""

    def __init__(self, spec: Spec, store: Store) -> None:
        self.store, self.name = store, spec.name
        self.path = store.sweep_folder(spec.name) / "receipt.json"
        self.asked = [spec.as_written(), spec.typed, [str(folder) for folder in (*spec.folders, store.home)]]

    def _command(self) -> str:
        has_mirror = (self.store.home / "mlflow.db").exists()
        # The order of a spec's keys is that of the table's rows, and `digest` would sort them.
        return digest([json.dumps(self.asked), source_hash(), has_mirror, list(map(os.environ.get, VARIABLES))])

    def result(self) -> SweepResult | None:
        found = read_json(self.path)
        if not found or found.get("command") != self._command() or is_held(self.store.lock(f"sweep-{self.name}")):
            return None
        try:
            stored = TypeAdapter(Stored).validate_python(found)
        except ValidationError:
            return None
        if not stored.inputs.holds() or not stored.outputs.holds():
            return None
        for note in stored.notes:
            say(f"Note: {note}")
        return stored.result

    def keep(self, record: SweepRecord, inputs: Snapshot, notes: list[str], result: SweepResult) -> None:
        own = [record.folder / name for name in ("sweep.json", "configurations", "report", "optuna.journal")]
        runs = [self.store.run_folder(run_id) / "record.json" for run_id in record.run_ids()]
        banks = [self.store.home / "banks" / name for name in record.manifest.banks]
        stored = Stored(inputs, Snapshot.of(own + runs + banks), notes, result)
        content = TypeAdapter(Stored).dump_python(stored, warnings=False) | {"command": self._command()}
        write_text(self.path, json.dumps(content, default=str))
