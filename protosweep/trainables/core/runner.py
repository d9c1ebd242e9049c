"""Drive one run to its end, from wherever it stopped, with or without Ray."""

import inspect
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from protosweep.errors import Interrupted, WorkError
from protosweep.spec.metric_names import is_sealed
from protosweep.store.records import INTERRUPTED, Record
from protosweep.system.environment import device_use, usable_cores, versions
from protosweep.system.files import read_arrays, write_arrays
from protosweep.system.secrets import hide_in_text
from protosweep.trainables.core.inputs import Inputs
from protosweep.trainables.core.method import Method
from protosweep.trainables.core.registry import load_method
from protosweep.trainables.core.settings import Settings
from protosweep.trainables.core.workspace import Workspace

SAVE_EVERY_SECONDS = 2.0


@dataclass(frozen=True)
class Floor:
    """Epoch pruning: stop when the best `sign * metric` so far is under `levels[epoch]`."""

    metric: str
    sign: int
    levels: dict[int, float]

    def fails(self, history: list[dict[str, float]]) -> bool:
        scores = [self.sign * row[self.metric] for row in history if self.metric in row]
        return bool(scores) and max(scores) < self.levels.get(len(history) - 1, -math.inf)


@dataclass(frozen=True)
class Job:
    """All that a worker needs to do one run. `inputs` are fingerprints, and `folders` hold the user's code."""

    id: str
    method: str
    version: str
    params: dict[str, Any]
    seed: int
    inputs: dict[str, str]
    test: bool = False
    folders: list[str] = field(default_factory=list)
    floor: Floor | None = None

    def load_method(self) -> Method:
        return load_method(self.method, [Path(folder) for folder in self.folders], version=self.version)

    def new_record(self) -> Record:
        return Record(self.id, self.method, self.version, self.params, self.seed, self.inputs, started=time.time())

    def is_met_by(self, record: Record | None) -> bool:
        return record is not None and record.state == "done" and (record.test_metrics is not None or not self.test)


class _PrunedError(Exception):
    pass


def _numbers(metrics: object) -> dict[str, float]:
    if not isinstance(metrics, Mapping):
        raise TypeError(f"a method must give a mapping such as {{'val/score': 0.9}}, not {type(metrics).__name__}")
    found = {}
    for name, value in metrics.items():
        try:
            found[str(name)] = float(value)
        except (TypeError, ValueError):
            raise TypeError(f"the metric '{name}' is not a number: {value!r:.60}") from None
    return found


def _finite(metrics: Mapping[str, float], test: bool) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value) and is_sealed(name) == test}


def warm(inputs: Inputs, seed: int, test: bool) -> None:
    """Fill the shared caches, with every core wherever this runs: the number of threads changes the last bits."""
    with _thread_count_restored():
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
    store = workspace.store
    with store.lock(f"run-{job.id}"):
        record = store.record(job.id)  # another sweep may have finished it while we waited
        if job.is_met_by(record):
            return
        if record is None or record.state != "done":
            record = replace(job.new_record(), seconds=record.seconds if record else 0.0)
        record.error = None
        attempt = _Attempt(job, record, workspace)
        try:
            store.save(record)
            yield from attempt.proceed()
        except _PrunedError:
            record.state = "pruned"
        except (Exception, SystemExit):
            record.error = hide_in_text(traceback.format_exc())
        except BaseException:
            record.error = INTERRUPTED
            raise
        finally:
            record.state = "failed" if record.state == "running" else record.state
            attempt.save()
        if record.state == "done":
            attempt.latest.unlink(missing_ok=True)


@contextmanager
def stop_on_signals(workspace: Workspace, *numbers: int) -> Iterator[None]:
    """Turn a first signal into a stop at the next pause point, and a second into a stop at once."""
    received: list[int] = []

    def handle(number: int, _frame: object) -> None:
        if received:
            raise KeyboardInterrupt  # not `Interrupted`: mid-step, the state is not fit for a checkpoint
        received.append(number)

    asked = workspace.stop_requested
    in_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.signal(number, handle) for number in numbers if in_main}
    workspace.stop_requested = lambda: bool(received) or asked()
    try:
        yield
    finally:
        workspace.stop_requested = asked
        for number, handler in handlers.items():
            signal.signal(number, handler)


