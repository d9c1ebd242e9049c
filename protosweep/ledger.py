"""A sweep's own files: its spec, and which runs belong to each configuration."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from protosweep.errors import InputError, unknown
from protosweep.files import Arrays, read_arrays, read_json, write_json
from protosweep.store import INTERRUPTED, Record, State, Store, is_held

Phase = Literal["search", "confirm", "compare"]
WINNER = "winner"


@dataclass
class Entry:
    """One configuration. `values` are the sampled settings or an arm's overrides. `runs` maps seed to run id."""

    key: str
    phase: Phase
    label: str
    method: str
    params: dict[str, Any]
    values: dict[str, Any]
    runs: dict[str, str]
    dataset: str = ""
    baseline: bool = False
    pruned: bool = False
    superseded: bool = False  # a winner that was confirmed, and then beaten when the search went on


@dataclass(frozen=True)
class Run:
    """A run as one sweep sees it. In the search phase it has no test metrics, whatever the store holds."""

    entry: Entry
    seed: int
    id: str
    state: State
    record: Record | None
    metrics: dict[str, float] = field(default_factory=dict)
    error: str | None = None


class Ledger:
    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.folder = store.sweep_folder(name)
        self.lock = store.lock(f"sweep-{name}")
        self.read()

    def read(self) -> None:
        self.head: dict[str, Any] = read_json(self.folder / "sweep.json") or {}
        found = (read_json(path) for path in sorted(self.folder.glob("configurations/*.json")))
        self.entries = {fields["key"]: Entry(**fields) for fields in found if fields}

    @classmethod
    def existing(cls, store: Store, name: str) -> "Ledger":
        ledger = cls(store, name)
        if not ledger.head:
            names = sweep_names(store)
            if name in names:
                raise InputError(f"{ledger.folder / 'sweep.json'} is damaged: the sweep's own command writes it again")
            raise InputError(unknown("sweep", name, names) if names else f"there is no sweep in {store.home}")
        return ledger

    @property
    def spec(self) -> dict[str, Any]:
        return self.head["spec"]

    @property
    def is_running(self) -> bool:
        return self.lock.is_locked or is_held(self.lock)

    def save_head(self, head: dict[str, Any]) -> None:
        self.head = head
        write_json(self.folder / "sweep.json", head)

    def save(self, entry: Entry) -> None:
        self.entries[entry.key] = entry
        write_json(self.folder / "configurations" / f"{entry.key}.json", asdict(entry))

    def remove(self, key: str) -> None:
        del self.entries[key]
        (self.folder / "configurations" / f"{key}.json").unlink()

    def phase(self, *phases: Phase) -> list[Entry]:
        return [entry for _, entry in sorted(self.entries.items()) if entry.phase in phases and not entry.superseded]

    def run(self, entry: Entry, seed: int) -> Run | None:
        """None for a run that is still to come."""
        run_id = entry.runs[str(seed)]
        record = self.store.record(run_id)
        if record is None:
            return Run(entry, seed, run_id, "pruned", None) if entry.pruned else None
        if record.state != "done":
            if record.state == "pruned" and not entry.pruned:
                return None  # another sweep stopped it, and this one will take it further
            return Run(entry, seed, run_id, "pruned" if entry.pruned else record.state, record, error=record.error)
        if entry.phase == "search":
            metric = self.head["metric"]
            if metric not in record.metrics:
                why = "is not finite" if metric in record.not_finite else "was not reported"
                return Run(entry, seed, run_id, "failed", record, record.metrics, f"{metric} {why}")
            return Run(entry, seed, run_id, "done", record, record.metrics)
        if record.test_metrics is None:
            return Run(entry, seed, run_id, "failed", record, error=record.error) if record.error else None
        return Run(entry, seed, run_id, "done", record, record.metrics | record.test_metrics)

    def runs(self, entry: Entry, interrupted: bool = False) -> list[Run]:
        """A run that was interrupted has not failed: unless it is asked for, it counts as still to come."""
        found = (self.run(entry, int(seed)) for seed in entry.runs)
        return [run for run in found if run and (interrupted or run.state != "failed" or run.error != INTERRUPTED)]

    def all_runs(self) -> list[Run]:
        return [run for entry in self.phase("search") + self.phase("confirm", "compare") for run in self.runs(entry)]

    def outputs(self, run: Run, split: str) -> Arrays:
        found = read_arrays(self.store.run_folder(run.id) / f"{split}.safetensors")
        return found[0] if found else {}


def is_complete(entry: Entry, runs: list[Run]) -> bool:
    return not entry.pruned and sum(run.state == "done" for run in runs) == len(entry.runs)


def sweep_names(store: Store) -> list[str]:
    return sorted(path.parent.name for path in store.home.glob("sweeps/*/sweep.json"))
