"""One attempt at a run of a user's function or class. It is a script, whose small main is `../python_main.py`."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from protosweep.errors import Interrupted, RunError
from protosweep.runs.attempt import Attempt, conclude
from protosweep.runs.process_group import Process, how_it_ended
from protosweep.runs.python.fork_server import libraries_of, start_main
from protosweep.runs.python.imports import last_resorts, module_of
from protosweep.runs.sandbox.project import PROTOSWEEP
from protosweep.runs.sandbox.seal import Seal
from protosweep.runs.sandbox.snapshot import Snapshot
from protosweep.runs.sealed_run import SealedRun
from protosweep.runs.stopping import PrunedError
from protosweep.store import Record
from protosweep.store.records import read_record
from protosweep.system.environment import source_hash
from protosweep.system.files import read_json, typed

_libraries: dict[tuple[str, str], list[str]] = {}  # by snapshot and method


def start_sealed(
    name: str, order: dict[str, Any], seal: Seal, variables: dict[str, str], group: int, forks: bool = True
) -> Process:
    snapshot = seal.snapshot
    if forks and (snapshot.id, name) not in _libraries:
        _libraries[snapshot.id, name] = libraries_of(module_of(name), snapshot)
    places = [os.path.abspath(place) for place in sys.path if place not in last_resorts]
    order |= {"name": name, "variables": variables, "rules": seal.rules}
    order["places"] = [str(seal.folder.inside(snapshot.project.folder)), *places]
    (seal.scratch / "order.json").write_text(json.dumps(order))
    for_libraries = [*(place for place in places if not snapshot.covers(place)), os.path.dirname(PROTOSWEEP)]
    return start_main(
        seal.scratch / "order.json", variables, for_libraries, _libraries[snapshot.id, name] if forks else None, group
    )


def ending_in(seal: Seal) -> dict[str, Any] | None:
    return read_json(seal.scratch / "ending.json")


class StoppedByAnotherError(Exception):
    """The run's process got SIGTERM and took its checkpoint, though the sweep goes on."""


class PythonRun(SealedRun):
    """A function's figures come as lines, like a script's. A class keeps its own history, with its checkpoints."""

    what, grace = "the run", 0.0

    def __init__(self, attempt: Attempt, snapshot: Snapshot) -> None:
        super().__init__(attempt, snapshot, {})

    def run(self) -> Iterator[None]:
        yield from self.proceed(self.job.params)
        self.record.environment.setdefault("source", source_hash())
        if results := self.readings.last_values():
            self.record.history, self.record.steps = self.readings.curve()
            conclude(self.record, results, "val", "test")

    def _start(self, variables: dict[str, str], group: int) -> Process:
        workspace = self.attempt.workspace
        order: dict[str, Any] = {
            "job": self.job.to_json(),
            "record": self.record.as_json(),
            "home": str(workspace.store.home),
            "shows_epochs": workspace.shows_epochs,
        }
        order["site"] = [workspace.gpu, workspace.threads, workspace.download, workspace.holds_gpu]
        variables["OMP_NUM_THREADS"] = str(workspace.threads)
        return start_sealed(self.job.method, order, self.seal, variables, group, forks=not self.job.isolate)

    def _look(self, process: Process) -> Iterator[None]:
        """The process stops by itself: at its next pause point, or at its timeout unless it hangs as it exits."""
        self.check_timeout(slack=10)
        if self.readings.values_read:
            self.attempt.save_now_and_then()
        if self.attempt.workspace.stop_requested():
            Path(self.seal.scratch, "stop").touch()
        yield

    def _check_ending(self, status: int) -> None:
        ending = ending_in(self.seal)
        if ending is None:
            self.attempt.workspace.pause_point()  # the signal that stops the sweep may have ended it
            self.check_timeout()
            if not self.readings.values_read and (stored := read_record(self.folder)):
                self.record.history = stored.history
            raise self.failure(f"its process {how_it_ended(status)}")
        own = typed(Record, ending["record"])
        taken = ["marks", "environment", "peak_gpu_bytes", "stopped_share", "has_diverged"]
        if not self.readings.values_read:
            taken += ["history", "best_epoch", "metrics", "test_metrics", "not_finite"]
        for name in taken:
            setattr(self.record, name, getattr(own, name))
        if ending["state"] == "interrupted":
            raise Interrupted if self.attempt.workspace.stop_requested() else StoppedByAnotherError
        if ending["state"] == "pruned":
            raise PrunedError
        if ending["state"] == "failed":
            self.seal.printed(ending["error"].strip().rpartition("\n")[2])
            raise RunError(ending["error"])
