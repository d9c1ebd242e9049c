"""Ray Data maps tasks over a pool of actors. An actor that dies takes only its own task with it."""

import gc
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from protosweep.errors import InputError, Interrupted, WorkError, first_line
from protosweep.platform.ray.cluster import Cluster

IDLE_ROUNDS = 3
Worker = Callable[[Any], Any]


class _Actor:
    """The worker is made for the first task, so that its failure comes back as a plain message."""

    def __init__(self, new_worker: Callable[[], Worker]) -> None:
        gc.set_threshold(50_000)  # it imports millions of objects, and trains nothing
        self.new_worker = new_worker
        self.worker: Worker | None = None
        self.failure: dict[str, str] = {}

    def __call__(self, rows: dict[str, np.ndarray]) -> dict[str, Any]:
        return {"number": rows["number"], "answer": [json.dumps(self._answer(task)) for task in rows["task"]]}

    def _answer(self, task: str) -> dict[str, Any]:
        if self.failure:
            return self.failure
        try:
            self.worker = self.worker or self.new_worker()
            return {"result": self.worker(json.loads(task))}
        except Interrupted:
            self.failure = {"stopped": ""}
        except InputError as error:
            self.failure = {"refused": str(error)}
        except WorkError as error:
            self.failure = {"failed": str(error)}
        except Exception as error:  # whatever a model's library raises
            self.failure = {"failed": f"{type(error).__name__}: {first_line(error)}"}
        return self.failure


def over_actors(
    cluster: Cluster,
    new_worker: Callable[[], Worker],
    tasks: Sequence[Any],
    resources: Mapping[str, float],
    actors: int,
    what: str,
) -> Iterator[Any]:
    """Each task's result, in any order. Both are JSON values. The actors are gone when this ends.

    Ray would wait for ever to restart an actor whose node is lost. So none is restarted: what remains when the
    others have finished goes to a new pool, on the nodes that are up by then.
    """
    left, idle_rounds = dict(enumerate(tasks)), 0
    while left:
        before = len(left)
        for number, answer in _one_round(new_worker, left, resources, min(actors, len(left))):
            if "stopped" in answer:
                raise Interrupted
            if "refused" in answer:
                raise InputError(answer["refused"])
            if "failed" in answer:
                raise WorkError(f"{what} failed: {answer['failed']}")
            del left[number]
            yield answer["result"]
        idle_rounds = idle_rounds + 1 if len(left) == before else 0
        actors = min(actors, cluster.slots(resources) or len(cluster.coming_nodes()))
        if left and not actors:
            raise WorkError(f"{what} failed: no node is left that can do it. What was finished is kept")
        if idle_rounds == IDLE_ROUNDS:
            raise WorkError(f"{what} failed: its actors keep dying, perhaps for lack of memory")


def _one_round(
    new_worker: Callable[[], Worker], tasks: dict[int, Any], resources: Mapping[str, float], actors: int
) -> Iterator[tuple[int, dict[str, Any]]]:
    import ray.data

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    rows = [{"number": number, "task": json.dumps(task)} for number, task in tasks.items()]
    waiting = ray.data.from_items(rows, override_num_blocks=len(rows))
    waiting.context.max_errored_blocks = -1
    # Ray's named parameters have nothing yet in the place of the two limits below.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
    answers = waiting.map_batches(
        _Actor,
        fn_constructor_args=(new_worker,),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=actors, max_tasks_in_flight_per_actor=1),
        num_cpus=resources["CPU"],
        num_gpus=resources["GPU"],
        max_restarts=0,
        max_task_retries=0,
    )
    try:
        for block in answers.iter_batches(batch_size=None, prefetch_batches=0):
            yield from zip(block["number"].tolist(), map(json.loads, block["answer"]), strict=True)
    except ray.exceptions.RayError:
        return  # an actor died while it started
