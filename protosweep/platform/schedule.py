"""Which run comes next: the search, then confirmation, or a fixed comparison. Finished runs are never handed out."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace

from protosweep.errors import InputError, unknown
from protosweep.files import digest
from protosweep.ledger import WINNER, Entry, Ledger, Phase, Run
from protosweep.planning import Arm, Plan
from protosweep.platform.search import Search, Trial
from protosweep.progress import say
from protosweep.trainables.runner import Floor, Job


@dataclass(frozen=True)
class Assignment:
    job: Job
    entry: Entry
    trial: Trial | None = None


def refusal(name: str, changed: list[str]) -> InputError:
    listed = "".join(f"\n  {change}" for change in changed[:12])
    return InputError(
        f"the sweep '{name}' was started with other settings:{listed}\n"
        "Give it a new name (name=...), or add --restart. Finished runs stay in the store, and are reused "
        "where they fit."
    )


def describe_values(values: dict[str, object]) -> str:
    return ", ".join(
        f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}" for key, value in values.items()
    )


class Schedule:
    def __init__(self, plan: Plan, ledger: Ledger, changed: Callable[[Entry], None]) -> None:
        self.plan, self.ledger, self.changed = plan, ledger, changed
        self.jobs: dict[str, dict[int, Job]] = {}
        self.fixed: deque[Assignment] = deque()
        self.in_flight: list[Assignment] = []
        self.search: Search | None = None
        self.confirming = False
        self.trained = 0
        self.capacity = 1  # runs in flight at once, which the driver keeps up with the cluster
        self.advance: Callable[[int], None] = lambda _: None
        spec = plan.spec
        if spec.compare:
            baseline = spec.compare.baseline or next(iter(spec.compare.arms))
            self._queue("compare", [(arm, arm.label == baseline) for arm in plan.arms], spec.compare.seeds)
        else:
            earlier = [self._resume(entry) for entry in ledger.phase("search")]
            self.search = Search(spec.space, spec.search, spec.trials, earlier)

    def most_runs(self) -> int:
        """How many runs may still be handed out."""
        spec = self.plan.spec
        if self.search is None or self.confirming:
            return len(self.fixed) + len(self.in_flight)
        trials = max(min(self.search.limit, self.search.capacity) - len(self.search.trials), 0) + len(self.search.open)
        confirming = len(spec.confirm.seeds) * (2 if self.plan.baseline else 1) if spec.confirm else 0
        return int(trials * len(spec.search.seeds) + confirming)

    def only(self, runs: list[tuple[Entry, int]]) -> None:
        """Hand out these runs of the ledger and nothing else."""
        self.confirming = True
        self.fixed.clear()
        for entry, seed in runs:
            if entry.key not in self.jobs:
                arm = self.plan.baseline if entry.baseline and self.plan.baseline else self.plan.point(entry.values)
                self.jobs[entry.key] = {int(one): self.plan.job(arm, int(one), test=True) for one in entry.runs}
            self.fixed.append(Assignment(self.jobs[entry.key][seed], entry))

    def next(self) -> Assignment | None:
        """None when nothing can start now. With nothing in flight either, the sweep is over."""
        while assignment := self._candidate():
            if not assignment.job.is_met_by(self.ledger.store.record(assignment.job.id)):
                self.in_flight.append(assignment)
                return assignment
            self._report(assignment)
        return None

    def ended(self, assignment: Assignment) -> None:
        self.in_flight.remove(assignment)
        self.trained += 1
        self._report(assignment)
        self.advance(1)

    def _candidate(self) -> Assignment | None:
        if self.search is not None and not self.confirming:
            asked = self.search.ask()
            self._record_settled()
            if asked:
                trial, seed = asked
                key = _search_key(trial)
                entry = self.ledger.entries[key] if key in self.jobs else self._enter_trial(trial)
                levels = self.search.floor()
                floor = Floor(self.plan.metric, self.search.sign, levels) if levels else None
                return Assignment(replace(self.jobs[key][seed], floor=floor), entry, trial)
            if self.search.finished:
                self._start_confirming(self.search)
        return self.fixed.popleft() if self.fixed else None

    def _report(self, assignment: Assignment) -> None:
        entry, seed = assignment.entry, assignment.job.seed
        self.changed(entry)
        record = self.ledger.store.record(assignment.job.id)
        run = self.ledger.run(entry, seed)
        if run and run.state == "failed":
            say(f"Run {run.id} ({entry.label}, seed {seed}) failed: {(run.error or '').strip().splitlines()[-1]}")
        if self.search is None or assignment.trial is None:
            return
        metric = self.plan.metric
        if (
            record
            and record.state == "done"
            and metric not in [*record.metrics, *record.not_finite]
            and not self.search.complete
        ):
            raise InputError(
                unknown("search.metric", metric, record.metrics or ["(the method reported no val/* metric)"])
            )
        score = run.metrics[metric] if run and run.state == "done" else None
        self.search.tell(assignment.trial, seed, score, self._curve(run), bool(record and record.state == "pruned"))
        self._record_settled()

    def _curve(self, run: Run | None) -> list[float]:
        history = run.record.history if run and run.record else []
        return [row[self.plan.metric] for row in history if self.plan.metric in row]

    def _record_settled(self) -> None:
        while self.search and self.search.settled:
            trial = self.search.settled.pop()
            entry = self.ledger.entries[_search_key(trial)]
            if entry.pruned != (trial.state == "pruned"):
                entry.pruned = trial.state == "pruned"
                self.ledger.save(entry)
                self.changed(entry)
                self.advance(len(entry.runs) - len(trial.scores))

    def _enter(
        self, key: str, phase: Phase, arm: Arm, seeds: list[int], baseline: bool = False, pruned: bool = False
    ) -> Entry:
        jobs = self.jobs[key] = {seed: self.plan.job(arm, seed, test=phase != "search") for seed in seeds}
        runs = {str(seed): job.id for seed, job in jobs.items()}
        params = arm.settings.active()
        entry = Entry(key, phase, arm.label, arm.method.name, params, arm.values, runs, arm.dataset, baseline, pruned)
        before = self.ledger.entries.get(key)
        same_place = before and phase != "confirm" and (before.label, before.dataset) == (entry.label, entry.dataset)
        if before and same_place and any(runs.get(seed, old) != old for seed, old in before.runs.items()):
            raise refusal(self.ledger.name, [f"the text, data or code behind '{entry.label}' changed"])
        if entry != before:
            self.ledger.save(entry)
        self.changed(entry)
        return self.ledger.entries[key]

    def _enter_trial(self, trial: Trial, pruned: bool = False) -> Entry:
        arm = self.plan.point(trial.values, f"#{trial.number} {describe_values(trial.values)}".strip())
        return self._enter(_search_key(trial), "search", arm, self.plan.spec.search.seeds, pruned=pruned)

    def _resume(self, before: Entry) -> Trial:
        options = self.plan.spec.search
        trial = Trial(before.values, int(before.key.rpartition("-")[2]))
        trial.stopped_early = before.pruned and (options.race or options.prune)
        sign = 1 if options.mode == "max" else -1
        for run in self.ledger.runs(self._enter_trial(trial, trial.stopped_early)):
            if run.state == "done":
                trial.scores[run.seed] = sign * run.metrics[self.plan.metric]
                trial.curves.append([sign * value for value in self._curve(run)])
        return trial

    def _queue(self, phase: Phase, arms: list[tuple[Arm, bool]], seeds: list[int]) -> None:
        entries = []
        for position, (arm, baseline) in enumerate(arms):
            suffix = "-" + digest(arm.values)[:8] if phase == "confirm" and not baseline else ""
            entries.append(self._enter(f"{phase}-{position:06d}{suffix}", phase, arm, seeds, baseline))
        for stale in [entry for entry in self.ledger.phase(phase) if entry not in entries]:
            if phase == "confirm" and not stale.baseline:
                # The test split has seen it, and the report must say so.
                self.ledger.save(replace(stale, superseded=True))
            else:
                self.ledger.remove(stale.key)
        # Seed by seed, so that a sweep which is cut short has whole pairs.
        self.fixed.extend(Assignment(self.jobs[entry.key][seed], entry) for seed in seeds for entry in entries)

    def _start_confirming(self, search: Search) -> None:
        self.confirming = True
        if search.exhausted and self.plan.spec.space:
            say(f"Search space exhausted after {len(search.trials)} configurations")
        confirm, baseline = self.plan.spec.confirm, self.plan.baseline
        if confirm and search.best:
            name = self.plan.main.method.name
            arms = [(self.plan.point(search.best.values, f"{name} ({WINNER})"), False)]
            if baseline:
                label = f"{name} (baseline)" if baseline.method.name == name else baseline.method.name
                arms.append((replace(baseline, label=label), True))
            self._queue("confirm", arms, confirm.seeds)
        elif not confirm:
            self._queue("confirm", [], [])


def _search_key(trial: Trial) -> str:
    return f"search-{trial.number:06d}"
