"""Tune places the work: one Tune trial is one (configuration, seed)."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from protosweep.errors import Interrupted
from protosweep.platform.ray.internals import without_usage_tags
from protosweep.platform.ray.trainable import RunTrainable
from protosweep.sweeps.phases import Assignment
from protosweep.sweeps.schedule import Schedule

RESTARTS = 3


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
        is_stopping = self.abort or self.stop_file.exists()
        if is_stopping and not assignment.job.has_ended(store.record(assignment.job.id)):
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
    with warnings.catch_warnings(action="ignore"), without_usage_tags():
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
