"""All the runs of a sweep must have seen the same files, packages and variables."""

from protosweep.errors import InputError, WorkError
from protosweep.runs.job import Job
from protosweep.runs.reuse import changed_reads
from protosweep.runs.sandbox.outside import PACKAGE, VARIABLE, WRITTEN, is_in_the_project, is_shared
from protosweep.runs.sandbox.snapshot import required_snapshot
from protosweep.runs.sealed_run import OLD_CHECKPOINT
from protosweep.store import Record, SweepRecord

SHARE_IT = "Let each run keep its own in {out}, or list it under 'shared' if all runs may change it"


class SameWorld:
    """Stops a sweep at the first finished run that would make its table a mixture."""

    def __init__(self, sweep: SweepRecord) -> None:
        self.sweep = sweep
        self._readers: dict[str, str] = {}  # by name, a run that read it
        self._writers: dict[str, str] = {}
        for run in sweep.all_runs() if sweep.stored_manifest and sweep.manifest.snapshots else ():
            if run.record and run.state == "done":
                self._remember(run.record)

    def _remember(self, record: Record) -> None:
        for name, state in (record.reads or {}).items():
            (self._writers if state == WRITTEN else self._readers)[name] = record.id

    def check(self, record: Record, job: Job) -> None:
        if job.is_built_in:
            return
        snapshot = required_snapshot(self.sweep.store, job.snapshot)
        for mark in record.marks:
            if mark.startswith(OLD_CHECKPOINT):
                raise InputError(f"{mark}. Then add --restart")
        self._remember(record)
        for name in sorted(self._readers.keys() & self._writers.keys()):
            if not is_shared(name, snapshot):
                raise WorkError(
                    f"run {self._readers[name]} read {name}, which run {self._writers[name]} wrote. {SHARE_IT}"
                )
        for name in changed_reads(record, snapshot, self.sweep.manifest.edits):
            if is_in_the_project(name, snapshot):
                raise WorkError(f"another command finished run {record.id} with a different {name}: add --restart")
            remedy = "" if name.startswith((PACKAGE, VARIABLE)) else f" If runs write it: {SHARE_IT.lower()}."
            raise WorkError(
                f"{name} changed while the sweep ran, or differs between nodes, so run {record.id} did not see what "
                f"the others do.{remedy} Then add --restart"
            )
