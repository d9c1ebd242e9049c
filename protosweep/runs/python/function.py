"""A method that is a function, or a generator with one step for each epoch."""

from collections.abc import Iterator
from typing import Any

from protosweep.runs.attempt import Attempt, conclude
from protosweep.runs.python.python_method import PythonMethod
from protosweep.runs.readers.readings import numbers
from protosweep.trainables.core import Settings, Workspace


class FunctionMethod(PythonMethod):
    def build(self, settings: Settings, seed: int, workspace: Workspace) -> Any:
        return self.code(self.given(settings), seed)

    def train(self, attempt: Attempt, settings: Settings) -> Iterator[None]:
        result = self.build(settings, attempt.job.seed, attempt.workspace)
        final: dict[str, float] = {}
        for metrics in result if isinstance(result, Iterator) else [result]:
            final |= numbers(metrics)
            attempt.epoch_ended(numbers(metrics))
            if isinstance(result, Iterator):
                attempt.before_next_epoch()
                yield
        conclude(attempt.record, final, "val", "test")
