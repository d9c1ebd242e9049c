"""`--keep-runs`: accept an edit that the user calls harmless, once a stored run has come out the same with it."""

import copy
from collections.abc import Callable
from dataclasses import replace

from protosweep.analysis.sweep_runs import SweepRuns
from protosweep.errors import InputError, WorkError, listing
from protosweep.runs.sandbox.reads import fingerprint
from protosweep.statistics.repeats import agreement
from protosweep.store import SweepRecord
from protosweep.store.manifest import Edit
from protosweep.sweeps.identity import StaleRun
from protosweep.sweeps.phases import Assignment, FixedPhase, Phase
from protosweep.sweeps.plan import Plan
from protosweep.system.progress import say


def checked_edits(stale: list[StaleRun], plan: Plan, sweep: SweepRecord, train: Callable[[Phase], None]) -> list[Edit]:
    """One run is enough, unless arms read different files."""
    whole, found = _edit_of(stale), []
    unchecked = set(whole.after)
    while unchecked:
        # A tested run also shows what the edit does to the test figures.
        chosen = max(stale, key=lambda one: (len(unchecked & {*one.names}), one.run.configuration.phase != "search"))
        names = sorted(unchecked.intersection(chosen.names))
        say(f"Training run {chosen.run.id} again, to check the change to {listing(names)}")
        outcome = _outcome(chosen, whole, plan, sweep, train)
        before, after = {name: whole.before[name] for name in names}, {name: whole.after[name] for name in names}
        found.append(Edit(before, after, chosen.run.id, outcome))
        unchecked.difference_update(names)
    return found


def _outcome(chosen: StaleRun, edit: Edit, plan: Plan, sweep: SweepRecord, train: Callable[[Phase], None]) -> str:
    configuration, seed = chosen.run.configuration, chosen.run.seed
    test = configuration.phase != "search"
    job = plan.stored_job(chosen.arm, seed, test)
    train(FixedPhase([Assignment(job, replace(configuration, runs={str(seed): job.id}))]))
    new = plan.store.record(job.id)
    if new is None or not job.is_met_by(new):
        raise WorkError(
            f"the run that was to check the change did not finish: {new.error if new else 'it was stopped'}"
        )

    # Through jobs, so that a changed `read` is applied to them too.
    accepting = copy.copy(sweep)
    accepting.stored_manifest = replace(sweep.manifest, edits=[*sweep.manifest.edits, edit])
    records = {
        one: plan.store.record(plan.stored_job(chosen.arm, int(one), test, accepting).id) for one in configuration.runs
    }
    seeds = {one: record.visible_metrics(test) for one, record in records.items() if record and record.state == "done"}
    then = seeds.get(str(seed), chosen.run.metrics)
    now, results = new.visible_metrics(test), SweepRuns(sweep)
    compared = [name for name in dict.fromkeys([results.metric, *results.metrics]) if name in then]
    outcome = agreement(then, now, list(seeds.values()), compared)
    if outcome == "different":
        figures = [
            f"{name} was {then[name]:.6g} and is {now.get(name)}" for name in then if then[name] != now.get(name)
        ]
        raise InputError(
            f"the runs of '{sweep.name}' cannot be kept, as run {chosen.run.id} gives another result now: "
            f"{listing(figures, 3)}. Give the sweep a new name (name=...), or add --restart"
        )
    return outcome


def _edit_of(stale: list[StaleRun]) -> Edit:
    before: dict[str, set[str]] = {}
    after = {}
    for one in stale:
        record, snapshot = one.run.record, one.arm.method.snapshot
        assert record is not None and record.reads is not None and snapshot is not None
        for name in one.names:
            before.setdefault(name, set()).add(record.reads[name])
            after[name] = fingerprint(name, snapshot)
    return Edit({name: sorted(found) for name, found in before.items()}, after)
