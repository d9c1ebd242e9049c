"""The phases of a sweep. Each says what to run next, hears what ended, and says what has changed.

A search is followed by the confirmation of its winner. A comparison, and a retry, are one fixed phase.
"""

from collections import deque
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from protosweep.errors import InputError, unknown
from protosweep.store import sweep_record
from protosweep.store.sweep_record import WINNER, Configuration, Run, SweepRecord
from protosweep.sweeps.arms import Arm
from protosweep.sweeps.identity import refusal, values_in_space
from protosweep.sweeps.plan import Plan
from protosweep.sweeps.search import NewSampler, Search, Trial
from protosweep.system.files import digest
from protosweep.system.progress import say
from protosweep.trainables.core.job import Floor, Job


@dataclass(frozen=True)
class Assignment:
    """One run to do, and the configuration that it is for."""

    job: Job
    configuration: Configuration


@dataclass
class Changes:
    """Configurations that were added or settled, and the number of runs that will now never be needed."""

    configurations: list[Configuration] = field(default_factory=list)
    skipped_runs: int = 0


class Phase(Protocol):
    def next(self) -> Assignment | None:
        """None when nothing can start until a run ends, or when the phase has no more."""

    def tell(self, assignment: Assignment) -> None:
        """The run has ended, and the store says how."""

    def take_changes(self) -> Changes: ...

    def following(self) -> "Phase | None":
        """The next phase, once this one is over."""

    def runs_left(self) -> int:
        """At most, with those of the following phase."""


def enrol(
    plan: Plan, sweep: SweepRecord, arm: Arm, seeds: list[int], key: str, phase: sweep_record.Phase, **flags: bool
) -> dict[int, Assignment]:
    """Record which runs a configuration has, and give each by its seed."""
    jobs = {seed: plan.job(arm, seed, test=phase != "search") for seed in seeds}
    runs = {str(seed): job.id for seed, job in jobs.items()}
    params = arm.settings.active()
    configuration = Configuration(
        key, phase, arm.label, arm.method.name, params, arm.values, runs, arm.dataset, **flags
    )
    before = sweep.configurations.get(key)
    if before and phase != "confirm" and (before.label, before.dataset) == (arm.label, arm.dataset):
        _refuse_other_runs(sweep, before, runs)
    if configuration != before:
        sweep.save(configuration)
    return {seed: Assignment(job, sweep.configurations[key]) for seed, job in jobs.items()}


def _refuse_other_runs(sweep: SweepRecord, before: Configuration, runs: dict[str, str]) -> None:
    if any(runs.get(seed, old) != old for seed, old in before.runs.items()):
        raise refusal(sweep.name, [f"the text, data or code behind '{before.label}' changed"])


class FixedPhase:
    """Runs that are all known at its start."""

    def __init__(self, assignments: list[Assignment]) -> None:
        self.waiting = deque(assignments)
        self.changes = Changes(list({one.configuration.key: one.configuration for one in assignments}.values()))

    def next(self) -> Assignment | None:
        return self.waiting.popleft() if self.waiting else None

    def tell(self, assignment: Assignment) -> None:
        """No result changes what is run."""

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        return changes

    def following(self) -> None:
        return None

    def runs_left(self) -> int:
        return len(self.waiting)


def _tested_arms(
    plan: Plan, sweep: SweepRecord, phase: sweep_record.Phase, arms: list[tuple[Arm, bool]], seeds: list[int]
) -> FixedPhase:
    """`arms` say whether each is the baseline. They replace the phase's earlier configurations."""
    enrolled = {}
    for position, (arm, is_baseline) in enumerate(arms):
        key = f"{phase}-{position:06d}"
        if phase == "confirm" and not is_baseline:
            key += f"-{digest(arm.values)[:8]}"
        enrolled[key] = enrol(plan, sweep, arm, seeds, key, phase, baseline=is_baseline)
    for stale in sweep.phase(phase):
        if stale.key in enrolled:
            continue
        if phase == "confirm" and not stale.baseline:
            sweep.save(replace(stale, superseded=True))  # the test split has seen it, and the report must say so
        else:
            sweep.remove(stale.key)
    # Seed by seed, so that a sweep which is cut short has whole pairs.
    return FixedPhase([by_seed[seed] for seed in seeds for by_seed in enrolled.values()])


def comparison(plan: Plan, sweep: SweepRecord) -> FixedPhase:
    compare = plan.spec.compare
    assert compare is not None
    baseline = compare.baseline or next(iter(compare.arms))
    return _tested_arms(plan, sweep, "compare", [(arm, arm.label == baseline) for arm in plan.arms], compare.seeds)


def confirmation(plan: Plan, sweep: SweepRecord, winner: Trial | None) -> FixedPhase:
    confirm, name = plan.spec.confirm, plan.main.method.name
    if confirm is None:
        return _tested_arms(plan, sweep, "confirm", [], [])
    if winner is None:
        return FixedPhase([])
    arms = [(plan.point(winner.values, f"{name} ({WINNER})"), False)]
    if plan.baseline:
        label = f"{name} (baseline)" if plan.baseline.method.name == name else plan.baseline.method.name
        arms.append((replace(plan.baseline, label=label), True))
    return _tested_arms(plan, sweep, "confirm", arms, confirm.seeds)


