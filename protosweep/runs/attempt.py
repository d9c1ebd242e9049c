"""What every kind of method writes its results to."""

import math
import time
from collections.abc import Mapping

from protosweep.runs.job import Job
from protosweep.spec.metric_names import is_test
from protosweep.store import Record
from protosweep.trainables.core import Workspace

SAVE_EVERY_SECONDS = 2.0


class PrunedError(Exception):
    """The run trails the others, and is not taken further."""


class Attempt:
    """One go at a run, from its last checkpoint to its end or to a stop. It `resumes` if the last was interrupted."""

    def __init__(self, job: Job, record: Record, workspace: Workspace, resumes: bool) -> None:
        self.job, self.record, self.workspace, self.resumes = job, record, workspace, resumes
        self.folder = workspace.store.run_folder(job.id)
        self.saved_at = time.monotonic()

    def save(self) -> None:
        now = time.monotonic()
        self.record.seconds += now - self.saved_at
        self.saved_at = now
        self.workspace.store.save(self.record)

    def save_now_and_then(self) -> None:
        if time.monotonic() - self.saved_at > SAVE_EVERY_SECONDS:
            self.save()

    def epoch_ended(self, metrics: Mapping[str, float]) -> None:
        self.workspace.check_held_gpu()  # a user's method may have imported torch only now
        self.record.history.append(_finite(metrics, test=False))
        self.save_now_and_then()

    def before_next_epoch(self) -> None:
        if self.job.floor and self.job.floor.fails(self.record.history):
            raise PrunedError
        self.workspace.pause_point()


def conclude(record: Record, metrics: Mapping[str, float], *splits: str) -> None:
    """Keep the final figures of these splits: 'val', 'test' or both."""
    undefined = {name for name, value in metrics.items() if not math.isfinite(value)}
    record.not_finite = sorted(undefined.union(record.not_finite))
    if "test" in splits:
        record.test_metrics = _finite(metrics, test=True)
    if "val" in splits:
        record.metrics = _finite(metrics, test=False)


def _finite(metrics: Mapping[str, float], test: bool) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value) and is_test(name) == test}
