"""Ray Data shards the missing text over a pool of LLM actors."""

import json
import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from protosweep.errors import InputError, WorkError, first_line
from protosweep.language.engines import EngineChoice
from protosweep.language.generate import Filter, Task, TextJob, fill_banks, in_batches, work
from protosweep.language.requests import Engine
from protosweep.platform.ray.cluster import Cluster
from protosweep.spec import Describe
from protosweep.store import Store
from protosweep.system.devices import hide_gpus

STARTS_PER_WORKER = 4
MAX_CORES_BESIDE_AN_ENGINE = 4


@dataclass(frozen=True)
class ActorSetup:
    """`filters` are pickled, as a user's own can be loaded only once `code_folders` are on the path."""

    choice: EngineChoice
    store: Store
    filters: bytes
    code_folders: list[str]
    threads: int
    starts: Path
    max_starts: int


class Describer:
    """One actor. The engine starts with the first batch, so that its failure comes back as a plain message."""

    def __init__(self, setup: ActorSetup) -> None:
        # Ray Data restarts a dead actor for ever, so the actors count their own starts.
        with setup.starts.open("ab") as file:
            file.write(b".")
        self.hopeless = setup.starts.stat().st_size > setup.max_starts
        os.environ["OMP_NUM_THREADS"] = str(setup.threads)
        if not setup.choice.gpu:
            hide_gpus()
        sys.path += setup.code_folders
        self.setup = setup
        self.engine: Engine | None = None
        self.filters: list[Filter] = []
        self.failure: dict[str, str] = {}

    def __call__(self, rows: dict[str, np.ndarray]) -> dict[str, Any]:
        """Each row is one batch of tasks."""
        return {"answer": [json.dumps(self._answer(json.loads(batch))) for batch in rows["tasks"]]}

    def _answer(self, batch: list[str]) -> dict[str, Any]:
        if self.failure:
            return self.failure
        try:
            if self.hopeless:
                raise MemoryError("its actors keep dying, perhaps for lack of memory")
            if self.engine is None:
                from ray import cloudpickle

                self.filters = cloudpickle.loads(self.setup.filters)
                self.engine = self.setup.choice.start(self.setup.store)
            tasks = work(self.engine, [Task.from_json(text) for text in batch], self.filters)
            return {"tasks": [task.to_json() for task in tasks]}
        except InputError as error:
            self.failure = {"refused": str(error)}
        except WorkError as error:
            self.failure = {"failed": str(error)}
        except Exception as error:  # whatever the engine's library raises
            self.failure = {"failed": f"{type(error).__name__}: {first_line(error)}"}
        return self.failure


def describe(
    jobs: Sequence[TextJob],
    options: Describe,
    cluster: Cluster,
    code_folders: Sequence[Path] = (),
    pause_point: Callable[[], None] = lambda: None,
) -> None:
    """Fill the banks. The engines are gone when this returns, so that trials can have their GPUs."""
    short = [job for job in jobs if job.shortfalls(cluster.store)]
    choices = {llm: _checked_choice(llm, options, cluster) for llm in dict.fromkeys(job.recipe.llm for job in short)}

    def pool(llm: str, tasks: list[Task], filters: list[Filter]) -> Iterator[list[Task]]:
        choice = choices[llm]
        for done in _on_pool(choice, tasks, filters, options, cluster, code_folders):
            yield done
            pause_point()
        if choice.engine == "vllm":
            from protosweep.language.vllm_engine import wait_until_ended

            wait_until_ended(choice.logs(cluster.store))

    fill_banks(short, cluster.store, pool)


def _checked_choice(llm: str, options: Describe, cluster: Cluster) -> EngineChoice:
    choice = EngineChoice.of(llm, options.options, options.endpoint)
    cluster.connect()
    if options.gpu is None:
        choice = choice.settled(float(choice.engine != "openai" and cluster.has_gpu()))
    else:
        choice = choice.settled(options.gpu)
    if choice.gpu and not cluster.has_gpu():
        cluster.fit(1, choice.gpu, "an LLM actor")  # raises, with what the nodes have
    choice.check(starts_here=cluster.private)
    return choice


def _cores_per_actor(choice: EngineChoice, workers: int, filtered: bool, cluster: Cluster) -> float:
    """So many that all the actors fit."""
    if choice.gpu:
        nodes = [node for node in cluster.nodes() + cluster.coming_nodes() if node.get("GPU", 0) >= choice.gpu]
        share = min((node.get("CPU", 0) * choice.gpu / node["GPU"] for node in nodes), default=1)
    else:
        share = max(node.get("CPU", 0) for node in cluster.nodes()) / workers
    if choice.engine == "openai" and not filtered:
        share = min(share, 1)
    elif choice.gpu or choice.engine == "openai":
        share = min(share, MAX_CORES_BESIDE_AN_ENGINE)
    return int(share) or int(share * 1000) / 1000 or 1


def _on_pool(
    choice: EngineChoice,
    tasks: list[Task],
    filters: list[Filter],
    options: Describe,
    cluster: Cluster,
    code_folders: Sequence[Path],
) -> Iterator[list[Task]]:
    import ray.data
    from ray import cloudpickle

    workers = options.workers
    if workers is None:
        slots = cluster.slots({"GPU": choice.gpu}) if choice.gpu else 1
        workers = max(min(slots, len(in_batches(tasks, choice.engine, options.batch))), 1)
    batches = in_batches(tasks, choice.engine, options.batch, workers)
    workers = min(workers, len(batches))
    filtered = any(keep is not list for keep in filters)
    cores = options.cpu or _cores_per_actor(choice, workers, filtered, cluster)
    resources = cluster.fit(cores, choice.gpu, "an LLM actor")
    setup = ActorSetup(
        choice,
        cluster.store,
        cloudpickle.dumps(filters),
        [str(folder) for folder in code_folders],
        threads=max(int(resources["CPU"]), 1),
        starts=cluster.store.home / f".starts-{uuid.uuid4().hex}",
        max_starts=STARTS_PER_WORKER * workers,
    )

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    rows = [{"tasks": json.dumps([task.to_json() for task in batch])} for batch in batches]
    answers = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
        Describer,
        fn_constructor_args=(setup,),
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
        num_cpus=resources["CPU"],
        num_gpus=resources["GPU"],
    )
    try:
        for block in answers.iter_batches(batch_size=None, prefetch_batches=0):
            for answer in map(json.loads, block["answer"]):
                if "refused" in answer:
                    raise InputError(answer["refused"])
                if "failed" in answer:
                    raise WorkError(f"the LLM {choice.model} failed: {answer['failed']}")
                yield [Task.from_json(text) for text in answer["tasks"]]
    except ray.exceptions.RayError as error:
        raise WorkError(f"the LLM's actors failed ({first_line(error)}): what they finished is kept") from None
    finally:
        setup.starts.unlink(missing_ok=True)
