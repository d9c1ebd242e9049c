"""A method that is a function, or a generator with one step for each epoch."""

import json
from collections.abc import Iterator
from typing import Any

from protosweep.runs.attempt import Attempt
from protosweep.runs.python.python_method import PythonMethod
from protosweep.runs.readers.readings import numbers
from protosweep.trainables.core import Settings, Workspace


class FunctionMethod(PythonMethod):
    def build(self, settings: Settings, seed: int, workspace: Workspace) -> Any:
        return self.code(self.given(settings), seed)

    def train(self, attempt: Attempt, settings: Settings) -> Iterator[None]:
        """Its figures go to the run's log of them, from which the worker reads them as it does a script's."""
        result = self.build(settings, attempt.job.seed, attempt.workspace)
        is_first_attempt = len(attempt.record.starts) == 1  # a later one may have only the end of its curve
        with attempt.folder.metric_lines.open("a") as lines:
            for metrics in map(numbers, result if isinstance(result, Iterator) else [result]):
                print(json.dumps(metrics), file=lines, flush=True)
                attempt.workspace.check_held_gpu()
                if isinstance(result, Iterator):
                    attempt.add_epoch(metrics)
                    attempt.before_next_epoch(may_prune=is_first_attempt)
                    yield
