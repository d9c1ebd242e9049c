"""Which stored run stands for a job of a user's own code, after the manner of ccache's direct mode.

The job's key finds the candidates, and one of them fits if all that it read is unchanged.
"""

import os
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from protosweep.runs.job import Job
from protosweep.runs.method import Method, way_of_reading
from protosweep.runs.sandbox.journal import notes_in
from protosweep.runs.sandbox.project import MAX_COPIED_FILE_BYTES
from protosweep.runs.sandbox.reads import changes_in, fingerprint, inputs_of, version_of
from protosweep.runs.sandbox.snapshot import Snapshot, stored_snapshot
from protosweep.spec.sources import stored_sources
from protosweep.store import Record, Store
from protosweep.store.manifest import Edit
from protosweep.system.files import digest


def changed_reads(record: Record, snapshot: Snapshot, edits: Sequence[Edit] = ()) -> list[str]:
    """What the run read that has changed since, apart from what the user has accepted."""
    reads = record.reads or {}
    return [
        name
        for name in changes_in(reads, snapshot)
        if not any(edit.excuses(name, reads[name], fingerprint(name, snapshot)) for edit in edits)
    ]


def with_its_run(job: Job, method: Method, edits: Sequence[Edit], own_runs: Callable[[], Collection[str]]) -> Job:
    """With the id of a finished run, or of one to go on with, or else a new one. A sweep prefers its `own_runs`."""
    key, snapshot = job.key, method.snapshot
    assert snapshot is not None
    store = snapshot.store
    records = sorted(filter(None, map(store.record, store.candidates(key))), key=lambda record: record.started)
    fitting = [one for one in records if one.reads is not None and not changed_reads(one, snapshot, edits)]
    if len(fitting) > 1:
        preferred, way = own_runs(), way_of_reading(method.own_code)
        fitting.sort(key=lambda record: (record.id not in preferred, way_of_reading(record.own_code) != way))
    for record in fitting:
        again = method.read_again(record, store)
        if again is record and record.state == "done":
            return replace(job, id=record.id)
        if again and again.state == "done":
            return replace(job, id=again.id, reading=again, read_from=record.id)
    for record in [one for one in records if one.state != "done"]:
        if _sources_in(record.own_code) == _sources_in(method.own_code) and _can_go_on(record, snapshot, edits):
            return replace(job, id=record.id)
    new = digest([key, version_of(snapshot), method.own_code.get("read")])
    while any(record.id == new for record in records):  # the version does not cover all that a run can read
        new = digest(new)
    return replace(job, id=new)


def _sources_in(own_code: Mapping[str, Any]) -> dict[str, Any]:
    """Without what only chooses among a curve's points."""
    sources = stored_sources(own_code)
    return {metric: source.model_dump(exclude={"keep", "leads"}) for metric, source in sources.items()}


def _can_go_on(record: Record, snapshot: Snapshot, edits: Sequence[Edit]) -> bool:
    """Its checkpoints are of use only if they came from the same inputs."""
    then = stored_snapshot(snapshot.store, record.snapshot)
    if then is None or changed_reads(record, snapshot, edits):
        return False
    so_far = inputs_of(notes_in(snapshot.store.run_folder(record.id).journal), then)
    return not changed_reads(replace(record, reads=so_far), snapshot, edits)


def store_reading(again: Record, source_id: str, store: Store) -> None:
    """A run that is read in another way is a run of its own, so that no other sweep's table changes.

    Its weights and other large files are hard links, which take no room, until a `test_command` is to run there.
    """
    with store.lock(f"run-{again.id}"):
        if store.record(again.id) is None:
            folder, target = store.run_folder(source_id), store.run_folder(again.id)
            shutil.rmtree(target.path, ignore_errors=True)
            own = [folder.record, folder.record_copy, folder.journal, folder.log]
            left_out = [path.name for path in (*own, *folder.path.glob(folder.spreads("*").name))]

            def ignored(place: str, _names: list[str]) -> list[str]:
                return left_out if place == str(folder.path) else []

            shutil.copytree(folder.path, target.path, symlinks=True, ignore=ignored, copy_function=_linked_or_copied)
            shutil.copyfile(folder.log, target.log)  # a retry would add to it
            store.save(again)
        store.add_candidate(again.key, again.id)


def _linked_or_copied(source: str, target: str) -> None:
    if os.path.getsize(source) > MAX_COPIED_FILE_BYTES:
        os.link(source, target)
    else:
        shutil.copy2(source, target)
