"""Ray Data shards the missing text over a pool of LLM actors."""

import functools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from protosweep.language.engines import EngineChoice
from protosweep.language.generate import Filter, Task, TextJob, fill_banks, in_batches, work
from protosweep.platform.ray.cluster import Cluster
from protosweep.platform.ray.pool import over_actors
from protosweep.spec import Describe
from protosweep.store import Store
from protosweep.system.devices import hide_gpus

MAX_CORES_BESIDE_AN_ENGINE = 4


class Describer:
    """One actor's engine. `filters` are pickled, as a user's own load only once `code_folders` are on the path."""

    def __init__(
        self, choice: EngineChoice, store: Store, filters: bytes, code_folders: list[str], threads: int
    ) -> None:
        from ray import cloudpickle

        os.environ["OMP_NUM_THREADS"] = str(threads)
        if not choice.gpu:
            hide_gpus()
        sys.path += code_folders
        self.filters: list[Filter] = cloudpickle.loads(filters)
        self.engine = choice.start(store)

    def __call__(self, batch: list[str]) -> list[str]:
        return [task.to_json() for task in work(self.engine, list(map(Task.from_json, batch)), self.filters)]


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
    choice.check(starts_here=cluster.local)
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
    folders, threads = [str(folder) for folder in code_folders], max(int(resources["CPU"]), 1)
    new_worker = functools.partial(Describer, choice, cluster.store, cloudpickle.dumps(filters), folders, threads)
    texts = [[task.to_json() for task in batch] for batch in batches]
    for done in over_actors(cluster, new_worker, texts, resources, workers, f"the LLM {choice.model}"):
        yield list(map(Task.from_json, done))
