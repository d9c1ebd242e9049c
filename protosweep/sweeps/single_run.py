"""One run in this process, with no Ray, Optuna or MLflow."""

import signal
from dataclasses import replace

from protosweep.analysis.origins import visible_found
from protosweep.errors import WorkError, listing
from protosweep.runs import runner
from protosweep.runs.signals import stop_on_signals
from protosweep.store import Record
from protosweep.sweeps.example_keeper import ExampleKeeper
from protosweep.sweeps.executor import InProcessExecutor
from protosweep.sweeps.plan import Plan, Stage
from protosweep.system.devices import gpu_problem, has_torch
from protosweep.system.progress import say


def run_one(plan: Plan, label: str | None, seed: int, test: bool) -> Record:
    """The record as the caller may see it: only with `test` does it hold test figures."""
    if plan.spec.resources.gpu and has_torch() and (problem := gpu_problem()):
        say(f"Note: the spec asks for a GPU, and this run uses the CPU: {problem}")
        plan.workspace.gpu = False
    arm, executor = plan.single(label), InProcessExecutor(plan)
    plan.workspace.shows_epochs = True
    arm.inputs.check(seed)
    if arm.ignored:
        say(f"Note: {listing(sorted(arm.ignored), 20)}: no effect on {arm.method.name} with these settings")
    for note in arm.inputs.notes():
        say(f"Note: {note}")
    stages = [Stage(arm, seed, test)]
    executor.prepare(stages, with_caches=False)
    job = plan.stored_job(arm, seed, test)
    if not job.is_met_by(plan.store.record(job.id)):
        executor.prepare(stages)
    else:
        say(f"Run {job.id} has finished before, with the same inputs. This is its stored result")
    with stop_on_signals(plan.workspace, signal.SIGINT, signal.SIGTERM):
        record = runner.run(job, plan.workspace)
    if not job.is_met_by(record):
        raise WorkError(f"run {record.id} failed:\n{record.error}")
    if test and not arm.method.is_built_in:
        ExampleKeeper(plan.store, plan.spec.folders).spreads(arm.method, record)
    if not test and (unknown := [name for name in record.metrics if name not in record.visible_metrics(test=False)]):
        say(f"Note: {listing(unknown)}: sealed, with no 'train' or 'val' in the name. --test shows them")
    sealed = record.test_metrics if test else None
    return replace(
        record,
        params=job.params,
        history=record.curves(),
        metrics=record.visible_metrics(test),
        test_metrics=sealed or None,
        found=visible_found(record, test),
    )