class _Attempt:
    """One go at a run, from its last checkpoint to its end or to a stop."""

    def __init__(self, job: Job, record: Record, workspace: Workspace) -> None:
        self.job, self.record, self.workspace = job, record, workspace
        self.folder = workspace.store.run_folder(job.id)
        self.latest, self.best = self.folder / "latest.safetensors", self.folder / "best.safetensors"
        self.saved_at = time.monotonic()

    def save(self) -> None:
        now = time.monotonic()
        self.record.seconds += now - self.saved_at
        self.saved_at = now
        self.workspace.store.save(self.record)

    def proceed(self) -> Iterator[None]:
        job, record = self.job, self.record
        method = job.load_method()
        settings = method.settings(job.params)
        self.workspace.check_held_gpu()
        inputs = method.inputs(settings, self.workspace)
        if method.run_id(settings, job.seed, inputs.fingerprints(job.seed)) != job.id:
            raise WorkError("the method's source, the data or the text here is not what the sweep started with")
        record.marks = inputs.caveats()
        with _thread_count_restored():
            if inspect.isclass(method.code):
                yield from self._train_class(method, settings)
            else:
                yield from self._call_function(method, settings)
        if record.state != "done":
            device, record.peak_gpu_bytes = device_use()
            record.environment = {**versions(), "device": device, "threads": str(self.workspace.threads)}
        record.state = "done"

    def _epoch_ended(self, metrics: Mapping[str, float]) -> None:
        self.workspace.check_held_gpu()  # a user's method may have imported torch only now
        self.record.history.append(_finite(metrics, test=False))
        if time.monotonic() - self.saved_at > SAVE_EVERY_SECONDS:
            self.save()

    def _before_next_epoch(self) -> None:
        if self.job.floor and self.job.floor.fails(self.record.history):
            raise _PrunedError
        self.workspace.pause_point()

    def _conclude(self, metrics: Mapping[str, float], test: bool) -> None:
        undefined = {name for name, value in metrics.items() if not math.isfinite(value)}
        self.record.not_finite = sorted(undefined.union(self.record.not_finite))
        if test:
            self.record.test_metrics = _finite(metrics, test=True)
        else:
            self.record.metrics = _finite(metrics, test=False)

    def _call_function(self, method: Method, settings: Settings) -> Iterator[None]:
        result = method.build(settings, self.job.seed, self.workspace)
        final: dict[str, float] = {}
        for metrics in result if isinstance(result, Iterator) else [result]:
            final |= _numbers(metrics)
            self._epoch_ended(_numbers(metrics))
            if isinstance(result, Iterator):
                self._before_next_epoch()
                yield
        self._conclude(final, test=False)
        self._conclude(final, test=True)

    def _train_class(self, method: Method, settings: Settings) -> Iterator[None]:
        trainable = method.build(settings, self.job.seed, self.workspace)
        best = read_arrays(self.best) if self.record.state == "done" else None
        if best is None:
            yield from self._train(trainable)
            best = read_arrays(self.best)
            assert best is not None
        trainable.load_state_dict(best[0])
        self.record.best_epoch = best[1]["epoch"]
        splits = [] if self.record.state == "done" else ["val"]
        if self.job.test:
            splits.append("test")
        for split in splits:
            metrics = _numbers(trainable.evaluate(split))
            if split == "val" and self.record.best_epoch is not None:
                metrics = self.record.history[self.record.best_epoch] | metrics
            self._conclude(metrics, split == "test")
            if outputs := getattr(trainable, "outputs", None):
                write_arrays(self.folder / f"{split}.safetensors", outputs)

    def _train(self, trainable: Any) -> Iterator[None]:
        record, select = self.record, getattr(trainable, "select", None)
        record.history = []
        if latest := read_arrays(self.latest):
            state, record.history = latest
            if select and record.history and read_arrays(self.best) is None:
                record.history = []  # the best epoch's weights are gone, so only a fresh start finds them again
            else:
                trainable.load_state_dict(state)
        while (epoch := len(record.history)) < trainable.epochs:
            self._before_next_epoch()
            try:
                metrics = _numbers(trainable.train_epoch(epoch))
            except Interrupted:
                with suppress(OSError):
                    write_arrays(self.latest, trainable.state_dict(), record.history)
                raise
            if select and (not epoch or metrics[select] > max(row.get(select, -math.inf) for row in record.history)):
                self._keep_as_best(trainable, epoch)
            self._epoch_ended(metrics)
            write_arrays(self.latest, trainable.state_dict(), record.history)
            yield
        if not select or not record.history:
            self._keep_as_best(trainable, len(record.history) - 1 if record.history else None)

    def _keep_as_best(self, trainable: Any, epoch: int | None) -> None:
        about = trainable.about() if hasattr(trainable, "about") else None
        write_arrays(self.best, getattr(trainable, "weights", trainable.state_dict)(), {"epoch": epoch, "about": about})


@contextmanager
def _thread_count_restored() -> Iterator[None]:
    """A trainable may pin torch's threads. The next one, and the caller, must not inherit that."""
    torch = sys.modules.get("torch")
    before = torch.get_num_threads() if torch else 0
    try:
        yield
    finally:
        if torch:
            torch.set_num_threads(before)
