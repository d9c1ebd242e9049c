"""The phases of a sweep. Each says what to run next, and hears what ended.

The searches are followed by the test of their winners and of the fixed arms. A retry is one fixed phase.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from protosweep.runs.job import Job
from protosweep.store import Configuration, Run, SweepRecord, sweep_record
from protosweep.sweeps.arms import Arm
from protosweep.sweeps.example_keeper import way_of
from protosweep.sweeps.identity import refusal
from protosweep.sweeps.plan import Plan
from protosweep.trainables.core.settings import PROTOCOL


@dataclass(frozen=True)
class Assignment:
    """One run to do, and the configuration that it is for."""

    job: Job
    configuration: Configuration


class Phase(Protocol):
    def next(self) -> Assignment | None:
        """None when nothing can start until a run ends, or when the phase has no more."""

    def tell(self, assignment: Assignment) -> None:
        """The run has ended, and the store says how."""

    def following(self) -> "Phase | None":
        """The next phase, once this one is over."""

    def runs_left(self) -> int:
        """At most, with those of the following phase."""


def enrol(
    plan: Plan, sweep: SweepRecord, arm: Arm, seeds: list[int], key: str, phase: sweep_record.Phase, **flags: Any
) -> dict[int, Assignment]:
    """Record which runs a configuration has, and give each by its seed."""
    jobs = {seed: plan.stored_job(arm, seed, phase != "search", sweep) for seed in seeds}
    runs = {str(seed): job.id for seed, job in jobs.items()}
    params, fingerprints = arm.settings.active(), jobs[seeds[0]].inputs
    if phase != "search":
        keys = sorted(arm.settings.keys_with(PROTOCOL) & params.keys())
        flags["protocol"] = {key: fingerprints.get(key, params[key]) for key in keys}
        flags["examples"] = way_of(arm.method)
    flags["ignores_seed"] = arm.method.ignores_seed
    configuration = Configuration(
        key, phase, arm.label, arm.method.name, params, arm.values, runs, arm.dataset, **flags
    )
    before = sweep.configurations.get(key)
    if before and phase != "confirm" and (before.label, before.dataset) == (arm.label, arm.dataset):
        _refuse_other_runs(sweep, before, jobs.values())
    if configuration != before:
        sweep.save(configuration)
    return {seed: Assignment(job, sweep.configurations[key]) for seed, job in jobs.items()}


def _refuse_other_runs(sweep: SweepRecord, before: Configuration, jobs: Iterable[Job]) -> None:
    for job in jobs:
        old = before.runs.get(str(job.seed), job.id)
        record = sweep.store.record(old) if old != job.id else None
        has_no_result = not job.is_built_in and (record is None or record.state != "done")
        if not job.is_like(old, record) and not has_no_result:
            raise refusal(sweep.name, [f"the text, data or code behind '{before.label}' changed"])


class FixedPhase:
    """Runs that are all known at its start."""

    def __init__(self, assignments: list[Assignment]) -> None:
        self.waiting = deque(assignments)

    def next(self) -> Assignment | None:
        return self.waiting.popleft() if self.waiting else None

    def tell(self, assignment: Assignment) -> None:
        """No result changes what is run."""

    def following(self) -> Phase | None:
        return None

    def runs_left(self) -> int:
        return len(self.waiting)


def second_try(plan: Plan, sweep: SweepRecord, runs: list[Run]) -> FixedPhase:
    """These runs again. One that finished with a result that is not finite is trained afresh."""
    assignments = []
    for run in runs:
        configuration = run.configuration
        job = plan.stored_job(plan.arm_of(configuration), run.seed, configuration.phase != "search", sweep)
        _refuse_other_runs(sweep, configuration, [job])
        if job.id != run.id:  # the user has mended a file that it read
            configuration.runs[str(run.seed)] = job.id
            sweep.save(configuration)
        assignments.append(Assignment(job, configuration))
    _reopen_searches(sweep, runs)
    for run, assignment in zip(runs, assignments, strict=True):
        if assignment.job.id == run.id and assignment.job.is_met_by(run.record):
            sweep.store.reopen(run.id, run.error or "a metric is not finite")
    return FixedPhase(assignments)


def _reopen_searches(sweep: SweepRecord, runs: list[Run]) -> None:
    """What failed may yet be the best, so its configuration is back in the search, and the choice is open again."""
    retried = [run.configuration for run in runs if run.configuration.phase == "search"]
    keys, searches = {one.key for one in retried}, {one.search for one in retried}
    for configuration in sweep.phase("search"):
        if configuration.search in searches and (configuration.state == "chosen" or configuration.key in keys):
            sweep.move(configuration, "open")
