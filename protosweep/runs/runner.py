"""Drive one run to its end, from wherever it stopped, with or without Ray."""

import sys
import traceback
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace

from protosweep.errors import RunError, WorkError, full_disk
from protosweep.runs import surroundings
from protosweep.runs.attempt import Attempt, PrunedError
from protosweep.runs.isolated import run_isolated
from protosweep.runs.job import Job
from protosweep.runs.loading import method_of
from protosweep.runs.python.checkpoint import Checkpoint
from protosweep.runs.sandbox.resuming import noting_a_start_over
from protosweep.store import Record
from protosweep.store.sealed_text import masked
from protosweep.system.environment import environment, no_garbage_collection, usable_cores
from protosweep.system.secrets import hide_in_text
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


def run_epochs(job: Job, workspace: Workspace, is_isolated: bool = False) -> Generator[None, None, None]:
    """Yield after each epoch. A failure goes into the record. A stop raises `Interrupted`, after a checkpoint."""
    store = workspace.store
    with store.lock(f"run-{job.id}"):
        record = store.record(job.id)  # another sweep may have finished it while we waited
        if job.is_met_by(record):
            return
        # A run that took its process down with it is tried in a new one, which shows how it dies.
        died = job.isolation == "after a crash" and record is not None and record.state == "running"
        if is_isolated or not (died or job.isolation == "always"):
            yield from _run_here(job, record, workspace)
            return
    yield from run_isolated(job, workspace)


def _run_here(job: Job, before: Record | None, workspace: Workspace) -> Iterator[None]:
    resumes = before is not None and before.state in ("running", "interrupted")
    if before is None or before.state != "done":
        record = job.new_record()
        if before:
            record.seconds, record.attempts = before.seconds, before.attempts + 1
        if not resumes:
            workspace.store.run_folder(job.id).handed_examples.unlink(missing_ok=True)
    else:
        record = replace(before, error=None)
    attempt = Attempt(job, record, workspace, resumes)
    try:
        workspace.store.save(record)
        if job.key:
            workspace.store.add_candidate(job.key, job.id)
        yield from _proceed(attempt)
        record.move_to("done")
    except PrunedError:
        record.move_to("pruned")
    except RunError as error:
        record.move_to("failed", hide_in_text(str(error)))
    except (Exception, SystemExit) as error:
        why = full_disk(error, workspace.store.home) or hide_in_text(traceback.format_exc())
        record.move_to("failed", why if job.test else masked(why))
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
        if not (job.is_built_in and workspace.echo):  # a built-in method that is watched keeps its terminal
            exits.enter_context(surroundings.output_to(folder.log, workspace.echo))
        exits.enter_context(environment(surroundings.run_variables(folder, job.seed)))
        if not job.is_built_in:
            folder.out.mkdir(exist_ok=True)
            exits.enter_context(noting_a_start_over(attempt))
        with no_garbage_collection():
            method = method_of(job, workspace.store)
            settings = method.settings(job.params)
            inputs = method.inputs(settings, workspace)
            key = method.run_key(settings, job.seed, inputs.fingerprints(job.seed))
        if key != (job.key or job.id):
            raise RunError("the data, the text or what the method depends on is not what the sweep started with")
        attempt.record.marks = inputs.caveats()
        yield from method.run(attempt, settings)
