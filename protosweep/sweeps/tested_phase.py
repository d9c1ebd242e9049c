"""The phase in which winners and fixed arms are scored on the test split, on given seeds or until it is decided."""

import math
from dataclasses import dataclass, replace
from typing import Any

from protosweep.analysis.cells import Result, cells_of
from protosweep.analysis.counts import add_counts
from protosweep.analysis.sweep_runs import table_metrics
from protosweep.errors import InputError, unknown
from protosweep.runs.job import Job
from protosweep.spec import Examples
from protosweep.spec.tested import FIRST_SEEDS
from protosweep.statistics.cells import Cell
from protosweep.statistics.comparison import Rule
from protosweep.statistics.examples import Spread
from protosweep.statistics.stopping import next_counts
from protosweep.store import Record, sweep_record
from protosweep.store.manifest import of_repeat
from protosweep.store.sweep_record import SweepRecord
from protosweep.sweeps.arms import Arm
from protosweep.sweeps.example_keeper import ExampleKeeper
from protosweep.sweeps.phases import Assignment, FixedPhase, Phase, enrol
from protosweep.sweeps.plan import Plan, Tuned
from protosweep.system.files import digest


@dataclass(frozen=True)
class Contender:
    """`search` is the tag of the search that chose it. A winner's key holds its values."""

    key: str
    arm: Arm
    is_baseline: bool
    search: str = ""
    repeat: int = 0


def _contenders(plan: Plan, winners: dict[str, dict[str, Any]]) -> list[Contender]:
    """A tuned arm whose search has no winner is left out."""
    compare = plan.spec.compare
    if compare:
        named = [
            (arm, plan.tuned.get((arm.dataset, arm.label)), arm.label == compare.baseline_arm) for arm in plan.arms
        ]
    else:
        labels = plan.spec.row_labels(plan.main.method.name, (plan.baseline or plan.main).method.name)
        named = [(replace(plan.main, label=labels[0]), Tuned(plan), False)]
        if plan.baseline:
            named.append((replace(plan.baseline, label=labels[-1]), plan.tuned.get(("", "baseline")), True))
    found = []
    for position, (arm, tuned, is_baseline) in enumerate(named):
        key = f"{_phase_of(plan)}-{position:06d}"
        if tuned is None:
            found.append(Contender(key, arm, is_baseline))
            continue
        for search in tuned.repeated():
            if search.tag in winners:
                winner = search.plan.point(winners[search.tag], arm.label + of_repeat(search.repeat), arm.dataset)
                place = f"{key}-{search.repeat:03d}" if search.repeat else key
                own_key = f"{place}-{digest(winner.values)[:8]}"
                found.append(Contender(own_key, winner, is_baseline, search.tag, search.repeat))
    return found


def _phase_of(plan: Plan) -> sweep_record.Phase:
    return "compare" if plan.spec.compare else "confirm"


def tested_phase(plan: Plan, sweep: SweepRecord, winners: dict[str, dict[str, Any]]) -> Phase:
    """`winners` holds each search's best values by its tag. The arms replace the phase's earlier configurations."""
    tested = plan.spec.tested
    if plan.spec.confirm and "" not in winners:
        return FixedPhase([])
    contenders = _contenders(plan, winners) if tested else []
    if tested and tested.is_auto:
        phase: Phase = AutoPhase(plan, sweep, contenders)
    else:
        phase = FixedPhase(
            _assignments(plan, sweep, [(one, plan.tested_seeds(one.arm, one.repeat)) for one in contenders])
        )
    # A winner whose arm has only moved in the list has a new key, and has not been beaten.
    present = {(one.search, one.key.split("-")[-1]) for one in contenders if one.search or one.repeat}
    for stale in sweep.phase(_phase_of(plan)):
        if any(stale.key == contender.key for contender in contenders):
            continue
        was_a_winner = stale.search or (stale.phase == "confirm" and not stale.baseline)
        if was_a_winner and (stale.search, stale.key.split("-")[-1]) not in present:
            sweep.move(stale, "superseded")  # the test split has seen it, and the report must say so
        else:
            sweep.remove(stale.key)
    return phase


def _assignments(plan: Plan, sweep: SweepRecord, wanted: list[tuple[Contender, list[int]]]) -> list[Assignment]:
    """Seed by seed, so that a sweep which is cut short has whole pairs."""
    enrolled = []
    for one, seeds in wanted:
        flags = {"baseline": one.is_baseline, "search": one.search, "repeat": one.repeat}
        enrolled.append(enrol(plan, sweep, one.arm, seeds, one.key, _phase_of(plan), **flags))
    return [by_seed[seed] for seed in plan.spec.fresh_seeds() for by_seed in enrolled if seed in by_seed]


