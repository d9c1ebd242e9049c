"""What every kind of method writes its results to."""

import math
import time
import traceback
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from protosweep.errors import RunError, full_disk, listing
from protosweep.runs.job import Job
from protosweep.runs.stopping import Judge
from protosweep.spec.metric_names import is_test
from protosweep.store import Record
from protosweep.store.sealed_text import masked
from protosweep.system.progress import duration, say
from protosweep.system.secrets import hide_in_text
from protosweep.trainables.core import Workspace

SAVE_EVERY_SECONDS = 2.0
RECENT_EPOCHS, MAX_FIGURES_SHOWN = 10, 16


class Attempt:
    """One go at a run, from its last checkpoint to its end or to a stop."""

    def __init__(self, job: Job, record: Record, workspace: Workspace) -> None:
        self.job, self.record, self.workspace = job, record, workspace
        self.folder = workspace.store.run_folder(job.id)
        self.saved_at = time.monotonic()
        self._epoch_ends = deque([self.saved_at], RECENT_EPOCHS)
        self.latest: Mapping[str, float] = {}  # the last epoch's figures, finite or not
        self._judge = Judge(job.stoppable, record, workspace.store) if job.stoppable else None

    def save(self) -> None:
        now = time.monotonic()
        self.record.seconds += now - self.saved_at
        self.saved_at = now
        self.workspace.store.save(self.record)

    def save_now_and_then(self) -> None:
        if time.monotonic() - self.saved_at > SAVE_EVERY_SECONDS:
            self.save()

    def add_epoch(self, metrics: Mapping[str, float], planned: int = 0) -> None:
        """Of so many `planned` ones, if that is known."""
        self.workspace.check_held_gpu()  # a user's method may have imported torch only now
        self.record.history.append(_finite(metrics, test=False))
        self.latest = metrics
        self._epoch_ends.append(time.monotonic())
        if self.job.is_built_in or self.workspace.shows_epochs:
            say(self._epoch_line(planned))

    def _epoch_line(self, planned: int) -> str:
        history, ends = self.record.history, self._epoch_ends
        title = f"Epoch {len(history)}{f' of {planned}' if planned else ''} took {duration(ends[-1] - ends[-2])}"
        if planned > len(history):
            each = (ends[-1] - ends[0]) / (len(ends) - 1)
            title += f", about {duration(each * (planned - len(history)))} left"
        figures = (f"{name} {value:.4g}" for name, value in self.record.unsealed(history[-1]).items())
        return f"{title}: {listing(figures, MAX_FIGURES_SHOWN)}"

    def before_next_epoch(self, may_prune: bool = True) -> None:
        if may_prune and self._judge:
            self._judge.check(self.latest.get(self._judge.stoppable.metric))
        self.workspace.pause_point()


def why_failed(error: BaseException, job: Job, home: Path) -> str:
    """Without secrets, and for a run of a search without test figures."""
    if isinstance(error, RunError):
        return hide_in_text(str(error))
    why = full_disk(error, home) or hide_in_text("".join(traceback.format_exception(error)))
    return why if job.test else masked(why)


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
