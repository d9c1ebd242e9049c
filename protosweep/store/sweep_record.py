"""A sweep's own files: its spec, and which runs belong to each configuration."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from filelock import Timeout

from protosweep.errors import InputError, unknown
from protosweep.search_spaces.space import Choices, Space
from protosweep.spec import Spec
from protosweep.store import upgrade
from protosweep.store.driver_log import last_driver
from protosweep.store.home import Store
from protosweep.store.locks import is_held, no_locks
from protosweep.store.manifest import Manifest, of_repeat
from protosweep.store.records import Record, State, unsealed
from protosweep.system.files import Arrays, read_arrays, read_json, typed, write_json, write_text
from protosweep.system.secrets import change_texts, hider_for

Phase = Literal["search", "confirm", "compare"]
ConfigurationState = Literal[
    "open",
    "set aside",  # its search plans no further run of it, though it lacks seeds
    "chosen",  # by a search that has finished
    "outside the space",  # it was searched before the space was narrowed
    "superseded",  # it was tested as a search's choice, and then beaten when the search went on
]
USERS_TEXT = ("about", "params", "command", "test_command", "config", "depends", "outputs", "shared")


@dataclass
class Configuration:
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
    state: ConfigurationState = "open"
    proposer: str = ""  # what proposed it to its search
    chosen_by: Literal["", "mean", "estimate"] = ""  # what it had the best of, when its search last chose it
    search: str = ""  # the tag of the tuned arm's search that it belongs to, or that chose it
    ignores_seed: bool = False
    protocol: dict[str, Any] = field(default_factory=dict)  # what must be equal in arms that are compared
    examples: dict[str, Any] = field(default_factory=dict)  # how its runs' test examples are read
    repeat: int = 0  # of the search that chose it
    stopped_share: float = 0.0  # of a whole run, if its first run was stopped. That may have been taken up again

    @property
    def is_current(self) -> bool:
        return self.state not in ("outside the space", "superseded")

    @property
    def number(self) -> int:
        """In its search."""
        return int(self.key.rpartition("-")[2])

    @property
    def arm(self) -> str:
        """Its row in the table, which the choices of all repeats share."""
        return self.label.removesuffix(of_repeat(self.repeat))

    @property
    def name(self) -> str:
        return f"{self.dataset} {self.label}".strip()

    @property
    def settings(self) -> dict[str, Any]:
        """With each searched entry of a mapping under its own dotted key, as tables want it."""
        return self.params | {key: value for key, value in self.values.items() if "." in key}


@dataclass(frozen=True)
class Run:
    """A run as one sweep sees it. In the search phase it has no test metrics, whatever the store holds.

    It is `skipped` if its configuration was set aside before it had ended.
    """

    configuration: Configuration
    seed: int
    id: str
    state: State | Literal["skipped"]
    record: Record | None
    metrics: dict[str, float] = field(default_factory=dict)
    error: str | None = None

    @property
    def reason(self) -> str:
        """Why it failed, in one line."""
        return (self.error or "").strip().rpartition("\n")[2]


class SweepRecord:
    """A sweep's folder in memory: its manifest, once it has started, and its configurations by key."""

    def __init__(self, store: Store, name: str) -> None:
        self.store, self.name = store, name
        self.folder = store.sweep_folder(name)
        self.lock = store.lock(f"sweep-{name}")
        self.stop_request = self.folder / "stop-request"
        self.as_shown: Callable[[str], str] = str  # for text that comes from runs
        self._saved: dict[str, None] = {}
        self.read()

    def read(self) -> None:
        stored = read_json(self.folder / "sweep.json")
        listed = list(filter(None, map(read_json, sorted(self.folder.glob("configurations/*.json")))))
        content, configurations = upgrade.sweep(stored, listed, self._record_fields)
        self._was_upgraded = configurations is not listed
        self.stored_manifest = Manifest.from_json(content) if content else None
        self.configurations = {fields["key"]: typed(Configuration, fields) for fields in configurations}

    def _record_fields(self, run_id: str) -> dict[str, Any] | None:
        record = self.store.record(run_id)
        return vars(record) if record else None

    def read_configuration(self, key: str) -> Configuration | None:
        """One that the driver has just saved."""
        if fields := read_json(self.folder / "configurations" / f"{key}.json"):
            self.configurations[key] = typed(Configuration, fields)
        return self.configurations.get(key)

    @classmethod
    def existing(cls, store: Store, name: str) -> "SweepRecord":
        sweep, names = cls(store, name), sweep_names(store)
        if sweep.stored_manifest:
            return sweep
        if name in names:
            raise InputError(f"{sweep.folder / 'sweep.json'} is damaged: the sweep's own command writes it again")
        raise InputError(unknown("sweep", name, names) if names else f"there is no sweep in {store.home}")

    @property
    def manifest(self) -> Manifest:
        assert self.stored_manifest is not None
        return self.stored_manifest

    @property
    def spec(self) -> Spec:
        return self.manifest.spec

    @property
    def is_running(self) -> bool:
        return self.lock.is_locked or is_held(self.lock) or self._runs_in_another_job()

    def _runs_in_another_job(self) -> bool:
        driver = last_driver(self.folder)
        return driver is not None and driver.lives_in_another_job()

    def request_stop(self) -> None:
        write_text(self.stop_request, "")

    @contextmanager
    def only_driver(self) -> Iterator[None]:
        taken = InputError(f"another driver is running the sweep '{self.name}': 'protosweep stop' ends it")
        try:
            held = self.lock.acquire(timeout=1)
        except Timeout:
            raise taken from None
        except OSError as error:
            raise no_locks(self.store.home, error) from None
        with held:
            if self._runs_in_another_job():
                raise taken
            self.read()  # as the last driver left it
            yield

    def changed_copy(self, change: Callable[[str], str]) -> "SweepRecord":
        """A copy to read from, with `change` applied to every text that the user gave."""
        other = copy.copy(self)
        other.as_shown = lambda text: change(self.as_shown(text))
        shown = {key: change_texts(getattr(self.spec, key), change) for key in USERS_TEXT}
        shown["space"] = _changed_space(self.spec.space, change)
        for key in ("search", "confirm", "compare", "describe", "examples"):
            if section := getattr(self.spec, key):
                given = section.model_dump(exclude_unset=True, exclude={"choose"})
                shown[key] = section.model_copy(update=change_texts(given, change))
        spec = self.spec.model_copy(update={key: shown[key] for key in shown.keys() & self.spec.model_fields_set})
        searches = [replace(one, space=_changed_space(one.space, change)) for one in self.manifest.searches]
        edits = [
            replace(one, after={change(name): now for name, now in one.after.items()}) for one in self.manifest.edits
        ]
        other.stored_manifest = replace(self.manifest, spec=spec, edits=edits, searches=searches)
        other.configurations = {
            key: replace(one, **change_texts({"label": one.label, "params": one.params, "values": one.values}, change))
            for key, one in self.configurations.items()
        }
        return other

    def given(self) -> list[Any]:
        """All that the user gave, as JSON."""
        return [self.spec.as_written(), *(one.params for one in self.configurations.values())]

    def without_secrets(self) -> "SweepRecord":
        """A spec with a secret is refused, but a stored one may be older than that check."""
        return self.changed_copy(hider_for(self.given()))

    def save_manifest(self, manifest: Manifest) -> None:
        for configuration in list(self.configurations.values()) if self._was_upgraded else ():
            self.save(configuration)
        self.store.raise_format()
        self.stored_manifest, self._was_upgraded = manifest, False
        write_json(self.folder / "sweep.json", manifest.to_json())

    def save(self, configuration: Configuration) -> None:
        self.store.raise_format()
        self.configurations[configuration.key], self._saved[configuration.key] = configuration, None
        write_json(self.folder / "configurations" / f"{configuration.key}.json", asdict(configuration))

    def take_saved(self) -> list[Configuration]:
        """Those that were added or changed since the last call."""
        keys, self._saved = self._saved, {}
        return [self.configurations[key] for key in keys if key in self.configurations]

    def move(self, configuration: Configuration, state: ConfigurationState) -> None:
        if configuration.state != state:
            configuration.state = state
            self.save(configuration)

    def remove(self, key: str) -> None:
        del self.configurations[key]
        (self.folder / "configurations" / f"{key}.json").unlink()

    def phase(self, *phases: Phase) -> list[Configuration]:
        return [
            configuration
            for _, configuration in sorted(self.configurations.items())
            if configuration.phase in phases and configuration.is_current
        ]

    @property
    def objectives(self) -> list[str]:
        """The metrics that its searches go by."""
        return [self.manifest.objective.metric, *self.spec.search.other_metrics]

    def run(self, configuration: Configuration, seed: int) -> Run | None:
        """None for a run that is still to come."""
        run_id = configuration.runs[str(seed)]
        record, is_dropped = self.store.record(run_id), configuration.state in ("set aside", "outside the space")
        if record is None:
            return Run(configuration, seed, run_id, "skipped", None) if is_dropped else None
        run = Run(configuration, seed, run_id, record.state, record, error=record.error)
        if record.state != "done":
            if record.state == "pruned":
                return run if is_dropped else None  # another sweep pruned it, and this one will take it further
            return replace(run, state="skipped") if is_dropped and record.state != "failed" else run
        if configuration.phase == "search":
            named = record.metrics if self.spec.splits else self.spec.search.other_metrics
            run = replace(run, metrics=unsealed(record.metrics, named), error=None)
            for metric in self.objectives:
                if metric not in run.metrics:
                    why = "is not finite" if metric in record.not_finite else "was not reported"
                    return replace(run, state="failed", error=f"{metric} {why}")
            return run
        if record.test_metrics is None:
            return replace(run, state="failed") if record.error else None
        return replace(run, metrics=record.visible_metrics(test=True), error=None)

    def runs(self, configuration: Configuration, interrupted: bool = False) -> list[Run]:
        """A run that was interrupted has not failed: unless it is asked for, it counts as still to come."""
        found = (self.run(configuration, int(seed)) for seed in configuration.runs)
        return [run for run in found if run and (interrupted or run.state != "interrupted")]

    def tested_seeds(self) -> list[int]:
        """Every seed whose test results have been shown under this name, with those that were dropped since."""
        seeds = set(self.stored_manifest.tested_seeds if self.stored_manifest else [])
        for configuration in self.configurations.values():
            if configuration.phase != "search":
                seeds.update(run.seed for run in self.runs(configuration) if run.state == "done")
        return sorted(seeds)

    def all_runs(self) -> list[Run]:
        return [
            run
            for configuration in self.phase("search") + self.phase("confirm", "compare")
            for run in self.runs(configuration)
        ]

    def has_results(self) -> bool:
        return self.stored_manifest is not None and any(run.state == "done" for run in self.all_runs())

    def run_ids(self) -> set[str]:
        """Of every run that it has ever entered."""
        return {run_id for configuration in self.configurations.values() for run_id in configuration.runs.values()}

    def outputs(self, run: Run, split: str) -> Arrays:
        found = read_arrays(self.store.run_folder(run.id).outputs(split))
        return found[0] if found else {}


def _changed_space(space: Space, change: Callable[[str], str]) -> dict[str, Any]:
    changed = change_texts(dict(space), change)
    for key, domain in space.items():
        if isinstance(domain, Choices):
            changed[key] = domain.model_copy(update={"values": change_texts(domain.values, change)})
    return changed


def is_complete(configuration: Configuration, runs: list[Run]) -> bool:
    return configuration.state != "set aside" and sum(run.state == "done" for run in runs) == len(configuration.runs)


def sweep_names(store: Store) -> list[str]:
    return sorted(path.parent.name for path in store.home.glob("sweeps/*/sweep.json"))
