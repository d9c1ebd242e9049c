"""Ray Data shards the missing text over a pool of LLM actors."""

import json
import logging
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from protosweep.errors import InputError, WorkError, first_line
from protosweep.language.engines import Engine, EngineChoice
from protosweep.language.generate import Task, TextJob, fill_banks, work
from protosweep.platform.cluster import Cluster
from protosweep.spec import Describe

STARTS_A_WORKER = 4


class Describer:
    """One actor. The engine starts with the first batch, so that its failure comes back as a plain message."""

    def __init__(self, choice: EngineChoice, threads: int, starts: Path, most_starts: int) -> None:
        # Ray Data restarts a dead actor for ever, so the actors count their own starts.
        with starts.open("ab") as file:
            file.write(b".")
        self.hopeless = starts.stat().st_size > most_starts
        os.environ["OMP_NUM_THREADS"] = str(threads)
        self.choice = choice
        self.engine: Engine | None = None

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, Any]:
        tasks = [Task.from_json(text) for text in batch["task"]]
        try:
            if self.hopeless:
                raise MemoryError("its actors keep dying, perhaps for lack of memory")
            self.engine = self.engine or self.choice.start()
            answers = [{"task": task.to_json()} for task in work(self.engine, tasks)]
        except InputError as error:
            answers = [{"refused": str(error)}]
        except Exception as error:  # whatever the engine's library raises
            answers = [{"failed": f"{type(error).__name__}: {first_line(error)}"}]
        return {"answer": [json.dumps(answer) for answer in answers]}


def describe(jobs: Sequence[TextJob], options: Describe, cluster: Cluster) -> None:
    """Fill the banks. The actors are gone when this returns, so that trials can have their GPUs."""
    short = [job for job in jobs if job.shortfalls(cluster.store)]
    choices = {job.recipe.llm: EngineChoice.of(job.recipe.llm, options.options, options.endpoint) for job in short}
    for llm, choice in choices.items():
        choices[llm] = choice.settled(gpu=choice.engine == "auto" and options.gpu != 0 and cluster.has_gpu())
        choices[llm].check()
    fill_banks(short, cluster.store, lambda llm, tasks: _on_pool(choices[llm], tasks, options, cluster))


def _on_pool(choice: EngineChoice, tasks: list[Task], options: Describe, cluster: Cluster) -> Iterator[Task]:
    cluster.connect()
    import ray.data

    local_model = choice.engine != "openai"
    gpu = options.gpu if options.gpu is not None else float(local_model and cluster.has_gpu())
    nodes = cluster.nodes()
    batches = -(-len(tasks) // options.batch)
    workers = options.workers or (max(int(sum(node.get("GPU", 0) for node in nodes) / gpu), 1) if gpu else 1)
    workers = min(workers, len(tasks) if options.workers else batches)
    cores = max(node.get("CPU", 0) for node in nodes)
    share = min(cores / workers, cores if local_model and not gpu else 1) or 1
    resources = cluster.fit(options.cpu or (int(share) or int(share * 1000) / 1000), gpu, "an LLM actor")

    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    blocks = min(max(batches, workers), len(tasks))
    rows = ray.data.from_items([{"task": task.to_json()} for task in tasks], override_num_blocks=blocks)
    starts = cluster.store.home / f".starts-{uuid.uuid4().hex}"
    answers = rows.map_batches(
        Describer,
        fn_constructor_args=(choice, max(int(resources["CPU"]), 1), starts, STARTS_A_WORKER * workers),
        batch_size=None,
        compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=1),
        num_cpus=resources["CPU"],
        num_gpus=resources["GPU"],
    )
    try:
        for batch in answers.iter_batches(batch_size=None, prefetch_batches=0):
            for answer in map(json.loads, batch["answer"]):
                if "refused" in answer:
                    raise InputError(answer["refused"])
                if "failed" in answer:
                    raise WorkError(f"the LLM {choice.model} failed: {answer['failed']}")
                yield Task.from_json(answer["task"])
    except ray.exceptions.RayError as error:
        raise WorkError(f"the LLM's actors failed ({first_line(error)}): what they finished is kept") from None
    finally:
        starts.unlink(missing_ok=True)
