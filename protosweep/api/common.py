"""What the API's functions share."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from protosweep.analysis.sigma import SigmaTable
from protosweep.errors import InputError, listing, unknown
from protosweep.runs.python.imports import refuse_inside_an_import
from protosweep.spec import load_spec
from protosweep.store import Run, Store, SweepRecord, sweep_names

if TYPE_CHECKING:
    from protosweep.reports.results import SweepResults
    from protosweep.sweeps.plan import Plan

Place = str | Path
SpecSource = Place | Mapping[str, Any]


@dataclass(frozen=True)
class SweepResult:
    """`winner` holds the sampled settings that were chosen. `trained` counts the runs that this call trained.

    `winners` holds those of each tuned arm, by its name, which starts with its data set's.
    """

    name: str
    table: SigmaTable
    report: Path
    runs: list[dict[str, Any]]
    winner: dict[str, Any] | None
    finished: bool
    trained: int = 0
    winners: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def failed(self) -> list[dict[str, Any]]:
        return [run for run in self.runs if run["state"] == "failed"]


def as_path(place: Place) -> Path:
    return Path(place).expanduser().absolute()


def planned_for(
    spec: SpecSource, overrides: Sequence[str], home: Place | None, download: bool = True, restart: bool = False
) -> "Plan":
    """Unless it is restarted, a stored sweep of this name keeps the defaults that it began with."""
    from protosweep.sweeps import earlier_choice
    from protosweep.sweeps.plan import Plan
    from protosweep.sweeps.upgrade import with_earlier_runs

    refuse_inside_an_import()
    given = load_spec(spec, overrides, choice_of=lambda name: earlier_choice.choice_of(Store(home), name))
    store = Store(home)
    earlier_choice.refuse_searched_seeds(given, store)
    if not restart and given.name in sweep_names(store):
        stored = SweepRecord(store, given.name)
        if stored.stored_manifest and stored.spec.kept != given.kept and stored.has_results():
            given = load_spec(spec, overrides, stored.spec.kept, functools.partial(earlier_choice.choice_of, store))
    return with_earlier_runs(Plan(given, store, download))


def listed(run: Run) -> dict[str, Any]:
    configuration = run.configuration
    return {
        "id": run.id,
        "label": configuration.label,
        "dataset": configuration.dataset,
        "method": configuration.method,
        "params": configuration.values | configuration.settings,
        "seed": run.seed,
        "phase": configuration.phase,
        "state": run.state,
        "metrics": run.metrics,
        "epochs": len(run.record.history) if run.record else 0,
        "error": run.error,
    }


def result_of(results: "SweepResults", trained: int = 0) -> SweepResult:
    record = results.sweep
    choices = [(search.info, search.choice) for search in results.searches if search.choice]
    winner = next((choice.values for search, choice in choices if not search.tag), None)
    winners = {search.title: choice.values for search, choice in choices if search.tag}
    runs = [listed(run) for run in results.all_runs]
    report = record.folder / "report" / "report.html"
    return SweepResult(record.name, results.table, report, runs, winner, results.finished, trained, winners)


def find_run(store: Store, name: str) -> tuple[str, list[Path]]:
    """A run's id, from its start or from a sweep's name for its winner, and the folders that may hold its code."""
    folders = [Path.cwd()]
    found = store.run_ids(name)
    if name in sweep_names(store):
        from protosweep.analysis.sweep_runs import SweepRuns

        results = SweepRuns(SweepRecord.existing(store, name))
        if results.sweep.phase("compare") and not results.winner:
            firsts = listing(f"{next(iter(arm.runs.values()))} ({arm.label})" for arm in results.final)
            raise InputError(f"'{name}' is a comparison, with no one choice: name a run, such as {firsts}")
        winners = results.complete([results.winner] if results.winner else [])
        winners += [search.leader.configuration for search in results.searches if search.leader and not search.info.tag]
        found = [next(iter(winner.runs.values())) for winner in winners[:1]]
        folders += results.sweep.manifest.folders
    if len(found) > 1:
        raise InputError(f"'{name}' fits {len(found)} runs")
    if not found:
        raise InputError(unknown("run, or sweep with a result,", name, sweep_names(store) or ["(none)"]))
    return found[0], folders
