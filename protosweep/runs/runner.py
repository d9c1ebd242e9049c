"""Drive one run to its end, from wherever it stopped, with or without Ray."""

import sys
from collections.abc import Generator, Iterator
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace

from protosweep.errors import WorkError
from protosweep.runs import surroundings
from protosweep.runs.attempt import Attempt, why_failed
from protosweep.runs.job import Job
from protosweep.runs.loading import checked, method_of
from protosweep.runs.python.checkpoint import Checkpoint
from protosweep.runs.python.python_run import PythonRun, StoppedByAnotherError
from protosweep.runs.sandbox.snapshot import required_snapshot
from protosweep.runs.stopping import PrunedError
from protosweep.store import Record
from protosweep.system.environment import no_garbage_collection, usable_cores
from protosweep.trainables.core import Inputs, Workspace


def warm(inputs: Inputs, seed: int, test: bool) -> None:
    """Fill the shared caches, with every core."""
    with surroundings.thread_count_restored():
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(usable_cores())
        inputs.warm(seed, test)


def run(job: Job, workspace: Workspace) -> Record:
    for _ in run_epochs(job, workspace):
        pass
    record = workspace.store.record(job.id)
    if record is None:
        raise WorkError(f"the record of run {job.id} could not be written")
    return record


def run_epochs(job: Job, workspace: Workspace) -> Generator[None, None, None]:
    """Yield after each epoch. A failure goes into the record. A stop raises `Interrupted`, after a checkpoint."""
    with workspace.store.lock(f"run-{job.id}"):
        record = workspace.store.record(job.id)  # another sweep may have finished it while we waited
        if not job.is_met_by(record):
            yield from _run_here(job, record, workspace)


def _run_here(job: Job, before: Record | None, workspace: Workspace) -> Iterator[None]:
    if before is None or before.state != "done":
        record = job.new_record()
        if before:
            record.seconds, record.attempts, record.starts = before.seconds, before.attempts + 1, before.starts
    else:
        record = replace(before, error=None)
    attempt = Attempt(job, record, workspace)
    try:
        workspace.store.save(record)
        if job.key:
            workspace.store.add_candidate(job.key, job.id)
        yield from _proceed(attempt)
        record.move_to("done")
    except PrunedError:
        record.move_to("pruned")
    except (Exception, SystemExit) as error:
        record.move_to("failed", why_failed(error, job, workspace.store.home))
    except BaseException:
        record.move_to("interrupted")
        raise
    finally:
        attempt.save()
    if record.state == "done":
        Checkpoint(attempt.folder).remove()
        attempt.folder.journal.unlink(missing_ok=True)


def _proceed(attempt: Attempt) -> Iterator[None]:
    job, workspace, folder = attempt.job, attempt.workspace, attempt.folder
    with ExitStack() as exits:
        if not job.is_built_in:
            folder.out.mkdir(exist_ok=True)
            folder.log.touch()
            exits.enter_context(surroundings.echoed(folder.log) if workspace.echo else nullcontext())
        elif not workspace.echo:  # a built-in method that is watched keeps its terminal
            exits.enter_context(surroundings.output_to(folder.log))
        if job.is_built_in or "command" in job.own_code:
            with no_garbage_collection():
                method = method_of(job, workspace.store)
                settings = checked(method, attempt)
            yield from method.run(attempt, settings)
            return
        while True:
            with suppress(StoppedByAnotherError):
                yield from PythonRun(attempt, required_snapshot(workspace.store, job.snapshot)).run()
                return