class AutoPhase(FixedPhase):
    """Adds seeds in rounds until each comparison is decided.

    A round ends before the next is planned, and the plan follows from the values alone. So the seeds are the same
    with any number of workers, and a new driver finds its place by going through the stored rounds again.
    """

    def __init__(self, plan: Plan, sweep: SweepRecord, contenders: list[Contender]) -> None:
        super().__init__([])
        tested = plan.spec.tested
        assert tested is not None
        self.plan, self.sweep, self.tested = plan, sweep, tested
        self.contenders = {(one.arm.dataset, one.arm.label): one for one in contenders}
        self.baseline = next((one.arm.label for one in contenders if one.is_baseline), "")
        first = min(max(FIRST_SEEDS, tested.seeds_at_once), tested.max_seeds)
        self.counts = {name: 1 if one.arm.method.ignores_seed else first for name, one in self.contenders.items()}
        for name, one in self.contenders.items():  # a seed that has been seen stays, whatever would be decided today
            before = sweep.configurations.get(one.key)
            if before and (before.dataset, before.label) == name and not one.arm.method.ignores_seed:
                self.counts[name] = max(first, sum(str(seed) in before.runs for seed in tested.seed_list))
        self.examples = ExampleKeeper(plan.store, plan.spec.folders)
        self.spreads: dict[str, dict[str, Spread]] = {}  # by run
        self.jobs: dict[tuple[str, int], Job] = {}
        self.records: dict[str, Record] = {}  # of finished runs
        self.told: set[tuple[str, int]] = set()
        self.running = 0
        while all(self._record(job) for _, job in self._jobs()) and (more := self._more()):
            self.counts |= more
        self._start_round()

    def next(self) -> Assignment | None:
        assignment = super().next()
        self.running += assignment is not None
        return assignment

    def tell(self, assignment: Assignment) -> None:
        self.running -= 1
        self.told.add((assignment.configuration.key, assignment.job.seed))
        if self.running or self.waiting:
            return
        # At once, so that the record never shows a sweep with nothing left to run while there is no answer.
        if more := self._more():
            self.counts |= more
            self._start_round()

    def runs_left(self) -> int:
        to_come = [self.tested.max_seeds - count for name, count in self.counts.items() if count > 1]
        return len(self.waiting) + sum(to_come)

    def _start_round(self) -> None:
        wanted = [(one, self.tested.seed_list[: self.counts[name]]) for name, one in self.contenders.items()]
        assignments = _assignments(self.plan, self.sweep, wanted)
        self.waiting.extend(one for one in assignments if (one.configuration.key, one.job.seed) not in self.told)

    def _jobs(self) -> list[tuple[Arm, Job]]:
        found = []
        for name, one in self.contenders.items():
            for seed in self.tested.seed_list[: self.counts[name]]:
                if (one.key, seed) not in self.jobs:
                    self.jobs[one.key, seed] = self.plan.stored_job(one.arm, seed, True, self.sweep)
                found.append((one.arm, self.jobs[one.key, seed]))
        return found

    def _record(self, job: Job) -> Record | None:
        """None unless the run is done."""
        if job.id not in self.records and (record := self.sweep.store.record(job.id)) and job.is_met_by(record):
            self.records[job.id] = record
        return self.records.get(job.id)

    def _cells(self) -> list[Cell]:
        results = []
        for arm, job in self._jobs():
            record = self._record(job)
            metrics = dict.fromkeys(record.not_finite, math.nan) | record.visible_metrics(test=True) if record else {}
            if record and job.id not in self.spreads:
                self.spreads[job.id] = self.examples.spreads(arm.method, record)
            name, spreads = (arm.dataset, arm.label, str(job.seed)), self.spreads.get(job.id, {})
            results.append(Result(*name, metrics, job.id, finished=bool(record), spreads=spreads))
        names = table_metrics(self.sweep.manifest, [name for result in results for name in result.metrics])
        margin = self.tested.margin
        if isinstance(margin, dict) and names and (others := sorted(margin.keys() - set(names))):
            raise InputError(unknown("metric in margin", others[0], names))
        cells = cells_of(results, names)
        for cell in cells:
            cell.ignores_seed = self.contenders[cell.dataset, cell.method].arm.method.ignores_seed
        add_counts(cells, self.plan.spec.examples or Examples())
        return cells

    def _more(self) -> dict[tuple[str, str], int]:
        rule = Rule(sequential=True, margin=self.tested.margin)
        return next_counts(self._cells(), self.baseline, rule, self.tested.max_seeds, self.tested.seeds_at_once)
