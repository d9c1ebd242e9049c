"""A method that is a class, which is driven through its epochs with checkpoints."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from protosweep.errors import Interrupted, RunError
from protosweep.runs.attempt import Attempt, conclude
from protosweep.runs.python.checkpoint import Checkpoint
from protosweep.runs.python.python_method import PythonMethod
from protosweep.runs.readers.readings import numbers
from protosweep.spec.metric_names import is_test
from protosweep.system.files import read_arrays, write_arrays
from protosweep.trainables.core import Settings, Workspace


class TrainableMethod(PythonMethod):
    """Its code follows `trainables.core.protocol.Trainable`."""

    def build(self, settings: Settings, seed: int, workspace: Workspace) -> Any:
        return self.code(self.given(settings), seed, workspace)

    def train(self, attempt: Attempt, settings: Settings) -> Iterator[None]:
        record, folder = attempt.record, attempt.folder
        trainable = self.build(settings, attempt.job.seed, attempt.workspace)
        best = read_arrays(folder.best) if record.state == "done" else None
        if best is None:
            yield from _epochs(trainable, attempt)
            best = read_arrays(folder.best)
            assert best is not None
        trainable.load_state_dict(best[0])
        record.best_epoch = best[1]["epoch"]
        splits = [] if record.state == "done" else ["val"]
        if attempt.job.test:
            splits.append("test")
        for split in splits:
            metrics = numbers(trainable.evaluate(split))
            if split == "val" and record.best_epoch is not None:
                metrics = record.history[record.best_epoch] | metrics
            conclude(record, metrics, split)
            if outputs := getattr(trainable, "outputs", None):
                write_arrays(folder.outputs(split), outputs)


def _epochs(trainable: Any, attempt: Attempt) -> Iterator[None]:
    record, select, checkpoint = attempt.record, getattr(trainable, "select", None), Checkpoint(attempt.folder)
    if select and is_test(select):
        raise RunError(f"an epoch may not be selected by {select}: the test split is sealed")
    record.history = []
    if latest := checkpoint.load():
        state, record.history = latest
        if select and record.history and read_arrays(attempt.folder.best) is None:
            record.history = []  # the best epoch's weights are gone, so only a fresh start finds them again
        else:
            trainable.load_state_dict(state)
    highest = max((row.get(select, -math.inf) for row in record.history), default=-math.inf) if select else 0.0
    while (epoch := len(record.history)) < trainable.epochs:
        attempt.before_next_epoch()
        try:
            metrics = numbers(trainable.train_epoch(epoch))
        except Interrupted:
            with suppress(OSError):
                checkpoint.save(trainable.state_dict(), record.history)
            raise
        if select and (not epoch or metrics[select] > highest):
            _keep_as_best(trainable, attempt, epoch)
        attempt.add_epoch(metrics, trainable.epochs)
        attempt.save_now_and_then()
        if select:
            highest = max(highest, record.history[-1].get(select, -math.inf))
        checkpoint.save(trainable.state_dict(), record.history)
        yield
    if not select or not record.history:
        _keep_as_best(trainable, attempt, len(record.history) - 1 if record.history else None)


def _keep_as_best(trainable: Any, attempt: Attempt, epoch: int | None) -> None:
    about = trainable.about() if hasattr(trainable, "about") else None
    weights = getattr(trainable, "weights", trainable.state_dict)()
    write_arrays(attempt.folder.best, weights, {"epoch": epoch, "about": about})
