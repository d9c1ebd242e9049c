"""Tune places the work: one Tune trial is one (configuration, seed)."""

import gc
import json
import logging
import os
import signal
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from protosweep.errors import Interrupted
from protosweep.store import Store
from protosweep.store.records import INTERRUPTED
from protosweep.sweeps.phases import Assignment
from protosweep.sweeps.schedule import Schedule
from protosweep.system.devices import cap_gpu_memory, hide_gpus
from protosweep.trainables.core.job import Job
from protosweep.trainables.core.runner import run_epochs
from protosweep.trainables.core.signals import stop_on_signals
from protosweep.trainables.core.workspace import Workspace

REPORT_EVERY_SECONDS = 5.0
RESTARTS = 3


class RunTrainable(tune.Trainable):
    """Its checkpoints are the store's, so a trial that Tune starts again resumes where it died."""

    epochs: Generator[None, None, None] | None = None

    def setup(self, config: dict[str, Any]) -> None:
        site = json.loads(config["site"])
        if not Path(site["stop_file"]).parent.is_dir():
            raise FileNotFoundError(f"this node cannot see the home {site['home']}")
        cap_gpu_memory(site["gpu"])
        if not site["gpu"]:
            hide_gpus()
        self.stop_file = Path(site["stop_file"])
        self.workspace = Workspace(Store(site["home"]), site["gpu"] > 0, site["threads"], holds_gpu=site["gpu"] > 0)
        self.workspace.stop_requested, self.workspace.echo = self.stop_file.exists, False
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.cleanup()
        self.job = Job.from_json(new_config["job"])
        self.epochs = run_epochs(self.job, self.workspace)
        return True

    def step(self) -> dict[str, Any]:
        assert self.epochs is not None
        until = time.monotonic() + REPORT_EVERY_SECONDS
        try:
            with stop_on_signals(self.workspace, signal.SIGTERM):
                for _ in self.epochs:
                    self.workspace.pause_point()
                    if time.monotonic() > until:
                        return {"done": False}
        except Interrupted:
            self.cleanup()
            if not self.stop_file.exists():
                os._exit(128 + signal.SIGTERM)  # the checkpoint is taken: die as asked, and Tune moves the trial
        self._free_memory()
        return {"done": True}

    def _free_memory(self) -> None:
        """A model and its trainer often refer to each other, and Python would keep them for many runs."""
        if self.job.is_script:
            return
        gc.collect()
        if not gc.get_freeze_count():
            gc.freeze()  # what is left is libraries, which later collections need not walk again

    def cleanup(self) -> None:
        if self.epochs is not None:
            self.epochs.close()

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """Tune keeps none."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        """Tune keeps none."""


class SeedSearcher(Searcher):
    """Hands the schedule's runs to Tune. It has no state to restore: resuming is done from the store."""

    def __init__(self, schedule: Schedule, stop_file: Path, capacity: Callable[[], int]) -> None:
        super().__init__("done", "max")
        self.schedule, self.stop_file = schedule, stop_file
        self.capacity = capacity
        self.assignments: dict[str, Assignment] = {}
        self.abort: BaseException | None = None

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Keep an error for later. Tune would take it for a trial's, or leave its actors behind."""
        try:
            yield
        except (Exception, Interrupted) as error:
            self.abort = self.abort or error

    def suggest(self, trial_id: str) -> Any:
        with self.guarded():
            if not self.abort and not self.stop_file.exists():
                if len(self.assignments) >= self.capacity():
                    return None
                if assignment := self.schedule.next():
                    self.assignments[trial_id] = assignment
                    return {"job": assignment.job.to_json()}
                if self.schedule.in_flight:
                    return None
        return Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if not error:
            with self.guarded():
                self.ended(trial_id)

    def ended(self, trial_id: str, crash: str | None = None) -> None:
        assignment, store = self.assignments.pop(trial_id), self.schedule.sweep.store
        record = store.record(assignment.job.id) or assignment.job.new_record()
        unfinished = record.error == INTERRUPTED or record.state == "running"
        if unfinished and (self.abort or self.stop_file.exists()):
            return
        self.schedule.ended(assignment, crash)

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Watcher(tune.Callback):
    def __init__(self, searcher: SeedSearcher, tick: Callable[[], None]) -> None:
        self.searcher, self.tick = searcher, tick

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        with self.searcher.guarded():
            self.tick()

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        error = trial.get_error()
        reason = str(error or "").strip()
        if not hasattr(error, "traceback_str") or "died" in reason:
            reason = f"{reason}\nits worker died {RESTARTS + 1} times: it may have run out of memory".strip()
        with self.searcher.guarded():
            self.searcher.ended(trial.trial_id, reason)


class _Aborter(tune.Stopper):
    def __init__(self, searcher: SeedSearcher) -> None:
        self.searcher = searcher

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self.searcher.abort is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return tune.stopper.NoopStopper, ()  # Tune pickles its stopper into a snapshot


def run_trials(
    schedule: Schedule,
    resources: dict[str, float],
    stop_file: Path,
    tick: Callable[[], None],
    capacity: Callable[[], int],
    scratch: Path,
) -> None:
    """`tick` is called several times a second. It creates `stop_file` to stop at checkpoints, or raises to abort."""
    searcher = SeedSearcher(schedule, stop_file, capacity)
    site = {
        "home": str(schedule.sweep.store.home),
        "stop_file": str(stop_file),
        "gpu": resources["GPU"],
        "threads": max(int(resources["CPU"]), 1),
    }
    for name in ("ray", "ray.tune", "ray.air", "ray.train"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with warnings.catch_warnings(action="ignore"):
        tune.run(
            RunTrainable,
            name="tune",
            config={"site": json.dumps(site)},
            search_alg=searcher,
            num_samples=-1,
            resources_per_trial=tune.PlacementGroupFactory([resources]),
            reuse_actors=True,
            max_failures=RESTARTS,
            raise_on_failed_trial=False,
            storage_path=str(scratch),
            trial_dirname_creator=lambda trial: trial.trial_id,
            callbacks=[_Watcher(searcher, tick)],
            stop=_Aborter(searcher),
            verbose=0,
        )
    if searcher.abort:
        raise searcher.abort
