"""Drive one run to its end, from wherever it stopped, with or without Ray."""

import inspect
import math
import sys
import time
import traceback
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from protosweep.errors import Interrupted, RunError, WorkError
from protosweep.spec.metric_names import is_sealed
from protosweep.store.home import JOB_COPY
from protosweep.store.records import INTERRUPTED, LOG, OUT, Record
from protosweep.system.environment import device_use, environment, usable_cores, versions
from protosweep.system.files import read_arrays, write_arrays
from protosweep.system.secrets import hide_in_text
from protosweep.trainables.core import features
from protosweep.trainables.core.checkpoint import Checkpoint
from protosweep.trainables.core.inputs import Inputs
from protosweep.trainables.core.isolated import run_isolated
from protosweep.trainables.core.job import Job
from protosweep.trainables.core.method import Method
from protosweep.trainables.core.script_run import ScriptRun
from protosweep.trainables.core.settings import Settings
from protosweep.trainables.core.workspace import Workspace
from protosweep.trainables.user import surroundings
from protosweep.trainables.user.own_folder import View, own_folder
from protosweep.trainables.user.readings import numbers

SAVE_EVERY_SECONDS = 2.0


class _PrunedError(Exception):
    pass


def _finite(metrics: Mapping[str, float], test: bool) -> dict[str, float]:
    return {name: value for name, value in metrics.items() if math.isfinite(value) and is_sealed(name) == test}


def warm(inputs: Inputs, seed: int, test: bool) -> None:
    """Fill the shared caches, with every core."""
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


def run_epochs(job: Job, workspace: Workspace, is_isolated: bool = False) -> Generator[None, None, None]:
    """Yield after each epoch. A failure goes into the record. A stop raises `Interrupted`, after a checkpoint."""
    store = workspace.store
    with store.lock(f"run-{job.id}"):
        record = store.record(job.id)  # another sweep may have finished it while we waited
        if job.is_met_by(record):
            return
        # A run that took its process down with it is tried in a new one, which shows how it dies.
        died = job.is_imported and record is not None and record.state == "running"
        if is_isolated or job.is_script or not (job.isolate or job.timeout or died):
            yield from _run_here(job, record, workspace)
            return
    yield from run_isolated(job, workspace)


def _run_here(job: Job, before: Record | None, workspace: Workspace) -> Iterator[None]:
    resumes = before is not None and (before.state == "running" or before.error == INTERRUPTED)
    if before is None or before.state != "done":
        record = replace(job.new_record(), seconds=before.seconds if before else 0.0)
    else:
        record = replace(before, error=None)
    attempt = _Attempt(job, record, workspace, resumes)
    try:
        workspace.store.save(record)
        with _surroundings(job, workspace):
            yield from attempt.proceed()
    except _PrunedError:
        record.state = "pruned"
    except RunError as error:
        record.error = hide_in_text(str(error))
    except (Exception, SystemExit):
        record.error = hide_in_text(traceback.format_exc())
    except BaseException:
        record.error = INTERRUPTED
        raise
    finally:
        record.state = "failed" if record.state == "running" else record.state
        attempt.save()
    if record.state == "done":
        attempt.latest.remove()


@contextmanager
def _surroundings(job: Job, workspace: Workspace) -> Iterator[None]:
    """The run's log, variables and working folder. A built-in method that is watched keeps its terminal."""
    folder = workspace.store.run_folder(job.id)
    is_own = job.is_script or job.is_imported
    with ExitStack() as exits:
        if is_own or not workspace.echo:
            exits.enter_context(surroundings.output_to(folder / LOG, workspace.echo))
        exits.enter_context(environment(surroundings.run_variables(folder, job.seed)))
        if is_own:
            (folder / OUT).mkdir(exist_ok=True)
        if job.is_imported:
            working = Path(job.folders[-1])
            if not working.is_dir():  # this node does not share it
                working = folder / OUT
            elif JOB_COPY in working.parts:
                working = exits.enter_context(
                    own_folder(View(working, workspace.store.home, every_folder=True), folder)
                )
            exits.enter_context(surroundings.working_in(working))
            exits.enter_context(surroundings.own_mlflow_run_ended())
        yield