def second_try(plan: Plan, sweep: SweepRecord, runs: list[Run]) -> FixedPhase:
    """These runs again. One that finished with a result that is not finite is trained afresh."""
    assignments = []
    for run in runs:
        configuration = run.configuration
        if configuration.phase == "compare":
            arm = next(
                arm for arm in plan.arms if (arm.label, arm.dataset) == (configuration.label, configuration.dataset)
            )
        else:
            arm = plan.baseline if configuration.baseline and plan.baseline else plan.point(configuration.values)
        job = plan.job(arm, run.seed, test=configuration.phase != "search")
        _refuse_other_runs(sweep, configuration, {str(run.seed): job.id})
        assignments.append(Assignment(job, configuration))
    for run, assignment in zip(runs, assignments, strict=True):
        if assignment.job.is_met_by(run.record):
            sweep.store.reopen(run.id, run.error or "a metric is not finite")
    return FixedPhase(assignments)


class SearchPhase:
    """Joins a `Search` to the sweep's record, from which it also resumes."""

    def __init__(self, plan: Plan, sweep: SweepRecord, new_sampler: NewSampler) -> None:
        self.plan, self.sweep, self.objective = plan, sweep, sweep.manifest.objective
        self.changes = Changes()
        self.assignments: dict[int, dict[int, Assignment]] = {}  # by the trial's number, then by seed
        earlier, outside = self._earlier_trials()
        spec, sign = plan.spec, self.objective.sign
        self.search = Search(spec.space, spec.search, spec.trials, new_sampler, sign, earlier, outside)

    def _earlier_trials(self) -> tuple[list[Trial], list[int]]:
        """Those that fit the present space, and the numbers of the others."""
        fitting: dict[str, tuple[Configuration, dict[str, Any]]] = {}
        outside, narrowed = [], False
        for _, before in sorted(self.sweep.configurations.items()):
            if before.phase != "search":
                continue
            values = values_in_space(self.plan, before)
            if values is not None and digest(values) not in fitting:
                fitting[digest(values)] = before, values
                continue
            outside.append(_number(before))
            if not before.outside:
                narrowed = True
                self.sweep.save(replace(before, outside=True))
        # What lost a race may have lost it to a configuration that is now outside.
        return [self._resume(before, values, narrowed) for before, values in fitting.values()], outside

    def next(self) -> Assignment | None:
        asked = self.search.ask()
        if asked is None:
            return None
        trial, seed = asked
        if trial.number not in self.assignments:
            self._enrol(trial)
        assignment, levels = self.assignments[trial.number][seed], self.search.floor()
        floor = Floor(self.objective.metric, self.objective.sign, levels) if levels else None
        return replace(assignment, job=replace(assignment.job, floor=floor))

    def tell(self, assignment: Assignment) -> None:
        metric, seed = self.objective.metric, assignment.job.seed
        record = self.sweep.store.record(assignment.job.id)
        unreported = record and record.state == "done" and metric not in [*record.metrics, *record.not_finite]
        if record and unreported and not self.search.complete:
            reported = record.visible_metrics(test=False) or ["(the method reported no validation metric)"]
            raise InputError(unknown("search.metric", metric, reported))
        run = self.sweep.run(assignment.configuration, seed)
        score = run.metrics[metric] if run and run.state == "done" else None
        pruned = record is not None and record.state == "pruned"
        self.search.tell(self.search.open[_number(assignment.configuration)], seed, score, self._curve(run), pruned)

    def take_changes(self) -> Changes:
        for trial in self.search.take_settled():
            configuration = self.sweep.configurations[_key(trial)]
            if configuration.pruned != (trial.state == "pruned"):
                configuration.pruned = trial.state == "pruned"
                self.sweep.save(configuration)
                self.changes.configurations.append(configuration)
                self.changes.skipped_runs += len(configuration.runs) - len(trial.scores)
        changes, self.changes = self.changes, Changes()
        return changes

    def following(self) -> FixedPhase | None:
        if not self.search.finished:
            return None
        if self.search.exhausted and self.plan.spec.space:
            say(f"Search space exhausted after {len(self.search.trials)} configurations")
        if untried := self.search.untried_starts():
            say(f"Note: {len(untried)} of search.start were not tried: raise search.trials")
        return confirmation(self.plan, self.sweep, self.search.best)

    def runs_left(self) -> int:
        search, confirm = self.search, self.plan.spec.confirm
        to_propose = max(min(search.limit, search.capacity) - len(search.trials), 0)
        confirming = len(confirm.seeds) * (2 if self.plan.baseline else 1) if confirm else 0
        started = sum(len(trial.scores) + len(trial.failed) + len(trial.running) for trial in search.open.values())
        return int((to_propose + len(search.open)) * len(search.options.seeds) - started + confirming)

    def _curve(self, run: Run | None) -> list[float]:
        history = run.record.history if run and run.record else []
        return [row[self.objective.metric] for row in history if self.objective.metric in row]

    def _enrol(self, trial: Trial) -> Configuration:
        values = ", ".join(
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in trial.values.items()
        )
        arm, key = self.plan.point(trial.values, f"#{trial.number} {values}".strip()), _key(trial)
        seeds = self.plan.spec.search.seeds
        self.assignments[trial.number] = enrol(
            self.plan, self.sweep, arm, seeds, key, "search", pruned=trial.stopped_early
        )
        self.changes.configurations.append(self.sweep.configurations[key])
        return self.sweep.configurations[key]

    def _resume(self, before: Configuration, values: dict[str, Any], race_again: bool) -> Trial:
        options, metric, sign = self.plan.spec.search, self.objective.metric, self.objective.sign
        trial = Trial(values, _number(before))
        trial.stopped_early = before.pruned and (options.race or options.prune) and not race_again
        for run in self.sweep.runs(self._enrol(trial)):
            if run.state == "done":
                trial.scores[run.seed] = sign * run.metrics[metric]
                trial.curves.append([sign * value for value in self._curve(run)])
        return trial


def _key(trial: Trial) -> str:
    return f"search-{trial.number:06d}"


def _number(configuration: Configuration) -> int:
    return int(configuration.key.rpartition("-")[2])
