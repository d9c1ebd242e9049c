"""What is stored of one run."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, Literal

from protosweep.spec.metric_names import is_sealed
from protosweep.store import upgrade
from protosweep.store.run_folder import RunFolder
from protosweep.system.files import read_json, typed

# A run is `running` until it is moved to one of the others. Each attempt at it starts there again.
State = Literal["running", "done", "failed", "pruned", "interrupted"]
STEP_KEYS = ("_step", "step", "global_step", "iter", "iteration", "epoch")


@dataclass
class Start:
    """Where an attempt begins in the log and the lines of figures. It `went_on` if it read an earlier one's files.

    `appended` are the names of the files that it added to.
    """

    log: int
    lines: int
    went_on: bool = False
    appended: list[str] = field(default_factory=list)


@dataclass
class Found:
    """Where a script's result came from: its `step`, its `line` or row, and how it was `kept` of its `points`."""

    step: float | None
    points: int
    kept: str
    line: str


@dataclass
class Record:
    """One run. Test figures stay apart, in `test_metrics`. `marks` are the caveats that its tables must show.

    A run of a user's own code also has a `key`, which hashes all that decided it but the project's files, and `reads`,
    the fingerprints of its other inputs. `origin` names the run whose log it was read from again,
    or the one in a bundle that it was imported from.
    """

    id: str
    method: str
    version: str
    params: dict[str, Any]
    seed: int
    inputs: dict[str, str]
    state: State = "running"
    history: list[dict[str, float]] = field(default_factory=list)
    best_epoch: int | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    test_metrics: dict[str, float] | None = None
    not_finite: list[str] = field(default_factory=list)
    marks: list[str] = field(default_factory=list)
    error: str | None = None
    started: float = 0.0
    seconds: float = 0.0
    peak_gpu_bytes: int = 0
    environment: dict[str, str] = field(default_factory=dict)
    own_code: dict[str, Any] = field(default_factory=dict)  # a script's command and files, as the spec gave them
    key: str = ""
    snapshot: str = ""
    reads: dict[str, str] | None = None
    origin: str = ""
    steps: list[dict[str, float]] = field(default_factory=list)  # a script's own, for each value of `history`
    attempts: int = 1
    starts: list[Start] = field(default_factory=list)  # of each attempt of a user's own code
    found: dict[str, Found] = field(default_factory=dict)  # by metric. Its lines may hold test figures
    stopped_share: float = 0.0  # of a whole run, if it was pruned
    has_diverged: bool = False  # it was pruned because its searched metric became NaN

    @property
    def started_over(self) -> bool:
        return len(self.starts) > 1 and not self.starts[-1].went_on

    def visible_metrics(self, test: bool) -> dict[str, float]:
        """`metrics` also holds those whose names have no split, and they are sealed too."""
        return self.metrics | (self.test_metrics or {}) if test else self.unsealed(self.metrics)

    def unsealed(self, metrics: dict[str, float]) -> dict[str, float]:
        return unsealed(metrics, metrics if self.own_code.get("splits") else ())

    def move_to(self, state: State, error: str | None = None) -> None:
        """The only way in which a state changes. A `done` run whose test fails later keeps its training."""
        self.error = error
        if self.state != "done":
            self.state = state

    def as_json(self) -> dict[str, Any]:
        """`asdict` would copy a long history."""
        found = {metric: vars(one) for metric, one in self.found.items()}
        return vars(self) | {"starts": list(map(vars, self.starts)), "found": found}

    def curve_of(self, metric: str, sign: int = 1) -> list[tuple[float, float]]:
        """At the run's own steps, or else at its epochs from 1."""
        rows = [(row, own) for row, own in zip(self.history, self.steps or repeat({}), strict=False) if metric in row]
        steps = [own.get(metric, next((row[key] for key in STEP_KEYS if key in row), None)) for row, own in rows]
        return [
            (count if step is None else step, sign * row[metric])
            for count, (step, (row, _)) in enumerate(zip(steps, rows, strict=True), 1)
        ]

    def curves(self) -> list[dict[str, float]]:
        return [self.unsealed(row) for row in self.history]


def read_record(folder: RunFolder) -> Record | None:
    fields = read_json(folder.record)
    if fields is None or fields["state"] != "done":
        fields = read_json(folder.record_copy) or fields
    return typed(Record, upgrade.record(fields)) if fields else None


def unsealed(metrics: dict[str, float], costs: Collection[str] = ()) -> dict[str, float]:
    """A cost has no split in its name, so it is sealed unless a search names it as an objective."""
    return {name: value for name, value in metrics.items() if name in costs or not is_sealed(name)}


def planned_epochs(params: dict[str, Any]) -> int:
    epochs = params.get("epochs")
    return epochs if isinstance(epochs, int) and epochs > 0 else 1