class _Attempt:
    """One go at a run, from its last checkpoint to its end or to a stop."""

    def __init__(self, job: Job, record: Record, workspace: Workspace, resumes: bool) -> None:
        self.job, self.record, self.workspace, self.resumes = job, record, workspace, resumes
        self.folder = workspace.store.run_folder(job.id)
        self.latest, self.best = Checkpoint(self.folder), self.folder / "best.safetensors"
        self.saved_at = time.monotonic()

    def save(self) -> None:
        now = time.monotonic()
        self.record.seconds += now - self.saved_at
        self.saved_at = now
        self.workspace.store.save(self.record)

    def proceed(self) -> Iterator[None]:
        job, record = self.job, self.record
        method = job.load_method(self.workspace.store)
        settings = method.settings(job.params)
        inputs = method.inputs(settings, self.workspace)
        if not job.is_script:
            self.workspace.check_held_gpu()
        if method.run_id(settings, job.seed, inputs.fingerprints(job.seed)) != job.id:
            advice = ". If the script writes a file that its command names, list it under 'outputs'"
            changed = "the method's source, the data or the text here is not what the sweep started with"
            raise RunError(changed + advice if job.is_script else changed)
        record.marks = inputs.caveats()
        with _thread_count_restored(), ExitStack() as exits:
            if job.is_imported:
                exits.enter_context(surroundings.repeatable(job.seed, self.workspace.threads))
                exits.enter_context(features.using(self.workspace))
            if job.is_script:
                yield from self._run_script(method)
            elif inspect.isclass(method.code):
                yield from self._train_class(method, settings)
            else:
                yield from self._call_function(method, settings)
        if record.state != "done":
            device, record.peak_gpu_bytes = ("not known", 0) if job.is_script else device_use()
            record.environment = {**versions(), "device": device, "threads": str(self.workspace.threads)}
        record.state = "done"

    def _save_now_and_then(self) -> None:
        if time.monotonic() - self.saved_at > SAVE_EVERY_SECONDS:
            self.save()

    def _epoch_ended(self, metrics: Mapping[str, float]) -> None:
        self.workspace.check_held_gpu()  # a user's method may have imported torch only now
        self.record.history.append(_finite(metrics, test=False))
        self._save_now_and_then()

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

    def _run_script(self, method: Method) -> Iterator[None]:
        run = ScriptRun(method.code, self.job, self.workspace, self.resumes)
        self.record.history = run.readings.history
        with closing(run.proceed()) as progress:
            for _ in progress:
                self._save_now_and_then()
                self._before_next_epoch()
                yield
        self._conclude(run.readings.last, test=False)
        self._conclude(run.readings.last, test=True)

    def _call_function(self, method: Method, settings: Settings) -> Iterator[None]:
        result = method.build(settings, self.job.seed, self.workspace)
        final: dict[str, float] = {}
        for metrics in result if isinstance(result, Iterator) else [result]:
            final |= numbers(metrics)
            self._epoch_ended(numbers(metrics))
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
            metrics = numbers(trainable.evaluate(split))
            if split == "val" and self.record.best_epoch is not None:
                metrics = self.record.history[self.record.best_epoch] | metrics
            self._conclude(metrics, split == "test")
            if outputs := getattr(trainable, "outputs", None):
                write_arrays(self.folder / f"{split}.safetensors", outputs)

    def _train(self, trainable: Any) -> Iterator[None]:
        record, select = self.record, getattr(trainable, "select", None)
        record.history = []
        if latest := self.latest.load():
            state, record.history = latest
            if select and record.history and read_arrays(self.best) is None:
                record.history = []  # the best epoch's weights are gone, so only a fresh start finds them again
            else:
                trainable.load_state_dict(state)
        highest = max((row.get(select, -math.inf) for row in record.history), default=-math.inf) if select else 0.0
        while (epoch := len(record.history)) < trainable.epochs:
            self._before_next_epoch()
            try:
                metrics = numbers(trainable.train_epoch(epoch))
            except Interrupted:
                with suppress(OSError):
                    self.latest.save(trainable.state_dict(), record.history)
                raise
            if select and (not epoch or metrics[select] > highest):
                self._keep_as_best(trainable, epoch)
            self._epoch_ended(metrics)
            if select:
                highest = max(highest, record.history[-1].get(select, -math.inf))
            self.latest.save(trainable.state_dict(), record.history)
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
